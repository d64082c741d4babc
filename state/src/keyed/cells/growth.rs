//! How much the cells that have changed have grown since they were saved, from a sample of them.

use super::Cells;
use crate::codec::{self, Data};

/// Each use of a cell pays for measuring this many bytes.
const BYTES_PER_USE: u64 = 4;
/// What it costs to look at a cell, besides its bytes.
const BYTES_PER_LOOK: u64 = 256;
/// Older measurements count for less once there are this many.
const SAMPLE_SIZE: i64 = 256;
/// A prime, whose multiples visit the cells in no order.
const STRIDE: usize = 2_654_435_761;

#[derive(Default)]
pub(super) struct Growth {
    measured: i64,
    bytes: i64,
    /// What all the looks so far have cost.
    spent: u64,
    looks: usize,
}

impl Growth {
    /// The bytes by which the encodings of so many changed cells are likely to have grown.
    pub fn of(&self, cells: usize) -> usize {
        (self.bytes.max(0) / self.measured.max(1)) as usize * cells
    }
}

impl<S: Data> Cells<S> {
    /// Measures a few cells, so that [`Cells::memory_bytes`] follows values that grow between snapshots.
    pub fn sample(&mut self) {
        let growth = &mut self.growth;
        while growth.spent < self.uses.total * BYTES_PER_USE {
            (growth.looks, growth.spent) = (growth.looks + 1, growth.spent + BYTES_PER_LOOK);
            let Some(cell) = self.table.any(growth.looks.wrapping_mul(STRIDE)).filter(|cell| cell.is_dirty) else {
                continue;
            };
            if growth.measured == SAMPLE_SIZE {
                (growth.measured, growth.bytes) = (growth.measured / 2, growth.bytes / 2);
            }
            let bytes = cell.value.as_ref().map_or(0, codec::length);
            growth.spent += bytes as u64;
            (growth.measured, growth.bytes) =
                (growth.measured + 1, growth.bytes + bytes as i64 - i64::from(cell.encoded_bytes));
        }
    }
}
