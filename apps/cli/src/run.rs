//! `keyweir run`: runs a job file in this process.

use std::path::PathBuf;

use keyweir::JobFile;

use crate::change::Dropped;
use crate::exit::Usage;
use crate::progress::Results;
use crate::runner::{self, RunOptions};

#[derive(clap::Args)]
pub struct Arguments {
    /// The job file; its relative paths start from its own folder
    #[arg(value_name = "JOB.toml")]
    job: PathBuf,
    /// Stop at the first record that is rejected or late
    #[arg(long)]
    strict: bool,
    /// Change the job that --state has to this edited file, keep its state, and go on from where it stopped
    #[arg(long, requires = "state")]
    update: bool,
    #[command(flatten)]
    dropped: Dropped,
    /// With --update, only print what is kept, what starts empty and what would be dropped
    #[arg(long, requires = "update")]
    dry_run: bool,
    #[command(flatten)]
    options: RunOptions,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    if !arguments.update && !arguments.dropped.is_empty() {
        return Err(Usage::error("--drop-state needs --update"));
    }
    let job = JobFile::load(&arguments.job)?;
    if job.takes_requests() {
        let advice = "start `keyweir node`, and use `keyweir job submit`";
        return Err(Usage::error(format!(
            "job `{}` has an `http` source, which `run` can't serve; {advice}",
            job.name()
        )));
    }
    let results = Results { noun: "result", may_use_stdout: job.writes_standard_output() };
    let pipeline = if arguments.strict { job.into_pipeline().strict() } else { job.into_pipeline() };
    let update = arguments.update.then(|| arguments.dropped.update());
    match update {
        Some(update) if arguments.dry_run => runner::rehearse(pipeline, update, &arguments.options).await,
        update => runner::run(pipeline, update, &arguments.options, results).await,
    }
}
