//! How copies join, leave and take over. A read of the registry is a hint; only a compare-and-set grants anything.

use std::sync::Arc;
use std::time::Duration;

use keyweir_state::StoreId;

use super::primary::Primary;
use super::{Event, MessageBody, Replication};
use crate::assignment::Revisioned;
use crate::assignment::{Assignment, Member};
use crate::detector::Members;
use crate::tally::Tally;
use keyweir_behaviours::bugs::Bug;

impl Replication {
    /// Says where the group's copies should be, the primary first, how few of them may commit, and who is alive.
    pub fn situate(&mut self, targets: Vec<StoreId>, min_copies: usize, members: Arc<Members>) {
        let min_copies = if Bug::CommitOnOneDisk.is_planted() { 1 } else { min_copies };
        (self.targets, self.min_copies, self.members) = (targets, min_copies, members);
    }

    /// The group has finished. Its primary records that in the registry.
    pub fn finish(&mut self, outcome: Tally) {
        self.outcome = Some(outcome);
    }

    /// A compare-and-set to try: the revision to expect, and the value. Whatever comes of it, call
    /// [`Replication::proposed`] afterwards.
    pub fn take_proposal(&mut self) -> Option<Revisioned<Assignment>> {
        self.proposal.take()
    }

    /// The compare-and-set has ended. If it is not known to have been written, it may still be.
    pub fn proposed(&mut self, is_written: bool, now: Duration) {
        self.propose_at = Some(if is_written { now } else { now + self.config.tuning.resend_after });
    }

    /// Takes an assignment that the registry has held at `revision`.
    pub fn observe(&mut self, revision: u64, assignment: Assignment) {
        // A registry that has been checked gives the same assignment a new revision.
        if let Some(known) = self.known.as_mut().filter(|known| known.value == assignment) {
            known.revision = revision.max(known.revision);
        }
        let is_known = self.known.as_ref().is_some_and(|known| known.value.version >= assignment.version);
        if is_known || assignment.version < self.promise.assignment.version || self.is_dropped {
            return;
        }
        let me = self.config.me;
        let is_granted =
            assignment.primary == me && assignment.claim == self.config.claim && assignment.epoch > self.promise.epoch;
        if self.primary.as_ref().is_some_and(|primary| primary.epoch < assignment.epoch) {
            self.step_down();
        }
        let is_from_before_a_loss = self.promise.epoch < assignment.loss_epoch && !assignment.is_in_sync(me);
        let (epoch, ticket) = (self.promise.epoch.max(assignment.epoch), assignment.ticket(me).unwrap_or(0));
        if assignment.version > self.promise.assignment.version {
            let has_lost_its_seed = self.promise.is_partial && ticket != self.promise.ticket;
            (self.promise.epoch, self.promise.ticket, self.promise.assignment) = (epoch, ticket, assignment.clone());
            if has_lost_its_seed || is_from_before_a_loss {
                self.clear()
            } else {
                self.store_promise()
            }
            if assignment.is_in_sync(me) && assignment.primary != me {
                self.answer(assignment.primary, assignment.epoch, MessageBody::Stored(assignment.version));
            }
        }
        let before = self.known.as_ref().map(|known| &known.value);
        if is_granted {
            self.diverged = None;
            self.primary = Some(Primary::new(&assignment));
            self.events.push(match before.map(|before| before.primary).filter(|primary| *primary != me) {
                None => Event::Started,
                Some(primary) if self.members.alive.contains_key(&primary) => Event::HandOver,
                Some(_) => Event::Failover,
            });
        }
        if let Some(primary) = &mut self.primary {
            primary.follow(&assignment, me, self.log.last_index());
            if let Some(before) = before {
                let missing =
                    |from: &Assignment, to: &Assignment| from.in_sync.iter().any(|it| !to.is_in_sync(it.store));
                if missing(before, &assignment) {
                    primary.needed_version = assignment.version;
                    self.events.push(Event::Eviction);
                }
                self.events.extend(missing(&assignment, before).then_some(Event::Admission));
            }
        }
        self.known = Some(Revisioned { revision, value: assignment });
    }

    /// Proposes the next change of the assignment, if one is due.
    pub(super) fn review_membership(&mut self, now: Duration) {
        let Some(Revisioned { revision, value: known }) = self.known.take() else {
            if self.targets.first() == Some(&self.config.me) && self.promise.epoch == 0 {
                let in_sync = self.targets.iter().map(|&store| Member { store, ticket: 1 }).collect();
                self.propose(0, self.claiming(&Assignment { in_sync, ..Assignment::default() }), now);
            }
            return;
        };
        let next =
            if self.primary.is_some() { self.next_as_primary(&known, now) } else { self.next_as_replica(&known, now) };
        if let Some(next) = next {
            self.propose(revision, next, now);
        }
        self.known = Some(Revisioned { revision, value: known });
    }

    fn propose(&mut self, revision: u64, next: Assignment, now: Duration) {
        if self.is_promise_durable() && self.propose_at.is_some_and(|at| self.has_come(at, now)) {
            (self.proposal, self.propose_at) = (Some(Revisioned { revision, value: next }), None);
        }
    }

    /// The assignment that makes this copy primary.
    fn claiming(&self, known: &Assignment) -> Assignment {
        let (version, epoch, primary, claim) = (known.version + 1, known.epoch + 1, self.config.me, self.config.claim);
        let mut next = Assignment { version, epoch, primary, claim, joining: Vec::new(), ..known.clone() };
        if !next.is_in_sync(primary) {
            next.in_sync.push(Member { store: primary, ticket: self.promise.ticket });
        }
        self.evict(&mut next, |store| self.members.is_dead(store));
        next
    }

    /// Removes other copies from the in-sync set, but not below `min_copies`.
    fn evict(&self, assignment: &mut Assignment, should_go: impl Fn(StoreId) -> bool) {
        let mut spare = assignment.in_sync.len().saturating_sub(self.min_copies);
        assignment.in_sync.retain(|member| {
            let goes = spare > 0 && member.store != self.config.me && should_go(member.store);
            spare -= usize::from(goes);
            !goes
        });
    }

    fn next_as_replica(&mut self, known: &Assignment, now: Duration) -> Option<Assignment> {
        let me = self.config.me;
        let resend_after = self.config.tuning.resend_after;
        if known.ticket(me).is_none() {
            // A stale copy is kept for as long as it might be the best that an operator has.
            let has_moved = !self.targets.is_empty() && self.targets.iter().all(|store| known.is_in_sync(*store));
            if has_moved && !self.is_dropped {
                self.promise.assignment = known.clone();
                self.clear();
                self.is_dropped = true;
                self.events.push(Event::Dropped);
            }
            return None;
        }
        if let Some(at) = self.diverged {
            if self.has_come(at, now) {
                self.answer(known.primary, self.promise.epoch, MessageBody::Diverged);
                self.diverged = Some(now + resend_after);
                self.has_come(now + resend_after, now);
            }
            // As the last living copy, it is better than none.
            if known.in_sync.iter().any(|copy| copy.store != me && !self.members.is_dead(copy.store)) {
                return None;
            }
        }
        let is_eligible = known.is_in_sync(me) || Bug::PromoteOutOfSync.is_planted() && !self.promise.is_partial;
        if !is_eligible || known.epoch < self.promise.epoch {
            return None;
        }
        let is_dead = self.members.is_dead(known.primary);
        self.primary_dead_since = is_dead.then(|| self.primary_dead_since.unwrap_or(now));
        // The copies take turns, the placement's choice first, so that they don't depose each other.
        let order =
            |store: StoreId| (self.targets.iter().position(|target| *target == store).unwrap_or(usize::MAX), store);
        let ahead =
            known.in_sync.iter().filter(|it| !self.members.is_dead(it.store) && order(it.store) < order(me)).count();
        let is_turn =
            self.primary_dead_since.is_some_and(|since| self.has_come(since + resend_after * 2 * ahead as u32, now));
        let is_placed_here = self.targets.first() == Some(&me) && self.members.is_settled;
        (known.primary == me || is_turn || is_placed_here).then(|| self.claiming(known))
    }

    fn next_as_primary(&mut self, known: &Assignment, now: Duration) -> Option<Assignment> {
        let primary = self.primary.as_ref()?;
        let first_index = primary.first_index?;
        let is_steady = known.joining.is_empty()
            && known.in_sync.len() == self.targets.len()
            && self.targets.iter().all(|store| known.is_in_sync(*store));
        let is_gone = |store: StoreId| {
            let waiting_since = primary.followers.get(&store).and_then(|follower| follower.waiting_since);
            let has_stalled = waiting_since.is_some_and(|since| now >= since + self.config.tuning.stall_timeout());
            self.members.is_dead(store) || self.members.is_settled && has_stalled
        };
        let has_diverged = |store: StoreId| primary.followers.get(&store).is_some_and(|follower| follower.has_diverged);
        let is_outcome_new = known.outcome.is_none() && self.outcome.is_some();
        if is_steady
            && !is_outcome_new
            && !primary.followers.keys().any(|store| is_gone(*store) || has_diverged(*store))
        {
            return None;
        }

        let mut next = Assignment { outcome: known.outcome.clone().or_else(|| self.outcome.clone()), ..known.clone() };
        next.in_sync.retain(|member| !has_diverged(member.store));
        // A joining copy has been waited for since before this, so it has all that is committed and will stay so,
        // whether or not the registry's answer ever arrives. Only a later version ends the waiting.
        let is_ready = |member: &Member| {
            let follower = primary.followers.get(&member.store);
            follower.is_some_and(|it| it.is_awaited && it.matched >= self.commit.max(first_index))
        };
        next.joining.retain(|it| self.targets.contains(&it.store) && !is_gone(it.store) && !has_diverged(it.store));
        next.in_sync.extend(next.joining.extract_if(.., |member| is_ready(member)));
        if !Bug::EvictWithoutRegistry.is_planted() {
            self.evict(&mut next, is_gone);
        }
        if !self.targets.is_empty() && self.targets.iter().all(|store| next.is_in_sync(*store)) {
            self.evict(&mut next, |store| !self.targets.contains(&store));
        }
        let newcomers =
            self.targets.iter().filter(|it| known.ticket(**it).is_none() && self.members.alive.contains_key(it));
        let newcomers = newcomers.filter(|_| !Bug::ForgetLostCopies.is_planted());
        next.joining.extend(newcomers.map(|&store| Member { store, ticket: known.version + 1 }));
        (next != *known).then_some(Assignment { version: known.version + 1, ..next })
    }
}
