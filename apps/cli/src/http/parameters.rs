//! Refuses a query parameter that the API's description doesn't give its route: a misspelt `dry_run` must change nothing.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{Query, Request, State};
use axum::http::{Method, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::MethodRouter;
use utoipa::openapi::OpenApi;

use super::Service;
use super::problem::Problem;

type Known = Arc<HashMap<Method, Vec<String>>>;

pub(super) fn checked(description: &OpenApi, path: &str, route: MethodRouter<Service>) -> MethodRouter<Service> {
    let item = serde_json::to_value(description.paths.get_path_item(path)).unwrap_or_default();
    let names = |method: &str| {
        let parameters = item[method]["parameters"].as_array().into_iter().flatten();
        parameters.filter(|it| it["in"] == "query").filter_map(|it| it["name"].as_str().map(str::to_owned)).collect()
    };
    let methods = [(Method::GET, "get"), (Method::HEAD, "get"), (Method::POST, "post"), (Method::PUT, "put")];
    route.route_layer(from_fn_with_state(Known::new(methods.map(|(method, it)| (method, names(it))).into()), check))
}

async fn check(
    State(known): State<Known>,
    Query(given): Query<Vec<(String, String)>>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let known = known.get(request.method()).map_or(&[][..], Vec::as_slice);
    let Some((name, _)) = given.iter().find(|(name, _)| !known.contains(name)) else {
        return Ok(next.run(request).await);
    };
    let taken = if known.is_empty() { "none".to_owned() } else { format!("`{}`", known.join("`, `")) };
    Err(Problem::new(
        StatusCode::BAD_REQUEST,
        format!("{name:?} is not a parameter of this route, which takes {taken}"),
    ))
}

/// A query in which a name may come several times.
#[derive(serde::Deserialize)]
#[serde(transparent)]
pub(super) struct Parameters(Vec<(String, String)>);

impl Parameters {
    pub fn all(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    pub fn parsed<T: std::str::FromStr<Err: std::fmt::Display>>(
        &self,
        name: &'static str,
    ) -> Result<Option<T>, Problem> {
        let wrong = |text, cause| Problem::new(StatusCode::BAD_REQUEST, format!("`{name}` is {text:?}: {cause}"));
        self.all(name).last().map(|text| text.parse().map_err(|cause| wrong(text, cause))).transpose()
    }
}
