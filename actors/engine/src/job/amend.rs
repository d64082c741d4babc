//! Changes a job's rules while it runs. See [`Amended`] for how its groups agree on when.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use keyweir_protocol::edge::Amended;
use keyweir_runtime::dataflow::Kind;
use keyweir_runtime::messages::{Reply, Request};
use keyweir_runtime::records::{Amendment, JobRecord, JobState};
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

impl Job {
    /// Changes the rules of a job from [`Node::submit_file`](crate::Node::submit_file) to those of the job file with
    /// this text, without stopping it. Unchanged rules keep their progress, and new ones look back over the kept events.
    /// The file may also change a connector's address, login, `skip_gaps`, `skip_refused` or `allow_repeats`.
    ///
    /// A wrong file is `Invalid`, and one that the stored state can't follow is a `Conflict`; the old rules then go on.
    /// After an error of kind `Unavailable` the change may or may not be made, and the call is safe to repeat.
    pub async fn update(&self, text: &str) -> Result<RulesChange, Error> {
        let name = self.name();
        let Some(original) = &self.record.file else {
            return Err(conflict(format!("job `{name}` came from a program, not a job file; change it there")));
        };
        let job = self.unfinished()?;
        let (core, compiler) = (self.node.core(), self.node.compiler());
        compiler.compile_with(core, text, None, Some(&self.record))?;
        let refusal = |cause| conflict(format!("job `{name}` can't follow this change: {cause}"));
        JobFile::check_change(original, text).map_err(refusal)?;
        let plan = compiler.compile_sent(core, text, Some(&self.record))?;
        plan.change_from(&self.record.identity).map_or(Ok(()), |change| Err(refusal(change)))?;
        for (_, stage) in job.dataflow.stages() {
            if let Kind::Stage { check_rules: Some(check), .. } = &stage.kind {
                check(text).map_err(|cause| refusal(format!("in {}, {cause}", stage.label())))?;
            }
        }
        if let Some(change) = self.switch(&job, text).await? {
            return Ok(change);
        }
        self.amend(&job, |record, next| (record.current_file() != Some(text)).then(|| next.file = Some(text.into())))
            .await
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
        let Kind::Stage { check_rules: Some(check), .. } = &planned.kind else {
            return Err(conflict(format!("stage `{stage}` is fixed; only one made by `rules_from` can change")));
        };
        check(text).map_err(|cause| Error::invalid(format!("the rules for stage `{stage}` are wrong: {cause}")))?;
        self.amend(&job, |_, next| (next.texts.insert(id, text.into()).as_deref() != Some(text)).then_some(())).await
    }

    /// Takes `text` if only its connectors differ. That is no change of rules, so a job that has failed with one under way
    /// can still be mended.
    async fn switch(&self, job: &RunningJob, text: &str) -> Result<Option<RulesChange>, Error> {
        let applies = |record: &&JobRecord| {
            record.id == job.id && record.current_file().is_some_and(|file| JobFile::only_connectors_differ(file, text))
        };
        let mut is_switched = false;
        let change = |record: Option<&JobRecord>| {
            Ok(record.filter(applies).map(|record| {
                is_switched = true;
                let amendment = Amendment { file: Some(text.to_owned()), ..Amendment::clone(&record.amendment) };
                JobRecord { amendment: Arc::new(amendment), ..record.clone() }
            }))
        };
        let record = self.node.core().change_job(self.name(), change).await?;
        let is_taken = is_switched && record.current_file() == Some(text);
        Ok(is_taken.then(|| RulesChange { version: record.amendment.version, from: None }))
    }

    fn unfinished(&self) -> Result<Arc<RunningJob>, Error> {
        if self.status() == JobStatus::Completed {
            return Err(conflict(format!("job `{}` has finished; cancel it, and submit the new one", self.name())));
        }
        self.running()
    }

    /// `edit` makes the next amendment of a copy of the last, and returns `None` if that changes nothing.
    async fn amend(
        &self,
        job: &RunningJob,
        edit: impl Fn(&JobRecord, &mut Amendment) -> Option<()>,
    ) -> Result<RulesChange, Error> {
        let (core, name) = (self.node.core(), self.name());
        let known = core.view().job(job.id).cloned().ok_or_else(|| self.cancelled())?;
        let earlier = known.amendment.version;
        if edit(&known, &mut Amendment::clone(&known.amendment)).is_some() {
            let is_taken = self.taken(job, earlier).await?.is_some();
            if !is_taken {
                let message = format!("the last change of job `{name}` waits for it to be resumed; resume it first");
                return Err(conflict(message));
            }
        }
        // What this node knows may be stale, so even a change that seems to be there already is confirmed by a write.
        let mut proposed: Option<JobRecord> = None;
        let change = |record: Option<&JobRecord>| {
            let record = record.filter(|record| record.id == job.id && record.state != JobState::Cancelled);
            let record = record.ok_or_else(|| self.cancelled())?;
            if proposed.as_ref() == Some(record) {
                return Ok(None);
            }
            let mut next = Amendment { version: earlier + 1, ..Amendment::clone(&record.amendment) };
            if edit(record, &mut next).is_none() {
                next = Amendment::clone(&record.amendment);
            } else if record.amendment.version != earlier {
                return Err(Error::unavailable(format!("job `{name}` is being changed by somebody else; try again")));
            }
            if next.file.iter().chain(next.texts.values()).map(String::len).sum::<usize>() > MAX_TEXT_BYTES {
                return Err(Error::invalid(format!("a job's rules may have at most {MAX_TEXT_BYTES} bytes of text")));
            }
            proposed = Some(JobRecord { version: record.version + 1, amendment: Arc::new(next), ..record.clone() });
            Ok(proposed.clone())
        };
        core.change_job(name, change).await?;
        let version = proposed.map_or(earlier, |record| record.amendment.version);
        let amended = self.taken(job, version).await?.flatten();
        let from = amended.filter(|amended| amended.version == version).map(|amended| amended.from);
        Ok(RulesChange { version, from: from.filter(|from| *from > Timestamp::MIN.saturating_add_nanos(1)) })
    }

    /// Waits until every group with rules has taken this amendment, or has no more input, and returns the latest that
    /// any has taken. `None` if they won't until the job is resumed.
    async fn taken(&self, job: &RunningJob, version: u32) -> Result<Option<Option<Amended>>, Error> {
        let core = self.node.core();
        let has_rules = |group: &GroupId| {
            version > 0 && matches!(job.dataflow.stage(group.stage).kind, Kind::Stage { check_rules: Some(_), .. })
        };
        let mut waiting: Vec<_> = self.record.group_ids().filter(has_rules).collect();
        let (deadline, mut latest) = (core.host.now() + PATIENCE, None);
        loop {
            let asked = waiting.iter().map(|group| core.ask_once(*group, Request::Status, super::STATUS_PATIENCE));
            let mut answers = join_all(asked).await.into_iter();
            waiting.retain(|_| {
                let Some(Ok(Reply::Status(status))) = answers.next() else { return true };
                latest = latest.max(status.amended);
                !status.has_all_input && status.amended.is_none_or(|amended| amended.version < version)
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
