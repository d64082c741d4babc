//! Turns a chunk into parcels: decoding, stamping, and the stateless stages that are fused into the source.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use keyweir_behaviours::Reject;
use keyweir_behaviours::output::AddressedParcel;
use keyweir_behaviours::output::{Emit, Folds, FusedOperator, Packer, Packing, RejectSubject};
use keyweir_behaviours::runner::panic_message;
use keyweir_connectors::{
    ConnectorError, Decode, MissingFields, Origin, Read, Records, RepeatedHour, Source, Split, SplitReader, SplitStatus,
};
use keyweir_protocol::machine::WatermarkPolicy;
use keyweir_protocol::tally::Tally;
use keyweir_state::{Key, Place, Span, Timestamp, redo};

use crate::{Error, ErrorKind};

/// Code that panics this many times in a row is taken to panic every time.
pub const ATTEMPTS: u32 = 3;

type TimeOf<T> = Box<dyn Fn(&T) -> Result<Timestamp, Reject> + Send + Sync>;

/// Where a record's time comes from.
pub enum Stamp<T> {
    Event(TimeOf<T>),
    Source,
    Arrival,
}

/// A [`Source`] and what follows it, whatever its events are.
#[async_trait]
pub trait AnySource: Send + Sync {
    fn is_finite(&self) -> bool;
    fn may_end(&self) -> bool;
    fn consumes(&self) -> bool;
    fn is_local(&self) -> bool;
    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError>;
    async fn obsolete(&self, known: &[SplitStatus]) -> Vec<u32>;
    async fn verify(&self, known: &[SplitStatus]) -> Result<(), ConnectorError>;
    async fn open(&self, split: &Split, cursor: Option<&[u8]>) -> Result<Box<dyn AnyReader>, ConnectorError>;
    /// A chunk of the records that were logged, with no cursor.
    fn restore(&self, split: &Split, records: &[u8]) -> Result<AnyChunk, ConnectorError>;
}

/// What a reader found.
pub enum ReadOutcome {
    Chunk(AnyChunk),
    Handover(keyweir_connectors::Handover),
    CaughtUp,
    Wait(keyweir_connectors::Wait),
    End,
}

#[async_trait]
pub trait AnyReader: Send {
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<ReadOutcome, ConnectorError>;
}

/// See [`Chunk::on_commit`](keyweir_connectors::Chunk::on_commit).
pub type OnCommit = Box<dyn FnOnce() + Send + Sync>;

type Pass = dyn Fn(&ChunkContext, &Panics, &mut Packer) -> Passed + Send + Sync;
/// What the fused stages said when they panicked, by the record's position.
type Panics = BTreeMap<u64, String>;

/// What a pass over a chunk found, besides what it packed. See [`Decoded`].
struct Passed {
    latest: Timestamp,
    earlier_instants_until: Timestamp,
    panics: Panics,
}

pub struct AnyChunk {
    pub cursor: Vec<u8>,
    pub bytes: usize,
    pub progress: u64,
    pub logged: Option<Bytes>,
    pub on_commit: Option<OnCommit>,
    pass: Box<Pass>,
}

/// Everything besides its records that decides what a chunk becomes.
#[derive(Clone)]
pub struct ChunkContext {
    pub packing: Packing,
    pub stream: u64,
    pub split: Key,
    pub timing: WatermarkPolicy,
    pub rejects_panics: bool,
    /// Whether events may be folded into parts.
    pub folds: bool,
    /// The latest time in the split before the chunk.
    pub latest: Timestamp,
    pub clock: Timestamp,
    /// See [`Told::watermark`](keyweir_protocol::entry::SentWatermarks::watermark).
    pub told: Timestamp,
    /// See [`Packer::raised`].
    pub raised: Vec<(usize, Timestamp)>,
    /// The records up to this position were taken by an earlier cut.
    pub resumes_after: Option<u64>,
}

impl ChunkContext {
    /// The watermark of a record, given the latest time before it in its split.
    #[inline]
    fn watermark(&self, latest: Timestamp) -> Timestamp {
        self.timing.watermark(latest).max(self.told)
    }
}

/// What a chunk became.
pub struct Decoded {
    pub parcels: Vec<AddressedParcel>,
    pub tally: Tally,
    /// The latest time in the split after the chunk.
    pub latest: Timestamp,
    /// See [`Packer::least_deadline`].
    pub least_deadline: Timestamp,
    /// Had the split's latest time before the chunk been above this, a local time that comes twice would have been its
    /// later instant.
    pub earlier_instants_until: Timestamp,
    /// See [`Packer::halted_at`].
    pub halted_at: Option<u64>,
}

impl AnyChunk {
    /// A panic leaves the parcels half written, so the whole chunk is tried again. It is not folded then, so that an
    /// aggregate's panic is always met in its own stage, and is reported the same way wherever the input was cut.
    pub fn decode(&self, context: &ChunkContext) -> Result<Decoded, Error> {
        let (mut rejected, mut suspects, mut attempts) = (Panics::new(), Panics::new(), 0);
        let mut folds = context.folds.then(Folds::default);
        loop {
            let mut packer = Packer::new(context.packing.clone(), context.stream, context.split.clone());
            // Most of a record's text is names and digits that don't reach the parcel.
            packer.capacity = self.bytes / 16 / context.packing.consumers.saturating_sub(1).max(1);
            let is_folded = folds.is_some();
            (packer.folds, packer.raised) = (folds.take(), context.raised.clone());
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                let Passed { latest, earlier_instants_until, panics } = (self.pass)(context, &rejected, &mut packer);
                let (parcels, tally) = (packer.finish(), std::mem::take(&mut packer.tally));
                let Packer { least_deadline, halted_at, .. } = packer;
                (Decoded { parcels, tally, latest, least_deadline, earlier_instants_until, halted_at }, panics)
            }));
            attempts += 1;
            let panics = match outcome {
                // A strict job's reject stops the partials of the records before it too.
                Ok(_) if packer.has_unpacked_partial || is_folded && packer.halted_at.is_some() => continue,
                Ok((decoded, panics)) if panics.is_empty() => return Ok(decoded),
                Ok((_, panics)) => panics,
                Err(_) if attempts < ATTEMPTS => continue,
                Err(panic) => {
                    let message = format!("the format of {} panicked: {}", context.split, panic_message(&*panic));
                    return Err(Error::new(ErrorKind::Failed, message));
                }
            };
            suspects.retain(|position, _| panics.contains_key(position));
            if suspects.is_empty() {
                (suspects, attempts) = (panics, 1);
            } else if attempts >= ATTEMPTS {
                if let Some((position, cause)) = suspects.first_key_value().filter(|_| !context.rejects_panics) {
                    return Err(Error::new(ErrorKind::Failed, format!("{}:{position}: {cause}", context.split)));
                }
                rejected.append(&mut suspects);
            }
        }
    }
}

struct Fused<T> {
    stamp: Stamp<T>,
    next: FusedOperator<T>,
}

pub struct ErasedSource<T> {
    source: Box<dyn Source<Event = T>>,
    fused: Arc<Fused<T>>,
}

impl<T> ErasedSource<T> {
    pub fn new(source: Box<dyn Source<Event = T>>, stamp: Stamp<T>, next: FusedOperator<T>) -> Self {
        Self { source, fused: Arc::new(Fused { stamp, next }) }
    }
}

#[async_trait]
impl<T: Send + 'static> AnySource for ErasedSource<T> {
    fn is_finite(&self) -> bool {
        self.source.is_finite()
    }

    fn consumes(&self) -> bool {
        self.source.consumes()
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

    async fn obsolete(&self, known: &[SplitStatus]) -> Vec<u32> {
        self.source.obsolete(known).await
    }

    async fn verify(&self, known: &[SplitStatus]) -> Result<(), ConnectorError> {
        self.source.verify(known).await
    }

    async fn open(&self, split: &Split, cursor: Option<&[u8]>) -> Result<Box<dyn AnyReader>, ConnectorError> {
        Ok(Box::new(ErasedReader(self.source.open(split, cursor).await?, self.fused.clone())))
    }

    fn restore(&self, split: &Split, records: &[u8]) -> Result<AnyChunk, ConnectorError> {
        let (bytes, pass) = (records.len(), self.fused.over(self.source.restore(split, records)?));
        Ok(AnyChunk { cursor: Vec::new(), bytes, progress: 0, logged: None, on_commit: None, pass })
    }
}

struct ErasedReader<T>(Box<dyn SplitReader<T>>, Arc<Fused<T>>);

#[async_trait]
impl<T: Send + 'static> AnyReader for ErasedReader<T> {
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<ReadOutcome, ConnectorError> {
        let chunk = match self.0.read(repeat).await? {
            Read::Chunk(chunk) => chunk,
            Read::Wait(wait) => return Ok(ReadOutcome::Wait(wait)),
            Read::Handover(handover) => return Ok(ReadOutcome::Handover(handover)),
            Read::End => return Ok(ReadOutcome::End),
            _ => return Ok(ReadOutcome::CaughtUp),
        };
        Ok(ReadOutcome::Chunk(AnyChunk {
            cursor: chunk.cursor,
            bytes: chunk.bytes,
            progress: chunk.progress,
            logged: chunk.logged.map(Bytes::from),
            on_commit: chunk.on_commit,
            pass: self.1.over(chunk.records),
        }))
    }
}

impl<T: 'static> Fused<T> {
    fn over(self: &Arc<Self>, records: Box<dyn Decode<T>>) -> Box<Pass> {
        let fused = self.clone();
        Box::new(move |context, rejected, packer| fused.pass(&*records, context, rejected, packer))
    }

    fn pass(&self, records: &dyn Decode<T>, context: &ChunkContext, rejected: &Panics, packer: &mut Packer) -> Passed {
        let mut judge = RecordAdmission {
            fused: self,
            context,
            rejected,
            packer,
            latest: context.latest,
            watermark: context.watermark(context.latest),
            horizon: context.clock.saturating_add(context.timing.max_ahead),
            earlier_instants_until: Timestamp::MAX,
            panics: Panics::new(),
        };
        records.decode(&mut judge);
        Passed { latest: judge.latest, earlier_instants_until: judge.earlier_instants_until, panics: judge.panics }
    }
}

struct RecordAdmission<'a, T> {
    fused: &'a Fused<T>,
    context: &'a ChunkContext,
    rejected: &'a Panics,
    packer: &'a mut Packer,
    latest: Timestamp,
    watermark: Timestamp,
    horizon: Timestamp,
    earlier_instants_until: Timestamp,
    panics: Panics,
}

impl<T> RecordAdmission<'_, T> {
    /// Counts a record, unless it is another cut's.
    #[inline]
    fn admits(&mut self, origin: &Origin<'_>) -> bool {
        let is_own = self.packer.halted_at.is_none() && Some(origin.position) > self.context.resumes_after;
        self.packer.tally.read += u64::from(is_own);
        is_own
    }

    #[inline]
    fn emit<'a>(&'a mut self, origin: &Origin<'a>, time: Timestamp) -> Emit<'a> {
        let place = Place { time, stream: self.context.stream, position: origin.position, ..Place::default() };
        Emit { packer: self.packer, place, watermark: self.watermark, subject: RejectSubject::Record(origin.text) }
    }

    #[inline]
    fn judge(&mut self, origin: &Origin<'_>, event: T) {
        let fused = self.fused;
        let time = match &fused.stamp {
            Stamp::Event(time_of) => time_of(&event),
            Stamp::Source => origin.time.ok_or_else(|| Reject::new("the source gave the record no time")),
            Stamp::Arrival => Ok(self.context.clock),
        };
        let time = match time.map(|time| origin.repeated_hour.map_or(time, |hour| self.choose_instant(time, hour))) {
            Ok(time) if time <= self.horizon => time,
            Ok(time) => {
                let limit = Span::from(self.context.timing.max_ahead);
                let cause = format!("the time {time} is more than {limit} ahead of the clock");
                return self.reject_unless_dropped(origin, event, &Reject::new(cause));
            }
            Err(reject) => return self.reject_unless_dropped(origin, event, &reject),
        };
        (fused.next)(event, &mut self.emit(origin, time));
        if time > self.latest {
            (self.latest, self.watermark) = (time, self.context.watermark(time));
        }
    }

    /// Of a local time that comes twice, `time` is the earlier instant. Format 1 always took that.
    #[cold]
    fn choose_instant(&mut self, time: Timestamp, hour: RepeatedHour) -> Timestamp {
        let Some((until, later)) = hour.choice(time).filter(|_| !redo::is_format_1()) else { return time };
        if self.latest > until {
            return later;
        }
        self.earlier_instants_until = self.earlier_instants_until.min(until);
        time
    }

    /// A record with no usable time needs none if the fused stages drop it, so they are tried on it, and what they give
    /// is thrown away. Format 1 rejected it untried.
    #[cold]
    fn reject_unless_dropped(&mut self, origin: &Origin<'_>, event: T, reject: &Reject) {
        let ChunkContext { packing, stream, split, .. } = self.context;
        let mut packer = Packer::new(packing.clone(), *stream, split.clone());
        packer.is_trial = true;
        let (place, subject) = (Place::default(), RejectSubject::Record(origin.text));
        let mut emit = Emit { packer: &mut packer, place, watermark: Timestamp::MIN, subject };
        let is_tried =
            !redo::is_format_1() && catch_unwind(AssertUnwindSafe(|| (self.fused.next)(event, &mut emit))).is_ok();
        if is_tried && packer.bytes == 0 && packer.tally.unused == 0 {
            self.packer.tally.left_out += packer.tally.left_out;
        } else {
            self.emit(origin, Timestamp::MIN).reject(reject);
        }
    }
}

impl<T> Records<T> for RecordAdmission<'_, T> {
    fn event(&mut self, origin: &Origin<'_>, event: T) {
        if let Some(cause) = self.rejected.get(&origin.position) {
            return self.reject(origin, cause);
        }
        if self.admits(origin)
            && let Err(panic) = catch_unwind(AssertUnwindSafe(|| self.judge(origin, event)))
        {
            self.panics.insert(origin.position, format!("a stage panicked: {}", panic_message(&*panic)));
        }
    }

    fn reject(&mut self, origin: &Origin<'_>, cause: &str) {
        if self.admits(origin) {
            self.emit(origin, Timestamp::MIN).reject(&Reject::new(cause));
        }
    }

    fn untimed(&mut self, origin: &Origin<'_>, event: T, cause: &str) {
        if self.admits(origin) {
            self.reject_unless_dropped(origin, event, &Reject::new(cause));
        }
    }

    fn missing_fields(&mut self, missing: &MissingFields) {
        self.packer.tally.add_missing_fields(missing);
    }

    fn note(&mut self, text: &str) {
        self.packer.tally.add_note(text);
    }
}
