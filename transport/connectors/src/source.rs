//! What the engine asks of a source.
//!
//! A reader only cuts its split into chunks, in order. Chunks are decoded later, on any core. The engine logs each
//! cut before its records leave, and after a crash asks for the same cuts again, unless their records were logged too.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::time::Duration;

use async_trait::async_trait;
use keyweir_state::{PlainField, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{ConnectorError, Guarantee};

/// Where events come from: a set of splits, each of which can be read again from a cursor.
#[async_trait]
pub trait Source: Send + Sync + 'static {
    /// What a record decodes to.
    type Event: Send + 'static;

    /// The settings that decide what is read, in a line, without secrets. State from another description is refused.
    fn describe(&self) -> String;

    /// Whether the input ends. Its splits are then listed once and read one after another, by rank.
    fn is_finite(&self) -> bool;

    /// Whether the input ends once the splits that were first listed have. A source that isn't finite may say so, as a
    /// pipe that is followed does.
    fn may_end(&self) -> bool {
        self.is_finite()
    }

    /// Whether only the node that was given the job can read it, as with a file.
    fn is_local(&self) -> bool {
        false
    }

    /// Whether several nodes may each read some of its splits at the same time, as with a topic's partitions. A cluster
    /// then spreads them, unless the source is finite.
    fn is_partitioned(&self) -> bool {
        false
    }

    /// Whether reading removes the records from their origin, as from a queue. The job's state is then their only copy,
    /// so a node that has no state folder of its own refuses the job.
    fn consumes(&self) -> bool {
        false
    }

    /// What holds for its records across crashes.
    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    /// What the guarantee rests on, in words that can follow it, such as "if each message has an id".
    fn caveat(&self) -> Option<&'static str> {
        None
    }

    /// The splits that aren't in `known`. An endless source is asked again from time to time, and when a split ends.
    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError>;

    /// The ranks of the finished splits in `known` that the job may forget, since [`Source::splits`] would never give
    /// them again and has no more need of them. When in doubt, leave one out.
    ///
    /// An endless source is asked from time to time. The split with the highest rank is always kept, so that new ones
    /// can be numbered after it.
    async fn obsolete(&self, known: &[SplitStatus]) -> Vec<u32> {
        let _ = known;
        Vec::new()
    }

    /// Checks, before a job starts or resumes, that the input can be reached, and is still the one that `known` was
    /// read from. Any error refuses a new job, so that a wrong address is not tried for ever.
    async fn verify(&self, known: &[SplitStatus]) -> Result<(), ConnectorError> {
        let _ = known;
        Ok(())
    }

    /// Starts reading `split` after the chunk that gave `cursor`, or from its start.
    async fn open(
        &self,
        split: &Split,
        cursor: Option<&[u8]>,
    ) -> Result<Box<dyn SplitReader<Self::Event>>, ConnectorError>;

    /// Frees what it holds at its server, such as a replication slot, once no job can go on from there: it was cancelled,
    /// changed to have no such source, or had temporary state. It may be called more than once.
    async fn release(&self) -> Result<(), ConnectorError> {
        Ok(())
    }

    /// Gives back the records of a chunk of `split` from what was [logged](Chunk::logged) of them.
    fn restore(&self, split: &Split, records: &[u8]) -> Result<Box<dyn Decode<Self::Event>>, ConnectorError> {
        let _ = records;
        Err(ConnectorError::failed(format!("the source of {} logs its records, and must restore them", split.name)))
    }
}

/// A part of a source that has its own order: a file, a partition, a shard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Split {
    /// Orders events of the same time across splits. No two splits of a source have the same rank.
    pub rank: u32,
    /// What a reject's position calls it.
    pub name: String,
    /// How much there is to read, in the unit of [`Chunk::progress`], if that is known.
    pub size: Option<u64>,
    /// Whatever the source decided about the split when it found it. It is logged, and handed back unchanged.
    pub detail: Vec<u8>,
}

impl Split {
    /// A split of unknown size, with no detail.
    pub fn new(rank: u32, name: impl Into<String>) -> Self {
        Self { rank, name: name.into(), size: None, detail: Vec::new() }
    }
}

/// A split, and how far it has been read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SplitStatus {
    /// The split as the source gave it.
    pub split: Split,
    /// The cursor of its last logged chunk.
    pub cursor: Option<Vec<u8>>,
    /// Whether it was read to its end.
    pub finished: bool,
}

impl SplitStatus {
    /// The status of `split`.
    pub fn new(split: Split, cursor: Option<Vec<u8>>, finished: bool) -> Self {
        Self { split, cursor, finished }
    }
}

/// Cuts one split into chunks.
#[async_trait]
pub trait SplitReader<T>: Send {
    /// The next chunk. The engine never cancels this call and then goes on with the same reader.
    ///
    /// With `repeat`, the cursor of a chunk that was read from this same point before, the chunk must hold exactly the
    /// same records and have that cursor. If the input no longer allows that, it is an error.
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<Read<T>, ConnectorError>;
}

/// What a reader found.
#[non_exhaustive]
pub enum Read<T> {
    /// Some records.
    Chunk(Chunk<T>),
    /// Nothing for now. A reader may wait up to about a second before it says so. This makes a split idle in time, so a
    /// reader that can't reach its input gives a transient error instead.
    CaughtUp,
    /// The split has ended.
    End,
    /// A queue's messages, which the engine must tell from redeliveries before they become a chunk.
    #[doc(hidden)]
    Handover(crate::Handover),
    /// Nothing for now, and when to ask again.
    Wait(Wait),
}

/// Nothing for now, from a reader that knows when to be asked again. So thousands of quiet splits cost no polling.
pub struct Wait {
    /// If not, it may have records, and its split doesn't go idle.
    pub is_caught_up: bool,
    /// The reader is asked again once this is ready.
    pub until: Pin<Box<dyn Future<Output = ()> + Send + Sync>>,
}

/// Consecutive whole records of a split, not yet decoded. About a mebibyte is a good size under load.
#[non_exhaustive]
pub struct Chunk<T> {
    /// The records.
    pub records: Box<dyn Decode<T>>,
    /// Lets [`Source::open`] go on after this chunk.
    pub cursor: Vec<u8>,
    /// The memory that the chunk holds, which counts against the node's read-ahead.
    pub bytes: usize,
    /// How much of [`Split::size`] has been read, this chunk included.
    pub progress: u64,
    /// See [`Chunk::logged`].
    pub logged: Option<Vec<u8>>,
    /// See [`Chunk::on_commit`].
    pub on_commit: Option<Box<dyn FnOnce() + Send + Sync>>,
}

impl<T> Chunk<T> {
    /// A chunk that holds `bytes` of memory and reports no progress.
    pub fn new(records: impl Decode<T>, cursor: Vec<u8>, bytes: usize) -> Self {
        Self { records: Box::new(records), cursor, bytes, progress: 0, logged: None, on_commit: None }
    }

    /// Has `records` logged with the chunk's cut, and kept until every later stage has them. No reader is then asked to
    /// repeat the chunk: [`Source::restore`] is given these bytes. It is for a server that may remove a record at any time.
    pub fn logged(self, records: Vec<u8>) -> Self {
        Self { logged: Some(records), ..self }
    }

    /// Has `tell` called once the chunk's cursor is committed on every copy, as to acknowledge its messages. It must be
    /// brief. Chunks are committed in order. After a crash or an error, and for a repeated chunk, it is never called.
    pub fn on_commit(self, tell: impl FnOnce() + Send + Sync + 'static) -> Self {
        Self { on_commit: Some(Box::new(tell)), ..self }
    }
}

/// Turns a chunk into events.
pub trait Decode<T>: Send + Sync + 'static {
    /// Gives `out` each record in order. It may be called again, and must then do just the same.
    fn decode(&self, out: &mut dyn Records<T>);
}

/// Takes the records of a chunk.
pub trait Records<T> {
    /// A record that decoded.
    fn event(&mut self, origin: &Origin<'_>, event: T);

    /// Whether it may take the next records [as plain fields](Records::plain).
    fn takes_plain(&self) -> bool {
        false
    }

    /// Offers a record as the fields of its row, which saves making one. Unless it says that it took them, the record
    /// must be given again as an [event](Records::event). No other record may have the same position.
    fn plain(&mut self, position: u64, time: Timestamp, fields: &[PlainField<'_>]) -> bool {
        let _ = (position, time, fields);
        false
    }

    /// A record that can't be used, and why.
    fn reject(&mut self, origin: &Origin<'_>, cause: &str);

    /// A record that decoded, but for its time. It is rejected with `cause`, unless the job's filters leave it out.
    fn untimed(&mut self, origin: &Origin<'_>, event: T, cause: &str) {
        drop(event);
        self.reject(origin, cause);
    }

    /// A record that is not meant for the job, such as a feed's heartbeat.
    fn leave_out(&mut self, origin: &Origin<'_>) {
        let _ = origin;
    }

    /// The rest of the chunk is damaged, so that its records can't even be told apart. It stops the job.
    fn fail(&mut self, origin: &Origin<'_>, cause: &str) {
        self.reject(origin, cause);
    }

    /// A feed that can't be read again was not heard between these times.
    fn gap(&mut self, from: Timestamp, to: Timestamp, cause: &str) {
        self.note(&format!("warning: nothing was received from {from} to {to}: {cause}"));
    }

    /// Something that the user should know, such as which columns were taken. Repeats are shown once.
    fn note(&mut self, text: &str);

    /// What the records of this chunk lack. A field's warning is shown for as long as every chunk has lacked it.
    fn missing_fields(&mut self, missing: &MissingFields) {
        let _ = missing;
    }
}

/// The fields that a job reads and some records don't have, each with its warning.
pub type MissingFields = BTreeMap<String, String>;

/// Local times that come twice, because the clock is put back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RepeatedHour {
    /// When the clock is put back, and by how much.
    pub(crate) change: Timestamp,
    pub(crate) seconds: u32,
}

impl RepeatedHour {
    /// How far out of order records may be within the first of the two hours.
    const DISORDER: Duration = Duration::from_mins(10);

    /// If `time` is the earlier instant of such a local time: the greatest time that its split may have had for that
    /// to be meant, and the instant that is meant otherwise.
    pub fn choice(self, time: Timestamp) -> Option<(Timestamp, Timestamp)> {
        let later = time.saturating_add(Duration::from_secs(self.seconds.into()));
        (time < self.change && self.change <= later).then(|| (time.saturating_add(Self::DISORDER), later))
    }
}

/// Where a record came from.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Origin<'a> {
    /// Rises with each record of the split: a line number, an offset. The items of one message share its position.
    pub position: u64,
    /// The record as it was written, for the rejects file. It may be empty if the source has no such text.
    pub text: &'a [u8],
    /// The time that the source itself gives the record, if it gives one.
    pub time: Option<Timestamp>,
    /// Set if the record has a local time that comes twice, which was read as the earlier instant.
    #[doc(hidden)]
    pub repeated_hour: Option<RepeatedHour>,
}

impl<'a> Origin<'a> {
    /// A record with no time of the source's own.
    #[inline]
    pub fn new(position: u64, text: &'a [u8]) -> Self {
        Self { position, text, time: None, repeated_hour: None }
    }

    /// The same, with the source's own time.
    #[inline]
    pub fn at(self, time: Timestamp) -> Self {
        Self { time: Some(time), ..self }
    }
}
