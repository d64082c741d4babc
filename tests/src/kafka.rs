use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::{Process, free_port, from_script};

/// A listener's name, its protocol, its address, and the address that clients are told.
type Listener<'a> = (&'a str, &'a str, String, String);

/// One Apache Kafka broker that is its own controller.
pub struct KafkaServer {
    process: Option<Process>,
    java_options: Vec<String>,
    folder: TempDir,
}

impl KafkaServer {
    /// Starts one in `folder`, with further `settings`. One of the `listeners` must be named `DIRECT`.
    pub fn start(
        folder: TempDir,
        listeners: &[Listener<'_>],
        settings: &str,
        format_options: &[&str],
        java_options: &[&str],
    ) -> Self {
        let controller = format!("127.0.0.1:{}", free_port());
        let list = |spell: fn(&Listener<'_>) -> String| listeners.iter().map(spell).collect::<Vec<_>>().join(",");
        let settings = format!(
            "process.roles=broker,controller
            node.id=1
            log.dirs=data
            controller.quorum.voters=1@{controller}
            controller.listener.names=CONTROLLER
            inter.broker.listener.name=DIRECT
            listeners={},CONTROLLER://{controller}
            advertised.listeners={}
            listener.security.protocol.map={},CONTROLLER:PLAINTEXT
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
            {settings}
            ",
            list(|(name, _, address, _)| format!("{name}://{address}")),
            list(|(name, _, _, advertised)| format!("{name}://{advertised}")),
            list(|(name, protocol, ..)| format!("{name}:{protocol}")),
        );
        let mut server =
            Self { process: None, java_options: java_options.iter().map(ToString::to_string).collect(), folder };
        std::fs::write(server.file("kafka.properties"), settings).expect("a configuration file");
        let mut format = server.java("kafka.tools.StorageTool");
        format.args(["format", "--config", "kafka.properties", "--cluster-id", "a2V5d2Vpci10ZXN0cy0wMQ"]);
        assert!(Process::start(format.args(format_options), &server.file("kafka.log")).wait().success());
        server.restart();
        server
    }

    /// Ends it with SIGKILL. What it has written is in the system's cache, so nothing is lost.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Kills it if it is running, and starts it as before.
    pub fn restart(&mut self) {
        self.kill();
        let mut process = Process::start(self.java("kafka.Kafka").arg("kafka.properties"), &self.file("kafka.log"));
        process.wait_for_output("Kafka Server started");
        self.process = Some(process);
    }

    /// A path in its folder.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn java(&self, class: &str) -> Command {
        let mut command = Command::new("java");
        command.args(&self.java_options).arg("-XX:-UsePerfData");
        // Compression libraries unpack themselves there, and a killed broker leaves them.
        command.arg(format!("-Djava.io.tmpdir={}", self.folder.path().display()));
        command.args(["-cp", &format!("{}/*", from_script("KEYWEIR_TEST_KAFKA_JARS")), class]);
        command.current_dir(self.folder.path());
        command
    }
}
