//! Accumulators that keep many values.

use std::collections::BTreeSet;

use keyweir_state::Place;
use serde::{Deserialize, Serialize};

use crate::Reject;

/// An accumulator is held in memory and stored whole, so its size must have a bound. One that passes it gives up, since
/// refusing only the events beyond it would make the result depend on the order of their arrival.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SizeLimits {
    pub list: usize,
    pub distinct: usize,
}

impl SizeLimits {
    pub const USUAL: Self = Self { list: 1_000_000, distinct: 10_000_000 };
}

#[cold]
pub(crate) fn too_many(name: &str, limit: usize) -> Reject {
    Reject::lost_result(format_args!("`{name}` has more than {limit} values; use a finer key or less time"))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct List<V>(Vec<(Place, V)>);

impl<V> Default for List<V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<V: Clone> List<V> {
    pub fn add(&mut self, value: V, place: &Place) {
        self.0.push((place.clone(), value));
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// In the order of their events.
    pub fn values(&self) -> Vec<V> {
        let mut entries: Vec<_> = self.0.iter().collect();
        entries.sort_by_key(|(place, _)| place);
        entries.into_iter().map(|(_, value)| value.clone()).collect()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct DistinctSet<V: Ord>(BTreeSet<V>);

impl<V: Ord> Default for DistinctSet<V> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<V: Ord + Clone> DistinctSet<V> {
    pub fn add(&mut self, value: V) {
        self.0.insert(value);
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.extend(other.0.iter().cloned());
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}
