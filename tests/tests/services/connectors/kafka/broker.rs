//! A broker that can be reached directly, through a link that can be cut, and with TLS and SASL.

use std::path::PathBuf;

use keyweir_tests::{KafkaServer, Proxy, free_port};
use tempfile::TempDir;

use super::client::Client;
use crate::connectors::program::PASSWORD;
use crate::nats_security::make_certificate;

pub const USER: &str = "alice";

pub struct Broker {
    server: KafkaServer,
    pub link: Proxy,
    pub client: Client,
    secure_port: u16,
}

impl Broker {
    pub fn start() -> Self {
        let [direct, linked, secure_port] = [(); 3].map(|()| free_port());
        let (folder, link) = (TempDir::new().unwrap(), Proxy::start(linked));
        let at = folder.path();
        for (name, authority) in [("ca", None), ("stranger", None), ("server", Some("ca"))] {
            make_certificate(at, name, authority);
        }
        let read = |name| std::fs::read_to_string(at.join(name)).unwrap();
        std::fs::write(at.join("store.pem"), read("server.key") + &read("server.pem")).unwrap();
        let listeners = [
            ("DIRECT", "PLAINTEXT", direct, direct),
            ("LINKED", "PLAINTEXT", linked, link.port()),
            ("SECURE", "SASL_SSL", secure_port, secure_port),
        ];
        let address = |port| format!("127.0.0.1:{port}");
        let listeners = listeners.map(|(name, protocol, port, told)| (name, protocol, address(port), address(told)));
        let login = "org.apache.kafka.common.security";
        let settings = format!(
            "log.cleaner.backoff.ms=200
            ssl.keystore.type=PEM
            ssl.keystore.location=store.pem
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512,OAUTHBEARER
            listener.name.secure.plain.sasl.jaas.config={login}.plain.PlainLoginModule required \
                user_{USER}=\"{PASSWORD}\";
            listener.name.secure.scram-sha-512.sasl.jaas.config={login}.scram.ScramLoginModule required;
             listener.name.secure.oauthbearer.sasl.jaas.config={login}.oauthbearer.OAuthBearerLoginModule required \
                 unsecuredLoginStringClaim_sub=\"broker\";"
        );
        let scram = ["--add-scram", &format!("SCRAM-SHA-512=[name={USER},password={PASSWORD}]")];
        let quick_start = ["-Xmx384m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"];
        let server = KafkaServer::start(folder, &listeners, &settings, &scram, &quick_start);
        Self { server, link, client: Client::new(address(direct)), secure_port }
    }

    pub fn kill(&mut self) {
        self.server.kill();
    }

    pub fn restart(&mut self) {
        self.server.restart();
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
        self.server.file(name)
    }

    /// The keys of a source or a sink of `topic`.
    pub fn keys(&self, topic: &str) -> String {
        format!("type = 'kafka'\nbrokers = '{}'\ntopic = '{topic}'\n", self.address())
    }
}
