//! The process that the benchmark measures and kills: one node, which reports how far it has come.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use keyweir::{Job, JobStatus, Node, StageKind, Timestamp};
use serde::{Deserialize, Serialize};

use crate::workload::Workload;

/// Also how exactly a restart is timed.
const REPORT_INTERVAL: Duration = Duration::from_millis(50);
/// Linux counts a process's time in hundredths of a second.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub read: u64,
    /// The source's watermark, and the lowest among the groups with rules, in Unix milliseconds.
    pub read_to_ms: Option<i64>,
    pub judged_to_ms: Option<i64>,
    pub peak_resident_bytes: u64,
    pub cpu_seconds: f64,
    pub has_finished: bool,
}

/// Runs the job to its end, with a line of JSON on standard output for each [`Report`].
pub async fn run(workload: Workload, folder: &Path) -> anyhow::Result<()> {
    let node = Node::open(folder.join("state")).await?;
    let job = node.submit(crate::source::job(workload, folder)?.into_pipeline()).await?;
    while matches!(job.status(), JobStatus::Starting | JobStatus::Running) {
        // It fails once the benchmark has gone, so that this process doesn't outlive it.
        print(progress(&job).await)?;
        tokio::select! {
            error = node.stopped() => return Err(error.into()),
            () = tokio::time::sleep(REPORT_INTERVAL) => {}
        }
    }
    let summary = job.finished().await?;
    anyhow::ensure!(summary.first_rejects.is_empty(), "events were rejected: {:?}", summary.first_rejects);
    print(Report { read: summary.read, has_finished: true, ..Report::default() })?;
    node.stop().await;
    Ok(())
}

async fn progress(job: &Job) -> Report {
    let stages = job.metrics().await.unwrap_or_default();
    let watermark = |kind: StageKind| {
        let stage = stages.iter().find(|metrics| metrics.stage.kind == kind && metrics.silent_groups == 0)?;
        stage.watermark.map(Timestamp::as_millis)
    };
    Report {
        read: stages.iter().map(|stage| stage.summary.read).sum(),
        read_to_ms: watermark(StageKind::Source),
        judged_to_ms: watermark(StageKind::Stage),
        ..Report::default()
    }
}

fn print(report: Report) -> anyhow::Result<()> {
    let (status, stat) = (std::fs::read_to_string("/proc/self/status")?, std::fs::read_to_string("/proc/self/stat")?);
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse().ok());
    // The user and system times are the 12th and 13th fields after the program's name.
    let times = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
    let report = Report {
        peak_resident_bytes: peak.unwrap_or(0u64) << 10,
        cpu_seconds: times.map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_PER_SECOND,
        ..report
    };
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(&report)?)?)
}
