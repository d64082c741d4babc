//! `keyweir job`.

use std::path::PathBuf;

use hyper::{Method, StatusCode};
use indicatif::HumanBytes;

use super::changes::read_job_file;
use super::client::{Client, Target, segment};
use super::{backups, changes, rejects};
use crate::columns::{printable, table};
use crate::http::views::{JobView, StageView, WaitingView};

const SHOWN_GAPS: usize = 20;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Run a job file on the cluster, unless it is there already
    Submit {
        /// The job file, or - for standard input. Its paths are inside the node's --files folder
        file: PathBuf,
    },
    /// Change a job to what its edited file says, and keep its state
    Update(changes::Arguments),
    /// Print the job file that a job was last given
    File(Named),
    /// Write a backup of a job, which goes on meanwhile
    Export(backups::ExportArguments),
    /// Start a job from its backup
    Import(backups::ImportArguments),
    /// List the jobs
    List,
    /// Show a job, and what each of its stages has done
    Show(Named),
    /// List a job's rejects and late records, which it keeps whole for a week
    Rejects(rejects::Arguments),
    /// Stop reading a job's sources, until it is resumed
    Suspend(Named),
    /// Go on after a suspension or a failure
    Resume(Named),
    /// Fold a job's log into snapshots now, so that a restart replays nothing
    Snapshot(Named),
    /// Stop a job for good, and remove its state
    Cancel(Named),
}

#[derive(clap::Args)]
struct Named {
    /// The job's name or id
    name: String,
}

impl Named {
    fn path(&self, rest: &str) -> String {
        format!("/api/pipelines/{}{rest}", segment(&self.name))
    }
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let client = Client::new(arguments.target)?;
    let status = |job: JobView| format!("job `{}` is {}", job.name, job.status);
    match arguments.action {
        Action::Submit { file } => {
            let answer = client
                .send(Method::POST, "/api/pipelines", Some("application/toml"), read_job_file(&file)?.as_bytes())
                .await?;
            let verb = if answer.status == StatusCode::CREATED { "submitted" } else { "had already been submitted" };
            client.print(&answer, |job: JobView| format!("job `{}` {verb}, with the id {}", job.name, job.id))
        }
        Action::Update(arguments) => changes::run(arguments, &client).await,
        Action::File(job) => {
            let text = client.call(Method::GET, &job.path("/file")).await?.text;
            client.print_either(&serde_json::to_string(&text)?, text.strip_suffix('\n').unwrap_or(&text))
        }
        Action::Export(arguments) => backups::export(arguments, &client).await,
        Action::Import(arguments) => backups::import(arguments, &client).await,
        Action::List => client.print(&client.call(Method::GET, "/api/pipelines").await?, list),
        Action::Show(job) => client.print(&client.call(Method::GET, &job.path("")).await?, details),
        Action::Rejects(arguments) => rejects::run(arguments, &client).await,
        Action::Suspend(job) => client.print(&client.call(Method::POST, &job.path("/suspend")).await?, status),
        Action::Resume(job) => client.print(&client.call(Method::POST, &job.path("/resume")).await?, status),
        Action::Snapshot(job) => {
            let answer = client.call(Method::POST, &job.path("/snapshot")).await?;
            client.print(&answer, |job: JobView| format!("job `{}` has taken its snapshots", job.name))
        }
        Action::Cancel(job) => {
            client.call(Method::DELETE, &job.path("")).await?;
            client.print(&client.call(Method::GET, &job.path("")).await?, status)
        }
    }
}

fn list(jobs: Vec<JobView>) -> String {
    let rows = jobs.into_iter().map(|job| {
        let status = if job.inexact.is_empty() { job.status } else { format!("{}, inexact", job.status) };
        [job.name, status, job.id, job.submission_time]
    });
    table(["NAME", "STATUS", "ID", "SUBMITTED"], rows)
}

fn details(job: JobView) -> String {
    let mut lines =
        vec![format!("job `{}` is {}; id {}, submitted {}", job.name, job.status, job.id, job.submission_time)];
    lines.extend(job.error.into_iter().chain(job.changing));
    lines.extend(job.inexact.iter().map(|reason| format!("inexact: {reason}")));
    let metrics = job.metrics.unwrap_or_default();
    if !metrics.stages.is_empty() {
        let [memory, disk] = [metrics.memory_bytes, metrics.disk_bytes].map(HumanBytes);
        lines.push(format!(
            "it has used {:.1} s of CPU time, and holds {memory} in memory and {disk} on disk",
            metrics.cpu_seconds
        ));
        let versions = job.versions.into_iter().map(|it| [it.version.to_string(), it.since, printable(&it.summary)]);
        lines.push(format!("\n{}", table(["VERSION", "SINCE", "CHANGE"], versions)));
        let headings =
            ["STAGE", "KIND", "GROUPS", "READ", "WRITTEN", "LEFT OUT", "LATE", "REJECTED", "SNAPSHOTS", "WATERMARK"];
        lines.push(format!("\n{}", table(headings, metrics.stages.iter().map(stage_row))));
    }
    for stage in &metrics.stages {
        lines.extend(stage.problem.as_ref().map(|problem| format!("{}: {problem}", stage.name)));
        if let Some(WaitingView { source, split, events }) = &stage.waiting_for {
            let split = split.as_ref().map(|split| format!(", split {}", printable(split))).unwrap_or_default();
            lines.push(format!("{}: its watermark follows source `{source}`{split}; {events} events wait", stage.name));
        }
        if stage.counts.out_of_order > 0 {
            lines.push(format!("{}: {} events were applied out of order", stage.name, stage.counts.out_of_order));
        }
        if stage.silent_groups > 0 {
            lines.push(format!("{}: {} groups didn't answer, and aren't counted", stage.name, stage.silent_groups));
        }
    }
    // A cause quotes a record, which anyone may have sent.
    lines.extend(
        metrics
            .first_rejects
            .iter()
            .map(|reject| printable(&format!("rejected {}: {}", reject.position, reject.cause))),
    );
    let gaps = &metrics.gaps[metrics.gaps.len().saturating_sub(SHOWN_GAPS)..];
    lines.extend(
        (metrics.gap_count > gaps.len() as u64)
            .then(|| format!("{} gaps, of which these are the latest:", metrics.gap_count)),
    );
    lines.extend(
        gaps.iter().map(|it| printable(&format!("gap in {} from {} to {}: {}", it.source, it.from, it.to, it.cause))),
    );
    lines.extend(metrics.notes.iter().map(|note| printable(note)));
    lines.join("\n")
}

fn stage_row(stage: &StageView) -> [String; 10] {
    let counts = &stage.counts;
    // Only sources and sinks log these counts.
    let (read, written) = match stage.kind.as_str() {
        "source" => (Some(counts.events_in), None),
        "sink" => (None, Some(counts.events_out)),
        "rejects" => (None, None),
        _ => (Some(stage.taken), None),
    };
    let shown = |count: Option<u64>| count.map_or_else(|| "-".to_owned(), |count| count.to_string());
    [
        stage.name.clone(),
        stage.kind.clone(),
        stage.groups.to_string(),
        shown(read),
        shown(written),
        counts.left_out.to_string(),
        counts.late.to_string(),
        counts.rejected.to_string(),
        stage.snapshots.to_string(),
        stage.watermark.clone().unwrap_or_else(|| "-".to_owned()),
    ]
}
