//! The node's root actor. It keeps the view of the registry and of who is alive, runs an actor for each copy that this
//! node should have, and restarts those that fail.

mod changes;
mod children;
mod forgetting;
mod gauges;
mod planning;
mod roster;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use keyweir_bus::RegistryChange;
use keyweir_protocol::assignment::Revisioned;
use keyweir_protocol::detector::{Detector, Members, NodeInfo};
use keyweir_state::store::Write;
use keyweir_state::{GroupId, JobId};
use ractor::{Actor, ActorId, ActorProcessingErr, ActorRef, SupervisionEvent};

use self::children::Child;
use crate::group::{SnapshotNeed, ToActor};
use crate::messages::Packet;
use crate::node::running_job::RunningJob;
use crate::node::{Core, ToSupervisor};
use crate::records::{JobState, KnownNode, RegistryKey, RegistryValue, decode_record};
use crate::release::{release, release_sinks, sources_left};
use crate::sync::lock;
use crate::{Error, ErrorKind};

/// Going through the groups of hundreds of jobs takes milliseconds, so it is followed by a rest this many times as long.
const REST_PER_SURVEY: u32 = 200;
const LONGEST_REST: Duration = Duration::from_secs(3);

pub struct Supervisor;

/// What the supervisor keeps for a job that this node runs.
struct Attached {
    job: Arc<RunningJob>,
    state: JobState,
    /// The living nodes that can run it.
    members: Arc<Members>,
    since: Duration,
    is_planning: bool,
    must_rebalance: bool,
    /// Whether this node is taking its change a step further.
    is_advancing: bool,
    /// When to see to its backups next. It is `None` while that is being done.
    back_up_at: Option<Duration>,
}

pub struct SupervisorState {
    core: Arc<Core>,
    myself: ActorRef<ToSupervisor>,
    detector: Detector,
    is_draining: bool,
    /// When it next goes through all jobs' groups.
    survey_at: Duration,
    jobs: BTreeMap<JobId, Attached>,
    children: BTreeMap<GroupId, Child>,
    groups_by_actor: BTreeMap<ActorId, GroupId>,
}

impl Actor for Supervisor {
    type Msg = ToSupervisor;
    type State = SupervisorState;
    type Arguments = (Arc<Core>, Vec<RegistryChange>);

    async fn pre_start(
        &self,
        myself: ActorRef<ToSupervisor>,
        arguments: Self::Arguments,
    ) -> Result<SupervisorState, ActorProcessingErr> {
        let (core, known) = arguments;
        let host = core.host.clone();
        let _spawning = host.spawn_among_actors();
        core.supervisor.get_or_init(|| myself.clone());
        let detector = Detector::new(core.me(), core.settings.tuning.failure_timeout);
        let (survey_at, jobs, children, groups_by_actor) = Default::default();
        let mut state =
            SupervisorState { core, myself, detector, is_draining: false, survey_at, jobs, children, groups_by_actor };
        match state.take_changes(known) {
            Ok(()) => {
                state.forget_cancelled();
                state.forget_all_but_live();
            }
            // The view then lacks jobs that are not gone.
            Err(error) => state.core.halt(error),
        }
        state.members_changed();
        Ok(state)
    }

    async fn handle(
        &self,
        myself: ActorRef<ToSupervisor>,
        message: ToSupervisor,
        state: &mut SupervisorState,
    ) -> Result<(), ActorProcessingErr> {
        let host = state.core.host.clone();
        let _spawning = host.spawn_among_actors();
        let now = host.now();
        match message {
            ToSupervisor::Changes(changes) => {
                state.take_changes(changes).unwrap_or_else(|error| state.core.halt(error))
            }
            ToSupervisor::Trusted(changes) => {
                // Placements are not restored, since they can be made again.
                state.core.view().placements.clear();
                match state.take_changes(changes) {
                    Ok(()) => state.forget_all_but_live(),
                    Err(error) => state.core.halt(error),
                }
                state.core.view().awaited = None;
                state.core.view_changed.notify_waiters();
            }
            ToSupervisor::Heartbeat(store, info, sent_at) => {
                if state.detector.heard(store, info, sent_at, now) {
                    state.members_changed();
                }
            }
            ToSupervisor::Absent(store) => {
                if state.detector.found_absent(store, now) {
                    state.members_changed();
                }
            }
            ToSupervisor::Tick => state.tick(now),
            ToSupervisor::Attach(job) => state.attach(*job),
            ToSupervisor::Restart(group) => state.restart(group),
            ToSupervisor::Planned(job) => state.jobs.get_mut(&job).into_iter().for_each(|job| job.is_planning = false),
            ToSupervisor::Advanced(job) => {
                state.jobs.get_mut(&job).into_iter().for_each(|job| job.is_advancing = false);
                state.advance(job);
            }
            ToSupervisor::BackedUp(job, next) => {
                state.jobs.get_mut(&job).into_iter().for_each(|job| job.back_up_at = Some(next))
            }
            ToSupervisor::Rebalance => {
                state.jobs.values_mut().for_each(|job| job.must_rebalance = true);
                state.plan_all();
            }
            ToSupervisor::Drain => {
                state.is_draining = true;
                state.announce();
            }
            ToSupervisor::Halt => {
                state.stop_children(|_| true);
                myself.stop(None);
            }
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<ToSupervisor>,
        event: SupervisionEvent,
        state: &mut SupervisorState,
    ) -> Result<(), ActorProcessingErr> {
        let host = state.core.host.clone();
        let _spawning = host.spawn_among_actors();
        match event {
            SupervisionEvent::ActorFailed(actor, error) => state.child_ended(actor.get_id(), Some(error)),
            SupervisionEvent::ActorTerminated(actor, ..) => state.child_ended(actor.get_id(), None),
            _ => {}
        }
        Ok(())
    }
}

/// Nothing supervises the supervisor. If it ever dies, whoever waits on the node must hear of it.
impl Drop for SupervisorState {
    fn drop(&mut self) {
        self.core.view().halted.get_or_insert_with(|| Error::new(ErrorKind::Stopped, "the node has stopped"));
        self.core.view_changed.notify_waiters();
    }
}

/// Stores `entry` unless a later revision is there, and says whether it did.
fn update<K: Ord, V>(map: &mut BTreeMap<K, Revisioned<Arc<V>>>, key: K, change: &RegistryChange) -> Result<bool, Error>
where
    V: RegistryValue,
{
    if map.get(&key).is_some_and(|known| known.revision >= change.entry.revision) {
        return Ok(false);
    }
    map.insert(
        key,
        Revisioned { revision: change.entry.revision, value: Arc::new(decode_record(&change.entry.value)?) },
    );
    Ok(true)
}

impl SupervisorState {
    fn take_changes(&mut self, changes: Vec<RegistryChange>) -> Result<(), Error> {
        let (mut names, mut jobs, mut groups) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        let mut view = self.core.view();
        let mut earlier_lives = BTreeSet::new();
        for change in &changes {
            let subject = RegistryKey::of(&change.key);
            if let Some(RegistryKey::Job(name)) = &subject {
                earlier_lives.extend(view.jobs.get(name).map(|job| job.value.id));
            }
            match subject {
                Some(RegistryKey::Job(name)) if update(&mut view.jobs, name.clone(), change)? => {
                    names.insert(name);
                }
                Some(RegistryKey::Placement(job)) if update(&mut view.placements, job, change)? => _ = jobs.insert(job),
                Some(RegistryKey::Group(group)) if update(&mut view.assignments, group, change)? => {
                    _ = groups.insert(group)
                }
                Some(RegistryKey::Roster) => roster::take(&mut view, &change.entry)?,
                _ => {}
            }
        }
        let records: Vec<_> = names.iter().map(|name| view.jobs[name].value.clone()).collect();
        drop(view);
        // A copy that is stopping may still write its group's key, after its job's cancellation.
        let mut changed_jobs = jobs.iter().chain(groups.iter().map(|group| &group.job));
        if !records.is_empty() || changed_jobs.any(|job| !self.jobs.contains_key(job)) {
            self.forget_gone(earlier_lives);
        }
        if !records.is_empty() {
            self.forget_cancelled();
            records.iter().for_each(|record| self.job_changed(record));
        }
        jobs.into_iter().for_each(|job| self.review_job(job));
        groups.into_iter().for_each(|group| self.review_group(group));
        self.core.view_changed.notify_waiters();
        Ok(())
    }

    /// Stops the jobs that are cancelled or replaced, and removes what they stored. The view has every job that the
    /// store has, since the store keeps each job's record, and the registry is trusted only once it has those too.
    fn forget_cancelled(&mut self) {
        let live: BTreeSet<_> = self.core.view().live_jobs().map(|job| job.id).collect();
        for (_, gone) in self.jobs.extract_if(.., |job, _| !live.contains(job)) {
            tokio::spawn(release(self.core.clone(), sources_left(&gone.job.dataflow, None)));
            tokio::spawn(release_sinks(self.core.clone(), gone.job));
        }
        self.core.jobs.write().unwrap_or_else(PoisonError::into_inner).retain(|job, _| live.contains(job));
        let core = self.core.clone();
        self.stop_children(|group| core.view().is_gone(*group));
        // A copy that is still stopping is forgotten when it has.
        let is_unused = |group: &GroupId| core.view().is_gone(*group) && !self.children.contains_key(group);
        self.core.write(self.core.store.groups().into_iter().filter(is_unused).map(Write::Forget).collect());
    }

    fn info(&self) -> NodeInfo {
        let jobs = self.jobs.keys().copied().collect();
        let settings = &self.core.settings;
        NodeInfo { is_draining: self.is_draining, jobs, ..NodeInfo::new(settings.name.clone(), settings.versions) }
    }

    /// Tells every node, this one too, that it is alive, and what it runs.
    fn announce(&mut self) {
        if self.core.is_alone {
            return self.members_changed();
        }
        // A node whose disk hangs can commit nothing. Its silence lets the other copies take over.
        if self.core.committer.busy_for() < self.core.settings.tuning.stall_timeout() {
            self.core.network.broadcast(&Packet::Heartbeat(self.core.me(), self.info(), self.core.host.now()));
        }
    }

    fn tick(&mut self, now: Duration) {
        let myself = self.myself.clone();
        let next = now + self.detector.interval();
        self.core.host.punctually_at(next, Box::new(move || _ = myself.cast(ToSupervisor::Tick)));
        if !self.core.is_alone {
            self.announce();
            if self.detector.tick(now) {
                self.members_changed();
            }
            for store in self.detector.suspects() {
                let myself = self.myself.clone();
                self.core.network.bus().probe(store, Box::new(move || _ = myself.cast(ToSupervisor::Absent(store))));
            }
            self.review_roster();
            self.core.store_revision();
        }
        self.start_backups(now);
        lock(&self.core.pins).expire(now);
        lock(&self.core.lent_readers).expire(now);
        // The log is one sequence, so a quiet group's old entries keep all that follow them on disk.
        let limit = self.core.settings.tuning.log_bytes;
        for (bytes, need) in
            [(limit / 48, SnapshotNeed::IfTrifling), (limit / 4, SnapshotNeed::IfCheap), (limit, SnapshotNeed::Urgent)]
        {
            for group in self.core.store.laggards(bytes) {
                self.tell_copy(group, ToActor::TrimLog(need));
            }
        }
        self.press_for_memory();
        if now >= self.survey_at {
            let started_at = self.core.host.thread_time();
            self.plan_all();
            self.set_gauges();
            let cost = self.core.host.thread_time().saturating_sub(started_at);
            self.survey_at = now + (cost * REST_PER_SURVEY).min(LONGEST_REST);
        }
    }

    fn members_changed(&mut self) {
        let members = match self.core.is_alone {
            true => Members { alive: [(self.core.me(), self.info())].into(), is_settled: true },
            false => self.detector.members().clone(),
        };
        let mut changed = Vec::new();
        for (id, attached) in &mut self.jobs {
            let running = members.running(*id);
            if running != *attached.members {
                attached.members = Arc::new(running);
                changed.push(*id);
            }
        }
        let mut view = self.core.view();
        for (store, info) in &members.alive {
            view.nodes.insert(
                *store,
                KnownNode { name: info.name.clone(), speaks: info.speaks, is_draining: info.is_draining },
            );
        }
        view.members = Arc::new(members);
        drop(view);
        changed.into_iter().for_each(|job| self.review_job(job));
        self.plan_all();
        self.core.view_changed.notify_waiters();
    }
}
