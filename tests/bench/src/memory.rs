//! A node whose state is ten times its memory budget.

use std::fmt::Write;
use std::time::Instant;

use anyhow::{anyhow, ensure};
use keyweir_tests::{NodeProcess, totals_job, wait_for};

use crate::Targets;
use crate::contest::Usage;

const KEYS: u64 = 2_000_000;
const BATCH: usize = 10_000;

/// Sends an event for each key, and then one for every tenth. Gives the node's peak memory in MiB, and that of its state.
fn fill(budget_mib: f64) -> anyhow::Result<(f64, f64)> {
    let (node, started) =
        (NodeProcess::start(&["--memory-budget", &format!("{budget_mib:.0}MiB")], &[]), Instant::now());
    node.api.submit(&totals_job("")).json().map_err(|error| anyhow!(error))?;
    let keys: Vec<_> = (0..KEYS).chain((0..KEYS).step_by(10)).collect();
    for (number, batch) in keys.chunks(BATCH).enumerate() {
        let mut lines = String::new();
        batch.iter().try_for_each(|key| writeln!(lines, r#"{{"account":"a{key}","amount":{key}}}"#))?;
        wait_for("events to be taken", || node.api.send("totals", &number.to_string(), &lines).json());
    }
    for key in keys.iter().rev().step_by(1009).take(100) {
        let total = || node.api.get(&format!("/api/tables/totals/a{key}")).json().map(|row| row["total"].as_u64());
        wait_for("a total", || (total()? == Some(2 * key)).then_some(()).ok_or(format!("a{key} is wrong")));
    }
    let state_mib = node.api.metric("keyweir_state_memory_bytes").unwrap_or(0.0) / f64::from(1 << 20);
    ensure!(state_mib > 0.0, "the node reports no state");
    let peak_mib = Usage::of(node.process.id())?.peak_mib;
    println!(
        "  a budget of {budget_mib:5.0} MiB: {:5.1?}, {state_mib:5.0} MiB of state, {peak_mib:5.0} MiB at the peak",
        started.elapsed()
    );
    Ok((peak_mib, state_mib))
}

pub fn measure(targets: &mut Targets) -> anyhow::Result<()> {
    println!("\nmemory: {KEYS} keys in a `running` stage and a table");
    let (_, whole_mib) = fill(16_384.0)?;
    let budget_mib = (whole_mib / 10.0).floor();
    targets.at_most(
        "peak MiB with a tenth of the state's size for a budget",
        fill(budget_mib)?.0,
        1.25 * budget_mib + 100.0,
    );
    Ok(())
}
