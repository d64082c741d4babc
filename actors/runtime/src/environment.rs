//! The seams between a node and the world. The simulator replaces these, and nothing else.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use keyweir_bus::{Bus, Registry};
use keyweir_protocol::replication::Event;
use keyweir_state::{GroupId, Timestamp};
use tokio::runtime::{EnterGuard, Handle};

use crate::Error;
use crate::sync::lock;
use crate::threads::Threads;

/// Something to do later, or elsewhere.
pub type Work = Box<dyn FnOnce() + Send>;

/// A node's time and threads.
pub trait Host: Send + Sync + 'static {
    /// The time since the node started. It never goes back.
    fn now(&self) -> Duration;
    /// The time of day, which may jump, and may differ between nodes.
    fn clock(&self) -> Timestamp;
    /// The processor time that the calling thread has had.
    fn thread_time(&self) -> Duration {
        Duration::ZERO
    }

    /// Does `work`, which must be brief, once [`Host::now`] has reached `at`.
    fn at(&self, at: Duration, work: Work);
    /// Does `work`, which may block, off the actors' threads.
    fn blocking(&self, work: Work);
    /// Whether such work has a thread to itself, so that it can go on to more without the cost of waking another.
    fn may_block_for_long(&self) -> bool {
        false
    }

    /// As [`Host::blocking`], but the actors that are ready to run may go first, unless they take long.
    fn blocking_after_actors(&self, work: Work) {
        self.blocking(work);
    }
    /// As [`Host::at`], however busy the actors are, and to well within a millisecond.
    fn punctually_at(&self, at: Duration, work: Work) {
        self.at(at, work);
    }
    /// Where the supervisor runs, if not among the other actors. There its heartbeats would wait for every busy group,
    /// and a node that is only overloaded would be taken for dead.
    fn supervisor_runtime(&self) -> Option<Handle> {
        None
    }
    /// Where large chunks are parsed, if not among the actors, whose messages would wait for each.
    fn parser_runtime(&self) -> Option<Handle> {
        None
    }
    /// While the guard lives, what the supervisor spawns runs among the other actors.
    fn spawn_among_actors(&self) -> Option<EnterGuard<'_>> {
        None
    }
}

/// A queue that must stay bounded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Queue {
    /// The batches that a group holds while its outbox is full, or that a writer has yet to merge.
    Intake,
    /// A group's results that are not yet acknowledged.
    Outbox,
    /// The parcels that a source has made of what it read ahead.
    ReadAhead,
}

/// Watches a node's groups, and changes nothing.
pub trait Observer: Send + Sync + 'static {
    /// Something happened to a copy, whose log then ended at `last_index`, and which had promised `epoch`.
    fn event(&self, group: GroupId, event: Event, last_index: u64, epoch: u64);
    /// A copy's log is durable up to `index`.
    fn stored(&self, group: GroupId, index: u64);
    /// A copy applied an entry, as the primary of this epoch or as a replica.
    fn applied(&self, group: GroupId, index: u64, entry: &[u8], digest: u64, epoch: Option<u64>);
    /// A queue that is fed by this many producers holds this many bytes.
    fn queued(&self, group: GroupId, queue: Queue, producers: usize, bytes: usize);
    /// The node has read a chunk for a source whose primary is elsewhere.
    fn read_for_primary(&self);
    /// A copy's actor failed, and will be restarted.
    fn failed(&self, group: GroupId, cause: &str);
}

/// The other nodes.
#[derive(Clone)]
pub struct Cluster {
    /// Messages.
    pub bus: Arc<dyn Bus>,
    /// The registry.
    pub registry: Arc<dyn Registry>,
}

/// Everything that a node gets from outside, apart from its disk.
pub struct Environment {
    /// Time and threads.
    pub host: Arc<dyn Host>,
    /// The source of all its randomness.
    pub seed: u64,
    /// `None` for a node that runs alone.
    pub cluster: Option<Cluster>,
    /// Who watches.
    pub observer: Option<Arc<dyn Observer>>,
}

const LONGEST_GIVING_WAY: Duration = Duration::from_millis(2);

/// The real clock, and tokio's threads.
pub struct RealHost {
    start: Instant,
    runtime: Handle,
    /// A node that runs alone has no heartbeats, and needs none.
    supervisor: Option<Threads>,
    /// A node that is given one thread parses on that too.
    parsers: Option<Threads>,
}

impl RealHost {
    /// The host of a node whose actors have the current runtime, with this many `threads`.
    pub fn new(threads: usize, is_in_cluster: bool) -> Result<Self, Error> {
        let supervisor = is_in_cluster.then(|| Threads::own(1)).transpose()?;
        let parsers = (threads > 1).then(|| Threads::own(threads)).transpose()?;
        Ok(Self { start: Instant::now(), runtime: Handle::current(), supervisor, parsers })
    }
}

impl Host for RealHost {
    fn now(&self) -> Duration {
        self.start.elapsed()
    }

    fn clock(&self) -> Timestamp {
        SystemTime::now().into()
    }

    fn thread_time(&self) -> Duration {
        rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().unwrap_or_default()
    }

    fn at(&self, at: Duration, work: Work) {
        let deadline = self.start + at;
        self.runtime.spawn(async move {
            tokio::time::sleep_until(deadline.into()).await;
            work();
        });
    }

    fn blocking(&self, work: Work) {
        self.runtime.spawn_blocking(work);
    }

    fn may_block_for_long(&self) -> bool {
        true
    }

    fn blocking_after_actors(&self, work: Work) {
        let (work, runtime) = (Arc::new(Mutex::new(Some(work))), self.runtime.clone());
        let start = move || drop(lock(&work).take().map(|work| runtime.spawn_blocking(work)));
        // A task that yields stays with its thread, which a job's own code may hold for any time.
        self.at(self.now() + LONGEST_GIVING_WAY, Box::new(start.clone()));
        self.runtime.spawn(async move {
            tokio::task::yield_now().await;
            start();
        });
    }

    fn punctually_at(&self, at: Duration, work: Work) {
        // Tokio's own timers are up to two milliseconds late.
        let delay = futures_timer::Delay::new(at.saturating_sub(self.now()));
        self.supervisor_runtime().as_ref().unwrap_or(&self.runtime).spawn(async move {
            delay.await;
            work();
        });
    }

    fn supervisor_runtime(&self) -> Option<Handle> {
        self.supervisor.as_ref().map(Threads::handle)
    }

    fn parser_runtime(&self) -> Option<Handle> {
        self.parsers.as_ref().map(Threads::handle)
    }

    fn spawn_among_actors(&self) -> Option<EnterGuard<'_>> {
        Some(self.runtime.enter())
    }
}
