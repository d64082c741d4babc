use std::fmt::Display;
use std::time::Duration;

/// A source or a sink could not do what was asked. The message says what happened, where, and what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ConnectorError {
    kind: ConnectorErrorKind,
    message: String,
    least_wait: Duration,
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
    fn new(kind: ConnectorErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), least_wait: Duration::ZERO }
    }

    /// See [`ConnectorErrorKind::Transient`].
    pub fn transient(message: impl Display) -> Self {
        Self::new(ConnectorErrorKind::Transient, message)
    }

    /// See [`ConnectorErrorKind::Failed`].
    pub fn failed(message: impl Display) -> Self {
        Self::new(ConnectorErrorKind::Failed, message)
    }

    /// See [`ConnectorErrorKind::Invalid`].
    pub fn invalid(message: impl Display) -> Self {
        Self::new(ConnectorErrorKind::Invalid, message)
    }

    /// See [`ConnectorErrorKind::Closed`].
    pub fn closed(message: impl Display) -> Self {
        Self::new(ConnectorErrorKind::Closed, message)
    }

    /// Has the engine wait at least this long before it tries again, as when a server asks for that.
    pub fn retry_after(self, wait: Duration) -> Self {
        Self { least_wait: wait, ..self }
    }

    /// The same error in other words.
    pub fn reworded(self, message: impl Display) -> Self {
        Self { message: message.to_string(), ..self }
    }

    /// What [`ConnectorError::retry_after`] was given, or zero.
    pub fn least_wait(&self) -> Duration {
        self.least_wait
    }

    /// What the engine does about it.
    pub fn kind(&self) -> ConnectorErrorKind {
        self.kind
    }
}
