//! An operator who changes a job's rules while the faults fall, and repeats each change until it is confirmed.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use keyweir::{Error, ErrorKind, Job, RulesChange, StageKind, Timestamp};

use crate::checkers::{Violation, recovery};
use crate::cluster::{Cluster, STEP};
use crate::workload::{ALL_RULES, ChangeMade, RULES};
use crate::world::lock;

/// A call that takes longer than this has died with its node, or is made again beside itself.
const PATIENCE: Duration = Duration::from_secs(3);

struct PlannedChange {
    at: Duration,
    text: String,
}

/// A change that has been asked for.
struct Call {
    asked_at: Duration,
    answer: Arc<Mutex<Option<Result<RulesChange, Error>>>>,
}

#[derive(Default)]
pub struct RuleChanger {
    /// The changes to make, the next one last.
    planned: Vec<PlannedChange>,
    made: Vec<ChangeMade>,
    call: Option<Call>,
    /// What every split had passed before the next change was first asked for.
    passed: Arc<Mutex<Option<Option<Timestamp>>>>,
}

fn violation(message: String) -> Violation {
    Violation { checker: "rules change above what was sent", message }
}

async fn source_watermark(job: &Job) -> Option<Timestamp> {
    job.metrics().await.ok()?.iter().find(|metrics| metrics.stage.kind == StageKind::Source)?.watermark
}

impl RuleChanger {
    /// Plans a few changes within `span`. No two in a row are the same.
    pub fn new(random: &mut fastrand::Rng, span: Duration) -> Self {
        let mut times: Vec<_> = (0..random.usize(1..=6)).map(|_| span.mul_f64(random.f64())).collect();
        times.sort_unstable_by(|a, b| b.cmp(a));
        let plan = |at| PlannedChange { at, text: ALL_RULES.chars().filter(|_| random.u8(..5) < 3).collect() };
        let mut planned: Vec<_> = times.into_iter().map(plan).filter(|change| !change.text.is_empty()).collect();
        planned.dedup_by(|a, b| a.text == b.text);
        Self { planned, ..Self::default() }
    }

    /// Takes the answer to the last call, and makes the next if it is time.
    pub fn step(&mut self, cluster: &mut Cluster, random: &mut fastrand::Rng) -> Result<(), Violation> {
        let now = cluster.world.now();
        if let Some(Call { asked_at, answer }) = &self.call {
            let answer = lock(answer).take();
            match answer {
                Some(Ok(change)) => self.confirm(cluster, change)?,
                Some(Err(error))
                    if !matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::State | ErrorKind::Stopped) =>
                {
                    return Err(violation(format!("a change was refused: {error}")));
                }
                None if now < *asked_at + PATIENCE => return Ok(()),
                _ => cluster.world.state().reach("change of rules asked for again"),
            }
            self.call = None;
        }
        let Some(due) = self.planned.last().filter(|change| change.at <= now) else { return Ok(()) };
        let (present, answer, passed) = (cluster.present(), Arc::new(Mutex::new(None)), self.passed.clone());
        let (text, reply) = (due.text.clone(), answer.clone());
        let is_asked = cluster.command(present[random.usize(..present.len())], |_, job, _| async move {
            let watermark = source_watermark(&job).await;
            // An operator who has gone on to the next change doesn't ask for this one again.
            if Arc::strong_count(&reply) > 1 {
                lock(&passed).get_or_insert(watermark);
                let change = job.change_rules(RULES, &text).await;
                *lock(&reply) = Some(change);
            }
        });
        self.call = is_asked.then_some(Call { asked_at: now, answer });
        Ok(())
    }

    fn confirm(&mut self, cluster: &Cluster, change: RulesChange) -> Result<(), Violation> {
        let PlannedChange { text, .. } = self.planned.pop().expect("only planned changes are asked for");
        let (from, workload) = (change.from.unwrap_or(Timestamp::MIN), &cluster.workload);
        self.made.push(ChangeMade { from, text });
        if change.version as usize != self.made.len() {
            return Err(violation(format!("change {} was given the version {}", self.made.len(), change.version)));
        }
        let passed = lock(&self.passed).take().flatten();
        if let Some(sent) =
            passed.map(|watermark| watermark.saturating_add(workload.input.feeds[0].lag.unwrap_or_default()))
            && from <= sent
        {
            return Err(violation(format!("rules changed from {from}, but an event at {sent} had been sent")));
        }
        let available =
            workload.input.records().filter(|it| it.available_at <= cluster.world.now() && !it.is_malformed);
        let latest = available.map(|record| record.event.time()).max().unwrap_or(Timestamp::MIN);
        if from > latest.saturating_add(Duration::from_nanos(1)) {
            return Err(violation(format!("rules changed only from {from}, but no event was after {latest}")));
        }
        cluster.world.state().reach("rules changed");
        Ok(())
    }

    /// Makes the changes that are left, and has the naive computation follow them all.
    pub fn finish(mut self, cluster: &mut Cluster, random: &mut fastrand::Rng) -> Result<(), Violation> {
        let deadline = cluster.world.now().max(cluster.workload.size.span) + recovery::LIMIT;
        while !self.planned.is_empty() {
            if cluster.world.now() >= deadline {
                return Err(recovery::too_slow("a change of rules has not been confirmed"));
            }
            cluster.run_until(cluster.world.now() + STEP)?;
            cluster.stop_drained(random);
            self.step(cluster, random)?;
        }
        if !self.made.is_empty() {
            Arc::get_mut(&mut cluster.workload).expect("only the cluster holds it").expect_changes(&self.made);
        }
        Ok(())
    }
}
