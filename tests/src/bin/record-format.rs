//! Records what this release stores, from a lone node, a cluster and an export, for every later release to open.
//!
//! `tests/with-services --run cargo run -p keyweir-tests --bin record-format`

use std::path::PathBuf;
use std::process::Command;

use keyweir_tests::released::{fixture, play, send, send_plays};
use keyweir_tests::{Cluster, NodeProcess, wait_for};

/// Leaves the job with 900 plays, a late one and one edit. Windows, joins and frames are open, and some plays wait.
fn begin(node: &NodeProcess) {
    let job = std::fs::read_to_string(fixture("plays.toml")).expect("the job file");
    node.api.submit(&job.replace(", max(points) AS most", "")).json().expect("a job");
    send_plays(&node.api, 0..5);
    succeed(node, &["job", "update", &fixture("plays.toml").to_string_lossy()]);
    send_plays(&node.api, 5..9);
    send(&node.api, "late", &play(0));
    wait_for("the late play to be rejected", || {
        let page = node.api.get("/api/pipelines/plays/rejects").json()?;
        (page["kept"].as_u64() > Some(0)).then_some(()).ok_or(page.to_string())
    });
}

fn succeed(node: &NodeProcess, arguments: &[&str]) {
    let (status, output) = node.command(arguments);
    assert_eq!(status, 0, "{output}");
}

fn new_fixture(name: &str) -> PathBuf {
    assert!(!fixture(name).exists(), "{name} is there already, and never changes");
    fixture(name)
}

/// Moves each folder into a new archive, under its name.
fn pack(archive: &str, folders: impl IntoIterator<Item = (String, PathBuf)>) {
    let (stage, mut tar) = (tempfile::tempdir().expect("a temporary folder"), Command::new("tar"));
    tar.args(["--numeric-owner", "-czf"]).arg(new_fixture(archive)).current_dir(&stage);
    for (name, folder) in folders {
        std::fs::rename(folder, stage.path().join(&name)).expect("a folder");
        tar.arg(name);
    }
    assert!(tar.status().expect("tar").success());
}

fn main() {
    let mut node = NodeProcess::start(&[], &[]);
    begin(&node);
    let format = std::fs::read_to_string(node.path("state/FORMAT")).expect("the folder's format");
    let format = format!("format-{}", format.split_whitespace().last().expect("a number"));
    succeed(&node, &["job", "export", "plays", &new_fixture(&format!("{format}.backup")).to_string_lossy()]);
    node.process.kill();
    pack(&format!("{format}-node.tar.gz"), [("state".to_owned(), node.path("state"))]);

    let mut cluster = Cluster::start(3);
    begin(&cluster.nodes[0]);
    cluster.wait_until_whole();
    cluster.nodes.iter_mut().for_each(|node| node.process.kill());
    cluster.nats.kill();
    let nodes = cluster.nodes.iter().enumerate().map(|(index, node)| (format!("n{index}"), node.path("state")));
    pack(&format!("{format}-cluster.tar.gz"), nodes.chain([("store".to_owned(), cluster.nats.store())]));
}
