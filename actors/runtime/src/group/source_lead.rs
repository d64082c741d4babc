use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use keyweir_behaviours::output::AddressedParcel;
use keyweir_connectors::SplitStatus;
use keyweir_protocol::edge::{Ack, Flow, Frontier, FrontierInterest};
use keyweir_protocol::entry::{Decision, EntryBody, Receipt};
use keyweir_protocol::machine::SourceMachine;
use keyweir_state::codec::decode_stored;
use keyweir_state::sync::{CreditGate, Permit};
use keyweir_state::{Key, StoreError};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::alignment::Alignment;
use super::lead::{Outlet, Reporter};
use super::merges::Merges;
use super::reader::{Reading, Submission};
use super::requests::Asker;
use super::sequencer::{Command, Proposal, Sequencer, Track};
use super::{Failure, Link};
use crate::dataflow::{OnCommit, StageCode};
use crate::environment::Queue;
use crate::messages::Reply;
use crate::sync::lock;
use crate::{Error, ErrorKind};

/// How many requests may wait for an inbox, and how many bytes. Past either, the sender is told to try again.
const WAITING_REQUESTS: usize = 256;
const WAITING_BYTES: usize = 32 << 20;
/// So it is once a request has waited this long. A plain refusal is better than a wait that ends in doubt.
const WAITING_TIME: Duration = Duration::from_secs(2);
/// A quiet source logs what its consumers have acknowledged after this long. A busy one does so with its next cut.
const SETTLE_AFTER: Duration = Duration::from_secs(1);

/// A source's splits, each as of its last logged cut.
pub fn split_statuses(source: &SourceMachine) -> Result<Vec<SplitStatus>, StoreError> {
    let splits = source.splits().iter();
    splits
        .map(|(rank, it)| {
            Ok(SplitStatus::new(decode_stored(&it.description)?, source.logged(*rank).cursor.clone(), it.is_finished))
        })
        .collect()
}

fn being_changed() -> Error {
    Error::unavailable("the job is being changed; try again")
}

/// What leaves once the entry at `index` is committed.
struct Uncommitted {
    index: u64,
    frontier: Frontier,
    parcels: Vec<AddressedParcel>,
    permit: Option<Permit>,
    on_commit: Option<OnCommit>,
    receipt: Option<Key>,
    /// Whether its parcels have gone ahead.
    is_sent: bool,
}

/// A request that is on its way into an inbox, and who waits for it.
struct PendingRequest {
    hash: u128,
    bytes: usize,
    since: Duration,
    askers: Vec<Asker>,
}

/// A source's primary: it logs each decision of its sequencer, and then sends the parcels that rest on it.
pub(super) struct SourceLead {
    /// Dropping it ends the sequencer, and so its readers.
    _sequencer: JoinSet<()>,
    gate: CreditGate,
    read_ahead: usize,
    outlet: Outlet,
    uncommitted: VecDeque<Uncommitted>,
    /// The credit of the chunks that are sent, by their numbers.
    permits: VecDeque<(u64, Permit)>,
    /// The number of the last step that was given to the sender, and the last that every consumer has.
    pushed: u64,
    acknowledged: u64,
    last_entry: (u64, Duration),
    submissions: Option<mpsc::Sender<Submission>>,
    waiting: BTreeMap<Key, PendingRequest>,
    /// The number of the last plan version that the sequencer was told of.
    plan_version: u32,
    /// Whether it has been told to stop at a cut.
    is_sealing: bool,
    commands: mpsc::UnboundedSender<Command>,
    reading: Arc<Reading>,
}

impl SourceLead {
    pub fn new(link: &Link, machine: &SourceMachine, reporter: Reporter) -> Result<Self, Failure> {
        let StageCode::Source { source, timing, is_inbox } = &link.stage().kind else {
            unreachable!("its machine is a source's")
        };
        let (dataflow, stage) = (&link.job.dataflow, link.id.stage);
        let alignment = Alignment::of(link);
        // What aligned sources have read ahead only waits for the slowest.
        let read_ahead = link.core.settings.tuning.read_ahead_bytes / if alignment.is_some() { 4 } else { 1 };
        let gate = CreditGate::new(read_ahead);
        let track = |status: SplitStatus| {
            let (rank, split) = (status.split.rank, &machine.splits()[&status.split.rank]);
            let (latest, acknowledged) = (machine.logged(rank).latest, split.acknowledged.clone());
            (rank, Track { status, latest, acknowledged, progress: split.progress })
        };
        let (submissions, submitted) = is_inbox.then(|| mpsc::channel(WAITING_REQUESTS)).unzip();
        let (commands, commanded) = mpsc::unbounded_channel();
        let _ = commands.send(Command::Switch(link.plan.version));
        let _ = link.is_sealing().then(|| commands.send(Command::Seal));
        let reading = Arc::new(Reading {
            core: link.core.clone(),
            source: source.clone(),
            group: link.id,
            cut: link.footing.cut,
            context: dataflow.chunk_context(stage, timing),
            closings: dataflow.closings_after(stage),
            gate: gate.clone(),
            calls: reporter.calls.clone(),
            untaken: Default::default(),
            slowest: Default::default(),
            cpu_nanos: link.slot().cpu_nanos.clone(),
        });
        let sequencer = Sequencer {
            reading: reading.clone(),
            reporter: reporter.clone(),
            consumers: dataflow.consumers(stage),
            merges: Merges::after(link),
            alignment,
            tracks: split_statuses(machine)?.into_iter().map(track).collect(),
            pending: if link.is_abandoned() { VecDeque::new() } else { machine.pending().clone() },
            unfinished: machine.unfinished().cloned(),
            frontier: machine.frontier().clone(),
            checked: lock(&link.slot().checked).take(),
            submissions: submitted,
            commands: commanded,
            is_sealing: link.is_sealing(),
            is_halted: dataflow.plan.options.is_strict && !machine.tally().examples.is_empty(),
            is_time_followed: link.stage().outputs.iter().any(|(_, wants)| *wants != FrontierInterest::End),
        };
        let mut task = JoinSet::new();
        task.spawn(async move { reporter.watch(sequencer.run()).await });
        Ok(Self {
            _sequencer: task,
            gate,
            read_ahead,
            outlet: Outlet::new(link),
            uncommitted: VecDeque::new(),
            permits: VecDeque::new(),
            pushed: 0,
            acknowledged: 0,
            last_entry: (0, link.now),
            submissions,
            waiting: BTreeMap::new(),
            plan_version: link.plan.version,
            is_sealing: link.is_sealing(),
            commands,
            reading,
        })
    }

    pub fn take_step(&mut self, link: &mut Link, step: Proposal) {
        let Proposal { decision, is_new, parcels, permit, on_commit, refused } = step;
        if let Some((key, error)) = refused {
            return self.answer(link, &key, &Err(error));
        }
        let receipt = decision.cut.as_ref().and_then(|cut| cut.receipts.first()).map(|it| it.key.clone());
        let mut step = Uncommitted {
            index: 0,
            frontier: decision.frontier.clone(),
            parcels,
            permit,
            on_commit,
            receipt,
            is_sent: false,
        };
        if !is_new {
            return self.release(link, step);
        }
        step.index = self.log(link, decision);
        if self.may_send_ahead(link, &step) {
            link.submit_writes(true);
            self.send(&mut step);
        }
        self.uncommitted.push_back(step);
    }

    /// On a node that runs alone, the key groups' entries follow the cut in the one store, and so are never durable before it.
    /// A sink acts on what it hasn't logged, so it must hear nothing yet.
    fn may_send_ahead(&self, link: &Link, step: &Uncommitted) -> bool {
        let is_stage = |id| matches!(link.job.dataflow.stage(id).kind, StageCode::Stage { .. });
        link.core.is_alone
            && self.uncommitted.back().is_none_or(|last| last.is_sent)
            && !step.frontier.is_last()
            && link.stage().outputs.iter().all(|(id, wants)| is_stage(*id) || *wants == FrontierInterest::End)
            && step.parcels.iter().all(|it| is_stage(self.outlet.consumers.peer(it.consumer).stage))
    }

    fn log(&mut self, link: &mut Link, decision: Decision) -> u64 {
        let acknowledged = if link.holds_acks() { 0 } else { self.acknowledged };
        self.last_entry = (link.append(EntryBody::Decision(Box::new(Decision { acknowledged, ..decision }))), link.now);
        self.last_entry.0
    }

    pub fn applied(&mut self, link: &Link, index: u64) {
        if let Some(step) = self.uncommitted.pop_front_if(|step| step.index == index) {
            self.release(link, step);
        }
    }

    fn send(&mut self, step: &mut Uncommitted) {
        (self.pushed, step.is_sent) = (step.frontier.stamp, true);
        step.parcels.drain(..).for_each(|it| self.outlet.sender.push(it.consumer, self.pushed, it.parcel));
        self.outlet.sender.advance(&step.frontier);
        self.permits.extend(step.permit.take().map(|permit| (self.pushed, permit)));
        self.free_credit();
    }

    fn release(&mut self, link: &Link, mut step: Uncommitted) {
        if !step.is_sent {
            self.send(&mut step);
        }
        step.on_commit.into_iter().for_each(|tell| tell());
        if let Some(key) = step.receipt {
            self.answer(link, &key, &Ok(Reply::Done));
        }
        if step.frontier.is_sealed {
            let askers = std::mem::take(&mut self.waiting).into_values().flat_map(|waiting| waiting.askers);
            askers.for_each(|asker| asker.answer(link, Err(being_changed())));
        }
    }

    pub fn is_drained(&self) -> bool {
        self.outlet.sender.is_drained()
    }

    pub fn slowest_split(&self) -> Option<String> {
        lock(&self.reading.slowest).as_ref().map(|(_, name)| name.clone())
    }

    pub fn take_ack(&mut self, ack: &Ack) {
        if self.outlet.acknowledge(ack).is_some() {
            self.free_credit();
        }
    }

    fn free_credit(&mut self) {
        self.acknowledged = self.outlet.sender.oldest_unacknowledged().map_or(self.pushed, |oldest| oldest - 1);
        while self.permits.pop_front_if(|(number, _)| *number <= self.acknowledged).is_some() {}
    }

    /// Says whether its consumers are holding it back.
    pub fn poll(&mut self, link: &mut Link, machine: &SourceMachine) -> bool {
        if std::mem::replace(&mut self.plan_version, link.plan.version) < self.plan_version {
            // A sequencer that has ended has nothing left for new rules to judge.
            let _ = self.commands.send(Command::Switch(self.plan_version));
        }
        if link.is_sealing() && !std::mem::replace(&mut self.is_sealing, true) {
            let _ = self.commands.send(Command::Seal);
        }
        let (frontier, is_logged) = (machine.frontier(), link.has_applied(self.last_entry.0));
        let is_all_sent = is_logged && self.pushed == frontier.stamp;
        let has_ended = frontier.flow == Flow::Ended;
        let can_settle =
            is_all_sent && self.acknowledged == self.pushed && !machine.pending().is_empty() && !link.holds_acks();
        if can_settle && (has_ended || link.has_come(self.last_entry.1 + SETTLE_AFTER)) {
            self.log(link, Decision { frontier: frontier.clone(), ..Decision::default() });
        }
        self.outlet.poll(link, machine.tally(), is_all_sent && (!has_ended || machine.pending().is_empty()));
        link.slot().watermark.store(frontier.watermark.as_nanos(), Relaxed);
        if let Some(observer) = &link.core.observer {
            observer.queued(link.id, Queue::ReadAhead, 1, self.outlet.sender.queued_bytes());
        }
        self.gate.used() > self.read_ahead / 10 * 9
    }

    /// Takes a request for its inbox. `known` is the hash that the log has for its key.
    pub fn submit(
        &mut self,
        link: &Link,
        asker: Asker,
        text: String,
        Receipt { key, hash }: Receipt,
        known: Option<u128>,
    ) {
        let Some(submissions) = &self.submissions else {
            return asker.answer(link, Err(Error::invalid("this source has no inbox")));
        };
        let waiting = self.waiting.get_mut(&key);
        if known.or(waiting.as_ref().map(|waiting| waiting.hash)).is_some_and(|first| first != hash) {
            return asker
                .answer(link, Err(Error::new(ErrorKind::Conflict, "that idempotency key was used for other events")));
        }
        if known.is_some() {
            return asker.answer(link, Ok(Reply::Done));
        }
        if self.is_sealing {
            return asker.answer(link, Err(being_changed()));
        }
        if let Some(waiting) = waiting {
            // Those who asked first have long given up.
            waiting.askers.drain(..waiting.askers.len().saturating_sub(WAITING_REQUESTS));
            return waiting.askers.push(asker);
        }
        let (bytes, now) = (text.len(), link.core.host.now());
        let is_stalled = self.waiting.values().any(|waiting| now > waiting.since + WAITING_TIME);
        let has_room = self.waiting.values().map(|waiting| waiting.bytes).sum::<usize>() + bytes <= WAITING_BYTES;
        if is_stalled
            || !has_room
            || submissions.try_send(Submission { text, receipt: Receipt { key: key.clone(), hash } }).is_err()
        {
            return asker.answer(link, Err(Error::new(ErrorKind::Busy, "the job is behind with its input; try again")));
        }
        self.waiting.insert(key, PendingRequest { hash, bytes, since: now, askers: vec![asker] });
    }

    fn answer(&mut self, link: &Link, key: &Key, answer: &Result<Reply, Error>) {
        for asker in self.waiting.remove(key).into_iter().flat_map(|waiting| waiting.askers) {
            asker.answer(link, answer.clone());
        }
    }
}
