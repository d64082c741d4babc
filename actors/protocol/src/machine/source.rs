//! A source's log holds whatever the source decided that its input doesn't: its splits, where each chunk was cut, the
//! clock that judged it, and the watermark that followed. No record leaves before its cut is committed. The records
//! themselves are read again after a crash, and make the same parcels. Only those that their server might remove by then
//! are logged, and they are kept until every consumer has them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use keyweir_state::keyed::{Agenda, Cells, Changes, Due, OWN_SLOT, RowPrefix, Rows, StateError, StoredCells};
use keyweir_state::{Key, codec};
use serde::{Deserialize, Serialize};

use super::{Beginning, Footprint, load_header, misplaced};
use crate::activity::Activity;
use crate::edge::Frontier;
use crate::entry::{AddedSplit, Receipt};
use crate::entry::{Cut, Entry, EntryBody, ReadPoint};
use crate::tally::Tally;

/// How long an inbox remembers an idempotency key.
const RECEIPT_NANOS: i64 = 24 * 3600 * 1_000_000_000;
/// Old keys go faster than new ones come, but a whole day's don't go in the first entry after a long stop.
const EXPIRIES_A_RECEIPT: usize = 16;

/// What is known of a split.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SplitState {
    /// The split as its connector described it.
    pub description: Vec<u8>,
    /// The end of its last cut that every consumer has.
    pub acknowledged: ReadPoint,
    /// The [`Cut::progress`] of its last cut.
    pub progress: u64,
    /// Whether it was read to its end.
    pub is_finished: bool,
}

/// A cut that some consumer has yet to acknowledge.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PendingCut {
    /// The cut.
    pub cut: Cut,
    /// The frontier that went with its parcels.
    pub frontier: Frontier,
}

/// The cut in which a strict job met its reject. Its later records are read again once the job has been changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnfinishedCut {
    /// Where it starts, with the latest time before the reject.
    pub start: ReadPoint,
    /// The cut.
    pub cut: Cut,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Header {
    pub splits: BTreeMap<u32, SplitState>,
    /// The splits to forget as soon as none of their cuts is pending.
    pub obsolete: BTreeSet<u32>,
    pub pending: VecDeque<PendingCut>,
    pub frontier: Frontier,
    pub tally: Tally,
    pub stored_receipts: StoredCells,
    pub unfinished: Option<UnfinishedCut>,
}

impl Header {
    fn record_bytes(&self) -> usize {
        self.pending.iter().filter_map(|it| it.cut.records.as_ref()).map(Bytes::len).sum()
    }
}

/// The state of a source.
pub struct SourceMachine {
    header: Header,
    receipts: Cells<u128>,
    expiries: Agenda,
    /// How many bytes of records the last snapshot holds.
    saved_record_bytes: usize,
    /// It has only the rejects that a cut logs: the first few of each chunk.
    pub(super) activity: Activity,
}

impl SourceMachine {
    /// Restores it from a snapshot.
    pub fn restore(rows: Arc<dyn Rows>) -> Result<Self, StateError> {
        let header: Header = load_header(&*rows)?;
        let receipts = Cells::new(rows.clone(), header.stored_receipts);
        let (expiries, saved_record_bytes) = (Agenda::new(RowPrefix::ClockTimers, rows), header.record_bytes());
        Ok(Self { header, receipts, expiries, saved_record_bytes, activity: Activity::default() })
    }

    pub(super) fn begin(&mut self, beginning: &Beginning) {
        let Header { splits, pending, frontier, tally, .. } = &mut self.header;
        for PendingCut { cut, .. } in pending.drain(..) {
            splits.entry(cut.rank).and_modify(|split| split.acknowledged = cut.end);
        }
        frontier.raised.retain_mut(|it| beginning.consumers.get(&it.stage).map(|stage| it.stage = *stage).is_some());
        (frontier.stamp, frontier.is_sealed) = (frontier.stamp + 1, false);
        beginning.forgive(tally);
    }

    pub(super) fn apply(&mut self, entry: Entry) -> Result<(), StateError> {
        if let EntryBody::Renumber(floor) = entry.body {
            self.header.frontier.stamp = self.header.frontier.stamp.max(floor);
        }
        let EntryBody::Decision(decision) = entry.body else { return Ok(()) };
        self.note_unfinished(decision.cut.as_ref());
        let Header { splits, obsolete, pending, frontier, tally, .. } = &mut self.header;
        for AddedSplit { rank, description } in decision.added {
            let known = splits.insert(rank, SplitState { description, ..SplitState::default() });
            assert!(known.is_none(), "split {rank} would be read again from its start");
        }
        let unknown = || misplaced("a decision about a split that it never added");
        if let Some(rank) = decision.finished {
            splits.get_mut(&rank).ok_or_else(unknown)?.is_finished = true;
        }
        while let Some(PendingCut { cut, .. }) = pending.pop_front_if(|it| it.frontier.stamp <= decision.acknowledged) {
            splits.get_mut(&cut.rank).ok_or_else(unknown)?.acknowledged = cut.end;
        }
        obsolete.extend(decision.obsolete);
        for rank in obsolete.extract_if(.., |rank| pending.iter().all(|it| it.cut.rank != *rank)) {
            assert!(splits.remove(&rank).is_none_or(|split| split.is_finished), "split {rank} is still being read");
        }
        tally.add(&decision.tally);
        decision.tally.examples.into_iter().for_each(|reject| self.activity.add_reject(entry.clock, reject));
        let is_new_number = decision.frontier.stamp > frontier.stamp;
        assert!(is_new_number || decision.cut.is_none(), "a cut's parcels would be dropped as repeats");
        *frontier = decision.frontier;
        let Some(mut cut) = decision.cut else { return Ok(()) };
        splits.get_mut(&cut.rank).ok_or_else(unknown)?.progress = cut.progress;
        for Receipt { key, hash } in std::mem::take(&mut cut.receipts) {
            for _ in 0..EXPIRIES_A_RECEIPT {
                let Some(expired) = self.expiries.pop_if(|due| due.time < cut.clock)? else { break };
                self.receipts.take(&expired.key, OWN_SLOT)?;
            }
            self.receipts.get_or_insert(&key, OWN_SLOT, || hash)?;
            self.expiries.insert(Due::timer(cut.clock.saturating_add_nanos(RECEIPT_NANOS), key));
        }
        pending.push_back(PendingCut { cut, frontier: frontier.clone() });
        Ok(())
    }

    fn note_unfinished(&mut self, cut: Option<&Cut>) {
        let Some(cut) = cut.filter(|cut| cut.halted_at.or(cut.resumes_after).is_some()) else { return };
        if let Some(UnfinishedCut { start, .. }) = self.header.unfinished.take() {
            self.header.splits.entry(cut.rank).and_modify(|split| split.acknowledged = start);
        }
        let cursor = self.header.splits.get(&cut.rank).and_then(|_| self.logged(cut.rank).cursor.clone());
        let start = ReadPoint { cursor, latest: cut.end.latest };
        self.header.unfinished = cut.halted_at.map(|_| UnfinishedCut { start, cut: cut.clone() });
    }

    /// The cut that a strict job stopped in, until a later one has finished it.
    pub fn unfinished(&self) -> Option<&UnfinishedCut> {
        self.header.unfinished.as_ref()
    }

    pub(super) fn save(&mut self, changes: &mut Changes) -> Result<Vec<u8>, StateError> {
        self.header.stored_receipts = self.receipts.save(changes)?;
        self.expiries.save(changes);
        self.saved_record_bytes = self.record_bytes();
        Ok(codec::encode(&self.header))
    }

    pub(super) fn shrink(&mut self, budget: usize) {
        self.receipts.shrink(budget / 2);
        self.expiries.shrink(budget / 2);
    }

    pub(super) fn footprint(&self) -> Footprint {
        Footprint {
            dirty_rows: self.receipts.dirty() + self.expiries.dirty(),
            memory_bytes: self.receipts.memory_bytes() + self.expiries.memory_bytes(),
        }
    }

    /// Its splits, by rank.
    pub fn splits(&self) -> &BTreeMap<u32, SplitState> {
        &self.header.splits
    }

    /// The cuts that some consumer may still lack, in order, each with the frontier that it was logged with.
    pub fn pending(&self) -> &VecDeque<PendingCut> {
        &self.header.pending
    }

    /// How many bytes of records those cuts hold, all of which a snapshot would write.
    pub fn record_bytes(&self) -> usize {
        self.header.record_bytes()
    }

    /// Whether most of the records in the last snapshot have been acknowledged since, so that a new one would free them.
    pub fn has_stale_snapshot(&self) -> bool {
        self.saved_record_bytes > 4 * self.record_bytes()
    }

    /// The end of the last cut of one of its splits.
    pub fn logged(&self, rank: u32) -> &ReadPoint {
        let pending = self.header.pending.iter().rev().find(|it| it.cut.rank == rank);
        pending.map_or(&self.header.splits[&rank].acknowledged, |it| &it.cut.end)
    }

    /// How far it has come.
    pub fn frontier(&self) -> &Frontier {
        &self.header.frontier
    }

    /// What it has read.
    pub fn tally(&self) -> &Tally {
        &self.header.tally
    }

    /// The hash of the request that came with an idempotency key, if there was one.
    pub fn receipt(&mut self, key: &Key) -> Result<Option<u128>, StateError> {
        Ok(self.receipts.get(key, OWN_SLOT)?.copied())
    }
}

#[cfg(test)]
mod tests {
    use keyweir_state::Timestamp;
    use keyweir_state::keyed::MemoryRows;

    use super::*;
    use crate::entry::{Decision, SentWatermarks};
    use crate::machine::HEADER_ROW;

    #[test]
    fn a_cut_keeps_its_records_and_its_split_through_a_snapshot_and_no_longer_than_it_is_unacknowledged() {
        let rows = Arc::new(MemoryRows::default());
        let snapshot = |machine: &mut SourceMachine| {
            let mut changes = Changes::default();
            let header = machine.save(&mut changes).unwrap();
            changes.set(HEADER_ROW, &header);
            rows.apply(&changes);
            header.len()
        };
        let decide = |machine: &mut SourceMachine, decision| {
            machine.apply(Entry::new(EntryBody::Decision(Box::new(decision)), Timestamp::MIN)).unwrap();
        };
        let (records, frontier) = (Some(Bytes::from(vec![7; 10_000])), Frontier { stamp: 1, ..Frontier::default() });
        let cut = Cut {
            rank: 0,
            end: ReadPoint::default(),
            clock: Timestamp::MIN,
            progress: 0,
            receipts: Vec::new(),
            records: records.clone(),
            told: SentWatermarks::default(),
            halted_at: None,
            resumes_after: None,
            is_format_1: false,
        };
        let mut machine = SourceMachine::restore(rows.clone()).unwrap();
        let added = vec![AddedSplit { rank: 0, description: Vec::new() }];
        decide(&mut machine, Decision { added, cut: Some(cut), frontier: frontier.clone(), ..Decision::default() });
        let (finished, obsolete) = (Some(0), vec![0]);
        decide(&mut machine, Decision { finished, obsolete, frontier: frontier.clone(), ..Decision::default() });
        snapshot(&mut machine);

        let mut machine = SourceMachine::restore(rows.clone()).unwrap();
        assert_eq!((&machine.pending()[0].cut.records, machine.has_stale_snapshot()), (&records, false));
        assert_eq!(machine.splits().len(), 1);
        decide(&mut machine, Decision { acknowledged: 1, frontier, ..Decision::default() });
        assert!(machine.has_stale_snapshot() && machine.splits().is_empty());
        assert!(snapshot(&mut machine) < 1000 && !machine.has_stale_snapshot());
    }
}
