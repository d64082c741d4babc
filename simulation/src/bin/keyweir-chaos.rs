//! Runs the simulator.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::Instant;

use anyhow::Context;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Parser};
use indicatif::{ProgressBar, ProgressStyle};
use keyweir_simulation::{REQUIRED_PATHS, RunOutcome, SCENARIOS, Scenario, report, run};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A failure among many seeds shows this much of the end of its timeline.
const TIMELINE_LINES: usize = 60;

/// Runs whole Keyweir clusters in virtual time, breaks them, and checks that the results stay right.
#[derive(Parser)]
#[command(version, group(ArgGroup::new("which").required(true).args(["seed", "seeds"])))]
#[command(
    after_help = "Examples:\n  keyweir-chaos --seeds 0..500\n  keyweir-chaos --seed 7 --scenario network --report run.html"
)]
struct Options {
    /// Run one seed, and print the hash of its trace
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Run the seeds from A up to but not including B, on every core
    #[arg(long, value_name = "A..B", value_parser = parse_range)]
    seeds: Option<Range<u64>>,
    /// Which faults, on which clusters
    #[arg(long, value_name = "NAME", default_value = SCENARIOS[0].name, value_parser = scenario_parser())]
    scenario: &'static Scenario,
    /// Draw nodes, faults and ownership over time: of the one seed, or of the first that fails
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Print the job file and the whole timeline of the one seed, even if it passes
    #[arg(long, requires = "seed")]
    timeline: bool,
    /// Fail if failover, log repair, reseeding, hand-over, folding, a record after a silence, spread reading or a staged snapshot was never reached
    #[arg(long)]
    require_paths: bool,
}

fn parse_range(text: &str) -> Result<Range<u64>, String> {
    let range = text.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    range
        .filter(|range| !range.is_empty())
        .ok_or_else(|| "give two numbers, the lower first, such as 0..500".to_owned())
}

fn scenario_parser() -> impl TypedValueParser<Value = &'static Scenario> {
    let names = SCENARIOS.iter().map(|scenario| PossibleValue::new(scenario.name).help(scenario.about));
    PossibleValuesParser::new(names).try_map(|name| Scenario::named(&name).ok_or("no such scenario"))
}

/// How often each fault and rare path was reached.
#[derive(Default)]
struct Coverage {
    paths: BTreeMap<&'static str, Reached>,
}

#[derive(Default)]
struct Reached {
    runs: u64,
    times: u64,
}

impl Coverage {
    fn add(&mut self, outcome: &RunOutcome) {
        for (path, count) in &outcome.reached {
            let Reached { runs, times } = self.paths.entry(path).or_default();
            (*runs, *times) = (*runs + 1, *times + count);
        }
    }

    /// Prints the table, and says whether every path that must be reached was.
    fn print(&self, options: &Options, out: &mut impl Write) -> std::io::Result<bool> {
        writeln!(out, "{:<46}{:>8}{:>12}", "fault or path", "runs", "times")?;
        self.paths
            .iter()
            .try_for_each(|(path, Reached { runs, times })| writeln!(out, "{path:<46}{runs:>8}{times:>12}"))?;
        let missed: Vec<_> =
            REQUIRED_PATHS.iter().filter(|path| options.require_paths && !self.paths.contains_key(*path)).collect();
        missed.iter().try_for_each(|path| writeln!(out, "FAILED: {path} was never reached"))?;
        Ok(missed.is_empty())
    }
}

fn command(options: &Options, seed: u64) -> String {
    format!("keyweir-chaos --seed {seed} --scenario {}", options.scenario.name)
}

fn print_failure(options: &Options, seed: u64, outcome: &RunOutcome, out: &mut impl Write) -> std::io::Result<()> {
    let Some(violation) = &outcome.violation else { return Ok(()) };
    writeln!(
        out,
        "FAILED ({}): {}\n  {}\n  repeat: {}",
        violation.checker,
        violation.message,
        outcome.description,
        command(options, seed)
    )
}

fn write_report(options: &Options, seed: u64, outcome: &RunOutcome) -> anyhow::Result<()> {
    let Some(path) = &options.report else { return Ok(()) };
    let page = report::page(&command(options, seed), outcome);
    std::fs::write(path, page).with_context(|| format!("the report can't be written to {}", path.display()))
}

fn run_one(options: &Options, seed: u64, out: &mut impl Write) -> anyhow::Result<bool> {
    let (outcome, mut coverage) = (run(options.scenario, seed), Coverage::default());
    writeln!(out, "{}; {:.1} s of virtual time", outcome.description, outcome.duration.as_secs_f64())?;
    if options.timeline || outcome.violation.is_some() {
        write!(out, "{}{}", outcome.job_file.as_deref().unwrap_or_default(), report::timeline(&outcome))?;
    }
    coverage.add(&outcome);
    let is_covered = coverage.print(options, out)?;
    print_failure(options, seed, &outcome, out)?;
    write_report(options, seed, &outcome)?;
    writeln!(out, "trace {:016x}", outcome.trace)?;
    Ok(is_covered && outcome.violation.is_none())
}

fn run_many(options: &Options, seeds: Range<u64>, out: &mut impl Write) -> anyhow::Result<bool> {
    let (started, count, next) = (Instant::now(), seeds.end - seeds.start, AtomicU64::new(0));
    let bar = ProgressBar::new(count)
        .with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} seeds, {eta} left {msg}")?);
    let (mut coverage, mut failures) = (Coverage::default(), BTreeMap::new());
    std::thread::scope(|scope| {
        let (done, outcomes) = mpsc::sync_channel(1);
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            let (done, next) = (done.clone(), &next);
            let mine = std::iter::from_fn(move || {
                Some(next.fetch_add(1, Relaxed)).filter(|at| *at < count).map(|at| seeds.start + at)
            });
            scope.spawn(move || {
                mine.map(|seed| (seed, run(options.scenario, seed))).all(|outcome| done.send(outcome).is_ok())
            });
        }
        drop(done);
        for (seed, outcome) in outcomes {
            coverage.add(&outcome);
            bar.inc(1);
            if outcome.violation.is_some() {
                failures.insert(seed, outcome);
                bar.set_message(format!("({} failed)", failures.len()));
            }
        }
    });
    bar.finish_and_clear();
    let is_covered = coverage.print(options, out)?;
    if let Some((seed, outcome)) = failures.first_key_value() {
        let timeline = report::timeline(outcome);
        writeln!(out, "\nThe end of seed {seed}:")?;
        timeline
            .lines()
            .skip(timeline.lines().count().saturating_sub(TIMELINE_LINES))
            .try_for_each(|line| writeln!(out, "{line}"))?;
        write_report(options, *seed, outcome)?;
    }
    failures.iter().try_for_each(|(seed, outcome)| print_failure(options, *seed, outcome, out))?;
    let seconds = started.elapsed().as_secs_f64();
    writeln!(out, "{count} seeds in {seconds:.0} s, {:.0} a minute", count as f64 * 60.0 / seconds)?;
    writeln!(out, "{} passed, {} failed", count - failures.len() as u64, failures.len())?;
    Ok(is_covered && failures.is_empty())
}

fn main() -> ExitCode {
    let (options, mut out) = (Options::parse(), std::io::stdout().lock());
    let passed = match options.seeds.clone() {
        Some(seeds) => run_many(&options, seeds, &mut out),
        None => run_one(&options, options.seed.unwrap_or_default(), &mut out),
    };
    match passed {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            if error.downcast_ref::<std::io::Error>().is_none_or(|error| error.kind() != std::io::ErrorKind::BrokenPipe)
            {
                eprintln!("error: {error:#}");
            }
            ExitCode::FAILURE
        }
    }
}
