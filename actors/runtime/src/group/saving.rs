//! When a copy folds its log into a snapshot, and when it gives up memory.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use keyweir_plan::Snapshots;
use keyweir_protocol::machine::{Footprint, Machine};
use keyweir_protocol::replication::LogSize;
use keyweir_state::keyed::Changes;
use keyweir_state::store::parts_to_merge;
use tokio::sync::OwnedMutexGuard;

use super::snapshots::Triggers;
use super::{Failure, Link, ToActor};
use crate::node::memory::{Account, Pressure};

/// Writing a row of a snapshot costs about as much as logging and replaying this many bytes.
const LOG_BYTES_PER_ROW: u64 = 256;
/// A snapshot of this many rows is cheap, whatever it trims.
const CHEAP_ROWS: u64 = 512;
/// A stage's groups take snapshots once their logs would take this long to replay on one core, in all.
const REPLAY_TIME: Duration = Duration::from_secs(2);
/// Such a snapshot waits until the work that it saves is at least this for each row: about twice a row's own cost.
const WORK_PER_ROW: Duration = Duration::from_micros(10);
/// Even a node that is past its budget has only so many large snapshots under way, since each is a copy of what it stores.
const MOST_AT_ONCE: usize = 3;
/// The most that is set aside for each row of a snapshot.
const ROOM_PER_ROW: usize = 4096;
/// A copy that waits for others to make room looks again after this long.
const GIVING_WAY: Duration = Duration::from_millis(1);

/// How much a node needs a group to take a snapshot.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum SnapshotNeed {
    #[default]
    None,
    IfTrifling,
    IfCheap,
    Urgent,
}

/// A copy's place in the node's queue of large snapshots.
pub enum Turn {
    None,
    Awaited,
    Held(#[expect(dead_code, reason = "dropping it passes the turn on")] OwnedMutexGuard<()>),
}

pub(super) struct Saving {
    need: SnapshotNeed,
    /// The time that applying has taken since the last snapshot, which a restart would take again.
    pub work: Duration,
    /// Whether it has yet to see that its last snapshot is durable.
    is_under_way: bool,
    pub policy: Arc<Snapshots>,
    pub triggers: Triggers,
    pub turn: Turn,
    account: Account,
}

impl Saving {
    pub fn new(link: &Link) -> Self {
        Self {
            need: SnapshotNeed::None,
            work: Duration::ZERO,
            is_under_way: false,
            policy: Arc::new(link.job.dataflow.plan.options.snapshots.clone()),
            triggers: Triggers::default(),
            turn: Turn::None,
            account: link.core.memory.open_account(),
        }
    }

    pub fn ask_for_snapshot(&mut self, need: SnapshotNeed) {
        self.need = self.need.max(need);
    }

    /// Takes a snapshot if one is due.
    pub fn poll(&mut self, link: &mut Link, machine: Option<&mut Machine>) -> Result<(), Failure> {
        match machine {
            Some(machine) => self.save_if_due(link, machine)?,
            None => {
                self.account.set(0);
                self.account.set_saving(false);
            }
        }
        if !self.is_under_way || link.replication.is_snapshot_durable() {
            self.pass_turn_on();
        }
        Ok(())
    }

    /// Whether the copy holds so much that a snapshot must come before its next entry: one that is under way, or one that it
    /// can take now. While the node is that far over its budget, a stage's smaller copies wait for those snapshots too.
    pub fn must_make_room(&mut self, link: &mut Link, machine: &Machine) -> bool {
        let Footprint { dirty_rows, memory_bytes } = machine.footprint();
        let is_over = self.account.set(memory_bytes) == Pressure::Stop;
        let must_save = is_over && !self.is_under_way && dirty_rows > 0 && link.replication.may_snapshot();
        if must_save {
            // Only that snapshot wakes the copy, so it is taken even if others make room meanwhile.
            self.ask_for_snapshot(SnapshotNeed::Urgent);
        }
        let must_give_way = matches!(machine, Machine::Stage(_)) && self.account.must_give_way();
        if must_give_way {
            link.wake_by(Some(link.now + GIVING_WAY));
        }
        must_save || is_over && self.is_under_way || must_give_way
    }

    fn pass_turn_on(&mut self) {
        if let Turn::Held(_) = self.turn {
            self.turn = Turn::None;
        }
    }

    /// Gives up memory if the node wants it, as far as the last snapshot allows.
    pub fn shrink_if_due(&mut self, link: &Link, machine: &mut Machine) {
        if !link.replication.is_snapshot_durable() {
            return;
        }
        let Footprint { dirty_rows, memory_bytes } = machine.footprint();
        let (is_pressed, has_saved) =
            (self.account.set(memory_bytes) > Pressure::None, std::mem::take(&mut self.is_under_way));
        if has_saved || is_pressed && dirty_rows == 0 {
            machine.shrink(if is_pressed { self.account.allowance() } else { usize::MAX });
        }
        if has_saved {
            self.account.set(machine.footprint().memory_bytes);
            self.account.set_saving(false);
            self.pass_turn_on();
        }
    }

    fn save_if_due(&mut self, link: &mut Link, machine: &mut Machine) -> Result<(), Failure> {
        let Footprint { dirty_rows, memory_bytes } = machine.footprint();
        let pressure = self.account.set(memory_bytes);
        link.slot().memory_bytes.store(memory_bytes as u64, Relaxed);
        let is_urgent = pressure >= Pressure::AtOnce || self.need == SnapshotNeed::Urgent;
        if is_urgent || self.account.must_give_way() {
            link.replication.hurry_snapshot();
        }
        let is_due = self.is_due(link, machine, dirty_rows as u64) || pressure > Pressure::None && dirty_rows > 0;
        if !is_due || !link.replication.may_snapshot() {
            return Ok(());
        }
        let needs_turn = dirty_rows > link.core.settings.tuning.large_snapshot_rows
            && (!is_urgent || self.account.others_saving() >= MOST_AT_ONCE);
        match self.turn {
            Turn::None if needs_turn => {
                let (turn, myself) = (link.core.snapshot_turn.clone(), link.myself.clone());
                tokio::spawn(async move { _ = myself.cast(ToActor::Turn(Turn::Held(turn.lock_owned().await))) });
                self.turn = Turn::Awaited;
            }
            Turn::Awaited if needs_turn => {}
            _ => {
                // Room that isn't used is never touched, where growing would copy, and touch twice as much.
                let mut changes = Changes::with_capacity(dirty_rows + 2, memory_bytes.min(dirty_rows * ROOM_PER_ROW));
                machine.save(&mut changes)?;
                link.footing.save(&mut changes);
                changes.sort();
                // Only an endless job has results that somebody waits for meanwhile.
                let may_wait = needs_turn && !is_urgent && link.job.dataflow.is_endless();
                let stored_bytes = if may_wait { link.core.store.snapshot_bytes(link.id)? } else { 0 };
                let parts = parts_to_merge(&changes, stored_bytes, link.core.settings.tuning.merge_bytes);
                link.replication.snapshot(changes, parts);
                self.account.set_saving(true);
                self.triggers.taken(link);
                (self.need, self.work, self.is_under_way) = (SnapshotNeed::None, Duration::ZERO, true);
            }
        }
        Ok(())
    }

    /// Whether the job's policy, or the length of the log, calls for a snapshot of so many `dirty` rows.
    fn is_due(&mut self, link: &mut Link, machine: &mut Machine, dirty: u64) -> bool {
        let LogSize { entries, bytes } = link.replication.log_size();
        let is_full = self.policy.is_full(entries, bytes);
        let is_called_for = self.triggers.is_due(link, machine, &self.policy) || is_full == Some(true);
        let tuning = &link.core.settings.tuning;
        let is_wanted = self.need == SnapshotNeed::IfCheap
            || is_full.is_none() && (bytes >= tuning.snapshot_bytes || entries >= tuning.snapshot_entries);
        let (bytes_under_way, is_stale) = match machine {
            Machine::Stage(stage) => (stage.outbox().bytes() as u64, false),
            Machine::Source(source) => (source.record_bytes() as u64, source.has_stale_snapshot()),
            Machine::Sink(_) | Machine::Loading(_) => (0, false),
        };
        // A snapshot copies the records and results that are under way, so it waits until it trims many times as much.
        let is_cheap = dirty <= CHEAP_ROWS + bytes / LOG_BYTES_PER_ROW && 4 * bytes_under_way <= bytes;
        // Few keys make a snapshot so cheap that the log, and with it the file, may as well stay small.
        let cost = dirty * LOG_BYTES_PER_ROW + bytes_under_way;
        // Groups whose logs grow alike would otherwise all write in one commit, and stall it.
        let least_bytes = tuning.snapshot_bytes * (64 + u64::from(link.id.index) * 37 % 64) / 1024;
        let is_trifling = is_full.is_none()
            && (bytes > least_bytes.max(4 * cost) || self.need == SnapshotNeed::IfTrifling && cost == 0);
        let work_worth_saving = (REPLAY_TIME / link.stage().groups).max(WORK_PER_ROW.saturating_mul(dirty as u32));
        let is_slow_to_replay = is_full.is_none() && self.work >= work_worth_saving;
        self.need == SnapshotNeed::Urgent
            || is_called_for
            || is_slow_to_replay
            || is_trifling
            || is_stale
            || is_wanted && is_cheap
    }
}
