//! Runs one pipeline in this process, until its input ends or it is interrupted.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use keyweir::{Error, ErrorKind, Job, Node, NodeBuilder, Pipeline, Summary, Update};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

use crate::change::for_people;
use crate::exit::{Interrupted, say};
use crate::http::changes::ChangeView;
use crate::progress::{Progress, Results};

/// How often the progress bar moves, and new notes and rejects are shown.
const REFRESH: Duration = Duration::from_millis(250);

/// The options of every command that runs a job here.
#[derive(clap::Args)]
pub struct RunOptions {
    /// Keep progress in this folder, so that the same command resumes after any crash [default: a temporary folder]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// How many threads work; it never changes a result [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

impl RunOptions {
    fn builder(&self) -> NodeBuilder {
        let mut builder = Node::builder().single_job();
        if let Some(folder) = &self.state {
            builder = builder.state(folder);
        }
        if let Some(threads) = self.threads {
            builder = builder.threads(threads.into());
        }
        builder
    }

    fn interrupted(&self, status: u8) -> Interrupted {
        let message = match self.state {
            Some(_) => "stopped before the end of the input; run the same command to go on",
            None => "stopped before the end of the input; with --state, the same command would go on from here",
        };
        Interrupted { status, message }
    }
}

/// Runs `pipeline`, and reports on it to standard error. With an `update`, a stored job is first changed to it.
pub async fn run(
    pipeline: Pipeline,
    update: Option<Update>,
    options: &RunOptions,
    results: Results,
) -> anyhow::Result<()> {
    show_warnings_of_connectors();
    // Listening starts before there is a temporary folder to leave behind.
    let signal = interruption()?;
    let interrupted = async { options.interrupted(signal.await) };
    let node = options.builder().open().await?;
    let start = async {
        let Some(update) = update.filter(|_| !node.jobs().is_empty()) else { return node.submit(pipeline).await };
        let (job, change) = node.update(pipeline, &update).await?;
        say(for_people(ChangeView::new(&job, change, false)));
        Ok(job)
    };
    let outcome = run_on(start, interrupted, Progress::new(results)).await;
    node.stop().await;
    outcome
}

/// Prints what an update would do to the stored job.
pub async fn rehearse(pipeline: Pipeline, update: Update, options: &RunOptions) -> anyhow::Result<()> {
    let node = options.builder().offline().open().await?;
    let view = node.update(pipeline, &update.dry_run()).await.map(|(job, change)| ChangeView::new(&job, change, true));
    node.stop().await;
    Ok(writeln!(std::io::stdout(), "{}", for_people(view?))?)
}

/// They say what a connector skipped. Those of the engine and of files would repeat what [`Progress`] shows.
fn show_warnings_of_connectors() {
    let lines = fmt::layer().without_time().with_level(false).with_target(false).with_writer(std::io::stderr);
    let lines = lines.fmt_fields(fmt::format::debug_fn(|out, _, message| write!(out, "warning: {message:?}")));
    let wanted = Targets::new().with_target("keyweir_connectors", LevelFilter::WARN);
    tracing_subscriber::registry()
        .with(lines)
        .with(wanted.with_target("keyweir_connectors::file", LevelFilter::OFF))
        .init();
}

async fn run_on(
    start: impl Future<Output = Result<Job, Error>>,
    interrupted: impl Future<Output = Interrupted>,
    mut progress: Progress,
) -> anyhow::Result<()> {
    let mut interrupted = std::pin::pin!(interrupted);
    let job = tokio::select! {
        job = start => job?,
        stop = &mut interrupted => return Err(stop.into()),
    };
    let outcome = tokio::select! {
        outcome = watch(&job, &mut progress) => outcome,
        stop = &mut interrupted => {
            progress.finish(&job.progress().await);
            return Err(stop.into());
        }
    };
    match &outcome {
        Ok(summary) => progress.finish(summary),
        Err(error) if error.kind() == ErrorKind::Closed => {}
        Err(_) => progress.show(&job.progress().await),
    }
    check_rejects(&outcome?)
}

async fn watch(job: &Job, progress: &mut Progress) -> Result<Summary, Error> {
    let refresh = async {
        loop {
            tokio::time::sleep(REFRESH).await;
            progress.show(&job.progress().await);
            let stages = job.metrics().await.unwrap_or_default();
            if job.error().is_none() {
                progress.show_problems(&stages);
            }
        }
    };
    tokio::select! {
        outcome = job.finished() => outcome,
        never = refresh => never,
    }
}

fn check_rejects(summary: &Summary) -> anyhow::Result<()> {
    let (unused, read) = (summary.unused, summary.read);
    anyhow::ensure!(
        unused * 2 <= read,
        "more than half of the records were rejected or late ({unused} of {read}); see the causes above"
    );
    let (lost, plural) = (summary.lost_results, if summary.lost_results == 1 { "" } else { "s" });
    anyhow::ensure!(
        lost == 0,
        "{lost} result{plural} could not be given, so the output is incomplete; see the rejects"
    );
    Ok(())
}

/// Waits for Ctrl-C or a request to end, and gives the exit status that goes with it.
#[cfg(unix)]
fn interruption() -> std::io::Result<impl Future<Output = u8>> {
    use tokio::signal::unix::{SignalKind, signal};

    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => 130,
            _ = terminate.recv() => 143,
        }
    })
}

#[cfg(windows)]
fn interruption() -> std::io::Result<impl Future<Output = u8>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
        130
    })
}
