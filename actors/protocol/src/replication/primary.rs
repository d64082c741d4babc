//! How a primary mirrors its log, and decides what is committed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use keyweir_state::StoreId;
use keyweir_state::keyed::StateError;

use super::log::{Log, LogReader};
use super::{Applied, MirroredEntry};
use super::{Event, MessageBody, Replication, ReplicationMessage};
use crate::Tuning;
use crate::assignment::Assignment;
use crate::assignment::Revisioned;
use keyweir_behaviours::bugs::Bug;

/// An append stops growing at this size, so that a loss doesn't cost a whole window.
const APPEND_BYTES: usize = 256 << 10;

#[derive(Debug)]
enum Mode {
    /// Looking for where the logs agree, one empty append at a time.
    Probing,
    /// Sending entries as they come.
    Mirroring,
    /// Sending the snapshot, one chunk at a time: this one, which starts at `from`, and after which comes `next`.
    Seeding { chunk: u64, from: Vec<u8>, next: Option<Vec<u8>> },
}

impl Mode {
    fn seed_start() -> Self {
        Self::Seeding { chunk: 0, from: Vec::new(), next: None }
    }
}

/// What a primary knows of another copy.
#[derive(Debug)]
pub(super) struct Follower {
    ticket: u64,
    is_in_sync: bool,
    mode: Mode,
    /// The last index sent, and the last that is durable there.
    sent: u64,
    pub matched: u64,
    /// The commit index and round that it has confirmed, and the round last sent.
    commit: u64,
    round: u64,
    sent_round: u64,
    /// The version of the assignment that it has stored.
    version: u64,
    /// Set from when a joining copy's log first agrees: nothing is committed without it from then on.
    pub is_awaited: bool,
    pub has_diverged: bool,
    /// Since when it owes an answer that shows progress.
    pub waiting_since: Option<Duration>,
    resend_at: Option<Duration>,
}

#[derive(Debug)]
pub(super) struct Primary {
    pub epoch: u64,
    /// The assignment that began the epoch, or last removed a copy. Nothing is committed until every in-sync copy has
    /// stored it, so that any of them can put right a registry that loses it.
    pub needed_version: u64,
    /// The index of the epoch's first entry.
    pub first_index: Option<u64>,
    pub followers: BTreeMap<StoreId, Follower>,
    /// Copies that must be seeded when they next join.
    pub distrusted: BTreeSet<StoreId>,
    round: u64,
}

impl Primary {
    pub fn new(assignment: &Assignment) -> Self {
        Self {
            epoch: assignment.epoch,
            needed_version: assignment.version,
            first_index: None,
            followers: BTreeMap::new(),
            distrusted: BTreeSet::new(),
            round: 0,
        }
    }

    pub fn has_started(&self) -> bool {
        self.first_index.is_some()
    }

    /// How far every other copy has the log.
    pub fn mirrored(&self) -> u64 {
        self.followers.values().map(|follower| follower.matched).min().unwrap_or(u64::MAX)
    }

    /// Makes the followers those of `assignment`.
    pub fn follow(&mut self, assignment: &Assignment, me: StoreId, last_index: u64) {
        self.followers.retain(|store, follower| assignment.ticket(*store) == Some(follower.ticket));
        for member in assignment.members().filter(|member| member.store != me) {
            let is_in_sync = assignment.is_in_sync(member.store);
            let follower = self.followers.entry(member.store).or_insert_with(|| Follower {
                ticket: member.ticket,
                is_in_sync,
                mode: if !is_in_sync && self.distrusted.remove(&member.store) {
                    Mode::seed_start()
                } else {
                    Mode::Probing
                },
                sent: last_index,
                matched: 0,
                commit: 0,
                round: 0,
                sent_round: 0,
                version: 0,
                is_awaited: false,
                has_diverged: false,
                waiting_since: None,
                resend_at: None,
            });
            follower.is_in_sync = is_in_sync;
            follower.is_awaited |= is_in_sync;
        }
    }
}

impl Replication {
    /// The entry lets the tail that the primary inherited be committed, and cuts away what others have beyond it.
    pub(super) fn start_epoch(&mut self, entry: Bytes) {
        let index = self.append(entry);
        self.primary.as_mut().expect("it is primary").first_index = Some(index);
    }

    pub(super) fn step_down(&mut self) {
        if self.primary.take().is_some() {
            self.events.push(Event::Deposed);
        }
    }

    /// Starts confirming that it is still primary. A read is safe once [`Replication::confirmed_round`] reaches what
    /// this returns.
    pub fn start_round(&mut self) -> u64 {
        let primary = self.primary.as_mut().expect("only a primary reads");
        primary.round += 1;
        primary.round
    }

    /// The last round that every copy which could have taken over has confirmed.
    pub fn confirmed_round(&self) -> u64 {
        self.primary.as_ref().map_or(0, |primary| {
            let awaited = primary.followers.values().filter(|follower| follower.is_awaited);
            let awaited = awaited.filter(|_| !Bug::SkipReadConfirmation.is_planted());
            awaited.map(|follower| follower.round).min().unwrap_or(primary.round)
        })
    }

    /// How many entries the slowest other copy lacks.
    pub fn replica_lag(&self) -> u64 {
        self.primary.as_ref().map_or(0, |primary| self.log.last_index().saturating_sub(primary.mirrored()))
    }

    pub(super) fn receive_as_primary(&mut self, message: ReplicationMessage, now: Duration) {
        let Some(primary) = self.primary.as_mut().filter(|primary| primary.epoch == message.epoch) else { return };
        let Some(follower) = primary.followers.get_mut(&message.from).filter(|it| it.ticket == message.ticket) else {
            return;
        };
        let has_diverged = match &message.content {
            MessageBody::Appended { applied: Some(Applied { index, digest }), .. } => {
                let first = self.digests.front().map_or(u64::MAX, |first| first.index);
                let own = index.checked_sub(first).and_then(|at| self.digests.get(at as usize));
                own.is_some_and(|own| own.digest != *digest)
            }
            content => *content == MessageBody::Diverged,
        };
        if has_diverged && !matches!(follower.mode, Mode::Seeding { .. }) && !follower.has_diverged {
            follower.has_diverged = true;
            primary.distrusted.insert(message.from);
            self.events.push(Event::Divergence);
        }
        if follower.take(message.content, &self.log) {
            (follower.waiting_since, follower.resend_at) = (Some(now), None);
        }
    }

    /// Commits what it can, and sends what is due.
    pub(super) fn lead(&mut self, now: Duration, reader: &dyn LogReader) -> Result<(), StateError> {
        let (is_promise_durable, is_snapshot_durable) = (self.is_promise_durable(), self.is_snapshot_durable());
        let (Some(primary), Some(Revisioned { value: assignment, .. })) = (&mut self.primary, &self.known) else {
            return Ok(());
        };
        let Some(first_index) = primary.first_index else { return Ok(()) };
        let is_waited_for = |(store, follower): &(&StoreId, &Follower)| {
            follower.is_awaited && !(Bug::EvictWithoutRegistry.is_planted() && self.members.is_dead(**store))
        };
        let awaited = || primary.followers.iter().filter(is_waited_for).map(|(_, follower)| follower);
        let is_stored = is_promise_durable && awaited().all(|follower| follower.has_stored(primary.needed_version));
        let own = if Bug::AcknowledgeBeforeSync.is_planted() { self.log.last_index() } else { self.durable };
        let everywhere = awaited().map(|follower| follower.matched).fold(own, u64::min);
        if everywhere >= first_index && assignment.in_sync.len() >= self.min_copies && is_stored {
            self.commit = self.commit.max(everywhere);
        }
        for (store, follower) in &mut primary.followers {
            let (from, epoch, ticket) = (self.config.me, primary.epoch, follower.ticket);
            let mut feed = CatchUp {
                log: &self.log,
                reader,
                tuning: &self.config.tuning,
                commit: self.commit,
                round: primary.round,
                needed_version: primary.needed_version,
                is_snapshot_durable,
                send: &mut |content| self.messages.push((*store, ReplicationMessage { from, epoch, ticket, content })),
            };
            follower.feed(&mut feed, now)?;
            self.wake_at = self.wake_at.into_iter().chain(follower.resend_at).min();
        }
        Ok(())
    }
}

/// What a follower is fed from.
struct CatchUp<'a> {
    log: &'a Log,
    reader: &'a dyn LogReader,
    tuning: &'a Tuning,
    commit: u64,
    round: u64,
    needed_version: u64,
    is_snapshot_durable: bool,
    send: &'a mut dyn FnMut(MessageBody),
}

impl Follower {
    fn has_stored(&self, version: u64) -> bool {
        self.version >= version || !self.is_in_sync
    }

    /// Takes an answer, and says whether it shows progress.
    fn take(&mut self, answer: MessageBody, log: &Log) -> bool {
        let base = log.base().index;
        if let MessageBody::Appended { version, .. } | MessageBody::Stored(version) = answer {
            self.version = self.version.max(version);
        }
        match (&mut self.mode, answer) {
            (Mode::Probing | Mode::Mirroring, MessageBody::Appended { matched, commit, round, .. })
                if matched >= base =>
            {
                let is_news = matches!(self.mode, Mode::Probing)
                    || matched > self.matched
                    || commit > self.commit
                    || round > self.round;
                (self.commit, self.round) = (self.commit.max(commit), self.round.max(round));
                self.matched = self.matched.max(matched);
                self.sent = if matches!(self.mode, Mode::Probing) { self.matched } else { self.sent.max(matched) };
                (self.mode, self.is_awaited) = (Mode::Mirroring, true);
                is_news
            }
            (Mode::Mirroring, MessageBody::Mismatch { after, hint }) if after > self.matched => {
                (self.mode, self.sent) = (Mode::Probing, hint.max(self.matched).max(base));
                true
            }
            (Mode::Probing, MessageBody::Mismatch { after, hint }) if after == self.sent => {
                if after > base.max(self.matched) {
                    self.sent = hint.min(after - 1).max(self.matched).max(base);
                } else if self.is_awaited {
                    // It lacks entries that it has acknowledged, or that are committed.
                    self.has_diverged = true;
                    return false;
                } else {
                    self.mode = Mode::seed_start();
                }
                true
            }
            (Mode::Seeding { chunk, next, .. }, MessageBody::Seeded(done)) if done == *chunk => {
                self.mode = match next.take() {
                    Some(from) => Mode::Seeding { chunk: done + 1, from, next: None },
                    None => Mode::Probing,
                };
                self.sent = base;
                true
            }
            (Mode::Seeding { chunk, .. }, MessageBody::SeedLost(lost)) if lost == *chunk => {
                self.mode = Mode::seed_start();
                true
            }
            _ => false,
        }
    }

    fn feed(&mut self, feed: &mut CatchUp<'_>, now: Duration) -> Result<(), StateError> {
        let last = feed.log.last_index();
        let is_overdue = self.resend_at.take_if(|at| *at <= now).is_some();
        let is_turn = self.resend_at.is_none();
        match &mut self.mode {
            Mode::Probing if is_turn => self.append(feed, self.sent.max(feed.log.base().index))?,
            Mode::Seeding { chunk, from, next } if is_turn && feed.is_snapshot_durable => {
                let rows = feed.reader.scan(from, feed.tuning.seed_rows)?;
                *next = rows.last().map(|(key, _)| [key.as_slice(), &[0]].concat());
                let end = rows.is_empty().then(|| feed.log.base());
                let rows = rows.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
                (feed.send)(MessageBody::Seed { chunk: *chunk, rows, end });
            }
            Mode::Mirroring => {
                while self.sent < last && feed.log.bytes_between(self.matched, self.sent) < feed.tuning.replica_bytes {
                    let mut bytes = 0;
                    let fits = |index: &u64| {
                        let before = bytes;
                        bytes += feed.log.bytes_between(index - 1, *index);
                        before < APPEND_BYTES.min(feed.tuning.replica_bytes)
                    };
                    self.append(feed, (self.sent + 1..=last).take_while(fits).last().unwrap_or(last))?;
                }
                if is_overdue || self.sent_round < feed.round {
                    self.append(feed, self.sent)?;
                }
                let has_all = self.matched == last && self.commit >= feed.commit && self.round >= feed.round;
                if has_all && self.has_stored(feed.needed_version) {
                    (self.waiting_since, self.resend_at) = (None, None);
                    return Ok(());
                }
            }
            Mode::Probing | Mode::Seeding { .. } => {}
        }
        self.waiting_since.get_or_insert(now);
        self.resend_at.get_or_insert(now + feed.tuning.resend_after);
        Ok(())
    }

    /// Sends the entries after the last one sent, up to `last`.
    fn append(&mut self, feed: &mut CatchUp<'_>, last: u64) -> Result<(), StateError> {
        let point = |index| feed.log.point(index).expect("nothing that a follower lacks is trimmed");
        let after = point(self.sent.max(feed.log.base().index));
        let entry = |index| Ok(MirroredEntry { epoch: point(index).epoch, entry: feed.log.entry(index, feed.reader)? });
        let entries = (after.index + 1..=last).map(entry).collect::<Result<_, StateError>>()?;
        (self.sent, self.sent_round) = (last, feed.round);
        (feed.send)(MessageBody::Append { after, entries, commit: feed.commit, round: feed.round });
        Ok(())
    }
}
