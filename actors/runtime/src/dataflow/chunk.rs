//! Turns a chunk into parcels: decoding, stamping, and the stateless stages that are fused into the source.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use bytes::Bytes;
use keyweir_behaviours::Reject;
use keyweir_behaviours::output::{
    AddressedParcel, Emit, Folds, FusedOperator, Packer, Packing, RejectSubject, Shortcut, ShortcutFold,
};
use keyweir_behaviours::runner::panic_message;
use keyweir_connectors::{Decode, MissingFields, Origin, Records, RepeatedHour, Split};
use keyweir_protocol::machine::WatermarkPolicy;
use keyweir_protocol::tally::Tally;
use keyweir_state::{Key, Place, PlainField, Span, StageId, Timestamp, redo};
use serde::{Deserialize, Serialize};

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

/// See [`Chunk::on_commit`](keyweir_connectors::Chunk::on_commit).
pub type OnCommit = Box<dyn FnOnce() + Send + Sync>;

type Pass = dyn Fn(&ChunkContext, &Panics, &mut Packer) -> Passed + Send + Sync;
/// What the fused stages said when they panicked, by the record's position and its number in the chunk.
type Panics = BTreeMap<(u64, u64), String>;

/// What a pass over a chunk found, besides what it packed. See [`Decoded`].
struct Passed {
    latest: Timestamp,
    earlier_instants_until: Timestamp,
    panics: Panics,
    /// See [`Records::fail`].
    damage: Option<String>,
}

pub struct AnyChunk {
    pub cursor: Vec<u8>,
    pub bytes: usize,
    pub progress: u64,
    pub logged: Option<Bytes>,
    pub on_commit: Option<OnCommit>,
    pub records: ChunkRecords,
}

/// Where a chunk's records are.
pub enum ChunkRecords {
    Here(LocalRecords),
    Remote(Box<dyn RemoteRecords>),
}

pub struct LocalRecords(Box<Pass>);

/// Records that another node has read, and holds until their cut is committed.
#[async_trait]
pub trait RemoteRecords: Send + Sync {
    /// That node's clock as it read them.
    fn clock(&self) -> Timestamp;
    async fn decode(&self, context: &ChunkContext) -> Result<Decoded, Error>;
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
    /// So many of its records were taken by an earlier cut.
    pub resumes_after: Option<u64>,
    /// The room that a parcel starts with for each KiB of the chunk: a little more than the last chunk's needed.
    pub packed_per_kib: Arc<AtomicUsize>,
}

impl ChunkContext {
    /// The same, for a chunk of `split` of the source `stage`.
    pub fn of_split(&self, stage: StageId, split: &Split, latest: Timestamp, clock: Timestamp) -> Self {
        Self { stream: stage.stream(split.rank), split: Key::new(&split.name), latest, clock, ..self.clone() }
    }

    /// The watermark of a record, given the latest time before it in its split.
    #[inline]
    fn watermark(&self, latest: Timestamp) -> Timestamp {
        self.timing.watermark(latest).max(self.told)
    }
}

/// What a chunk became.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
    /// How many records it had up to the reject that has halted a strict job.
    pub halted_at: Option<u64>,
}

impl LocalRecords {
    /// A panic leaves the parcels half written, so the whole chunk is tried again. It is not folded then, so that an
    /// aggregate's panic is always met in its own stage, and is reported the same way wherever the input was cut.
    pub fn decode(&self, bytes: usize, context: &ChunkContext) -> Result<Decoded, Error> {
        let (mut rejected, mut suspects, mut attempts) = (Panics::new(), Panics::new(), 0);
        let mut folds = context.folds.then(Folds::default);
        loop {
            let mut packer = Packer::new(context.packing.clone(), context.stream, context.split.clone());
            packer.capacity = bytes / 1024 * context.packed_per_kib.load(Relaxed);
            let is_folded = folds.is_some();
            (packer.folds, packer.raised) = (folds.take(), context.raised.clone());
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                let Passed { latest, earlier_instants_until, panics, damage } =
                    (self.0)(context, &rejected, &mut packer);
                let (parcels, tally) = (packer.finish(), std::mem::take(&mut packer.tally));
                let Packer { least_deadline, halted_at, .. } = packer;
                damage.map_or(
                    Ok((Decoded { parcels, tally, latest, least_deadline, earlier_instants_until, halted_at }, panics)),
                    Err,
                )
            }));
            attempts += 1;
            let panics = match outcome {
                // A strict job's reject stops the partials of the records before it too.
                Ok(_) if packer.has_unpacked_partial || is_folded && packer.halted_at.is_some() => continue,
                Ok(Ok((decoded, panics))) if panics.is_empty() => {
                    let packed: usize = decoded.parcels.iter().map(|it| it.parcel.records.len()).sum();
                    let usual = packed / decoded.parcels.len().max(1);
                    context.packed_per_kib.store((usual * 1200 / bytes.max(1)).min(2048), Relaxed);
                    return Ok(decoded);
                }
                Ok(Ok((_, panics))) => panics,
                Ok(Err(damage)) => return Err(Error::new(ErrorKind::Failed, damage)),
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
                if let Some(((position, _), cause)) = suspects.first_key_value().filter(|_| !context.rejects_panics) {
                    return Err(Error::new(ErrorKind::Failed, format!("{}:{position}: {cause}", context.split)));
                }
                rejected.append(&mut suspects);
            }
        }
    }
}

pub(super) struct Fused<T> {
    pub stamp: Stamp<T>,
    pub next: FusedOperator<T>,
    /// It does the same as `next`, for the records that it takes.
    pub shortcut: Option<Shortcut>,
}

impl<T: 'static> Fused<T> {
    pub fn over(self: &Arc<Self>, records: Box<dyn Decode<T>>) -> LocalRecords {
        let fused = self.clone();
        LocalRecords(Box::new(move |context, rejected, packer| fused.pass(&*records, context, rejected, packer)))
    }

    fn pass(&self, records: &dyn Decode<T>, context: &ChunkContext, rejected: &Panics, packer: &mut Packer) -> Passed {
        let is_usual = packer.folds.is_some() && context.resumes_after.is_none() && matches!(self.stamp, Stamp::Source);
        let mut judge = RecordAdmission {
            shortcut: self.shortcut.as_ref().filter(|_| is_usual).map(|shortcut| shortcut.fold(context.stream)),
            fused: self,
            context,
            rejected,
            packer,
            latest: context.latest,
            watermark: context.watermark(context.latest),
            horizon: context.clock.saturating_add(context.timing.max_ahead),
            earlier_instants_until: Timestamp::MAX,
            panics: Panics::new(),
            damage: None,
            count: 0,
            last: (u64::MAX, 0),
        };
        records.decode(&mut judge);
        let RecordAdmission { latest, earlier_instants_until, panics, damage, count, shortcut, packer, .. } = judge;
        shortcut.into_iter().for_each(|mut shortcut| shortcut.pack(packer));
        packer.halted_at = packer.halted_at.map(|_| count);
        Passed { latest, earlier_instants_until, panics, damage }
    }
}

struct RecordAdmission<'a, T> {
    fused: &'a Fused<T>,
    shortcut: Option<ShortcutFold<'a>>,
    context: &'a ChunkContext,
    rejected: &'a Panics,
    packer: &'a mut Packer,
    latest: Timestamp,
    watermark: Timestamp,
    horizon: Timestamp,
    earlier_instants_until: Timestamp,
    panics: Panics,
    damage: Option<String>,
    /// How many records there have been, until the job halted.
    count: u64,
    /// The last record's position, and the ordinal that its events reached. The next item of its message goes on from that.
    last: (u64, u32),
}

impl<T> RecordAdmission<'_, T> {
    /// Counts a record, unless it is another cut's.
    #[inline]
    fn admits(&mut self, origin: &Origin<'_>) -> bool {
        self.count += u64::from(self.packer.halted_at.is_none());
        let is_own = self.packer.halted_at.is_none() && Some(self.count) > self.context.resumes_after;
        if origin.position == self.last.0 {
            self.packer.next_item();
        } else {
            self.last = (origin.position, 0);
        }
        self.packer.tally.read += u64::from(is_own);
        is_own
    }

    #[inline]
    fn emit(&mut self, origin: &Origin<'_>, time: Timestamp, send: impl FnOnce(&mut Emit<'_>)) {
        let (stream, (position, ordinal)) = (self.context.stream, self.last);
        let (place, subject) =
            (Place { time, stream, position, ordinal, ..Place::default() }, RejectSubject::Record(origin.text));
        let mut emit = Emit { packer: self.packer, place, watermark: self.watermark, subject };
        send(&mut emit);
        self.last.1 = emit.place.ordinal;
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
        self.emit(origin, time, |emit| (fused.next)(event, emit));
        self.note_time(time);
    }

    #[inline]
    fn note_time(&mut self, time: Timestamp) {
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
            self.emit(origin, Timestamp::MIN, |emit| emit.reject(reject));
        }
    }
}

impl<T> Records<T> for RecordAdmission<'_, T> {
    fn event(&mut self, origin: &Origin<'_>, event: T) {
        if let Some(cause) = self.rejected.get(&(origin.position, self.count + 1)) {
            return self.reject(origin, cause);
        }
        if self.admits(origin)
            && let Err(panic) = catch_unwind(AssertUnwindSafe(|| self.judge(origin, event)))
        {
            self.panics.insert((origin.position, self.count), format!("a stage panicked: {}", panic_message(&*panic)));
        }
    }

    fn takes_plain(&self) -> bool {
        self.shortcut.as_ref().is_some_and(ShortcutFold::is_open)
    }

    fn plain(&mut self, position: u64, time: Timestamp, fields: &[PlainField<'_>]) -> bool {
        let Some(shortcut) = self.shortcut.as_mut().filter(|_| time <= self.horizon) else { return false };
        // A chunk that halts a strict job is parsed again, with no folding.
        let is_taken = shortcut.take(fields, (time, position), self.watermark, self.packer);
        if is_taken {
            self.count += 1;
            self.packer.tally.read += 1;
            self.note_time(time);
        }
        is_taken
    }

    fn reject(&mut self, origin: &Origin<'_>, cause: &str) {
        if self.admits(origin) {
            self.emit(origin, Timestamp::MIN, |emit| emit.reject(&Reject::new(cause)));
        }
    }

    fn untimed(&mut self, origin: &Origin<'_>, event: T, cause: &str) {
        if self.admits(origin) {
            self.reject_unless_dropped(origin, event, &Reject::new(cause));
        }
    }

    fn leave_out(&mut self, origin: &Origin<'_>) {
        self.packer.tally.left_out += u64::from(self.admits(origin));
    }

    fn fail(&mut self, _: &Origin<'_>, cause: &str) {
        self.damage = Some(cause.to_owned());
    }

    fn gap(&mut self, from: Timestamp, to: Timestamp, cause: &str) {
        if self.context.resumes_after.is_none() {
            self.packer.tally.add_gap(from, to, cause);
        }
    }

    fn missing_fields(&mut self, missing: &MissingFields) {
        self.packer.tally.add_missing_fields(missing);
    }

    fn note(&mut self, text: &str) {
        self.packer.tally.add_note(text);
    }
}
