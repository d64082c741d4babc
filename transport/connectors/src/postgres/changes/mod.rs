//! A table and then its changes, from a logical replication slot.
//!
//! The slot is made first, and the table is then read in one snapshot. A transaction from the slot is passed over if that
//! snapshot showed it, so none is missed or repeated. Whenever the slot can't go on from where the job is, the table is
//! read again, and the stage that keeps its rows passes on only what differs.

mod catalog;
mod cells;
mod pgoutput;
mod reader;
mod slot;

use async_trait::async_trait;
use keyweir_state::Value;

use self::catalog::TableInfo;
use self::reader::ChangeReader;
use self::slot::Slot;
use super::Database;
use super::session::{PostgresSession, TransactionMode};
use crate::message::MessageFormat;
use crate::{ConnectorError, Decode, Source, Split, SplitReader, SplitStatus};

/// Reads the rows of `table` and then each change to it, as events in Debezium's form, for `Stream::changes`.
///
/// It makes a replication slot and a publication that are both named `slot`, and removes them when its job is cancelled.
pub fn changes(
    database: impl Into<Database>,
    table: impl Into<String>,
    slot: impl Into<String>,
) -> PostgresChanges<Value> {
    let table = Followed { database: database.into(), table: table.into(), slot: slot.into() };
    PostgresChanges { table, format: MessageFormat::values() }
}

#[derive(Clone)]
struct Followed {
    database: Database,
    table: String,
    slot: String,
}

impl Followed {
    async fn connect(&self) -> Result<Slot, ConnectorError> {
        let subject = format!("the table {}", self.table);
        Slot::new(PostgresSession::open(&self.database, subject, TransactionMode::Write).await?, &self.slot)
    }
}

/// See [`changes`]. A record's position is its event's number, from 1.
pub struct PostgresChanges<T> {
    table: Followed,
    format: MessageFormat<T>,
}

impl<T> PostgresChanges<T> {
    /// Reads each event's JSON with `format`.
    pub fn format<U>(self, format: MessageFormat<U>) -> PostgresChanges<U> {
        PostgresChanges { table: self.table, format }
    }
}

#[async_trait]
impl<T: Send + 'static> Source for PostgresChanges<T> {
    type Event = T;

    fn describe(&self) -> String {
        format!("the changes of the table {}, as {}", self.table.table, self.format.describe())
    }

    fn is_finite(&self) -> bool {
        false
    }

    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError> {
        Ok(Vec::from_iter(known.is_empty().then(|| Split::new(0, &self.table.table))))
    }

    async fn verify(&self, known: &[SplitStatus]) -> Result<(), ConnectorError> {
        if !known.is_empty() {
            return Ok(());
        }
        let slot = self.table.connect().await?;
        slot.check_server().await?;
        slot.check_free(&TableInfo::find(&slot.session, &self.table.table).await?).await
    }

    async fn open(&self, _: &Split, cursor: Option<&[u8]>) -> Result<Box<dyn SplitReader<T>>, ConnectorError> {
        let slot = self.table.connect().await?;
        slot.hold().await?;
        Ok(Box::new(ChangeReader::open(slot, &self.table.table, self.format.clone(), cursor).await?))
    }

    async fn release(&self) -> Result<(), ConnectorError> {
        let advice = |error: ConnectorError| {
            let advice = format!(
                "if no job needs its slot, free the server's log with SELECT pg_drop_replication_slot('{}')",
                self.table.slot
            );
            error.clone().reworded(format!("{error}; {advice}"))
        };
        async { self.table.connect().await?.release().await }.await.map_err(advice)
    }

    fn restore(&self, _: &Split, records: &[u8]) -> Result<Box<dyn Decode<T>>, ConnectorError> {
        self.format.restore(records)
    }
}
