//! A key group's state: what is in memory, laid over the rows of its last snapshot.
//!
//! Each structure here keeps one rule: whatever is not in memory has no write under way, so a read from the snapshot
//! is never stale. That is why memory is only given up (`shrink`) while no snapshot is being written.

mod agenda;
mod arena;
mod bulk;
mod cells;
mod due;
mod due_queue;
mod image;
mod rows;

pub use agenda::Agenda;
pub use arena::FETCHED_AT_ONCE;
pub use cells::{Cells, Direction, OWN_SLOT, StoredCells, cell_row_key};
pub use due::{Due, DueEvent, MaybeEvent};
pub use image::{Image, RowOwner};
pub use rows::{Changes, MemoryRows, RowPrefix, Rows, StateError, StoredRow};
