//! The node's tokens, and what the bearer of each may do.

use std::convert::Infallible;
use std::fmt::Display;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use keyweir::Job;
use subtle::ConstantTimeEq;

use super::problem::Problem;

/// Who made a request.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Role {
    /// Anyone on this machine, since the node has no token.
    Local,
    Admin,
    #[default]
    Read,
    Events,
}

/// With none, the node serves only its own machine.
#[derive(Default)]
pub struct Tokens(pub Vec<(Role, String)>);

impl Tokens {
    pub(super) fn role_of(&self, given: &str) -> Option<Role> {
        self.0.iter().find(|(_, token)| given.as_bytes().ct_eq(token.as_bytes()).into()).map(|(role, _)| *role)
    }
}

impl Role {
    fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Admin => "admin",
            Self::Read => "read",
            Self::Events => "events",
        }
    }

    fn forbid(self, limit: impl Display) -> Result<(), Problem> {
        Err(Problem::new(StatusCode::FORBIDDEN, format!("the {} token {limit}; use the node's --token", self.name())))
    }

    pub(super) fn check(self, method: &Method, path: &str) -> Result<(), Problem> {
        let is_for_events = matches!(path.split('/').collect::<Vec<_>>()[..], ["", "api", "pipelines", _, "events"]);
        match self {
            Self::Read if !matches!(*method, Method::GET | Method::HEAD) => self.forbid("may only read"),
            Self::Events if method != Method::POST || !is_for_events => self.forbid("may only post events"),
            _ => Ok(()),
        }
    }

    /// A login that is written in a job's file would let its reader do more than read.
    pub(super) fn check_may_see_file(self, job: &Job) -> Result<(), Problem> {
        if self == Self::Read && job.names_a_server() {
            return self.forbid(format_args!("may not see the file of job `{}`, which could hold a login", job.name()));
        }
        Ok(())
    }

    /// Logs a change that this role has made.
    pub(super) fn did(self, change: impl Display) {
        tracing::info!(role = %self.name(), "{}", change.to_string().replace(char::is_control, " "));
    }
}

impl<S: Sync> FromRequestParts<S> for Role {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(parts.extensions.get().copied().unwrap_or_default())
    }
}
