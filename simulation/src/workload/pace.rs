//! Begins each act of an input once the last has been committed, and its pause has gone by.

use std::time::Duration;

use super::input::{Input, Pause};

/// How far a run has read its input. It outlives every node.
pub struct Pace {
    /// For each split of each source, how many records are committed.
    committed: Vec<Vec<usize>>,
    /// The act of the first record that isn't, and since when. It is `None` once there is no such record.
    act: Option<usize>,
    since: Duration,
}

impl Pace {
    pub fn new(input: &Input) -> Self {
        let committed = input.feeds.iter().map(|feed| vec![0; feed.splits.len()]).collect();
        Self { committed, act: Some(0), since: Duration::ZERO }
    }

    /// The records of a split that lie before `end` are committed.
    pub fn commit(&mut self, input: &Input, feed: usize, rank: usize, end: usize, now: Duration) {
        self.committed[feed][rank] = end.max(self.committed[feed][rank]);
        let splits = input.feeds.iter().flat_map(|feed| &feed.splits).zip(self.committed.iter().flatten());
        let act = splits.filter_map(|(split, next)| Some(split.records.get(*next)?.act)).min();
        if act != self.act {
            (self.act, self.since) = (act, now);
        }
    }

    pub fn has_begun(&self, input: &Input, act: usize, now: Duration) -> bool {
        let silence = match input.pauses.get(act / 2) {
            Some(Pause::Total(length)) if act % 2 == 1 => *length,
            _ => Duration::ZERO,
        };
        self.act.is_none_or(|current| act < current || act == current && now >= self.since + silence)
    }

    pub fn committed(&self) -> usize {
        self.committed.iter().flatten().sum()
    }

    /// When the last record was committed, if it has been.
    pub fn through_at(&self) -> Option<Duration> {
        self.act.is_none().then_some(self.since)
    }
}
