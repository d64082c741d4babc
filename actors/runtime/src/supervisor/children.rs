use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use keyweir_protocol::machine::PanickedStep;
use keyweir_state::keyed::StateError;
use keyweir_state::store::Write;
use keyweir_state::{GroupId, JobId};
use ractor::{ActorId, ActorProcessingErr, ActorRef, ActorRuntime};

use super::{SupervisorState, ToSupervisor};
use crate::dataflow::ATTEMPTS;
use crate::group::{Failure, GroupActor, GroupArguments, GroupNotice, ToActor, back_off};
use crate::node::memory::Pressure;
use crate::{Error, ErrorKind};

/// A copy that has run for this long without failing starts its back-off afresh.
const HEALTHY_AFTER: Duration = Duration::from_secs(10);

/// A copy that this node has, running or waiting to be restarted.
#[derive(Default)]
pub(super) struct Child {
    actor: Option<ActorRef<ToActor>>,
    is_backing_off: bool,
    started_at: Duration,
    /// How many times in a row it has failed in the same way.
    failures: u32,
    panicked: Option<PanickedStep>,
}

impl SupervisorState {
    /// Runs the copies that the store has data of, whether or not they are still members: only a copy drops itself.
    pub(super) fn adopt_leftovers(&mut self, job: JobId) {
        for group in self.core.store.groups().into_iter().filter(|group| group.job == job) {
            let stored = self.core.store.group(group);
            if (stored.snapshot.index > 0 || !stored.entries.is_empty()) && !self.core.view().is_gone(group) {
                self.children.entry(group).or_default();
            }
        }
    }

    pub(super) fn review_job(&mut self, job: JobId) {
        let Some(record) = self.core.view().job(job).filter(|_| self.jobs.contains_key(&job)).cloned() else { return };
        record.group_ids().for_each(|group| self.review_group(group));
    }

    /// Starts this node's copy of a group if it should have one, and tells it how things stand.
    pub(super) fn review_group(&mut self, group: GroupId) {
        let Some((attached, slot)) = self.jobs.get(&group.job).and_then(|it| Some((it, it.job.slot(group)?))) else {
            return;
        };
        let (me, view) = (self.core.me(), self.core.view());
        let assignment = view.assignments.get(&group).cloned();
        assignment.iter().for_each(|it| slot.set_primary(it.value.primary));
        let is_wanted = self.children.contains_key(&group)
            || match &assignment {
                Some(assignment) => assignment.value.ticket(me).is_some(),
                None => view.targets(group).first() == Some(&me),
            };
        if !is_wanted || view.halted.is_some() || view.is_gone(group) {
            return;
        }
        let (targets, members, state) = (view.targets(group), attached.members.clone(), attached.state.clone());
        let Some(record) = view.job(group.job).cloned() else { return };
        let min_copies = self.core.min_copies(&record);
        drop(view);
        let child = self.children.entry(group).or_default();
        if child.actor.is_none() && !child.is_backing_off {
            let panicked = child.panicked.clone().filter(|_| child.failures >= ATTEMPTS);
            let start = GroupArguments { core: self.core.clone(), job: attached.job.clone(), group, panicked };
            let spawned = ActorRuntime::spawn_linked_instant(None, GroupActor, start, self.myself.get_cell());
            let (actor, _) = spawned.expect("an actor with no name can't clash with another");
            self.groups_by_actor.insert(actor.get_id(), group);
            let addressee = actor.clone();
            slot.set_mailbox(Some(Box::new(move |message| addressee.cast(ToActor::Packet(message)).is_ok())));
            (child.actor, child.started_at) = (Some(actor), self.core.host.now());
        }
        let situation = GroupNotice { assignment, targets, min_copies, members, state, record };
        self.tell_copy(group, ToActor::Situation(Box::new(situation)));
    }

    pub(super) fn tell_copy(&self, group: GroupId, message: ToActor) {
        if let Some(actor) = self.children.get(&group).and_then(|child| child.actor.as_ref()) {
            // One that has just ended is told how things stand when it is started again.
            let _ = actor.cast(message);
        }
    }

    /// Wakes the copies that must give up memory, since a quiet one wouldn't see that by itself.
    pub(super) fn press_for_memory(&self) {
        let is_pressed = |bytes| self.core.memory.pressure(bytes) > Pressure::None;
        for group in self.children.keys().take_while(|_| is_pressed(usize::MAX)) {
            let slot = self.jobs.get(&group.job).and_then(|attached| attached.job.slot(*group));
            if slot.is_some_and(|slot| is_pressed(slot.memory_bytes.load(Relaxed) as usize)) {
                self.tell_copy(*group, ToActor::Work);
            }
        }
    }

    pub(super) fn restart(&mut self, group: GroupId) {
        self.children.get_mut(&group).into_iter().for_each(|child| child.is_backing_off = false);
        self.review_group(group);
    }

    /// Stops copies one by one in order, since the order in which ractor would do it differs from run to run.
    pub(super) fn stop_children(&mut self, should_stop: impl Fn(&GroupId) -> bool) {
        self.children.retain(|group, child| {
            child.actor.iter().filter(|_| should_stop(group)).for_each(|actor| actor.stop(None));
            child.actor.is_some() || !should_stop(group)
        });
    }

    pub(super) fn child_ended(&mut self, actor: ActorId, error: Option<ActorProcessingErr>) {
        let Some(group) = self.groups_by_actor.remove(&actor) else { return };
        let mut child = self.children.remove(&group).unwrap_or_default();
        if self.core.view().is_gone(group) {
            return self.core.write(vec![Write::Forget(group)]);
        }
        let Some(job) = self.jobs.get(&group.job).map(|attached| attached.job.clone()) else { return };
        job.slot(group).inspect(|slot| slot.set_mailbox(None));
        let Some(error) = error else { return self.review_group(group) };

        let (Some(stage), now) = (job.find_stage(group.stage), self.core.host.now()) else { return };
        let panicked = match error.downcast_ref() {
            Some(Failure::State(StateError::Store(error))) => return self.core.halt(self.core.store_error(error)),
            Some(error @ (Failure::State(_) | Failure::Unmergeable(_))) => {
                self.core.fail_job(&job, Error::new(ErrorKind::Failed, format!("in {}, {error}", stage.label())));
                None
            }
            Some(Failure::Panic(panicked)) => Some(panicked.clone()),
            None => None,
        };
        let step_of = |panicked: &Option<PanickedStep>| panicked.as_ref().map(|it| (it.skip.index, it.skip.step));
        let is_again = step_of(&panicked) == step_of(&child.panicked)
            && (panicked.is_some() || now < child.started_at + HEALTHY_AFTER);
        let failures = if is_again { child.failures + 1 } else { 1 };
        if panicked.is_none() && failures >= 2 * ATTEMPTS {
            self.core
                .fail_job(&job, Error::new(ErrorKind::Failed, format!("{} keeps failing: {error}", stage.label())));
        }
        tracing::warn!(
            job = job.dataflow.plan.name,
            stage = stage.name,
            group = group.index,
            failures,
            "restarting from the log: {error}"
        );
        metrics::counter!("keyweir_restarts_total", "job" => job.dataflow.plan.name.clone()).increment(1);
        self.core.observer.iter().for_each(|observer| observer.failed(group, &error.to_string()));
        (child.actor, child.is_backing_off, child.failures, child.panicked) = (None, true, failures, panicked);
        self.children.insert(group, child);
        let myself = self.myself.clone();
        self.core.host.at(now + back_off(failures), Box::new(move || _ = myself.cast(ToSupervisor::Restart(group))));
    }
}
