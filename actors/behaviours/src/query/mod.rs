//! The operators that queries are made of. Each is data that a plan stores, and is bound to the layout of its input to
//! give a [`Behaviour`](crate::Behaviour) over [`Change`](crate::Change)s of rows.

mod accumulators;
mod as_of;
mod changes;
mod debezium;
mod driver;
mod group;
mod hold;
mod join;
mod keying;
mod over;
mod packed;
mod page;
mod rank;
mod stateless;
mod table_rows;
mod tree;
mod upsert;

pub use as_of::AsOfJoin;
pub use changes::{Changelog, OP, TICK};
pub use driver::{Flush, Schedule, is_earlier};
pub use group::GroupBy;
pub use hold::Hold;
pub use join::{Join, JoinInput, JoinKind};
pub use keying::{Bound, Keying, SortKey};
pub use over::{Frame, Over, OverColumn, OverFunction};
pub use packed::Packed;
pub use rank::{Rank, Ranking};
pub use stateless::{items_of, place_value, signed, times_of};
pub use table_rows::{TableEvent, table_rows};
pub use upsert::upserts;
