//! A job as typed data.

mod copies;
pub mod format_1;
mod snapshots;

pub use copies::Copies;
pub use snapshots::Snapshots;
