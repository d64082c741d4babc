//! `keyweir job`.

use std::io::Read;
use std::path::{Path, PathBuf};

use hyper::{Method, StatusCode};

use super::client::{Client, Target, segment};
use super::rejects;
use super::table::table;
use crate::exit::Usage;
use crate::http::views::{ChangeView, JobView, StageView};
use crate::text_file;

/// Far above what a node takes, so that the node is the one to state its limit.
const MAX_READ_BYTES: u64 = 4 << 20;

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
    /// Change a job's rules, or a key such as `skip_gaps`, to those in its job file
    Update {
        /// The changed job file, or - for standard input. Its `name` says which job
        file: PathBuf,
    },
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
            let answer =
                client.send(Method::POST, "/api/pipelines", Some("application/toml"), read(&file)?.as_bytes()).await?;
            let verb = if answer.status == StatusCode::CREATED { "submitted" } else { "had already been submitted" };
            client.print(&answer, |job: JobView| format!("job `{}` {verb}, with the id {}", job.name, job.id))
        }
        Action::Update { file } => {
            let text = read(&file)?;
            let path = Named { name: name_in(&text, &file)? }.path("");
            client.print(&client.send(Method::PUT, &path, Some("application/toml"), text.as_bytes()).await?, changed)
        }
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

fn read(file: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    let read = match file == "-" {
        true => std::io::stdin().take(MAX_READ_BYTES).read_to_end(&mut bytes),
        false => std::fs::File::open(file).and_then(|file| file.take(MAX_READ_BYTES).read_to_end(&mut bytes)),
    };
    read.and_then(|_| text_file::decode(&bytes))
        .map_err(|error| Usage::error(format!("the job file `{}` can't be read: {error}", file.display())))
}

/// The name at the top of a job file. The node checks the rest.
fn name_in(text: &str, file: &Path) -> anyhow::Result<String> {
    let wrong = |cause: &dyn std::fmt::Display| Usage::error(format!("the job file `{}` {cause}", file.display()));
    let table = toml::de::DeTable::parse(text).map_err(|error| wrong(&format_args!("is not valid TOML: {error}")))?;
    let name = table.get_ref().get("name").and_then(|name| name.get_ref().as_str());
    name.map(str::to_owned).ok_or_else(|| wrong(&"needs a `name`, which says which job to update"))
}

fn changed(change: ChangeView) -> String {
    let from = change.rules_from.map(|from| format!(", for events from {from} on")).unwrap_or_default();
    match change.rules_version {
        0 => format!("job `{}` has this job file, and the rules that it started with", change.job.name),
        version => format!("job `{}` has version {version} of its rules{from}", change.job.name),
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
    lines.extend(job.error);
    lines.extend(job.inexact.iter().map(|reason| format!("inexact: {reason}")));
    let metrics = job.metrics.unwrap_or_default();
    if !metrics.stages.is_empty() {
        let headings =
            ["STAGE", "KIND", "GROUPS", "READ", "WRITTEN", "LEFT OUT", "LATE", "REJECTED", "SNAPSHOTS", "WATERMARK"];
        lines.push(format!("\n{}", table(headings, metrics.stages.iter().map(stage_row))));
    }
    for stage in &metrics.stages {
        lines.extend(stage.problem.as_ref().map(|problem| format!("{}: {problem}", stage.name)));
        if stage.counts.out_of_order > 0 {
            lines.push(format!("{}: {} events were applied out of order", stage.name, stage.counts.out_of_order));
        }
        if stage.silent_groups > 0 {
            lines.push(format!("{}: {} groups didn't answer, and aren't counted", stage.name, stage.silent_groups));
        }
    }
    // A cause quotes a record, which anyone may have sent.
    let printable = |text: &str| text.replace(char::is_control, " ");
    lines.extend(
        metrics
            .first_rejects
            .iter()
            .map(|reject| printable(&format!("rejected {}: {}", reject.position, reject.cause))),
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
