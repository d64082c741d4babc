use std::collections::BTreeMap;

use keyweir_state::parcel::Parcel;
use serde::{Deserialize, Serialize};

use crate::entry::ConsumerMark;

/// A group's results that are not yet known to be acknowledged, numbered in order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outbox {
    /// By number.
    parcels: BTreeMap<u64, Addressed>,
    last_number: u64,
    bytes: usize,
    digest: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Addressed {
    /// The consumer's index.
    consumer: u32,
    parcel: Parcel,
}

impl Outbox {
    pub(super) fn push(&mut self, consumer: usize, parcel: Parcel) {
        assert!(!parcel.records.is_empty(), "an empty parcel takes no credit, and a sink can't pass it");
        self.last_number += 1;
        self.bytes += parcel.records.len();
        self.digest = xxhash_rust::xxh3::xxh3_64_with_seed(&parcel.records, self.digest.wrapping_add(consumer as u64));
        self.parcels.insert(self.last_number, Addressed { consumer: consumer as u32, parcel });
    }

    pub(super) fn renumber(&mut self, floor: u64) {
        self.last_number = self.last_number.max(floor);
    }

    pub(super) fn acknowledge(&mut self, marks: Vec<ConsumerMark>) {
        let marks: BTreeMap<_, _> = marks.into_iter().map(|mark| (mark.consumer, mark.parcel)).collect();
        self.parcels.retain(|number, Addressed { consumer, parcel }| {
            let stays = marks.get(consumer).is_none_or(|mark| number > mark);
            self.bytes -= if stays { 0 } else { parcel.records.len() };
            stays
        });
    }

    /// The parcels after the one with this number, each with its consumer's index and its own number.
    pub fn after(&self, number: u64) -> impl Iterator<Item = (usize, u64, &Parcel)> {
        self.parcels.range(number + 1..).map(|(number, it)| (it.consumer as usize, *number, &it.parcel))
    }

    /// The bytes that it holds.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// A hash of every parcel that it ever held.
    pub fn digest(&self) -> u64 {
        self.digest
    }
}
