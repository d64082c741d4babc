//! A node whose jobs have had some events, and get no more.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use keyweir_tests::{NodeProcess, wait_for};

use crate::Targets;
use crate::contest::Usage;
use crate::jobs::{Job, TABLE};
use crate::trades::{Market, USUAL_ORDER};

/// A source goes idle after 10 s, which is logged.
const SETTLING: Duration = Duration::from_secs(13);
const WATCHED: Duration = Duration::from_secs(20);

const JOBS: usize = 200;

/// Gives a node `jobs` candle jobs with so many `events` each, and says what it takes once they have gone quiet.
fn watch(jobs: usize, events: u64) -> anyhow::Result<(NodeProcess, Usage)> {
    println!("\nidle: {jobs} candle jobs, from HTTP to tables, for {WATCHED:?}");
    let (node, mut lines, mut line) = (NodeProcess::start(&[], &[]), String::new(), Vec::new());
    for trade in Market::even(events).trades() {
        trade.spell(USUAL_ORDER, true, &mut line);
        lines.extend([str::from_utf8(&line)?, "\n"]);
    }
    for name in (0..jobs).map(|number| format!("job{number}")) {
        let job = Job::Ohlc.file("type = 'http'", TABLE).replace("bench", &name).replace("results", &name);
        node.api.submit(&job).json().map_err(|error| anyhow!(error))?;
        wait_for("events to be taken", || node.api.send(&name, "first", &lines).json());
    }
    sleep(SETTLING);
    let before = Usage::of(node.process.id())?;
    sleep(WATCHED);
    let after = Usage::of(node.process.id())?;
    anyhow::ensure!(before.written_bytes > 0.0, "this system doesn't count what is written to the node's folder");
    let (cpu_s, written_bytes) = (after.cpu_s - before.cpu_s, after.written_bytes - before.written_bytes);
    Ok((node, Usage { cpu_s, written_bytes, ..after }))
}

fn report(usage: &Usage, most_per_cent: f64, most_mib: f64, targets: &mut Targets) {
    targets.at_most("per cent of a core", usage.cpu_s / WATCHED.as_secs_f64() * 100.0, most_per_cent);
    targets.at_most("resident MiB", usage.resident_mib, most_mib);
    targets.at_most("bytes written", usage.written_bytes, 0.0);
}

pub fn measure(targets: &mut Targets) -> anyhow::Result<()> {
    watch(1, 5000).map(|(_, usage)| report(&usage, 1.0, 50.0, targets))
}

pub fn measure_many(targets: &mut Targets) -> anyhow::Result<()> {
    let (mut node, usage) = watch(JOBS, 100)?;
    report(&usage, 5.0, 300.0, targets);
    let started = Instant::now();
    node.restart();
    for name in (0..JOBS).map(|number| format!("job{number}")) {
        wait_for("a job to take events", || node.api.send(&name, "second", "{}").json());
        wait_for("a table to be read", || node.api.rows(&name, 10));
    }
    targets.at_most(
        "seconds from a restart until each has taken events and been read",
        started.elapsed().as_secs_f64(),
        10.0,
    );
    Ok(())
}
