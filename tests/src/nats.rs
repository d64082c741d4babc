use std::process::Command;

use tempfile::TempDir;

use crate::{Process, free_port, from_script};

const JETSTREAM: &str = "jetstream { store_dir: store, sync_interval: always }";

/// The server that `tests/with-services` started, for tests that do it no harm.
pub fn shared_nats_url() -> String {
    from_script("KEYWEIR_TEST_NATS_URL")
}

/// A NATS server of a test's own.
pub struct NatsServer {
    process: Option<Process>,
    program: String,
    port: u16,
    folder: TempDir,
}

impl NatsServer {
    /// Starts one with JetStream as the manual asks for it, and with further `settings`.
    pub fn start(settings: &str) -> Self {
        Self::start_bare(&format!("{JETSTREAM}\n{settings}"))
    }

    /// The same, of the oldest version that is supported.
    pub fn start_oldest(settings: &str) -> Self {
        Self::start_program(from_script("KEYWEIR_TEST_OLDEST_NATS_SERVER"), &format!("{JETSTREAM}\n{settings}"))
    }

    /// Starts one with only these settings.
    pub fn start_bare(settings: &str) -> Self {
        Self::start_program(from_script("KEYWEIR_TEST_NATS_SERVER"), settings)
    }

    fn start_program(program: String, settings: &str) -> Self {
        let (folder, port) = (TempDir::new().expect("a temporary folder"), free_port());
        let configuration = format!("listen: \"127.0.0.1:{port}\"\n{settings}\n");
        std::fs::write(folder.path().join("nats.conf"), configuration).expect("a configuration file");
        let mut server = Self { process: None, program, port, folder };
        server.restart();
        server
    }

    /// The id of its process, which must be running.
    pub fn id(&self) -> u32 {
        self.process.as_ref().expect("a running server").id()
    }

    /// Its port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Its URL.
    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    /// JetStream's folder.
    pub fn store(&self) -> std::path::PathBuf {
        self.folder.path().join("store")
    }

    /// Ends it with SIGKILL.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Kills it, and removes everything that JetStream stored.
    pub fn wipe(&mut self) {
        self.kill();
        std::fs::remove_dir_all(self.store()).expect("JetStream's folder");
    }

    /// Keeps what JetStream has stored so far, for [`NatsServer::go_back`].
    pub fn back_up(&self) {
        let copied = Command::new("cp").args(["-R", "store", "backup"]).current_dir(self.folder.path()).status();
        assert!(copied.expect("cp").success());
    }

    /// Kills it, and undoes what it stored since [`NatsServer::back_up`], as a power cut does to a server that doesn't sync.
    pub fn go_back(&mut self) {
        self.wipe();
        std::fs::rename(self.folder.path().join("backup"), self.folder.path().join("store")).expect("a backup");
    }

    /// Kills it if it is running, and starts it on the same port.
    pub fn restart(&mut self) {
        self.kill();
        let mut command = Command::new(&self.program);
        command.args(["--config", "nats.conf"]).current_dir(self.folder.path());
        let process = self.process.insert(Process::start(&mut command, &self.folder.path().join("nats.log")));
        process.wait_for_output("Server is ready");
    }
}
