//! `/api/tables`. Rows pass through as the engine wrote them, so that no number loses a digit.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use keyweir::{Key, TableChange};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use super::Service;
use super::problem::{PROBLEM_TYPE, Problem};

const DEFAULT_PAGE_ROWS: usize = 1000;
/// As many as [`keyweir::Table::page`] gives.
const MAX_PAGE_ROWS: usize = 10_000;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    /// The most rows to return: 1,000 by default, and at most 10,000.
    limit: Option<usize>,
    /// The `next` of the page before.
    after: Option<String>,
}

/// Some rows, in the order of their keys.
#[derive(Serialize, ToSchema)]
pub struct Page {
    #[schema(value_type = Vec<Object>)]
    rows: Vec<Box<RawValue>>,
    /// What to pass as `after`, or null on the last page.
    next: Option<String>,
}

/// Read a page of a table
#[utoipa::path(
    get, path = "/api/tables/{name}", tag = "Tables",
    params(("name" = String, Path, description = "The table's name, or JOB.TABLE"), PageQuery),
    responses(
        (status = 200, body = Page),
        (status = 404, description = "There is no such table", body = Problem, content_type = PROBLEM_TYPE),
        (status = 413, description = "The limit is too large", body = Problem, content_type = PROBLEM_TYPE),
    ),
)]
pub async fn page(
    State(service): State<Service>,
    Path(name): Path<String>,
    Query(query): Query<PageQuery>,
) -> Result<Json<Page>, Problem> {
    let (table, limit) = (service.table(&name).await?, query.limit.unwrap_or(DEFAULT_PAGE_ROWS));
    if limit > MAX_PAGE_ROWS {
        let detail = format!("`limit` is {limit}, and a page has at most {MAX_PAGE_ROWS} rows; follow `next` for more");
        return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail));
    }
    let (mut rows, mut after) = (Vec::new(), query.after.as_deref().map(Key::new));
    // The engine may end a page early, but a client expects a short page to be the last.
    loop {
        let page = table.page_json(after.as_ref(), limit - rows.len()).await?;
        for (_, row) in page.rows {
            rows.push(raw(row)?);
        }
        after = page.next;
        if after.is_none() || rows.len() == limit {
            return Ok(Json(Page { rows, next: after.map(|key| key.as_str().to_owned()) }));
        }
    }
}

/// Read one row of a table
#[utoipa::path(
    get, path = "/api/tables/{name}/{key}", tag = "Tables",
    params(
        ("name" = String, Path, description = "The table's name, or JOB.TABLE"),
        ("key" = String, Path, description = "The key. One of several fields has `/` between them"),
    ),
    responses(
        (status = 200, body = Object),
        (status = 404, description = "There is no such table or row", body = Problem, content_type = PROBLEM_TYPE),
    ),
)]
pub async fn row(
    State(service): State<Service>,
    Path((name, key)): Path<(String, String)>,
    uri: Uri,
) -> Result<Json<Box<RawValue>>, Problem> {
    let table = service.table(&name).await?;
    let mut row = table.get_json(key.as_str()).await?;
    // The path is cut before it is decoded, so that a field may hold a slash as `%2F`.
    let decode = |part| percent_encoding::percent_decode_str(part).decode_utf8_lossy();
    let mut fields: Vec<_> = uri.path().split('/').skip(4).map(decode).collect();
    // Swagger UI, like most generated clients, encodes every slash.
    if fields.len() == 1 {
        fields = key.split('/').map(Into::into).collect();
    }
    if row.is_none() && fields.len() > 1 {
        row = table.get_json(Key::from_parts(fields)).await?;
    }
    let row = row.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, format!("table {name:?} has no key {key:?}")))?;
    raw(row).map(Json)
}

/// The empty text is a key too, but matches no wildcard of a route.
pub async fn row_of_empty_key(
    service: State<Service>,
    Path(name): Path<String>,
    uri: Uri,
) -> Result<Json<Box<RawValue>>, Problem> {
    row(service, Path((name, String::new())), uri).await
}

/// Follow a table: its rows, and then each change, as server-sent events
///
/// A plain event has a row. A `delete` event has `{"key": ...}`. After a `reset`, forget every row: those of now follow.
#[utoipa::path(
    get, path = "/api/tables/{name}/changes", tag = "Tables",
    params(
        ("name" = String, Path, description = "The table's name, or JOB.TABLE"),
        ("Last-Event-ID" = Option<String>, Header, description = "Go on after the event with this id"),
    ),
    responses(
        (status = 200, body = String, content_type = "text/event-stream"),
        (status = 400, description = "That is no event's id", body = Problem, content_type = PROBLEM_TYPE),
        (status = 404, description = "There is no such table", body = Problem, content_type = PROBLEM_TYPE),
    ),
)]
pub async fn changes(
    service: State<Service>,
    Path(name): Path<String>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
    if text(header::ACCEPT.as_str()).is_some_and(|types| types == "application/json") {
        return Ok(row(service, Path((name, "changes".to_owned())), uri).await?.into_response());
    }
    let changes = service.table(&name).await?.changes(text("last-event-id").as_deref().filter(|id| !id.is_empty()))?;
    // The stream ends at any error. Its client connects again, and then is told the cause or goes on.
    let events = stream::unfold(changes, async |mut changes| {
        let (change, id) = changes.next().await.ok()?;
        let event = match change {
            TableChange::Row(_, row) => Event::default().data(row),
            TableChange::Deleted(key) => {
                Event::default().event("delete").data(serde_json::json!({ "key": key.as_str() }).to_string())
            }
            _ => Event::default().event("reset").data("{}"),
        };
        Some((event.id(id), changes))
    });
    Ok(Sse::new(events.map(Ok::<_, std::convert::Infallible>)).keep_alive(KeepAlive::default()).into_response())
}

fn raw(row: String) -> Result<Box<RawValue>, Problem> {
    RawValue::from_string(row).map_err(Problem::internal)
}
