//! Backups, out and in.

use std::io::{Seek, Write};

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use keyweir::Import;
use keyweir::format::TextEncoding;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::Service;
use super::access::Role;
use super::body::{JOB_FILE, READING_TIME, check_type};
use super::changes::dropping;
use super::parameters::Parameters;
use super::problem::{PROBLEM_TYPE, Problem};
use super::views::JobView;

pub const BACKUP_TYPE: &str = "application/octet-stream";

/// Back a job up, while it runs
#[utoipa::path(
    get, path = "/api/pipelines/{id}/export", tag = "Backups", params(("id" = String, Path, description = "An id or a name")),
    responses(
        (status = 200, description = "One consistent cut. If it can't be finished, the body breaks off", content_type = BACKUP_TYPE),
        (status = 404, description = "There is no such job", body = Problem, content_type = PROBLEM_TYPE),
        (status = 503, description = "Try again", body = Problem, content_type = PROBLEM_TYPE),
    ),
)]
pub(super) async fn export(
    State(service): State<Service>,
    Path(id): Path<String>,
    role: Role,
) -> Result<impl IntoResponse, Problem> {
    let job = service.live_job(&id).await?;
    role.check_may_see_file(&job)?;
    let pieces = stream::try_unfold((job.export().await?, job), async |(mut export, job)| {
        let piece = export
            .next()
            .await
            .inspect_err(|error| tracing::warn!("the export of job `{}` broke off: {error}", job.name()))?;
        Ok::<_, keyweir::Error>(piece.map(|piece| (piece, (export, job))))
    });
    Ok(([(header::CONTENT_TYPE, BACKUP_TYPE)], Body::from_stream(pieces)))
}

/// Start a job from its backup
#[utoipa::path(
    post, path = "/api/import", tag = "Backups",
    params(
        ("job_file_bytes" = Option<usize>, Query, description = "The length of a changed job file, which comes first in the body"),
        ("drop_state" = Option<Vec<String>>, Query, description = "Once for each stage that may lose its state to that file"),
        ("rewind_outputs" = Option<bool>, Query, description = "Cut output files back to what they held at the backup"),
    ),
    request_body(content = Vec<u8>, content_type = BACKUP_TYPE, description = "The backup"),
    responses(
        (status = 201, description = "The job goes on from the backup's cut", body = JobView),
        (status = 400, description = "The backup is damaged, or the file is wrong", body = Problem, content_type = PROBLEM_TYPE),
        (status = 409, description = "The name is taken, or something would be lost", body = Problem, content_type = PROBLEM_TYPE),
    ),
)]
pub(super) async fn import(
    State(service): State<Service>,
    Query(parameters): Query<Parameters>,
    role: Role,
    headers: HeaderMap,
    body: Body,
) -> Result<impl IntoResponse, Problem> {
    check_type(&headers, "a backup", &[BACKUP_TYPE])?;
    let (length, mut import) = (parameters.parsed("job_file_bytes")?, Import::new());
    JOB_FILE.check_length(length.unwrap_or(0))?;
    if parameters.parsed("rewind_outputs")? == Some(true) {
        import = import.rewind_outputs();
    }
    let (file, backup) = spool(&service, body, length.unwrap_or(0)).await?;
    if length.is_some() {
        let refusal = |misfit| {
            Problem::new(StatusCode::BAD_REQUEST, format!("in the job file, {misfit}; check `job_file_bytes`"))
        };
        import = import.job_file(&TextEncoding::UTF_8.decode(&file).map_err(refusal)?, dropping(&parameters));
    }
    service.metrics.forget_cancelled(&service.node);
    let imported = tokio::spawn(async move {
        service
            .node
            .import(backup, import)
            .await
            .inspect(|job| role.did(format_args!("job `{}` was imported", job.name())))
    });
    let job = imported.await.map_err(Problem::internal)??;
    Ok((StatusCode::CREATED, [(header::LOCATION, format!("/api/pipelines/{}", job.id()))], Json(JobView::from(&job))))
}

/// Gives the first bytes of a body, and the rest in a file with no name. A backup is checked whole before any of it is used.
async fn spool(service: &Service, body: Body, first: usize) -> Result<(Vec<u8>, std::fs::File), Problem> {
    let no_room =
        |error| Problem::new(StatusCode::INSUFFICIENT_STORAGE, format!("the node can't keep the backup: {error}"));
    let too_slow = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, format!("the body stood still for {READING_TIME:?}"));
    let (mut head, mut chunks) = (Vec::new(), body.into_data_stream());
    let mut file = tempfile::tempfile_in(&service.scratch).map_err(no_room)?;
    while let Some(chunk) = timeout(READING_TIME, chunks.next()).await.map_err(too_slow)? {
        let mut chunk =
            chunk.map_err(|error| Problem::new(StatusCode::BAD_REQUEST, format!("the body broke off: {error}")))?;
        head.extend(chunk.split_to(chunk.len().min(first - head.len())));
        file = spawn_blocking(move || file.write_all(&chunk).map(|()| file))
            .await
            .map_err(Problem::internal)?
            .map_err(no_room)?;
    }
    file.rewind().map_err(no_room)?;
    Ok((head, file))
}
