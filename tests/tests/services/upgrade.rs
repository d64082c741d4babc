//! What earlier releases stored goes on under this one. Each job has had the first 900 plays, in requests of 100.

use keyweir_tests::released::{self, fixture, play, send, send_plays};
use keyweir_tests::{Api, NodeProcess, wait_for};
use serde_json::json;

use crate::faults::take_turn;

/// Sends the job of `plays.toml` its last request again, and 500 more plays. Every result needs the stored state.
fn goes_on(api: &Api) {
    send_plays(api, 8..14);
    let expected = json!([
        {"player": "p0", "time": "2025-03-03T10:23:10Z", "n": 140, "points": 97_300, "most": 1390},
        {"player": "p0", "so_far": 94_530, "average": 4650},
        {"player": "p0", "n": 80},
        {"player": "p0", "n": 139, "gained": 1390},
        {"player": "p9", "points": 98_560, "median": 704, "kinds": 7},
    ]);
    wait_for("the results", || {
        let first_rows = ["totals", "trends", "pairs", "leads", "leaders"].map(|table| api.rows(table, 10));
        let found = json!(first_rows.map(|rows| rows.ok()?.into_iter().next()));
        (found == expected).then_some(()).ok_or(found.to_string())
    });
    let rejects = api.get("/api/pipelines/plays/rejects").json().unwrap();
    assert_eq!(rejects["rejects"][0]["record"], play(0), "{rejects}");
}

#[test]
fn a_node_of_format_2_goes_on() {
    let mut node = NodeProcess::start(&[], &[]);
    node.wipe();
    released::unpack("format-2-node.tar.gz", "state", &node.path("state"));
    node.restart();
    goes_on(&node.api);
}

#[test]
fn a_backup_of_format_2_goes_on() {
    let node = NodeProcess::start(&[], &[]);
    let (status, output) = node.command(&["job", "import", &fixture("format-2.backup").to_string_lossy()]);
    assert_eq!(status, 0, "{output}");
    goes_on(&node.api);
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn a_cluster_of_format_2_goes_on() {
    let _turn = take_turn();
    goes_on(&released::cluster("format-2-cluster.tar.gz").nodes[1].api);
}

/// Its job states no `copies`. Minutes and tens of minutes are open, and some plays wait for the watermark.
#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn a_stopped_cluster_of_format_1_goes_on_with_its_state_and_takes_a_third_copy() {
    let _turn = take_turn();
    let mut cluster = released::cluster("format-1-cluster.tar.gz");
    let (api, late) = (&cluster.nodes[1].api, play(0));
    send_plays(api, 8..14);
    send(api, "late", &late);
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
