use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use keyweir_protocol::edge::{Ack, Batch, Flow, Frontier, Intake, Mark, Merge, Peers, SinkMarks, Verdict};
use keyweir_protocol::entry::{ConsumerMark, EntryBody, WriterRejects, Written};
use keyweir_protocol::machine::SinkMachine;
use keyweir_protocol::tally::Tally;
use keyweir_state::Timestamp;
use tokio::sync::mpsc;

use super::lead::{Outlet, Reporter, Wants};
use super::writer::{self, Order};
use super::{Failure, Link};
use crate::dataflow::StageCode;
use crate::environment::Queue;

/// A writer forgets its producers' frontiers when it moves. The answers that tell them so may be lost or overtaken, so
/// it repeats them, at intervals that double from the first of these to the second.
const REPEAT_INTERVALS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(16);

/// Results that come behind the watermark are gathered for this long, so that each doesn't make a file of its own.
const LATE_GATHERING: Duration = Duration::from_secs(2);

/// The primary of one of a sink's writers: it merges what producers send, has it written, logs how far that reached,
/// and only then acknowledges it.
pub(super) struct SinkLead {
    producers: Peers,
    /// `None` until the writer has taken over, and it is known where to go on from.
    flow: Option<(Intake, Merge)>,
    committed: Written,
    /// `None` once the last order has been carried out. Closing it ends the writer after the write in hand.
    orders: Option<mpsc::Sender<Order>>,
    pub is_writing: bool,
    pub wants: Wants,
    /// The last watermark that the writer was told, and when it is next told one for results that came after that.
    told: Timestamp,
    tell_again_at: Option<Duration>,
    repeat_at: Duration,
    repeat_interval: Duration,
    /// The last entry that it logged for the job's kept rejects.
    kept_entry: u64,
    /// What it starts a writer with.
    epoch: u64,
    reporter: Reporter,
    /// Its edge to the rejects sink, and the number of the last parcel given to that.
    outlet: Outlet,
    pushed: u64,
    /// The rejects sink's mark, if that is not yet logged.
    acknowledged: Option<u64>,
    /// Whether a strict job has met its reject here.
    is_halted: bool,
    owes_answers: bool,
}

impl SinkLead {
    pub fn new(link: &mut Link, sink: &SinkMachine, epoch: u64, reporter: Reporter) -> Self {
        let committed = &sink.written;
        let mut lead = Self {
            producers: link.job.dataflow.producers(link.id.stage),
            flow: None,
            committed: committed.clone(),
            orders: (!committed.is_finished)
                .then(|| writer::spawn(link, committed.state.clone(), epoch, reporter.clone())),
            is_writing: false,
            wants: Wants { results: usize::MAX, watermark: None },
            told: Timestamp::MIN,
            tell_again_at: None,
            repeat_at: Duration::ZERO,
            repeat_interval: Duration::ZERO,
            kept_entry: 0,
            epoch,
            reporter,
            outlet: Outlet::new(link),
            pushed: 0,
            acknowledged: None,
            is_halted: link.job.dataflow.plan.options.is_strict && !sink.refused().examples.is_empty(),
            owes_answers: false,
        };
        if committed.is_finished {
            lead.go_on_from(link, committed.marks.clone());
        }
        lead.applied(link, sink);
        lead
    }

    /// Says whether the destination has a write that this group's log lacked.
    pub fn opened(&mut self, link: &mut Link, found: Option<SinkMarks>) -> bool {
        // A crash between the destination's commit and ours leaves the destination ahead.
        let marks = match found.filter(|found| found.written > self.committed.marks.written) {
            Some(marks) => {
                link.append(EntryBody::Written(Written { marks: marks.clone(), ..self.committed.clone() }));
                marks
            }
            None => self.committed.marks.clone(),
        };
        let is_ahead = marks.written > self.committed.marks.written;
        self.go_on_from(link, marks);
        is_ahead
    }

    fn go_on_from(&mut self, link: &Link, marks: SinkMarks) {
        let merge = Merge::new(
            self.producers.count(),
            marks,
            matches!(link.stage().kind, StageCode::Sink { is_ordered: true, .. }),
        );
        let taken: Vec<_> = merge.marks().producers.iter().map(|mark| Mark { parcel: mark.parcel, stamp: 0 }).collect();
        self.flow = Some((Intake::new(taken.clone()), merge));
        (self.repeat_at, self.repeat_interval) = (link.now + *REPEAT_INTERVALS.start(), *REPEAT_INTERVALS.start());
        taken.iter().enumerate().for_each(|(producer, mark)| self.answer(link, producer, Some(mark.parcel)));
    }

    /// A strict job fails once its reject is acknowledged, and would then never write what is held.
    fn must_deliver_first(&self, link: &Link) -> bool {
        self.wants.results == 0 && link.job.dataflow.plan.options.is_strict
    }

    fn answer(&self, link: &Link, producer: usize, resend_after: Option<u64>) {
        let Some((intake, _)) = self.flow.as_ref().filter(|_| !self.must_deliver_first(link)) else { return };
        let parcel = self.committed.marks.producers.get(producer).map_or(0, |mark| mark.parcel);
        link.send_ack(
            self.producers.peer(producer),
            Mark { parcel, stamp: intake.taken(producer).stamp },
            resend_after,
        );
    }

    pub fn take_batch(&mut self, link: &mut Link, batch: Batch) -> Result<(), Failure> {
        let (Some((intake, merge)), Some(producer)) = (&mut self.flow, self.producers.index(batch.from)) else {
            return Ok(());
        };
        let is_unwritten = batch.parcel.as_ref().is_some_and(|it| it.number > merge.marks().producers[producer].parcel);
        match intake.offer(producer, &batch) {
            // Format 1 finished the rejects sink without waiting for the other sinks, which had no rejects then.
            Verdict::Take if self.orders.is_none() && self.committed.is_finished && is_unwritten => {
                self.orders =
                    Some(writer::spawn(link, self.committed.state.clone(), self.epoch, self.reporter.clone()));
                self.flow = None;
            }
            Verdict::Take => {
                let (dataflow, has_frontier) = (&link.job.dataflow, batch.frontier.is_some());
                if dataflow.is_rejects(link.id.stage) && dataflow.plan.options.keeps_rejects && batch.parcel.is_some() {
                    self.kept_entry = link.append(EntryBody::Batch(batch.clone()));
                }
                merge.push(producer, batch)?;
                if has_frontier {
                    self.answer(link, producer, None);
                }
            }
            Verdict::Answer(resend_after) => self.answer(link, producer, resend_after),
            Verdict::Drop => {}
        }
        Ok(())
    }

    pub fn take_ack(&mut self, ack: &Ack) {
        if self.outlet.acknowledge(ack).is_some() {
            self.acknowledged = Some(ack.mark.parcel);
        }
    }

    pub fn written(&mut self, link: &mut Link, written: Written, refused: Option<WriterRejects>) {
        self.is_writing = false;
        self.orders.take_if(|_| written.is_finished);
        self.is_halted |= link.job.dataflow.plan.options.is_strict && refused.is_some();
        link.append(match refused {
            Some(refused) => EntryBody::Refused(written, Box::new(refused)),
            None => EntryBody::Written(written),
        });
    }

    pub fn applied(&mut self, link: &mut Link, sink: &SinkMachine) {
        let (written, is_silent) = (&sink.written, self.must_deliver_first(link));
        let was_silent = std::mem::replace(&mut self.owes_answers, is_silent);
        let before = std::mem::replace(&mut self.committed, written.clone()).marks.producers;
        for (producer, mark) in written.marks.producers.iter().enumerate() {
            if was_silent || mark.parcel > before.get(producer).map_or(0, |before| before.parcel) {
                self.answer(link, producer, None);
            }
        }
        for (consumer, number, parcel) in sink.outbox.after(self.pushed) {
            self.outlet.sender.push(consumer, number, parcel.clone());
            self.pushed = number;
        }
        if written.is_finished {
            self.outlet.sender.advance(&Frontier { stamp: 1, flow: Flow::Ended, bound: None, ..Frontier::default() });
        }
    }

    /// It is asked once its producers are drained, so only what it has taken from them can be left.
    pub fn is_drained(&self, link: &Link) -> bool {
        let is_idle = !self.is_writing && self.wants.results > 0 && link.has_applied(link.replication.indexes().last);
        let has_more = link.is_leaving() && self.wants.watermark.is_some() && !self.is_halted;
        is_idle && !has_more && self.outlet.sender.oldest_unacknowledged().is_none()
    }

    /// Says whether results are waiting for the writer.
    pub fn poll(&mut self, link: &mut Link, sink: &mut SinkMachine) -> Result<bool, Failure> {
        if let Some(mark) = self.acknowledged.take_if(|_| !link.holds_acks()) {
            link.append(EntryBody::Acknowledged(vec![ConsumerMark { consumer: 0, parcel: mark }]));
        }
        let written = if link.job.dataflow.is_rejects(link.id.stage) { 0 } else { sink.results() };
        // A strict job fails only once the results before its reject are written.
        let is_settled = !self.is_halted || (self.flow.is_some() && self.wants.results > 0 && !self.is_writing);
        self.outlet.poll(link, &Tally { written, ..sink.refused().clone() }, is_settled);
        if link.has_applied(self.kept_entry) && sink.kept.next_expiry()?.is_some_and(|expiry| link.is_clock_at(expiry))
        {
            self.kept_entry = link.append(EntryBody::Tick);
        }
        let has_room = !self.is_halted && sink.outbox.bytes() < link.core.settings.tuning.outbox_bytes;
        let is_blocked = self.give_order(link, has_room)?;
        link.slot().is_writing.store(self.is_writing || !link.has_applied(link.replication.indexes().last), SeqCst);
        Ok(is_blocked)
    }

    fn give_order(&mut self, link: &mut Link, has_room: bool) -> Result<bool, Failure> {
        let (Some((_, merge)), Some(orders)) = (&mut self.flow, &self.orders) else { return Ok(false) };
        // Saying that it writes comes before looking whether it may, so a node that stops sees one or the other.
        link.slot().is_writing.store(true, SeqCst);
        let is_holding = self.wants.results == 0;
        let is_ready =
            !self.is_writing && if is_holding { link.has_applied(link.replication.indexes().last) } else { has_room };
        // A destination that keeps the marks may get ahead of the log, so rejects are kept before they are written.
        if is_ready && link.has_applied(self.kept_entry) && !link.core.is_stopping.load(SeqCst) {
            let waited = merge.bytes();
            let results = merge.take(link.core.settings.tuning.write_bytes, self.wants.results)?;
            let is_last = merge.is_finished() && !self.is_halted;
            let marks = if self.is_halted { &self.committed.marks } else { merge.marks() };
            // A sink that a change removes gets nothing more.
            let reached = if link.is_leaving() && merge.is_drained() { Timestamp::MAX } else { merge.watermark() };
            let watermark = match self.wants.watermark.filter(|awaited| *awaited <= reached) {
                _ if self.is_halted || is_holding && !is_last => None,
                Some(awaited) if awaited <= self.told && reached < Timestamp::MAX => {
                    link.has_come(*self.tell_again_at.get_or_insert(link.now + LATE_GATHERING)).then_some(reached)
                }
                awaited => (is_last || awaited.is_some()).then_some(reached),
            };
            if let Some(watermark) = watermark {
                (self.told, self.tell_again_at) = (watermark, None);
            }
            if is_last || is_holding || watermark.is_some() || !results.is_empty() || merge.bytes() < waited {
                self.is_writing = true;
                // There is room, as the writer has reported on the last order. If it has failed, that is on its way.
                let _ = orders.try_send(Order { results, marks: marks.clone(), is_last, watermark });
            }
        }
        let waiting = merge.bytes();
        link.core.observer.iter().for_each(|it| it.queued(link.id, Queue::Intake, self.producers.count(), waiting));
        // Within one node no message is lost.
        if !link.core.is_alone && link.has_come(self.repeat_at) {
            self.repeat_interval = (self.repeat_interval * 2).min(*REPEAT_INTERVALS.end());
            self.repeat_at = link.now + self.repeat_interval;
            link.wake_by(Some(self.repeat_at));
            (0..self.producers.count()).for_each(|producer| self.answer(link, producer, None));
        }
        Ok(self.is_writing && waiting > 0)
    }
}
