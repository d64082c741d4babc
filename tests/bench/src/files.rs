//! Whole programs that read a file and write one.

use std::path::Path;
use std::process::Command;

use keyweir_tests::keyweir;

use crate::answers::Answers;
use crate::contest::{Run, hold, time, warm};
use crate::jobs::{Job, RESULTS, file_keys};
use crate::trades::{Form, Market};
use crate::{Settings, Targets, duckdb, peers};

pub fn program<'a>(command: Command, input: &'a Path, answers: &'a Answers) -> Run<'a> {
    Box::new(move |folder| {
        warm(input)?;
        let cost = time(&command, folder)?;
        answers.check_files(&folder.join("out")).map(|()| cost)
    })
}

pub fn job_file<'a>(job: Job, options: &[&str], input: &'a Path, answers: &'a Answers) -> Run<'a> {
    let mut command = keyweir();
    command.args(["run", "job.toml", "--state", "state"]).args(options);
    let run = program(command, input, answers);
    Box::new(move |folder| {
        std::fs::write(folder.join("job.toml"), job.file(&file_keys(input), &file_keys(RESULTS.as_ref())))?;
        run(folder)
    })
}

pub fn race(job: Job, settings: &Settings, targets: &mut Targets) -> anyhow::Result<()> {
    let (market, most_mib) = match job {
        Job::Session => (Market { symbols: 1_000_000, ..Market::even(settings.events / 3) }, 600.0),
        _ => (Market::even(settings.events), 200.0),
    };
    let (input, answers) = (market.write(Form::Json, &settings.folder)?, Answers::of(job, market));
    let flink = peers::prepare("FlinkJobs", "KEYWEIR_TEST_FLINK", (job, &input), &settings.folder)?;
    let jet = peers::prepare("JetJobs", "KEYWEIR_TEST_JET", (job, &input), &settings.folder)?;
    let entrants = [
        ("Keyweir", job_file(job, &[], &input, &answers)),
        ("Flink", program(flink, &input, &answers)),
        ("Jet", program(jet, &input, &answers)),
        ("DuckDB", program(duckdb::on_json(job, &input), &input, &answers)),
    ];
    let title = format!("{}: {} trades of {} symbols", job.name(), market.events, market.symbols);
    let [ours, flink, jet, duckdb] = hold(&title, settings, entrants)?;
    targets.at_least("times as fast as Flink", flink.wall_s / ours.wall_s, 4.0);
    targets.at_least("times as fast as Jet", jet.wall_s / ours.wall_s, 2.0);
    targets.at_least("times as fast as DuckDB", duckdb.wall_s / ours.wall_s, 1.0);
    targets.at_most("peak MiB", ours.memory_mib, most_mib);
    Ok(())
}

pub fn forms(settings: &Settings, targets: &mut Targets) -> anyhow::Result<()> {
    let (job, even) = (Job::Ohlc, Market::even(settings.events));
    let skewed = Market { is_skewed: true, ..even };
    let write = |market: Market, form| market.write(form, &settings.folder);
    let (json, csv, shuffled) = (write(even, Form::Json)?, write(even, Form::Csv)?, write(even, Form::Shuffled)?);
    let (busy, answers, busy_answers) = (write(skewed, Form::Json)?, Answers::of(job, even), Answers::of(job, skewed));
    let mut typed = Command::new(std::env::current_exe()?);
    typed.arg("--typed").arg(&json);
    let entrants = [
        ("job file", job_file(job, &["--threads", "2"], &json, &answers)),
        ("typed builder", program(typed, &json, &answers)),
        ("one thread", job_file(job, &["--threads", "1"], &json, &answers)),
        ("CSV", job_file(job, &["--threads", "2"], &csv, &answers)),
        ("shuffled fields", job_file(job, &["--threads", "2"], &shuffled, &answers)),
        ("one busy symbol", job_file(job, &["--threads", "2"], &busy, &busy_answers)),
    ];
    let [usual, typed, one, csv, shuffled, busy] = hold(&format!("forms: {} trades", even.events), settings, entrants)?;
    for (name, cost) in [("CSV", csv), ("the typed builder", typed), ("shuffled fields", shuffled)] {
        targets.at_most(&format!("the time with {name}, against the job file's"), cost.wall_s / usual.wall_s, 1.3);
    }
    targets.at_least("the rate of two threads, against one's", one.wall_s / usual.wall_s, 1.6);
    targets.at_least("the rate with one busy symbol, against the even rate", usual.wall_s / busy.wall_s, 0.7);
    Ok(())
}

/// The input is CSV, since ten times the JSON would not fit in the system's cache.
pub fn scale(settings: &Settings, targets: &mut Targets) -> anyhow::Result<()> {
    let (job, small) = (Job::Ohlc, Market::even(settings.events / 3));
    let large = Market::even(small.events * 10);
    let inputs = [small.write(Form::Csv, &settings.folder)?, large.write(Form::Csv, &settings.folder)?];
    let answers = [small, large].map(|market| Answers::of(job, market));
    let entrants =
        [("once", 0), ("ten times", 1)].map(|(name, at)| (name, job_file(job, &[], &inputs[at], &answers[at])));
    let [once, ten] = hold(&format!("scale: {} trades, and ten times that", small.events), settings, entrants)?;
    targets.at_most("times the time", ten.wall_s / once.wall_s, 11.0);
    targets.at_most("times the memory", ten.memory_mib / once.memory_mib, 1.25);
    // The store's file grows by doubling.
    targets.at_most("times the disk", ten.disk_mib / once.disk_mib, 2.0);
    Ok(())
}
