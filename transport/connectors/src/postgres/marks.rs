//! A writer's row in the table of marks: how far it has written, and whose turn it is.

use super::session::PostgresSession;
use crate::message::hexadecimal;
use crate::{ConnectorError, Takeover, stored};

/// Of two sinks that start at once, the second waits on this lock until the first has made the table.
const CREATION_LOCK: i64 = i64::from_be_bytes(*b"keyweir\0");

/// The right to write one share of a sink's results.
pub(super) struct WriteLock {
    /// The table of marks, as SQL.
    table: String,
    writer: String,
    /// Rises at each takeover, even within an epoch.
    number: String,
}

/// Starts a transaction that is on disk once it is committed, whatever the server's default. It bears the writer's name,
/// by which the next writer can find it.
async fn begin(session: &PostgresSession, writer: &str) -> Result<(), ConnectorError> {
    session.begin().await?;
    let sql = "SELECT set_config('application_name', 'keyweir ' || $1, true), CASE current_setting('synchronous_commit') \
               WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END";
    session.query(sql, &[writer]).await.map(drop)
}

/// Whether `table` is there. It is an error if it is neither there nor can be made.
pub(super) async fn exists(session: &PostgresSession, table: &str) -> Result<bool, ConnectorError> {
    let sql = "SELECT to_regclass($1) IS NOT NULL, \
               has_schema_privilege(coalesce((parse_ident($1))[cardinality(parse_ident($1)) - 1], current_schema), 'CREATE')";
    for row in session.query(sql, &[table]).await? {
        if session.get(&row, 0)? {
            return Ok(true);
        }
        if session.get::<Option<bool>>(&row, 1)? == Some(true) {
            return Ok(false);
        }
    }
    Err(ConnectorError::invalid(session.about(format!(
        "the user may not create {table}, which keeps the marks; allow that, or have its owner run: {}",
        definition(table)
    ))))
}

fn definition(table: &str) -> String {
    format!(
        "CREATE TABLE IF NOT EXISTS {table} (writer text PRIMARY KEY, epoch bigint NOT NULL, turn bigint NOT NULL, \
         writes bigint NOT NULL, marks bytea, changed_at timestamptz NOT NULL)"
    )
}

/// What the earlier writers left.
pub(super) struct Left {
    pub marks: Option<Vec<u8>>,
    /// How to go on if the marks are damaged.
    pub advice: String,
}

impl WriteLock {
    /// Fences every earlier writer, and then gives the marks that they left.
    pub async fn take(
        session: &PostgresSession,
        table: String,
        takeover: &Takeover,
    ) -> Result<(Self, Left), ConnectorError> {
        let (writer, epoch) = (takeover.id.as_str(), takeover.epoch.to_string());
        begin(session, writer).await?;
        if !exists(session, &table).await? {
            session.run(&format!("SELECT pg_advisory_xact_lock({CREATION_LOCK}); {}", definition(&table))).await?;
        }
        // A writer that vanished in mid-transaction holds its row's lock until the server notices, which can take hours.
        let sql = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = session_user \
             AND application_name = 'keyweir ' || $1 AND pid <> pg_backend_pid() \
             AND NOT EXISTS (SELECT FROM {table} WHERE writer = $1 AND epoch > $2)"
        );
        session.query(&sql, &[writer, &epoch]).await?;
        let sql = format!(
            "INSERT INTO {table} AS known (writer, epoch, turn, writes, changed_at) VALUES ($1, $2, 1, 0, now()) \
             ON CONFLICT (writer) DO UPDATE SET epoch = excluded.epoch, turn = known.turn + 1 \
             WHERE known.epoch <= excluded.epoch RETURNING turn::text, writes, marks"
        );
        let row = session.query(&sql, &[writer, &epoch]).await?.pop().ok_or_else(|| {
            ConnectorError::transient(format!(
                "{}; if none has, its row is wrong, so run: UPDATE {table} SET epoch = 0 WHERE writer = '{writer}'",
                fenced(session)
            ))
        })?;
        session.run("COMMIT").await?;
        let turn = Self { table, writer: writer.to_owned(), number: session.get(&row, 0)? };
        let committed = takeover.committed.as_deref().map(|bytes| stored::decode(bytes, "a count of transactions"));
        let left = turn.check(session, session.get(&row, 1)?, session.get(&row, 2)?, committed.unwrap_or(Ok(0))?)?;
        Ok((turn, left))
    }

    /// Compares how many transactions the database has `found` with how many the job has `committed`.
    fn check(
        &self,
        session: &PostgresSession,
        found: i64,
        marks: Option<Vec<u8>>,
        committed: i64,
    ) -> Result<Left, ConnectorError> {
        let Self { table, writer, .. } = self;
        // A database that was restored from a backup lacks results that the job no longer has either.
        if found < committed {
            return Err(ConnectorError::failed(session.about(format!(
                "the job has committed {committed} transactions, but the database has only {found}, so results are \
                 missing; start the job afresh, or go on without them after: \
                 UPDATE {table} SET writes = {committed} WHERE writer = '{writer}'"
            ))));
        }
        let cost = match found - committed {
            0 => "repeats no result".to_owned(),
            ahead => format!("may repeat the results of the last {ahead} of its {found} transactions"),
        };
        let advice = format!(
            "the job goes on from its own log, which {cost}, if it is resumed after: \
             UPDATE {table} SET marks = NULL, writes = {committed} WHERE writer = '{writer}'"
        );
        if marks.is_none() && found > committed {
            return Err(ConnectorError::failed(session.about(format!("its marks are gone from {table}; {advice}"))));
        }
        Ok(Left { marks, advice })
    }

    /// Starts a transaction with `marks` in it, unless another writer has taken over. Gives what the engine must keep.
    pub async fn begin(&self, session: &PostgresSession, marks: &[u8]) -> Result<Vec<u8>, ConnectorError> {
        begin(session, &self.writer).await?;
        let sql = format!(
            "UPDATE {} SET marks = $3, writes = writes + 1, changed_at = now() \
             WHERE writer = $1 AND turn = $2 RETURNING writes",
            self.table
        );
        let marks = hexadecimal("\\x", marks);
        let row =
            session.query(&sql, &[&self.writer, &self.number, &marks]).await?.pop().ok_or_else(|| fenced(session))?;
        Ok(stored::encode(&session.get::<i64>(&row, 0)?))
    }
}

fn fenced(session: &PostgresSession) -> ConnectorError {
    ConnectorError::transient(session.about("a newer writer of this job has taken over"))
}
