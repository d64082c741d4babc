//! Gives a running job a new version of its plan. See [`Switch`] for how its groups agree on when.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use keyweir_plan::Revision;
use keyweir_protocol::edge::Switch;
use keyweir_runtime::dataflow::StageCode;
use keyweir_runtime::messages::{Reply, Request};
use keyweir_runtime::records::{JobRecord, JobState};
use keyweir_runtime::{PATIENCE, RunningJob};
use keyweir_state::{GroupId, Timestamp};

use super::{Job, JobStatus};
use crate::{Error, ErrorKind, JobFile};

/// The texts are part of one value of the registry, which must fit in a NATS message.
const MAX_TEXT_BYTES: usize = 128 << 10;
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A change of a job's rules that has been made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RulesChange {
    /// How many changes the job has had, this one included.
    pub version: u32,
    /// The event time from which the new rules judge. It is above that of every event that had been read. `None` if
    /// there was none, if the job is suspended or has failed, if its input ended first, or if nothing has ever changed.
    pub from: Option<Timestamp>,
}

fn conflict(message: String) -> Error {
    Error::new(ErrorKind::Conflict, message)
}

fn check_size(text: impl AsRef<[u8]>) -> Result<(), Error> {
    let too_long = || Error::invalid(format!("a job's rules may have at most {MAX_TEXT_BYTES} bytes of text"));
    if text.as_ref().len() > MAX_TEXT_BYTES { Err(too_long()) } else { Ok(()) }
}

impl Job {
    /// Changes the rules of a job from [`Node::submit_file`](crate::Node::submit_file) to those of the job file with
    /// this text, without stopping it. Unchanged rules keep their progress, and new ones look back over the kept events.
    /// The file may also change a connector's address, login, `skip_gaps`, `skip_refused` or `allow_repeats`.
    ///
    /// A wrong file is `Invalid`, and one that the stored state can't follow is a `Conflict`; the old rules then go on.
    /// After an error of kind `Unavailable` the change may or may not be made, and the call is safe to repeat.
    pub async fn update(&self, text: &str) -> Result<RulesChange, Error> {
        let (name, core, compiler) = (self.name(), self.node.core(), self.node.compiler());
        if self.record.file.is_none() {
            return Err(conflict(format!("job `{name}` came from a program, not a job file; change it there")));
        }
        let job = self.unfinished()?;
        check_size(text)?;
        let changed = JobFile::plan_of(text).map_err(Error::invalid)?;
        core.check_copies(&changed)?;
        let refusal = |cause| conflict(format!("job `{name}` can't follow this change: {cause}"));
        let is_fixed = |change| refusal(format!("{change}; undo that, or cancel the job and submit it afresh"));
        let edit = |record: &JobRecord| {
            let plan = Arc::new(record.plan.updated(&changed).map_err(is_fixed)?);
            let has_moved = record.has_moved || plan.connects_otherwise(&record.plan);
            let next = JobRecord { plan, has_moved, file: Some(text.to_owned()), ..record.clone() };
            let dataflow = compiler.compile_stored(core, &next)?;
            dataflow.plan.change_from(&record.plan).map_or(Ok(()), |change| Err(is_fixed(change)))?;
            for (id, revision) in &dataflow.plan.revisions {
                let stage = dataflow.stage(*id);
                if let StageCode::Stage { check_revision: Some(check), .. } = &stage.kind {
                    check(&revision.encode()).map_err(|cause| refusal(format!("in {}, {cause}", stage.label())))?;
                }
            }
            Ok(JobRecord { plan: Arc::new(dataflow.plan), ..next })
        };
        self.change_plan(&job, edit).await
    }

    /// Changes the rules of a stage from [`Keyed::rules_from`](crate::Keyed::rules_from) to those that its function
    /// makes of `text`. Otherwise it is as [`Job::update`].
    pub async fn change_rules(&self, stage: &str, text: &str) -> Result<RulesChange, Error> {
        let (job, name) = (self.unfinished()?, self.name());
        if self.record.file.is_some() {
            return Err(conflict(format!("job `{name}` came from a job file; update it with a changed one")));
        }
        let found = job.dataflow.stages().find(|(_, planned)| planned.name == stage);
        let (id, planned) =
            found.ok_or_else(|| Error::new(ErrorKind::NotFound, format!("job `{name}` has no stage `{stage}`")))?;
        let StageCode::Stage { check_revision: Some(check), .. } = &planned.kind else {
            return Err(conflict(format!("stage `{stage}` is fixed; only one made by `rules_from` can change")));
        };
        let wrong = |cause| Error::invalid(format!("the rules for stage `{stage}` are wrong: {cause}"));
        check(text.as_bytes()).map_err(wrong)?;
        let edit = |record: &JobRecord| {
            let mut next = record.clone();
            let revisions = &mut Arc::make_mut(&mut next.plan).revisions;
            revisions.insert(id, Revision::Text(text.to_owned()));
            check_size(revisions.values().flat_map(Revision::encode).collect::<Vec<_>>()).map(|()| next)
        };
        self.change_plan(&job, edit).await
    }

    fn unfinished(&self) -> Result<Arc<RunningJob>, Error> {
        if self.status() == JobStatus::Completed {
            return Err(conflict(format!("job `{}` has finished; cancel it, and submit the new one", self.name())));
        }
        self.running()
    }

    /// Gives the job the plan that `edit` makes of its record. Other rules make a new version, which each group must take
    /// before the next. Other connectors don't, so a job that has failed with a version under way can still be mended.
    async fn change_plan(
        &self,
        job: &RunningJob,
        edit: impl Fn(&JobRecord) -> Result<JobRecord, Error>,
    ) -> Result<RulesChange, Error> {
        let (core, name) = (self.node.core(), self.name());
        let known = core.view().job(job.id).cloned().ok_or_else(|| self.cancelled())?;
        let (earlier, edited) = (known.plan.version, edit(&known)?.plan);
        let changes_rules = edited.revisions != known.plan.revisions;
        if changes_rules && self.taken(job, earlier).await?.is_none() {
            return Err(conflict(format!(
                "the last change of job `{name}` waits for it to be resumed; resume it first"
            )));
        }
        // What this node knows may be stale, so even a change that seems to be there already is confirmed by a write.
        let mut proposed: Option<JobRecord> = None;
        let change = |record: Option<&JobRecord>| {
            let record = record.filter(|record| record.id == job.id && record.state != JobState::Cancelled);
            let record = record.ok_or_else(|| self.cancelled())?;
            if proposed.as_ref() == Some(record) {
                return Ok(None);
            }
            let mut next = JobRecord { version: record.version + 1, ..edit(record)? };
            if next.plan.revisions != record.plan.revisions {
                if record.plan.version != earlier {
                    return Err(Error::unavailable(format!(
                        "job `{name}` is being changed by somebody else; try again"
                    )));
                }
                Arc::make_mut(&mut next.plan).version += 1;
            }
            proposed = Some(next);
            Ok(proposed.clone())
        };
        core.change_job(name, change).await?;
        let version = proposed.map_or(earlier, |record| record.plan.version);
        if version == earlier && edited != known.plan {
            return Ok(RulesChange { version, from: None });
        }
        let switch = self.taken(job, version).await?.flatten();
        let from = switch.filter(|switch| switch.version == version).map(|switch| switch.from);
        Ok(RulesChange { version, from: from.filter(|from| *from > Timestamp::MIN.saturating_add_nanos(1)) })
    }

    /// Waits until every group with rules has taken this version, or has no more input, and returns the latest that
    /// any has taken. `None` if they won't until the job is resumed.
    async fn taken(&self, job: &RunningJob, version: u32) -> Result<Option<Option<Switch>>, Error> {
        let core = self.node.core();
        let has_rules = |group: &GroupId| {
            version > 0
                && matches!(job.dataflow.stage(group.stage).kind, StageCode::Stage { check_revision: Some(_), .. })
        };
        let mut waiting: Vec<_> = self.record.group_ids().filter(has_rules).collect();
        let (deadline, mut latest) = (core.host.now() + PATIENCE, None);
        loop {
            let asked = waiting.iter().map(|group| core.ask_once(*group, Request::Status, super::STATUS_PATIENCE));
            let mut answers = join_all(asked).await.into_iter();
            waiting.retain(|_| {
                let Some(Ok(Reply::Status(status))) = answers.next() else { return true };
                latest = latest.max(status.switch);
                !status.has_all_input && status.switch.is_none_or(|switch| switch.version < version)
            });
            match self.status() {
                _ if waiting.is_empty() => return Ok(Some(latest)),
                JobStatus::Completed => return Ok(Some(latest)),
                JobStatus::Suspended | JobStatus::Failed => return Ok(None),
                JobStatus::Cancelled => return Err(self.cancelled()),
                _ if core.host.now() >= deadline => {
                    let (name, groups) = (self.name(), waiting.len());
                    let message =
                        format!("{groups} groups of job `{name}` have yet to take change {version}; try again");
                    return Err(Error::unavailable(message));
                }
                _ => core.until(|_| Some(())).await?,
            }
            core.sleep(POLL_INTERVAL).await;
        }
    }
}
