//! When a primary has a lead, and what all three kinds share.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use keyweir_protocol::edge::{Ack, Batch, Mark, Peer, Peers, Sender, SinkMarks};
use keyweir_protocol::entry::{WriterRejects, Written};
use keyweir_protocol::machine::Machine;
use keyweir_protocol::replication::Indexes;
use keyweir_protocol::tally::Tally;
use metrics::Counter;
use ractor::ActorRef;

use super::calls::Calls;
use super::queue::DuplicateQuery;
use super::requests::Reads;
use super::sequencer::Proposal;
use super::sink_lead::SinkLead;
use super::source_lead::SourceLead;
use super::stage_lead::StageLead;
use super::{Failure, Link, ToActor, back_off};
use crate::dataflow::StageCode;
use crate::node::running_job::GroupHandle;
use crate::records::JobState;
use crate::{Error, ErrorKind};

/// No server can put a connector off for longer than this.
const LONGEST_WAIT: Duration = Duration::from_hours(1);

/// What a sink's writer wants.
#[derive(Clone, Copy)]
pub struct Wants {
    /// The most results in an order. It is 0 while it holds some, to deliver once they are committed.
    pub results: usize,
    /// See [`SinkWriter::awaits`](keyweir_connectors::SinkWriter::awaits).
    pub watermark: Option<keyweir_state::Timestamp>,
}

/// What a source's reader or a sink's writer tells its actor.
pub enum Report {
    Step(Box<Proposal>),
    Screen(DuplicateQuery),
    /// Each split that is being read has given records, or said that it has none.
    Reading,
    /// The writer has taken over, and found these marks in the destination.
    Opened(Option<SinkMarks>),
    Written(Box<Written>, Option<WriterRejects>),
    /// What the writer wants next.
    Wants(Wants),
    /// It has ended. An error of kind `Unavailable` may pass.
    Failed(Error),
}

/// Where a reader or a writer sends its reports.
#[derive(Clone)]
pub(super) struct Reporter {
    actor: ActorRef<ToActor>,
    lead: u64,
    pub calls: Arc<Calls>,
}

impl Reporter {
    pub fn report(&self, report: Report) {
        let _ = self.actor.cast(ToActor::Report(self.lead, Box::new(report)));
    }

    /// Runs `work`, and reports its error or its panic.
    pub async fn watch(&self, work: impl Future<Output = Result<(), Error>>) {
        let outcome = futures_util::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(work)).await;
        let panicked = |panic: Box<dyn std::any::Any + Send>| {
            let message = keyweir_behaviours::runner::panic_message(&*panic);
            Err(Error::new(ErrorKind::Failed, format!("a connector panicked: {message}")))
        };
        if let Err(error) = outcome.unwrap_or_else(panicked) {
            self.report(Report::Failed(error));
        }
    }
}

pub(super) enum Lead {
    Source(Box<SourceLead>),
    Stage(Box<StageLead>),
    Sink(Box<SinkLead>),
}

/// A producer's end of its edges.
pub(super) struct Outlet {
    pub sender: Sender,
    pub consumers: Peers,
    has_finished: bool,
    fail_at: Duration,
    /// When to see that the job is marked as inexact, if a result is lost. It is `None` once it is.
    mark_at: Option<Duration>,
}

impl Outlet {
    pub fn new(link: &Link) -> Self {
        let (dataflow, stage) = (&link.job.dataflow, link.id.stage);
        let (sender, consumers) = (Sender::new(link.peer(), dataflow.lanes(stage)), dataflow.consumers(stage));
        Self { sender, consumers, has_finished: false, fail_at: Duration::ZERO, mark_at: Some(Duration::ZERO) }
    }

    /// Takes an answer, and returns its consumer's index if it frees any parcel.
    pub fn acknowledge(&mut self, ack: &Ack) -> Option<usize> {
        self.consumers.index(ack.from).filter(|consumer| self.sender.acknowledge(*consumer, ack))
    }

    /// Sends what can go. `is_settled` says that all the group's parcels have been pushed, and nothing is left to log.
    pub fn poll(&mut self, link: &mut Link, tally: &Tally, is_settled: bool) {
        self.sender.poll(link.now, &link.core.settings.tuning, |to, batch| link.send_batch(to, batch));
        link.wake_by(self.sender.wake_at());
        if tally.lost_results > 0 && self.mark_at.is_some_and(|at| link.has_come(at)) {
            let is_marked = link.core.mark_lost_results(&link.job);
            self.mark_at = (!is_marked).then(|| link.now + link.core.settings.tuning.resend_after);
            link.wake_by(self.mark_at);
        }
        let is_settled = is_settled && (tally.lost_results == 0 || self.mark_at.is_none());
        let first_reject = tally.examples.first().filter(|_| link.job.dataflow.plan.options.is_strict);
        match first_reject {
            // The job fails only once the reject is in the rejects sink.
            Some(reject)
                if is_settled
                    && self.sender.is_delivered(self.consumers.count() - 1)
                    && link.state == JobState::Running
                    && !link.is_sealing()
                    && link.has_come(self.fail_at) =>
            {
                let message = format!("the job is strict, and {} was rejected: {}", reject.position, reject.cause);
                link.core.fail_job(&link.job, Error::new(ErrorKind::Failed, message));
                self.fail_at = link.now + back_off(u32::MAX);
                link.wake_by(Some(self.fail_at));
            }
            None if is_settled && !self.has_finished && self.sender.is_finished() => {
                self.has_finished = true;
                link.replication.finish(tally.clone());
            }
            _ => {}
        }
    }
}

/// A primary's counters, and what they last counted.
struct Counters {
    counters: [Counter; 5],
    counted: [u64; 5],
    backpressure: Counter,
    retries: Counter,
    blocked_since: Option<Duration>,
}

fn counts(machine: &Machine, is_rejects: bool) -> [u64; 5] {
    let of = |tally: &Tally| [tally.read, tally.left_out, tally.late, tally.rejected, 0];
    match machine {
        Machine::Source(source) => of(source.tally()),
        Machine::Stage(stage) => of(stage.tally()),
        Machine::Sink(sink) => [0, 0, 0, sink.refused().rejected, if is_rejects { 0 } else { sink.results() }],
        Machine::Loading(_) => [0; 5],
    }
}

/// Whether a source or a sink must have no lead. A suspended source needs one to get to a cut.
fn is_stopped(link: &Link) -> bool {
    let is_failed = matches!(link.state, JobState::Failed(_));
    match link.stage().kind {
        StageCode::Stage { .. } => false,
        _ if is_failed || link.core.settings.is_offline => true,
        StageCode::Source { .. } => link.state != JobState::Running && !link.is_sealing(),
        StageCode::Sink { .. } => link.is_abandoned(),
    }
}

pub(super) struct Leading {
    pub lead: Option<Lead>,
    pub reads: Reads,
    /// Why its reader or writer is not working, if it isn't.
    problem: Option<String>,
    /// Whether the problem came in a write, so that opening the sink again doesn't show that it has passed.
    has_failed_write: bool,
    calls: Arc<Calls>,
    /// Counts leads, so that a late report from an earlier one is known.
    number: u64,
    /// The epoch of the lead, or the one in which it will start.
    epoch: Option<u64>,
    failures: u32,
    retry_at: Duration,
    counters: Counters,
}

impl Leading {
    pub fn new(link: &Link) -> Self {
        let labels = [("job", link.job.dataflow.plan.name.clone()), ("stage", link.stage().name.clone())];
        let names = ["events_in", "events_left_out", "events_late", "rejects", "events_out"];
        let counters = Counters {
            counters: names.map(|name| metrics::counter!(format!("keyweir_{name}_total"), &labels)),
            counted: [0; 5],
            backpressure: metrics::counter!("keyweir_backpressure_microseconds_total", &labels),
            retries: metrics::counter!("keyweir_connector_retries_total", &labels),
            blocked_since: None,
        };
        Self {
            lead: None,
            reads: Reads::default(),
            problem: None,
            has_failed_write: false,
            calls: Calls::new(link.core.host.clone()),
            number: 0,
            epoch: None,
            failures: 0,
            retry_at: Duration::ZERO,
            counters,
        }
    }

    /// Why its reader or writer is not working, if it isn't. A pipe on this node may be quiet for as long as it likes.
    pub fn problem(&self, link: &Link) -> Option<String> {
        let slow = self.calls.slow().into_iter().map(|(_, wait)| wait).max();
        let slow = slow.filter(|_| self.lead.is_some() && !link.stage().is_local());
        self.problem
            .clone()
            .or_else(|| Some(format!("its server is slow: a call has taken {}s so far", slow?.as_secs())))
    }

    fn recover(&mut self, link: &Link) {
        if std::mem::take(&mut self.failures) > 0 {
            tracing::info!(job = link.job.dataflow.plan.name, stage = link.stage().name, "it works again");
        }
        (self.problem, self.has_failed_write) = (None, false);
    }

    /// Drops the lead, and has another made after a back-off, unless trying again can't help.
    fn fail(&mut self, link: &Link, error: Error) {
        self.failures = self.failures.saturating_add(1);
        self.has_failed_write |= matches!(self.lead.take(), Some(Lead::Sink(lead)) if lead.is_writing);
        self.counters.blocked_since = None;
        let is_news = self.problem.replace(error.to_string()) != self.problem;
        if error.kind() != ErrorKind::Unavailable {
            // Long enough for the job to be seen to have failed first.
            self.retry_at = link.now + back_off(u32::MAX);
            return link.core.fail_job(&link.job, error);
        }
        self.retry_at = link.now + back_off(self.failures).max(error.least_wait.min(LONGEST_WAIT));
        self.counters.retries.increment(1);
        if is_news {
            tracing::warn!(job = link.job.dataflow.plan.name, stage = link.stage().name, "trying again: {error}");
        }
    }

    /// Has the next review drop the lead, as in a new epoch.
    pub fn start_afresh(&mut self) {
        self.epoch = None;
    }

    /// Drops the lead if the copy has been deposed, or the job stopped.
    pub fn review(&mut self, link: &Link) {
        let must_stop = self.lead.is_some() && is_stopped(link);
        let epoch = link.replication.leads();
        if std::mem::replace(&mut self.epoch, epoch) != epoch || must_stop {
            (self.lead, self.problem, self.counters.blocked_since) = (None, None, None);
            link.slot().watermark.store(GroupHandle::NO_WATERMARK, Relaxed);
        }
    }

    /// Starts a lead once the whole log is applied, the inherited tail included, so that nothing leaves before that.
    fn start(&mut self, link: &mut Link, machine: &mut Machine) -> Result<(), Failure> {
        let (Some(epoch), Indexes { applied, last, .. }) = (self.epoch, link.replication.indexes()) else {
            return Ok(());
        };
        if applied < last || !link.is_current() || is_stopped(link) || !link.has_come(self.retry_at) {
            return Ok(());
        }
        if link.stage().is_local() && !link.job.is_home {
            self.problem = Some("it waits for the node that has its file".to_owned());
            return Ok(());
        }
        self.number += 1;
        self.counters.counted = counts(machine, link.job.dataflow.is_rejects(link.id.stage));
        self.calls = Calls::new(link.core.host.clone());
        let reporter = Reporter { actor: link.myself.clone(), lead: self.number, calls: self.calls.clone() };
        self.lead = Some(match machine {
            Machine::Source(source) => Lead::Source(Box::new(SourceLead::new(link, source, reporter)?)),
            Machine::Stage(stage) => Lead::Stage(Box::new(StageLead::new(link, &**stage))),
            Machine::Sink(sink) => Lead::Sink(Box::new(SinkLead::new(link, sink, epoch, reporter))),
            Machine::Loading(_) => unreachable!("the group has begun"),
        });
        Ok(())
    }

    pub fn take_batch(&mut self, link: &mut Link, batch: Batch) -> Result<(), Failure> {
        match &mut self.lead {
            Some(Lead::Stage(lead)) => lead.take_batch(batch),
            Some(Lead::Sink(lead)) => lead.take_batch(link, batch)?,
            None if link.is_abandoned() && matches!(link.stage().kind, StageCode::Sink { .. }) => {
                let (parcel, stamp) =
                    (batch.parcel.map_or(batch.after, |it| it.number), batch.frontier.map_or(0, |it| it.stamp));
                link.send_ack(batch.from, Mark { parcel, stamp }, None);
            }
            _ => {}
        }
        Ok(())
    }

    pub fn take_ack(&mut self, ack: &Ack) {
        match &mut self.lead {
            Some(Lead::Source(lead)) => lead.take_ack(ack),
            Some(Lead::Stage(lead)) => lead.take_ack(ack),
            Some(Lead::Sink(lead)) => lead.take_ack(ack),
            None => {}
        }
    }

    pub fn take_report(
        &mut self,
        link: &mut Link,
        machine: Option<&mut Machine>,
        lead: u64,
        report: Report,
    ) -> Result<(), Failure> {
        match (self.lead.as_mut().filter(|_| lead == self.number), report) {
            (None, _) => {}
            (Some(_), Report::Failed(error)) => self.fail(link, error),
            (Some(Lead::Sink(lead)), Report::Opened(marks)) => {
                let was_written = lead.opened(link, marks);
                if was_written || !self.has_failed_write {
                    self.recover(link);
                }
            }
            (Some(Lead::Sink(lead)), Report::Written(written, refused)) => {
                lead.written(link, *written, refused);
                self.recover(link);
            }
            (Some(Lead::Sink(lead)), Report::Wants(wants)) => lead.wants = wants,
            (Some(Lead::Source(_)), Report::Reading) => self.recover(link),
            (Some(_), Report::Screen(screening)) => {
                if let Some(Machine::Source(source)) = machine {
                    screening.answer(source)?;
                }
            }
            (Some(Lead::Source(lead)), Report::Step(step)) => lead.take_step(link, *step),
            _ => {}
        }
        Ok(())
    }

    /// The entry at `index` has been applied. If it was a batch, it came from `producer`.
    pub fn applied(&mut self, link: &mut Link, machine: &Machine, index: u64, producer: Option<Peer>) {
        match (&mut self.lead, machine) {
            (Some(Lead::Source(lead)), _) => lead.applied(link, index),
            (Some(Lead::Stage(lead)), Machine::Stage(stage)) => lead.applied(&**stage, producer),
            (Some(Lead::Sink(lead)), Machine::Sink(sink)) => lead.applied(link, sink),
            _ => {}
        }
    }

    pub fn poll(&mut self, link: &mut Link, machine: &mut Machine) -> Result<(), Failure> {
        if self.lead.is_none() {
            self.start(link, machine)?;
        }
        let is_blocked = match (&mut self.lead, &mut *machine) {
            (Some(Lead::Source(lead)), Machine::Source(source)) => lead.poll(link, source),
            (Some(Lead::Stage(lead)), Machine::Stage(stage)) => lead.poll(link, &mut **stage)?,
            (Some(Lead::Sink(lead)), Machine::Sink(sink)) => lead.poll(link, sink)?,
            _ => {
                link.slot().is_writing.store(false, Relaxed);
                return Ok(());
            }
        };
        let Counters { counters, counted, backpressure, blocked_since, .. } = &mut self.counters;
        let counts = counts(machine, link.job.dataflow.is_rejects(link.id.stage));
        for ((counter, before), now) in counters.iter().zip(std::mem::replace(counted, counts)).zip(counts) {
            if now > before {
                counter.increment(now - before);
            }
        }
        if let Some(since) = std::mem::replace(blocked_since, is_blocked.then_some(link.now)) {
            backpressure.increment((link.now - since).as_micros() as u64);
        }
        Ok(())
    }

    /// See [`Request::IsDrained`](crate::messages::Request::IsDrained).
    pub fn is_drained(&self, link: &Link) -> bool {
        match &self.lead {
            Some(Lead::Source(lead)) => lead.is_drained(),
            Some(Lead::Stage(lead)) => lead.is_drained(),
            Some(Lead::Sink(lead)) => lead.is_drained(link),
            None => link.is_abandoned() && matches!(link.stage().kind, StageCode::Sink { .. }),
        }
    }

    /// Whether it has input that its consumers have no room for.
    pub fn is_blocked(&self) -> bool {
        self.counters.blocked_since.is_some()
    }
}
