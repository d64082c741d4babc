//! What each release stored, in `apps/cli/tests/released`, and the input of the jobs there.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Api, Cluster, wait_for};

/// The time of the first play, in Unix seconds.
pub const START: u64 = 1_740_996_000;

/// The path of one of those files.
pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../apps/cli/tests/released").join(name)
}

/// Play `n` is of the player `n % 10`, comes `n` seconds after the first, and wins `n` points.
pub fn play(n: u64) -> String {
    format!("{{\"player\": \"p{}\", \"time\": {}, \"points\": {n}}}", n % 10, START + n)
}

/// Sends some lines to the job `plays`, under an idempotency key.
pub fn send(api: &Api, key: &str, lines: &str) {
    wait_for("plays to be taken", || api.send("plays", key, lines).json());
}

/// Sends a hundred plays in each of these requests, whose numbers are their idempotency keys.
pub fn send_plays(api: &Api, requests: std::ops::Range<u64>) {
    for request in requests {
        let plays = (request * 100..request * 100 + 100).map(|n| play(n) + "\n");
        send(api, &request.to_string(), &plays.collect::<String>());
    }
}

/// Makes `folder` a copy of one folder of an archive.
pub fn unpack(archive: &str, member: &str, folder: &Path) {
    std::fs::create_dir(folder).expect("a new folder");
    let mut tar = Command::new("tar");
    tar.arg("-xzf").arg(fixture(archive)).args(["--strip-components=1", member]).current_dir(folder);
    assert!(tar.status().expect("tar").success());
}

/// Starts the cluster whose three nodes' folders, and JetStream's, are in an archive.
pub fn cluster(archive: &str) -> Cluster {
    let mut cluster = Cluster::start(3);
    cluster.nodes.iter_mut().for_each(|node| node.wipe());
    cluster.nats.wipe();
    unpack(archive, "store", &cluster.nats.store());
    cluster.nats.restart();
    for (index, node) in cluster.nodes.iter_mut().enumerate() {
        unpack(archive, &format!("n{index}"), &node.path("state"));
        node.restart();
    }
    cluster.wait_until_whole();
    cluster
}
