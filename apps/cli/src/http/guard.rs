//! Decides who may use the API.
//!
//! Without a token, only this machine can connect, but a browser on it can be told to by any site. Such a request
//! either names that site in `Origin` or, if the site's own name was pointed at loopback, in `Host`.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::access::{Role, Tokens};
use super::problem::Problem;

/// Refuses a request from another site, or without a token that allows it if there are any.
pub async fn guard(State(tokens): State<Arc<Tokens>>, mut request: Request, next: Next) -> Response {
    let mut response = match admit(&tokens, request.method(), request.uri().path(), request.headers()) {
        Ok(role) => {
            request.extensions_mut().insert(role);
            next.run(request).await
        }
        Err(problem) => problem.into_response(),
    };
    // Another site could otherwise frame Swagger UI, and have the user press its buttons.
    response.headers_mut().insert(header::X_FRAME_OPTIONS, HeaderValue::from_static("DENY"));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

fn admit(tokens: &Tokens, method: &Method, path: &str, headers: &HeaderMap) -> Result<Role, Problem> {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = text(header::HOST).unwrap_or_default();
    if tokens.0.is_empty() && !is_loopback(host) {
        let advice = "use localhost or 127.0.0.1, or give the node a token";
        return Err(Problem::new(StatusCode::FORBIDDEN, format!("the host `{host}` isn't this machine; {advice}")));
    }
    let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, site)| site.eq_ignore_ascii_case(host));
    if let Some(origin) = text(header::ORIGIN).filter(|origin| !is_own(origin)) {
        return Err(Problem::new(StatusCode::FORBIDDEN, format!("a page from `{origin}` may not use this node")));
    }
    if tokens.0.is_empty() || is_public(path) {
        return Ok(if tokens.0.is_empty() { Role::Local } else { Role::Read });
    }
    let (scheme, given) = text(header::AUTHORIZATION).and_then(|value| value.split_once(' ')).unwrap_or_default();
    let Some(role) = tokens.role_of(given.trim()).filter(|_| scheme.eq_ignore_ascii_case("bearer")) else {
        let detail = "this node needs its token, as `Authorization: Bearer TOKEN`";
        return Err(Problem::new(StatusCode::UNAUTHORIZED, detail));
    };
    role.check(method, path).map(|()| role)
}

/// Probes and browsers can't send a token, and these routes tell nothing of any job.
fn is_public(path: &str) -> bool {
    matches!(path, "/" | "/healthz" | "/readyz" | "/api-docs" | "/swagger-ui" | "/swagger-ui.html")
        || path.starts_with("/swagger-ui/")
        || path.starts_with("/page/")
}

fn is_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_no_other_site_can_own_are_loopback() {
        for host in ["localhost", "LOCALHOST:80", "127.0.0.1:8080", "127.8.9.1", "[::1]:8080"] {
            assert!(is_loopback(host), "{host}");
        }
        for host in ["", "site.test", "localhost.site.test", "127.0.0.1.site.test:80", "0.0.0.0", "[::]"] {
            assert!(!is_loopback(host), "{host}");
        }
    }
}
