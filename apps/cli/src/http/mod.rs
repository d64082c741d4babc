//! A node's HTTP API.

mod access;
mod backups;
mod body;
pub mod changes;
mod cluster;
mod guard;
mod health;
mod jobs;
pub mod keys;
mod lookup;
mod page;
mod parameters;
mod plans;
mod preview;
pub mod problem;
pub mod rejects;
mod server;
mod tables;
pub mod views;

use std::path::PathBuf;
use std::sync::Arc;

use axum::response::Redirect;
use axum::routing::{get, post};
use axum::{Router, middleware};
use keyweir::Node;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa_swagger_ui::SwaggerUi;

pub use access::{Role, Tokens};
pub use backups::BACKUP_TYPE;
pub use health::alive;
pub use server::{Identity, serve};

use crate::recorder::Metrics;

/// What every route may use.
#[derive(Clone)]
struct Service {
    node: Node,
    metrics: Metrics,
    bodies: body::Budget,
    previews: preview::Places,
    /// Where a backup is kept while it is imported.
    scratch: PathBuf,
}

#[derive(OpenApi)]
#[openapi(
    info(title = "Keyweir", description = "Any node answers for the whole cluster. 429 and 503 mean: try again."),
    paths(
        jobs::list, jobs::submit, jobs::show, jobs::cancel, jobs::suspend, jobs::resume, jobs::send,
        jobs::snapshot, plans::show, keys::state, keys::history, rejects::page,
        changes::update, changes::file, backups::export, backups::import, preview::run,
        tables::page, tables::row, tables::changes,
        cluster::status, cluster::groups, cluster::drain, cluster::rebalance, cluster::accept_loss,
        cluster::restore_registry, cluster::upgrade,
        health::metrics, health::alive, health::ready,
    ),
    components(schemas(problem::Problem)),
    security((), ("token" = [])),
)]
struct Description;

/// Adds the web page to `routes`, and puts it all behind the guard.
pub fn site(routes: Router, tokens: Tokens) -> Router {
    routes
        .merge(page::routes())
        .layer(middleware::from_fn_with_state(Arc::new(tokens), guard::guard))
        .layer(middleware::map_response(problem::reshape))
}

/// A node's API, for [`site`].
pub fn routes(node: Node, metrics: Metrics, scratch: PathBuf) -> Router {
    let mut description = Description::openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    description.components.get_or_insert_default().add_security_scheme("token", bearer);
    let routes = [
        ("/api/pipelines", get(jobs::list).post(jobs::submit)),
        ("/api/pipelines/{id}", get(jobs::show).put(changes::update).delete(jobs::cancel)),
        ("/api/pipelines/{id}/suspend", post(jobs::suspend)),
        ("/api/pipelines/{id}/resume", post(jobs::resume)),
        ("/api/pipelines/{id}/snapshot", post(jobs::snapshot)),
        ("/api/pipelines/{id}/plan", get(plans::show)),
        ("/api/pipelines/{id}/state", get(keys::state)),
        ("/api/pipelines/{id}/history", get(keys::history)),
        ("/api/pipelines/{id}/rejects", get(rejects::page)),
        ("/api/pipelines/{id}/events", post(jobs::send)),
        ("/api/pipelines/{id}/groups", get(cluster::groups)),
        ("/api/pipelines/{id}/accept-loss", post(cluster::accept_loss)),
        ("/api/pipelines/{id}/file", get(changes::file)),
        ("/api/pipelines/{id}/export", get(backups::export)),
        ("/api/import", post(backups::import)),
        ("/api/preview", post(preview::run)),
        ("/api/tables/{name}/changes", get(tables::changes)),
        ("/api/tables/{name}", get(tables::page)),
        ("/api/tables/{name}/", get(tables::row_of_empty_key)),
        ("/api/tables/{name}/{*key}", get(tables::row)),
        ("/api/cluster", get(cluster::status)),
        ("/api/cluster/nodes/{name}/drain", post(cluster::drain)),
        ("/api/cluster/rebalance", post(cluster::rebalance)),
        ("/api/cluster/restore-registry", post(cluster::restore_registry)),
        ("/api/cluster/upgrade", post(cluster::upgrade)),
        ("/metrics", get(health::metrics)),
        ("/healthz", get(health::alive)),
        ("/readyz", get(health::ready)),
    ];
    let add = |router: Router<_>, (path, route)| router.route(path, parameters::checked(&description, path, route));
    routes
        .into_iter()
        .fold(Router::new(), add)
        .route("/swagger-ui.html", get(Redirect::temporary("/swagger-ui/index.html")))
        .route("/swagger-ui/swagger-initializer.js", get(Redirect::temporary("/page/src/swagger.js")))
        .merge(SwaggerUi::new("/swagger-ui").url("/api-docs", description))
        .with_state(Service { node, metrics, bodies: Default::default(), previews: Default::default(), scratch })
}
