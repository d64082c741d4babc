//! `/api/cluster`, and what else an operator does to copies.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;

use super::Service;
use super::access::Role;
use super::problem::{PROBLEM_TYPE, Problem};
use super::views::{ClusterView, GroupView, LossView, RestoredView, UpgradeView};

/// Below the time after which proxies tend to give a request up. The drain itself goes on.
const DRAIN_PATIENCE: Duration = Duration::from_secs(50);

/// Show the nodes and their copies
#[utoipa::path(get, path = "/api/cluster", tag = "Cluster", responses((status = 200, body = ClusterView)))]
pub async fn status(State(service): State<Service>) -> Json<ClusterView> {
    Json((&service.node).into())
}

/// Show which nodes hold each group of a job
#[utoipa::path(
    get, path = "/api/pipelines/{id}/groups", tag = "Cluster",
    params(("id" = String, Path, description = "An id or a name")),
    responses(
        (status = 200, body = [GroupView]),
        (status = 404, description = "There is no such job", body = Problem, content_type = PROBLEM_TYPE),
        (status = 409, description = "The job was cancelled", body = Problem, content_type = PROBLEM_TYPE),
    ),
)]
pub async fn groups(State(service): State<Service>, Path(id): Path<String>) -> Result<Json<Vec<GroupView>>, Problem> {
    Ok(Json(service.live_job(&id).await?.groups()?.into_iter().map(GroupView::from).collect()))
}

/// Move every group off a node, until it is restarted
#[utoipa::path(
    post, path = "/api/cluster/nodes/{name}/drain", tag = "Cluster", params(("name" = String, Path)),
    responses(
        (status = 200, description = "The node can be stopped with no failover", body = ClusterView),
        (status = 404, description = "No living node has that name", body = Problem, content_type = PROBLEM_TYPE),
        (status = 409, description = "No other node can take them", body = Problem, content_type = PROBLEM_TYPE),
        (status = 503, description = "Groups are still moving; ask again", body = Problem, content_type = PROBLEM_TYPE),
    ),
)]
pub async fn drain(State(service): State<Service>, Path(name): Path<String>) -> Result<Json<ClusterView>, Problem> {
    let nodes = service.node.cluster().nodes;
    let has_heir = nodes.iter().any(|node| node.name != name && node.is_alive && !node.is_draining);
    if !has_heir && nodes.iter().any(|node| node.name == name && node.is_alive) {
        let detail = format!("no other node can take the groups of {name:?}; start one first");
        return Err(Problem::new(StatusCode::CONFLICT, detail));
    }
    let Ok(drained) = tokio::time::timeout(DRAIN_PATIENCE, service.node.drain(&name)).await else {
        let detail = format!("groups are still moving off {name:?}; ask again to go on waiting");
        return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail));
    };
    drained?;
    Ok(Json((&service.node).into()))
}

/// Start to even out the groups among the nodes
#[utoipa::path(
    post, path = "/api/cluster/rebalance", tag = "Cluster",
    responses(
        (status = 202, body = ClusterView),
        (status = 503, description = "This node doesn't hear the cluster", body = Problem, content_type = PROBLEM_TYPE),
    ),
)]
pub async fn rebalance(State(service): State<Service>) -> Result<(StatusCode, Json<ClusterView>), Problem> {
    service.heard_cluster()?;
    service.node.rebalance();
    Ok((StatusCode::ACCEPTED, Json((&service.node).into())))
}

/// Raise the cluster's version to the latest that its nodes speak, after which none can be rolled back
#[utoipa::path(
    post, path = "/api/cluster/upgrade", tag = "Cluster",
    responses(
        (status = 200, body = UpgradeView),
        (status = 409, description = "The nodes that it names don't speak it", body = Problem, content_type = PROBLEM_TYPE),
        (status = 503, description = "This node doesn't hear the cluster", body = Problem, content_type = PROBLEM_TYPE),
    ),
)]
pub async fn upgrade(State(service): State<Service>) -> Result<Json<UpgradeView>, Problem> {
    let keyweir::ClusterUpgrade { from, to, .. } = service.node.upgrade_cluster().await?;
    if from != to {
        tracing::info!("an operator upgraded the cluster from version {from} to {to}");
    }
    Ok(Json(UpgradeView { from, to }))
}

/// Let a job's groups that have no living in-sync copy go on, and lose what only those copies had
#[utoipa::path(
    post, path = "/api/pipelines/{id}/accept-loss", tag = "Cluster",
    params(("id" = String, Path, description = "An id or a name")),
    responses(
        (status = 200, body = LossView),
        (status = 503, description = "This node doesn't hear the cluster", body = Problem, content_type = PROBLEM_TYPE),
    ),
)]
pub async fn accept_loss(
    State(service): State<Service>,
    role: Role,
    Path(id): Path<String>,
) -> Result<Json<LossView>, Problem> {
    let job = service.live_job(&id).await?;
    service.heard_cluster()?;
    let groups = service.node.accept_loss(&job).await?;
    role.did(format_args!("an operator accepted a loss of {groups} groups of job `{}`", job.name()));
    Ok(Json(LossView { groups }))
}

/// Restore the registry without the nodes that it waits for, which must never come back with their disks
#[utoipa::path(
    post, path = "/api/cluster/restore-registry", tag = "Cluster",
    responses(
        (status = 200, body = RestoredView),
        (status = 503, description = "It is still being checked; ask again", body = Problem, content_type = PROBLEM_TYPE),
    ),
)]
pub async fn restore_registry(State(service): State<Service>) -> Result<Json<RestoredView>, Problem> {
    let without = service.node.restore_registry().await?;
    if !without.is_empty() {
        tracing::warn!("an operator had the registry restored without {}", without.join(", "));
    }
    Ok(Json(RestoredView { without }))
}

impl Service {
    /// The cluster, unless this node can't tell who is alive.
    pub(super) fn heard_cluster(&self) -> Result<keyweir::ClusterStatus, Problem> {
        let detail = "this node has just started, or has lost its link to NATS; try again, or ask another";
        Some(self.node.cluster())
            .filter(|status| status.is_ready)
            .ok_or_else(|| Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail))
    }
}
