//! The one implementation of each aggregate, which the typed builder, `select` lists and rules share.
//!
//! An accumulator can `add` an event, `merge` another accumulator and, where the arithmetic allows, `retract` an event
//! that it has had. Its fields are its stored form.

mod collections;
mod picked;
mod quantiles;
mod sketch;
mod sums;

pub(crate) use collections::{DistinctSet, List, SizeLimits, too_many};
pub(crate) use picked::{Pick, Picked};
pub(crate) use quantiles::{Histogram, quantile};
pub(crate) use sketch::DistinctSketch;
pub(crate) use sums::{Count, Deviation, Pairs, Scope, Sum, WeightedAverage, overflow, per_total};
