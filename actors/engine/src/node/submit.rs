//! Checks a job against what is stored, before anything is written, and then starts it.

use std::sync::Arc;

use keyweir_plan::{Plan, Sizes};
use keyweir_runtime::dataflow::StageCode;
use keyweir_runtime::records::{JobRecord, JobState};
use keyweir_runtime::{Core, Dataflow, PATIENCE, RunningJob, ToSupervisor, verify_ends};
use keyweir_state::JobId;

use crate::change::{Compile, Edit, Update};
use crate::compiler::FileCompiler;
use crate::{Error, ErrorKind};

/// Until the registry is trusted, a job may exist unseen. A program waits for that as it waits for NATS.
pub(super) async fn until_jobs_are_known(core: &Core, is_program: bool) -> Result<(), Error> {
    let trusted = core.until(|view| view.awaited.is_none().then_some(()));
    let trusted = if is_program { Some(trusted.await) } else { core.within(PATIENCE, trusted).await };
    trusted.ok_or_else(|| Error::unavailable("the registry is being checked; see `keyweir cluster status`"))?
}

/// Returns the job's record, and whether this call made it.
pub(super) async fn submit(
    core: Arc<Core>,
    compiler: Arc<FileCompiler>,
    mut dataflow: Dataflow,
    file: Option<String>,
) -> Result<(Arc<JobRecord>, bool), Error> {
    core.check_copies(&dataflow.plan)?;
    let jobs: Vec<_> = core.view().live_jobs().cloned().collect();
    if let Some(other) = jobs.iter().find(|job| job.name != dataflow.plan.name && core.settings.is_single_job) {
        let message = format!(
            "{} is from another job, `{}`; use another folder for `{}`",
            core.settings.place, other.name, dataflow.plan.name
        );
        return Err(Error::new(ErrorKind::Conflict, message));
    }
    let stored = jobs.iter().find(|job| job.name == dataflow.plan.name);
    match stored {
        Some(stored) if let Some(recompile) = dataflow.recompile.clone().filter(|_| was_cut(stored)) => {
            dataflow = go_on_after_cut(&core, stored, &dataflow.plan, &|record| recompile(&record.plan))?;
        }
        Some(stored) => compare(&core, &dataflow.plan, file.as_deref(), stored)?,
        None => dataflow.refusal.take().map_or(Ok(()), Err)?,
    }
    let (plan, tuning) = (&mut dataflow.plan, &core.settings.tuning);
    plan.options.keeps_rejects = !core.settings.is_single_job || core.settings.folder.is_some();
    plan.sizes = Sizes {
        outbox_bytes: tuning.outbox_bytes,
        stage_outbox_bytes: tuning.stage_outbox_bytes,
        parcel_bytes: tuning.parcel_bytes,
        steps_per_entry: tuning.steps_per_entry,
    };
    match stored {
        Some(stored) => plan.continue_from(&stored.plan),
        None if file.is_some() => compiler.check_files_are_free(&core, plan)?,
        None => {}
    }
    let new = JobRecord::new(JobId(core.random()), plan.clone(), file, core.settings.name.clone(), core.host.clock());
    let mut job = RunningJob::new(stored.map_or(new.id, |stored| stored.id), dataflow, true);
    // In a cluster this node's copies may be stale, so a job that exists is checked by its primaries as they start.
    if stored.is_none_or(|stored| core.is_alone && stored.transition.is_none() && core.job(job.id).is_none()) {
        verify_ends(&core, &job, stored.is_none()).await?;
    }

    let change = |current: Option<&JobRecord>| {
        let Some(current) = current.filter(|current| current.state != JobState::Cancelled) else {
            return Ok(Some(new.clone()));
        };
        if !was_cut(current) || current.plan.cut != new.plan.cut && new.file.is_none() {
            compare(&core, &new.plan, new.file.as_deref(), current)?;
        }
        let is_retry = new.file.is_none() && matches!(current.state, JobState::Failed(_));
        let state = if is_retry { JobState::Running } else { current.state.clone() };
        // A program's settings may differ from run to run. A job that every node runs from its plan keeps that.
        let mut plan = Plan::clone(if current.file.is_some() { &current.plan } else { &new.plan });
        plan.continue_from(&current.plan);
        Ok(Some(JobRecord { state, plan: Arc::new(plan), ..current.clone() }).filter(|next| next != current))
    };
    let record = core.change_job(&new.name, change).await?;
    if record.id != job.id {
        job.dataflow.plan.continue_from(&record.plan);
        job = RunningJob::new(record.id, job.dataflow, true);
    }
    job.is_home = core.is_alone || record.home == core.settings.name;
    let has_table =
        job.dataflow.stages.iter().any(|stage| matches!(stage.kind, StageCode::Stage { table: Some(_), .. }));
    let is_readable = has_table || !core.settings.is_single_job && core.view().has_rejects(&record);
    if is_readable || job.dataflow.plan.options.history.is_some() || !core.is_alone || !core.view().is_complete(&record)
    {
        core.tell(ToSupervisor::Attach(Box::new(job)));
        core.until(|view| {
            (core.job(record.id).is_some() || view.live_jobs().all(|it| it.id != record.id)).then_some(())
        })
        .await?;
    }
    let is_new = record.id == new.id;
    Ok((record, is_new))
}

/// The dataflow with which a stored job goes on, if an edit has put its state elsewhere than its file alone would.
fn go_on_after_cut(core: &Core, stored: &JobRecord, new: &Plan, compile: Compile<'_>) -> Result<Dataflow, Error> {
    let edit = Edit { plan: new, update: &Update::new(), compile, file: None, clock: core.host.clock() };
    let target = JobRecord { plan: stored.latest_plan().clone(), ..stored.clone() };
    match edit.in_place(&target)? {
        Ok((record, _)) if record.plan.version > target.plan.version => {
            Err(other_job(core, new, "its rules differ", None))
        }
        Ok((_, dataflow)) if stored.next_plan().is_none() => Ok(dataflow),
        Ok(_) => compile(stored),
        Err(change) => Err(other_job(core, new, &change, None)),
    }
}

fn compare(core: &Core, plan: &Plan, file: Option<&str>, stored: &JobRecord) -> Result<(), Error> {
    let is_other_file = file.is_some() && file != stored.file.as_deref();
    if stored.file.is_some() && stored.plan.version > 0 && (is_other_file || file.is_none()) {
        let message = format!("job `{}` has been updated to another job file; update it again", stored.name);
        return Err(Error::new(ErrorKind::Conflict, message));
    }
    let change = plan.change_from(&stored.plan).or_else(|| is_other_file.then(|| "its job file differs".to_owned()));
    change.map_or(Ok(()), |change| Err(other_job(core, plan, &change, file)))
}

fn other_job(core: &Core, plan: &Plan, change: &str, file: Option<&str>) -> Error {
    let (name, place) = (&plan.name, &core.settings.place);
    let message = match file {
        None if core.is_alone => {
            let update =
                if plan.text.is_some() && plan.recipe.is_none() { "make the change with --update, " } else { "" };
            format!(
                "{place} is from another version of job `{name}`: {change}; {update}undo that, or use another folder"
            )
        }
        None => format!("there is already another job `{name}`: {change}; cancel that one, or use another name"),
        Some(_) => {
            format!("there is already another job `{name}`: {change}; update that one, cancel it, or use another name")
        }
    };
    Error::new(ErrorKind::Conflict, message)
}

fn was_cut(job: &JobRecord) -> bool {
    job.plan.cut > 0 || job.next_plan().is_some()
}
