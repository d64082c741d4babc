//! A job as typed data: what job files and the builder both lower to, what is stored with a job, and what runs.
//!
//! ```text
//!  job file ──lower──▶ Plan ──┬─ compare with the stored one
//!  builder ───────────▶       ├─ explain
//!                             └─ the engine compiles it
//! ```
//!
//! Nothing here does any I/O, and no connector is known by name. Only the `keyweir` crate is a supported API.

mod change;
mod compare;
mod explain;
pub mod format_1;
mod graph;
mod lower;
mod meaning;
mod mistakes;
pub mod operators;
mod options;
mod plan;
mod schema;
pub mod settings;
mod snapshots;
#[cfg(test)]
mod tests;

pub use change::{Change, PartChange, Refusal};
pub use explain::{Column, OperatorInfo, PlanInfo, StateInfo};
pub use lower::{Catalogue, SinkFacts, TableType, Types, lower};
pub use mistakes::{JobFileError, Mistake, SpannedError, SpannedErrors};
pub use operators::SourceFacts;
pub use operators::succession::Fate;
pub use options::{Backups, Copies, Options, Sizes};
pub use plan::{Note, Plan, Revision, Stage, StageOrigin};
pub use schema::{Demand, Emit, Schema, TableTime};
pub use snapshots::Snapshots;
