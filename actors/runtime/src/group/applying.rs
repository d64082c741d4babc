//! Applies committed entries.

use std::time::Duration;

use keyweir_protocol::entry::{Entry, EntryBody, Skip};
use keyweir_protocol::machine::{ApplyError, Machine, PanickedStep};
use keyweir_protocol::replication::Indexes;

use super::{Failure, Group, Link, SnapshotNeed};
use crate::records::JobState;
use crate::{Error, ErrorKind};

/// A copy whose own code panics where its primary's didn't tries again after this long.
const RETRY_PANICKED_AFTER: Duration = Duration::from_secs(3);
/// Nobody waits for a replica's state. So it applies entries this much later, when results and answers have had their turn.
const REPLICA_DELAY: Duration = Duration::from_millis(4);
/// How many entries one message applies before the actor reads its mailbox again.
const ENTRIES_PER_TURN: usize = 256;

#[derive(Default)]
pub(super) struct Applying {
    /// See [`Replication::snapshot_generation`](keyweir_protocol::replication::Replication::snapshot_generation).
    generation: Option<u64>,
    /// The committed skips of entries that are not yet applied, from the log up to `scanned`.
    skips: Vec<Skip>,
    scanned: u64,
    /// When a replica applies the entries that wait.
    due_at: Option<Duration>,
    panicked: Option<PanickedStep>,
    /// When the panicked is tried again, and the epoch in which it was dealt with.
    retry_at: Duration,
    handled_in: Option<u64>,
}

impl Applying {
    pub fn new(panicked: Option<PanickedStep>, link: &Link) -> Self {
        Self { panicked, retry_at: link.now + RETRY_PANICKED_AFTER, ..Self::default() }
    }

    /// The job was resumed, so the step that panicked gets another try.
    pub fn forgive(&mut self) {
        self.panicked = None;
    }
}

fn is_same_step(a: &Skip, b: &Skip) -> bool {
    (a.index, a.step) == (b.index, b.step)
}

impl Group {
    pub(super) fn apply_committed(&mut self) -> Result<(), Failure> {
        let generation = self.link.replication.snapshot_generation();
        if generation != self.applying.generation {
            self.machine = if generation.is_some() { self.restore()? } else { None };
            (self.applying.generation, self.applying.scanned) = (generation, 0);
            self.applying.skips.clear();
        }
        let Indexes { applied, committed: commit, .. } = self.link.replication.indexes();
        if self.machine.is_none() {
            let is_too_old = generation.is_some() && self.link.footing.cut < self.link.job.dataflow.plan.cut;
            return if is_too_old && commit > applied { self.give_up_old_state() } else { Ok(()) };
        }
        if commit > applied
            && self.link.replication.leads().is_none()
            && !self.link.has_come(*self.applying.due_at.get_or_insert(self.link.now + REPLICA_DELAY))
        {
            return Ok(());
        }
        for index in self.applying.scanned.max(applied) + 1..=commit {
            self.applying.skips.extend(Entry::skip(&self.link.replication.committed_entry(index, &self.stored)?)?);
            self.applying.scanned = index;
        }
        for index in (applied + 1..=commit).take(ENTRIES_PER_TURN) {
            if self.machine.as_ref().is_some_and(|machine| self.saving.must_make_room(&mut self.link, machine))
                || self.must_wait_at(index)?
            {
                return Ok(());
            }
            let bytes = self.link.replication.committed_entry(index, &self.stored)?;
            let entry = Entry::decode(&bytes)?;
            if let EntryBody::Begin(cut) = entry.body
                && !self.begin(cut)?
            {
                return Ok(());
            }
            self.apply(index, entry, &bytes)?;
        }
        if !self.link.has_applied(commit) {
            self.link.wake_by(Some(self.link.now));
        } else {
            self.applying.due_at = None;
        }
        Ok(())
    }

    fn apply(&mut self, index: u64, entry: Entry, bytes: &[u8]) -> Result<(), Failure> {
        let (link, machine) = (&mut self.link, self.machine.as_mut().expect("there is a snapshot to apply it to"));
        let producer = if let EntryBody::Batch(batch) = &entry.body { Some(batch.from) } else { None };
        let skips: Vec<_> = self.applying.skips.extract_if(.., |skip| skip.index <= index).collect();
        let skips: Vec<_> = skips.into_iter().filter(|skip| skip.index == index).collect();
        let started_at = link.core.host.now();
        machine.apply(index, entry, &skips).map_err(|error| match error {
            ApplyError::State(error) => Failure::State(error),
            ApplyError::Panic(step) => Failure::Panic(step),
        })?;
        self.saving.work += link.core.host.now().saturating_sub(started_at);
        link.replication.applied(machine.digest());
        if let Some(observer) = &link.core.observer {
            observer.applied(link.id, index, bytes, machine.digest(), link.replication.leads());
        }
        if matches!(machine, Machine::Stage(stage) if stage.missed_a_skip()) {
            link.replication.distrust();
        }
        // The actor is restarted at the cut, and then has nothing to replay.
        if producer.is_some() && matches!(machine, Machine::Stage(stage) if stage.frontier().is_sealed) {
            self.saving.ask_for_snapshot(SnapshotNeed::Urgent);
        }
        self.leading.applied(link, machine, index, producer);
        Ok(())
    }

    /// Whether the entry at `index` has a step that panics every time, which no committed entry rejects yet. A primary
    /// then logs one that does, or fails the job.
    fn must_wait_at(&mut self, index: u64) -> Result<bool, Failure> {
        let (link, applying) = (&mut self.link, &mut self.applying);
        let Some(panicked) = applying.panicked.as_ref().filter(|panicked| panicked.skip.index == index) else {
            return Ok(false);
        };
        if applying.skips.iter().any(|skip| is_same_step(skip, &panicked.skip)) {
            return Ok(false);
        }
        if matches!(link.state, JobState::Failed(_)) {
            return Ok(true);
        }
        let epoch = link.replication.leads();
        let rejects_panics = link.job.dataflow.plan.options.rejects_panics;
        if epoch.is_some() && std::mem::replace(&mut applying.handled_in, epoch) != epoch {
            if !rejects_panics {
                link.core.fail_job(&link.job, Error::new(ErrorKind::Failed, Failure::Panic(panicked.clone())));
                return Ok(!link.has_come(applying.retry_at));
            }
            let Indexes { committed: commit, last, .. } = link.replication.indexes();
            for uncommitted in commit + 1..=last {
                let skip = Entry::skip(&link.replication.committed_entry(uncommitted, &self.stored)?)?;
                if skip.is_some_and(|skip| is_same_step(&skip, &panicked.skip)) {
                    return Ok(true);
                }
            }
            link.append(EntryBody::Skip(panicked.skip.clone()));
        }
        Ok(epoch.is_some() && rejects_panics || !link.has_come(applying.retry_at))
    }
}
