//! `keyweir run`: runs a job file in this process.

use std::path::PathBuf;

use keyweir::JobFile;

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
    #[command(flatten)]
    options: RunOptions,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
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
    runner::run(pipeline, &arguments.options, results).await
}
