//! Which of a lead's calls into its connector are under way, so that a server that has gone quiet can be named.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::environment::Host;
use crate::sync::lock;

/// A reader may wait about a second for records, and a large write may take a few.
const SLOW: Duration = Duration::from_secs(5);

/// The rank of the split whose reader makes a call, or `None` for the source or the sink itself.
type Caller = Option<u32>;

/// When each call began. It sets no timer: whoever wants to know looks.
pub(super) struct Calls {
    host: Arc<dyn Host>,
    started: Mutex<BTreeMap<Caller, Duration>>,
}

impl Calls {
    pub fn new(host: Arc<dyn Host>) -> Arc<Self> {
        Arc::new(Self { host, started: Mutex::default() })
    }

    pub async fn make<T>(&self, caller: Caller, call: impl Future<Output = T>) -> T {
        lock(&self.started).insert(caller, self.host.now());
        let outcome = call.await;
        lock(&self.started).remove(&caller);
        outcome
    }

    /// The callers that have waited too long, and for how long.
    pub fn slow(&self) -> Vec<(Caller, Duration)> {
        let (started, now) = (lock(&self.started), self.host.now());
        let waits = started.iter().map(|(caller, since)| (*caller, now.saturating_sub(*since)));
        waits.filter(|(_, wait)| *wait >= SLOW).collect()
    }
}
