//! Instants, durations and calendars.

mod timestamp;

pub use timestamp::Timestamp;
