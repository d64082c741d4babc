//! What an operator does to a cluster: draining, rebalancing, and accepting a loss.

use keyweir::{NatsOptions, Node, Pipeline, memory};
use keyweir_bus::nats;
use keyweir_state::StoreId;
use keyweir_tests::{Cluster, NodeProcess, Process, Totals, free_port, keyweir, shared_nats_url, wait_for};

use crate::commands::expect;
use crate::copies::wait_for_obstacle;
use crate::faults::{Trial, take_turn};

fn holdings(witness: &NodeProcess, index: usize) -> (u64, u64) {
    let node = &witness.api.get("/api/cluster").json().unwrap()["nodes"][index];
    (node["primaries"].as_u64().unwrap(), node["replicas"].as_u64().unwrap())
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn groups_move_when_an_operator_says_so() {
    let _turn = take_turn();
    let mut cluster = Cluster::start(0);
    (0..2).for_each(|_| cluster.add_node(&["--rebalance", "manual"]));
    cluster.wait_until_whole();
    let mut trial = Trial::start(cluster, "key_groups = 6\ncopies = 2");
    trial.survive("a node added", |cluster, _| cluster.add_node(&["--rebalance", "manual"]));
    assert_eq!(holdings(&trial.cluster.nodes[0], 2), (0, 0));
    trial.survive("rebalancing", |cluster, _| {
        expect(&cluster.nodes[1], "cluster rebalance", 0, "rebalancing");
        wait_for("a share", || (holdings(&cluster.nodes[0], 2).0 >= 2).then_some(()).ok_or("n2 has too few"));
    });
    trial.survive("a drain, and then SIGKILL", |cluster, load| {
        expect(&cluster.nodes[1], "cluster drain n0", 0, "drained");
        assert_eq!(holdings(&cluster.nodes[1], 0).0, 0);
        assert_eq!(cluster.nodes[0].api.get("/readyz").status, 503);
        expect(&cluster.nodes[2], "cluster status", 0, "draining");
        cluster.nodes[0].process.kill();
        cluster.wait_for_failover(1, 0);
        load.wait_for_progress();
        assert_eq!(cluster.failovers([1, 2]), 0);
        cluster.nodes[0].restart();
    });
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn groups_whose_last_copy_is_gone_wait_until_the_loss_is_accepted() {
    let _turn = take_turn();
    let mut trial = Trial::start(Cluster::start(3), "key_groups = 6\ncopies = 2");
    trial.survive("nothing", |_, _| {});
    let Trial { mut cluster, totals: before } = trial;
    cluster.nodes[1..].iter_mut().for_each(|node| node.process.signal("KILL"));
    for node in &mut cluster.nodes[1..] {
        node.wipe();
        node.restart();
    }
    let survivor = &cluster.nodes[0];
    wait_for("the old stores to be given up", || {
        let status = survivor.api.get("/api/cluster").json()?;
        let is_stuck = status["lost"] != 0 && status["lost"] == status["unavailable"] && status["ready"] == true;
        is_stuck.then_some(()).ok_or(status.to_string())
    });
    expect(survivor, "cluster status", 1, "accept-loss");
    wait_for_obstacle(survivor, "lost_groups");
    expect(survivor, "cluster accept-loss totals", 2, "--yes");
    expect(survivor, "cluster accept-loss totals --yes", 0, "go on from");
    cluster.wait_until_whole();
    cluster.nodes[0].restart();
    cluster.wait_until_whole();
    let survivor = &cluster.nodes[0];
    expect(survivor, "job list", 0, "RUNNING, inexact");
    expect(survivor, "job show totals", 0, "inexact: a loss was accepted");
    expect(survivor, "cluster status", 0, "job `totals` is inexact");
    assert_eq!(survivor.api.metric("keyweir_job_inexact"), Some(1.0));

    // New accounts show that every group works again, whatever became of the old ones.
    let (mut after, mut lines) = (Totals::default(), String::new());
    (0..200).for_each(|account| after.record(&format!("new{account}"), 1, &mut lines));
    wait_for("a write", || survivor.api.send("totals", "after", &lines).json());
    wait_for("new totals", || after.check_within(&Totals::read(&survivor.api)?));
    assert!(Totals::read(&survivor.api).unwrap().events() <= before.events() + after.events());
}

#[tokio::test]
#[ignore = "needs NATS: run tests/with-services"]
async fn a_node_of_another_version_is_refused_with_the_reason() {
    let cluster = format!("versions-{}", std::process::id());
    let (_, registry) =
        nats::connect(&NatsOptions::new(shared_nats_url()).cluster(&cluster), StoreId(1)).await.unwrap();
    registry
        .compare_and_set("roster", 0, keyweir_state::version::Version(99).encode(&"a later roster").into())
        .await
        .unwrap();
    let (folder, listen) = (tempfile::tempdir().unwrap(), format!("--listen=127.0.0.1:{}", free_port()));
    let mut command = keyweir();
    command.args([
        "node",
        "--storage=memory",
        "--name=old",
        "--cluster",
        &cluster,
        "--nats",
        &shared_nats_url(),
        &listen,
    ]);
    let mut process = Process::start(&mut command, &folder.path().join("log"));
    assert!(!process.wait().success());
    assert!(process.output().contains("the cluster has version 99, and needs a newer version"), "{}", process.output());
}

#[tokio::test]
#[ignore = "needs NATS: run tests/with-services"]
async fn programs_share_a_compiled_pipeline() {
    let options = NatsOptions::new(shared_nats_url()).cluster(format!("library-{}", std::process::id()));
    let run = async |name: &str| {
        let pipeline = Pipeline::new("squares").key_groups(4);
        let squares = memory::source((0..100_u64).map(|number| (number, number * number)).collect::<Vec<_>>());
        pipeline.read(squares).arrival_time().key_by(|(number, _)| number).map(|(_, square)| square).table("squares");
        let node = Node::builder().in_memory().name(name).nats(options.clone()).open().await.unwrap();
        let job = node.submit(pipeline).await.unwrap();
        assert_eq!(job.finished().await.unwrap().read, 100);
        job
    };
    let both = tokio::time::timeout(keyweir_tests::PATIENCE, async { tokio::join!(run("first"), run("second")) });
    let (first, second) = both.await.unwrap();
    assert_eq!(first.id(), second.id());
    for job in [&first, &second] {
        assert_eq!(job.table("squares").unwrap().get::<u64>(12_u64).await, Ok(Some(144)));
    }
}
