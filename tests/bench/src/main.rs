//! Keyweir's benchmarks. Run them with `tests/bench/run`, which builds them and fetches the peers and servers.

mod answers;
mod changes;
mod contest;
mod duckdb;
mod files;
mod following;
mod idle;
mod jobs;
mod joins;
mod kafka;
mod latency;
mod memory;
mod messages;
mod nexmark;
mod nodes;
mod parquet;
mod peers;
mod trades;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};

use self::jobs::Job;

/// As in the `keyweir` program.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures Keyweir, checks every result, and exits with 1 if a target is missed.
#[derive(Parser)]
#[command(bin_name = "tests/bench/run")]
struct Settings {
    /// What to measure [default: everything]
    cases: Vec<Case>,
    /// How often each program runs. They take turns, and the medians are shown
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// How many trades the candle job gets. Other cases take a share of that, or ten times it
    #[arg(long, default_value_t = 30_000_000, value_parser = clap::value_parser!(u64).range(30_000..))]
    events: u64,
    /// Where input and state are kept meanwhile, which takes up to 12 GB. It should be on a real disk
    #[arg(long, default_value = "target")]
    folder: PathBuf,
    /// Runs the candle job on this file from the typed builder, in place of any benchmark
    #[arg(long, hide = true)]
    typed: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Case {
    /// Candles, against Flink, Jet and DuckDB
    Ohlc,
    /// Sliding averages, against the same
    Sliding,
    /// Sessions of a million keys, against the same
    Session,
    /// Nexmark's 24 queries, against Flink SQL and Jet's SQL
    Nexmark,
    /// Candles from CSV, shuffled fields, the typed builder, one busy symbol and one thread
    Forms,
    /// Candles from ten times the trades
    Scale,
    /// Candles from Parquet, against DuckDB
    Parquet,
    /// An as-of join and an interval join of two long files, and of files ten times as long
    Joins,
    /// Candles from Kafka to a table, against a consumer that only reads
    Kafka,
    /// Candles on two nodes with two copies, against one node
    Cluster,
    /// Candles from a topic of twelve partitions on three nodes, against one node
    Spread,
    /// What a message between two nodes costs
    Messages,
    /// From an event's arrival until its result can be read
    Latency,
    /// The same, in a job that has five million keys
    LatencyWithState,
    /// What a node takes whose state is ten times its budget
    Memory,
    /// A new column and an export, in a job with a million keys under load
    Changes,
    /// What a node with an idle job takes
    Idle,
    /// The same with 200 jobs, and how soon they all serve after a kill
    IdleJobs,
    /// What following ten thousand quiet files takes
    Follow,
}

/// Prints a figure beside its target, and counts those that miss.
#[derive(Default)]
struct Targets {
    missed: usize,
}

impl Targets {
    fn at_least(&mut self, what: &str, figure: f64, least: f64) {
        self.report(what, figure, figure >= least, &format!("at least {least}"));
    }

    fn at_most(&mut self, what: &str, figure: f64, most: f64) {
        self.report(what, figure, figure <= most, &format!("at most {most}"));
    }

    fn report(&mut self, what: &str, figure: f64, is_met: bool, target: &str) {
        self.missed += usize::from(!is_met);
        println!("  {what}: {figure:.2} (target: {target}){}", if is_met { "" } else { " MISSED" });
    }
}

fn main() -> anyhow::Result<ExitCode> {
    let mut settings = Settings::parse();
    if let Some(input) = &settings.typed {
        return jobs::run_typed(input).map(|()| ExitCode::SUCCESS);
    }
    let scratch = tempfile::Builder::new().prefix("bench-").tempdir_in(settings.folder.canonicalize()?)?;
    settings.folder = scratch.path().to_owned();
    let (cases, mut targets) = (Case::value_variants(), Targets::default());
    for case in if settings.cases.is_empty() { cases } else { &settings.cases } {
        match case {
            Case::Ohlc => files::race(Job::Ohlc, &settings, &mut targets),
            Case::Sliding => files::race(Job::Sliding, &settings, &mut targets),
            Case::Session => files::race(Job::Session, &settings, &mut targets),
            Case::Nexmark => nexmark::measure(&settings, &mut targets),
            Case::Forms => files::forms(&settings, &mut targets),
            Case::Scale => files::scale(&settings, &mut targets),
            Case::Parquet => parquet::measure(&settings, &mut targets),
            Case::Joins => joins::measure(&settings, &mut targets),
            Case::Kafka => kafka::measure(&settings, &mut targets),
            Case::Cluster => nodes::measure(&settings, &mut targets),
            Case::Messages => messages::measure(),
            Case::Latency => latency::measure(&settings, &mut targets),
            Case::LatencyWithState => latency::measure_with_state(&settings, &mut targets),
            Case::Spread => kafka::spread(&settings, &mut targets),
            Case::Memory => memory::measure(&mut targets),
            Case::IdleJobs => idle::measure_many(&mut targets),
            Case::Changes => changes::measure(&mut targets),
            Case::Idle => idle::measure(&mut targets),
            Case::Follow => following::measure(&mut targets),
        }?;
    }
    Ok(if targets.missed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
