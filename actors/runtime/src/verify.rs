//! Has a job's sources and sinks check that they can start, or go on from what is stored.

use std::time::Duration;

use keyweir_protocol::machine::Machine;
use keyweir_state::GroupId;
use keyweir_state::keyed::StateError;

use crate::dataflow::StageCode;
use crate::footing::{Footing, replay};
use crate::group::split_statuses;
use crate::node::Core;
use crate::node::running_job::RunningJob;
use crate::sync::lock;
use crate::{Error, ErrorKind};

/// How long a server has to answer. Connectors give up sooner, with a better message.
const PATIENCE: Duration = Duration::from_secs(10);

/// A server that a new job can't reach most likely has a wrong address, so the job is refused. One that an old job can't
/// reach has worked before, so the job starts, and waits for it.
pub async fn verify_ends(core: &Core, job: &RunningJob, is_new: bool) -> Result<(), Error> {
    let plan = &job.dataflow.plan;
    for (stage, planned) in job.dataflow.stages().filter(|(_, it)| !matches!(it.kind, StageCode::Stage { .. })) {
        // A change adds only some, and its files may be on another node.
        if is_new && plan.stages[usize::from(stage.0)].origin.since < plan.cut || planned.is_local() && !job.is_home {
            continue;
        }
        // With nothing stored, a sink's writers would all ask the same.
        for index in 0..if is_new { 1 } else { planned.groups } {
            let check = verify(core, job, GroupId { job: job.id, stage, index });
            let outcome = if planned.is_local() { Some(check.await) } else { core.within(PATIENCE, check).await };
            let silence = || format!("its server gave no answer in {}s; check its address", PATIENCE.as_secs());
            match outcome.unwrap_or_else(|| Err(Error::unavailable(silence()))) {
                Err(error) if error.kind() == ErrorKind::Unavailable && is_new => {
                    return Err(Error::unavailable(format!("{} can't start: {error}", planned.name)));
                }
                Err(error) if error.kind() == ErrorKind::Unavailable => break,
                outcome => outcome?,
            }
        }
    }
    Ok(())
}

async fn verify(core: &Core, job: &RunningJob, group: GroupId) -> Result<(), Error> {
    let machine = restore(core, job, group).map_err(|error| match error {
        StateError::Store(error) => core.store_error(&error),
        error => Error::new(ErrorKind::State, error),
    })?;
    let has_state = core.store.group(group) != Default::default();
    let refusal = |error| match Error::from(error) {
        error if has_state && error.kind() == ErrorKind::Invalid => {
            Error::invalid(format!("the job in {} can't go on: {error}", core.settings.place))
        }
        error => error,
    };
    match (&job.dataflow.stage(group.stage).kind, machine) {
        (StageCode::Source { source, .. }, Some(Machine::Source(machine))) => {
            let known = split_statuses(&machine).map_err(|error| core.store_error(&error))?;
            source.verify(&known).await.map_err(refusal)?;
            if source.consumes() && core.settings.folder.is_none() {
                return Err(Error::invalid(format!(
                    "{} removes the messages that it reads, and they would be lost with {}; keep the state in a folder, \
                     with --state or `Node::open`",
                    job.dataflow.stage(group.stage).name,
                    core.settings.place
                )));
            }
            let new = if known.is_empty() || !source.is_finite() { source.splits(&known).await? } else { Vec::new() };
            // In a cluster, another node may have read on before this one leads the source.
            job.slot(group).into_iter().for_each(|slot| *lock(&slot.checked) = core.is_alone.then(|| new.clone()));
            Ok(())
        }
        (StageCode::Sink { sink, .. }, Some(Machine::Sink(machine))) => {
            sink.verify(machine.written.state.as_deref()).await.map_err(refusal)
        }
        _ => Ok(()),
    }
}

/// The state of a source or a sink after its whole log, all of which a node that runs alone will commit. It is `None` in
/// the middle of a change.
fn restore(core: &Core, job: &RunningJob, group: GroupId) -> Result<Option<Machine>, StateError> {
    let (frozen, plan) = (core.store.freeze(group, u64::MAX)?, &job.dataflow.plan);
    let is_current = Footing::of(&*frozen.rows(), plan, group.stage)? == Footing::on(plan);
    is_current.then(|| replay(&frozen, &|rows| job.dataflow.restore(group.stage, rows))).transpose()
}
