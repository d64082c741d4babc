//! By default a cluster acknowledges nothing from one disk, and a job that has to wait says so.

use std::time::Duration;

use keyweir_tests::{Api, Cluster, NodeProcess, Totals, totals_job, wait_for};

use crate::commands::expect;
use crate::faults::{Trial, take_turn};

/// Waits until the job `totals` shows this obstacle in its status and its metric, and returns its explanation.
#[track_caller]
pub fn wait_for_obstacle(node: &NodeProcess, code: &str) -> String {
    let metric = format!("keyweir_job_waiting{{job=\"totals\",cause=\"{code}\"}} 1");
    let explanation = wait_for("the job to wait", || {
        let job = node.api.get("/api/pipelines").json()?[0].clone();
        let is_shown = job["status"] == "WAITING" && job["obstacle"] == code;
        (is_shown && node.api.get("/metrics").text.contains(&metric))
            .then(|| job["error"].to_string())
            .ok_or(job.to_string())
    });
    expect(node, "cluster status", 1, "job `totals` is WAITING");
    explanation
}

/// One event for each of 50 accounts, which `totals` counts.
pub fn batch(totals: &mut Totals) -> String {
    let mut lines = String::new();
    (0..50).for_each(|account| totals.record(&format!("a{account}"), account + 1, &mut lines));
    lines
}

/// A commit takes milliseconds, so two seconds show that none is coming.
#[track_caller]
pub fn assert_unacknowledged(node: &NodeProcess, key: &str, lines: &str) {
    let reply = Api::new(node.port(), Duration::from_secs(2)).send("totals", key, lines);
    assert!(matches!(reply.status, 0 | 429 | 503), "{reply:?}");
}

#[track_caller]
pub fn deliver(node: &NodeProcess, key: &str, lines: &str) {
    wait_for("events to be acknowledged", || node.api.send("totals", key, lines).json());
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn a_job_gets_three_copies_as_nodes_join_and_never_commits_on_one() {
    let _turn = take_turn();
    let (mut cluster, mut totals) = (Cluster::start(1), Totals::default());
    assert_eq!(cluster.nodes[0].api.submit(&totals_job("key_groups = 4")).status, 201);
    assert!(wait_for_obstacle(&cluster.nodes[0], "too_few_copies").contains("add a node"));
    let lines = batch(&mut totals);
    assert_unacknowledged(&cluster.nodes[0], "first", &lines);
    for replicas in [1, 2] {
        cluster.add_node(&[]);
        cluster.wait_until_whole();
        deliver(&cluster.nodes[0], "first", &lines);
        expect(&cluster.nodes[0], "cluster status", 0, "0 short of copies");
        let groups = cluster.nodes[0].api.get("/api/pipelines/totals/groups").json().unwrap();
        let has_replicas = |group: &serde_json::Value| group["replicas"].as_array().unwrap().len() == replicas;
        assert!(groups.as_array().unwrap().iter().all(has_replicas), "{groups}");
    }

    cluster.nodes[2].process.kill();
    cluster.wait_for_failover(0, 2);
    deliver(&cluster.nodes[0], "second", &batch(&mut totals));
    expect(&cluster.nodes[0], "job list", 0, "RUNNING");
    assert_ne!(cluster.nodes[0].api.get("/api/cluster").json().unwrap()["under_replicated"], 0);

    // The last node has never heard of the others in this life, and still names the one that it waits for.
    cluster.nodes[1].process.kill();
    cluster.nodes[0].restart();
    cluster.nodes[0].wait_until_ready();
    assert!(wait_for_obstacle(&cluster.nodes[0], "too_few_copies").contains("start n1,"));
    expect(&cluster.nodes[0], "cluster status", 1, "n1    dead");
    let lines = batch(&mut totals);
    assert_unacknowledged(&cluster.nodes[0], "third", &lines);

    cluster.nodes[0].wipe();
    cluster.nodes.iter_mut().for_each(NodeProcess::restart);
    cluster.wait_until_whole();
    deliver(&cluster.nodes[0], "third", &lines);
    totals.wait_until_exact(&cluster.nodes[0].api, "after the last node's disk was lost");
    assert_eq!(cluster.nodes[0].api.metric("keyweir_job_inexact"), Some(0.0));
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn nodes_that_leave_take_a_job_down_to_two_copies_and_no_further() {
    let _turn = take_turn();
    let Trial { mut cluster, mut totals } = Trial::start(Cluster::start(3), "key_groups = 4");
    let leave = |node: &mut NodeProcess| {
        node.process.signal("TERM");
        assert!(node.process.wait().success());
    };
    leave(&mut cluster.nodes[2]);
    cluster.wait_until_whole_among(&[0, 1]);
    deliver(&cluster.nodes[0], "first", &batch(&mut totals));

    leave(&mut cluster.nodes[1]);
    wait_for_obstacle(&cluster.nodes[0], "too_few_copies");
    let lines = batch(&mut totals);
    assert_unacknowledged(&cluster.nodes[0], "second", &lines);
    cluster.nodes[2].restart();
    deliver(&cluster.nodes[0], "second", &lines);
    totals.wait_until_exact(&cluster.nodes[0].api, "with another second node");
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn a_node_that_cannot_run_a_job_says_so() {
    let _turn = take_turn();
    let mut cluster = Cluster::start(1);
    (0..2).for_each(|_| cluster.add_node(&["--files", "files"]));
    cluster.wait_until_whole();
    assert_eq!(cluster.nodes[1].api.submit(&totals_job("key_groups = 2\nrejects = 'rejects.jsonl'")).status, 201);
    assert!(wait_for_obstacle(&cluster.nodes[0], "cannot_run_here").contains("node n0 can't run it"));
    deliver(&cluster.nodes[1], "first", &batch(&mut Totals::default()));
}
