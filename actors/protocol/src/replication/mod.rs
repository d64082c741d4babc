//! Primary-backup replication of one group's log, with the registry as its outside configuration service.
//!
//! An entry is committed when it is durable on every in-sync copy. So any in-sync copy has every committed entry, and
//! may become primary by raising the epoch. A deposed primary can't commit, since the copy that deposed it is one that
//! it must wait for.
//!
//! The caller's duties, after any input:
//! 1. Call [`Replication::poll`].
//! 2. Apply [`Replication::committed_entry`] in order, and report each with [`Replication::applied`].
//! 3. Commit [`Replication::take_writes`] in order, and report each batch with [`Replication::durable`].
//! 4. Send [`Replication::take_messages`], and try [`Replication::take_proposal`] in the registry.

mod log;
mod membership;
mod message;
mod primary;
mod replica;
mod snapshots;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use keyweir_state::codec::decode_stored;
use keyweir_state::keyed::StateError;
use keyweir_state::store::{StoredGroup, Write};
use keyweir_state::{GroupId, LogPoint, StoreError, StoreId, codec};
use serde::{Deserialize, Serialize};

pub use log::LogReader;
pub use log::LogSize;
pub use message::{Applied, MessageBody, MirroredEntry, ReplicationMessage};

use self::log::Log;
use self::primary::Primary;
use self::snapshots::Merging;
use crate::Tuning;
use crate::assignment::Assignment;
use crate::assignment::Revisioned;
use crate::detector::Members;
use crate::entry::EntryBody;
use crate::tally::Tally;
use keyweir_behaviours::bugs::Bug;

/// How many of its latest digests a copy keeps. A replica's report is at most a few commits old.
const DIGESTS: usize = 128;

/// Something worth counting or logging.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    /// It became primary of a new group, or again after a restart.
    Started,
    /// It took over from a dead primary.
    Failover,
    /// It took over from a living primary, as the placement asked.
    HandOver,
    /// It learned of a later epoch, and is no longer primary.
    Deposed,
    /// It cut its log back to where it agrees with its primary's.
    LogRepair,
    /// It received a whole snapshot.
    Seeded,
    /// It found that a replica's results differ from its own.
    Divergence,
    /// It removed a copy from the in-sync set.
    Eviction,
    /// It added a copy to the in-sync set.
    Admission,
    /// It refused a message from an earlier epoch.
    StaleEpoch,
    /// It dropped its data, since the group has moved.
    Dropped,
    /// It staged a snapshot, to merge it in parts.
    Staged,
}

/// What a copy must remember, and has made durable before it acts on it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HardState {
    /// It refuses messages from epochs below this.
    pub epoch: u64,
    /// The last assignment that it acted on. It ignores older ones, and a lost registry is restored from these.
    pub assignment: Assignment,
    /// Its ticket, or 0 while it isn't a member.
    pub ticket: u64,
    /// The last ticket under which a seed was completed.
    pub(crate) seeded: u64,
    /// Whether its rows are a part of a seed.
    pub is_partial: bool,
}

impl HardState {
    /// The promise that a store holds for a group.
    pub fn of(stored: &StoredGroup) -> Result<Self, StoreError> {
        if stored.promise.is_empty() { Ok(Self::default()) } else { decode_stored(&stored.promise) }
    }
}

/// What doesn't change in a copy's life.
#[derive(Clone, Debug)]
pub struct CopyConfig {
    /// The group.
    pub group: GroupId,
    /// This copy's store.
    pub me: StoreId,
    /// A number that no other life of this copy has.
    pub claim: u64,
    /// Sizes and times.
    pub tuning: Arc<Tuning>,
}

/// How far a copy's log has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Indexes {
    /// The last entry that is applied.
    pub applied: u64,
    /// The last that is committed.
    pub committed: u64,
    /// The last of all.
    pub last: u64,
}

/// A seed that a copy is being sent.
#[derive(Clone, Copy)]
struct Seeding {
    ticket: u64,
    next_chunk: u64,
}

/// One copy's part in the protocol.
pub struct Replication {
    config: CopyConfig,
    promise: HardState,
    log: Log,
    durable: u64,
    commit: u64,
    applied: u64,
    digests: VecDeque<Applied>,
    primary: Option<Primary>,

    /// The latest assignment seen, and its revision in the registry.
    known: Option<Revisioned<Assignment>>,
    targets: Vec<StoreId>,
    /// Nothing is committed on fewer copies.
    min_copies: usize,
    members: Arc<Members>,
    outcome: Option<Tally>,
    /// When a compare-and-set may next be tried. `None` while one is under way.
    propose_at: Option<Duration>,
    primary_dead_since: Option<Duration>,
    seeding: Option<Seeding>,
    /// When to ask for a seed again, if its own state can't be trusted.
    diverged: Option<Duration>,
    is_dropped: bool,

    writes: Vec<Write>,
    /// Batches of writes are numbered from 1. These are the last one taken, and the last one that is durable.
    taken_batch: u64,
    durable_batch: u64,
    /// For each batch under way, the last index of the log that it completes.
    batch_ends: VecDeque<u64>,
    /// The batches that last changed the snapshot in any way, and that last replaced it.
    snapshot_batch: u64,
    replaced_batch: u64,
    merging: Merging,
    /// The batch that last changed the promise.
    promise_batch: u64,
    /// Answers that wait for a batch to be durable.
    answers: VecDeque<(u64, StoreId, ReplicationMessage)>,
    messages: Vec<(StoreId, ReplicationMessage)>,
    proposal: Option<Revisioned<Assignment>>,
    events: Vec<Event>,
    wake_at: Option<Duration>,
}

impl Replication {
    /// A copy that starts from what its store holds. It is a replica until it has raised the epoch itself.
    pub fn new(config: CopyConfig, stored: &StoredGroup) -> Result<Self, StoreError> {
        let log = Log::new(stored);
        let mut copy = Self {
            config,
            promise: HardState::of(stored)?,
            durable: log.last_index(),
            commit: log.base().index,
            applied: log.base().index,
            log,
            digests: VecDeque::new(),
            primary: None,
            known: None,
            targets: Vec::new(),
            min_copies: 1,
            members: Arc::default(),
            outcome: None,
            propose_at: Some(Duration::ZERO),
            primary_dead_since: None,
            seeding: None,
            diverged: None,
            is_dropped: false,
            writes: Vec::new(),
            taken_batch: 0,
            durable_batch: 0,
            batch_ends: VecDeque::new(),
            snapshot_batch: 0,
            replaced_batch: 0,
            merging: Merging::default(),
            promise_batch: 0,
            answers: VecDeque::new(),
            messages: Vec::new(),
            proposal: None,
            events: Vec::new(),
            wake_at: None,
        };
        if copy.promise.is_partial {
            copy.clear();
        }
        Ok(copy)
    }

    /// Takes a message from another copy.
    pub fn receive(&mut self, message: ReplicationMessage, now: Duration) {
        match message.content {
            MessageBody::Append { .. } | MessageBody::Seed { .. } => self.receive_as_replica(message),
            _ => self.receive_as_primary(message, now),
        }
    }

    /// Does whatever is due. `first_entry` encodes the entry that a new primary starts its epoch with.
    pub fn poll(
        &mut self,
        now: Duration,
        reader: &dyn LogReader,
        first_entry: impl FnOnce(EntryBody) -> Bytes,
    ) -> Result<(), StateError> {
        self.wake_at = None;
        if self.primary.as_ref().is_some_and(|primary| !primary.has_started()) && self.is_promise_durable() {
            self.start_epoch(first_entry(EntryBody::first(self.promise.assignment.loss_epoch)));
        }
        self.merge_if_due(now);
        self.lead(now, reader)?;
        self.review_membership(now);
        let mirrored = self.primary.as_ref().map_or(u64::MAX, Primary::mirrored);
        self.log.release(self.applied.min(self.durable).min(mirrored));
        Ok(())
    }

    /// When [`Replication::poll`] must be called even if nothing happens.
    pub fn wake_at(&self) -> Option<Duration> {
        self.wake_at
    }

    /// Says whether `at` has come. If not, it will be woken then.
    fn has_come(&mut self, at: Duration, now: Duration) -> bool {
        if at > now {
            self.wake_at = Some(self.wake_at.map_or(at, |known| known.min(at)));
        }
        at <= now
    }

    /// Adds an entry to the log, and returns its index. Only for a copy that [leads](Replication::leads).
    pub fn append(&mut self, entry: Bytes) -> u64 {
        let primary = self.primary.as_ref().expect("only a primary appends");
        assert!(primary.epoch >= self.promise.epoch, "a primary that knows of a later epoch must not append");
        let point = LogPoint { index: self.log.last_index() + 1, epoch: primary.epoch };
        self.put(point, entry);
        point.index
    }

    fn put(&mut self, point: LogPoint, entry: Bytes) {
        assert!(point.index > self.commit, "a committed entry of {} would be replaced", self.config.group);
        self.forget_durability_from(point.index);
        self.log.put(point, entry.clone());
        self.writes.push(Write::Append(self.config.group, point, entry));
    }

    fn forget_durability_from(&mut self, index: u64) {
        if index <= self.log.last_index() {
            for end in self.batch_ends.iter_mut().chain([&mut self.durable]) {
                *end = (*end).min(index.saturating_sub(1));
            }
        }
    }

    fn store_promise(&mut self) {
        self.writes.push(Write::Promise(self.config.group, codec::encode(&self.promise)));
        self.promise_batch = self.taken_batch + 1;
    }

    /// Until it is, a copy starts no epoch, commits nothing and proposes nothing. After a crash it could otherwise serve
    /// the last primary, or have acted on an assignment that no disk has, should the registry lose it.
    fn is_promise_durable(&self) -> bool {
        self.promise_batch <= self.durable_batch
    }

    /// Throws away the log and the snapshot, which leaves a valid copy of an empty log.
    fn clear(&mut self) {
        self.writes.push(Write::Clear(self.config.group));
        (self.promise.is_partial, self.seeding, self.diverged) = (false, None, None);
        self.store_promise();
        self.restart_at(LogPoint::default());
    }

    fn restart_at(&mut self, base: LogPoint) {
        self.forget_durability_from(0);
        self.log = Log::starting_at(base);
        (self.commit, self.applied) = (base.index, base.index);
        self.digests.clear();
        self.merging = Merging::default();
        (self.snapshot_batch, self.replaced_batch) = (self.taken_batch + 1, self.taken_batch + 1);
    }

    /// The batch that holds the last write so far.
    fn current_batch(&self) -> u64 {
        self.taken_batch + u64::from(!self.writes.is_empty())
    }

    /// The writes to commit next, as one.
    pub fn take_writes(&mut self) -> Option<Vec<Write>> {
        if self.writes.is_empty() {
            return None;
        }
        self.taken_batch += 1;
        self.batch_ends.push_back(self.log.last_index());
        if Bug::AcknowledgeBeforeSync.is_planted() {
            self.messages.extend(self.answers.drain(..).map(|(_, to, message)| (to, message)));
        }
        Some(std::mem::take(&mut self.writes))
    }

    /// The oldest batch of writes that was under way is durable. Returns how far the log now is.
    pub fn durable(&mut self) -> u64 {
        self.durable_batch += 1;
        self.durable = self.batch_ends.pop_front().expect("a batch was under way");
        while let Some((_, to, message)) = self.answers.pop_front_if(|(batch, ..)| *batch <= self.durable_batch) {
            self.messages.push((to, message));
        }
        self.durable
    }

    /// The messages to send.
    pub fn take_messages(&mut self) -> Vec<(StoreId, ReplicationMessage)> {
        std::mem::take(&mut self.messages)
    }

    /// What has happened.
    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    /// The latest epoch that it knows of.
    pub fn epoch(&self) -> u64 {
        self.promise.epoch
    }

    /// The epoch in which it is primary, once it may append.
    pub fn leads(&self) -> Option<u64> {
        self.primary.as_ref().filter(|primary| primary.has_started()).map(|primary| primary.epoch)
    }

    /// Names the snapshot that the caller's state must rest on, or is `None` while that is being replaced. When the
    /// name changes, the caller must restore its state.
    pub fn snapshot_generation(&self) -> Option<u64> {
        (!self.promise.is_partial && self.replaced_batch <= self.durable_batch).then_some(self.replaced_batch)
    }

    /// How far its log has come.
    pub fn indexes(&self) -> Indexes {
        let is_early = Bug::ReleaseBeforeCommit.is_planted() && self.primary.is_some();
        let (applied, last) = (self.applied, self.log.last_index());
        Indexes { applied, committed: if is_early { last } else { self.commit.max(applied) }, last }
    }

    /// An entry after the snapshot.
    pub fn committed_entry(&self, index: u64, reader: &dyn LogReader) -> Result<Bytes, StoreError> {
        self.log.entry(index, reader)
    }

    /// The next entry has been applied, and this is the digest of the results up to it.
    pub fn applied(&mut self, digest: u64) {
        assert!(self.applied < self.indexes().committed, "an entry was applied before it was committed");
        self.applied += 1;
        if self.digests.len() == DIGESTS {
            self.digests.pop_front();
        }
        self.digests.push_back(Applied { index: self.applied, digest });
    }

    /// How many entries the log has after the snapshot, and how many bytes.
    pub fn log_size(&self) -> LogSize {
        self.log.size()
    }

    /// Whether its data is gone for good, and its actor can stop.
    pub fn is_dropped(&self) -> bool {
        self.is_dropped && self.current_batch() <= self.durable_batch
    }
}
