//! `/api/preview`: runs a query for a short time, on a node of its own that goes when its client does.

mod query;
mod rows;

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use keyweir::{Connectors, Job, JobFileError, Mistake, Node, Pipeline, file};
use serde_json::json;
use tokio::sync::{Semaphore, mpsc};

use self::query::{PreviewQuery, SAMPLE};
use self::rows::Rows;
use super::Service;
use super::body::Expected;
use super::problem::{MarkedMistake, PROBLEM_TYPE, Problem};

const QUERY: Expected = Expected { noun: "a query", media_types: &["application/json"], limit_bytes: 4 << 20 };
const AT_ONCE: usize = 4;
const LONGEST: Duration = Duration::from_mins(1);
const MEMORY_BUDGET_BYTES: usize = 64 << 20;
/// A small input on one thread gains nothing from more.
const KEY_GROUPS: u32 = 4;

/// The previews that may yet start.
#[derive(Clone)]
pub struct Places(Arc<Semaphore>);

impl Default for Places {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(AT_ONCE)))
    }
}

/// Try a query out, over the node's files and tables or a sample
///
/// The answer is JSON Lines. The first has `job`, the sources and the stage of a job file that runs the query. Each `row`
/// follows as it comes. The last has `end`, which is `complete`, `rows` or `time`, or else `error`.
#[utoipa::path(
    post, path = "/api/preview", tag = "Jobs", request_body = PreviewQuery,
    responses(
        (status = 200, body = String, content_type = "application/x-ndjson"),
        (status = 400, description = "The query is wrong", body = Problem, content_type = PROBLEM_TYPE),
        (status = 429, description = "Too many are running", body = Problem, content_type = PROBLEM_TYPE),
    ),
)]
pub async fn run(State(service): State<Service>, headers: HeaderMap, body: Body) -> Result<Response, Problem> {
    let body = service.bodies.read(&headers, body, &QUERY).await?;
    let query: PreviewQuery =
        serde_json::from_str(&body.text()?).map_err(|error| Problem::new(StatusCode::BAD_REQUEST, error))?;
    let busy = |_| Problem::new(StatusCode::TOO_MANY_REQUESTS, format!("{AT_ONCE} previews are running; stop one"));
    let place = service.previews.0.clone().try_acquire_owned().map_err(busy)?;
    let folder = tempfile::TempDir::with_prefix("keyweir-").map_err(Problem::internal)?;
    let sample = folder.path().join(SAMPLE);
    std::fs::write(&sample, &query.sample).map_err(Problem::internal)?;

    let (lines, mut waiting) = mpsc::channel(16);
    let rows = Rows::new(lines.clone());
    let (job_file, pipeline) = pipeline(&service.node, &query, &sample, rows.clone()).map_err(marked)?;
    let _ = lines.try_send(format!("{}\n", json!({ "job": job_file })));
    let node = Node::builder().threads(1).memory_budget(MEMORY_BUDGET_BYTES).open().await?;
    let job = node.submit(pipeline.key_groups(KEY_GROUPS)).await?;
    tokio::spawn(async move {
        let end = tokio::select! {
            biased;
            () = lines.closed() => None,
            () = rows.are_enough() => Some(Ok("rows")),
            outcome = job.finished() => Some(outcome.map(|_| "complete")),
            () = tokio::time::sleep(LONGEST) => Some(Ok("time")),
        };
        let last = match end {
            Some(Ok(end)) => Some(last_line(&job, end).await),
            Some(Err(error)) => Some(json!({ "error": error.to_string() })),
            None => None,
        };
        node.crash();
        drop((job, node, folder, place));
        if let Some(last) = last {
            let _ = lines.send(format!("{last}\n").replace(&*sample.to_string_lossy(), SAMPLE)).await;
        }
    });
    let lines = stream::poll_fn(move |context| waiting.poll_recv(context).map(|line| line.map(Ok::<_, Infallible>)));
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}

/// The job file's sources and stage, and the pipeline that gives their results to `rows`.
fn pipeline(node: &Node, query: &PreviewQuery, sample: &Path, rows: Rows) -> Result<(String, Pipeline), JobFileError> {
    let (tables, mut connectors) = (query.tables(node)?, Connectors::default().sink(move |_| rows.clone()));
    if tables.has_sample() {
        let sample = sample.to_owned();
        connectors = connectors.source(move |format| file::source(&sample).format(format));
    }
    let text = format!("name = 'preview'\n{}\n[[sink]]\ntype = 'stdout'\n", query.job_file(&tables, false));
    Ok((query.job_file(&tables, true), node.trial(&text, connectors)?))
}

/// The user never saw the job file, so a mistake is told by the text around it, and not by its line.
fn marked(error: JobFileError) -> Problem {
    let JobFileError::Wrong { mistakes, .. } = &error else { return Problem::new(StatusCode::BAD_REQUEST, error) };
    let told = |it: &Mistake| it.hint().map_or(it.problem().to_owned(), |hint| format!("{}; {hint}", it.problem()));
    let mark = |mistake: &Mistake| {
        let (excerpt, marked) = mistake.excerpt();
        MarkedMistake { excerpt: excerpt.to_owned(), start: marked.start, end: marked.end }
    };
    Problem::new(StatusCode::BAD_REQUEST, mistakes.iter().map(told).collect::<Vec<_>>().join(". "))
        .marking(mistakes.iter().map(mark).collect())
}

async fn last_line(job: &Job, end: &str) -> serde_json::Value {
    let summary = job.progress().await;
    let rejects: Vec<_> = summary.first_rejects.iter().map(|it| format!("{}: {}", it.position, it.cause)).collect();
    json!({ "end": end, "read": summary.read, "unused": summary.unused, "rejects": rejects, "notes": summary.notes })
}
