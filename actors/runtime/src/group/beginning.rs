//! How a copy passes from one plan of its job to the next.
//!
//! It replays its log under the plan that its snapshot rests on. At the entry that begins the next, it takes a snapshot,
//! and restores that under the new plan. So every copy changes at the same entry, whenever its node hears of the change.

use keyweir_protocol::entry::EntryBody;
use keyweir_protocol::machine::{Beginning, HEADER_ROW, Machine};
use keyweir_state::StageId;

use super::{Failure, Group, SnapshotNeed};
use crate::dataflow::Dataflow;
use crate::footing::Footing;
use crate::records::{JobState, Transition};
use crate::{Error, ErrorKind};

fn beginning(dataflow: &Dataflow, earlier: Option<&Dataflow>, id: StageId) -> Beginning {
    let origin = |id: StageId| dataflow.plan.stages[usize::from(id.0)].origin;
    let consumers = dataflow.stage(id).outputs.iter().map(|(id, _)| (origin(*id).heir_of.unwrap_or(*id), *id));
    let has_moved = |earlier: &Dataflow| earlier.stage(id).description != dataflow.stage(id).description;
    Beginning {
        consumers: consumers.collect(),
        visits: origin(id).visits,
        is_strict: dataflow.plan.options.is_strict,
        has_moved: dataflow.is_rejects(id) && earlier.is_some_and(has_moved),
    }
}

impl Group {
    /// The state in its snapshot, unless this node doesn't have the plan that it rests on.
    pub(super) fn restore(&mut self) -> Result<Option<Machine>, Failure> {
        let (link, rows) = (&mut self.link, &self.stored.rows);
        link.footing = Footing::of(&**rows, &link.job.dataflow.plan, link.id.stage)?;
        if link.footing.is_loading {
            return Ok(Some(Machine::Loading(Default::default())));
        }
        Ok(link.job.dataflow_at(link.footing.cut).map(|it| it.restore(link.id.stage, rows.clone())).transpose()?)
    }

    /// A copy that was away through two changes must be seeded. It leads only if an operator has accepted a loss.
    pub(super) fn give_up_old_state(&mut self) -> Result<(), Failure> {
        let link = &mut self.link;
        if link.replication.leads().is_none() {
            link.replication.distrust();
        } else if self.stored.rows.get(HEADER_ROW)?.is_none() {
            (link.footing.is_loading, self.machine) = (true, Some(Machine::Loading(Default::default())));
            link.wake_by(Some(link.now));
        } else if link.state == JobState::Running {
            let message = format!("the only copy of a group of {} is from before two changes", link.stage().label());
            link.core.fail_job(&link.job, Error::new(ErrorKind::Failed, format!("{message}; import a backup")));
        }
        Ok(())
    }

    /// Has the primary log the entry that begins the latest plan, once its rows are all there.
    pub(super) fn log_beginning(&mut self) {
        let link = &mut self.link;
        if link.is_current() || self.machine.is_none() || link.replication.leads().is_none() {
            return;
        }
        let is_loading =
            link.footing.is_loading && matches!(link.transition, Some(Transition::Regrouping | Transition::Importing));
        let is_wanted =
            link.footing.cut <= link.job.dataflow.plan.cut && link.job.dataflow.find_stage(link.id.stage).is_some();
        if is_wanted && !is_loading && link.has_applied(link.replication.indexes().last) {
            link.append(EntryBody::Begin(link.job.dataflow.plan.cut));
        }
    }

    /// Takes up the plan of `cut`, whose entry is the next to be applied. It says whether it could yet.
    pub(super) fn begin(&mut self, cut: u32) -> Result<bool, Failure> {
        let (link, footing) = (&mut self.link, Footing { cut, is_loading: false });
        if link.footing == footing {
            return Ok(true);
        }
        let Some(dataflow) = link.job.dataflow_at(cut) else {
            if cut < link.job.dataflow.plan.cut {
                link.replication.distrust();
            }
            return Ok(false);
        };
        // It takes one now, and another at once afterwards, since nothing but an actor can replay this entry.
        self.saving.ask_for_snapshot(SnapshotNeed::Urgent);
        let indexes = link.replication.indexes();
        let saved = indexes.last - link.replication.log_size().entries as u64;
        if saved < indexes.applied || !link.replication.is_snapshot_durable() {
            return Ok(false);
        }
        let mut machine = dataflow.restore(link.id.stage, self.stored.rows.clone())?;
        let is_import =
            link.footing.is_loading && dataflow.plan.stages[usize::from(link.id.stage.0)].origin.heir_of.is_none();
        if !is_import {
            machine.begin(&beginning(dataflow, link.job.dataflow_at(link.footing.cut), link.id.stage));
        } else if let (Machine::Sink(sink), false) = (&mut machine, link.stage().is_local()) {
            // A server knows the imported job's writers by a new id, under which nothing has been written.
            sink.written.state = None;
        }
        (link.footing, self.machine) = (footing, Some(machine));
        Ok(true)
    }
}
