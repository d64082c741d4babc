use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use keyweir_plan::Plan;
use keyweir_protocol::bugs::Bug;
use keyweir_protocol::edge::{Ack, Batch, Mark, Peer};
use keyweir_protocol::entry::{Entry, EntryBody};
use keyweir_protocol::replication::Replication;
use keyweir_state::store::Write;
use keyweir_state::{GroupId, Timestamp};
use ractor::ActorRef;

use super::ToActor;
use crate::dataflow::{CompiledStage, Dataflow, StageCode};
use crate::footing::Footing;
use crate::messages::{Packet, ToGroup};
use crate::node::Core;
use crate::node::running_job::{GroupHandle, RunningJob};
use crate::records::{JobRecord, JobState, Transition};

/// What joins a copy to the rest: its log, its job and its node.
pub(super) struct Link {
    pub core: Arc<Core>,
    pub job: Arc<RunningJob>,
    pub id: GroupId,
    pub myself: ActorRef<ToActor>,
    pub replication: Replication,
    pub state: JobState,
    /// The latest version of the job's plan.
    pub plan: Arc<Plan>,
    /// The job with that version's connectors, if they have changed since this node took it up.
    pub switched: Option<Box<Dataflow>>,
    /// What the group's state rests on.
    pub footing: Footing,
    /// See [`JobRecord::transition`]. It is taken to be an import until the record is known.
    pub transition: Option<Transition>,
    /// The readers for whom it logs no acknowledgement, each with the epoch in which it asked, and when that lapses.
    pub holds: BTreeMap<u64, (u64, Duration)>,
    /// The time of the message in hand.
    pub now: Duration,
    /// When something must next be done even if no message comes.
    pub wake_at: Option<Duration>,
    /// Rows that [`Bug::TrimBeforeSnapshot`] has held back.
    pub withheld: Vec<Write>,
}

impl Link {
    fn dataflow(&self) -> &Dataflow {
        self.switched.as_deref().unwrap_or(&self.job.dataflow)
    }

    pub fn stage(&self) -> &CompiledStage {
        let stage = self.dataflow().find_stage(self.id.stage).or_else(|| self.job.find_stage(self.id.stage));
        stage.expect("a copy is of one of its job's stages")
    }

    /// Whether the group has begun the job's latest plan.
    pub fn is_current(&self) -> bool {
        self.footing == Footing::on(&self.job.dataflow.plan)
    }

    pub fn is_sealing(&self) -> bool {
        matches!(self.transition, Some(Transition::Sealing(_)))
    }

    /// Whether the cut that is under way removes its stage.
    pub fn is_leaving(&self) -> bool {
        let Some(Transition::Sealing(next)) = &self.transition else { return false };
        next.plan.stages.get(usize::from(self.id.stage.0)).is_none_or(|stage| stage.is_retired())
    }

    /// Whether the cut that is under way doesn't wait for this group's connector.
    pub fn is_abandoned(&self) -> bool {
        let Some(Transition::Sealing(next)) = &self.transition else { return false };
        self.plan.operators.iter().any(|it| it.has_stage(&self.stage().name) && next.abandoned.contains(&it.name))
    }

    /// Whether it must keep the parcels that its consumers acknowledge, since a backup of theirs may lack them.
    pub fn holds_acks(&mut self) -> bool {
        let now = self.now;
        self.holds.retain(|_, (_, until)| *until > now);
        self.wake_by(self.holds.values().map(|(_, until)| *until).min());
        !self.holds.is_empty()
    }

    /// Takes the job's latest plan, and says whether that gives the group another connector.
    pub fn take_plan(&mut self, record: &JobRecord) -> bool {
        // After a cut the actor is about to be replaced.
        if record.plan.cut != self.job.dataflow.plan.cut {
            return false;
        }
        self.transition.clone_from(&record.transition);
        let is_new = !Arc::ptr_eq(&std::mem::replace(&mut self.plan, record.plan.clone()), &record.plan);
        // A program gives its own connectors to each node.
        let has_connector = record.file.is_some() && !matches!(self.stage().kind, StageCode::Stage { .. });
        if !(is_new && has_connector && record.plan.has_other_connectors(&self.dataflow().plan)) {
            return false;
        }
        match self.core.compiler.compile(&self.core, record) {
            Ok(dataflow) => self.switched = Some(Box::new(dataflow)),
            Err(error) => self.core.fail_job(&self.job, error),
        }
        true
    }

    /// The bytes of results that it may hold unacknowledged.
    pub fn outbox_bytes(&self) -> usize {
        self.job.dataflow.plan.sizes.outbox_bytes_among(self.stage().groups)
    }

    pub fn slot(&self) -> &GroupHandle {
        self.job.slot(self.id).expect("a copy is of one of its job's groups")
    }

    pub fn peer(&self) -> Peer {
        Peer { stage: self.id.stage, group: self.id.index }
    }

    /// Adds an entry to the log, and returns its index.
    pub fn append(&mut self, body: EntryBody) -> u64 {
        self.replication.append(Entry::new(body, self.core.host.clock()).encode(self.core.version()))
    }

    /// Hands its writes to the committer. If others `will_follow`, they share a commit with those.
    pub fn submit_writes(&mut self, will_follow: bool) {
        let Some(mut writes) = self.replication.take_writes() else { return };
        if Bug::TrimBeforeSnapshot.is_planted() {
            let rows: Vec<_> = writes.extract_if(.., |write| matches!(write, Write::Rows(..))).collect();
            writes.splice(..0, std::mem::replace(&mut self.withheld, rows));
        }
        let (committer, myself) = (&self.core.committer, self.myself.clone());
        let done = move |outcome: &Result<_, _>| _ = myself.cast(ToActor::Durable(outcome.clone()));
        if will_follow { committer.submit_with_next(writes, done) } else { committer.submit(writes, done) }
    }

    /// Whether the entry at `index` has been applied.
    pub fn has_applied(&self, index: u64) -> bool {
        self.replication.indexes().applied >= index
    }

    pub fn send_batch(&self, to: Peer, batch: Batch) {
        self.send(to, ToGroup::Batch(self.footing.cut, batch));
    }

    pub fn send_ack(&self, to: Peer, mark: Mark, resend_after: Option<u64>) {
        self.send(to, ToGroup::Ack(self.footing.cut, Ack { from: self.peer(), mark, resend_after }));
    }

    /// Sends a message along an edge, to whichever node was last seen to be the peer's primary.
    fn send(&self, Peer { stage, group: index }: Peer, message: ToGroup) {
        let group = GroupId { stage, index, ..self.id };
        match self.job.slot(group).and_then(GroupHandle::primary) {
            Some(primary) if primary == self.core.me() => _ = self.job.deliver(group, message),
            Some(primary) => self.core.send(primary, Packet::Group(group, message)),
            None => {}
        }
    }

    pub fn wake_by(&mut self, at: Option<Duration>) {
        self.wake_at = self.wake_at.into_iter().chain(at).min();
    }

    /// Says whether `at` has come. If not, the actor will be woken then.
    pub fn has_come(&mut self, at: Duration) -> bool {
        self.wake_by(Some(at).filter(|at| *at > self.now));
        at <= self.now
    }

    /// As [`Link::has_come`], for a time of day.
    pub fn is_clock_at(&mut self, time: Timestamp) -> bool {
        let wait_nanos = time.as_nanos().saturating_sub(self.core.host.clock().as_nanos()).max(0);
        self.has_come(self.now + Duration::from_nanos(wait_nanos as u64))
    }
}
