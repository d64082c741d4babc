//! Makes a job of a backup: checks the whole file, gives each group its rows, and only then lets them begin.

use std::collections::BTreeMap;
use std::io::{BufReader, Read, Seek};
use std::sync::Arc;
use std::time::Duration;

use keyweir_plan::operators::Role;
use keyweir_plan::{Plan, StageOrigin};
use keyweir_protocol::machine::{HEADER_ROW, SinkMachine};
use keyweir_runtime::backup::{Loader, Reader};
use keyweir_runtime::dataflow::StageCode;
use keyweir_runtime::messages::{Reply, Request};
use keyweir_runtime::records::{JobRecord, JobState, NextPlan, Transition};
use keyweir_runtime::{Core, Dataflow, PATIENCE, RunningJob, ToSupervisor};
use keyweir_state::keyed::{Changes, MemoryRows};
use keyweir_state::version::Version;
use keyweir_state::{GroupId, JobId, StageId};

use super::Node;
use crate::change::{Edit, conflict};
use crate::{Error, Fate, Import, Job, JobFile};

/// What a first reading of a whole backup finds.
struct Survey {
    record: Arc<JobRecord>,
    /// What each sink's writers had committed.
    sinks: BTreeMap<StageId, Vec<Option<Vec<u8>>>>,
}

fn survey(input: &mut (impl Read + Seek), newest: Version) -> Result<Survey, Error> {
    let (mut reader, record) = Reader::open(BufReader::new(&mut *input), newest)?;
    let mut sinks = BTreeMap::<_, Vec<_>>::new();
    while let Some((group, rows)) = reader.rows()? {
        let stage = record.stage(group.stage).filter(|stage| group.index < stage.groups);
        let stage =
            stage.ok_or_else(|| Error::invalid("the backup is damaged: it has rows of no group; use another"))?;
        if let Some((key, header)) = rows.first().filter(|(key, _)| key == HEADER_ROW && stage.role == Role::Sink) {
            let (rows, mut changes) = (Arc::new(MemoryRows::default()), Changes::default());
            changes.set(key, header);
            rows.apply(&changes);
            sinks
                .entry(group.stage)
                .or_default()
                .push(SinkMachine::restore(rows).map_err(Error::invalid)?.written.state);
        }
    }
    input.rewind().map_err(|error| Error::invalid(format!("the backup can't be read twice ({error}); give a file")))?;
    Ok(Survey { record, sinks })
}

impl Node {
    /// Starts the job that a backup has, with a new id, from the cut at which it was [exported](Job::export). All of the
    /// backup is checked first, so one that is damaged makes no job.
    ///
    /// ```
    /// use keyweir::{Import, Node};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("latest.backup");
    /// let text = r#"
    ///     name = "latest"
    ///     source = [{ type = "http" }]
    ///     sink = [{ type = "table", name = "latest", key = "user" }]
    /// "#;
    /// let job = Node::temporary().await?.submit_file(text).await?.job;
    /// job.send(r#"{"user": "ada"}"#, Some("request-1")).await?;
    /// job.export().await?.save(&path).await?;
    ///
    /// let moved = Node::temporary().await?.import(std::fs::File::open(&path)?, Import::new()).await?;
    /// moved.send(r#"{"user": "ada"}"#, Some("request-1")).await?;
    /// assert_eq!(moved.progress().await.read, 1);
    /// # Ok(()) }
    /// ```
    pub async fn import(&self, backup: impl Read + Seek + Send + 'static, import: Import) -> Result<Job, Error> {
        // It goes on by itself, so that a caller who stops waiting leaves no half of a job.
        let node = self.clone();
        self.0.threads().run(async move { node.restore(backup, import).await }).await
    }

    async fn restore(&self, mut backup: impl Read + Seek + Send + 'static, import: Import) -> Result<Job, Error> {
        let (core, newest, rewinds_outputs) = (self.core(), self.core().version(), import.rewinds_outputs);
        let (found, backup) = core.blocking(move || survey(&mut backup, newest).map(|found| (found, backup))).await??;
        let (record, dataflow) = self.record_for(&found.record, import)?;
        let check_name = |known: Option<&JobRecord>| match known
            .filter(|it| it.id != record.id && it.state != JobState::Cancelled)
        {
            Some(known) if known.transition != Some(Transition::Importing) => Err(conflict(format!(
                "there is already a job `{}`; cancel it first, or import with a job file of another name",
                known.name
            ))),
            _ => Ok(()),
        };
        let known = core.view().jobs.get(&record.name).map(|it| it.value.clone());
        check_name(known.as_deref())?;
        self.0.compiler().check_files_are_free(core, record.next_plan().map_or(&record.plan, |next| &next.plan))?;
        if !rewinds_outputs {
            check_outputs(&record, &dataflow, &found).await?;
        }
        let loading = JobRecord { transition: Some(Transition::Importing), ..record.clone() };
        let create = |known: Option<&JobRecord>| {
            check_name(known).map(|()| known.is_none_or(|it| it.id != record.id).then(|| loading.clone()))
        };
        let job = self.job_of(&core.change_job(&record.name, create).await?);
        core.tell(ToSupervisor::Attach(Box::new(RunningJob::new(record.id, dataflow, true))));
        if let Err(error) = load(core, &record, backup).await {
            return job.cancel().await.and(Err(error));
        }
        let release = |known: Option<&JobRecord>| match known
            .filter(|it| it.id == record.id && it.state != JobState::Cancelled)
        {
            Some(known) if known.transition != Some(Transition::Importing) => Ok(None),
            Some(known) => Ok(Some(JobRecord { transition: record.transition.clone(), ..known.clone() })),
            None => Err(conflict(format!("job `{}` was cancelled while it was imported", record.name))),
        };
        core.change_job(&record.name, release).await?;
        wait_until_begun(core, &record).await;
        if record.transition.is_some() && !core.settings.is_offline {
            job.confirm(&record, &record).await?;
        }
        Ok(job)
    }

    /// The record that the job has once it is loaded, and what runs its plan.
    fn record_for(&self, old: &JobRecord, import: Import) -> Result<(JobRecord, Dataflow), Error> {
        let (core, mut plan) = (self.core(), Plan::clone(&old.plan));
        let loaded = |origin| StageOrigin { since: plan.cut, is_loaded: true, heir_of: None, ..origin };
        plan.stages.iter_mut().for_each(|stage| stage.origin = loaded(stage.origin));
        let mut edited =
            import.file.as_ref().map(|(text, _)| JobFile::plan_of(text)).transpose().map_err(Error::invalid)?;
        if let Some(edited) = &mut edited {
            edited.options.settle_groups(Some(&old.plan.options));
            plan.name.clone_from(&edited.name);
        }
        let file = old.file.clone().or(plan.text.clone()).or_else(|| plan.is_of_job_file().then(String::new));
        let mut record = JobRecord::new(JobId(core.random()), plan, file, core.settings.name.clone(), old.submitted_at);
        (record.changes, record.has_lost_results, record.has_moved) = (old.changes.clone(), old.has_lost_results, true);
        if let Some(pipeline) = import.pipeline {
            let mut dataflow = pipeline.after_stored(|_| Some(old.plan.clone())).compile_on(core)?;
            if let Some(change) = dataflow.plan.change_from(&record.plan) {
                return Err(conflict(format!("the backup is of another version of job `{}`: {change}", record.name)));
            }
            dataflow.plan.continue_from(&record.plan);
            return Ok((JobRecord { file: None, ..record }, dataflow));
        }
        if record.file.is_none() {
            return Err(Error::invalid(format!(
                "job `{}` was built by a program, and only that can import it",
                old.name
            )));
        }
        let compile = &|record: &JobRecord| self.0.compiler().compile_stored(core, record);
        if let Some((plan, (text, update))) = edited.as_ref().zip(import.file.as_ref()) {
            let edit = Edit { plan, update, compile, file: Some(text), clock: core.host.clock() };
            let in_place = edit.apply(&record, true)?;
            let edited =
                if in_place.record.plan.version > record.plan.version { edit.apply(&record, false)? } else { in_place };
            record = edited.record;
            // What the old job wrote for a sink that is gone is no business of this one.
            if let Some(Transition::Sealing(next)) = &mut record.transition {
                let is_gone =
                    |name: &String| edited.parts.iter().any(|it| it.operator == *name && it.fate == Fate::Dropped);
                let ends = record.plan.operators.iter().filter(|it| it.kind.connector().is_some());
                let NextPlan { abandoned, .. } = Arc::make_mut(next);
                abandoned.extend(ends.map(|it| it.name.clone()).filter(is_gone));
            }
        }
        core.check_copies(&record.plan)?;
        let dataflow = compile(&record)?;
        Ok((JobRecord { plan: Arc::new(dataflow.plan.clone()), ..record }, dataflow))
    }
}

async fn check_outputs(record: &JobRecord, dataflow: &Dataflow, found: &Survey) -> Result<(), Error> {
    let is_abandoned = |stage: &str| {
        let operator = record.plan.operators.iter().find(|it| it.has_stage(stage));
        operator.zip(record.next_plan()).is_some_and(|(operator, next)| next.abandoned.contains(&operator.name))
    };
    for (id, stage) in dataflow.stages().filter(|(_, stage)| !is_abandoned(&stage.name)) {
        let StageCode::Sink { sink, .. } = &stage.kind else { continue };
        for committed in found.sinks.get(&id).into_iter().flatten() {
            if let Some(removed) = sink.would_remove(committed.as_deref()).await? {
                return Err(conflict(format!(
                    "going on from this backup would remove {removed}, which came after it; move the file away, give the \
                     sink another `path` with --job, or allow that with --rewind-outputs"
                )));
            }
        }
    }
    Ok(())
}

async fn load(core: &Arc<Core>, record: &JobRecord, backup: impl Read + Send + 'static) -> Result<(), Error> {
    let (newest, mut loader) = (core.version(), Loader::new(core.clone(), record.plan.cut));
    let (mut reader, _) = core.blocking(move || Reader::open(BufReader::new(backup), newest)).await??;
    loop {
        let page;
        (page, reader) = core.blocking(move || (reader.rows(), reader)).await?;
        let Some((group, rows)) = page? else { return loader.send().await };
        rows.into_iter().for_each(|row| loader.add(GroupId { job: record.id, ..group }, row));
        loader.send_if_full().await?;
    }
}

/// Gives each group a little time to have its first snapshot, so that the job can be read as soon as this returns.
async fn wait_until_begun(core: &Core, record: &JobRecord) {
    let all = async {
        for group in record.group_ids().collect::<Vec<_>>() {
            while core.view().job(record.id).is_some_and(|it| it.plan.cut == record.plan.cut)
                && !matches!(core.ask(group, Request::HasBegun(record.plan.cut)).await, Ok(Reply::Is(true)))
            {
                core.sleep(Duration::from_millis(5)).await;
            }
        }
    };
    core.within(PATIENCE, all).await;
}
