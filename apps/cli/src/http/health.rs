//! What probes and Prometheus read.

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use serde_json::{Value, json};

use super::Service;
use super::problem::{PROBLEM_TYPE, Problem};

/// This node's metrics, as Prometheus text
#[utoipa::path(
    get, path = "/metrics", tag = "Health", responses((status = 200, body = String, content_type = "text/plain")),
)]
pub async fn metrics(State(service): State<Service>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], service.metrics.render(&service.node))
}

/// Whether the process is alive
#[utoipa::path(get, path = "/healthz", tag = "Health", security(()), responses((status = 200, body = Object)))]
pub async fn alive() -> Json<Value> {
    Json(json!({ "status": "alive" }))
}

/// Whether to send this node requests
#[utoipa::path(
    get, path = "/readyz", tag = "Health", security(()),
    responses(
        (status = 200, body = Object),
        (status = 503, description = "It is starting, cut off or draining", body = Problem, content_type = PROBLEM_TYPE),
    ),
)]
pub async fn ready(State(service): State<Service>) -> Result<Json<Value>, Problem> {
    if service.heard_cluster()?.nodes.iter().any(|node| node.name == service.node.name() && node.is_draining) {
        return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "this node is draining; ask another"));
    }
    Ok(Json(json!({ "status": "ready" })))
}
