use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::{Process, free_port, from_script, python, wait_for};

/// An S3 server of a test's own. It checks each request's signature against the credentials in the environment.
pub struct S3Server {
    _process: Process,
    port: u16,
    _folder: TempDir,
}

impl S3Server {
    /// Starts an empty one. It may not answer yet.
    pub fn start() -> Self {
        let (folder, port) = (TempDir::new().expect("a temporary folder"), free_port());
        let mut command = Command::new(from_script("KEYWEIR_TEST_WEED"));
        command.args(["-logtostderr", "server", "-s3", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]);
        command.args(["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-master.raftHashicorp"]);
        command.args(["-volume.max=50", "-volume.minFreeSpace=0", "-s3.port.iceberg=0", &format!("-s3.port={port}")]);
        for name in ["master", "volume", "filer"] {
            command.args([format!("-{name}.port={}", free_port()), format!("-{name}.port.grpc={}", free_port())]);
        }
        command.arg(format!("-s3.port.grpc={}", free_port())).current_dir(folder.path());
        Self { _process: Process::start(&mut command, &folder.path().join("log")), port, _folder: folder }
    }

    /// Its URL.
    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Has pyarrow copy a folder to or from an `s3://` path. The bucket is made if it isn't there.
    pub fn copy(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) {
        wait_for("the S3 server", || std::net::TcpStream::connect(("127.0.0.1", self.port)));
        let mut command = python("arrow_files.py", &["copy", &self.endpoint()]);
        command.args([from.as_ref(), to.as_ref()]);
        wait_for("a copy", || {
            let output = command.output().expect("Python");
            output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into_owned())
        });
    }
}
