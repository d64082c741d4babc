//! Changes a job whose file a program loads itself.

use keyweir_runtime::records::{JobRecord, JobState};
use keyweir_runtime::{RunningJob, ToSupervisor};

use super::Node;
use crate::change::{Edit, JobChange, Update, conflict};
use crate::{Error, ErrorKind, Job, Pipeline};

impl Node {
    /// As [`Node::submit`], for the pipeline of an edited [`JobFile`](crate::JobFile). The stored job of its name is first
    /// changed to it, as by [`Job::update_with`], at the cut where that had stopped. A job that had failed is resumed.
    ///
    /// In a dry run the stored job goes on as it was, unless the node is [offline](crate::NodeBuilder::offline).
    pub async fn update(&self, pipeline: Pipeline, update: &Update) -> Result<(Job, JobChange), Error> {
        let (core, mut stored) = (self.core(), None);
        let pipeline = pipeline.after_stored(|name| {
            stored = core.view().live_jobs().find(|job| job.name == name).cloned();
            stored.as_ref().map(|job| job.latest_plan().clone())
        });
        let dataflow = pipeline.compile_on(core)?;
        let (plan, name) = (&dataflow.plan, &dataflow.plan.name);
        let missing =
            || Error::new(ErrorKind::NotFound, format!("{} has no job `{name}` to update", core.settings.place));
        let (stored, recompile) = (stored.ok_or_else(missing)?, dataflow.recompile.clone());
        let Some(recompile) = recompile.filter(|_| stored.plan.is_of_job_file()) else {
            return Err(conflict(format!(
                "job `{name}` has a program's own code or connectors, so its state can't follow an edit"
            )));
        };
        let run = async |record: &JobRecord| {
            let is_home = core.is_alone || record.home == core.settings.name;
            core.tell(ToSupervisor::Attach(Box::new(RunningJob::new(record.id, recompile(&record.plan)?, is_home))));
            core.until(|view| (core.job(record.id).is_some() || view.refusals.contains_key(&record.id)).then_some(()))
                .await
        };
        let job = self.job_of(&stored);
        if stored.transition.is_some() && stored.next_plan().is_none() {
            return Err(conflict(format!(
                "job `{name}` has yet to finish its last change; run that version of it first"
            )));
        }
        let (compile, file) =
            (&|record: &JobRecord| recompile(&record.plan), stored.file.as_ref().and(plan.text.as_deref()));
        let edit = Edit { plan, update, compile, file, clock: core.host.clock() };
        let edited = job.prepare(&edit).await?;
        if update.is_dry_run {
            run(&stored).await?;
            let report = job.rehearse(&edited).await;
            return Ok((job, report));
        }
        let resumed = |record: &JobRecord| {
            // Rules change at a cut too, since the job may not be running to say which version it has taken.
            let in_place = edit.apply(record, true)?.record;
            let next =
                if in_place.plan.version > record.plan.version { edit.apply(record, false)?.record } else { in_place };
            Ok(JobRecord { state: JobState::Running, ..next })
        };
        let (earlier, record) = job.change_record(resumed).await?;
        run(&record).await?;
        let change = job.confirm(&earlier, &record).await?;
        Ok((job, JobChange { version: change.version, rules_from: change.from, ..edited.report() }))
    }
}
