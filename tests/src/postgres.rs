use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::{Process, free_port, from_script};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

/// A PostgreSQL server of a test's own, whose superuser `ann` has [`PostgresServer::PASSWORD`].
pub struct PostgresServer {
    process: Option<Process>,
    port: u16,
    folder: TempDir,
    is_root: bool,
}

impl PostgresServer {
    /// It has characters that a URL must escape.
    pub const PASSWORD: &str = "hunter@2/?";

    /// Starts an empty one, with TLS if it is given a certificate and its key.
    pub fn start(tls: Option<[&Path; 2]>) -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        let is_root = folder.path().metadata().expect("a folder").uid() == 0;
        let mut server = Self { process: None, port: free_port(), folder, is_root };
        let path = |name: &str| server.folder.path().join(name);
        std::fs::write(path("password"), Self::PASSWORD).expect("a file");
        for (from, to) in tls.iter().flatten().zip(["server.pem", "server.key"]) {
            std::fs::copy(from, path(to)).expect("a certificate");
        }
        for name in ["", "password", "server.pem", "server.key"].map(path).iter().filter(|it| is_root && it.exists()) {
            chown(name, Some(NOBODY), Some(NOBODY)).expect("a change of owner");
        }
        let arguments = "--no-sync --no-locale -E UTF8 -A scram-sha-256 -U ann --pwfile password data";
        let output = server.command("initdb").args(arguments.split(' ')).output().expect("initdb");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        // The last three are defaults that a connector must not depend on.
        let settings = format!(
            "listen_addresses = '127.0.0.1'\nport = {}\nunix_socket_directories = ''\nshared_buffers = 16MB\nfsync = off\n\
             max_prepared_transactions = 2\nwal_level = logical\n\
             ssl = {}\nssl_cert_file = '../server.pem'\nssl_key_file = '../server.key'\n\
             synchronous_commit = off\ntimezone = 'Asia/Kolkata'\ndatestyle = 'SQL, DMY'\n",
            server.port,
            tls.is_some(),
        );
        std::fs::write(path("data/postgresql.conf"), settings).expect("a configuration file");
        server.restart();
        server
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(Path::new(&from_script("KEYWEIR_TEST_POSTGRES_BIN")).join(program));
        command.env_clear().current_dir(self.folder.path());
        if self.is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// Its port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// A command that runs each statement durably, and prints rows as lines of `a|b`.
    pub fn psql(&self, statements: &[&str]) -> Command {
        let mut command = self.command("psql");
        command.args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-h", "127.0.0.1", "-U", "ann", "-d", "postgres"]);
        command.env("PGPORT", self.port.to_string()).env("PGPASSWORD", Self::PASSWORD).env("PGCLIENTENCODING", "UTF8");
        command.env("PGOPTIONS", "-c synchronous_commit=on -c timezone=UTC -c datestyle=ISO");
        command.args(statements.iter().flat_map(|statement| ["-c", statement]));
        command
    }

    /// Runs `sql`, and gives the rows.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        let output = self.psql(&[sql]).output().expect("psql");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
    }

    /// Ends all its processes with no checkpoint, so that it starts again as after a crash.
    pub fn crash(&mut self) {
        if let Some(mut process) = self.process.take()
            && process.exit_status().is_none()
        {
            process.signal("QUIT");
            process.wait();
        }
    }

    /// Crashes it if it is running, and starts it on the same port.
    pub fn restart(&mut self) {
        self.crash();
        let mut process =
            Process::start(self.command("postgres").args(["-D", "data"]), &self.folder.path().join("log"));
        // A standby goes on with "read-only connections".
        process.wait_for_output("ready to accept");
        self.process = Some(process);
    }
}

impl Drop for PostgresServer {
    fn drop(&mut self) {
        self.crash();
    }
}
