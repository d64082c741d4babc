//! What a group's primary answers: its status, reads of its state, and events for an inbox.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use keyweir_protocol::machine::Machine;
use keyweir_protocol::tally::Tally;
use keyweir_state::{StoreId, Timestamp};

use super::lead::Lead;
use super::{Failure, Group, Link};
use crate::messages::{Answer, GroupStatus, Packet, Reply, Request};
use crate::{Error, ErrorKind};

/// How many reads may wait for a primary to confirm its epoch.
const WAITING_READS: usize = 4096;

/// A node, and the number under which it waits.
#[derive(Clone, Copy, Debug)]
pub(super) struct Asker(StoreId, u64);

impl Asker {
    pub fn answer(self, link: &Link, answer: Answer) {
        link.core.send(self.0, Packet::Answer(self.1, answer));
    }
}

/// A read that waits until it can't be stale.
pub(super) struct WaitingRead {
    epoch: u64,
    /// The round that the other copies must confirm.
    round: u64,
    /// The entry that must be applied.
    index: u64,
    asker: Asker,
    request: Request,
}

pub(super) type Reads = VecDeque<WaitingRead>;

fn not_primary() -> Answer {
    Err(Error::unavailable("a group that is needed is changing its primary; try again"))
}

impl Group {
    pub(super) fn take_request(&mut self, (store, number): (StoreId, u64), request: Request) -> Result<(), Failure> {
        let (link, asker) = (&mut self.link, Asker(store, number));
        if matches!(request, Request::LogLength) {
            asker.answer(link, Ok(Reply::LogLength(link.replication.indexes().last)));
            return Ok(());
        }
        if matches!(request, Request::Snapshot) && self.machine.is_some() {
            self.applying.triggers.request(link, asker);
            return Ok(());
        }
        let (Some(epoch), Some(machine)) = (link.replication.leads(), &mut self.machine) else {
            asker.answer(link, not_primary());
            return Ok(());
        };
        let problem = matches!(request, Request::Status).then(|| self.leading.problem(link)).flatten();
        match (request, &mut self.leading.lead, machine) {
            (Request::Status, _, machine) => {
                let watermark = match machine {
                    Machine::Source(source) => source.frontier().watermark,
                    Machine::Stage(stage) => stage.frontier().watermark,
                    Machine::Sink(_) => Timestamp::MIN,
                };
                let status = GroupStatus {
                    tally: if link.job.dataflow.is_rejects(link.id.stage) { Tally::default() } else { machine.tally() },
                    watermark: Some(watermark).filter(|watermark| *watermark > Timestamp::MIN),
                    memory_bytes: machine.footprint().memory_bytes as u64,
                    snapshots: link.slot().snapshots.load(Relaxed),
                    is_blocked: self.leading.is_blocked(),
                    problem,
                    switch: if let Machine::Stage(stage) = machine { stage.frontier().switch } else { None },
                    has_all_input: matches!(machine, Machine::Stage(stage) if stage.has_all_input()),
                    activity: machine.activity(),
                };
                asker.answer(link, Ok(Reply::Status(Box::new(status))));
            }
            (Request::Send(text, receipt), Some(Lead::Source(lead)), Machine::Source(source)) => {
                let known = source.receipt(&receipt.key)?;
                lead.submit(link, asker, text, receipt, known);
            }
            (Request::Latest, _, Machine::Stage(stage)) => asker.answer(link, Ok(Reply::Latest(stage.latest()))),
            (Request::Watermark, _, Machine::Stage(stage)) => {
                asker.answer(link, Ok(Reply::Latest(stage.frontier().watermark)));
            }
            (_, Some(Lead::Stage(_)), _) | (Request::Rejects { .. }, ..)
                if self.leading.reads.len() >= WAITING_READS =>
            {
                asker.answer(link, Err(Error::new(ErrorKind::Busy, "too many reads are waiting; try again")));
            }
            // A deposed primary may not know it yet, so a read is answered only once the other copies have confirmed.
            (request, Some(Lead::Stage(_)), _) | (request @ Request::Rejects { .. }, ..) => {
                // Rejects are read while their sink is failing, and so has no lead to show that the inherited log is applied.
                let index = if self.leading.lead.is_some() { 0 } else { link.replication.indexes().last };
                let round = link.replication.start_round();
                self.leading.reads.push_back(WaitingRead { epoch, round, index, asker, request });
            }
            _ => asker.answer(link, not_primary()),
        }
        Ok(())
    }

    pub(super) fn answer_reads(&mut self) -> Result<(), Failure> {
        if self.leading.reads.is_empty() {
            return Ok(());
        }
        let (leads, confirmed) = (self.link.replication.leads(), self.link.replication.confirmed_round());
        let is_ready = |read: &mut WaitingRead| {
            Some(read.epoch) != leads || read.round <= confirmed && self.link.has_applied(read.index)
        };
        while let Some(WaitingRead { epoch, asker, request, .. }) = self.leading.reads.pop_front_if(is_ready) {
            let answer = match (request, self.machine.as_mut().filter(|_| Some(epoch) == leads)) {
                (Request::State(key), Some(Machine::Stage(stage))) => {
                    Ok(Reply::States(stage.state(&key)?.map(|state| (key, state)).into_iter().collect()))
                }
                (Request::Page(from, limit), Some(Machine::Stage(stage))) => {
                    Ok(Reply::States(stage.page(&from, limit as usize)?))
                }
                (Request::Changes(after), Some(Machine::Stage(stage))) => {
                    Ok(Reply::Changed(stage.changed_after(after)))
                }
                (Request::Inspect(key, query), Some(Machine::Stage(stage))) => {
                    Ok(Reply::Finding(stage.inspect(&key, &query)?))
                }
                (Request::Rejects { after, limit }, Some(Machine::Sink(sink))) => {
                    Ok(Reply::Rejects(sink.kept.page(after, limit as usize)?))
                }
                _ => not_primary(),
            };
            asker.answer(&self.link, answer);
        }
        Ok(())
    }
}
