//! One key's state and history. `keyweir state` and `keyweir history` make the same answers from a stopped folder.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use keyweir::{Error, Inspector, Key, KeyEvent, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::Service;
use super::parameters::Parameters;
use super::problem::{PROBLEM_TYPE, Problem};

pub const DEFAULT_PAGE_EVENTS: usize = 100;
const MAX_PAGE_EVENTS: usize = 10_000;

/// A key's state in one stage.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct StateView {
    pub job: String,
    pub stage: String,
    /// The key's fields.
    pub key: Vec<String>,
    /// The event time that was asked for, or null for now.
    pub at: Option<String>,
    /// The watermark of the key's group. Events of this time or later may still come.
    pub watermark: Option<String>,
    /// The key's events that wait for the watermark, and are not in the state yet.
    pub waiting_events: u64,
    /// Open windows, each rule's progress, or whatever the stage keeps. Null if the key has none.
    #[schema(value_type = Option<Object>)]
    pub state: Option<Box<RawValue>>,
}

/// Some of a key's events, in the order in which its stage took them.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct HistoryView {
    pub job: String,
    pub stage: String,
    /// The key's fields.
    pub key: Vec<String>,
    /// The event time at which the kept history starts.
    pub kept_from: Option<String>,
    pub events: Vec<EventView>,
    /// What to pass as `after`, or null on the last page.
    pub next: Option<u64>,
}

/// An event, with the fields that its stage keeps.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct EventView {
    /// Its turn among the key's events.
    pub number: u64,
    #[schema(format = DateTime)]
    pub time: String,
    /// Where it came from.
    pub position: String,
    /// Whether it still waits for the watermark.
    pub waiting: bool,
    #[schema(value_type = Object)]
    pub event: Box<RawValue>,
}

/// The engine's JSON passes through as it is, so that no number loses a digit.
fn raw(json: String) -> Box<RawValue> {
    RawValue::from_string(json).expect("the engine writes valid JSON")
}

fn key_of(fields: &[String]) -> Key {
    if let [only] = fields { Key::new(only) } else { Key::from_parts(fields) }
}

impl StateView {
    pub async fn read(stage: &Inspector, key: Vec<String>, at: Option<Timestamp>) -> Result<Self, Error> {
        let state = match at {
            Some(time) => stage.state_at(key_of(&key), time).await?,
            None => stage.state(key_of(&key)).await?,
        };
        Ok(Self {
            job: stage.job_name().to_owned(),
            stage: stage.stage_name().to_owned(),
            key,
            at: at.map(|time| time.to_string()),
            watermark: state.watermark.map(|time| time.to_string()),
            waiting_events: state.waiting_events,
            state: state.json.map(raw),
        })
    }
}

impl HistoryView {
    pub async fn read(stage: &Inspector, key: Vec<String>, after: Option<u64>, limit: usize) -> Result<Self, Error> {
        let history = stage.history(key_of(&key), after, limit).await?;
        let event = |KeyEvent { number, time, position, is_waiting, json, .. }| EventView {
            number,
            time: time.to_string(),
            position,
            waiting: is_waiting,
            event: raw(json),
        };
        Ok(Self {
            job: stage.job_name().to_owned(),
            stage: stage.stage_name().to_owned(),
            key,
            kept_from: history.kept_from.map(|time| time.to_string()),
            events: history.events.into_iter().map(event).collect(),
            next: history.next,
        })
    }
}

impl Parameters {
    async fn subject(&self, service: &Service, job: &str) -> Result<(Inspector, Vec<String>), Problem> {
        let stage = service.live_job(job).await?.inspect(self.all("stage").last())?;
        Ok((stage, self.all("key").map(str::to_owned).collect()))
    }
}

/// Show one key's state, now or at an earlier event time
#[utoipa::path(
    get, path = "/api/pipelines/{id}/state", tag = "Keys",
    params(
        ("id" = String, Path, description = "An id or a name"),
        ("key" = Option<Vec<String>>, Query, description = "Once for each field of the key; none for a global key"),
        ("stage" = Option<String>, Query, description = "Needed if the job has several stages with state"),
        ("at" = Option<String>, Query, description = "An event time in RFC 3339, within the job's `history`"),
    ),
    responses(
        (status = 200, body = StateView),
        (status = 400, description = "That time is not kept", body = Problem, content_type = PROBLEM_TYPE),
        (status = 404, description = "There is no such job or stage", body = Problem, content_type = PROBLEM_TYPE),
    ),
)]
pub(super) async fn state(
    State(service): State<Service>,
    Path(id): Path<String>,
    Query(parameters): Query<Parameters>,
) -> Result<Json<StateView>, Problem> {
    let (stage, key) = parameters.subject(&service, &id).await?;
    Ok(Json(StateView::read(&stage, key, parameters.parsed("at")?).await?))
}

/// List one key's events
#[utoipa::path(
    get, path = "/api/pipelines/{id}/history", tag = "Keys",
    params(
        ("id" = String, Path, description = "An id or a name"),
        ("key" = Option<Vec<String>>, Query, description = "Once for each field of the key; none for a global key"),
        ("stage" = Option<String>, Query, description = "Needed if the job has several stages with state"),
        ("after" = Option<u64>, Query, description = "The `next` of the page before"),
        ("limit" = Option<usize>, Query, description = "The most events: 100 by default, and at most 10,000"),
    ),
    responses(
        (status = 200, body = HistoryView),
        (status = 400, description = "The job keeps no history", body = Problem, content_type = PROBLEM_TYPE),
        (status = 404, description = "There is no such job or stage", body = Problem, content_type = PROBLEM_TYPE),
    ),
)]
pub(super) async fn history(
    State(service): State<Service>,
    Path(id): Path<String>,
    Query(parameters): Query<Parameters>,
) -> Result<Json<HistoryView>, Problem> {
    let (stage, key) = parameters.subject(&service, &id).await?;
    let (after, limit) = (parameters.parsed("after")?, parameters.parsed("limit")?.unwrap_or(DEFAULT_PAGE_EVENTS));
    if limit > MAX_PAGE_EVENTS {
        let detail =
            format!("`limit` is {limit}, and a page has at most {MAX_PAGE_EVENTS} events; follow `next` for more");
        return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail));
    }
    Ok(Json(HistoryView::read(&stage, key, after, limit).await?))
}
