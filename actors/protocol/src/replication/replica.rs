//! What a copy does with its primary's messages.

use std::time::Duration;

use bytes::Bytes;
use keyweir_state::keyed::Changes;
use keyweir_state::store::Write;
use keyweir_state::{LogPoint, StoreId};

use super::MirroredEntry;
use super::{Event, MessageBody, Replication, ReplicationMessage, Seeding};
use keyweir_behaviours::bugs::Bug;

impl Replication {
    /// Its state differs from the other copies'. It won't become primary, and asks to be seeded.
    pub fn distrust(&mut self) {
        if self.primary.is_none() {
            self.diverged.get_or_insert(Duration::ZERO);
        }
    }

    pub(super) fn receive_as_replica(&mut self, message: ReplicationMessage) {
        if message.ticket != self.promise.ticket || self.is_dropped {
            return;
        }
        if message.epoch < self.promise.epoch && !Bug::SkipEpochCheck.is_planted() {
            return self.events.push(Event::StaleEpoch);
        }
        if message.epoch > self.promise.epoch {
            self.promise.epoch = message.epoch;
            self.store_promise();
            self.step_down();
        }
        let answer = match message.content {
            MessageBody::Append { after, entries, commit, round } if !self.promise.is_partial => {
                self.take_entries(after, entries, commit, round)
            }
            MessageBody::Seed { chunk, rows, end } => self.take_seed(chunk, rows, end),
            _ => return,
        };
        self.answer(message.from, message.epoch, answer);
    }

    /// Sends an answer once everything written so far is durable.
    pub(super) fn answer(&mut self, to: StoreId, epoch: u64, content: MessageBody) {
        let message = ReplicationMessage { from: self.config.me, epoch, ticket: self.promise.ticket, content };
        let batch = self.current_batch();
        if batch <= self.durable_batch {
            return self.messages.push((to, message));
        }
        self.answers.push_back((batch, to, message));
    }

    fn take_entries(&mut self, after: LogPoint, entries: Vec<MirroredEntry>, commit: u64, round: u64) -> MessageBody {
        // Committed entries are the same on every copy, so only the rest need be compared.
        if after.index > self.commit && self.log.point(after.index) != Some(after) {
            return MessageBody::Mismatch { after: after.index, hint: self.agreement_hint(after.index) };
        }
        let matched = after.index + entries.len() as u64;
        for (index, MirroredEntry { epoch, entry }) in (after.index + 1..).zip(entries) {
            let point = LogPoint { index, epoch };
            match self.log.point(index) {
                _ if index <= self.commit => {}
                Some(own) if own == point || Bug::SkipLogRepair.is_planted() => {}
                own => {
                    self.events.extend(own.map(|_| Event::LogRepair));
                    self.put(point, entry);
                }
            }
        }
        self.commit = self.commit.max(commit.min(matched));
        assert!(self.commit <= self.log.last_index(), "a copy lacks an entry that it takes as committed");
        let (applied, version) = (self.digests.back().copied(), self.promise.assignment.version);
        MessageBody::Appended { matched, commit: self.commit, round, applied, version }
    }

    /// The end of the log if that is before `index`, and otherwise the entry before the whole epoch that differs.
    fn agreement_hint(&self, index: u64) -> u64 {
        let Some(differing) = self.log.point(index) else { return self.log.last_index() };
        let is_before = |index: &u64| self.log.point(*index).is_some_and(|point| point.epoch != differing.epoch);
        (self.commit..index).rev().find(is_before).unwrap_or(self.commit)
    }

    /// A ticket gets one seed, of a snapshot that doesn't change meanwhile, so a repeated chunk is the same chunk.
    fn take_seed(&mut self, chunk: u64, rows: Vec<(Bytes, Bytes)>, end: Option<LogPoint>) -> MessageBody {
        let ticket = self.promise.ticket;
        let next = self.seeding.filter(|seeding| seeding.ticket == ticket).map_or(0, |seeding| seeding.next_chunk);
        if self.promise.seeded == ticket || chunk < next {
            return MessageBody::Seeded(chunk);
        }
        if chunk > next {
            return MessageBody::SeedLost(chunk);
        }
        if chunk == 0 {
            self.clear();
            self.promise.is_partial = true;
            self.store_promise();
        }
        let mut changes = Changes::default();
        rows.iter().for_each(|(key, value)| changes.set(key, value));
        self.writes.push(Write::Rows(self.config.group, changes));
        self.seeding = Some(Seeding { ticket, next_chunk: chunk + 1 });
        if let Some(point) = end {
            self.writes.push(Write::Trim(self.config.group, point));
            (self.promise.is_partial, self.promise.seeded) = (false, ticket);
            self.store_promise();
            self.restart_at(point);
            self.events.push(Event::Seeded);
        }
        MessageBody::Seeded(chunk)
    }
}
