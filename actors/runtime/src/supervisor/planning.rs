use keyweir_protocol::assignment::Revisioned;
use keyweir_protocol::placement::PlacementRequest;
use keyweir_state::{JobId, StageId};

use super::{SupervisorState, ToSupervisor};
use crate::records::RegistryKey;

impl SupervisorState {
    pub(super) fn plan_all(&mut self) {
        let jobs: Vec<_> = self.jobs.keys().copied().collect();
        jobs.into_iter().for_each(|job| self.plan(job));
    }

    /// Brings a job's placement up to date with who is alive. Any node could; the one with the lowest id does, so that
    /// they don't undo each other's work.
    pub(super) fn plan(&mut self, id: JobId) {
        self.advance(id);
        let (core, view) = (&self.core, self.core.view());
        let (Some(attached), Some(record)) = (self.jobs.get_mut(&id), view.job(id)) else { return };
        let alive = &attached.members.alive;
        let is_planner = alive.keys().next() == Some(&core.me()) || attached.must_rebalance;
        if !is_planner || attached.is_planning || !attached.members.is_settled {
            return;
        }
        let Revisioned { revision, value: known } = view.placements.get(&id).cloned().unwrap_or_default();
        let is_first = revision == 0;
        // The first placement gives the other nodes a moment to take up the job, or it would start with one copy.
        let has_waited = core.host.now() >= attached.since + core.settings.tuning.failure_timeout;
        if is_first && alive.len() < view.members.alive.len() && !has_waited {
            return;
        }
        let is_anyone_staying = alive.values().any(|info| !info.is_draining);
        let usable = || alive.iter().filter(|(_, info)| !info.is_draining || !is_anyone_staying);
        let stores: Vec<_> = usable().map(|(store, _)| *store).collect();
        let was_asked = std::mem::take(&mut attached.must_rebalance);
        let wanted = stores.len().min(record.copies() as usize);
        let home = usable().find(|(_, info)| info.name == record.home).map(|(store, _)| *store);
        let demand = |id: StageId| {
            let is_local = attached.job.find_stage(id).is_some_and(|stage| stage.is_local());
            PlacementRequest { groups: record.groups_of(id), pin: home.filter(|_| is_local) }
        };
        let demands: Vec<_> = (0..record.plan.stages.len() as u16).map(StageId).map(demand).collect();
        if stores.is_empty() || stores == known.stores && known.fits(&demands, wanted) && !was_asked {
            return;
        }
        let next = known.next(&demands, wanted, &stores, core.settings.rebalances || was_asked || is_first);
        if next == *known {
            return;
        }
        attached.is_planning = true;
        let core = core.clone();
        tokio::spawn(async move {
            core.try_set(&RegistryKey::Placement(id), revision, &next).await;
            core.tell(ToSupervisor::Planned(id));
        });
    }
}
