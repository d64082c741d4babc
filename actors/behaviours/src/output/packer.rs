//! Gathers a producer's output into parcels.

use keyweir_state::parcel::{Parcel, ParcelWriter, Phase};
use keyweir_state::{Key, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Folds, FusedOperator};
use crate::activity::Activity;
use crate::tally::{Rejected, Tally};

/// What every producer of one stage packs with.
#[derive(Clone)]
pub struct Packing {
    /// How many consumers it has.
    pub consumers: usize,
    /// Sends a reject on its way to the rejects sink.
    pub reject: FusedOperator<Rejected>,
    /// Whether rejects are kept in the job's state too.
    pub keeps_rejects: bool,
    /// Whether nothing after the first reject is passed on.
    pub is_strict: bool,
}

/// A parcel, and where it goes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AddressedParcel {
    /// The index of its consumer.
    pub consumer: usize,
    /// The records.
    pub parcel: Parcel,
}

/// Gathers one chunk's or one log entry's output into parcels.
pub struct Packer {
    pub(super) packing: Packing,
    writers: Vec<ParcelWriter>,
    /// The writers that hold something.
    open: Vec<usize>,
    parcels: Vec<AddressedParcel>,
    pub(super) head: Parcel,
    /// The position of the last reject.
    pub(super) last_rejected: String,
    /// The events that are being folded, if a source's chunk may be.
    pub folds: Option<Folds>,
    /// Whether a partial aggregate could not be encoded, so that the chunk must be packed again with none.
    pub has_unpacked_partial: bool,
    /// Whether its event has no time, and is passed through the stages only to see if they drop it.
    pub is_trial: bool,
    /// Whether it is between an update's deletion and its insertion, which must go in one parcel.
    pub is_amid_update: bool,
    /// The position of the reject that has halted a strict job.
    pub halted_at: Option<u64>,
    /// What each writer starts with room for.
    pub capacity: usize,
    /// A parcel is closed once it holds this much.
    pub parcel_bytes: usize,
    /// The bytes packed since the last [`Packer::finish`].
    pub bytes: usize,
    /// The watermarks that a source has raised for some stages, by the index of each one's first
    /// group.
    pub raised: Vec<(usize, Timestamp)>,
    /// A key group's own watermark, for its rejects.
    pub watermark: Timestamp,
    /// Any higher watermark before the chunk would have made an event late, or have shown in a kept reject.
    pub least_deadline: Timestamp,
    /// What became of the events.
    pub tally: Tally,
    /// What became of the latest ones.
    pub activity: Activity,
    /// The clock that new rejects are noted with.
    pub clock: Timestamp,
}

impl Packer {
    /// A packer for the split or stage that has this stream and name.
    pub fn new(packing: Packing, stream: u64, origin: Key) -> Self {
        Self {
            writers: (0..packing.consumers).map(|_| ParcelWriter::default()).collect(),
            packing,
            open: Vec::new(),
            parcels: Vec::new(),
            head: Parcel { stream, origin, ..Parcel::default() },
            last_rejected: String::new(),
            folds: None,
            has_unpacked_partial: false,
            is_trial: false,
            is_amid_update: false,
            halted_at: None,
            capacity: 0,
            parcel_bytes: usize::MAX,
            bytes: 0,
            raised: Vec::new(),
            watermark: Timestamp::MIN,
            least_deadline: Timestamp::MAX,
            tally: Tally::default(),
            activity: Activity::default(),
            clock: Timestamp::MIN,
        }
    }

    /// The next record has the last one's position, as the items of a message do, and counts by itself if it is rejected.
    pub fn next_item(&mut self) {
        self.last_rejected.clear();
    }

    /// Sets the phase of what is packed next.
    #[inline]
    pub fn set_phase(&mut self, phase: Phase) {
        if phase != self.head.phase {
            self.close_all();
            self.head.phase = phase;
        }
    }

    /// Whether a strict job has met its reject.
    #[inline]
    pub fn is_halted(&self) -> bool {
        self.packing.is_strict && !self.tally.examples.is_empty()
    }

    #[inline]
    pub(super) fn writer(&mut self, consumer: usize) -> &mut ParcelWriter {
        let writer = &mut self.writers[consumer];
        if writer.is_empty() {
            *writer = ParcelWriter::with_capacity(self.capacity);
            self.open.push(consumer);
        }
        writer
    }

    pub(super) fn close(&mut self, consumer: usize) {
        if !self.writers[consumer].is_empty() {
            let parcel = Parcel { records: self.writers[consumer].take(), ..self.head.clone() };
            self.parcels.push(AddressedParcel { consumer, parcel });
        }
    }

    fn close_all(&mut self) {
        while let Some(consumer) = self.open.pop() {
            self.close(consumer);
        }
    }

    /// Packs what has been folded. Later events are sent by themselves.
    pub(super) fn stop_folding(&mut self) {
        self.folds.take().into_iter().for_each(|folds| folds.pack(self));
    }

    /// The parcels since the last call, each with its consumer's index.
    pub fn finish(&mut self) -> Vec<AddressedParcel> {
        self.stop_folding();
        self.close_all();
        // No snapshot holds a packer, so nothing of one entry may bear on how the next is packed.
        (self.bytes, self.head.phase) = (0, Phase::default());
        self.last_rejected.clear();
        std::mem::take(&mut self.parcels)
    }
}
