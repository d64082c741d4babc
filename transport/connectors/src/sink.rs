//! What the engine asks of a sink.
//!
//! Results are encoded where they are made, on any core. A writer gets them as bytes, in order, together with the
//! marks that say how far they reach.

use std::fmt;

use async_trait::async_trait;
use keyweir_state::{Key, Timestamp};

use crate::ConnectorError;

/// Where results of type `T` go.
#[async_trait]
pub trait Sink<T>: Send + Sync + 'static {
    /// The settings that decide what is written where, in a line, without secrets.
    fn describe(&self) -> String;

    /// What holds for its results across crashes.
    fn guarantee(&self) -> Guarantee;

    /// What the guarantee rests on, in words that can follow it, such as "for readers of committed records".
    fn caveat(&self) -> Option<&'static str> {
        None
    }

    /// Whether only the node that was given the job can write it, as with a file.
    fn is_local(&self) -> bool {
        false
    }

    /// When its results can be seen.
    fn visibility(&self) -> Visibility {
        Visibility::AtOnce
    }

    /// How many writers share the results, by [`Sink::key`]. Each writer gets its results in order.
    fn writers(&self) -> u32 {
        1
    }

    /// Picks the writer of a result. Not called when there is one writer.
    fn key(&self, result: &T) -> Key {
        let _ = result;
        Key::default()
    }

    /// Adds to `out` the bytes that a writer will get for `result`. It must be a pure function. An error rejects the
    /// result, with that cause.
    fn encode(&self, result: &T, out: &mut Vec<u8>) -> Result<(), String>;

    /// As [`encode`](Self::encode), for the deletion of the row that has this result's key.
    fn encode_deletion(&self, result: &T, out: &mut Vec<u8>) -> Result<(), String> {
        let _ = (result, out);
        Err("the sink can't delete rows".to_owned())
    }

    /// Checks, before a job starts or resumes, that a writer could go on from `committed`. It changes nothing.
    /// Any error refuses a new job, so that a wrong address is not tried for ever.
    async fn verify(&self, committed: Option<&[u8]>) -> Result<(), ConnectorError> {
        let _ = committed;
        Ok(())
    }

    /// Called when a job that ran on one node alone will never go on: it is cancelled, or its state was temporary. The sink
    /// may show what its last writer held back.
    async fn release(&self) -> Result<(), ConnectorError> {
        Ok(())
    }

    /// Says what a writer that went on from `committed` would remove from the destination, if anything. An older backup
    /// is then restored only if the user allows that.
    async fn would_remove(&self, committed: Option<&[u8]>) -> Result<Option<String>, ConnectorError> {
        let _ = committed;
        Ok(None)
    }

    /// Takes over one writer's share. Where the destination has transactions: fence the old writer first, and read
    /// the marks second.
    async fn open(&self, takeover: Takeover) -> Result<Opened, ConnectorError>;
}

/// What holds for a sink's results across crashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Guarantee {
    /// Each result is there once.
    ExactlyOnce,
    /// No result is lost, but the last ones before a crash may be written again.
    AtLeastOnce,
}

impl fmt::Display for Guarantee {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::ExactlyOnce => "exactly once",
            Self::AtLeastOnce => "at least once",
        })
    }
}

/// When a sink's results can be seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Visibility {
    /// As they are written.
    AtOnce,
    /// Once the watermark has passed the time that their writer [awaits](SinkWriter::awaits).
    ByWatermark,
    /// Once the input has ended. A job with endless input is refused.
    AtEnd,
}

/// What a new writer is told.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Takeover {
    /// Names this writer's share for the life of the job, and no other job's: the key to keep its marks under.
    pub id: String,
    /// The job's name, as metrics give it.
    pub job: String,
    /// The sink's name in the job, as metrics give it.
    pub stage: String,
    /// Which of [`Sink::writers`] it is, from 0.
    pub writer: u32,
    /// Higher than that of any writer of this share on another node, or before a crash. Fence by it.
    pub epoch: u64,
    /// What the last committed [`SinkWriter::write`] returned.
    pub committed: Option<Vec<u8>>,
}

/// A writer that has taken over.
#[non_exhaustive]
pub struct Opened {
    /// The writer.
    pub writer: Box<dyn SinkWriter>,
    /// The marks found in the destination, if it keeps them. The engine sends what comes after them.
    pub marks: Option<Vec<u8>>,
    /// See [`Opened::advice_on_bad_marks`].
    pub advice: Option<String>,
}

impl Opened {
    /// A writer that leaves its marks to the engine.
    pub fn new(writer: impl SinkWriter + 'static) -> Self {
        Self { writer: Box::new(writer), marks: None, advice: None }
    }

    /// A writer that keeps its marks in the destination, and found these.
    pub fn with_marks(writer: impl SinkWriter + 'static, marks: Option<Vec<u8>>) -> Self {
        Self { writer: Box::new(writer), marks, advice: None }
    }

    /// Says how to clear the marks. If they turn out to be damaged, the job fails with this advice.
    pub fn advice_on_bad_marks(self, advice: impl Into<String>) -> Self {
        Self { advice: Some(advice.into()), ..self }
    }
}

/// Writes one share of a sink's results.
#[async_trait]
pub trait SinkWriter: Send {
    /// The most results that the next `write` should get. A slow destination keeps it low, so that each write is soon
    /// committed and a crash repeats little.
    fn batch_limit(&self) -> usize {
        usize::MAX
    }

    /// Those of `results` that it can't write after what it has written, in order. They are rejected, and the next
    /// `write` gets the others. It is for what [`Sink::encode`] can't know, and for writers that leave their marks to the
    /// engine.
    fn screen(&self, results: &[&[u8]]) -> Vec<Refusal> {
        let _ = results;
        Vec::new()
    }

    /// Writes `results` durably. A destination with transactions stores `marks` in the same one.
    ///
    /// The engine commits what this returns, such as a file's length, with the marks, and hands it to the next writer
    /// as [`Takeover::committed`]. After an error it drops this writer.
    async fn write(&mut self, results: &[Output<'_>], marks: &[u8]) -> Result<Vec<u8>, ConnectorError>;

    /// Whether the last `write`, this writer's or an earlier one's, only put its results in what it returned. The engine
    /// then commits that, and calls [`SinkWriter::deliver`] before anything else. Results are grouped differently after
    /// a crash, so this is the way to repeat a request exactly.
    fn is_holding(&self) -> bool {
        false
    }

    /// Sends what it holds. Returns the same as `write`.
    async fn deliver(&mut self) -> Result<Vec<u8>, ConnectorError> {
        Err(ConnectorError::failed("a writer that holds results must deliver them"))
    }

    /// The watermark at which it has something to do, such as to close a file.
    fn awaits(&self) -> Option<Timestamp> {
        None
    }

    /// The `watermark` has reached what it awaits, and it has been given the results from before. The greatest time stands
    /// for the end of the input. Returns the same as `write`.
    async fn advance(&mut self, watermark: Timestamp) -> Result<Vec<u8>, ConnectorError> {
        Err(ConnectorError::failed(format!("a writer that awaits a watermark must take it, as at {watermark}")))
    }

    /// Called after the last result, if the input ends, and again if a crash follows. Returns the same as `write`,
    /// or `None` if nothing changed.
    async fn finish(&mut self) -> Result<Option<Vec<u8>>, ConnectorError> {
        Ok(None)
    }
}

/// A result that a writer can't write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// Its place among those that were screened.
    pub index: usize,
    /// Why not.
    pub cause: String,
    /// What its reject shows, if the result's own bytes aren't fit for that.
    pub record: Option<String>,
}

/// A result on its way to a writer.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Output<'a> {
    /// What [`Sink::encode`] made.
    pub bytes: &'a [u8],
    /// The same each time that this result is sent, so a destination can drop repeats.
    pub id: ResultId,
    /// Its event time. That of a window is its last instant.
    pub time: Timestamp,
}

impl<'a> Output<'a> {
    /// A result with this id.
    pub fn new(bytes: &'a [u8], id: u128) -> Self {
        Self { bytes, id: ResultId(id), time: Timestamp::default() }
    }

    /// The same, with this event time.
    pub fn at(self, time: Timestamp) -> Self {
        Self { time, ..self }
    }
}

/// Names a result by its time, stage, key and ordinal. It displays as 32 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ResultId(u128);

impl fmt::Display for ResultId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:032x}", self.0)
    }
}
