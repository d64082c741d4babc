//! Drops what the registry said of jobs that are gone.

use std::collections::BTreeSet;

use keyweir_state::{GroupId, JobId};

use super::SupervisorState;
use crate::node::membership::remove_own_key;
use crate::records::RegistryKey;
use crate::sync::lock;

impl SupervisorState {
    /// Drops the placements and assignments of every job but the live ones. The view must have been up to date with the
    /// registry, since a job's record can come after them: it is reported in the place of its last change.
    pub(super) fn forget_all_but_live(&self) {
        let live: BTreeSet<_> = self.core.view().live_jobs().map(|job| job.id).collect();
        self.forget_records(|job| !live.contains(&job));
    }

    /// The same, at any time. In a cluster, a job is then known to be gone only if its record was cancelled, or is one
    /// of `earlier_lives` and has been replaced.
    pub(super) fn forget_gone(&self, mut earlier_lives: BTreeSet<JobId>) {
        if self.core.is_alone {
            return self.forget_all_but_live();
        }
        let view = self.core.view();
        earlier_lives.extend(view.jobs.values().map(|job| job.value.id));
        view.live_jobs().for_each(|job| _ = earlier_lives.remove(&job.id));
        drop(view);
        self.forget_records(|job| earlier_lives.contains(&job));
    }

    fn forget_records(&self, is_gone: impl Fn(JobId) -> bool) {
        let mut view = self.core.view();
        view.refusals.retain(|job, _| !is_gone(*job));
        let mut subjects: Vec<_> = view
            .placements
            .extract_if(.., |job, _| is_gone(*job))
            .map(|(job, _)| RegistryKey::Placement(job))
            .collect();
        let changed: Vec<_> = view.live_jobs().filter(|job| job.plan.cut > 0).cloned().collect();
        let is_retired = |group: &GroupId| changed.iter().any(|job| job.id == group.job && job.has_retired(*group));
        let groups = view.assignments.extract_if(.., |it, _| is_gone(it.job) || is_retired(it));
        subjects.extend(groups.map(|(group, _)| RegistryKey::Group(group)));
        drop(view);
        let keys: Vec<_> = subjects.iter().map(RegistryKey::key).collect();
        lock(&self.core.gate).forget(&keys);
        // A cluster's registry is on its NATS server. That of a node that runs alone is in its memory and its store.
        if self.core.is_alone {
            keys.iter().for_each(|key| self.core.registry.discard(key));
            self.core.write(keys.iter().map(|key| remove_own_key(key)).collect());
        }
    }
}
