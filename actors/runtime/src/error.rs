use std::fmt::Display;
use std::time::Duration;

use keyweir_connectors::{ConnectorError, ConnectorErrorKind};
use serde::{Deserialize, Serialize};

/// Why a node or a job could not do what was asked. The message says what happened, where, and what to do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// How long a connector asked to be left alone.
    #[serde(skip)]
    pub(crate) least_wait: Duration,
}

/// The family of an [`Error`].
// Failed jobs store this by its order, so new kinds go last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The pipeline, a setting or a request is wrong, or an input is missing or has changed.
    Invalid,
    /// It differs from what is stored under the same name.
    Conflict,
    /// The state folder is in use, damaged, full or from a newer version.
    State,
    /// The job failed. Submitting or resuming it again goes on from where it was.
    Failed,
    /// Whoever read the results has gone, as when a pipe closes.
    Closed,
    /// The node was stopped, or the job was cancelled.
    Stopped,
    /// There is no such job, table or node.
    NotFound,
    /// A node or the registry that is needed doesn't answer. Try again.
    Unavailable,
    /// The job has more input waiting than it may hold. Try again.
    Busy,
    /// A member of a cluster found its store damaged, and stopped. When it is opened again, it gets its groups from the
    /// other copies, if there are any.
    Damaged,
}

impl Error {
    /// An error of this family.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), least_wait: Duration::ZERO }
    }

    /// One of kind `Invalid`.
    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// One of kind `Unavailable`.
    pub fn unavailable(message: impl Display) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// The error of a node that was stopped.
    pub fn stopped() -> Self {
        Self::new(ErrorKind::Stopped, "the node was stopped")
    }

    /// Its family.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<ConnectorError> for Error {
    fn from(error: ConnectorError) -> Self {
        let kind = match error.kind() {
            ConnectorErrorKind::Transient => ErrorKind::Unavailable,
            ConnectorErrorKind::Invalid => ErrorKind::Invalid,
            ConnectorErrorKind::Closed => ErrorKind::Closed,
            _ => ErrorKind::Failed,
        };
        let least_wait = if kind == ErrorKind::Unavailable { error.least_wait() } else { Duration::ZERO };
        Self { least_wait, ..Self::new(kind, error) }
    }
}
