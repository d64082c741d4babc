//! `/api/pipelines/{id}/plan`.

use axum::Json;
use axum::extract::{Path, State};
use keyweir::OperatorInfo;
use serde::Serialize;
use utoipa::ToSchema;

use super::Service;
use super::problem::{PROBLEM_TYPE, Problem};

/// What a job does.
#[derive(Serialize, ToSchema)]
pub struct PlanView {
    /// How often it has been changed.
    version: u32,
    /// Its sources, stages and sinks, each after all that it reads.
    operators: Vec<OperatorView>,
}

#[derive(Serialize, ToSchema)]
struct OperatorView {
    /// Its role and its name, as in `stage/minute`. One with no name goes by its type, as in `source/kafka/1`.
    id: String,
    name: String,
    /// As in its job file.
    r#type: String,
    /// The ids of those that it reads.
    inputs: Vec<String>,
    /// Its settings, in a line.
    definition: String,
    /// The columns of its rows, as far as the job names them.
    columns: Vec<ColumnView>,
    /// Whether its rows may have other fields too.
    has_other_fields: bool,
    /// Its name in the job's metrics. Absent if it has no state.
    #[serde(skip_serializing_if = "Option::is_none")]
    stage: Option<String>,
    /// What it keeps.
    state: Vec<StatePartView>,
}

#[derive(Serialize, ToSchema)]
struct ColumnView {
    name: String,
    /// truth, number, text, bytes, date, time, interval, list, object or any.
    r#type: String,
}

#[derive(Serialize, ToSchema)]
struct StatePartView {
    /// Renaming or reordering columns doesn't change it.
    id: String,
    meaning: String,
}

impl From<OperatorInfo> for OperatorView {
    fn from(it: OperatorInfo) -> Self {
        Self {
            id: it.id,
            name: it.name,
            r#type: it.type_name,
            inputs: it.inputs,
            definition: it.definition,
            columns: it.columns.into_iter().map(|it| ColumnView { name: it.name, r#type: it.type_name }).collect(),
            has_other_fields: it.has_other_fields,
            stage: it.stage,
            state: it.state.into_iter().map(|it| StatePartView { id: it.id, meaning: it.meaning }).collect(),
        }
    }
}

/// Show a job's plan
#[utoipa::path(
    get, path = "/api/pipelines/{id}/plan", tag = "Jobs", params(("id" = String, Path, description = "An id or a name")),
    responses(
        (status = 200, body = PlanView),
        (status = 404, description = "There is no such job", body = Problem, content_type = PROBLEM_TYPE),
        (status = 409, description = "The job was cancelled", body = Problem, content_type = PROBLEM_TYPE),
    ),
)]
pub async fn show(State(service): State<Service>, Path(id): Path<String>) -> Result<Json<PlanView>, Problem> {
    let plan = service.live_job(&id).await?.plan();
    Ok(Json(PlanView { version: plan.version, operators: plan.operators.into_iter().map(Into::into).collect() }))
}
