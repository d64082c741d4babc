//! An ActiveMQ broker of a test's own, and two ways to send to it.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use fe2o3_amqp::types::messaging::{Body, Header, Message};
use fe2o3_amqp::types::primitives::Value;
use fe2o3_amqp::{Connection, Receiver, Sender, Session};
use keyweir_tests::{PATIENCE, Process, Proxy, free_port, from_script};
use tempfile::TempDir;

use crate::connectors::suite::Server;
use crate::nats_security::make_certificate;

pub struct ActiveMq {
    process: Option<Process>,
    amqp_port: u16,
    pub amqps_port: u16,
    stomp_port: u16,
    link: Proxy,
    folder: TempDir,
}

impl ActiveMq {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        std::fs::write(folder.path().join("activemq.xml"), include_str!("activemq.xml")).unwrap();
        for (name, authority) in [("ca", None), ("stranger", None), ("server", Some("ca"))] {
            make_certificate(folder.path(), name, authority);
        }
        let export = "pkcs12 -export -in server.pem -inkey server.key -out server.p12 -passout pass:secret";
        assert!(Command::new("openssl").args(export.split(' ')).current_dir(folder.path()).status().unwrap().success());
        let [amqp_port, amqps_port, stomp_port] = [(); 3].map(|()| free_port());
        let mut broker =
            Self { process: None, amqp_port, amqps_port, stomp_port, link: Proxy::start(amqp_port), folder };
        broker.start();
        broker
    }

    /// `ca.pem` signed the broker's certificate, and `stranger.pem` didn't.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The URL by way of the link, with the login.
    pub fn url(&self) -> String {
        format!("amqp://ann:hunter2@127.0.0.1:{}", self.link.port())
    }

    /// Sends persistent text messages, each with its `JMSXGroupID`, and returns once they are stored. The broker makes
    /// JMS messages of what comes over STOMP, with ids of its own, so a consumer gets what a Java sender would give it.
    pub fn send_texts<'a>(&self, queue: &str, messages: impl IntoIterator<Item = (&'a str, String)>) {
        let mut frames = String::from("BEGIN\ntransaction:all\n\n\0");
        for (group, text) in messages {
            frames += &format!("SEND\ndestination:/queue/{queue}\ntransaction:all\npersistent:true\n");
            frames += &format!("JMSXGroupID:{group}\nregion:north\n\n{text}\0");
        }
        let answer = self.converse(&(frames + "COMMIT\ntransaction:all\nreceipt:1\n\n\0"));
        assert!(answer.starts_with("RECEIPT"), "{answer}");
    }

    /// Whether a message waits in the queue, or for an acknowledgement.
    pub fn holds_messages(&self, queue: &str) -> bool {
        let first = self.converse(&format!("SUBSCRIBE\nid:1\ndestination:/queue/{queue}\nbrowser:true\n\n\0"));
        assert!(first.starts_with("MESSAGE"), "{first}");
        !first.contains("browser:end")
    }

    /// Logs in over STOMP, sends `frames`, and gives the first frame that they bring.
    fn converse(&self, frames: &str) -> String {
        let mut socket = BufReader::new(TcpStream::connect(("127.0.0.1", self.stomp_port)).unwrap());
        socket.get_ref().set_read_timeout(Some(PATIENCE)).unwrap();
        let mut ask = |frames: &str| {
            let mut answer = Vec::new();
            socket.get_mut().write_all(frames.as_bytes()).unwrap();
            socket.read_until(0, &mut answer).unwrap();
            String::from_utf8_lossy(&answer).trim_start().to_owned()
        };
        let greeting = ask("CONNECT\naccept-version:1.2\nlogin:ann\npasscode:hunter2\n\n\0");
        assert!(greeting.starts_with("CONNECTED"), "{greeting}");
        ask(frames)
    }

    /// Sends persistent messages over AMQP, which lets the sender choose their ids and the types of their bodies.
    pub async fn send(&self, queue: &str, messages: impl IntoIterator<Item = Message<Body<Value>>>) {
        let url = format!("amqp://ann:hunter2@127.0.0.1:{}", self.amqp_port);
        let mut connection = Connection::open("sender", url.as_str()).await.unwrap();
        let mut session = Session::begin(&mut connection).await.unwrap();
        let mut sender = Sender::attach(&mut session, "sender", queue).await.unwrap();
        for mut message in messages {
            message.header = Some(Header { durable: true, ..Header::default() });
            assert!(sender.send(message).await.unwrap().is_accepted());
        }
        sender.close().await.unwrap();
        session.end().await.unwrap();
        connection.close().await.unwrap();
    }

    /// Waits for so many messages in a queue.
    pub async fn take(&self, queue: &str, count: usize) -> Vec<Message<Body<Value>>> {
        let url = format!("amqp://ann:hunter2@127.0.0.1:{}", self.amqp_port);
        let mut connection = Connection::open("taker", url.as_str()).await.unwrap();
        let mut session = Session::begin(&mut connection).await.unwrap();
        let (mut receiver, mut messages) = (Receiver::attach(&mut session, "taker", queue).await.unwrap(), Vec::new());
        while messages.len() < count {
            let delivery = tokio::time::timeout(PATIENCE, receiver.recv()).await.expect("a message");
            messages.push(delivery.unwrap().into_message());
        }
        messages
    }
}

impl Server for ActiveMq {
    fn link(&self) -> &Proxy {
        &self.link
    }

    fn stop(&mut self) {
        self.process = None;
    }

    fn start(&mut self) {
        let mut command = Command::new("java");
        command.args(["-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]);
        command.args(["-Djavax.net.ssl.keyStore=server.p12", "-Djavax.net.ssl.keyStorePassword=secret"]);
        for (name, port) in [("amqp", self.amqp_port), ("amqps", self.amqps_port), ("stomp", self.stomp_port)] {
            command.arg(format!("-Dport.{name}={port}"));
        }
        command.arg("-cp").arg(from_script("KEYWEIR_TEST_ACTIVEMQ_JARS") + "/*");
        command.args(["org.apache.activemq.console.command.ShellCommand", "start", "xbean:file:activemq.xml"]);
        let process = Process::start(command.current_dir(self.folder.path()), &self.file("activemq.log"));
        self.process.insert(process).wait_for_output(") started");
    }
}
