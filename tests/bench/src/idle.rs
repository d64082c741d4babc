//! A node whose job has had some events, and gets no more.

use std::thread::sleep;
use std::time::Duration;

use anyhow::anyhow;
use keyweir_tests::NodeProcess;

use crate::Targets;
use crate::contest::Usage;
use crate::jobs::{Job, TABLE};
use crate::trades::{Market, USUAL_ORDER};

/// A source goes idle after 10 s, which is logged.
const SETTLING: Duration = Duration::from_secs(13);
const WATCHED: Duration = Duration::from_secs(20);

pub fn measure(targets: &mut Targets) -> anyhow::Result<()> {
    println!("\nidle: the candle job, from HTTP to a table, for {WATCHED:?}");
    let node = NodeProcess::start(&[], &[]);
    node.api.submit(&Job::Ohlc.file("type = 'http'", TABLE)).json().map_err(|error| anyhow!(error))?;
    let (mut lines, mut line) = (String::new(), Vec::new());
    for trade in Market::even(5000).trades() {
        trade.spell(USUAL_ORDER, true, &mut line);
        lines.extend([str::from_utf8(&line)?, "\n"]);
    }
    let reply = node.api.send("bench", "first", &lines);
    anyhow::ensure!(reply.status == 200, "the events were refused: {}", reply.text);
    sleep(SETTLING);
    let before = Usage::of(node.process.id())?;
    sleep(WATCHED);
    let after = Usage::of(node.process.id())?;
    anyhow::ensure!(before.written_bytes > 0.0, "this system doesn't count what is written to the node's folder");
    targets.at_most("per cent of a core", (after.cpu_s - before.cpu_s) / WATCHED.as_secs_f64() * 100.0, 1.0);
    targets.at_most("resident MiB", after.resident_mib, 50.0);
    targets.at_most("bytes written", after.written_bytes - before.written_bytes, 0.0);
    Ok(())
}
