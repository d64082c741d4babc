//! Starts the jobs in `tests/bench/peers`.

use std::path::Path;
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

/// Java with a heap of this size, and the settings that suit both peers. It keeps a file in `folder`.
pub fn java(heap: &str, folder: &Path) -> anyhow::Result<Command> {
    // Both look up the machine's own name. This makes that loopback, and asks no server.
    let (hosts, name) = (folder.join("hosts"), std::fs::read_to_string("/proc/sys/kernel/hostname")?);
    std::fs::write(&hosts, format!("127.0.0.1 localhost {name}"))?;
    let mut java = Command::new("java");
    java.args([format!("-Xms{heap}"), format!("-Xmx{heap}")]);
    java.args(["-XX:+UseParallelGC", "-XX:+UseTransparentHugePages", "-XX:-UsePerfData", "-Xlog:disable"]);
    java.args(OPENED.map(|package| format!("--add-opens={package}=ALL-UNNAMED")));
    java.args(["--add-exports=java.base/jdk.internal.ref=ALL-UNNAMED", "-Djava.net.preferIPv4Stack=true"]);
    java.args([format!("-Djdk.net.hosts.file={}", hosts.display()), "-Djava.io.tmpdir=.".to_owned()]);
    Ok(java)
}

/// The command with which a peer runs `job` on `input`. One small run comes first, and records an archive of classes that
/// shortens every later start.
pub fn prepare(class: &str, variable: &str, (job, input): (Job, &Path), folder: &Path) -> anyhow::Result<Command> {
    let command = |archive_option: &str, input: &Path| {
        let mut java = java(if job == Job::Session { "4g" } else { "512m" }, folder)?;
        java.arg(format!("{archive_option}={}", folder.join(format!("{class}.jsa")).display()));
        java.args(["-cp", &from_script(variable), class, job.name()]).arg(input).arg(".");
        anyhow::Ok(java)
    };
    let small = Market::even(1000).write(Form::Json, folder)?;
    time(&command("-XX:ArchiveClassesAtExit", &small)?, tempfile::tempdir_in(folder)?.path())?;
    command("-XX:SharedArchiveFile", input)
}
