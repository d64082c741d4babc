//! Errors as `application/problem+json` (RFC 9457).

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use keyweir::ErrorKind;
use serde::Serialize;
use utoipa::ToSchema;

pub const PROBLEM_TYPE: &str = "application/problem+json";

/// What went wrong with a request.
#[derive(Debug, Serialize, ToSchema)]
pub struct Problem {
    /// The name of the status.
    title: &'static str,
    /// The HTTP status.
    status: u16,
    /// What happened, and what to do.
    detail: String,
    /// Where a query is wrong.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    mistakes: Vec<MarkedMistake>,
}

/// A line of the text that was sent, and which of its characters are at fault.
#[derive(Debug, Serialize, ToSchema)]
pub struct MarkedMistake {
    pub excerpt: String,
    pub start: usize,
    pub end: usize,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl ToString) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self { title, status: status.as_u16(), detail: detail.to_string(), mistakes: Vec::new() }
    }

    pub fn marking(self, mistakes: Vec<MarkedMistake>) -> Self {
        Self { mistakes, ..self }
    }

    pub fn internal(cause: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, cause)
    }
}

impl From<keyweir::Error> for Problem {
    fn from(error: keyweir::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Conflict => StatusCode::CONFLICT,
            ErrorKind::Busy => StatusCode::TOO_MANY_REQUESTS,
            // Another node may do what this one no longer can.
            ErrorKind::Unavailable | ErrorKind::Stopped | ErrorKind::State => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, [(header::CONTENT_TYPE, PROBLEM_TYPE)], axum::Json(self)).into_response();
        let (name, value) = match status {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => (header::RETRY_AFTER, "1"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}

/// Gives the errors that the framework makes by itself, such as for a wrong method or query, the same form as ours.
pub async fn reshape(response: Response) -> Response {
    let status = response.status();
    let is_problem = response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == PROBLEM_TYPE);
    if status.as_u16() < 400 || is_problem {
        return response;
    }
    let (parts, body) = response.into_parts();
    let text = axum::body::to_bytes(body, 64 << 10).await.unwrap_or_default();
    let detail = match status {
        _ if !text.is_empty() => String::from_utf8_lossy(&text).into_owned(),
        StatusCode::METHOD_NOT_ALLOWED => "this route doesn't take that method; see /api-docs".to_owned(),
        _ => "there is no such route; see /api-docs".to_owned(),
    };
    let mut response = Problem::new(status, detail).into_response();
    response.headers_mut().extend(parts.headers.get(header::ALLOW).map(|allow| (header::ALLOW, allow.clone())));
    response
}
