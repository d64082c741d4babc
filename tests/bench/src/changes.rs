//! A job with a million keys under load, while a column is added and while it is exported.

use std::fmt::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use keyweir_tests::{Api, NodeProcess, totals_job};

use crate::Targets;
use crate::contest::Usage;

const KEYS: u64 = 1_000_000;
const BUDGET_MIB: f64 = 512.0;
/// 20,000 events a second.
const BATCH: u64 = 1000;
const BATCHES_APART: Duration = Duration::from_millis(50);
/// How long the job is watched before and after each operation.
const MARGIN: Duration = Duration::from_secs(3);

fn send(api: &Api, key: &str, accounts: impl Iterator<Item = String>) {
    let lines = accounts.fold(String::new(), |mut lines, account| {
        let _ = writeln!(lines, r#"{{"account":"{account}","amount":1}}"#);
        lines
    });
    while api.send("totals", key, &lines).status != 200 {
        sleep(Duration::from_millis(5));
    }
}

/// Sends the event that is an account's `count`th, and waits until the table has it.
fn probe(api: &Api, count: u64) -> anyhow::Result<Duration> {
    let started = Instant::now();
    send(api, &format!("probe-{count}"), std::iter::once("probe".to_owned()));
    loop {
        let found = api.get("/api/tables/totals/probe").json().ok().and_then(|row| row["events"].as_u64());
        ensure!(found <= Some(count), "an event was counted twice");
        ensure!(started.elapsed() < Duration::from_secs(60), "an event was lost");
        if found == Some(count) {
            return Ok(started.elapsed());
        }
        sleep(Duration::from_millis(1));
    }
}

/// Gives the longest wait for a result around `operation` in milliseconds, and the most memory in MiB.
fn watch(node: &NodeProcess, probes: &mut u64, name: &str, operation: &[&str]) -> anyhow::Result<(f64, f64)> {
    let (mut longest, mut memory, started) = (Duration::ZERO, 0.0_f64, Instant::now());
    let (status, output) = scope(|threads| {
        let operation = threads.spawn(|| (sleep(MARGIN), node.command(operation), sleep(MARGIN)).1);
        while !operation.is_finished() {
            *probes += 1;
            longest = longest.max(probe(&node.api, *probes)?);
            memory = memory.max(Usage::of(node.process.id())?.resident_mib);
        }
        operation.join().map_err(|_| anyhow!("the command could not be run"))
    })?;
    ensure!(status == 0, "{output}");
    println!(
        "  {name:16} took {:6.2?}; the longest wait was {longest:.0?}, in {memory:.0} MiB",
        started.elapsed() - 2 * MARGIN
    );
    Ok((longest.as_secs_f64() * 1000.0, memory))
}

pub fn measure(targets: &mut Targets) -> anyhow::Result<()> {
    println!("\nchanges: {KEYS} keys in a `running` stage and a table, with 20,000 events a second over HTTP");
    let (node, is_over) = (NodeProcess::start(&[], &[]), AtomicBool::new(false));
    node.api.submit(&totals_job("")).json().map_err(|error| anyhow!(error))?;
    for first in (0..KEYS).step_by(50_000) {
        send(&node.api, &format!("fill-{first}"), (first..first + 50_000).map(|key| format!("a{key}")));
    }
    let mut probes = 1;
    probe(&node.api, probes)?;
    std::fs::write(node.path("job.toml"), totals_job("").replace("AS total", "AS total, max(amount) AS most"))?;
    scope(|threads| {
        threads.spawn(|| {
            let mut random = fastrand::Rng::with_seed(0);
            for batch in (0..).take_while(|_| !is_over.load(Relaxed)) {
                let due = Instant::now() + BATCHES_APART;
                send(&node.api, &format!("load-{batch}"), (0..BATCH).map(|_| format!("a{}", random.u64(..KEYS))));
                sleep(due.saturating_duration_since(Instant::now()));
            }
        });
        let mut measure = || {
            sleep(MARGIN);
            watch(&node, &mut probes, "nothing", &["job", "list"])?;
            let (pause, before) = watch(&node, &mut probes, "a new column", &["job", "update", "job.toml"])?;
            let (held, memory) = watch(&node, &mut probes, "an export", &["job", "export", "totals", "totals.backup"])?;
            targets.at_most("the pause for a new column, in ms", pause, 2000.0);
            targets.at_most("the longest wait in an export, in ms", held, 250.0);
            // The budget is for state. The process takes more than that, with or without an export.
            let state = node.api.metric("keyweir_state_memory_bytes").ok_or(anyhow!("no metric"))? / f64::from(1 << 20);
            targets.at_most("MiB of state, and what the export adds", state + (memory - before).max(0.0), BUDGET_MIB);
            Ok(())
        };
        (measure(), is_over.store(true, Relaxed)).0
    })
}
