//! The times of a source's running splits, kept in order so that a cut costs little however many there are.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use keyweir_state::Timestamp;

#[derive(Clone, Copy, Debug)]
struct SplitTime {
    latest: Timestamp,
    caught_up_at: Option<Duration>,
}

#[derive(Debug, Default)]
pub(super) struct SplitTimes {
    by_rank: BTreeMap<u32, SplitTime>,
    /// The ranks of those that are not idle, by their latest time.
    busy: BTreeSet<(Timestamp, u32)>,
    /// Those of them that are caught up, by since when.
    silent: BTreeSet<(Duration, u32)>,
}

impl SplitTimes {
    pub fn is_empty(&self) -> bool {
        self.by_rank.is_empty()
    }

    pub fn read(&mut self, rank: u32, latest: Timestamp) {
        self.set(rank, SplitTime { latest, caught_up_at: None });
    }

    pub fn caught_up(&mut self, rank: u32, now: Duration) {
        if let Some(&SplitTime { latest, caught_up_at: None }) = self.by_rank.get(&rank) {
            self.set(rank, SplitTime { latest, caught_up_at: Some(now) });
        }
    }

    pub fn held_up(&mut self, rank: u32, now: Duration) {
        if let Some(&SplitTime { latest, caught_up_at: Some(_) }) = self.by_rank.get(&rank) {
            self.set(rank, SplitTime { latest, caught_up_at: Some(now) });
        }
    }

    pub fn remove(&mut self, rank: u32) {
        let Some(SplitTime { latest, caught_up_at }) = self.by_rank.remove(&rank) else { return };
        self.busy.remove(&(latest, rank));
        if let Some(at) = caught_up_at {
            self.silent.remove(&(at, rank));
        }
    }

    fn set(&mut self, rank: u32, time: SplitTime) {
        self.remove(rank);
        self.by_rank.insert(rank, time);
        self.busy.insert((time.latest, rank));
        self.silent.extend(time.caught_up_at.map(|at| (at, rank)));
    }

    /// The split that gave [`SplitTimes::lowest_busy`].
    pub fn slowest(&self) -> Option<u32> {
        self.busy.first().map(|(_, rank)| *rank)
    }

    /// The lowest latest time of the splits that have not been silent for `idle`.
    pub fn lowest_busy(&mut self, now: Duration, idle: Duration) -> Option<Timestamp> {
        while let Some(&(at, rank)) = self.silent.first()
            && now >= at + idle
        {
            self.silent.pop_first();
            self.busy.remove(&(self.by_rank[&rank].latest, rank));
        }
        self.busy.first().map(|(latest, _)| *latest)
    }
}
