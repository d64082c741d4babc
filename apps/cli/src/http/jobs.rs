//! `/api/pipelines`.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use keyweir::ErrorKind;
use serde::Serialize;
use utoipa::ToSchema;

use super::Service;
use super::access::Role;
use super::body::{Expected, JOB_FILE};
use super::problem::{PROBLEM_TYPE, Problem};
use super::views::{JobView, MetricsView};

/// As much as [`keyweir::Job::send`] takes.
const EVENTS: Expected = Expected {
    noun: "a batch of events",
    media_types: &["application/x-ndjson", "application/jsonl", "text/csv"],
    limit_bytes: 4 << 20,
};

/// List jobs
#[utoipa::path(get, path = "/api/pipelines", tag = "Jobs", responses((status = 200, body = [JobView])))]
pub async fn list(State(service): State<Service>) -> Json<Vec<JobView>> {
    Json(service.node.jobs().iter().map(JobView::from).collect())
}

/// Submit a job file, unless it is there already
#[utoipa::path(
    post, path = "/api/pipelines", tag = "Jobs",
    request_body(
        content = String, content_type = "application/toml", description = "At most 128 KiB",
        example = "name = \"latest\"\n\n[[source]]\ntype = \"http\"\n\n[[sink]]\ntype = \"table\"\nname = \"latest\"\nkey = \"user\"\n",
    ),
    responses(
        (status = 201, description = "The job is new", body = JobView),
        (status = 200, description = "The same file was submitted before", body = JobView),
        (status = 400, description = "The file is wrong", body = Problem, content_type = PROBLEM_TYPE),
        (status = 409, description = "Another job has its name", body = Problem, content_type = PROBLEM_TYPE),
        (status = 413, description = "The file is too large", body = Problem, content_type = PROBLEM_TYPE),
    ),
)]
pub async fn submit(
    State(service): State<Service>,
    role: Role,
    headers: HeaderMap,
    body: Body,
) -> Result<impl IntoResponse, Problem> {
    let file = service.bodies.read(&headers, body, &JOB_FILE).await?;
    // A new job must not go on from the counters of a cancelled one of its name.
    service.metrics.forget_cancelled(&service.node);
    let keyweir::Submitted { job, is_new, .. } = service.node.submit_file(&file.text()?).await?;
    if is_new {
        role.did(format_args!("job `{}` was submitted", job.name()));
    }
    let status = if is_new { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, [(header::LOCATION, format!("/api/pipelines/{}", job.id()))], Json(JobView::from(&job))))
}

/// Show a job, with its metrics
#[utoipa::path(
    get, path = "/api/pipelines/{id}", tag = "Jobs", params(("id" = String, Path, description = "An id or a name")),
    responses(
        (status = 200, body = JobView),
        (status = 404, description = "There is no such job", body = Problem, content_type = PROBLEM_TYPE),
    ),
)]
pub async fn show(State(service): State<Service>, Path(id): Path<String>) -> Result<Json<JobView>, Problem> {
    let job = service.job(&id).await?;
    // The status comes first, so that a job that is shown as completed has its final counts.
    let mut view = JobView::from(&job);
    view.metrics = Some(match job.metrics().await {
        Ok(stages) => MetricsView::from(&stages[..]),
        Err(error) => {
            view.error = view.error.or((error.kind() == ErrorKind::Unavailable).then(|| error.to_string()));
            MetricsView::default()
        }
    });
    Ok(Json(view))
}

/// Cancel a job, and remove its state
#[utoipa::path(
    delete, path = "/api/pipelines/{id}", tag = "Jobs", params(("id" = String, Path, description = "An id or a name")),
    responses(
        (status = 204, description = "It is cancelled"),
        (status = 404, description = "There is no such job", body = Problem, content_type = PROBLEM_TYPE),
    ),
)]
pub async fn cancel(State(service): State<Service>, role: Role, Path(id): Path<String>) -> Result<StatusCode, Problem> {
    let job = service.job(&id).await?;
    job.cancel().await?;
    role.did(format_args!("job `{}` was cancelled", job.name()));
    Ok(StatusCode::NO_CONTENT)
}

/// Stop reading a job's sources
#[utoipa::path(
    post, path = "/api/pipelines/{id}/suspend", tag = "Jobs",
    params(("id" = String, Path, description = "An id or a name")),
    responses(
        (status = 200, body = JobView),
        (status = 409, description = "The job was cancelled", body = Problem, content_type = PROBLEM_TYPE),
    ),
)]
pub async fn suspend(
    State(service): State<Service>,
    role: Role,
    Path(id): Path<String>,
) -> Result<Json<JobView>, Problem> {
    let job = service.live_job(&id).await?;
    job.suspend().await?;
    role.did(format_args!("job `{}` was suspended", job.name()));
    Ok(Json(JobView::from(&job)))
}

/// Go on after a suspension or a failure
#[utoipa::path(
    post, path = "/api/pipelines/{id}/resume", tag = "Jobs",
    params(("id" = String, Path, description = "An id or a name")),
    responses(
        (status = 200, body = JobView),
        (status = 409, description = "The job was cancelled", body = Problem, content_type = PROBLEM_TYPE),
    ),
)]
pub async fn resume(
    State(service): State<Service>,
    role: Role,
    Path(id): Path<String>,
) -> Result<Json<JobView>, Problem> {
    let job = service.live_job(&id).await?;
    job.resume().await?;
    role.did(format_args!("job `{}` was resumed", job.name()));
    Ok(Json(JobView::from(&job)))
}

/// Take a snapshot of every group of a job
#[utoipa::path(
    post, path = "/api/pipelines/{id}/snapshot", tag = "Jobs",
    params(("id" = String, Path, description = "An id or a name")),
    responses(
        (status = 200, description = "The snapshots are durable", body = JobView),
        (status = 409, description = "The job was cancelled", body = Problem, content_type = PROBLEM_TYPE),
    ),
)]
pub async fn snapshot(State(service): State<Service>, Path(id): Path<String>) -> Result<Json<JobView>, Problem> {
    let job = service.live_job(&id).await?;
    job.snapshot().await?;
    Ok(Json(JobView::from(&job)))
}

/// The answer to events that are committed.
#[derive(Serialize, ToSchema)]
pub struct Receipt {
    /// The lines that aren't blank. A record that can't be used is committed too, and then rejected.
    lines: usize,
}

/// Send events to a job's `http` source
#[utoipa::path(
    post, path = "/api/pipelines/{id}/events", tag = "Jobs",
    params(
        ("id" = String, Path, description = "An id or a name"),
        ("Idempotency-Key" = Option<String>, Header, description = "A repeat within 24 hours adds nothing"),
    ),
    request_body(
        content = String, content_type = "application/x-ndjson", description = "At most 4 MiB",
        example = "{\"user\": \"ann\", \"score\": 7}\n",
    ),
    responses(
        (status = 200, description = "They are committed", body = Receipt),
        (status = 409, description = "The job takes no events", body = Problem, content_type = PROBLEM_TYPE),
        (status = 413, description = "The batch is too large", body = Problem, content_type = PROBLEM_TYPE),
        (status = 422, description = "The key was used for other events", body = Problem, content_type = PROBLEM_TYPE),
        (status = 429, description = "The job is behind; try again", body = Problem, content_type = PROBLEM_TYPE),
        (status = 503, description = "Try again, with the same key", body = Problem, content_type = PROBLEM_TYPE),
    ),
)]
pub async fn send(
    State(service): State<Service>,
    Path(id): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Receipt>, Problem> {
    let events = service.bodies.read(&headers, body, &EVENTS).await?;
    let key = headers.get("idempotency-key").map(|key| std::str::from_utf8(key.as_bytes())).transpose();
    let key = key.map_err(|_| Problem::new(StatusCode::BAD_REQUEST, "the `Idempotency-Key` isn't UTF-8"))?;
    let job = service.live_job(&id).await?;
    let text = events.records(job.inbox_encoding()?)?;
    job.send(&text, key).await.map_err(|error| match error.kind() {
        ErrorKind::Conflict => Problem::new(StatusCode::UNPROCESSABLE_ENTITY, error),
        ErrorKind::NotFound => Problem::new(StatusCode::CONFLICT, format!("{error}; give it one with type = \"http\"")),
        _ => error.into(),
    })?;
    Ok(Json(Receipt { lines: text.lines().filter(|line| !line.trim().is_empty()).count() }))
}
