//! Applies committed entries, and folds them into snapshots.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use keyweir_plan::Snapshots;
use keyweir_protocol::entry::{Entry, EntryBody, Skip};
use keyweir_protocol::machine::{ApplyError, Footprint, Machine, PanickedStep};
use keyweir_protocol::replication::Indexes;
use keyweir_protocol::replication::LogSize;
use keyweir_state::keyed::Changes;

use super::snapshots::Triggers;
use super::{Failure, Group, Link};
use crate::records::JobState;
use crate::{Error, ErrorKind};

/// Writing a row of a snapshot costs about as much as logging and replaying this many bytes.
const LOG_BYTES_PER_ROW: u64 = 256;
/// A snapshot of this many rows is cheap, whatever it trims.
const CHEAP_ROWS: u64 = 512;
/// A stage's groups take snapshots once their logs would take this long to replay on one core, in all.
const REPLAY_TIME: Duration = Duration::from_secs(2);
/// Such a snapshot waits until the work that it saves is at least this for each row: about twice a row's own cost.
const WORK_PER_ROW: Duration = Duration::from_micros(10);
/// A copy whose own code panics where its primary's didn't tries again after this long.
const RETRY_PANICKED_AFTER: Duration = Duration::from_secs(3);
/// How many entries one message applies before the actor reads its mailbox again.
const ENTRIES_PER_TURN: usize = 256;

/// How much a node needs a group to take a snapshot.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum SnapshotNeed {
    #[default]
    None,
    IfTrifling,
    IfCheap,
    Urgent,
}

#[derive(Default)]
pub(super) struct Applying {
    /// See [`Replication::snapshot_generation`](keyweir_protocol::replication::Replication::snapshot_generation).
    generation: Option<u64>,
    /// The committed skips of entries that are not yet applied, from the log up to `scanned`.
    skips: Vec<Skip>,
    scanned: u64,
    panicked: Option<PanickedStep>,
    /// When the panicked is tried again, and the epoch in which it was dealt with.
    retry_at: Duration,
    handled_in: Option<u64>,
    need: SnapshotNeed,
    /// The time that applying has taken since the last snapshot, which a restart would take again.
    work: Duration,
    /// Whether memory can be given up once the snapshot under way is durable.
    may_shrink: bool,
    pub policy: Arc<Snapshots>,
    pub triggers: Triggers,
}

impl Applying {
    pub fn new(panicked: Option<PanickedStep>, link: &Link) -> Self {
        let policy = Arc::new(link.job.dataflow.plan.options.snapshots.clone());
        Self { panicked, policy, retry_at: link.now + RETRY_PANICKED_AFTER, ..Self::default() }
    }

    /// The job was resumed, so the step that panicked gets another try.
    pub fn forgive(&mut self) {
        self.panicked = None;
    }

    pub fn ask_for_snapshot(&mut self, need: SnapshotNeed) {
        self.need = self.need.max(need);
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
        for index in self.applying.scanned.max(applied) + 1..=commit {
            self.applying.skips.extend(Entry::skip(&self.link.replication.committed_entry(index, &self.stored)?)?);
            self.applying.scanned = index;
        }
        for index in (applied + 1..=commit).take(ENTRIES_PER_TURN) {
            if self.must_wait_at(index)? {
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
        self.applying.work += link.core.host.now().saturating_sub(started_at);
        link.replication.applied(machine.digest());
        if let Some(observer) = &link.core.observer {
            observer.applied(link.id, index, bytes, machine.digest(), link.replication.leads());
        }
        if matches!(machine, Machine::Stage(stage) if stage.missed_a_skip()) {
            link.replication.distrust();
        }
        // The actor is restarted at the cut, and then has nothing to replay.
        if producer.is_some() && matches!(machine, Machine::Stage(stage) if stage.frontier().is_sealed) {
            self.applying.need = SnapshotNeed::Urgent;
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

    pub(super) fn snapshot_if_due(&mut self) -> Result<(), Failure> {
        let (link, Some(machine)) = (&mut self.link, &mut self.machine) else { return Ok(()) };
        let share = link.core.memory_share();
        let is_over = machine.footprint().memory_bytes > share;
        if link.replication.is_snapshot_durable()
            && (self.applying.may_shrink || is_over && machine.footprint().dirty_rows == 0)
        {
            // Going well under the budget keeps the next few keys from forcing another snapshot.
            machine.shrink(if is_over { share / 2 } else { share });
            self.applying.may_shrink = false;
        }
        let Footprint { dirty_rows: dirty, memory_bytes } = machine.footprint();
        let LogSize { entries, bytes } = link.replication.log_size();
        link.slot().memory_bytes.store(memory_bytes as u64, Relaxed);
        let is_full = self.applying.policy.is_full(entries, bytes);
        let is_called_for =
            self.applying.triggers.is_due(link, machine, &self.applying.policy) || is_full == Some(true);
        let tuning = &link.core.settings.tuning;
        let is_wanted = self.applying.need == SnapshotNeed::IfCheap
            || is_full.is_none() && (bytes >= tuning.snapshot_bytes || entries >= tuning.snapshot_entries);
        let (outbox_bytes, logged_records, is_stale) = match machine {
            Machine::Stage(stage) => (stage.outbox().bytes() as u64, 0, false),
            Machine::Source(source) => (0, source.record_bytes() as u64, source.has_stale_snapshot()),
            Machine::Sink(_) | Machine::Loading(_) => (0, 0, false),
        };
        // A snapshot copies the records that a source has under way, so it waits until it trims many times as much.
        let is_cheap = dirty as u64 <= CHEAP_ROWS + bytes / LOG_BYTES_PER_ROW && 4 * logged_records <= bytes;
        // Few keys make a snapshot so cheap that the log, and with it the file, may as well stay small.
        let cost = dirty as u64 * LOG_BYTES_PER_ROW + outbox_bytes + logged_records;
        // Groups whose logs grow alike would otherwise all write in one commit, and stall it.
        let least_bytes = tuning.snapshot_bytes * (64 + u64::from(link.id.index) * 37 % 64) / 1024;
        let is_trifling = is_full.is_none()
            && (bytes > least_bytes.max(4 * cost) || self.applying.need == SnapshotNeed::IfTrifling && cost == 0);
        let is_urgent = self.applying.need == SnapshotNeed::Urgent || memory_bytes > share && dirty > 0;
        let work_worth_saving = (REPLAY_TIME / link.stage().groups).max(WORK_PER_ROW.saturating_mul(dirty as u32));
        let is_slow_to_replay = is_full.is_none() && self.applying.work >= work_worth_saving;
        let is_due =
            is_urgent || is_called_for || is_slow_to_replay || is_trifling || is_stale || is_wanted && is_cheap;
        if is_due && link.replication.may_snapshot() {
            let mut changes = Changes::default();
            machine.save(&mut changes)?;
            link.footing.save(&mut changes);
            link.replication.snapshot(changes);
            self.applying.triggers.taken(link);
            (self.applying.need, self.applying.work, self.applying.may_shrink) =
                (SnapshotNeed::None, Duration::ZERO, true);
        }
        Ok(())
    }
}
