//! A node's HTTP API.

mod body;
mod cluster;
mod guard;
mod health;
mod jobs;
pub mod keys;
mod lookup;
mod page;
mod plans;
pub mod problem;
pub mod rejects;
mod server;
mod tables;
pub mod views;

use std::sync::Arc;

use axum::response::Redirect;
use axum::routing::{get, post};
use axum::{Router, middleware};
use keyweir::Node;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa_swagger_ui::{Config, SwaggerUi};

pub use health::alive;
pub use server::serve;

use crate::recorder::Metrics;

/// What every route may use.
#[derive(Clone)]
struct Service {
    node: Node,
    metrics: Metrics,
    bodies: body::Budget,
}

#[derive(OpenApi)]
#[openapi(
    info(title = "Keyweir", description = "Any node answers for the whole cluster. 429 and 503 mean: try again."),
    paths(
        jobs::list, jobs::submit, jobs::show, jobs::update, jobs::cancel, jobs::suspend, jobs::resume, jobs::send,
        jobs::snapshot, plans::show, keys::state, keys::history, rejects::page,
        tables::page, tables::row,
        cluster::status, cluster::groups, cluster::drain, cluster::rebalance, cluster::accept_loss,
        cluster::restore_registry, cluster::upgrade,
        health::metrics, health::alive, health::ready,
    ),
    components(schemas(problem::Problem)),
    security((), ("token" = [])),
)]
struct Description;

/// Adds the web page to `routes`, and puts it all behind the guard.
pub fn site(routes: Router, token: Option<String>) -> Router {
    routes
        .merge(page::routes())
        .layer(middleware::from_fn_with_state(token.map(Arc::from), guard::guard))
        .layer(middleware::map_response(problem::reshape))
}

/// A node's API, for [`site`].
pub fn routes(node: Node, metrics: Metrics) -> Router {
    let mut description = Description::openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    description.components.get_or_insert_default().add_security_scheme("token", bearer);
    // By default the page would send the description's address to an outside validator.
    let page = Config::from("/api-docs").validator_url("none");
    Router::new()
        .route("/api/pipelines", get(jobs::list).post(jobs::submit))
        .route("/api/pipelines/{id}", get(jobs::show).put(jobs::update).delete(jobs::cancel))
        .route("/api/pipelines/{id}/suspend", post(jobs::suspend))
        .route("/api/pipelines/{id}/resume", post(jobs::resume))
        .route("/api/pipelines/{id}/snapshot", post(jobs::snapshot))
        .route("/api/pipelines/{id}/plan", get(plans::show))
        .route("/api/pipelines/{id}/state", get(keys::state))
        .route("/api/pipelines/{id}/history", get(keys::history))
        .route("/api/pipelines/{id}/rejects", get(rejects::page))
        .route("/api/pipelines/{id}/events", post(jobs::send))
        .route("/api/pipelines/{id}/groups", get(cluster::groups))
        .route("/api/pipelines/{id}/accept-loss", post(cluster::accept_loss))
        .route("/api/tables/{name}", get(tables::page))
        .route("/api/tables/{name}/", get(tables::row_of_empty_key))
        .route("/api/tables/{name}/{*key}", get(tables::row))
        .route("/api/cluster", get(cluster::status))
        .route("/api/cluster/nodes/{name}/drain", post(cluster::drain))
        .route("/api/cluster/rebalance", post(cluster::rebalance))
        .route("/api/cluster/restore-registry", post(cluster::restore_registry))
        .route("/api/cluster/upgrade", post(cluster::upgrade))
        .route("/metrics", get(health::metrics))
        .route("/healthz", get(health::alive))
        .route("/readyz", get(health::ready))
        .route("/swagger-ui.html", get(Redirect::temporary("/swagger-ui/index.html")))
        .merge(SwaggerUi::new("/swagger-ui").url("/api-docs", description).config(page))
        .with_state(Service { node, metrics, bodies: body::Budget::default() })
}
