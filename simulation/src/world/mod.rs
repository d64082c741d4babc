//! Everything outside the nodes: time, the network, the registry and the disks.

pub mod disk;
pub mod host;
pub mod network;
pub mod registry;
#[cfg(test)]
mod tests;
pub mod watcher;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use keyweir::simulation::Work;
use keyweir_state::version::Version;
use tokio::sync::oneshot;
use xxhash_rust::xxh3::Xxh3Default;

use self::network::Network;
use self::registry::RegistryState;
use crate::checkers::{Checkers, Violation};
use crate::notes::Note;

/// What a panic says when the simulator caused it.
pub const PLANNED_PANIC: &str = "a planned panic";

/// One run of one machine's process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProcessId {
    pub machine: usize,
    pub number: u32,
}

/// Something that will happen.
pub struct Scheduled {
    /// The process that it happens in, or `None` for the world itself.
    pub process_id: Option<ProcessId>,
    /// Whether it stands for a thread's work, which must be let go of even when its process has died.
    pub is_blocking: bool,
    pub work: Work,
}

/// When something will happen. Those of one moment go in the order in which they were scheduled.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Due {
    at: Duration,
    order: u64,
}

pub struct WorldState {
    pub now: Duration,
    pub random: fastrand::Rng,
    events: BTreeMap<Due, Scheduled>,
    scheduled: u64,
    trace: Xxh3Default,
    pub network: Network,
    pub registry: RegistryState,
    pub checkers: Checkers,
    /// The process that is running, which is the one that a source's or a sink's call comes from.
    pub running: Option<ProcessId>,
    /// How often each fault and each rare path was reached.
    pub reached: BTreeMap<&'static str, u64>,
    pub notes: Vec<Note>,
    pub violation: Option<Violation>,
}

/// A handle to the world. Its lock is never contended: the seams merely have to be `Sync`.
#[derive(Clone)]
pub struct World(Arc<Mutex<WorldState>>);

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl World {
    pub fn new(seed: u64, checkers: Checkers) -> Self {
        Self(Arc::new(Mutex::new(WorldState {
            now: Duration::ZERO,
            random: fastrand::Rng::with_seed(seed),
            events: BTreeMap::new(),
            scheduled: 0,
            trace: Xxh3Default::new(),
            network: Network::default(),
            registry: RegistryState::default(),
            checkers,
            running: None,
            reached: BTreeMap::new(),
            notes: Vec::new(),
            violation: None,
        })))
    }

    pub fn state(&self) -> MutexGuard<'_, WorldState> {
        lock(&self.0)
    }

    pub fn now(&self) -> Duration {
        self.state().now
    }

    /// Waits, within the process that is running.
    pub async fn sleep(&self, duration: Duration) {
        let (wake, woken) = oneshot::channel();
        {
            let mut state = self.state();
            let process_id = state.running;
            state.after(duration, process_id, move || _ = wake.send(()));
        }
        let _ = woken.await;
    }
}

impl WorldState {
    pub fn schedule(&mut self, at: Duration, event: Scheduled) {
        self.scheduled += 1;
        self.events.insert(Due { at: at.max(self.now), order: self.scheduled }, event);
    }

    pub fn after(&mut self, delay: Duration, process_id: Option<ProcessId>, work: impl FnOnce() + Send + 'static) {
        self.schedule(self.now + delay, Scheduled { process_id, is_blocking: false, work: Box::new(work) });
    }

    /// Moves time on to the next event and returns it, unless that is after `limit`.
    pub fn next_event(&mut self, limit: Duration) -> Option<Scheduled> {
        let next = self.events.first_entry().filter(|entry| entry.key().at <= limit).map(|entry| entry.remove_entry());
        self.now = next.as_ref().map_or(limit.max(self.now), |(due, _)| due.at);
        next.map(|(_, event)| event)
    }

    /// Takes away everything that was to happen in one process, or with `None`, in the world itself.
    pub fn cancel(&mut self, process_id: Option<ProcessId>) -> Vec<Scheduled> {
        self.events.extract_if(.., |_, event| event.process_id == process_id).map(|(_, event)| event).collect()
    }

    /// A time from `low` to `high` microseconds.
    pub fn micros(&mut self, low: u64, high: u64) -> Duration {
        Duration::from_micros(self.random.u64(low..=high))
    }

    /// Holds `per_thousand` times in a thousand.
    pub fn chance(&mut self, per_thousand: u32) -> bool {
        per_thousand > 0 && self.random.u32(..1000) < per_thousand
    }

    /// Adds a message or a write to the hash of the run, with when and where it happened.
    pub fn trace(&mut self, place: u64, bytes: &[u8]) {
        self.trace.update([self.now.as_nanos() as u64, place].map(u64::to_le_bytes).as_flattened());
        self.trace.update(bytes);
    }

    pub fn trace_hash(&self) -> u64 {
        self.trace.digest()
    }

    pub fn reach(&mut self, path: &'static str) {
        *self.reached.entry(path).or_default() += 1;
    }

    /// A node has stored or sent `what`, in this version.
    pub fn check_written(&mut self, what: &str, version: Option<Version>) {
        let outcome = self.checkers.versions.written(what, version);
        self.check(outcome);
    }

    /// Keeps the first thing that went wrong.
    pub fn check(&mut self, outcome: Result<(), Violation>) {
        if self.violation.is_none() {
            self.violation = outcome.err();
        }
    }
}
