//! The settings of a job file, and the reading of one table's keys.

mod section;
mod table;

pub(crate) use section::expression;
pub use section::{Optional, Section};
pub use table::{Located, SettingsTable};
