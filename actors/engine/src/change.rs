//! Works out what a job's record becomes when its job file is edited.

use std::collections::BTreeSet;
use std::sync::Arc;

use keyweir_plan::{Change, Fate, PartChange, Plan, Refusal};
use keyweir_runtime::records::{JobRecord, JobState, NextPlan, Transition};
use keyweir_runtime::{Dataflow, Error, ErrorKind};
use keyweir_state::Timestamp;

/// How [`Job::update_with`](crate::Job::update_with) makes a change.
#[derive(Clone, Debug, Default)]
#[must_use = "it does nothing until it is given to an update"]
pub struct Update {
    dropped: BTreeSet<String>,
    pub(crate) is_dry_run: bool,
}

impl Update {
    /// A change that is refused if it would cost any state.
    pub fn new() -> Self {
        Self::default()
    }

    /// Has the source, stage or sink with this name start empty, unless the job already has this very text. In a job that
    /// has failed, or whose last change is stuck, the cut doesn't wait for it.
    pub fn drop_state(mut self, name: impl Into<String>) -> Self {
        self.dropped.insert(name.into());
        self
    }

    /// Only says what the change would do.
    pub fn dry_run(self) -> Self {
        Self { is_dry_run: true, ..self }
    }
}

/// What a change did, or would do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobChange {
    /// The version of the job's plan after it.
    pub version: u32,
    /// See [`RulesChange::from`](crate::RulesChange::from).
    pub rules_from: Option<Timestamp>,
    /// What becomes of each part of the job's state.
    pub state: Vec<StateChange>,
    /// In a dry run, each name that [`Update::drop_state`] must yet be given, with the reason.
    pub refusals: Vec<(String, String)>,
}

/// One thing that a job keeps, and what a change does to it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StateChange {
    /// The name of its source, stage or sink.
    pub stage: String,
    /// What it is, such as an aggregate.
    pub what: String,
    /// What becomes of it.
    pub fate: Fate,
    /// In a dry run, how many keys it has now, if it has keys and they could be counted.
    pub keys: Option<u64>,
}

/// Compiles the plan of a record.
pub(crate) type Compile<'a> = &'a (dyn Fn(&JobRecord) -> Result<Dataflow, Error> + Sync);

/// An edit of a job.
pub(crate) struct Edit<'a> {
    pub plan: &'a Plan,
    pub update: &'a Update,
    pub compile: Compile<'a>,
    /// The text that the record gets, if it has one.
    pub file: Option<&'a str>,
    pub clock: Timestamp,
}

/// What an edit makes of a record.
pub(crate) struct Edited {
    pub record: JobRecord,
    /// What runs afterwards.
    pub dataflow: Dataflow,
    pub parts: Vec<PartChange>,
    pub refusals: Vec<Refusal>,
}

pub(crate) fn conflict(message: String) -> Error {
    Error::new(ErrorKind::Conflict, message)
}

impl Edit<'_> {
    /// The record with other rules or connectors, if the job can take the edit with no cut. Otherwise it says what differs.
    pub fn in_place(&self, record: &JobRecord) -> Result<Result<(JobRecord, Dataflow), String>, Error> {
        let mut plan = match record.plan.updated(self.plan) {
            Ok(plan) => plan,
            Err(difference) => return Ok(Err(difference)),
        };
        plan.version += u32::from(plan.revisions != record.plan.revisions);
        let has_moved = record.has_moved || plan.connects_otherwise(&record.plan);
        let next = JobRecord { plan: Arc::new(plan), has_moved, file: self.file.map(str::to_owned), ..record.clone() };
        let dataflow = (self.compile)(&next)?;
        if let Some(difference) = dataflow.plan.change_from(&record.plan) {
            return Ok(Err(difference));
        }
        let plan = Arc::new(dataflow.plan.clone());
        let changes = if plan.version > record.plan.version {
            record.with_plan(plan.clone(), self.clock).changes
        } else {
            next.changes
        };
        Ok(Ok((JobRecord { plan, changes, ..next }, dataflow)))
    }

    /// `may_skip_cut` says that it is made with no cut if it can be.
    pub fn apply(&self, record: &JobRecord, may_skip_cut: bool) -> Result<Edited, Error> {
        let (name, named) = (&record.name, &self.update.dropped);
        if self.plan.name != *name {
            return Err(conflict(format!("the job file is of job `{}`, and not of `{name}`", self.plan.name)));
        }
        if matches!(record.transition, Some(Transition::Regrouping | Transition::Importing)) {
            return Err(Error::unavailable(format!("the state of job `{name}` is being moved; try again")));
        }
        self.check_names(record)?;
        let is_failed = matches!(record.state, JobState::Failed(_));
        let mut abandoned = record.next_plan().map(|next| next.abandoned.clone()).unwrap_or_default();
        let is_news =
            |name: &&String| is_failed || record.next_plan().is_some_and(|next| !next.permitted.contains(*name));
        abandoned.extend(named.iter().filter(is_news).cloned());
        // A call that is repeated after it took effect must not drop what has been gathered since.
        let is_made = (self.file, &self.plan.text) == (record.file.as_deref(), &record.plan.text);
        let mut dropped = if is_made { abandoned.clone() } else { &abandoned | named };
        let mut change = Change::new(&record.plan, self.plan, &dropped);
        if may_skip_cut
            && dropped.is_empty()
            && record.transition.is_none()
            && let Ok((record, dataflow)) = self.in_place(record)?
        {
            return Ok(Edited { record, dataflow, parts: change.parts, refusals: Vec::new() });
        }
        // What is dropped changes what the stages after it can keep.
        let mut refusals = Vec::new();
        while let Some(more) = change.refusals.iter().find(|it| it.is_of_another && !dropped.contains(&it.operator)) {
            dropped.insert(more.operator.clone());
            refusals.push(more.clone());
            change = Change::new(&record.plan, self.plan, &dropped);
        }
        change.refusals.retain(|it| !dropped.contains(&it.operator));
        change.refusals.extend(refusals);
        change.refusals.retain(|it| !named.contains(&it.operator));
        if !change.refusals.is_empty() && !self.update.is_dry_run {
            return Err(refusal(name, &change.refusals));
        }
        let has_moved = self.plan.connects_otherwise(&record.plan);
        let compile = |plan: &Plan| {
            (self.compile)(&JobRecord {
                plan: Arc::new(plan.clone()),
                has_moved: record.has_moved || has_moved,
                ..record.clone()
            })
        };
        let stages = compile(&change.plan)?.plan.stages;
        change.number_stages(&stages).map_err(|cause| conflict(format!("job `{name}` can't be changed: {cause}")))?;
        let dataflow = compile(&change.plan)?;
        let (plan, file) = (Arc::new(dataflow.plan.clone()), self.file.map(str::to_owned));
        let next = NextPlan { plan, file, has_moved, abandoned, permitted: named.clone() };
        let record = JobRecord {
            // Its sinks must work for it to get to the cut, and its sources wait for the operator as they did.
            state: if is_failed { JobState::Suspended } else { record.state.clone() },
            has_moved: record.has_moved || change.draining.connects_otherwise(&record.plan),
            plan: Arc::new(change.draining),
            transition: Some(Transition::Sealing(Arc::new(next))),
            ..record.clone()
        };
        Ok(Edited { record, dataflow, parts: change.parts, refusals: change.refusals })
    }

    fn check_names(&self, record: &JobRecord) -> Result<(), Error> {
        let operators = record.plan.operators.iter().chain(&self.plan.operators).filter(|it| it.stage.is_some());
        let known: BTreeSet<_> = operators.map(|operator| operator.name.as_str()).collect();
        // A change that is asked for again may name a stage that it has already removed.
        let was_known = |name: &str| record.plan.stages.iter().any(|stage| stage.name == name);
        match self.update.dropped.iter().find(|name| !known.contains(name.as_str()) && !was_known(name)) {
            Some(name) => Err(Error::invalid(format!(
                "job `{}` keeps no state under the name `{name}`; it has `{}`",
                record.name,
                Vec::from_iter(known).join("`, `")
            ))),
            None => Ok(()),
        }
    }
}

fn refusal(job: &str, refusals: &[Refusal]) -> Error {
    let causes: Vec<_> = refusals.iter().map(|it| it.cause.as_str()).collect();
    let names: BTreeSet<_> = refusals.iter().map(|it| &it.operator).collect();
    let flag = |name: &String| {
        if name.contains(' ') { format!("--drop-state \"{name}\"") } else { format!("--drop-state {name}") }
    };
    let flags: Vec<_> = names.into_iter().map(flag).collect();
    conflict(format!(
        "job `{job}` can't follow this change. {}. Undo that, or let the state go with {}",
        causes.join("; "),
        flags.join(" ")
    ))
}

impl Edited {
    /// What it does, with no keys counted.
    pub fn report(&self) -> JobChange {
        let part = |it: &PartChange| StateChange {
            stage: it.operator.clone(),
            what: it.what.clone(),
            fate: it.fate,
            keys: None,
        };
        JobChange {
            version: self.dataflow.plan.version,
            rules_from: None,
            state: self.parts.iter().map(part).collect(),
            refusals: self.refusals.iter().map(|it| (it.operator.clone(), it.cause.clone())).collect(),
        }
    }
}
