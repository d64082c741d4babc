//! `/api/pipelines/{id}/rejects`, and the JSON that `keyweir job rejects` reads.

use axum::Json;
use axum::extract::{Path, Query, State};
use keyweir::{KeptReject, RejectPage, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Service;
use super::problem::{PROBLEM_TYPE, Problem};

pub const DEFAULT_PAGE_REJECTS: usize = 100;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RejectsQuery {
    /// The most rejects to return: 100 by default, and at most 10,000. A page of large ones is shorter.
    limit: Option<usize>,
    /// The `next` of the page before, or the number of the last reject that isn't wanted.
    after: Option<u64>,
}

/// Some of a job's rejects and late records, oldest first.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct RejectsView {
    pub rejects: Vec<KeptRejectView>,
    /// What to pass as `after`, or null on the last page.
    pub next: Option<u64>,
    /// How many the job keeps now.
    pub kept: u64,
    /// How many it has dropped, since they were a week old or all together had 1 GiB.
    pub aged_out: u64,
}

/// A record that couldn't be used, or a result that couldn't be given.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct KeptRejectView {
    /// Its turn among the job's rejects, from 1.
    pub number: u64,
    /// It is `late` for a late record.
    pub cause: String,
    /// The stage that rejected it. For one with no state, the source or the stage with state before that.
    pub stage: String,
    pub position: String,
    /// The whole record, as it was sent.
    pub record: String,
    /// Its key, if it had come as far as a stage with state.
    pub key: Option<String>,
    /// Its event time, if that could be read.
    #[schema(format = DateTime)]
    pub time: Option<String>,
    /// The watermark that it met, if there was one.
    #[schema(format = DateTime)]
    pub watermark: Option<String>,
    #[schema(format = DateTime)]
    pub kept_at: String,
}

impl From<RejectPage> for RejectsView {
    fn from(RejectPage { rejects, next, kept, aged_out, .. }: RejectPage) -> Self {
        let view = |KeptReject { number, rejected, stage, key, time, watermark, kept_at, .. }| KeptRejectView {
            number,
            cause: rejected.cause,
            stage,
            position: rejected.position,
            record: rejected.record,
            key: key.map(|key| key.to_string()),
            time: time.as_ref().map(Timestamp::to_string),
            watermark: watermark.as_ref().map(Timestamp::to_string),
            kept_at: kept_at.to_string(),
        };
        Self { rejects: rejects.into_iter().map(view).collect(), next, kept, aged_out }
    }
}

/// Read a page of a job's rejects and late records
#[utoipa::path(
    get, path = "/api/pipelines/{id}/rejects", tag = "Jobs",
    params(("id" = String, Path, description = "The job's name or id"), RejectsQuery),
    responses(
        (status = 200, body = RejectsView),
        (status = 404, description = "There is no such job", body = Problem, content_type = PROBLEM_TYPE),
    ),
)]
pub(super) async fn page(
    State(service): State<Service>,
    Path(id): Path<String>,
    Query(query): Query<RejectsQuery>,
) -> Result<Json<RejectsView>, Problem> {
    let job = service.live_job(&id).await?;
    Ok(Json(job.rejects(query.after, query.limit.unwrap_or(DEFAULT_PAGE_REJECTS)).await?.into()))
}
