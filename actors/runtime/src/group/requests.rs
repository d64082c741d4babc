//! What a group's primary answers: its status, reads of its state, and events for an inbox.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use keyweir_protocol::edge::Flow;
use keyweir_protocol::entry::EntryBody;
use keyweir_protocol::machine::Machine;
use keyweir_protocol::tally::Tally;
use keyweir_state::{StoreId, Timestamp};

use super::lead::Lead;
use super::{Failure, Group, Link};
use crate::footing::Footing;
use crate::messages::{Answer, GroupStatus, Packet, Reply, Request};
use crate::sync::lock;
use crate::{Error, ErrorKind};

/// How many reads may wait for a primary to confirm its epoch.
const WAITING_READS: usize = 4096;

/// A backup pins a job's groups within a few round trips, so one that takes longer than this has died.
const LONGEST_HOLD: Duration = Duration::from_secs(3);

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
            self.saving.triggers.request(link, asker);
            return Ok(());
        }
        if let Request::HasBegun(cut) = request {
            let stored = Footing::of(&*self.stored.rows, &link.job.dataflow.plan, link.id.stage)?;
            asker.answer(link, Ok(Reply::Is(stored == Footing { cut, is_loading: false })));
            return Ok(());
        }
        let (Some(epoch), Some(machine)) = (link.replication.leads(), &mut self.machine) else {
            asker.answer(link, not_primary());
            return Ok(());
        };
        let problem = matches!(request, Request::Status).then(|| self.leading.problem(link)).flatten();
        let is_drained =
            matches!(request, Request::IsDrained(cut) if cut == link.footing.cut && self.leading.is_drained(link));
        match (request, &mut self.leading.lead, machine) {
            // A source reads the rest of its chunk again, but any other group has thrown away what followed its reject.
            (Request::IsDrained(_), _, machine @ (Machine::Stage(_) | Machine::Sink(_)))
                if link.plan.options.is_strict && !machine.tally().examples.is_empty() && !link.is_abandoned() =>
            {
                let owner = link.plan.operators.iter().find(|it| it.has_stage(&link.stage().name));
                let name = owner.map_or(&link.stage().name, |operator| &operator.name);
                let message = format!(
                    "the job is strict, and `{name}` has given no results since its reject, so it can't keep its state; \
                     make the change again with --drop-state \"{name}\""
                );
                link.core.fail_job(&link.job, Error::new(ErrorKind::Conflict, message));
                asker.answer(link, Ok(Reply::Is(false)));
            }
            (Request::IsDrained(_), ..) => {
                // A copy that has restarted doesn't know what is committed, and a quiet group would never tell it.
                link.replication.start_round();
                asker.answer(link, Ok(Reply::Is(is_drained)));
            }
            (Request::HoldAcks(reader), ..) => {
                link.holds.entry(reader).or_insert((epoch, link.now + LONGEST_HOLD));
                asker.answer(link, Ok(Reply::Done));
            }
            (Request::Load(cut, rows), _, Machine::Loading(_)) if cut == link.footing.cut => {
                let (index, request) = (link.append(EntryBody::Load(rows)), Request::Load(cut, Vec::new()));
                self.leading.reads.push_back(WaitingRead { epoch, round: 0, index, asker, request });
            }
            (Request::Load(..), ..) => asker.answer(link, Err(Error::new(ErrorKind::Conflict, "the group has begun"))),
            (Request::CountKeys(from), _, Machine::Stage(stage)) => {
                let (count, next) = stage.count_keys(&from)?;
                asker.answer(link, Ok(Reply::Keys(count, next)));
            }
            (Request::Status, lead, machine) => {
                let watermark = match machine {
                    Machine::Source(source) => source.frontier().watermark,
                    Machine::Stage(stage) => stage.frontier().watermark,
                    Machine::Sink(_) | Machine::Loading(_) => Timestamp::MIN,
                };
                let slowest_split = if let Some(Lead::Source(lead)) = lead { lead.slowest_split() } else { None };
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
                    disk_bytes: link.core.store.group_bytes(link.id)?,
                    cpu_time: Duration::from_nanos(link.slot().cpu_nanos.load(Relaxed)),
                    waiting_events: if let Machine::Stage(stage) = machine { stage.waiting_events() } else { 0 },
                    slowest_split,
                    has_ended: matches!(machine, Machine::Source(source) if source.frontier().flow == Flow::Ended),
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
            (request, Some(Lead::Stage(_)), _) | (request @ (Request::Rejects { .. } | Request::Pin { .. }), ..) => {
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
            let is_settled = !matches!(read.request, Request::Pin { .. }) || self.link.replication.is_snapshot_stored();
            Some(read.epoch) != leads || read.round <= confirmed && self.link.has_applied(read.index) && is_settled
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
                (Request::Load(..), Some(_)) => Ok(Reply::Done),
                (Request::Pin { reader, held_at }, Some(_)) => return self.pin(asker, epoch, reader, held_at),
                _ => not_primary(),
            };
            asker.answer(&self.link, answer);
        }
        Ok(())
    }

    /// Has the next read wait for another turn, since this one lets acknowledgements be logged again.
    fn pin(&mut self, asker: Asker, epoch: u64, reader: u64, held_at: Option<u32>) -> Result<(), Failure> {
        let link = &mut self.link;
        let is_held = link.holds.remove(&reader).is_some_and(|(since, until)| since == epoch && until > link.now);
        let is_saved = Footing::of(&*self.stored.rows, &link.job.dataflow.plan, link.id.stage)? == link.footing;
        let answer =
            if is_saved && !link.footing.is_loading && held_at.is_none_or(|cut| is_held && link.footing.cut == cut) {
                let frozen = link.core.store.freeze(link.id, link.replication.indexes().applied)?;
                lock(&link.core.pins).add((reader, link.id), link.job.clone(), link.footing.cut, frozen, link.now);
                Ok(Reply::Pinned(link.core.me()))
            } else {
                not_primary()
            };
        asker.answer(link, answer);
        link.wake_by(Some(link.now));
        Ok(())
    }
}
