//! A cluster of real processes under steady load ends with exact totals, whatever is done to it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use keyweir_tests::{Cluster, Load, Pace, Totals, totals_job, wait_for};

/// Clusters side by side would starve each other into failovers that no test asked for.
pub fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A cluster that runs the totals job, and what it has accepted.
pub struct Trial {
    pub cluster: Cluster,
    pub totals: Totals,
}

impl Trial {
    pub fn start(cluster: Cluster, settings: &str) -> Self {
        assert_eq!(cluster.nodes[0].api.submit(&totals_job(settings)).status, 201);
        for node in &cluster.nodes {
            assert_eq!(node.api.get("/api/pipelines/totals").status, 200, "any node knows of it at once");
            wait_for("the job to run", || {
                let job = node.api.get("/api/pipelines/totals").json()?;
                (job["status"] == "RUNNING").then_some(()).ok_or(job.to_string())
            });
        }
        cluster.wait_until_whole();
        Self { cluster, totals: Totals::default() }
    }

    /// Does `harm` under load. It must leave every node running.
    pub fn survive(&mut self, name: &str, harm: impl FnOnce(&mut Cluster, &Load)) {
        let (load, started) = (Load::start(&self.cluster.ports(), Pace::STEADY), std::time::Instant::now());
        load.wait_for_progress();
        harm(&mut self.cluster, &load);
        load.wait_for_progress();
        self.cluster.wait_until_whole();
        self.totals.add(&load.stop());
        for node in &self.cluster.nodes {
            self.totals.wait_until_exact(&node.api, &format!("after {name}"));
        }
        eprintln!("{name}: {} events, exact after {:.1?}", self.totals.events(), started.elapsed());
    }
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn three_nodes_keep_exact_totals_through_every_fault() {
    let _turn = take_turn();
    let mut trial = Trial::start(Cluster::start_with_links(3), "key_groups = 12");

    trial.survive("SIGKILL with the disk wiped", |cluster, load| {
        cluster.nodes[0].wipe();
        cluster.wait_for_failover(1, 0);
        load.wait_for_progress();
        assert!(cluster.failovers([1, 2]) > 0);
        cluster.nodes[1].process.wait_for_output("node n0 is gone");
        cluster.nodes[0].restart();
    });
    trial.survive("SIGSTOP, then SIGCONT", |cluster, load| {
        cluster.nodes[1].process.signal("STOP");
        cluster.wait_for_failover(2, 1);
        load.wait_for_progress();
        cluster.nodes[1].process.signal("CONT");
    });
    trial.survive("a link cut and restored", |cluster, load| {
        cluster.links[2].cut();
        cluster.wait_for_failover(0, 2);
        load.wait_for_progress();
        assert_eq!(cluster.nodes[2].api.get("/readyz").status, 503);
        cluster.links[2].restore();
    });
    trial.survive("a NATS restart", |cluster, _| {
        cluster.nats.kill();
        for node in &cluster.nodes {
            wait_for("a node to miss NATS", || (node.api.get("/readyz").status == 503).then_some(()).ok_or("ready"));
        }
        cluster.nats.restart();
    });
    trial.survive("a node added", |cluster, _| {
        cluster.add_node(&[]);
        wait_for("the new node to take its share", || {
            let status = cluster.nodes[0].api.get("/api/cluster").json()?;
            (status["nodes"][3]["primaries"].as_u64() >= Some(3)).then_some(()).ok_or(status.to_string())
        });
    });
    trial.survive("a rolling restart", |cluster, load| {
        for index in 0..cluster.nodes.len() {
            let others = || (0..4).filter(|other| *other != index);
            let failovers = cluster.failovers(others());
            cluster.nodes[index].process.signal("TERM");
            assert!(cluster.nodes[index].process.wait().success());
            load.wait_for_progress();
            cluster.nodes[index].restart();
            cluster.wait_until_whole();
            assert_eq!(cluster.failovers(others()), failovers, "n{index} left groups behind");
        }
    });
    trial.survive("all nodes killed at once", |cluster, _| {
        cluster.nodes.iter_mut().for_each(|node| node.process.signal("KILL"));
        cluster.nodes.iter_mut().for_each(|node| node.restart());
    });
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn with_min_copies_1_a_cluster_of_two_survives_the_loss_of_either() {
    let _turn = take_turn();
    let mut trial = Trial::start(Cluster::start(2), "key_groups = 8\nmin_copies = 1");
    for (victim, survivor) in [(0, 1), (1, 0)] {
        let load = Load::start(&trial.cluster.ports(), Pace::STEADY);
        load.wait_for_progress();
        trial.cluster.nodes[victim].wipe();
        trial.cluster.wait_for_failover(survivor, victim);
        load.wait_for_progress();
        trial.totals.add(&load.stop());
        trial.totals.wait_until_exact(&trial.cluster.nodes[survivor].api, "on the survivor alone");
        trial.survive("the return of an empty node", |cluster, _| cluster.nodes[victim].restart());
    }
}
