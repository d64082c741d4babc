//! Tables that change: from Debezium's events to the deletions and insertions that queries take.

use keyweir_behaviours::Change;
use keyweir_behaviours::query::{OP, TICK, TableEvent, table_rows};
use keyweir_state::{Row, Timestamp, Value};

use super::Stream;

/// The field that has a message's key.
pub(crate) const MESSAGE_KEY: &str = "_key";

impl Stream<Value> {
    /// Takes each event as one of Debezium's, and keeps the table's rows in a stage with this `name`. An update is then the
    /// deletion of the whole old row and the insertion of the new one, as [`Sql::changing_table`](crate::Sql::changing_table)
    /// needs. A row is known by the columns of `key`. With none, the event itself or its field `_key` must say.
    ///
    /// ```
    /// use keyweir::{Value, harness::run};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let row = |n: i64| keyweir::display::object([("id", 1.into()), ("n", n.into())]);
    /// let events = [5, 7].map(|n| keyweir::display::object([("op", "u".into()), ("after", row(n))]));
    /// let changes = run(events, |events| events.changes("orders", ["id"]).map(|it| (it.sign(), it.row().to_json())));
    /// let rows = [(1, r#"{"id":1,"n":5}"#), (-1, r#"{"id":1,"n":5}"#), (1, r#"{"id":1,"n":7}"#)];
    /// assert_eq!(changes.await?, rows.map(|(sign, row)| (sign, row.to_owned())));
    /// # Ok(()) }
    /// ```
    pub fn changes(self, name: &str, key: impl IntoIterator<Item = impl Into<String>>) -> Stream<Change<Value>> {
        let keyed = self.map(|event| (event.field(MESSAGE_KEY).cloned().unwrap_or_default(), event));
        keyed.table_changes(name, key.into_iter().map(Into::into).collect())
    }
}

impl Stream<(Value, Value)> {
    /// The same, of messages after their keys.
    pub(crate) fn table_changes(self, name: &str, key: Vec<String>) -> Stream<Change<Value>> {
        let events = self.try_map(move |(message_key, message)| TableEvent::of_debezium(&message, &message_key, &key));
        let changes = events.flat_map(|event| event).unkeyed().process(name, table_rows());
        changes
            .with_whole_updates(Change::is_deletion)
            .map(|change| change.map(|mut row: Row| std::mem::take(&mut row[0])))
    }
}

impl Stream<Change<Value>> {
    /// Each record, after the fields that say what happened to it, and when.
    pub(crate) fn logged(self) -> Stream<Value> {
        self.then(|change, emit, next| {
            let time = Some(emit.place.time).filter(|time| *time > Timestamp::MIN).unwrap_or(emit.packer.clock);
            let own = [
                (OP.into(), if change.is_deletion() { "delete" } else { "insert" }.into()),
                (TICK.into(), time.into()),
            ];
            let fields = if let Value::Object(fields) = change.into_row() { fields } else { Box::default() };
            let fields = fields.into_iter().filter(|(name, _)| name != OP && name != TICK);
            next(Value::Object(own.into_iter().chain(fields).collect()), emit);
        })
    }
}
