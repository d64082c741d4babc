//! The actor of one copy of a group.
//!
//! Every copy mirrors the log and applies what is committed. The primary also has a *lead*: its end of the group's
//! edges, and a source's reader or a sink's writer. A lead holds nothing that the log can't give again, so it is simply
//! dropped when the copy is deposed, and made afresh by the next primary.

mod alignment;
mod applying;
mod beginning;
mod calls;
mod gathering;
mod lead;
mod link;
mod marks;
mod merges;
mod queue;
mod reader;
mod refusals;
mod requests;
mod saving;
mod sequencer;
mod sink_lead;
mod snapshots;
mod source_lead;
mod spreading;
mod stage_lead;
mod writer;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use keyweir_protocol::assignment::Assignment;
use keyweir_protocol::assignment::Revisioned;
use keyweir_protocol::detector::Members;
use keyweir_protocol::entry::Entry;
use keyweir_protocol::machine::{Machine, PanickedStep};
use keyweir_protocol::replication::{self, Event, LogReader, Replication};
use keyweir_state::keyed::{Rows, StateError, StoredRow};
use keyweir_state::parcel::Malformed;
use keyweir_state::store::Store;
use keyweir_state::{GroupId, StoreError, StoreId};
use ractor::{Actor, ActorProcessingErr, ActorRef};

pub use saving::SnapshotNeed;
pub use source_lead::split_statuses;

use self::applying::Applying;
use self::lead::{Leading, Report};
use self::link::Link;
use self::saving::{Saving, Turn};
use crate::messages::{Packet, ToGroup};
use crate::node::Core;
use crate::node::registry::SetOutcome;
use crate::node::running_job::RunningJob;
use crate::records::{JobRecord, JobState, RegistryKey, Transition, decode_record};

/// A timer can't be cancelled, so one for a far deadline would pile up each time that a nearer one overtook it.
const LONGEST_TIMER: Duration = Duration::from_secs(5);

/// A thread that works for less than this is seldom interrupted.
const LONG_TURN: Duration = Duration::from_micros(100);

/// How long to wait after this many failures in a row. It stays below the time in which a primary gives up a replica.
pub fn back_off(failures: u32) -> Duration {
    (Duration::from_millis(5) * (1 << failures.min(10))).min(Duration::from_secs(2))
}

/// What the supervisor knows that bears on one group.
pub struct GroupNotice {
    pub assignment: Option<Revisioned<Arc<Assignment>>>,
    pub targets: Vec<StoreId>,
    pub min_copies: u32,
    pub members: Arc<Members>,
    pub state: JobState,
    pub record: Arc<JobRecord>,
}

#[expect(clippy::large_enum_variant, reason = "most messages are packets, and the mailbox boxes each already")]
pub enum ToActor {
    Packet(ToGroup),
    Situation(Box<GroupNotice>),
    /// The oldest batch of writes has been committed, or has failed.
    Durable(Result<(), StoreError>),
    /// A compare-and-set has ended: whether it was written, and what the registry then held.
    Proposed {
        is_written: bool,
        held: Option<Box<Revisioned<Assignment>>>,
    },
    /// From the reader or writer of the lead with this number.
    Report(u64, Box<Report>),
    /// Its entries keep the node's log from being trimmed.
    TrimLog(SnapshotNeed),
    /// Its turn for a large snapshot has come.
    Turn(Turn),
    /// Does whatever has become possible.
    Work,
    /// A timer that was set for this time.
    Wake(Duration),
}

/// Why a copy's actor ended. Its state may be half changed, so the supervisor restarts it from the log.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    State(#[from] StateError),
    #[error("{}: {}", .0.position, .0.skip.cause)]
    Panic(PanickedStep),
    /// A producer's parcel doesn't fit a sink's marks. Both came from elsewhere, so this node's store isn't at fault.
    #[error("its marks don't fit the results that it was sent: {0}")]
    Unmergeable(#[from] Malformed),
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::State(error.into())
    }
}

pub struct GroupArguments {
    pub core: Arc<Core>,
    pub job: Arc<RunningJob>,
    pub group: GroupId,
    /// A step that has panicked every time, and is not to be tried again for now.
    pub panicked: Option<PanickedStep>,
}

pub struct GroupActor;

pub enum ActorState {
    Starting(GroupArguments),
    Running(Box<Group>),
}

impl Actor for GroupActor {
    type Msg = ToActor;
    type State = ActorState;
    type Arguments = GroupArguments;

    /// Does nothing that can fail, since a failure here would go to the spawner and not to the supervisor.
    async fn pre_start(&self, _: ActorRef<ToActor>, start: GroupArguments) -> Result<ActorState, ActorProcessingErr> {
        Ok(ActorState::Starting(start))
    }

    async fn post_start(&self, myself: ActorRef<ToActor>, state: &mut ActorState) -> Result<(), ActorProcessingErr> {
        let ActorState::Starting(start) = state else { return Ok(()) };
        // The last actor of this copy may have left writes in the queue, and a snapshot half merged.
        start.core.committer.commit(Vec::new()).await.map_err(Failure::from)?;
        let unmerged = start.core.store.unmerged(start.group).map_err(Failure::from)?;
        if !unmerged.is_empty() {
            start.core.committer.commit(unmerged).await.map_err(Failure::from)?;
        }
        *state = ActorState::Running(Box::new(Group::load(start, myself)?));
        Ok(())
    }

    async fn handle(
        &self,
        myself: ActorRef<ToActor>,
        message: ToActor,
        state: &mut ActorState,
    ) -> Result<(), ActorProcessingErr> {
        let ActorState::Running(group) = state else { return Ok(()) };
        if !group.take(message)? {
            return Ok(());
        }
        group.work_on_the_clock()?;
        if group.link.replication.is_dropped() {
            myself.stop(None);
        }
        Ok(())
    }
}

/// One copy's part of the store.
struct GroupStore {
    store: Arc<Store>,
    group: GroupId,
    rows: Arc<dyn Rows>,
}

impl LogReader for GroupStore {
    fn entry(&self, index: u64) -> Result<Option<Bytes>, StoreError> {
        self.store.entry(self.group, index)
    }

    fn scan(&self, from: &[u8], limit: usize) -> Result<Vec<StoredRow>, StateError> {
        self.rows.scan(from, limit)
    }
}

pub struct Group {
    link: Link,
    stored: GroupStore,
    /// `None` while a seed replaces the snapshot.
    machine: Option<Machine>,
    applying: Applying,
    saving: Saving,
    leading: Leading,
    /// The earliest timer that is set.
    timer: Option<Duration>,
    /// Whether it has told itself to [work](ToActor::Work).
    is_work_queued: bool,
    /// How long that last took.
    last_turn: Duration,
}

impl Group {
    fn load(start: &mut GroupArguments, myself: ActorRef<ToActor>) -> Result<Self, Failure> {
        let (core, job, id) = (start.core.clone(), start.job.clone(), start.group);
        let config = replication::CopyConfig {
            group: id,
            me: core.me(),
            claim: core.random(),
            tuning: core.settings.tuning.clone(),
        };
        let replication = Replication::new(config, &core.store.group(id))?;
        core.observer.iter().for_each(|observer| observer.stored(id, replication.indexes().last));
        let stored = GroupStore { store: core.store.clone(), group: id, rows: core.store.rows(id) };
        let (now, state) = (core.host.now(), JobState::Running);
        let (plan, switched, footing, holds, wake_at) = Default::default();
        let transition = Some(Transition::Importing);
        let link = Link {
            core,
            job,
            id,
            myself,
            replication,
            state,
            plan,
            switched,
            footing,
            transition,
            holds,
            now,
            wake_at,
            withheld: Vec::new(),
        };
        let (applying, leading) = (Applying::new(start.panicked.take(), &link), Leading::new(&link));
        let saving = Saving::new(&link);
        Ok(Self {
            link,
            stored,
            machine: None,
            applying,
            saving,
            leading,
            timer: None,
            is_work_queued: false,
            last_turn: Duration::ZERO,
        })
    }

    /// Takes a message, and says whether it must work now. Batches and answers come many at a time, and change no role, so
    /// it works once for all that are in its mailbox.
    fn take(&mut self, message: ToActor) -> Result<bool, Failure> {
        let (link, may_wait) =
            (&mut self.link, matches!(message, ToActor::Packet(ToGroup::Batch(..) | ToGroup::Ack(..))));
        (link.now, link.wake_at) = (link.core.host.now(), None);
        match message {
            ToActor::Packet(ToGroup::Replication(message)) => link.replication.receive(message, link.now),
            ToActor::Packet(ToGroup::Batch(cut, _) | ToGroup::Ack(cut, _)) if cut != link.footing.cut => {}
            ToActor::Packet(ToGroup::Batch(_, batch)) => self.leading.take_batch(link, batch)?,
            ToActor::Packet(ToGroup::Ack(_, ack)) => self.leading.take_ack(&ack),
            ToActor::Packet(ToGroup::Request(asker, request)) => self.take_request(asker, request)?,
            ToActor::Situation(situation) => {
                let GroupNotice { assignment, targets, min_copies, members, state, record } = *situation;
                if record.file.is_some() && *self.saving.policy != record.plan.options.snapshots {
                    self.saving.policy = Arc::new(record.plan.options.snapshots.clone());
                }
                if link.take_plan(&record) {
                    self.leading.start_afresh();
                }
                link.replication.situate(targets, min_copies as usize, members);
                if let Some(Revisioned { revision, value: assignment }) = assignment {
                    link.replication.observe(revision, Assignment::clone(&assignment));
                }
                if state != link.state && state == JobState::Running {
                    self.applying.forgive();
                }
                link.state = state;
            }
            ToActor::Durable(outcome) => {
                outcome?;
                let index = link.replication.durable();
                link.core.observer.iter().for_each(|observer| observer.stored(link.id, index));
            }
            ToActor::Proposed { is_written, held } => {
                link.replication.proposed(is_written, link.now);
                if let Some(held) = held {
                    link.replication.observe(held.revision, held.value);
                }
            }
            ToActor::Report(lead, report) => self.leading.take_report(link, self.machine.as_mut(), lead, *report)?,
            ToActor::TrimLog(need) => self.saving.ask_for_snapshot(need),
            ToActor::Turn(turn) => self.saving.turn = turn,
            ToActor::Work => self.is_work_queued = false,
            ToActor::Wake(at) => _ = self.timer.take_if(|timer| *timer == at),
        }
        if may_wait && !std::mem::replace(&mut self.is_work_queued, true) {
            let _ = self.link.myself.cast(ToActor::Work);
        }
        Ok(!may_wait)
    }

    /// Asking for the thread's own time costs as much as a short turn does. So the clock stands in for it, unless the last
    /// turn was long.
    fn work_on_the_clock(&mut self) -> Result<(), Failure> {
        let host = self.link.core.host.clone();
        let is_long = self.last_turn >= LONG_TURN;
        let time = || if is_long { host.thread_time() } else { host.now() };
        let started_at = time();
        self.work_and_flush()?;
        self.last_turn = time().saturating_sub(started_at);
        self.link.slot().cpu_nanos.fetch_add(self.last_turn.as_nanos() as u64, Relaxed);
        Ok(())
    }

    fn work_and_flush(&mut self) -> Result<(), Failure> {
        let outcome = self.work();
        // A panic spoils the stage's state, but not the log. What was just received may be the very skip that the copy needs.
        if outcome.is_ok() || matches!(outcome, Err(Failure::Panic(_))) {
            self.flush();
        }
        outcome
    }

    /// Does everything that has become possible.
    fn work(&mut self) -> Result<(), Failure> {
        self.poll_replication()?;
        self.leading.review(&self.link);
        self.machine.iter_mut().for_each(|machine| self.saving.shrink_if_due(&self.link, machine));
        self.apply_committed()?;
        self.log_beginning();
        if let Some(machine) = &mut self.machine {
            self.leading.poll(&mut self.link, machine)?;
        }
        self.saving.poll(&mut self.link, self.machine.as_mut())?;
        self.poll_replication()?;
        self.answer_reads()
    }

    fn poll_replication(&mut self) -> Result<(), StateError> {
        let Link { core, replication, now, .. } = &mut self.link;
        replication.poll(*now, &self.stored, |body| Entry::new(body, core.host.clock()).encode(core.version()))
    }

    /// Hands the protocol's writes, messages and proposal to those who carry them out.
    fn flush(&mut self) {
        let link = &mut self.link;
        // A key group's primary waits for its replicas in any case, and its node is about to get other groups' entries too.
        link.submit_writes(link.stage().groups > 1 && link.replication.replica_lag() > 0);
        for (to, message) in link.replication.take_messages() {
            link.core.send(to, Packet::Group(link.id, ToGroup::Replication(message)));
        }
        if let Some(Revisioned { revision, value: assignment }) = link.replication.take_proposal() {
            let (core, myself, subject) = (link.core.clone(), link.myself.clone(), RegistryKey::Group(link.id));
            tokio::spawn(async move {
                let SetOutcome { is_written, held } = core.try_set(&subject, revision, &assignment).await;
                let held = held.and_then(|entry| {
                    Some(Box::new(Revisioned { revision: entry.revision, value: decode_record(&entry.value).ok()? }))
                });
                let _ = myself.cast(ToActor::Proposed { is_written, held });
            });
        }
        link.replication.take_events().into_iter().for_each(|event| report(link, event));
        link.slot().replica_lag.store(link.replication.replica_lag(), Relaxed);
        link.wake_by(link.replication.wake_at());
        let wake_at = link.wake_at.map(|at| at.min(link.now + LONGEST_TIMER));
        if let Some(at) = wake_at.filter(|at| self.timer.is_none_or(|timer| *at < timer)) {
            self.timer = Some(at);
            let myself = link.myself.clone();
            link.core.host.at(at, Box::new(move || _ = myself.cast(ToActor::Wake(at))));
        }
    }
}

fn report(link: &Link, event: Event) {
    let (job, stage, group) = (&link.job.dataflow.plan.name, &link.stage().name, link.id.index);
    link.core
        .observer
        .iter()
        .for_each(|observer| observer.event(link.id, event, link.replication.indexes().last, link.replication.epoch()));
    let counter = match event {
        Event::Failover => "keyweir_failovers_total",
        Event::HandOver => "keyweir_handovers_total",
        Event::Eviction => "keyweir_evictions_total",
        Event::Seeded => "keyweir_seeds_total",
        Event::Divergence => {
            tracing::warn!(
                job,
                stage,
                group,
                "a replica's results differ, so it will be seeded; is the stage deterministic?"
            );
            "keyweir_divergences_total"
        }
        _ => return tracing::trace!(job, stage, group, ?event),
    };
    tracing::debug!(job, stage, group, ?event);
    metrics::counter!(counter, "job" => job.clone()).increment(1);
}
