use std::fmt::Display;

/// A source or a sink could not do what was asked. The message says what happened, where, and what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ConnectorError {
    kind: ConnectorErrorKind,
    message: String,
}

/// What the engine does about a [`ConnectorError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConnectorErrorKind {
    /// It may pass. The engine backs off, opens the reader or writer again, and goes on from what is committed.
    Transient,
    /// The job stops. Running it again, once the cause is mended, resumes it.
    Failed,
    /// The job stops because a setting is wrong, or an input is missing or has changed.
    Invalid,
    /// Whoever read the results has gone, as when a pipe closes. The job stops quietly.
    Closed,
}

impl ConnectorError {
    /// See [`ConnectorErrorKind::Transient`].
    pub fn transient(message: impl Display) -> Self {
        Self { kind: ConnectorErrorKind::Transient, message: message.to_string() }
    }

    /// See [`ConnectorErrorKind::Failed`].
    pub fn failed(message: impl Display) -> Self {
        Self { kind: ConnectorErrorKind::Failed, message: message.to_string() }
    }

    /// See [`ConnectorErrorKind::Invalid`].
    pub fn invalid(message: impl Display) -> Self {
        Self { kind: ConnectorErrorKind::Invalid, message: message.to_string() }
    }

    /// See [`ConnectorErrorKind::Closed`].
    pub fn closed(message: impl Display) -> Self {
        Self { kind: ConnectorErrorKind::Closed, message: message.to_string() }
    }

    /// What the engine does about it.
    pub fn kind(&self) -> ConnectorErrorKind {
        self.kind
    }
}
