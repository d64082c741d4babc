//! A job's file, and changes to it.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use keyweir::{Job, JobChange, Update};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Service;
use super::access::Role;
use super::body::JOB_FILE;
use super::parameters::Parameters;
use super::problem::{PROBLEM_TYPE, Problem};
use super::views::JobView;

/// A job, and what a change did to it or would do.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct ChangeView {
    #[serde(flatten)]
    pub job: JobView,
    /// The version that the change makes.
    pub rules_version: u32,
    /// The event time from which new rules judge. Absent if no event came before, or the job isn't reading.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(format = DateTime)]
    pub rules_from: Option<String>,
    /// Whether nothing was changed, because that was asked for.
    pub dry_run: bool,
    /// What becomes of each part of the state.
    pub state: Vec<PartView>,
    /// In a dry run, why the change would be refused.
    pub refusals: Vec<RefusalView>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct PartView {
    pub stage: String,
    /// Such as an aggregate.
    pub what: String,
    /// kept, starts empty, filled in or dropped.
    pub fate: String,
    /// In a dry run, how many keys it has.
    pub keys: Option<u64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct RefusalView {
    /// What `drop_state` must name.
    pub stage: String,
    pub cause: String,
}

impl ChangeView {
    pub fn new(job: &Job, change: JobChange, dry_run: bool) -> Self {
        let parts = change.state.into_iter();
        Self {
            job: job.into(),
            rules_version: change.version,
            rules_from: change.rules_from.map(|from| from.to_string()),
            dry_run,
            state: parts
                .map(|it| PartView { stage: it.stage, what: it.what, fate: it.fate.to_string(), keys: it.keys })
                .collect(),
            refusals: change.refusals.into_iter().map(|(stage, cause)| RefusalView { stage, cause }).collect(),
        }
    }
}

pub(super) fn dropping(parameters: &Parameters) -> Update {
    parameters.all("drop_state").fold(Update::new(), Update::drop_state)
}

/// Change a job, and keep its state
#[utoipa::path(
    put, path = "/api/pipelines/{id}", tag = "Jobs",
    params(
        ("id" = String, Path, description = "An id or a name"),
        ("drop_state" = Option<Vec<String>>, Query, description = "Once for each stage that may lose its state"),
        ("dry_run" = Option<bool>, Query, description = "Only say what the change would do"),
    ),
    request_body(content = String, content_type = "application/toml", description = "The changed job file"),
    responses(
        (status = 200, description = "Later records go through the new text", body = ChangeView),
        (status = 400, description = "The file is wrong", body = Problem, content_type = PROBLEM_TYPE),
        (status = 404, description = "There is no such job", body = Problem, content_type = PROBLEM_TYPE),
        (status = 409, description = "The state can't follow the change", body = Problem, content_type = PROBLEM_TYPE),
        (status = 503, description = "It may have been made; try again", body = Problem, content_type = PROBLEM_TYPE),
    ),
)]
pub(super) async fn update(
    State(service): State<Service>,
    Path(id): Path<String>,
    Query(parameters): Query<Parameters>,
    role: Role,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<ChangeView>, Problem> {
    let file = service.bodies.read(&headers, body, &JOB_FILE).await?.text()?.into_owned();
    let (job, is_dry_run) = (service.live_job(&id).await?, parameters.parsed("dry_run")?.unwrap_or(false));
    let update = if is_dry_run { dropping(&parameters).dry_run() } else { dropping(&parameters) };
    let standing = |job: &Job| (job.file(), job.versions().pop().map(|it| it.version), job.changing());
    // A change that has begun is made, and so must be logged, whether or not its client waits.
    let change = tokio::spawn(async move {
        let (before, outcome) = (standing(&job), job.update_with(&file, &update).await);
        match &outcome {
            _ if is_dry_run || standing(&job) == before => {}
            Ok(change) => role.did(format_args!("job `{}` was updated to version {}", job.name(), change.version)),
            Err(_) => role.did(format_args!("an update of job `{}` was begun", job.name())),
        }
        outcome.map(|change| ChangeView::new(&job, change, is_dry_run))
    });
    Ok(Json(change.await.map_err(Problem::internal)??))
}

/// Read a job's file
#[utoipa::path(
    get, path = "/api/pipelines/{id}/file", tag = "Jobs", params(("id" = String, Path, description = "An id or a name")),
    responses(
        (status = 200, description = "The text that it was last given", body = String, content_type = "application/toml"),
        (status = 404, description = "There is no such job, or it has no file", body = Problem, content_type = PROBLEM_TYPE),
    ),
)]
pub(super) async fn file(
    State(service): State<Service>,
    Path(id): Path<String>,
    role: Role,
) -> Result<impl IntoResponse, Problem> {
    let job = service.live_job(&id).await?;
    role.check_may_see_file(&job)?;
    let missing =
        || Problem::new(StatusCode::NOT_FOUND, format!("job `{}` came from a program, and has no file", job.name()));
    Ok(([(header::CONTENT_TYPE, "application/toml; charset=utf-8")], job.file().ok_or_else(missing)?))
}
