//! One Apache Kafka broker that is its own controller.

use std::path::{Path, PathBuf};
use std::process::Command;

use keyweir_tests::{Process, Proxy, free_port, from_script};
use tempfile::TempDir;

use super::client::Client;
use crate::nats_security::make_certificate;

pub const USER: &str = "alice";
pub const PASSWORD: &str = "alice-has-a-password";

pub struct Broker {
    process: Option<Process>,
    pub link: Proxy,
    pub client: Client,
    secure_port: u16,
    folder: TempDir,
}

impl Broker {
    pub fn start() -> Self {
        let [direct, linked, secure_port, controller] = [(); 4].map(|()| free_port());
        let (folder, link) = (TempDir::new().unwrap(), Proxy::start(linked));
        let at = folder.path();
        for (name, authority) in [("ca", None), ("stranger", None), ("server", Some("ca"))] {
            make_certificate(at, name, authority);
        }
        let read = |name| std::fs::read_to_string(at.join(name)).unwrap();
        std::fs::write(at.join("store.pem"), read("server.key") + &read("server.pem")).unwrap();
        let listeners = |linked: u16| {
            format!("DIRECT://127.0.0.1:{direct},LINKED://127.0.0.1:{linked},SECURE://127.0.0.1:{secure_port}")
        };
        let login = "org.apache.kafka.common.security";
        let settings = format!(
            "process.roles=broker,controller
            node.id=1
            log.dirs=data
            controller.quorum.voters=1@127.0.0.1:{controller}
            controller.listener.names=CONTROLLER
            inter.broker.listener.name=DIRECT
            listeners={},CONTROLLER://127.0.0.1:{controller}
            advertised.listeners={}
            listener.security.protocol.map=DIRECT:PLAINTEXT,LINKED:PLAINTEXT,CONTROLLER:PLAINTEXT,SECURE:SASL_SSL
            ssl.keystore.type=PEM
            ssl.keystore.location=store.pem
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
            listener.name.secure.plain.sasl.jaas.config={login}.plain.PlainLoginModule required \
                user_{USER}=\"{PASSWORD}\";
            listener.name.secure.scram-sha-512.sasl.jaas.config={login}.scram.ScramLoginModule required;
            offsets.topic.replication.factor=1
            offsets.topic.num.partitions=1
            transaction.state.log.replication.factor=1
            transaction.state.log.min.isr=1
            transaction.state.log.num.partitions=1
            broker.heartbeat.interval.ms=250
            broker.session.timeout.ms=3000
            controller.quorum.election.timeout.ms=200
            log.cleaner.dedupe.buffer.size=2097152
            log.retention.ms=-1
            ",
            listeners(linked),
            listeners(link.port()),
        );
        std::fs::write(at.join("kafka.properties"), settings).unwrap();
        let mut format = java(at, "kafka.tools.StorageTool");
        format.args(["format", "--config", "kafka.properties", "--cluster-id", "a2V5d2Vpci10ZXN0cy0wMQ"]);
        format.args(["--add-scram", &format!("SCRAM-SHA-512=[name={USER},password={PASSWORD}]")]);
        assert!(Process::start(&mut format, &at.join("kafka.log")).wait().success());
        let client = Client::new(format!("127.0.0.1:{direct}"));
        let mut broker = Self { process: None, link, client, secure_port, folder };
        broker.restart();
        broker
    }

    /// Ends it with SIGKILL. What it has written is in the system's cache, so nothing is lost.
    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) {
        self.kill();
        let mut command = java(self.folder.path(), "kafka.Kafka");
        let mut process = Process::start(command.arg("kafka.properties"), &self.file("kafka.log"));
        process.wait_for_output("Kafka Server started");
        self.process = Some(process);
    }

    /// Where the program reaches it, through the link.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.link.port())
    }

    /// Where it asks for TLS and SASL.
    pub fn secure_address(&self) -> String {
        format!("127.0.0.1:{}", self.secure_port)
    }

    /// `ca.pem` signed its certificate, and `stranger.pem` did not.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The keys of a source or a sink of `topic`.
    pub fn keys(&self, topic: &str) -> String {
        format!("type = 'kafka'\nbrokers = '{}'\ntopic = '{topic}'\n", self.address())
    }
}

fn java(folder: &Path, class: &str) -> Command {
    let mut command = Command::new("java");
    command.args(["-Xmx384m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]);
    // Compression libraries unpack themselves there, and a killed broker leaves them.
    command.arg(format!("-Djava.io.tmpdir={}", folder.display()));
    command.args(["-cp", &format!("{}/*", from_script("KEYWEIR_TEST_KAFKA_JARS")), class]).current_dir(folder);
    command
}
