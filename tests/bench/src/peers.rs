//! Starts the jobs in `tests/bench/peers`.

use std::path::{Path, PathBuf};
use std::process::Command;

use keyweir_tests::from_script;

use crate::contest::time;
use crate::jobs::Job;
use crate::trades::{Form, Market};

/// What either peer asks of Java for its fastest paths.
const OPENED: [&str; 5] = [
    "java.base/java.lang",
    "java.base/java.util",
    "java.base/sun.nio.ch",
    "java.management/sun.management",
    "jdk.management/com.sun.management.internal",
];

pub struct Peer {
    class: &'static str,
    class_path: String,
    job: Job,
    archive: PathBuf,
    hosts: PathBuf,
}

impl Peer {
    /// Makes one small run, which records an archive of classes that shortens every later start.
    pub fn prepare(class: &'static str, variable: &str, job: Job, folder: &Path) -> anyhow::Result<Self> {
        let (archive, hosts) = (folder.join(format!("{class}.jsa")), folder.join("hosts"));
        // Both look up the machine's own name. This makes that loopback, and asks no server.
        let name = std::fs::read_to_string("/proc/sys/kernel/hostname")?;
        std::fs::write(&hosts, format!("127.0.0.1 localhost {name}"))?;
        let peer = Self { class, class_path: from_script(variable), job, archive, hosts };
        let input = Market::even(1000).write(Form::Json, folder)?;
        time(&peer.java("-XX:ArchiveClassesAtExit", &input), tempfile::tempdir_in(folder)?.path())?;
        Ok(peer)
    }

    pub fn command(&self, input: &Path) -> Command {
        self.java("-XX:SharedArchiveFile", input)
    }

    fn java(&self, archive_option: &str, input: &Path) -> Command {
        let heap = if self.job == Job::Session { "4g" } else { "512m" };
        let mut java = Command::new("java");
        java.args([
            format!("-Xms{heap}"),
            format!("-Xmx{heap}"),
            format!("{archive_option}={}", self.archive.display()),
        ]);
        java.args(["-XX:+UseParallelGC", "-XX:+UseTransparentHugePages", "-XX:-UsePerfData", "-Xlog:disable"]);
        java.args(OPENED.map(|package| format!("--add-opens={package}=ALL-UNNAMED")));
        java.args(["--add-exports=java.base/jdk.internal.ref=ALL-UNNAMED", "-Djava.net.preferIPv4Stack=true"]);
        java.args([format!("-Djdk.net.hosts.file={}", self.hosts.display()), "-Djava.io.tmpdir=.".to_owned()]);
        java.args(["-cp", &self.class_path, self.class, self.job.name()]).arg(input).arg(".");
        java
    }
}
