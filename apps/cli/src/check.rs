//! `keyweir check`: says what a job file would do, without reading its input or writing anything.

use std::io::{self, Write};
use std::path::PathBuf;

use keyweir::JobFile;

#[derive(clap::Args)]
pub struct Arguments {
    /// The job file
    #[arg(value_name = "JOB.toml")]
    job: PathBuf,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let job = JobFile::load(&arguments.job)?;
    let outline = job.to_string();
    job.into_pipeline().check()?;
    match writeln!(io::stdout(), "{outline}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
