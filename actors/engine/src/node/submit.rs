//! Checks a job against what is stored, before anything is written, and then starts it.

use std::sync::Arc;

use keyweir_protocol::entry::Entry;
use keyweir_protocol::machine::{Fault, Machine};
use keyweir_state::keyed::StateError;
use keyweir_state::{GroupId, JobId, StoreError};

use crate::plan::{Kind, Plan};
use crate::runtime::group::split_statuses;
use crate::runtime::records::{JobRecord, JobState};
use crate::runtime::running_job::RunningJob;
use crate::runtime::start::Settings;
use crate::runtime::supervisor::ToSupervisor;
use crate::runtime::{Core, lock};
use crate::{Error, ErrorKind, JobFile};

/// The plan of a job file that was sent to a node.
pub(crate) fn compile(text: &str, settings: &Settings) -> Result<Plan, Error> {
    JobFile::parse_confined(text, settings.files.as_deref()).map_err(Error::invalid)?.into_pipeline().into_plan()
}

/// Returns the job's record, and whether this call made it.
pub(super) async fn submit(core: Arc<Core>, plan: Plan, file: Option<String>) -> Result<(Arc<JobRecord>, bool), Error> {
    core.until(|_| Some(())).await?;
    if core.is_alone && plan.options.min_copies > 1 {
        let message =
            format!("job `{}` has min_copies = {}, but this node runs alone", plan.name, plan.options.min_copies);
        return Err(Error::invalid(message));
    }
    let jobs: Vec<_> = core.view().live_jobs().cloned().collect();
    if let Some(other) = jobs.iter().find(|job| job.name != plan.name && core.settings.is_single_job) {
        let message = format!(
            "{} is from another job, `{}`; use another folder for `{}`",
            core.settings.place, other.name, plan.name
        );
        return Err(Error::new(ErrorKind::Conflict, message));
    }
    let stored = jobs.iter().find(|job| job.name == plan.name);
    let (plan, file) = match (stored.filter(|stored| stored.amendment.file.is_some()), file) {
        (Some(stored), Some(file)) if stored.current_file() == Some(&file) => {
            (compile(stored.file.as_deref().unwrap_or(&file), &core.settings)?, stored.file.clone())
        }
        (Some(stored), _) => {
            let message = format!("job `{}` has been updated to another job file; update it again", stored.name);
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        (None, file) => (plan, file),
    };
    stored.map_or(Ok(()), |stored| compare(&core, &plan, file.as_deref(), stored))?;
    if let (None, Some(file)) = (stored, &file) {
        check_files_are_free(&core, file, &jobs)?;
    }
    let new = JobRecord {
        id: JobId(core.random()),
        name: plan.name.clone(),
        version: 0,
        submitted_at: core.host.clock(),
        state: JobState::Running,
        identity: plan.identity.clone(),
        groups: plan.stages.iter().map(|stage| stage.groups).collect(),
        copies: plan.options.copies,
        min_copies: plan.options.min_copies,
        home: core.settings.name.clone(),
        recipe: plan.options.recipe.clone().filter(|_| file.is_none()),
        file,
        amendment: Arc::default(),
    };
    let mut job = RunningJob::new(stored.map_or(new.id, |stored| stored.id), plan, true);
    // In a cluster this node's copies may be stale, so a job that exists is checked by its primaries as they start.
    if stored.is_none() || core.is_alone && core.job(job.id).is_none() {
        verify_ends(&core, &job).await?;
    }

    let change = |current: Option<&JobRecord>| {
        let Some(current) = current.filter(|current| current.state != JobState::Cancelled) else {
            return Ok(Some(new.clone()));
        };
        compare(&core, &job.plan, new.file.as_deref(), current)?;
        let is_retry = new.file.is_none() && matches!(current.state, JobState::Failed(_));
        let state = if is_retry { JobState::Running } else { current.state.clone() };
        Ok(Some(JobRecord {
            state,
            copies: new.copies,
            min_copies: new.min_copies,
            recipe: new.recipe.clone(),
            ..current.clone()
        })
        .filter(|next| next != current))
    };
    let record = core.change_job(&new.name, change).await?;
    if record.id != job.id {
        job = RunningJob::new(record.id, job.plan, true);
    }
    job.is_home = core.is_alone || record.home == core.settings.name;
    let has_table = job.plan.stages.iter().any(|stage| matches!(stage.kind, Kind::Stage { table: Some(_), .. }));
    if has_table || job.plan.options.history.is_some() || !core.is_alone || !core.view().is_complete(&record) {
        core.tell(ToSupervisor::Attach(Arc::new(job)));
        core.until(|view| {
            (core.job(record.id).is_some() || view.live_jobs().all(|it| it.id != record.id)).then_some(())
        })
        .await?;
    }
    let is_new = record.id == new.id;
    Ok((record, is_new))
}

/// Refuses a new job file that would write a file which an unfinished job of this node reads or writes.
fn check_files_are_free(core: &Core, text: &str, jobs: &[Arc<JobRecord>]) -> Result<(), Error> {
    let parse = |text| JobFile::parse_confined(text, core.settings.files.as_deref()).ok();
    let Some(new) = core.settings.files.as_ref().and_then(|_| parse(text)) else { return Ok(()) };
    let is_here = |job: &&Arc<JobRecord>| core.is_alone || job.home == core.settings.name;
    for job in jobs.iter().filter(is_here).filter(|job| !core.view().is_complete(job)) {
        if job.file.as_deref().and_then(parse).is_some_and(|other| new.overwrites(&other)) {
            let message = format!("job `{}` uses a file that this one writes; name another, or cancel it", job.name);
            return Err(Error::new(ErrorKind::Conflict, message));
        }
    }
    Ok(())
}

fn compare(core: &Core, plan: &Plan, file: Option<&str>, stored: &JobRecord) -> Result<(), Error> {
    let is_other_file = file.is_some() && file != stored.file.as_deref();
    let change =
        plan.change_from(&stored.identity).or_else(|| is_other_file.then(|| "its job file differs".to_owned()));
    let Some(change) = change else { return Ok(()) };
    let name = &plan.name;
    let message = match core.is_alone && file.is_none() {
        true => format!(
            "{} is from another version of job `{name}`: {change}; undo that, or use another folder",
            core.settings.place
        ),
        false => format!("there is already another job `{name}`: {change}; cancel that one, or use another name"),
    };
    Err(Error::new(ErrorKind::Conflict, message))
}

/// Has each source and sink check that it can start, or go on from what is stored.
async fn verify_ends(core: &Core, job: &RunningJob) -> Result<(), Error> {
    let state_error = |error| match error {
        StateError::Store(error) => core.store_error(&error),
        error => Error::new(ErrorKind::State, error),
    };
    for (stage, planned) in job.plan.stages().filter(|(_, planned)| !matches!(planned.kind, Kind::Stage { .. })) {
        for (index, slot) in (0..).zip(job.slots(stage)) {
            let machine = replay(core, job, GroupId { job: job.id, stage, index }).map_err(state_error)?;
            let has_state = core.store.group(GroupId { job: job.id, stage, index }) != Default::default();
            let refusal = |error| match Error::from(error) {
                error if has_state && error.kind() == ErrorKind::Invalid => {
                    Error::invalid(format!("the job in {} can't go on: {error}", core.settings.place))
                }
                error => error,
            };
            match (&planned.kind, machine) {
                (Kind::Source { source, .. }, Machine::Source(machine)) if source.is_finite() => {
                    let known = split_statuses(&machine).map_err(|error| core.store_error(&error))?;
                    let new = if known.is_empty() { source.splits(&known).await? } else { Vec::new() };
                    source.verify(&known).await.map_err(refusal)?;
                    // In a cluster, another node may have read on before this one leads the source.
                    *lock(&slot.checked) = core.is_alone.then_some(new);
                }
                (Kind::Sink { sink, .. }, Machine::Sink(machine)) => {
                    sink.verify(machine.written.state.as_deref()).await.map_err(refusal)?;
                }
                _ => {}
            }
        }
    }
    Ok(())
}

/// The state of a source or a sink after its whole log, all of which a node that runs alone will commit.
fn replay(core: &Core, job: &RunningJob, group: GroupId) -> Result<Machine, StateError> {
    let mut machine = job.plan.restore(group.stage, &core.settings.tuning, core.store.rows(group))?;
    let mut index = core.store.group(group).snapshot.index + 1;
    while let Some(entry) = core.store.entry(group, index)? {
        machine.apply(index, Entry::decode(&entry)?, &[]).map_err(|fault| match fault {
            Fault::State(error) => error,
            Fault::Panic { position, .. } => StoreError::Damaged(position).into(),
        })?;
        index += 1;
    }
    Ok(machine)
}
