//! SQL over a program's streams.

use std::time::Duration;

use keyweir_behaviours::expression::RowLayout;
use keyweir_behaviours::{Change, display};
use keyweir_plan::operators::{QueryOperator, RecordTable, tables_with_times};
use keyweir_plan::{Emit, JobFileError};
use keyweir_state::{Row, Value};
use serde::Serialize;

use super::{Pipeline, Stream};

/// A query over streams of one pipeline. The manual's SQL page says what it may hold.
///
/// ```
/// use keyweir::{Sql, Value, harness::run};
///
/// #[derive(Clone, serde::Serialize)]
/// struct Bar { close: u32 }
///
/// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
/// let query = "SELECT avg(close) OVER (ORDER BY ts ROWS 1 PRECEDING) AS mean FROM bars";
/// let means = run([10, 20, 40].map(|close| Bar { close }), |bars| {
///     Sql::new("means", query).timed_table("bars", bars, "ts").rows().unwrap().map(|row: Value| row.to_json())
/// });
/// assert_eq!(means.await?, [r#"{"mean":10}"#, r#"{"mean":15}"#, r#"{"mean":30}"#]);
/// # Ok(()) }
/// ```
#[must_use = "a query does nothing until its rows are asked for"]
pub struct Sql {
    name: String,
    query: String,
    emit: Option<Emit>,
    expire: Option<Duration>,
    tables: Vec<RecordTable>,
    streams: Vec<Option<Stream<Value>>>,
}

impl Pipeline {
    /// A query over streams of this pipeline. It is [`Sql::new`].
    pub fn sql(&self, name: &str, query: &str) -> Sql {
        Sql::new(name, query)
    }
}

impl Sql {
    /// A query whose state is stored under `name`.
    pub fn new(name: &str, query: &str) -> Self {
        let (name, query) = (name.to_owned(), query.to_owned());
        Self { name, query, emit: None, expire: None, tables: Vec::new(), streams: Vec::new() }
    }

    /// The names of the tables that `query` reads, each with the column that it uses as that table's time. Unless the
    /// query `is_streamed`, what `OVER` or an as-of join goes by counts only if its name is a time's, such as `ts`.
    pub fn tables_of(query: &str, is_streamed: bool) -> Result<Vec<(String, Option<String>)>, JobFileError> {
        tables_with_times(query, is_streamed)
    }

    /// Makes a table of events that have named fields. A finite stream with no event time is a reference table.
    pub fn table<T: Serialize + Send + 'static>(self, name: &str, events: Stream<T>) -> Self {
        self.records(name, events.map(|event| display::to_value(&event)), None)
    }

    /// The same, with each event's time as the column `time`, in place of any field of that name.
    pub fn timed_table<T: Serialize + Send + 'static>(self, name: &str, events: Stream<T>, time: &str) -> Self {
        let column = time.to_owned();
        let records = events.map_with_time(move |event, time| {
            let Value::Object(fields) = display::to_value(&event) else { return Value::Null };
            let mut fields = fields.into_vec();
            match fields.iter_mut().find(|(name, _)| *name == column) {
                Some((_, own)) => *own = time.into(),
                None => fields.push((column.as_str().into(), time.into())),
            }
            Value::Object(fields.into())
        });
        self.records(name, records, Some(time))
    }

    /// Makes a table whose rows may be deleted, as those of [`Stream::changes`] are.
    pub fn changing_table(self, name: &str, changes: Stream<Change<Value>>) -> Self {
        let mut query = self.records(name, changes.logged(), None);
        query.tables.last_mut().into_iter().for_each(|table| table.has_changes = true);
        query
    }

    pub(super) fn records(mut self, name: &str, records: Stream<Value>, time: Option<&str>) -> Self {
        self.tables.push(RecordTable {
            name: name.to_owned(),
            time: time.map(str::to_owned),
            is_timed: records.taps.iter().any(|tap| tap.is_timed),
            is_endless: records.taps.iter().any(|tap| tap.is_endless),
            has_changes: false,
        });
        self.streams.push(Some(records));
        self
    }

    /// Which versions of an updating answer are given. Each change is a row with `_op` and `_time`.
    pub fn emit(self, emit: Emit) -> Self {
        Self { emit: Some(emit), ..self }
    }

    /// Forgets the keys that have been quiet for so much event time, in state that nothing else bounds.
    pub fn expire(self, quiet: Duration) -> Self {
        Self { expire: Some(quiet), ..self }
    }

    /// The answer's rows, each an object. An error shows the mistake in the query.
    pub fn rows(mut self) -> Result<Stream<Value>, JobFileError> {
        let (query, read) = QueryOperator::of_program(&self.name, &self.query, (self.emit, self.expire), &self.tables)?;
        let (whole, layout) = (RowLayout::open([RowLayout::WHOLE]), query.layout().clone());
        let table = |index: usize| {
            let records = self.streams[index].take().expect("each table is listed once");
            (records.map(|record| Row::from_iter([record])), &whole)
        };
        let rows = super::steps::answer(&query, read.into_iter().map(table).collect());
        Ok(rows.expect("each step was bound as it was planned").map(move |row| layout.record(row)))
    }
}
