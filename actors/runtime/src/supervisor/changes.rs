//! Takes up jobs, and each new plan of theirs.

use std::sync::{Arc, PoisonError};
use std::time::Duration;

use keyweir_connectors::location::Location;
use keyweir_state::JobId;

use super::{Attached, SupervisorState, ToSupervisor};
use crate::dataflow::Recompile;
use crate::node::running_job::RunningJob;
use crate::records::{JobRecord, JobState, Transition};
use crate::release::{release, sources_left};
use crate::{Error, backup, change};

impl SupervisorState {
    pub(super) fn job_changed(&mut self, record: &JobRecord) {
        match self.jobs.get_mut(&record.id) {
            Some(attached) if attached.job.dataflow.plan.cut == record.plan.cut => {
                attached.state = record.state.clone();
                self.review_job(record.id);
                self.plan(record.id);
            }
            Some(attached) => {
                let recompile = attached.job.dataflow.recompile.clone();
                self.compile(record, recompile);
            }
            None if record.file.is_some() && record.state != JobState::Cancelled => self.compile(record, None),
            None => {}
        }
    }

    fn compile(&mut self, record: &JobRecord, recompile: Option<Recompile>) {
        let core = &self.core;
        match recompile.map_or_else(|| core.compiler.compile(core, record), |compile| compile(&record.plan)) {
            Ok(dataflow) => {
                self.attach(RunningJob::new(record.id, dataflow, core.is_alone || record.home == core.settings.name))
            }
            Err(error) => self.refuse(record, &error),
        }
    }

    fn refuse(&mut self, record: &JobRecord, error: &Error) {
        tracing::warn!(job = record.name, "this node can't run the job: {error}");
        self.core.view().refusals.insert(record.id, format!("node {} can't run it: {error}", self.core.settings.name));
        self.core.jobs.write().unwrap_or_else(PoisonError::into_inner).remove(&record.id);
        if self.jobs.remove(&record.id).is_some() {
            self.stop_children(|group| group.job == record.id);
            self.announce();
        }
    }

    /// Runs `job`. If this node runs an earlier plan of it, every copy is started again.
    pub(super) fn attach(&mut self, job: RunningJob) {
        let (id, cut) = (job.id, job.dataflow.plan.cut);
        let record = self.core.view().job(id).filter(|record| record.state != JobState::Cancelled).cloned();
        let is_known = self.jobs.get(&id).is_some_and(|attached| attached.job.dataflow.plan.cut >= cut);
        let Some(record) = record.filter(|_| !is_known) else { return };
        if cut != record.plan.cut {
            return self.compile(&record, job.dataflow.recompile);
        }
        let earlier =
            match record.earlier_plan.as_ref().map(|plan| self.core.compiler.compile_detached(plan)).transpose() {
                Ok(earlier) => earlier,
                Err(error) => return self.refuse(&record, &error),
            };
        let before = self.jobs.remove(&id);
        if let Some(left) =
            before.as_ref().map(|it| sources_left(&it.job.dataflow, Some(&job.dataflow))).filter(|it| !it.is_empty())
        {
            tokio::spawn(release(self.core.clone(), left));
        }
        let job = Arc::new(job.after_cut(earlier, before.as_ref().map(|attached| &*attached.job)));
        self.stop_children(|group| group.job == id);
        self.core.view().refusals.remove(&id);
        self.core.jobs.write().unwrap_or_else(PoisonError::into_inner).insert(id, job.clone());
        let (state, since) = (record.state.clone(), self.core.host.now());
        let attached = match before {
            Some(before) => Attached { job, state, ..before },
            None => {
                let (members, is_planning, must_rebalance, is_advancing) = Default::default();
                Attached {
                    job,
                    state,
                    members,
                    since,
                    is_planning,
                    must_rebalance,
                    is_advancing,
                    back_up_at: Some(since),
                }
            }
        };
        self.jobs.insert(id, attached);
        self.adopt_leftovers(id);
        self.announce();
        self.review_job(id);
        self.plan(id);
        self.core.view_changed.notify_waiters();
    }

    /// Takes a job's change a step further. Any node could, and several may; the one that places the job does.
    pub(super) fn advance(&mut self, id: JobId) {
        let (core, record) = (self.core.clone(), self.core.view().job(id).cloned());
        let (Some(attached), Some(record)) = (self.jobs.get_mut(&id), record) else { return };
        let is_own = attached.members.alive.keys().next() == Some(&core.me()) && !core.settings.is_offline;
        let is_due = matches!(record.transition, Some(Transition::Sealing(_) | Transition::Regrouping));
        if is_own && is_due && !std::mem::replace(&mut attached.is_advancing, true) {
            let job = attached.job.clone();
            tokio::spawn(async move {
                if let Err(error) = change::advance(&core, &job, &record).await {
                    tracing::debug!(job = record.name, "its change waits: {error}");
                    core.sleep(core.settings.tuning.resend_after).await;
                }
                core.tell(ToSupervisor::Advanced(id));
            });
        }
    }

    /// Backups in a folder are written by the node that has the job's other files, and those in S3 by the one that places it.
    pub(super) fn start_backups(&mut self, now: Duration) {
        for (&id, attached) in &mut self.jobs {
            let is_placer = attached.members.alive.keys().next() == Some(&self.core.me());
            let is_writer = |folder: &Location| if folder.is_local() { attached.job.is_home } else { is_placer };
            let is_own =
                attached.job.dataflow.backups.as_ref().is_some_and(is_writer) && !self.core.settings.is_offline;
            if is_own && attached.back_up_at.take_if(|at| *at <= now).is_some() {
                let (core, job) = (self.core.clone(), attached.job.clone());
                tokio::spawn(async move {
                    let wait = backup::keep_schedule(&core, &job).await;
                    core.tell(ToSupervisor::BackedUp(id, core.host.now() + wait));
                });
            }
        }
    }
}
