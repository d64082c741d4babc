//! Carries an event through the stateless stages that are fused into its producer, and packs it for its consumers.

use std::sync::Arc;

use keyweir_state::{Key, Place, Timestamp, codec, redo};

use super::Packer;
use crate::context::Trigger;
use crate::tally::{KEPT_REJECT, Rejected, WholeReject};
use crate::{LATE, Reject};

/// A summary quotes this much of a rejected record, and any reject this much of its cause.
const QUOTED_BYTES: usize = 4096;
/// The longest key.
pub const KEY_BYTES: usize = 16 << 10;

/// What happens to an event from some point of a pipeline on, up to the next edges.
pub type FusedOperator<T> = Arc<dyn Fn(T, &mut Emit<'_>) + Send + Sync>;

/// One record or result on its way through the fused stages.
pub struct Emit<'a> {
    /// Where its events go.
    pub packer: &'a mut Packer,
    /// Its place. The ordinal rises with each event that reaches an edge.
    pub place: Place,
    /// The watermark that it is judged by.
    pub watermark: Timestamp,
    /// What it is.
    pub subject: RejectSubject<'a>,
}

/// What an [`Emit`] carries, as far as a reject of it can show.
#[derive(Clone, Copy)]
pub enum RejectSubject<'a> {
    /// A source's record, as it was written.
    Record(&'a [u8]),
    /// A stage's result.
    Result(Trigger<'a>),
}

impl Emit<'_> {
    /// Packs an event for a consumer, or rejects it with the cause that `write` gives.
    #[inline]
    pub fn send(&mut self, consumer: usize, key: &str, write: impl FnOnce(&mut Vec<u8>) -> Result<(), String>) {
        let packer = &mut *self.packer;
        if packer.is_halted() {
            return;
        }
        if key.len() > KEY_BYTES {
            return self.reject(&Reject::new(format_args!(
                "the key is {} bytes long, and the limit is {KEY_BYTES}",
                key.len()
            )));
        }
        let writer = packer.writer(consumer);
        let before = writer.len();
        if let Err(cause) = writer.push(key, &self.place, write) {
            return self.reject(&Reject::new(cause));
        }
        let after = writer.len();
        self.place.ordinal += 1;
        packer.bytes += after - before;
        if after >= packer.parcel_bytes && !packer.is_amid_update {
            packer.close(consumer);
        }
    }

    /// Says whether the event is in time for `stage`, whose first group is `consumer` and which takes it up to the
    /// watermark `deadline`. If not, it is rejected.
    #[inline]
    pub fn is_in_time(&mut self, stage: &str, consumer: usize, deadline: Timestamp) -> bool {
        let raised = self.packer.raised.iter().filter(|(first, _)| *first == consumer);
        let watermark = raised.fold(self.watermark, |watermark, (_, raised)| watermark.max(*raised));
        if deadline < watermark {
            let own = std::mem::replace(&mut self.watermark, watermark);
            self.reject_by(Some(stage), &Reject::new(LATE));
            self.watermark = own;
            return false;
        }
        self.packer.least_deadline = self.packer.least_deadline.min(deadline);
        true
    }

    /// Counts an event that a filter dropped.
    #[inline]
    pub fn leave_out(&mut self) {
        self.packer.tally.left_out += 1;
    }

    /// Rejects the record or result.
    pub fn reject(&mut self, reject: &Reject) {
        self.reject_by(None, reject);
    }

    #[cold]
    fn reject_by(&mut self, stage: Option<&str>, reject: &Reject) {
        let position =
            position(&self.packer.head.origin, &self.place, matches!(self.subject, RejectSubject::Result(_)));
        match self.subject {
            RejectSubject::Record(text) => self.reject_at(position, stage, reject, text),
            RejectSubject::Result(Trigger { event, is_passed_on }) => {
                let event = event.filter(|_| !redo::is_format_1()).and_then(|show| show()).unwrap_or_default();
                let reject = if is_passed_on { reject } else { &Reject::lost_result(reject) };
                self.reject_at(position, stage, reject, event.as_bytes());
            }
        }
    }

    /// Rejects something that came from `position`.
    pub fn reject_at(&mut self, position: String, stage: Option<&str>, reject: &Reject, record: &[u8]) {
        if self.packer.is_halted() {
            return;
        }
        self.packer.tally.unused += u64::from(self.packer.last_rejected != position);
        self.packer.last_rejected.clone_from(&position);
        let (cause, stage) = (quoted(reject.to_string().as_bytes()), stage.map(str::to_owned));
        let brief = Rejected { cause, position, record: quoted(record), stage };
        let mut whole = brief.clone();
        if !redo::is_format_1() {
            whole.record = escaped(record);
            whole = self.keep(whole);
        }
        let step = self.packer.packing.reject.clone();
        step(whole, self);
        let tally = &mut self.packer.tally;
        *(if brief.cause == LATE { &mut tally.late } else { &mut tally.rejected }) += 1;
        tally.lost_results += u64::from(reject.is_lost_result());
        tally.add_example(&brief);
        self.packer.halted_at = self.packer.packing.is_strict.then_some(self.place.position);
        self.packer.activity.add_reject(self.packer.clock, brief);
    }

    /// Sends a reject to be kept by the rejects sink's group, which is the last consumer, and gives it back.
    fn keep(&mut self, rejected: Rejected) -> Rejected {
        if !self.packer.packing.keeps_rejects {
            return rejected;
        }
        let known = |time| Some(time).filter(|time| *time > Timestamp::MIN);
        let key = matches!(self.subject, RejectSubject::Result(_)).then(|| self.place.key.clone());
        let (time, watermark) = (known(self.place.time), known(self.watermark.max(self.packer.watermark)));
        let (whole, ordinal) = (WholeReject { rejected, key, time, watermark }, self.place.ordinal);
        let write = |out: &mut _| codec::append(&whole, out).map_err(|error| error.to_string());
        self.send(self.packer.packing.consumers - 1, KEPT_REJECT, write);
        // Whether rejects are kept must make no difference to a result's id.
        self.place.ordinal = ordinal;
        self.packer.least_deadline = self.packer.least_deadline.min(self.watermark);
        whole.rejected
    }
}

/// Says where an event came from, for people.
pub fn position(origin: &Key, place: &Place, is_result: bool) -> String {
    if !is_result {
        return format!("{origin}:{}", place.position);
    }
    format!("{origin}: key {:?} at {}", quoted(place.key.as_str().as_bytes()), place.time)
}

/// All of `text`, with each byte that isn't UTF-8 spelt out.
fn escaped(text: &[u8]) -> String {
    text.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

fn quoted(text: &[u8]) -> String {
    let start = String::from_utf8_lossy(&text[..text.len().min(QUOTED_BYTES)]);
    if text.len() > QUOTED_BYTES { format!("{start}…") } else { start.into_owned() }
}
