//! Rewards for a games company's players: the workload of `rewards.toml`, and a benchmark of that job.

mod benchmark;
mod check;
mod node;
mod source;
mod workload;

use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use clap::Parser;

use crate::workload::Workload;

/// That of the `keyweir` program.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EVENTS_PER_WRITE: u64 = 10_000;

/// The workload and the benchmark of the player-rewards job
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Write the workload to standard output, as JSON Lines
    Generate(Workload),
    /// Stream the workload into one node, kill it twice on the way, and check its matches. It needs Linux
    Benchmark {
        #[command(flatten)]
        workload: Workload,
        /// Where to keep the node's state while it runs
        #[arg(long, default_value = ".")]
        folder: PathBuf,
    },
    /// The node that the benchmark starts
    #[command(hide = true)]
    Node {
        #[command(flatten)]
        workload: Workload,
        folder: PathBuf,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Generate(workload) => match generate(&workload) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        },
        Command::Benchmark { workload, folder } => benchmark::run(&workload, &folder),
        Command::Node { workload, folder } => node::run(workload, &folder).await,
    }
}

fn generate(workload: &Workload) -> std::io::Result<()> {
    let mut out = std::io::stdout().lock();
    for start in (0..workload.events()).step_by(EVENTS_PER_WRITE as usize) {
        out.write_all(workload.lines(start..workload.events().min(start + EVENTS_PER_WRITE)).as_bytes())?;
    }
    out.flush()
}
