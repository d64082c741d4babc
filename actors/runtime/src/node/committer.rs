use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use keyweir_state::StoreError;
use keyweir_state::store::{Store, Write};
use keyweir_state::sync::CommitQueue;
use tokio::sync::oneshot;

use crate::environment::{Host, Work};
use crate::sync::lock;

/// About as long as a replica takes to store an entry and answer.
const LONGEST_PUTTING_OFF: Duration = Duration::from_millis(1);

type Done = Box<dyn FnOnce(&Result<(), StoreError>) + Send>;

/// The node's one writer. It commits whatever all the groups have asked for in one transaction, and what they ask for
/// meanwhile in the next, so commits grow under load and stop when there is none.
pub struct Committer {
    store: Arc<Store>,
    host: Arc<dyn Host>,
    queue: CommitQueue<(Vec<Write>, Done)>,
    /// Whether the queue has writes, and whoever clears this must start on them.
    is_put_off: AtomicBool,
    latency: metrics::Histogram,
    /// Since when it has been waiting for the disk, if it is.
    busy_since: Mutex<Option<Duration>>,
}

impl Committer {
    pub fn new(store: Arc<Store>, host: Arc<dyn Host>) -> Arc<Self> {
        let latency = metrics::histogram!("keyweir_commit_seconds");
        Arc::new(Self {
            store,
            host,
            queue: CommitQueue::default(),
            is_put_off: false.into(),
            latency,
            busy_since: Mutex::default(),
        })
    }

    /// Calls `done` once `writes`, and all that were submitted before, are durable.
    pub fn submit(self: &Arc<Self>, writes: Vec<Write>, done: impl FnOnce(&Result<(), StoreError>) + Send + 'static) {
        if self.queue.push((writes, Box::new(done))) || self.is_put_off.swap(false, SeqCst) {
            // A chunk reaches many groups at once. The first would get a commit to itself, and hold up the rest.
            self.host.blocking_after_actors(self.clone().commits());
        }
    }

    /// As [`Committer::submit`], for writes that others will soon follow. They wait a moment, to share a commit with those.
    pub fn submit_with_next(
        self: &Arc<Self>,
        writes: Vec<Write>,
        done: impl FnOnce(&Result<(), StoreError>) + Send + 'static,
    ) {
        if self.queue.push((writes, Box::new(done))) {
            self.is_put_off.store(true, SeqCst);
            let committer = self.clone();
            let start = move || {
                if committer.is_put_off.swap(false, SeqCst) {
                    committer.host.clone().blocking(committer.commits());
                }
            };
            self.host.punctually_at(self.host.now() + LONGEST_PUTTING_OFF, Box::new(start));
        }
    }

    /// As [`Committer::submit`], and waits.
    pub async fn commit(self: &Arc<Self>, writes: Vec<Write>) -> Result<(), StoreError> {
        let (done, outcome) = oneshot::channel();
        self.submit(writes, move |outcome| drop(done.send(outcome.clone())));
        outcome.await.unwrap_or(Err(StoreError::Closed))
    }

    /// How long the commit in hand has taken so far.
    pub fn busy_for(&self) -> Duration {
        lock(&self.busy_since).map_or(Duration::ZERO, |since| self.host.now().saturating_sub(since))
    }

    /// Commits until nothing waits.
    fn commits(self: Arc<Self>) -> Work {
        *lock(&self.busy_since) = Some(self.host.now());
        Box::new(move || {
            while self.commit_waiting() {
                if !self.host.may_block_for_long() {
                    return self.host.clone().blocking(self.commits());
                }
            }
        })
    }

    /// Says whether anything waited.
    fn commit_waiting(&self) -> bool {
        let started = self.host.now();
        let batch = {
            let (mut busy_since, batch) = (lock(&self.busy_since), self.queue.take());
            *busy_since = batch.is_some().then_some(started);
            batch
        };
        let Some(batch) = batch else { return false };
        let (writes, waiting): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let outcome = self.store.commit(&writes.into_iter().flatten().collect::<Vec<_>>());
        self.latency.record(self.host.now() - started);
        waiting.into_iter().for_each(|done| done(&outcome));
        true
    }
}
