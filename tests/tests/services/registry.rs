//! NATS comes back late, older or empty, and nothing that was acknowledged is lost.

use keyweir_tests::{Cluster, Load, NatsServer, NodeProcess, Pace, Process, keyweir, totals_job, wait_for};

use crate::commands::expect;
use crate::copies::{assert_unacknowledged, batch, deliver, wait_for_obstacle};
use crate::faults::{Trial, take_turn};

fn kill_all(cluster: &mut Cluster) {
    cluster.nodes.iter_mut().for_each(|node| node.process.kill());
    cluster.nats.kill();
}

/// Backs the registry up, and then has n2 evicted, and events acknowledged without it.
fn leave_n2_behind(settings: &str) -> Trial {
    let mut trial = Trial::start(Cluster::start(3), settings);
    deliver(&trial.cluster.nodes[0], "first", &batch(&mut trial.totals));
    trial.cluster.nats.back_up();
    trial.cluster.nodes[2].process.kill();
    trial.cluster.wait_for_failover(0, 2);
    deliver(&trial.cluster.nodes[0], "second", &batch(&mut trial.totals));
    trial.totals.wait_until_exact(&trial.cluster.nodes[0].api, "without n2");
    trial
}

#[track_caller]
fn wait_until_awaited(node: &NodeProcess, names: &[&str]) {
    wait_for("nodes to be awaited", || {
        let status = node.api.get("/api/cluster").json()?;
        (status["awaited"] == serde_json::json!(names)).then_some(()).ok_or(status.to_string())
    });
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn after_a_power_cut_nodes_wait_for_nats_and_two_of_three_go_on() {
    let _turn = take_turn();
    let Trial { mut cluster, mut totals } = Trial::start(Cluster::start(3), "key_groups = 4");
    deliver(&cluster.nodes[0], "first", &batch(&mut totals));
    kill_all(&mut cluster);
    for node in &mut cluster.nodes[..2] {
        node.relaunch();
        node.process.wait_for_output("waiting for NATS");
        assert_eq!([node.api.get("/healthz").status, node.api.get("/readyz").status], [200, 503]);
    }
    cluster.nats.restart();
    deliver(&cluster.nodes[0], "second", &batch(&mut totals));
    totals.wait_until_exact(&cluster.nodes[1].api, "on two nodes");
    cluster.nodes[2].restart();
    cluster.wait_until_whole();
    totals.wait_until_exact(&cluster.nodes[2].api, "on the node that came late");
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn a_stale_node_does_not_trust_a_registry_that_is_as_old_as_itself() {
    let _turn = take_turn();
    let Trial { mut cluster, mut totals } = leave_n2_behind("key_groups = 4\nmin_copies = 1");
    kill_all(&mut cluster);
    cluster.nats.go_back();
    cluster.nats.restart();
    cluster.nodes[2].restart();
    wait_until_awaited(&cluster.nodes[2], &["n0", "n1"]);
    wait_for_obstacle(&cluster.nodes[2], "unchecked_registry");
    let lines = batch(&mut totals);
    assert_unacknowledged(&cluster.nodes[2], "third", &lines);

    cluster.nodes[1].restart();
    wait_until_awaited(&cluster.nodes[2], &["n0"]);
    cluster.nodes[0].restart();
    deliver(&cluster.nodes[2], "third", &lines);
    cluster.wait_until_whole();
    totals.wait_until_exact(&cluster.nodes[2].api, "once all are there");
    assert!(!expect(&cluster.nodes[2], "cluster status", 0, "").contains("inexact"));
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn running_nodes_restore_the_jobs_that_an_older_or_an_empty_registry_has_lost() {
    let _turn = take_turn();
    let cluster = Cluster::start(3);
    assert_eq!(cluster.nodes[0].api.submit(&totals_job("key_groups = 1").replace("totals", "old")).status, 201);
    cluster.wait_until_whole();
    cluster.nats.back_up();
    expect(&cluster.nodes[1], "job cancel old", 0, "CANCELLED");
    let mut trial = Trial::start(cluster, "key_groups = 4");
    for (name, harm) in
        [("an older registry", NatsServer::go_back as fn(&mut _)), ("an empty registry", NatsServer::wipe)]
    {
        let load = Load::start(&trial.cluster.ports(), Pace::STEADY);
        load.wait_for_progress();
        harm(&mut trial.cluster.nats);
        trial.cluster.nats.restart();
        // A change of a job goes through only once the registry is trusted.
        for verb in ["suspend", "resume"] {
            wait_for("a change", || trial.cluster.nodes[0].api.post(&format!("/api/pipelines/totals/{verb}")).json());
        }
        trial.totals.add(&load.stop());
        // A new disk knows only what the registry tells it.
        trial.survive(name, |cluster, _| {
            cluster.nodes[2].wipe();
            cluster.nodes[2].restart();
        });
        expect(&trial.cluster.nodes[2], "job show old", 0, "CANCELLED");
    }
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn an_operator_can_give_up_a_node_that_the_registry_waits_for() {
    let _turn = take_turn();
    let Trial { mut cluster, mut totals } = leave_n2_behind("key_groups = 4");
    kill_all(&mut cluster);
    cluster.nats.go_back();
    cluster.nats.restart();
    cluster.nodes[1..].iter_mut().for_each(NodeProcess::restart);
    let node = &cluster.nodes[2];
    wait_until_awaited(node, &["n0"]);
    expect(node, "cluster status", 1, "waits for n0");
    expect(node, "cluster restore-registry", 2, "--yes");
    expect(node, "cluster restore-registry --yes", 0, "without n0");
    deliver(node, "third", &batch(&mut totals));
    totals.wait_until_exact(&node.api, "from the other copy");
    expect(node, "cluster restore-registry --yes", 0, "nothing was changed");
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn a_folder_with_jobs_is_refused_by_another_cluster() {
    let _turn = take_turn();
    let (mut ours, theirs) = (Cluster::start(1), Cluster::start(1));
    for cluster in [&ours, &theirs] {
        assert_eq!(cluster.nodes[0].api.submit(&totals_job("key_groups = 1\ncopies = 1")).status, 201);
    }
    let (node, mut command) = (&mut ours.nodes[0], keyweir());
    node.process.kill();
    command.args([
        "node",
        "--name=stray",
        "--nats",
        &theirs.nats.url(),
        &format!("--listen=127.0.0.1:{}", node.port()),
    ]);
    let mut process = Process::start(command.arg("--state").arg(node.path("state")), &node.path("stray.log"));
    assert_eq!(process.wait().code(), Some(1));
    assert!(process.output().contains("belongs to another cluster"), "{}", process.output());
}
