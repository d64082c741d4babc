//! Aggregates: what windows and running stages make of their events.
//!
//! A tuple of up to eight aggregates is an aggregate, and tuples nest. No result depends on the order in which events
//! arrive.

/// Shows an aggregate by its result, in place of its accumulator.
macro_rules! shown_by_result {
    () => {
        fn show(
            &self,
            accumulator: &Self::Accumulator,
            _: &keyweir_state::Key,
            _: &[keyweir_state::Timestamp],
        ) -> keyweir_state::Value {
            crate::showing::outcome(Aggregate::<E>::finish(self, accumulator))
        }
    };
}

mod closures;
mod collections;
mod contract;
mod numbers;
mod picks;
mod prices;

pub use closures::custom;
pub(crate) use collections::{MAX_DISTINCT_VALUES, MAX_LIST_VALUES, too_many};
pub use collections::{distinct_count, list, top_n};
pub use contract::Aggregate;
pub use numbers::{average, count, standard_deviation, sum, vwap};
pub use picks::{first, last, max, max_by, min, min_by};
pub use prices::{Ohlc, ohlc};

use crate::Reject;

fn no_events() -> Reject {
    Reject::new("there are no events to aggregate")
}
