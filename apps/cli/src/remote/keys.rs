//! `keyweir state` and `keyweir history`, which ask a node or read a stopped folder.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use hyper::Method;
use keyweir::{Inspector, StateFolder, Timestamp};
use serde::Serialize;

use super::client::{Client, Target, segment};
use super::outline::outline;
use crate::columns::{printable, table};
use crate::exit::Usage;
use crate::http::keys::{DEFAULT_PAGE_EVENTS, HistoryView, StateView};
use crate::http::views::JobView;

/// Which key, and where it is.
#[derive(clap::Args)]
struct Subject {
    /// The key: one value for each of its fields, or none for a stage with one global key
    #[arg(allow_negative_numbers = true)]
    key: Vec<String>,
    /// The job, if there are several
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// The stage or table, if the job has several with state
    #[arg(long, value_name = "NAME")]
    stage: Option<String>,
    /// Read this state folder, whose node or run is stopped, in place of asking a node
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct StateArguments {
    #[command(flatten)]
    subject: Subject,
    /// Rebuild the state as it was at this event time, such as 2026-03-01T12:00:00Z; the job must keep `history`
    #[arg(long, value_name = "TIME")]
    at: Option<Timestamp>,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct HistoryArguments {
    #[command(flatten)]
    subject: Subject,
    /// Start after the event with this number
    #[arg(long, value_name = "NUMBER")]
    after: Option<u64>,
    /// The most events to list, up to 10,000
    #[arg(long, value_name = "N", default_value_t = DEFAULT_PAGE_EVENTS)]
    limit: usize,
    #[command(flatten)]
    target: Target,
}

impl Subject {
    fn open(&self, folder: &Path) -> anyhow::Result<Inspector> {
        let folder = StateFolder::open(folder)?;
        let job = self.job.clone().map_or_else(|| only_job(folder.jobs().into_iter().map(str::to_owned)), Ok)?;
        Ok(match folder.recipe(&job).and_then(crate::ohlc::stored_pipeline) {
            Some(candles) => folder.inspect_pipeline(candles, self.stage.as_deref().unwrap_or("candles"))?,
            None => folder.inspect(&job, self.stage.as_deref())?,
        })
    }

    /// The path and query of a question to a node.
    async fn path(&self, client: &Client, route: &str, more: &[(&str, Option<String>)]) -> anyhow::Result<String> {
        let job = match &self.job {
            Some(job) => job.clone(),
            None => {
                let jobs: Vec<JobView> = client.call(Method::GET, "/api/pipelines").await?.parse()?;
                only_job(jobs.into_iter().filter(|job| job.status != "CANCELLED").map(|job| job.name))?
            }
        };
        let more = more.iter().filter_map(|(name, value)| Some((*name, value.as_ref()?)));
        let pairs = self.key.iter().map(|field| ("key", field)).chain(self.stage.iter().map(|name| ("stage", name)));
        let query: Vec<_> = pairs.chain(more).map(|(name, value)| format!("{name}={}", segment(value))).collect();
        Ok(format!("/api/pipelines/{}/{route}?{}", segment(&job), query.join("&")))
    }
}

fn only_job(jobs: impl Iterator<Item = String>) -> anyhow::Result<String> {
    match &jobs.collect::<Vec<_>>()[..] {
        [] => anyhow::bail!("there is no job to read"),
        [only] => Ok(only.clone()),
        jobs => Err(Usage::error(format!("say which job with --job: `{}`", jobs.join("`, `")))),
    }
}

fn print<View: Serialize>(client: &Client, view: View, for_people: fn(View) -> String) -> anyhow::Result<()> {
    client.print_either(&serde_json::to_string(&view)?, &for_people(view))
}

pub async fn state(StateArguments { subject, at, target }: StateArguments) -> anyhow::Result<()> {
    let client = Client::new(target)?;
    if let Some(folder) = &subject.state {
        return print(&client, StateView::read(&subject.open(folder)?, subject.key, at).await?, state_for_people);
    }
    let path = subject.path(&client, "state", &[("at", at.map(|time| time.to_string()))]).await?;
    client.print(&client.call(Method::GET, &path).await?, state_for_people)
}

pub async fn history(HistoryArguments { subject, after, limit, target }: HistoryArguments) -> anyhow::Result<()> {
    let client = Client::new(target)?;
    if let Some(folder) = &subject.state {
        let view = HistoryView::read(&subject.open(folder)?, subject.key, after, limit).await?;
        return print(&client, view, history_for_people);
    }
    let page = [("after", after.map(|after| after.to_string())), ("limit", Some(limit.to_string()))];
    client.print(&client.call(Method::GET, &subject.path(&client, "history", &page).await?).await?, history_for_people)
}

fn title(job: &str, stage: &str, key: &[String]) -> String {
    let key = if key.is_empty() { "the global key".to_owned() } else { format!("key `{}`", key.join("`, `")) };
    printable(&format!("{key} in stage `{stage}` of job `{job}`"))
}

/// A forgotten argument looks just like a key that has nothing.
fn nothing(what: &str, key: &[String]) -> String {
    let hint = if key.is_empty() { "; if the stage has a `key`, give its value as an argument" } else { "" };
    format!("no {what}{hint}")
}

fn state_for_people(view: StateView) -> String {
    let mut text = title(&view.job, &view.stage, &view.key);
    let _ = match &view.at {
        Some(time) => write!(text, ", at {time}"),
        None => view.watermark.as_ref().map_or(Ok(()), |time| write!(text, ", at the watermark {time}")),
    };
    let _ = write!(text, "\n{}", view.state.as_deref().map_or_else(|| nothing("state", &view.key), outline));
    if view.waiting_events > 0 {
        let _ = write!(text, "\nevents that wait for the watermark, and are not counted yet: {}", view.waiting_events);
    }
    text
}

fn history_for_people(view: HistoryView) -> String {
    let mut lines = vec![title(&view.job, &view.stage, &view.key)];
    lines[0].extend(view.kept_from.map(|time| format!(", kept from {time}")));
    let rows = view.events.iter().map(|event| {
        let number = format!("{}{}", event.number, if event.waiting { " (waiting)" } else { "" });
        [number, event.time.clone(), printable(&event.position), printable(event.event.get())]
    });
    lines.push(match view.events.is_empty() {
        true => nothing("events", &view.key),
        false => table(["NUMBER", "TIME", "POSITION", "EVENT"], rows),
    });
    lines.extend(view.next.map(|next| format!("there are more; go on with --after {next}")));
    lines.join("\n")
}
