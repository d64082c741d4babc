//! Takes a job across a cut.
//!
//! 1. Its record has the next plan. Each source logs a *seal*, which passes along every edge as the end of the input does,
//!    but closes no window.
//! 2. Once every group is sealed and its results are acknowledged, the record takes the next plan. Each group then logs
//!    that it begins it (`group/beginning.rs`).
//! 3. If a stage has another number of groups, the new ones are first given the keys of the old.
//!
//! A step only reads what can't change any more, and ends with one change of the record. So any node can take it, again
//! and again.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use keyweir_protocol::machine::Regrouping;
use keyweir_state::{GroupId, StageId};

use crate::backup::{Loader, Pinned};
use crate::dataflow::StageCode;
use crate::messages::{Reply, Request};
use crate::node::Core;
use crate::node::running_job::RunningJob;
use crate::records::{JobRecord, JobState, Transition};
use crate::{Error, ErrorKind};

/// Groups are asked again after a tenth of the time so far, within these bounds.
const PAUSES: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(250)];
const PATIENCE: Duration = Duration::from_secs(1);

pub(crate) async fn advance(core: &Arc<Core>, job: &RunningJob, seen: &JobRecord) -> Result<(), Error> {
    if job.dataflow.plan.cut != seen.plan.cut {
        return Err(Error::unavailable("this node has yet to take up its plan"));
    }
    let is_as_seen = |record: &JobRecord| {
        let stands = |it: &JobRecord| (it.id, it.plan.cut, it.transition.as_ref().map(std::mem::discriminant));
        stands(record) == stands(seen) && record.state != JobState::Cancelled
    };
    let is_wanted = || {
        let view = core.view();
        view.halted.is_none() && view.job(seen.id).is_some_and(|record| is_as_seen(record))
    };
    if seen.next_plan().is_some() {
        drain(core, job, seen, &is_wanted).await?;
    } else {
        for (id, stage) in seen.plan.live_stages() {
            if let Some(old) = stage.origin.heir_of {
                regroup(core, job, seen, [old, id]).await?;
            }
        }
    }
    let step = |record: Option<&JobRecord>| {
        let Some(record) = record.filter(|record| is_as_seen(record)) else { return Ok(None) };
        let Some(next) = record.next_plan() else { return Ok(Some(JobRecord { transition: None, ..record.clone() })) };
        let has_heirs = next.plan.live_stages().any(|(_, stage)| stage.origin.heir_of.is_some());
        Ok(Some(JobRecord {
            file: next.file.clone(),
            has_moved: record.has_moved || next.has_moved,
            transition: has_heirs.then_some(Transition::Regrouping),
            earlier_plan: Some(record.plan.clone()),
            ..record.with_plan(next.plan.clone(), core.host.clock())
        }))
    };
    core.change_job(&seen.name, step).await.map(drop)
}

async fn drain(core: &Core, job: &RunningJob, record: &JobRecord, is_wanted: &impl Fn() -> bool) -> Result<(), Error> {
    let (cut, started_at) = (record.plan.cut, core.host.now());
    let is_ready = async |group: GroupId| {
        let says_yes = |answer| matches!(answer, Ok(Reply::Is(true)));
        // The plan before this one is about to be forgotten, so no copy that may take over can still rest on that.
        let copies = core.view().assignment(group).filter(|_| cut > 0).map(|it| it.in_sync.clone()).unwrap_or_default();
        let asked = copies.iter().map(|copy| core.ask_node(copy.store, group, Request::HasBegun(cut), PATIENCE));
        let have_begun = join_all(asked).await.into_iter().all(says_yes);
        says_yes(core.ask_once(group, Request::IsDrained(cut), PATIENCE).await) && have_begun
    };
    let turn = |group: &GroupId| match job.dataflow.stage(group.stage).kind {
        StageCode::Sink { .. } => 1 + usize::from(job.dataflow.is_rejects(group.stage)),
        _ => 0,
    };
    for round in 0..3 {
        let mut waiting: Vec<_> = record.group_ids().filter(|group| turn(group) == round).collect();
        loop {
            let mut answers = join_all(waiting.clone().into_iter().map(&is_ready)).await.into_iter();
            waiting.retain(|_| answers.next() != Some(true));
            if waiting.is_empty() {
                break;
            }
            core.sleep(((core.host.now() - started_at) / 10).clamp(PAUSES[0], PAUSES[1])).await;
            is_wanted().then_some(()).ok_or_else(|| Error::unavailable("the job has gone on"))?;
        }
    }
    Ok(())
}

async fn regroup(
    core: &Arc<Core>,
    job: &RunningJob,
    record: &JobRecord,
    [old, new]: [StageId; 2],
) -> Result<(), Error> {
    let (stage, group) = (job.dataflow.stage(new), |stage, index| GroupId { job: job.id, stage, index });
    let mut regrouping = Regrouping::new(stage.groups, matches!(stage.kind, StageCode::Stage { table: Some(_), .. }));
    let mut loader = Loader::new(core.clone(), record.plan.cut);
    for index in 0..record.groups_of(old) {
        let mut pinned = Pinned::new(core.clone());
        pinned.pin([group(old, index)], None).await?;
        while let Some((_, rows)) = pinned.next_page().await? {
            for row in rows {
                let dealt = regrouping.deal(row, |index, row| loader.add(group(new, index), row));
                dealt.map_err(|error| Error::new(ErrorKind::State, error))?;
            }
            loader.send_if_full().await?;
        }
    }
    (0..stage.groups).for_each(|index| loader.add(group(new, index), regrouping.header(index)));
    loader.send().await
}
