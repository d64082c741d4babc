//! Measures failover in a cluster of three real processes with default settings.
//!
//! ```text
//! tests/with-services --run cargo run --release -p keyweir-tests --bin failover -- kill [ROUNDS]
//! tests/with-services --run cargo run --release -p keyweir-tests --bin failover -- load [MINUTES]
//! ```

use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use keyweir_tests::{Api, Cluster, Load, PATIENCE, Pace, Totals, totals_job, wait_for};

const NODES: usize = 3;
const TARGET: Duration = Duration::from_secs(1);

/// With this many, the chance that one of 64 groups has none is below one in 100,000.
const PROBE_KEYS: usize = 1024;
/// The keys that the job has before the first kill.
const KEYS: usize = 1_000_000;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let amount =
        |default: f64| arguments.get(1).map_or(Some(default), |text| text.parse().ok()).filter(|amount| *amount > 0.0);
    let has_passed = match (arguments.first().map(String::as_str), amount(9.0), amount(10.0)) {
        (Some("kill"), Some(rounds), _) => measure_failovers(rounds.ceil() as usize),
        (Some("load"), _, Some(minutes)) => count_false_failovers(Duration::from_secs_f64(minutes * 60.0)),
        _ => {
            eprintln!("usage: failover kill [ROUNDS] | failover load [MINUTES]");
            return ExitCode::from(2);
        }
    };
    if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn start_cluster() -> Cluster {
    let cluster = Cluster::start(NODES);
    cluster.nodes[0].api.submit(&totals_job("")).json().expect("the job is taken");
    cluster.wait_until_whole();
    cluster
}

/// Kills each node in turn, so that the one that holds the source is among them.
fn measure_failovers(rounds: usize) -> bool {
    let mut cluster = start_cluster();
    let (mut others, mut probes, mut times) = (Totals::default(), Totals::default(), Vec::new());
    for first in (0..KEYS).step_by(20_000) {
        let mut lines = String::new();
        (first..first + 20_000).for_each(|key| others.record(&format!("z{key}"), 1, &mut lines));
        wait_for("a write", || cluster.nodes[0].api.send("totals", &format!("fill-{first}"), &lines).json());
    }
    write_and_read_every_key(&cluster.nodes[0].api, rounds + 1, &mut probes);
    let load = Load::start(&cluster.ports(), Pace::STEADY);
    let started = Instant::now();
    write_and_read_every_key(&cluster.nodes[0].api, rounds, &mut probes);
    println!(
        "with no fault, writing and reading every key takes {:.2?}, which each figure includes",
        started.elapsed()
    );
    for round in 0..rounds {
        let (victim, survivor) = (round % NODES, cluster.nodes[(round + 1) % NODES].api.clone());
        load.wait_for_progress();
        // Otherwise every kill would fall at the same point between two heartbeats.
        sleep(Duration::from_millis(fastrand::u64(1000..2000)));
        // On a starved machine a copy may just have been evicted, and the kill would then take the only other one.
        cluster.wait_until_whole();
        let killed_at = Instant::now();
        cluster.nodes[victim].process.kill();
        let written_after = write_and_read_every_key(&survivor, round, &mut probes) - killed_at;
        times.push(killed_at.elapsed());
        println!(
            "killed n{victim}: every key was written after {written_after:.2?}, and read after {:.2?}",
            times[round]
        );
        cluster.nodes[victim].restart();
        cluster.wait_until_whole();
    }
    probes.add(&load.stop());
    probes.add(&others);
    probes.wait_until_exact(&cluster.nodes[0].api, "at the end");
    times.sort();
    let (median, worst) = (times[rounds / 2], times[rounds - 1]);
    println!("{rounds} kills: median {median:.2?}, worst {worst:.2?}, target {TARGET:?}; totals are exact");
    worst <= TARGET
}

/// Sends an event for each of some keys of every group, waits until the table shows them all, and returns when they were accepted.
fn write_and_read_every_key(api: &Api, round: usize, probes: &mut Totals) -> Instant {
    let mut lines = String::new();
    (0..PROBE_KEYS).for_each(|key| probes.record(&format!("probe{key}"), 1, &mut lines));
    wait_for("a write", || api.send("totals", &format!("probe-{round}"), &lines).json());
    let written_at = Instant::now();
    wait_for("a read", || probes.check_within(&Totals::read_first(api, 2 * PROBE_KEYS)?));
    written_at
}

fn count_false_failovers(length: Duration) -> bool {
    let cluster = start_cluster();
    let (before, started) = (cluster.failovers(0..NODES), Instant::now());
    let load = Load::start(&cluster.ports(), Pace::FULL);
    while let Some(left) = length.checked_sub(started.elapsed()) {
        sleep(left.min(PATIENCE));
        println!("{:.0?}: {} failovers", started.elapsed(), cluster.failovers(0..NODES) - before);
    }
    let totals = load.stop();
    totals.wait_until_exact(&cluster.nodes[0].api, "at the end");
    let (events, failovers) = (totals.events(), cluster.failovers(0..NODES) - before);
    let rate = events as f64 / started.elapsed().as_secs_f64();
    println!("{events} events, {rate:.0} a second; {failovers} failovers; totals are exact");
    failovers == 0
}
