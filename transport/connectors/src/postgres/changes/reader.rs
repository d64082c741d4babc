//! Makes logged chunks of a table's rows, and then of its changes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use keyweir_state::{Value, object};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};
use tokio_postgres::Row;

use super::catalog::TableInfo;
use super::pgoutput::{self, Cell, Output};
use super::slot::{Slot, Snapshot};
use crate::message::{MessageFormat, Messages};
use crate::postgres::pager::PAGE_BYTES;
use crate::{ConnectorError, ConnectorErrorKind, Read, SplitReader, stored};

/// The slot is looked at this often, or less if a look takes longer than that.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// While only other tables change, the slot is moved on this often.
const QUIET_INTERVAL: Duration = Duration::from_secs(1);
/// A look ends with the transaction that takes it past so many messages. They wait in the server, not here.
const LOOK_MESSAGES: usize = 100_000;

#[derive(Default, Serialize, Deserialize)]
struct Cursor {
    /// How many events there have been.
    count: u64,
    /// It is absent until the table has been read whole.
    stream: Option<Stream>,
}

/// How far the slot has been read.
#[derive(Clone, Serialize, Deserialize)]
struct Stream {
    /// Every transaction that commits before this has been taken.
    lsn: u64,
    /// Where the next one commits, and how many of its changes have been taken, if any have.
    partial: Option<(u64, u64)>,
    /// It is kept while the slot may have a transaction that it showed.
    snapshot: Option<Snapshot>,
    fingerprint: u32,
}

enum Phase {
    /// The table is being read. The slot will be read from here.
    Copying(Stream),
    Resting {
        until: Instant,
    },
    Looking(Look),
}

/// One call for the slot's changes.
struct Look {
    started_at: Instant,
    up_to: u64,
    messages: usize,
    /// Of the table's columns, as its changes have them.
    names: Vec<String>,
    /// The transaction in hand: where it commits, how many changes it has had, and how many of them are passed over.
    transaction: (u64, u64, u64),
}

pub(super) struct ChangeReader<T> {
    slot: Slot,
    table_name: String,
    table: TableInfo,
    format: MessageFormat<T>,
    cursor: Cursor,
    phase: Phase,
    events: Vec<Value>,
    /// About how many rows make a chunk.
    fitting_rows: usize,
    /// The position in the last chunk, and when that was made.
    given: (u64, Instant),
    /// The position that is committed on every copy, and the one that the slot has been told.
    committed: Arc<AtomicU64>,
    advanced: u64,
}

fn marker(op: &str) -> Value {
    object([("op", op.into())])
}

impl<T: Send + 'static> ChangeReader<T> {
    pub async fn open(
        slot: Slot,
        name: &str,
        format: MessageFormat<T>,
        cursor: Option<&[u8]>,
    ) -> Result<Self, ConnectorError> {
        let cursor: Cursor =
            cursor.map(|it| stored::decode(it, "a place in a table's changes")).transpose()?.unwrap_or_default();
        let (table, lsn, now) = (
            TableInfo::find(&slot.session, name).await?,
            cursor.stream.as_ref().map_or(0, |it| it.lsn),
            Instant::now(),
        );
        let mut reader = Self {
            slot,
            table_name: name.to_owned(),
            table,
            format,
            cursor,
            phase: Phase::Resting { until: now },
            events: Vec::new(),
            fitting_rows: 16,
            given: (lsn, now),
            committed: Arc::new(lsn.into()),
            advanced: 0,
        };
        if reader.obstacle().await?.is_some() {
            reader.start_copying().await?;
        }
        Ok(reader)
    }

    /// Why the slot can't give all that the job lacks, if it can't.
    async fn obstacle(&self) -> Result<Option<&'static str>, ConnectorError> {
        Ok(match &self.cursor.stream {
            None => Some("it has not been read whole"),
            Some(stream) if stream.fingerprint != self.table.fingerprint => {
                Some("its columns or its partitions have changed")
            }
            Some(stream) => {
                let has_all =
                    self.slot.has_all_from(stream.lsn, &self.table).await? && stream.lsn <= self.slot.flushed().await?;
                (!has_all).then_some(
                    "its slot is gone, or was moved on by something else (each job needs a `slot` of its own)",
                )
            }
        })
    }

    /// The next reader starts afresh. This one doesn't, since its job may have been cancelled, and have removed the slot.
    async fn check(&self) -> Result<(), ConnectorError> {
        let again = |cause| ConnectorError::transient(self.slot.session.about(format!("{cause}, so it is read again")));
        self.obstacle().await?.map_or(Ok(()), |cause| Err(again(cause)))
    }

    async fn start_copying(&mut self) -> Result<(), ConnectorError> {
        let lsn = self.slot.create(&self.table).await?;
        let snapshot = Some(self.slot.take_snapshot(&self.table).await?);
        self.table = TableInfo::find(&self.slot.session, &self.table_name).await?;
        self.slot.session.run(&format!("DECLARE found NO SCROLL CURSOR FOR {}", self.table.select())).await?;
        self.phase = Phase::Copying(Stream { lsn, partial: None, snapshot, fingerprint: self.table.fingerprint });
        (self.cursor.stream, self.committed) = (None, Arc::default());
        self.events.push(marker("snapshot_start"));
        Ok(())
    }

    /// The next rows of the open cursor, and whether those are the last.
    async fn fetch(&mut self) -> Result<(Vec<Row>, bool), ConnectorError> {
        let rows = self.slot.session.query(&format!("FETCH {} FROM found", self.fitting_rows), &[]).await?;
        let (is_last, bytes) = (rows.len() < self.fitting_rows, rows.iter().map(Row::raw_size_bytes).sum::<usize>());
        self.fitting_rows =
            (PAGE_BYTES * rows.len()).checked_div(bytes).unwrap_or(16).clamp(1, 4 * self.fitting_rows).min(4096);
        if is_last {
            self.slot.session.run("COMMIT").await?;
        }
        Ok((rows, is_last))
    }

    async fn copy(&mut self, stream: Stream) -> Result<Phase, ConnectorError> {
        let (rows, is_last) = self.fetch().await?;
        let names: Vec<_> = self.table.columns.iter().map(|column| column.name.clone()).collect();
        for row in &rows {
            let texts: Vec<Option<&str>> = self.slot.session.get(row, 0)?;
            let cells = texts.into_iter().map(|text| text.map_or(Cell::Null, Cell::Text)).collect();
            self.events.push(event(&self.table, &names, None, Some(cells)));
        }
        if !is_last {
            return Ok(Phase::Copying(stream));
        }
        self.events.push(marker("snapshot_end"));
        self.cursor.stream = Some(stream);
        Ok(Phase::Resting { until: Instant::now() })
    }

    fn lsn(&self) -> u64 {
        self.cursor.stream.as_ref().map_or(0, |stream| stream.lsn)
    }

    async fn begin_look(&mut self) -> Result<Phase, ConnectorError> {
        let (committed, started_at) = (self.committed.load(Relaxed), Instant::now());
        if std::mem::replace(&mut self.advanced, committed) < committed {
            self.slot.advance(committed).await?;
        }
        let up_to = self.slot.flushed().await?;
        if up_to <= self.lsn() {
            return Ok(Phase::Resting { until: Instant::now() + POLL_INTERVAL });
        }
        self.table = TableInfo::find(&self.slot.session, &self.table_name).await?;
        self.check().await?;
        self.slot.session.begin().await?;
        self.slot
            .session
            .run(&format!("DECLARE found NO SCROLL CURSOR FOR {}", self.slot.peek(up_to, LOOK_MESSAGES)))
            .await?;
        self.look(Look { started_at, up_to, messages: 0, names: Vec::new(), transaction: (0, 0, 0) }).await
    }

    async fn look(&mut self, mut look: Look) -> Result<Phase, ConnectorError> {
        let (rows, is_last) = self.fetch().await?;
        // The first fetch has read the slot, which nobody may have moved until then.
        if look.messages == 0 {
            self.check().await?;
        }
        look.messages += rows.len();
        let (session, stream) = (&self.slot.session, self.cursor.stream.as_mut().expect("the table has been read"));
        for row in &rows {
            let malformed =
                || ConnectorError::failed(session.about("the server sent a change that is malformed, or not UTF-8"));
            let output = pgoutput::parse(session.get(row, 0)?).ok_or_else(malformed)?;
            self.events.extend(look.take(output, stream, &self.table));
        }
        if !is_last {
            return Ok(Phase::Looking(look));
        }
        if look.messages >= LOOK_MESSAGES {
            // The next look would give the same, until the slot has been moved on.
            self.given.1 -= QUIET_INTERVAL;
        } else {
            stream.lsn = stream.lsn.max(look.up_to);
        }
        stream.snapshot.take_if(|snapshot| snapshot.end_lsn <= stream.lsn);
        let rest = if look.messages >= LOOK_MESSAGES { Duration::ZERO } else { look.started_at.elapsed() };
        Ok(Phase::Resting { until: Instant::now() + rest.clamp(POLL_INTERVAL, QUIET_INTERVAL) })
    }
}

impl Look {
    /// The event that a message makes, unless the job has had it.
    fn take(&mut self, output: Output<'_>, stream: &mut Stream, table: &TableInfo) -> Option<Value> {
        let (commits_at, changes, passed_over) = &mut self.transaction;
        let change = match output {
            Output::Begin { commit_lsn, xid } => {
                let is_known = commit_lsn < stream.lsn || stream.snapshot.as_ref().is_some_and(|it| it.shows(xid));
                let taken = stream.partial.filter(|(lsn, _)| *lsn == commit_lsn).map_or(0, |(_, taken)| taken);
                self.transaction = (commit_lsn, 0, if is_known { u64::MAX } else { taken });
                return None;
            }
            Output::Commit { end_lsn } => {
                stream.lsn = stream.lsn.max(end_lsn);
                stream.partial.take_if(|(lsn, _)| *lsn < end_lsn);
                return None;
            }
            Output::Relation { oid, names } if oid == table.oid => {
                self.names = names.into_iter().map(str::to_owned).collect();
                return None;
            }
            Output::Change { oid, old, new } if oid == table.oid => Some((old, new)),
            Output::Truncate { oids } if oids.contains(&table.oid) => None,
            _ => return None,
        };
        *changes += 1;
        (changes > passed_over).then(|| {
            stream.partial = Some((*commits_at, *changes));
            change.map_or_else(|| marker("t"), |(old, new)| event(table, &self.names, old, new))
        })
    }
}

/// Debezium's form, with the names of the key's columns and of those that are unchanged.
fn event(table: &TableInfo, names: &[String], old: Option<Vec<Cell<'_>>>, new: Option<Vec<Cell<'_>>>) -> Value {
    let column = |at: usize| {
        let is_it = |column: &&super::catalog::Column| column.name == names[at];
        table.columns.get(at).filter(is_it).or_else(|| table.columns.iter().find(is_it))
    };
    let row = |cells: &Vec<Cell<'_>>, is_whole: bool| {
        let cells =
            cells.iter().zip(names).enumerate().filter(|(at, _)| is_whole || column(*at).is_some_and(|it| it.is_key));
        Value::Object(
            cells
                .map(|(at, (cell, name))| match cell {
                    Cell::Text(text) => (name.into(), column(at).map(|it| it.cell).unwrap_or_default().value(text)),
                    Cell::Null | Cell::Unchanged => (name.into(), Value::Null),
                })
                .collect(),
        )
    };
    let unchanged = new.iter().flatten().zip(names).filter(|(cell, _)| matches!(cell, Cell::Unchanged));
    let fields = [
        ("op", if new.is_some() { "u" } else { "d" }.into()),
        ("before", old.as_ref().map(|cells| row(cells, false)).into()),
        ("after", new.as_ref().map(|cells| row(cells, true)).into()),
        ("key", Value::List(table.columns.iter().filter(|it| it.is_key).map(|it| it.name.as_str().into()).collect())),
        ("unchanged", Value::List(unchanged.map(|(_, name)| name.as_str().into()).collect())),
    ];
    Value::Object(fields.map(|(name, value)| (name.into(), value)).into())
}

#[async_trait]
impl<T: Send + 'static> SplitReader<T> for ChangeReader<T> {
    async fn read(&mut self, _: Option<&[u8]>) -> Result<Read<T>, ConnectorError> {
        let mut has_looked = false;
        while self.events.is_empty() && !(has_looked && matches!(self.phase, Phase::Resting { .. })) {
            has_looked = true;
            self.phase = match std::mem::replace(&mut self.phase, Phase::Resting { until: Instant::now() }) {
                Phase::Copying(stream) => self.copy(stream).await?,
                Phase::Looking(look) => self.look(look).await?,
                Phase::Resting { until } => {
                    sleep_until(until).await;
                    match self.begin_look().await {
                        // The slot may have gone just as it was read.
                        Err(error)
                            if error.kind() == ConnectorErrorKind::Invalid
                                && error.to_string().contains(self.slot.name()) =>
                        {
                            return Err(ConnectorError::transient(error));
                        }
                        phase => phase?,
                    }
                }
            };
        }
        let lsn = self.lsn();
        if self.events.is_empty() && (lsn == self.given.0 || self.given.1.elapsed() < QUIET_INTERVAL) {
            return Ok(Read::CaughtUp);
        }
        let (mut messages, committed) = (Messages::new(&self.format), self.committed.clone());
        for event in self.events.drain(..) {
            self.cursor.count += 1;
            messages.push(self.cursor.count, None, event.to_json().as_bytes(), |message| message);
        }
        self.given = (lsn, Instant::now());
        Ok(Read::Chunk(
            messages.into_logged_chunk(stored::encode(&self.cursor)).on_commit(move || committed.store(lsn, Relaxed)),
        ))
    }
}
