//! A cluster that the first release stopped goes on under this one.
//!
//! The archive has three nodes' folders and JetStream's. Its job, which states no `copies`, has had the first 900 plays
//! in requests of 100. Minutes and tens of minutes are open, and some plays wait for the watermark.

use std::path::Path;
use std::process::Command;

use keyweir_tests::{Cluster, wait_for};
use serde_json::json;

use crate::faults::take_turn;

const START: u64 = 1_740_996_000;

fn plays(request: u64) -> String {
    let play = |n: u64| format!("{{\"player\": \"p{}\", \"time\": {}, \"points\": {n}}}\n", n % 10, START + n);
    (request * 100..request * 100 + 100).map(play).collect()
}

fn unpack(member: &str, folder: &Path) {
    let archive = Path::new(env!("CARGO_MANIFEST_DIR")).join("../apps/cli/tests/released/format-1-cluster.tar.gz");
    std::fs::create_dir(folder).unwrap();
    let mut tar = Command::new("tar");
    assert!(
        tar.arg("-xzf")
            .arg(archive)
            .args(["--strip-components=1", member])
            .current_dir(folder)
            .status()
            .unwrap()
            .success()
    );
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn a_stopped_cluster_of_format_1_goes_on_with_its_state_and_takes_a_third_copy() {
    let _turn = take_turn();
    let mut cluster = Cluster::start(3);
    cluster.nodes.iter_mut().for_each(|node| node.wipe());
    cluster.nats.wipe();
    unpack("store", &cluster.nats.store());
    cluster.nats.restart();
    for (index, node) in cluster.nodes.iter_mut().enumerate() {
        unpack(&format!("n{index}"), &node.path("state"));
        node.restart();
    }
    cluster.wait_until_whole();

    let api = &cluster.nodes[1].api;
    let late = format!("{{\"player\": \"p0\", \"time\": {START}, \"points\": 1}}");
    for (key, lines) in
        (8..14).map(|request| (request.to_string(), plays(request))).chain([("late".into(), late.clone())])
    {
        wait_for("plays to be taken", || {
            Some(api.send("plays", &key, &lines)).filter(|it| it.status == 200).ok_or("no".to_owned())
        });
    }
    wait_for("the results", || {
        let tens: Vec<_> = api.rows("tens", 10)?.iter().map(|row| row["n"].clone()).collect();
        let total = api.get("/api/tables/totals/p0").json()?;
        let found = json!([tens, total["n"], total["points"]]);
        (found == json!([[600, 600], 140, 97_300])).then_some(()).ok_or(found.to_string())
    });
    let groups = api.get("/api/pipelines/plays/groups").json().unwrap();
    assert!(groups.as_array().unwrap().iter().all(|it| it["replicas"].as_array().unwrap().len() == 2), "{groups}");

    // Its rejects are on other nodes too.
    let rejects = |node: usize| {
        wait_for("the rejects", || {
            let page = cluster.nodes[node].api.get("/api/pipelines/plays/rejects?after=1").json()?;
            (page["kept"] == 2).then(|| page["rejects"].clone()).ok_or(page.to_string())
        })
    };
    let kept = rejects(0);
    assert_eq!((&kept[0]["number"], &kept[0]["cause"], &kept[0]["record"]), (&json!(2), &json!("late"), &json!(late)));
    assert_eq!(kept[0]["watermark"], "2025-03-03T10:23:14Z");
    let primary =
        groups.as_array().unwrap().last().unwrap()["primary"].as_str().unwrap()[1..].parse::<usize>().unwrap();
    cluster.nodes[primary].process.kill();
    let survivor = &cluster.nodes[(primary + 1) % 3];
    wait_for("the rejects after a failover", || {
        let (status, text) = survivor.command(&["job", "rejects", "plays"]);
        (status == 0 && text.starts_with("2 kept, 0 aged out") && text.contains(&late)).then_some(()).ok_or(text)
    });
}
