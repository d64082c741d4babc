use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use keyweir_plan::Revision;
use keyweir_protocol::edge::{Ack, Batch, Intake, Peer, Peers, Verdict};
use keyweir_protocol::entry::ConsumerMark;
use keyweir_protocol::entry::EntryBody;
use keyweir_protocol::machine::AnyStageMachine;

use super::lead::Outlet;
use super::{Failure, Link};
use crate::environment::Queue;

/// A key group's primary: it logs what producers send, and sends what is in the outbox.
pub(super) struct StageLead {
    producers: Peers,
    intake: Intake,
    /// Batches that wait for room in the outbox. They are not acknowledged, which is what holds their producers back.
    held: VecDeque<Batch>,
    held_bytes: usize,
    /// The producers to answer, each with the parcel to send again from.
    answers: BTreeMap<Peer, Option<u64>>,
    outlet: Outlet,
    /// The number of the last parcel given to the sender.
    pushed: u64,
    /// Consumers' marks that are not yet logged.
    acknowledged: BTreeMap<u32, u64>,
    /// When the first of those came.
    acknowledged_at: Option<Duration>,
    /// The last entry that it logged of its own accord. It logs the next only when that one is applied.
    own_entry: u64,
}

impl StageLead {
    pub fn new(link: &Link, stage: &dyn AnyStageMachine) -> Self {
        let producers = link.job.dataflow.producers(link.id.stage);
        let marks: Vec<_> = (0..producers.count()).map(|producer| stage.mark(producer)).collect();
        let mut lead = Self {
            // Whatever was on its way to the last primary is lost, so there's no need to wait for a probe to find that.
            answers: producers.iter().zip(&marks).map(|(peer, mark)| (peer, Some(mark.parcel))).collect(),
            producers,
            intake: Intake::new(marks),
            held: VecDeque::new(),
            held_bytes: 0,
            outlet: Outlet::new(link),
            pushed: 0,
            acknowledged: BTreeMap::new(),
            acknowledged_at: None,
            own_entry: 0,
        };
        lead.applied(stage, None);
        lead
    }

    pub fn take_batch(&mut self, batch: Batch) {
        let Some(producer) = self.producers.index(batch.from) else { return };
        match self.intake.offer(producer, &batch) {
            Verdict::Take => {
                self.held_bytes += batch.bytes();
                self.held.push_back(batch);
            }
            Verdict::Answer(resend_after) => _ = self.answers.insert(batch.from, resend_after),
            Verdict::Drop => {}
        }
    }

    pub fn take_ack(&mut self, ack: &Ack) {
        if let Some(consumer) = self.outlet.acknowledge(ack) {
            self.acknowledged.insert(consumer as u32, ack.mark.parcel);
        }
    }

    pub fn applied(&mut self, stage: &dyn AnyStageMachine, producer: Option<Peer>) {
        for (consumer, number, parcel) in stage.outbox().after(self.pushed) {
            self.outlet.sender.push(consumer, number, parcel.clone());
            self.pushed = number;
        }
        self.outlet.sender.advance(stage.frontier());
        if let Some(producer) = producer {
            self.answers.entry(producer).or_default();
        }
    }

    pub fn is_drained(&self) -> bool {
        self.outlet.sender.is_drained()
    }

    /// Logging them only frees the outbox. So while that has much room they wait, and a busy group logs many at once, in a commit
    /// that it makes in any case.
    fn must_log_marks(&mut self, link: &mut Link, stage: &dyn AnyStageMachine, has_input: bool) -> bool {
        if self.acknowledged.is_empty() || link.holds_acks() {
            return false;
        }
        let longest = link.core.settings.tuning.resend_after;
        let due = *self.acknowledged_at.get_or_insert(link.now) + if has_input { longest / 2 } else { longest };
        stage.outbox().bytes() >= link.outbox_bytes() / 4 || stage.has_all_input() || link.has_come(due)
    }

    /// Says whether it is holding its producers back.
    pub fn poll(&mut self, link: &mut Link, stage: &mut dyn AnyStageMachine) -> Result<bool, Failure> {
        let has_room = stage.outbox().bytes() < link.outbox_bytes();
        let has_input = has_room && !stage.has_due() && !self.held.is_empty();
        if has_input {
            self.held.drain(..).for_each(|batch| _ = link.append(EntryBody::Batch(batch)));
            self.held_bytes = 0;
        }
        if link.has_applied(self.own_entry) {
            if link.plan.version > stage.announced() {
                let revision = link.plan.revisions.get(&link.id.stage).map(Revision::encode);
                self.own_entry = link.append(EntryBody::PlanVersion { version: link.plan.version, revision });
            } else if self.must_log_marks(link, stage, has_input) {
                self.acknowledged_at = None;
                let marks = std::mem::take(&mut self.acknowledged).into_iter();
                let marks = marks.map(|(consumer, parcel)| ConsumerMark { consumer, parcel });
                self.own_entry = link.append(EntryBody::Acknowledged(marks.collect()));
            } else if has_room
                && (stage.has_due()
                    || stage.has_expired_history()
                    || stage.next_clock_timer()?.is_some_and(|due| link.is_clock_at(due)))
            {
                self.own_entry = link.append(EntryBody::Tick);
            }
        }
        while let Some((peer, resend_after)) = self.answers.pop_first() {
            let mark = stage.mark(self.producers.index(peer).expect("only producers are answered"));
            link.send_ack(peer, mark, resend_after);
        }
        self.outlet.poll(link, stage.tally(), true);
        link.slot().watermark.store(stage.frontier().watermark.as_nanos(), Relaxed);
        if let Some(observer) = &link.core.observer {
            observer.queued(link.id, Queue::Intake, self.producers.count(), self.held_bytes);
            observer.queued(link.id, Queue::Outbox, self.producers.count(), stage.outbox().bytes());
        }
        Ok(!self.held.is_empty())
    }
}
