//! What a node answers while it is still opening, which lasts for as long as NATS is not ready.

use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::sync::watch;
use tokio::time::timeout;
use tower::ServiceExt;

use crate::http::problem::Problem;

/// As long as a request waits for a primary.
const PATIENCE: Duration = Duration::from_secs(8);

/// Passes each request to the node's API, once there is one. The process is alive from the start.
pub fn routes(api: watch::Receiver<Option<Router>>) -> Router {
    let forward = async move |request: Request| {
        let (mut api, patience) = (api, if request.uri().path() == "/readyz" { Duration::ZERO } else { PATIENCE });
        let api = timeout(patience, api.wait_for(Option::is_some)).await.ok().and_then(|api| api.ok()?.clone());
        let detail = "this node is starting, or waits for NATS; try again, or ask another";
        let Ok(response) =
            api.ok_or_else(|| Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail))?.oneshot(request).await;
        Ok::<_, Problem>(response)
    };
    Router::new().route("/healthz", get(crate::http::alive)).fallback(forward)
}
