//! `keyweir check`: says what a job file would do, from the heads of its files, without writing anything.

use std::io::{self, Write};
use std::path::PathBuf;

use keyweir::JobFile;
use keyweir::file::FileLayout;

#[derive(clap::Args)]
pub struct Arguments {
    /// The job file
    #[arg(value_name = "JOB.toml")]
    job: PathBuf,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let job = JobFile::load(&arguments.job)?;
    let (outline, files) = (job.to_string(), job.layouts());
    job.into_pipeline().check()?;
    let layouts: String = files.chunk_by(|left, right| left.layout == right.layout).map(describe).collect();
    match writeln!(io::stdout(), "{outline}{layouts}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Shows files that are alike as one, in lines that can be pasted into their source.
fn describe(alike: &[FileLayout]) -> String {
    let FileLayout { name, layout, .. } = &alike[0];
    let names = if alike.len() == 1 { name.clone() } else { format!("{name} and {} more", alike.len() - 1) };
    let text = match layout {
        Ok(layout) => format!("layout of {names}\n{layout}"),
        Err(error) => format!("warning: a run would stop: {error}"),
    };
    // Anyone may have written a file's name and header.
    let lines: Vec<_> = text.lines().map(|line| line.replace(char::is_control, " ")).collect();
    format!("\n\n{}", lines.join("\n  "))
}
