//! `/api/demo`, which only the demo has. Any other request goes to one of its running nodes.

use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use tower::ServiceExt;

use super::cluster::{Cluster, Status};
use crate::http::problem::Problem;

type Demo = State<Arc<Cluster>>;
type Answer = Result<Json<Status>, Problem>;

pub fn routes(cluster: Arc<Cluster>) -> Router {
    Router::new()
        .route("/api/demo", get(async |State(cluster): Demo| Json(cluster.status())))
        .route("/api/demo/nodes", post(add_node))
        .route("/api/demo/nodes/{name}/crash", post(crash))
        .route("/api/demo/nodes/{name}/restart", post(restart))
        .route("/api/demo/replay", post(replay))
        .fallback(forward)
        .with_state(cluster)
}

/// Makes a change in a task of its own, so that a client that hangs up can't leave it half made.
async fn change<F>(cluster: Arc<Cluster>, make: impl FnOnce(Arc<Cluster>) -> F) -> Answer
where
    F: Future<Output = Result<(), Problem>> + Send + 'static,
{
    let made = tokio::spawn(make(cluster.clone())).await;
    made.map_err(Problem::internal)??;
    Ok(Json(cluster.status()))
}

async fn add_node(State(cluster): Demo) -> Answer {
    change(cluster, |cluster| async move { cluster.add_node().await }).await
}

async fn crash(State(cluster): Demo, Path(name): Path<String>) -> Answer {
    change(cluster, |cluster| async move { cluster.crash(&name).await }).await
}

async fn restart(State(cluster): Demo, Path(name): Path<String>) -> Answer {
    change(cluster, |cluster| async move { cluster.restart(&name).await }).await
}

async fn replay(State(cluster): Demo) -> Answer {
    change(cluster, |cluster| async move { cluster.replay().await }).await
}

async fn forward(State(cluster): Demo, request: Request) -> Result<Response, Problem> {
    let Ok(response) = cluster.api()?.oneshot(request).await;
    Ok(response)
}
