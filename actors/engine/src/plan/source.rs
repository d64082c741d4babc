//! Turns a chunk into parcels: decoding, stamping, and the stateless stages that are fused into the source.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use async_trait::async_trait;
use keyweir_behaviours::Reject;
use keyweir_behaviours::runner::panic_message;
use keyweir_connectors::{ConnectorError, Decode, Origin, Read, Records, Source, Split, SplitReader, SplitStatus};
use keyweir_protocol::emit::{Emit, Packer, Packing, Step, Subject};
use keyweir_protocol::folding::Folds;
use keyweir_protocol::machine::Timing;
use keyweir_protocol::tally::Tally;
use keyweir_state::parcel::Parcel;
use keyweir_state::{Key, Place, Span, Timestamp};

use crate::{Error, ErrorKind};

/// Code that panics this many times in a row is taken to panic every time.
pub(crate) const ATTEMPTS: u32 = 3;

type TimeOf<T> = Box<dyn Fn(&T) -> Result<Timestamp, Reject> + Send + Sync>;

/// Where a record's time comes from.
pub(crate) enum Stamp<T> {
    Event(TimeOf<T>),
    Source,
    Arrival,
}

/// A [`Source`] and what follows it, whatever its events are.
#[async_trait]
pub(crate) trait AnySource: Send + Sync {
    fn is_finite(&self) -> bool;
    fn may_end(&self) -> bool;
    fn is_local(&self) -> bool;
    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError>;
    async fn verify(&self, known: &[SplitStatus]) -> Result<(), ConnectorError>;
    async fn open(&self, split: &Split, cursor: Option<&[u8]>) -> Result<Box<dyn AnyReader>, ConnectorError>;
}

/// What a reader found.
pub(crate) enum Found {
    Chunk(AnyChunk),
    Handover(keyweir_connectors::Handover),
    CaughtUp,
    End,
}

#[async_trait]
pub(crate) trait AnyReader: Send {
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<Found, ConnectorError>;
}

/// See [`Chunk::on_commit`](crate::Chunk::on_commit).
pub(crate) type OnCommit = Box<dyn FnOnce() + Send + Sync>;

type Pass = dyn Fn(&Judging, &Panics, &mut Packer) -> (Timestamp, Panics) + Send + Sync;
/// What the fused stages said when they panicked, by the record's position.
type Panics = BTreeMap<u64, String>;

pub(crate) struct AnyChunk {
    pub cursor: Vec<u8>,
    pub bytes: usize,
    pub progress: u64,
    pub on_commit: Option<OnCommit>,
    pass: Box<Pass>,
}

/// Everything besides its records that decides what a chunk becomes.
#[derive(Clone)]
pub(crate) struct Judging {
    pub packing: Packing,
    pub stream: u64,
    pub split: Key,
    pub timing: Timing,
    pub rejects_panics: bool,
    /// Whether events may be folded into parts.
    pub folds: bool,
    /// The latest time in the split before the chunk.
    pub latest: Timestamp,
    pub clock: Timestamp,
    /// See [`Told::watermark`](keyweir_protocol::machine::Told::watermark).
    pub told: Timestamp,
    /// See [`Packer::raised`].
    pub raised: Vec<(usize, Timestamp)>,
}

impl Judging {
    /// The watermark of a record, given the latest time before it in its split.
    #[inline]
    fn watermark(&self, latest: Timestamp) -> Timestamp {
        self.timing.watermark(latest).max(self.told)
    }
}

/// What a chunk became.
pub(crate) struct Decoded {
    pub parcels: Vec<(usize, Parcel)>,
    pub tally: Tally,
    /// The latest time in the split after the chunk.
    pub latest: Timestamp,
    /// See [`Packer::least_deadline`].
    pub least_deadline: Timestamp,
}

impl AnyChunk {
    /// A panic leaves the parcels half written, so the whole chunk is tried again. It is not folded then, so that an
    /// aggregate's panic is always met in its own stage, and is reported the same way wherever the input was cut.
    pub fn decode(&self, judging: &Judging) -> Result<Decoded, Error> {
        let (mut rejected, mut suspects, mut attempts) = (Panics::new(), Panics::new(), 0);
        let mut folds = judging.folds.then(Folds::default);
        loop {
            let mut packer = Packer::new(judging.packing.clone(), judging.stream, judging.split.clone());
            // Most of a record's text is names and digits that don't reach the parcel.
            packer.capacity = self.bytes / 16 / judging.packing.consumers.saturating_sub(1).max(1);
            (packer.folds, packer.raised) = (folds.take(), judging.raised.clone());
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                let (latest, panics) = (self.pass)(judging, &rejected, &mut packer);
                let (parcels, tally) = (packer.finish(), std::mem::take(&mut packer.tally));
                (Decoded { parcels, tally, latest, least_deadline: packer.least_deadline }, panics)
            }));
            attempts += 1;
            let panics = match outcome {
                Ok(_) if packer.has_unpacked_part => continue,
                Ok((decoded, panics)) if panics.is_empty() => return Ok(decoded),
                Ok((_, panics)) => panics,
                Err(_) if attempts < ATTEMPTS => continue,
                Err(panic) => {
                    let message = format!("the format of {} panicked: {}", judging.split, panic_message(&*panic));
                    return Err(Error::new(ErrorKind::Failed, message));
                }
            };
            suspects.retain(|position, _| panics.contains_key(position));
            if suspects.is_empty() {
                (suspects, attempts) = (panics, 1);
            } else if attempts >= ATTEMPTS {
                if let Some((position, cause)) = suspects.first_key_value().filter(|_| !judging.rejects_panics) {
                    return Err(Error::new(ErrorKind::Failed, format!("{}:{position}: {cause}", judging.split)));
                }
                rejected.append(&mut suspects);
            }
        }
    }
}

struct Fused<T> {
    stamp: Stamp<T>,
    next: Step<T>,
}

pub(crate) struct ErasedSource<T> {
    source: Box<dyn Source<Event = T>>,
    fused: Arc<Fused<T>>,
}

impl<T> ErasedSource<T> {
    pub fn new(source: Box<dyn Source<Event = T>>, stamp: Stamp<T>, next: Step<T>) -> Self {
        Self { source, fused: Arc::new(Fused { stamp, next }) }
    }
}

#[async_trait]
impl<T: Send + 'static> AnySource for ErasedSource<T> {
    fn is_finite(&self) -> bool {
        self.source.is_finite()
    }

    fn may_end(&self) -> bool {
        self.source.may_end()
    }

    fn is_local(&self) -> bool {
        self.source.is_local()
    }

    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError> {
        self.source.splits(known).await
    }

    async fn verify(&self, known: &[SplitStatus]) -> Result<(), ConnectorError> {
        self.source.verify(known).await
    }

    async fn open(&self, split: &Split, cursor: Option<&[u8]>) -> Result<Box<dyn AnyReader>, ConnectorError> {
        Ok(Box::new(ErasedReader(self.source.open(split, cursor).await?, self.fused.clone())))
    }
}

struct ErasedReader<T>(Box<dyn SplitReader<T>>, Arc<Fused<T>>);

#[async_trait]
impl<T: Send + 'static> AnyReader for ErasedReader<T> {
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<Found, ConnectorError> {
        let chunk = match self.0.read(repeat).await? {
            Read::Chunk(chunk) => chunk,
            Read::Handover(handover) => return Ok(Found::Handover(handover)),
            Read::End => return Ok(Found::End),
            _ => return Ok(Found::CaughtUp),
        };
        let (records, fused) = (chunk.records, self.1.clone());
        let pass: Box<Pass> =
            Box::new(move |judging, rejected, packer| fused.pass(&*records, judging, rejected, packer));
        Ok(Found::Chunk(AnyChunk {
            cursor: chunk.cursor,
            bytes: chunk.bytes,
            progress: chunk.progress,
            on_commit: chunk.on_commit,
            pass,
        }))
    }
}

impl<T: 'static> Fused<T> {
    fn pass(
        &self,
        records: &dyn Decode<T>,
        judging: &Judging,
        rejected: &Panics,
        packer: &mut Packer,
    ) -> (Timestamp, Panics) {
        let mut judge = Judge {
            fused: self,
            judging,
            rejected,
            packer,
            latest: judging.latest,
            watermark: judging.watermark(judging.latest),
            horizon: judging.clock.saturating_add(judging.timing.max_ahead),
            panics: Panics::new(),
        };
        records.decode(&mut judge);
        (judge.latest, judge.panics)
    }
}

struct Judge<'a, T> {
    fused: &'a Fused<T>,
    judging: &'a Judging,
    rejected: &'a Panics,
    packer: &'a mut Packer,
    latest: Timestamp,
    watermark: Timestamp,
    horizon: Timestamp,
    panics: Panics,
}

impl<T> Judge<'_, T> {
    #[inline]
    fn emit<'a>(&'a mut self, origin: &Origin<'a>, time: Timestamp) -> Emit<'a> {
        let place = Place { time, stream: self.judging.stream, position: origin.position, ..Place::default() };
        Emit { packer: self.packer, place, watermark: self.watermark, subject: Subject::Record(origin.text) }
    }

    #[inline]
    fn judge(&mut self, origin: &Origin<'_>, event: T) {
        let fused = self.fused;
        let time = match &fused.stamp {
            Stamp::Event(time_of) => time_of(&event),
            Stamp::Source => origin.time.ok_or_else(|| Reject::new("the source gave the record no time")),
            Stamp::Arrival => Ok(self.judging.clock),
        };
        let time = match time {
            Ok(time) if time <= self.horizon => time,
            Ok(time) => {
                let limit = Span::from(self.judging.timing.max_ahead);
                let cause = format!("the time {time} is more than {limit} ahead of the clock");
                return self.emit(origin, Timestamp::MIN).reject(&Reject::new(cause));
            }
            Err(reject) => return self.emit(origin, Timestamp::MIN).reject(&reject),
        };
        (fused.next)(event, &mut self.emit(origin, time));
        if time > self.latest {
            (self.latest, self.watermark) = (time, self.judging.watermark(time));
        }
    }
}

impl<T> Records<T> for Judge<'_, T> {
    fn event(&mut self, origin: &Origin<'_>, event: T) {
        if let Some(cause) = self.rejected.get(&origin.position) {
            return self.reject(origin, cause);
        }
        self.packer.tally.read += 1;
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| self.judge(origin, event))) {
            self.panics.insert(origin.position, format!("a stage panicked: {}", panic_message(&*panic)));
        }
    }

    fn reject(&mut self, origin: &Origin<'_>, cause: &str) {
        self.packer.tally.read += 1;
        self.emit(origin, Timestamp::MIN).reject(&Reject::new(cause));
    }

    fn note(&mut self, text: &str) {
        self.packer.tally.add_note(text);
    }
}
