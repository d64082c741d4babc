//! Rules that change, and a key's history, through the routes and the commands.

use std::fs;

use keyweir_tests::{Cluster, NodeProcess, wait_for};

use crate::commands::expect;
use crate::faults::take_turn;
use crate::http::assert_problem;

const THIRD: &str = "{ name = 'third', when = 'count(*) >= 3', within = '1h' }";
const SECOND: &str = "{ name = 'second', when = 'count(*) >= 2', within = '1h' }";

fn job(rules: &str) -> String {
    format!(
        "name = 'plays'\nkey_groups = 4\nmin_copies = 1\nhistory = '1h'\n\
         source = [{{ type = 'http', time = 't', time_unit = 's', lag = '0s' }}]\n\
         stage = [{{ type = 'rules', name = 'rules', key = 'user', rule = [{rules}] }}]\n\
         sink = [{{ type = 'table', name = 'matches', key = 'user' }}]"
    )
}

fn play(node: &NodeProcess, user: &str, second: u32) {
    let line = format!("{{\"user\":\"{user}\",\"t\":{second}}}\n");
    wait_for("the event to be taken", || node.api.send("plays", &format!("{user}{second}"), &line).json());
}

/// Submits a job through node 0, adds a rule to it, does `between`, and reads through node 1.
fn change_rules_and_look_back<Nodes>(
    nodes: &mut Nodes,
    pick: fn(&Nodes, usize) -> &NodeProcess,
    between: fn(&mut Nodes),
) {
    let node = pick(nodes, 0);
    assert_eq!(node.api.submit(&job(THIRD)).status, 201);
    play(node, "ann", 10);
    let put = |text: &str| node.api.call("PUT", "/api/pipelines/plays", &[("Content-Type", "application/toml")], text);
    assert_problem(&put(&job("{ name = 'wrong', when = 'count(' }")), 400, "line");
    assert_problem(&put(&job(THIRD).replacen("key = 'user'", "key = ['user', 't']", 1)), 409, "--drop-state rules");
    fs::write(node.path("job.toml"), job(&format!("{THIRD}, {SECOND}"))).unwrap();
    expect(node, "job update job.toml", 0, "plays");
    play(node, "bob", 11);
    expect(node, "job snapshot plays", 0, "snapshots");

    between(nodes);
    let node = pick(nodes, 1);
    play(node, "ann", 20);
    play(node, "bob", 30);
    let found = wait_for("the new rule to fire", || node.api.get("/api/tables/matches/ann").json());
    assert!(found.to_string().contains("\"second\""), "{found}");
    let history = wait_for("the history", || node.api.get("/api/pipelines/plays/history?key=ann").json());
    let times: Vec<_> = history["events"].as_array().unwrap().iter().map(|event| event["time"].clone()).collect();
    assert_eq!(times, ["1970-01-01T00:00:10Z", "1970-01-01T00:00:20Z"]);
    expect(node, "history ann --limit 1", 0, "--after 1");
    expect(node, "state ann", 0, "last_event: 1970-01-01T00:00:20Z");
    let past = expect(node, "state ann --at 1970-01-01T00:00:10Z", 0, "last_event: 1970-01-01T00:00:10Z");
    assert!(past.contains("third") && !past.contains("second"), "{past}");
    assert_problem(&node.api.get("/api/pipelines/plays/state?key=ann&at=1969-12-31T00:00:00Z"), 400, "kept history");
}

#[test]
fn a_change_of_rules_and_a_history_outlive_a_restart() {
    change_rules_and_look_back(&mut NodeProcess::start(&[], &[]), |node, _| node, |node| node.restart());
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn a_change_of_rules_and_a_history_outlive_the_loss_of_each_node() {
    let _turn = take_turn();
    let lose_each = |cluster: &mut Cluster| {
        for (victim, survivor) in [(0, 1), (1, 0)] {
            cluster.wait_until_whole();
            cluster.nodes[victim].wipe();
            cluster.wait_for_failover(survivor, victim);
            cluster.nodes[victim].restart();
        }
        cluster.wait_until_whole();
    };
    change_rules_and_look_back(&mut Cluster::start(2), |cluster, index| &cluster.nodes[index], lose_each);
}
