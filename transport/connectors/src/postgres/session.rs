//! One connection, on which every call has a time-out, and every error says what to do about it.
//!
//! After any error the session is dropped, which rolls back its transaction. No statement or setting outlives a
//! transaction, so a pooler may stand in between.

use std::error::Error;
use std::fmt::Display;
use std::time::Duration;

use bytes::BytesMut;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_postgres::error::DbError;
use tokio_postgres::types::{Format, FromSql, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Row};

use super::Database;
use crate::ConnectorError;
use crate::format::excerpt;
use crate::remote::with_causes;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Lets the server's own time-out, which also frees its locks, come before ours.
const GRACE: Duration = Duration::from_secs(2);

pub(super) struct PostgresSession {
    client: Client,
    /// Dropping it closes the socket, even if the server never answers.
    _connection: JoinSet<()>,
    /// What messages start with.
    subject: String,
    timeout: Duration,
    access: TransactionMode,
}

/// What a session's transactions may do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TransactionMode {
    Read,
    Write,
}

impl PostgresSession {
    pub async fn open(
        database: &Database,
        subject: impl Display,
        access: TransactionMode,
    ) -> Result<Self, ConnectorError> {
        let (config, tls) = database.client_settings()?;
        let subject = format!("{subject} at {database}");
        let connected = answer(&subject, access, CONNECT_TIMEOUT, config.connect(tls)).await;
        let (client, connection) = connected.map_err(|error| database.advise(error))?;
        let mut task = JoinSet::new();
        task.spawn(async move { drop(connection.await) });
        Ok(Self { client, _connection: task, subject, timeout: database.timeout, access })
    }

    /// Starts a transaction, in which values are spelt the same way whatever the server's settings are.
    pub async fn begin(&self) -> Result<(), ConnectorError> {
        let mode = if self.access == TransactionMode::Read { "READ ONLY" } else { "ISOLATION LEVEL READ COMMITTED" };
        let limit_ms = self.timeout.as_millis().clamp(1, i32::MAX as u128);
        self.run(&format!(
            "BEGIN {mode}; SET LOCAL statement_timeout = {limit_ms}; \
             SET LOCAL idle_in_transaction_session_timeout = {limit_ms}; \
             SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO'; SET LOCAL extra_float_digits = 3"
        ))
        .await
    }

    /// Runs statements that take no values.
    pub async fn run(&self, sql: &str) -> Result<(), ConnectorError> {
        answer(&self.subject, self.access, self.timeout.saturating_add(GRACE), self.client.batch_execute(sql)).await
    }

    /// Runs one statement. The server reads each of `values` as the type that its place calls for.
    pub async fn query(&self, sql: &str, values: &[&str]) -> Result<Vec<Row>, ConnectorError> {
        answer(&self.subject, self.access, self.timeout.saturating_add(GRACE), self.send(sql, values)).await
    }

    /// Runs a statement that writes `rows`. If the server refuses what they hold, this gives its message, and the
    /// transaction must be rolled back.
    pub async fn write(&self, sql: &str, rows: &str) -> Result<Option<ConnectorError>, ConnectorError> {
        // A value that doesn't fit; a constraint; a view's check; a limit, such as an index's; a trigger's exception.
        let is_about_rows = |error: &&DbError| {
            ["22", "23", "44", "54", "P0"].iter().any(|class| error.code().code().starts_with(class))
        };
        let call = async {
            let Err(error) = self.send(sql, &[rows]).await else { return Ok(None) };
            let refusal = error.as_db_error().filter(is_about_rows).map(|it| refusal(&self.subject, self.access, it));
            refusal.map(Some).ok_or(error)
        };
        answer(&self.subject, self.access, self.timeout.saturating_add(GRACE), call).await
    }

    async fn send(&self, sql: &str, values: &[&str]) -> Result<Vec<Row>, tokio_postgres::Error> {
        let values: Vec<_> = values.iter().copied().map(TextParameter).collect();
        let typed: Vec<_> = values.iter().map(|value| (value as &(dyn ToSql + Sync), Type::UNKNOWN)).collect();
        self.client.query_typed(sql, &typed).await
    }

    /// One column of a row.
    pub fn get<'a, T: FromSql<'a>>(&self, row: &'a Row, column: usize) -> Result<T, ConnectorError> {
        row.try_get(column).map_err(|error| ConnectorError::failed(self.about(with_causes(&error))))
    }

    /// A message that says where `problem` is.
    pub fn about(&self, problem: impl Display) -> String {
        format!("{}: {problem}", self.subject)
    }
}

async fn answer<T>(
    subject: &str,
    access: TransactionMode,
    limit: Duration,
    call: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T, ConnectorError> {
    match timeout(limit, call).await {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(error)) => Err(match error.as_db_error() {
            Some(error) => refusal(subject, access, error),
            None => ConnectorError::transient(format!("{subject}: {}", with_causes(&error))),
        }),
        Err(_) => Err(ConnectorError::transient(format!("{subject}: the server gave no answer in {limit:?}"))),
    }
}

fn refusal(subject: &str, access: TransactionMode, error: &DbError) -> ConnectorError {
    let parts = [Some(error.message()), error.detail(), error.hint()];
    let words: Vec<_> = parts.into_iter().flatten().map(|part| excerpt(part, 300)).collect();
    let (message, code) = (format!("{subject}: {}", words.join("; ")), error.code().code());
    match code.get(..2).unwrap_or_default() {
        // The query itself tries to write. For a sink, the same code means a standby.
        "25" if code == "25006" && access == TransactionMode::Read => ConnectorError::invalid(message),
        // The connection; a standby; a deadlock; resources; a shutdown or a time-out; I/O; a lock; a slot in use.
        "08" | "25" | "40" | "53" | "57" | "58" => ConnectorError::transient(message),
        "55" if code == "55P03" || code == "55006" => ConnectorError::transient(message),
        // Not supported; credentials; no such database or schema; syntax, names and rights.
        "0A" | "28" | "3D" | "3F" | "42" => ConnectorError::invalid(message),
        _ => ConnectorError::failed(message),
    }
}

/// A value of any type, as its text.
#[derive(Debug)]
struct TextParameter<'a>(&'a str);

impl ToSql for TextParameter<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        out.extend_from_slice(self.0.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}
