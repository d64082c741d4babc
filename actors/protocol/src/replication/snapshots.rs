//! How a copy stores a snapshot: in one commit, or [staged](Write::Stage) and then merged in parts.

use std::collections::VecDeque;
use std::time::Duration;

use keyweir_state::keyed::Changes;
use keyweir_state::store::Write;

use super::{Event, Replication};

/// After each part it rests this many times as long as that took, so that other work has the disk and the core.
const REST_PER_WORK: u32 = 3;
const LONGEST_REST: Duration = Duration::from_millis(25);

/// What is left to merge of a staged snapshot.
#[derive(Default)]
pub(super) struct Merging {
    parts: VecDeque<Changes>,
    /// When the last part was handed over, and when the next is, once that one is durable.
    started_at: Option<Duration>,
    next_at: Option<Duration>,
}

impl Replication {
    /// Whether no snapshot is being written.
    pub fn is_snapshot_durable(&self) -> bool {
        self.snapshot_batch <= self.durable_batch && self.merging.parts.is_empty()
    }

    /// Whether the store has the last snapshot, if only staged.
    pub fn is_snapshot_stored(&self) -> bool {
        self.snapshot_batch <= self.durable_batch || self.merging.started_at.is_some()
    }

    /// Whether a snapshot may be taken now. A primary takes none while a copy is being seeded from the last one, or
    /// still needs the log that a new one would trim.
    pub fn may_snapshot(&self) -> bool {
        let is_needed = self.primary.as_ref().is_some_and(|primary| primary.mirrored() < self.applied);
        self.applied > self.log.base().index && self.is_snapshot_durable() && !is_needed
    }

    /// Stores the state as of the last entry applied, and trims the log behind it in the same commit. With several `parts`,
    /// that commit only stages the changes.
    pub fn snapshot(&mut self, changes: Changes, parts: usize) {
        assert!(self.may_snapshot(), "a snapshot would overtake the last one, or trim what a copy needs");
        let (point, group) =
            (self.log.point(self.applied).expect("the applied entry is in the log"), self.config.group);
        self.log.trim(point);
        self.writes.push(Write::Trim(group, point));
        self.merging = Merging::default();
        if parts > 1 {
            self.merging.parts = changes.split(parts).into();
            self.events.push(Event::Staged);
        }
        self.writes.push(if parts > 1 { Write::Stage(group, changes) } else { Write::Rows(group, changes) });
        self.snapshot_batch = self.taken_batch + 1;
    }

    /// Merges all that is left of a staged snapshot at once.
    pub fn hurry_snapshot(&mut self) {
        while !self.merging.parts.is_empty() {
            self.merge_part();
        }
    }

    pub(super) fn merge_if_due(&mut self, now: Duration) {
        if self.merging.parts.is_empty() || self.snapshot_batch > self.durable_batch {
            return;
        }
        let rest = self.merging.started_at.map_or(Duration::ZERO, |at| now.saturating_sub(at) * REST_PER_WORK);
        let next_at = *self.merging.next_at.get_or_insert(now + rest.min(LONGEST_REST));
        if self.has_come(next_at, now) {
            (self.merging.started_at, self.merging.next_at) = (Some(now), None);
            self.merge_part();
        }
    }

    fn merge_part(&mut self) {
        self.writes.extend(self.merging.parts.pop_front().map(|part| Write::Rows(self.config.group, part)));
        self.writes.extend(self.merging.parts.is_empty().then_some(Write::Unstage(self.config.group)));
        self.snapshot_batch = self.taken_batch + 1;
    }
}
