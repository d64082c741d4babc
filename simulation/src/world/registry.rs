//! A registry that is down, is stale, times out on a write that happens, or comes back older or empty.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use keyweir::async_trait;
use keyweir::simulation::{JobRecord, RegistryKey, Roster, decode_record};
use keyweir_bus::{Outcome, Registry, RegistryChange, RegistryError, Versioned};
use keyweir_protocol::assignment::Assignment;
use keyweir_state::version::Version;
use keyweir_state::{GroupId, StoreId};
use tokio::sync::oneshot;

use super::{ProcessId, World, WorldState};
use crate::notes::{Happening, Note};

const TIME_OUT: Duration = Duration::from_millis(700);
const LONG_POLL: Duration = Duration::from_secs(1);

/// An assignment that is on its way, and may yet be written.
pub struct UnderWay {
    pub group: GroupId,
    pub assignment: Assignment,
}

/// A process that waits for the next change.
struct LongPoll {
    process_id: ProcessId,
    wake: oneshot::Sender<()>,
}

#[derive(Default)]
pub struct RegistryState {
    /// Every write so far. A write's revision is its place here, from 1.
    log: Vec<RegistryChange>,
    revisions: BTreeMap<String, Vec<usize>>,
    /// The last record of a job that was written.
    job: Option<JobRecord>,
    /// What it holds for each group of that job, decoded for the checkers.
    pub assignments: BTreeMap<GroupId, Assignment>,
    /// By the number of the call.
    pub under_way: BTreeMap<u64, UnderWay>,
    calls: u64,
    /// How many times its server has started again, and how many of those lost the registry whole.
    pub restarts: u32,
    losses: u32,
    /// The stores that have the job's record.
    pub has_given_job: BTreeSet<StoreId>,
    polls: Vec<LongPoll>,
    pub is_down: bool,
    pub is_stale: bool,
    /// How many writes in a thousand get no answer, though they happen, at once or much later.
    pub timed_out: u32,
    /// The machines that can't reach it.
    pub unreachable: BTreeSet<usize>,
}

impl RegistryState {
    fn latest(&self, key: &str) -> u64 {
        self.revisions.get(key).and_then(|revisions| revisions.last()).map_or(0, |revision| *revision as u64)
    }

    /// Its server starts again with the first `kept` share of its writes, or with no registry at all. Writes that were on
    /// their way die with it.
    pub fn restart(&mut self, kept: Option<f64>) {
        (self.restarts, self.losses) = (self.restarts + 1, self.losses + u32::from(kept.is_none()));
        let length = (self.log.len() as f64 * kept.unwrap_or(0.0)) as usize;
        self.log.truncate(length);
        self.revisions.values_mut().for_each(|revisions| revisions.retain(|revision| *revision <= length));
        self.under_way.clear();
        let assignment = |change: &RegistryChange| match RegistryKey::of(&change.key) {
            Some(RegistryKey::Group(group)) => Some((group, decode_record(&change.entry.value).ok()?)),
            _ => None,
        };
        self.assignments = self.log.iter().filter_map(assignment).collect();
        self.forget_retired();
    }

    /// Nobody looks after the groups of an earlier job, or those that a change has replaced.
    fn forget_retired(&mut self) {
        if let Some(job) = &self.job {
            self.assignments.retain(|group, _| group.job == job.id && !job.has_retired(*group));
        }
    }
}

fn write(state: &mut WorldState, call: u64, key: String, expected: u64, value: Bytes) -> Outcome {
    let assignment = state.registry.under_way.remove(&call);
    if state.registry.latest(&key) != expected {
        return Outcome::Conflict;
    }
    state.trace(expected, &value);
    state.check_written("a value in the registry", Version::of(&value));
    if let (Some(RegistryKey::Roster), Ok(roster)) = (RegistryKey::of(&key), decode_record::<Roster>(&value)) {
        let outcome = state.checkers.versions.listed(roster.cluster_version, roster.nodes.into_keys());
        state.check(outcome);
    }
    if let Some(UnderWay { group, assignment }) = assignment {
        let is_new_primary = state.registry.assignments.get(&group).is_none_or(|old| old.epoch != assignment.epoch);
        let copies = assignment.in_sync.iter().map(|member| member.store).collect();
        let what =
            Happening::Assigned { group, primary: assignment.primary, epoch: assignment.epoch, copies, is_new_primary };
        state.notes.push(Note { at: state.now, what });
        state.registry.assignments.insert(group, assignment);
    }
    if let Some(RegistryKey::Job(_)) = RegistryKey::of(&key) {
        state.registry.job = decode_record(&value).ok();
    }
    state.registry.forget_retired();
    let revision = state.registry.log.len() + 1;
    state.registry.revisions.entry(key.clone()).or_default().push(revision);
    state.registry.log.push(RegistryChange { key, entry: Versioned { revision: revision as u64, value } });
    for LongPoll { process_id, wake } in std::mem::take(&mut state.registry.polls) {
        let delay = if state.registry.is_stale { state.micros(0, 900_000) } else { state.micros(200, 3000) };
        state.after(delay, Some(process_id), move || _ = wake.send(()));
    }
    Outcome::Written(revision as u64)
}

pub struct SimulatedRegistry {
    pub world: World,
    pub process_id: ProcessId,
}

impl SimulatedRegistry {
    /// The way there, or a time-out.
    async fn reach(&self) -> Result<(), RegistryError> {
        let (is_reachable, delay) = {
            let mut state = self.world.state();
            (
                !state.registry.is_down && !state.registry.unreachable.contains(&self.process_id.machine),
                state.micros(100, 1500),
            )
        };
        self.world.sleep(if is_reachable { delay } else { TIME_OUT }).await;
        if is_reachable { Ok(()) } else { Err(RegistryError("it can't be reached".into())) }
    }
}

#[async_trait]
impl Registry for SimulatedRegistry {
    async fn identity(&self) -> Result<String, RegistryError> {
        self.reach().await.map(|()| format!("simulated {}", self.world.state().registry.losses))
    }

    fn session(&self) -> String {
        self.world.state().registry.restarts.to_string()
    }

    async fn revision(&self) -> Result<u64, RegistryError> {
        self.reach().await.map(|()| self.world.state().registry.log.len() as u64)
    }

    /// The write is an event of the world, so it happens even if its sender dies or gives up first.
    async fn compare_and_set(&self, key: &str, expected: u64, value: Bytes) -> Result<Outcome, RegistryError> {
        self.reach().await?;
        let (answer, mut answered) = oneshot::channel();
        let wait = {
            let mut state = self.world.state();
            state.registry.calls += 1;
            let (call, timed_out) = (state.registry.calls, state.registry.timed_out);
            if let (Some(RegistryKey::Group(group)), Ok(assignment)) = (RegistryKey::of(key), decode_record(&value)) {
                state.registry.under_way.insert(call, UnderWay { group, assignment });
            }
            let times_out = state.chance(timed_out);
            let delay =
                if times_out && state.random.bool() { state.micros(0, 3_000_000) } else { state.micros(100, 2000) };
            let (world, key, restarts) = (self.world.clone(), key.to_owned(), state.registry.restarts);
            state.after(delay, None, move || {
                let mut state = world.state();
                if state.registry.restarts != restarts {
                    return;
                }
                match write(&mut state, call, key, expected, value) {
                    Outcome::Written(_) if times_out => state.reach("registry timed out on a write that happened"),
                    outcome if !times_out => _ = answer.send(outcome),
                    _ => {}
                }
            });
            if times_out { TIME_OUT } else { delay + state.micros(100, 1500) }
        };
        self.world.sleep(wait).await;
        answered.try_recv().map_err(|_| RegistryError("it timed out".into()))
    }

    async fn get(&self, key: &str) -> Result<Option<Versioned>, RegistryError> {
        self.reach().await?;
        let mut state = self.world.state();
        let behind = if state.registry.is_stale { state.random.usize(..4) } else { 0 };
        if behind > 0 {
            state.reach("registry gave a stale value");
        }
        let revision = state.registry.revisions.get(key).and_then(|revisions| revisions.iter().nth_back(behind));
        Ok(revision.map(|revision| state.registry.log[revision - 1].entry.clone()))
    }

    async fn changes(&self, after: u64) -> Result<Vec<RegistryChange>, RegistryError> {
        self.reach().await?;
        let (wake, woken) = oneshot::channel();
        if self.world.state().registry.log.len() as u64 <= after {
            self.world.state().registry.polls.push(LongPoll { process_id: self.process_id, wake });
            tokio::select! {
                biased;
                _ = woken => {}
                () = self.world.sleep(LONG_POLL) => {}
            }
            self.reach().await?;
        }
        let mut state = self.world.state();
        let (first, last) = (state.registry.log.len().min(after as usize), state.registry.log.len());
        // A stale reader sees the registry as it was a while ago.
        let end = if state.registry.is_stale { state.random.usize(first..=last) } else { last };
        let registry = &state.registry;
        let is_current = |change: &&RegistryChange| end < last || registry.latest(&change.key) == change.entry.revision;
        Ok(registry.log[first..end].iter().filter(is_current).cloned().collect())
    }
}
