//! The producer's end of an edge into a keyed stage.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use keyweir_state::{Key, Timestamp, codec};

use super::Emit;
use crate::{Behaviour, Delivery};

/// Packs each event for its key's group.
pub struct KeyedEdge<B> {
    /// The stage's name.
    pub name: String,
    /// Its behaviour.
    pub behaviour: Arc<B>,
    /// When that sees an event.
    pub delivery: Delivery,
    /// The index of its first group among the producer's consumers, and how many it has.
    pub groups: (usize, u32),
    /// Whether the last chunk was dense. If not, the first event of each partial is sent by itself, since it may be
    /// the only one.
    pub was_dense: Arc<AtomicBool>,
}

impl<B: Behaviour> KeyedEdge<B> {
    /// The stage's rule of lateness is applied here, where the record's own watermark and its text are still at hand.
    #[inline]
    pub fn take(&self, key: &Key, event: &B::Event, emit: &mut Emit<'_>) {
        if !emit.packer.is_halted() && self.fold(key, event, emit) {
            return;
        }
        self.send(key, event, emit);
    }

    #[inline(never)]
    fn send(&self, key: &Key, event: &B::Event, emit: &mut Emit<'_>) {
        let is_never_late = self.delivery == Delivery::Arrival;
        let deadline = if is_never_late { Timestamp::MAX } else { self.behaviour.deadline(emit.place.time) };
        if emit.is_in_time(&self.name, self.groups.0, deadline) {
            let write = |out: &mut _| codec::append(event, out).map_err(|error| error.to_string());
            emit.send(consumer(self.groups, key), key.as_str(), write);
        }
    }
}

#[inline]
pub(crate) fn consumer((first, groups): (usize, u32), key: &Key) -> usize {
    first + key.group(groups) as usize
}
