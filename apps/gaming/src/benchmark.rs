//! Streams the workload into one node, kills that twice on the way, and checks what it wrote.

use std::io::{BufRead, BufReader, Lines};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::Context;

use crate::check::check;
use crate::node::Report;
use crate::workload::Workload;

/// The node is killed when it has read these percentages of the events.
const KILL_AT_PERCENT: [u64; 2] = [5, 97];
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);
const MIB: f64 = (1 << 20) as f64;

/// One life of the node. Dropping it sends SIGKILL.
struct NodeRun {
    child: Child,
    reports: Lines<BufReader<ChildStdout>>,
    last: Report,
    shown_at: Instant,
}

impl NodeRun {
    fn start(Workload { days, players, seed }: &Workload, folder: &Path) -> anyhow::Result<Self> {
        let options = [format!("--days={days}"), format!("--players={players}"), format!("--seed={seed}")];
        let mut command = Command::new(std::env::current_exe()?);
        let mut child = command.arg("node").args(options).arg(folder).stdout(Stdio::piped()).spawn()?;
        let reports = BufReader::new(child.stdout.take().context("the node has no output")?).lines();
        Ok(Self { child, reports, last: Report::default(), shown_at: Instant::now() })
    }

    /// Follows the node until `is_reached` holds, or its job has finished.
    fn until(&mut self, is_reached: impl Fn(&Report) -> bool) -> anyhow::Result<()> {
        while !is_reached(&self.last) && !self.last.has_finished {
            self.last = serde_json::from_str(&self.reports.next().context("the node stopped before the end")??)?;
            if self.shown_at.elapsed() >= PROGRESS_INTERVAL {
                self.shown_at = Instant::now();
                eprintln!("{} events, {:.0} MiB resident", self.last.read, self.last.peak_resident_bytes as f64 / MIB);
            }
        }
        Ok(())
    }
}

impl Drop for NodeRun {
    fn drop(&mut self) {
        // Either fails only if it has already ended.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn disk_mib(folder: &Path) -> anyhow::Result<f64> {
    let sizes = std::fs::read_dir(folder.join("state"))?.map(|entry| Ok(bytes_on_disk(&entry?.metadata()?)));
    Ok(sizes.sum::<anyhow::Result<u64>>()? as f64 / MIB)
}

/// The store grows its file in large steps, and the part that it hasn't written takes no room.
fn bytes_on_disk(file: &std::fs::Metadata) -> u64 {
    #[cfg(unix)]
    return std::os::unix::fs::MetadataExt::blocks(file) * 512;
    #[cfg(not(unix))]
    return file.len();
}

/// Works in a new folder inside `parent`, and removes it.
pub fn run(workload: &Workload, parent: &Path) -> anyhow::Result<()> {
    let folder = tempfile::TempDir::with_prefix_in("keyweir-gaming-", parent)?;
    let (folder, started_at) = (folder.path(), Instant::now());
    let (mut run, mut lives) = (NodeRun::start(workload, folder)?, Vec::new());
    for percent in KILL_AT_PERCENT {
        run.until(|report| report.read >= workload.events() * percent / 100 && report.judged_to_ms.is_some())?;
        let before = run.last;
        lives.push(before);
        drop(run);
        let (disk_mib, killed_at) = (disk_mib(folder)?, Instant::now());
        run = NodeRun::start(workload, folder)?;
        run.until(|report| report.judged_to_ms > before.judged_to_ms)?;
        let back = killed_at.elapsed().as_secs_f64();
        run.until(|report| report.judged_to_ms > before.read_to_ms.max(before.judged_to_ms))?;
        println!(
            "SIGKILL after {} events, with {disk_mib:.0} MiB on disk: every group was further on than before in \
             {back:.2} s, and had judged all that had been read in {:.2} s",
            before.read,
            killed_at.elapsed().as_secs_f64(),
        );
    }
    run.until(|_| false)?;
    let (seconds, events) = (started_at.elapsed().as_secs_f64(), run.last.read);
    anyhow::ensure!(events == workload.events(), "the node read {events} events of {}", workload.events());
    lives.push(run.last);
    println!("{events} events in {seconds:.1} s, restarts included: {:.0} a second", events as f64 / seconds);
    println!("CPU, the generator included: {:.1} s", lives.iter().map(|run| run.cpu_seconds).sum::<f64>());
    let peak_bytes = lives.iter().map(|run| run.peak_resident_bytes).max().unwrap_or(0);
    println!("peak resident memory: {:.0} MiB", peak_bytes as f64 / MIB);
    println!("disk at the end: {:.0} MiB", disk_mib(folder)?);
    let checked = check(workload, &folder.join("matches.jsonl"))?;
    println!("{} matches: {:?}", checked.matches, checked.by_rule);
    println!("all {} matches of {} players equal a plain count", checked.compared, checked.players);
    Ok(())
}
