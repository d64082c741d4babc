//! Gives a job a new version of its plan: at a cut, or at an event time if only its rules change. See [`Switch`] for how
//! its groups agree on that.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use keyweir_plan::operators::Role;
use keyweir_plan::{Plan, Revision};
use keyweir_protocol::edge::Switch;
use keyweir_runtime::dataflow::StageCode;
use keyweir_runtime::messages::{Reply, Request};
use keyweir_runtime::records::{JobRecord, JobState, View};
use keyweir_runtime::{PATIENCE, RunningJob, verify_ends};
use keyweir_state::{GroupId, Key, StageId, Timestamp};

use super::{Job, JobStatus};
use crate::change::{Edit, Edited, JobChange, Update, conflict};
use crate::{Error, ErrorKind, JobFile};

/// The texts are part of one value of the registry, which must fit in a NATS message.
const MAX_TEXT_BYTES: usize = 128 << 10;
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long a caller waits for the job to get to its cut, and then for keys to be dealt out. The change goes on either way.
const SEALING_PATIENCE: Duration = Duration::from_secs(30);
const REGROUPING_PATIENCE: Duration = Duration::from_secs(60);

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

fn check_size(text: impl AsRef<[u8]>) -> Result<(), Error> {
    let too_long = || Error::invalid(format!("a job's file or rules may have at most {MAX_TEXT_BYTES} bytes of text"));
    if text.as_ref().len() > MAX_TEXT_BYTES { Err(too_long()) } else { Ok(()) }
}

impl Job {
    /// Changes a job from [`Node::submit_file`](crate::Node::submit_file) to the job file with this text. It keeps its
    /// state, and no record is lost or repeated.
    ///
    /// A wrong file is `Invalid`, and one that would cost state is a `Conflict`; the job then goes on as it was. After an
    /// error of kind `Unavailable` the change may or may not be made, and the call is safe to repeat.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let file = |select: &str| format!(r#"
    ///     name = "scores"
    ///     source = [{{ type = "http" }}]
    ///     stage = [{{ type = "running", name = "totals", key = "user", select = "{select}" }}]
    ///     sink = [{{ type = "table", name = "latest", key = "user" }}]
    /// "#);
    /// let job = keyweir::Node::temporary().await?.submit_file(&file("sum(score) AS total")).await?.job;
    /// assert_eq!(job.update(&file("sum(score) AS total, max(score) AS best")).await?.version, 1);
    /// # Ok(()) }
    /// ```
    pub async fn update(&self, text: &str) -> Result<RulesChange, Error> {
        let change = self.update_with(text, &Update::new()).await?;
        Ok(RulesChange { version: change.version, from: change.rules_from })
    }

    /// As [`Job::update`], which `update` may allow to drop state, or keep from changing anything.
    pub async fn update_with(&self, text: &str, update: &Update) -> Result<JobChange, Error> {
        let (name, core, compiler) = (self.name(), self.node.core(), self.node.compiler());
        if self.record.file.is_none() {
            return Err(conflict(format!("job `{name}` came from a program, not a job file; change it there")));
        }
        check_size(text)?;
        let mut plan = JobFile::plan_of(text).map_err(Error::invalid)?;
        // An edit is judged against the last one, which another node may have made a moment ago.
        plan.options.settle_groups(Some(&core.confirmed_job(name).await?.latest_plan().options));
        let plan = &plan;
        let compile = &|record: &JobRecord| compiler.compile_stored(core, record);
        let edit = Edit { plan, update, compile, file: Some(text), clock: core.host.clock() };
        let edited = self.prepare(&edit).await?;
        if update.is_dry_run {
            return Ok(self.rehearse(&edited).await);
        }
        // Groups take snapshots at the cut, and the less that those must write, the shorter is the pause.
        for group in self.current().group_ids().filter(|_| edited.record.transition.is_some()) {
            if core.ask_once(group, Request::Snapshot, super::STATUS_PATIENCE).await.is_err() {
                break;
            }
        }
        let (earlier, record) = self.change_record(|record| Ok(edit.apply(record, true)?.record)).await?;
        let RulesChange { version, from } = self.confirm(&earlier, &record).await?;
        Ok(JobChange { version, rules_from: from, ..edited.report() })
    }

    /// Works an edit out, and checks that the sources and sinks which it adds can start.
    pub(crate) async fn prepare(&self, edit: &Edit<'_>) -> Result<Edited, Error> {
        let (core, record) = (self.node.core(), self.current());
        self.check_is_unfinished()?;
        core.check_copies(edit.plan)?;
        let mut edited = edit.apply(&record, true)?;
        if edited.record.transition.is_some() {
            let job = RunningJob::new(record.id, edited.dataflow, core.is_alone || record.home == core.settings.name);
            if record.file.is_some() && job.is_home {
                self.node.compiler().check_files_are_free(core, &job.dataflow.plan)?;
            }
            if edited.refusals.is_empty() {
                verify_ends(core, &job, true).await?;
            }
            edited.dataflow = job.dataflow;
        }
        Ok(edited)
    }

    /// What an edit would do, with the keys of each part.
    pub(crate) async fn rehearse(&self, edited: &Edited) -> JobChange {
        let (record, mut report, mut last) = (self.current(), edited.report(), None);
        for (part, shown) in edited.parts.iter().zip(&mut report.state) {
            let stage = part.held_by.filter(|id| record.stage(*id).is_some_and(|stage| stage.role == Role::Stage));
            shown.keys = match (stage, last) {
                (Some(stage), Some((counted, keys))) if stage == counted => keys,
                (Some(stage), _) => last.insert((stage, self.count_keys(&record, stage).await.ok())).1,
                (None, _) => None,
            };
        }
        report
    }

    async fn count_keys(&self, record: &JobRecord, stage: StageId) -> Result<u64, Error> {
        let count = async |index| {
            let (group, mut from, mut keys) = (GroupId { job: record.id, stage, index }, Key::default(), 0);
            while let Reply::Keys(more, Some(next)) = self.node.core().ask(group, Request::CountKeys(from)).await? {
                (keys, from) = (keys + more, next);
            }
            Ok::<u64, Error>(keys)
        };
        Ok(try_join_all((0..record.groups_of(stage)).map(count)).await?.into_iter().sum())
    }

    /// Changes the rules of a stage from [`Keyed::rules_from`](crate::Keyed::rules_from) to those that its function
    /// makes of `text`. Otherwise it is as [`Job::update`].
    pub async fn change_rules(&self, stage: &str, text: &str) -> Result<RulesChange, Error> {
        let (job, name) = (self.check_is_unfinished().and_then(|()| self.running())?, self.name());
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
            let mut plan = Plan::clone(&record.plan);
            let earlier = plan.revisions.insert(id, Revision::Text(text.to_owned()));
            check_size(plan.revisions.values().flat_map(Revision::encode).collect::<Vec<_>>())?;
            if earlier.as_ref() == plan.revisions.get(&id) {
                return Ok(record.clone());
            }
            Ok(record.with_plan(Arc::new(Plan { version: plan.version + 1, ..plan }), self.node.core().host.clock()))
        };
        let (earlier, record) = self.change_record(edit).await?;
        self.confirm(&earlier, &record).await
    }

    fn check_is_unfinished(&self) -> Result<(), Error> {
        match self.status() {
            JobStatus::Completed => Err(conflict(format!(
                "job `{}` has finished, so it can't go on as another; cancel it or use a new state folder, and start afresh",
                self.name()
            ))),
            JobStatus::Cancelled => Err(self.cancelled()),
            _ => Ok(()),
        }
    }

    /// Sets the job's record to what `edit` makes of it, and gives it as it was before and after. Each group must have taken
    /// one version of the rules before it gets the next. Other connectors make no version, so a job that has failed with
    /// one under way can still be mended.
    pub(crate) async fn change_record(
        &self,
        edit: impl Fn(&JobRecord) -> Result<JobRecord, Error>,
    ) -> Result<(Arc<JobRecord>, JobRecord), Error> {
        let (core, name, known) = (self.node.core(), self.name(), self.current());
        let earlier = known.plan.version;
        if edit(&known)?.plan.version > earlier && self.taken(earlier).await?.is_none() {
            return Err(conflict(format!(
                "the last change of job `{name}` waits for it to be resumed; resume it first"
            )));
        }
        // What this node knows may be stale, so even a change that seems to be there already is confirmed by a write.
        let mut proposed: Option<JobRecord> = None;
        let change = |record: Option<&JobRecord>| {
            let record = record.filter(|record| record.id == known.id && record.state != JobState::Cancelled);
            let record = record.ok_or_else(|| self.cancelled())?;
            if proposed.as_ref() == Some(record) {
                return Ok(None);
            }
            let next = JobRecord { version: record.version + 1, ..edit(record)? };
            if next.plan.version > record.plan.version && record.plan.version != earlier {
                return Err(Error::unavailable(format!("job `{name}` is being changed by somebody else; try again")));
            }
            proposed = Some(next);
            Ok(proposed.clone())
        };
        core.change_job(name, change).await?;
        Ok((known, proposed.expect("the change is confirmed by a write")))
    }

    /// Waits until the job has taken the change from `earlier` to `record`.
    pub(crate) async fn confirm(&self, earlier: &JobRecord, record: &JobRecord) -> Result<RulesChange, Error> {
        let plan = record.next_plan().map_or(&record.plan, |next| &next.plan);
        let version = plan.version;
        if record.transition.is_some() {
            self.wait_for_cut(plan.cut).await?;
        }
        let rules = |plan: &Plan| plan.revisions.values().cloned().collect::<Vec<_>>();
        if rules(plan) == rules(&earlier.plan) && *plan != earlier.plan {
            return Ok(RulesChange { version, from: None });
        }
        let switch = self.taken(version).await?.flatten();
        let from = switch.filter(|switch| switch.version == version).map(|switch| switch.from);
        Ok(RulesChange { version, from: from.filter(|from| *from > Timestamp::MIN.saturating_add_nanos(1)) })
    }

    async fn wait_for_cut(&self, cut: u32) -> Result<(), Error> {
        let (core, id, name) = (self.node.core(), self.record.id, self.name());
        let reached = |is_there: fn(&JobRecord, u32) -> bool| {
            move |view: &View| match (self.state(view), view.job(id)) {
                (JobState::Cancelled, _) | (_, None) => Some(Err(self.cancelled())),
                (_, Some(record)) if is_there(record, cut) => Some(Ok(())),
                (JobState::Failed(error), _) => Some(Err(conflict(format!(
                    "job `{name}` failed before it got to the cut, so the change waits: {error}\n\
                     To make it without the stage or sink that fails, update again with --drop-state and that one's name"
                )))),
                _ => None,
            }
        };
        let Some(sealed) = core.within(SEALING_PATIENCE, core.until(reached(|it, cut| it.plan.cut >= cut))).await
        else {
            let stages = self.metrics().await.unwrap_or_default();
            let problem = stages.iter().find_map(|it| Some(format!(" ({}: {})", it.stage.name, it.problem.as_ref()?)));
            return Err(Error::unavailable(format!(
                "job `{name}` has stopped reading, and has yet to write what it had read{}; the change is made once it has. \
                 To give up what a sink can't write, name it with --drop-state",
                problem.unwrap_or_default()
            )));
        };
        sealed??;
        let has_moved = |record: &JobRecord, cut| {
            record.plan.cut > cut || record.next_plan().is_some() || record.transition.is_none()
        };
        let moving = || Error::unavailable(format!("job `{name}` is changed, and goes on once its keys are dealt out"));
        core.within(REGROUPING_PATIENCE, core.until(reached(has_moved))).await.ok_or_else(moving)???;
        let is_taken_up = |view: &View| {
            let is_current = core.job(id).is_none_or(|job| job.dataflow.plan.cut >= cut);
            let is_starting =
                view.job(id).is_some_and(|it| it.state == JobState::Running) && !core.has_copies(view, id);
            (is_current && !is_starting).then_some(())
        };
        core.within(PATIENCE, core.until(is_taken_up)).await.transpose().map(drop)
    }

    /// Waits until every group with rules has taken this version, or has no more input, and returns the latest that
    /// any has taken. `None` if they won't until the job is resumed.
    async fn taken(&self, version: u32) -> Result<Option<Option<Switch>>, Error> {
        let (core, job) = (self.node.core(), self.running()?);
        let has_rules = |group: &GroupId| {
            version > 0
                && job
                    .find_stage(group.stage)
                    .is_some_and(|it| matches!(it.kind, StageCode::Stage { check_revision: Some(_), .. }))
        };
        let mut waiting: Vec<_> = self.current().group_ids().filter(has_rules).collect();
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
