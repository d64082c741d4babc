//! The sink that writes results as rows, in one transaction with the marks that say how far they reach.

use std::borrow::Cow;
use std::collections::BTreeMap;

use async_trait::async_trait;
use serde::Serialize;
use serde_json::value::RawValue;

use super::Database;
use super::marks::{self, WriteLock};
use super::session::{PostgresSession, TransactionMode};
use super::table::{PostgresTable, check_logged, qualified};
use crate::format::{Encoding, Syntax, excerpt, quote};
use crate::{ConnectorError, Guarantee, Opened, Output, Sink, SinkWriter, Takeover};

/// Comes before the JSON of a row that is deleted.
const DELETION: u8 = b'-';

/// Inserts each result into `table`, or `schema.table`, exactly once. A result's fields go to the columns of the same
/// names, and the other columns get their defaults.
pub fn sink(database: impl Into<Database>, table: impl Into<String>) -> PostgresSink {
    PostgresSink {
        database: database.into(),
        table: table.into(),
        key: Vec::new(),
        fields: Vec::new(),
        marks_table: None,
        skips_refused: false,
        encoding: Encoding::new(Syntax::JsonLines),
    }
}

/// A sink of any serde type that has named fields, made by [`sink()`].
#[derive(Clone, Debug)]
#[must_use]
pub struct PostgresSink {
    database: Database,
    table: String,
    key: Vec<String>,
    fields: Vec<String>,
    marks_table: Option<String>,
    skips_refused: bool,
    encoding: Encoding,
}

impl PostgresSink {
    /// Updates the row that has a result's values in the columns `key`, if there is one. They need a unique index.
    pub fn upsert(self, key: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { key: key.into_iter().map(Into::into).collect(), ..self }
    }

    /// Says which fields results have, so that a missing column is found before the job starts.
    pub fn fields(self, fields: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { fields: fields.into_iter().map(Into::into).collect(), ..self }
    }

    /// Keeps the marks in this table, and not in `keyweir_marks` beside the results. It is made if it is missing.
    pub fn marks_table(self, table: impl Into<String>) -> Self {
        Self { marks_table: Some(table.into()), ..self }
    }

    /// Goes on, with a warning, past a result that doesn't fit its columns or breaks a constraint. That result is lost.
    pub fn skip_refused(self) -> Self {
        Self { skips_refused: true, ..self }
    }

    /// Writes times as milliseconds since 1970, for columns of numbers.
    pub fn unix_ms(self) -> Self {
        Self { encoding: self.encoding.unix_ms(), ..self }
    }

    /// A session, the table, and the name of the table of marks.
    async fn connect(&self) -> Result<(PostgresSession, PostgresTable, String), ConnectorError> {
        let session =
            PostgresSession::open(&self.database, format!("the table {}", quote(&self.table)), TransactionMode::Write)
                .await?;
        let table = PostgresTable::find(&session, &self.table, &self.key).await?;
        let marks = self.marks_table.as_deref().map_or_else(|| format!("{}.keyweir_marks", table.schema), qualified);
        check_logged(&session, &marks).await?;
        Ok((session, table, marks))
    }

    /// Says why no table could take this result.
    fn check_row(&self, json: &[u8]) -> Result<(), String> {
        let fields = fields_of(json)?;
        if let Some(column) = self.key.iter().find(|column| fields.get(*column).is_none_or(|it| it.get() == "null")) {
            return Err(format!("the key {} is missing", quote(column)));
        }
        let is_escape = |at: usize| json[..at].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 0;
        if memchr::memmem::find_iter(json, "\\u0000").any(is_escape) {
            return Err("it has the character NUL, which PostgreSQL's text can't hold".to_owned());
        }
        Ok(())
    }
}

fn fields_of(json: &[u8]) -> Result<BTreeMap<String, &RawValue>, String> {
    let fields = serde_json::from_slice(json).ok().filter(|fields: &BTreeMap<_, _>| !fields.is_empty());
    fields.ok_or_else(|| "it has no named fields to put in columns".to_owned())
}

#[async_trait]
impl<T: Serialize> Sink<T> for PostgresSink {
    /// The address is left out, so that a database can move. Its table of marks shows whether it is the same one.
    fn describe(&self) -> String {
        let how =
            if self.key.is_empty() { "inserts".to_owned() } else { format!("upserts by {}", self.key.join(", ")) };
        let marks = self.marks_table.as_ref().map_or(String::new(), |table| format!(", marks in {table}"));
        format!("{how} into the table {}{marks}, from {}", self.table, self.encoding.describe())
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn encode(&self, result: &T, out: &mut Vec<u8>) -> Result<(), String> {
        let start = out.len();
        self.encoding.encode_message(result, out)?;
        self.check_row(&out[start..]).inspect_err(|_| out.truncate(start))
    }

    fn encode_deletion(&self, result: &T, out: &mut Vec<u8>) -> Result<(), String> {
        let mut row = vec![DELETION];
        self.encode(result, &mut row).map(|()| out.extend(row))
    }

    async fn verify(&self, _: Option<&[u8]>) -> Result<(), ConnectorError> {
        let (session, table, marks) = self.connect().await?;
        table.check(&session, &self.fields).await?;
        marks::exists(&session, &marks).await.map(drop)
    }

    async fn open(&self, takeover: Takeover) -> Result<Opened, ConnectorError> {
        let (session, table, marks) = self.connect().await?;
        let (turn, left) = WriteLock::take(&session, marks, &takeover).await?;
        Ok(Opened::with_marks(Writer { sink: self.clone(), session, table, turn }, left.marks)
            .advice_on_bad_marks(left.advice))
    }
}

struct Writer {
    sink: PostgresSink,
    session: PostgresSession,
    table: PostgresTable,
    turn: WriteLock,
}

/// Consecutive results that have the same fields, which one statement writes.
struct Statement<'a> {
    /// Deletions need none but the key's.
    fields: Option<Vec<String>>,
    rows: Vec<Cow<'a, str>>,
}

fn runs<'a>(results: &[Output<'a>]) -> Result<Vec<Statement<'a>>, String> {
    let mut runs: Vec<Statement<'_>> = Vec::new();
    for result in results {
        let (fields, row) = match result.bytes {
            [DELETION, json @ ..] => (None, String::from_utf8_lossy(json)),
            json => (Some(fields_of(json)?.into_keys().collect()), String::from_utf8_lossy(json)),
        };
        match runs.last_mut().filter(|run| run.fields == fields) {
            Some(run) => run.rows.push(row),
            None => runs.push(Statement { fields, rows: vec![row] }),
        }
    }
    Ok(runs)
}

async fn write_all(session: &PostgresSession, statement: &str, rows: &[Cow<'_, str>]) -> Result<(), ConnectorError> {
    let Some(refusal) = session.write(statement, &format!("[{}]", rows.join(","))).await? else { return Ok(()) };
    Err(ConnectorError::failed(format!("{refusal}; alter the table, or set `skip_refused` to go on without that row")))
}

/// Halves the rows that the server refuses until one is to blame, and leaves that out.
async fn write_those_that_fit(
    session: &PostgresSession,
    statement: &str,
    rows: &[Cow<'_, str>],
) -> Result<(), ConnectorError> {
    session.run("SET CONSTRAINTS ALL IMMEDIATE").await?;
    let mut parts = vec![rows];
    while let Some(part) = parts.pop() {
        session.run("SAVEPOINT part").await?;
        if let Some(refusal) = session.write(statement, &format!("[{}]", part.join(","))).await? {
            session.run("ROLLBACK TO part").await?;
            match part.split_at(part.len() / 2) {
                ([], [row]) => tracing::warn!("the result {} is skipped: {refusal}", excerpt(row, 300)),
                (first, second) => parts.extend([second, first]),
            }
        }
        session.run("RELEASE part").await?;
    }
    Ok(())
}

#[async_trait]
impl SinkWriter for Writer {
    async fn write(&mut self, results: &[Output<'_>], marks: &[u8]) -> Result<Vec<u8>, ConnectorError> {
        let Self { sink, session, table, turn } = self;
        let runs = runs(results).map_err(|cause| ConnectorError::failed(session.about(cause)))?;
        let committed = turn.begin(session, marks).await?;
        for Statement { fields, rows } in runs {
            // The column may have been added since the writer started.
            if table.statement(session, fields.as_ref().unwrap_or(&sink.key)).is_err() {
                *table = PostgresTable::find(session, &sink.table, &sink.key).await?;
            }
            let statement = match fields {
                Some(fields) => table.statement(session, &fields)?,
                None => table.deletion(session)?,
            };
            match sink.skips_refused {
                true => write_those_that_fit(session, &statement, &rows).await?,
                false => write_all(session, &statement, &rows).await?,
            }
        }
        session.run("COMMIT").await?;
        Ok(committed)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_result_that_no_table_could_take_is_rejected() {
        let encode = |result: Value| {
            let mut out = Vec::new();
            let encoded = sink("postgres://db/shop", "t").upsert(["id"]).encode(&result, &mut out);
            assert_eq!(out.is_empty(), encoded.is_err());
            encoded.err().unwrap_or_default()
        };
        assert_eq!(encode(json!({"id": 1, "path": "c:\\u0000"})), "");
        assert!(encode(json!({"id": 1, "path": "c:\\\0"})).contains("NUL"));
        assert!(encode(json!({"id": null})).contains("`id` is missing"));
        assert!(encode(json!({"other": 1})).contains("`id` is missing"));
        assert!(encode(json!([1])).contains("no named fields"));
    }
}
