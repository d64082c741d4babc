use std::sync::Arc;
use std::sync::mpsc::sync_channel;

use bytes::Bytes;
use keyweir_bus::{Bus, LocalBus, LocalHub, LocalRegistry, Receiver};
use keyweir_runtime::environment::Cluster;
use keyweir_state::StoreId;

/// How many bundles may wait for a node. Credit keeps them far fewer, and the protocol resends any that are dropped.
const WAITING_BUNDLES: usize = 4096;

/// Joins nodes of one process into a cluster with no server, for tests and demonstrations.
///
/// Its registry is in memory, and nodes that open their folders in a new one restore it once all are there.
///
/// ```
/// use keyweir::{InProcessCluster, Node};
///
/// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
/// let cluster = InProcessCluster::new();
/// let first = Node::builder().name("first").in_process(&cluster).open().await?;
/// let second = Node::builder().name("second").in_process(&cluster).open().await?;
/// while first.cluster().nodes.len() < 2 {
///     tokio::time::sleep(std::time::Duration::from_millis(10)).await;
/// }
/// assert_eq!(first.cluster().nodes[1].name, second.name());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct InProcessCluster {
    hub: LocalHub,
    registry: Arc<LocalRegistry>,
}

impl InProcessCluster {
    /// A cluster with no nodes and no jobs.
    pub fn new() -> Self {
        let identity = format!("in process {:x}", fastrand::u64(..));
        Self { hub: LocalHub::default(), registry: Arc::new(LocalRegistry::new(&identity, Vec::new(), None)) }
    }

    pub(super) fn connect(&self, me: StoreId) -> Cluster {
        Cluster { bus: Arc::new(QueuedBus(self.hub.bus(me))), registry: self.registry.clone() }
    }
}

impl Default for InProcessCluster {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for InProcessCluster {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("InProcessCluster")
    }
}

/// Receives on a thread of its own. A node sends under a lock that it may also take as it receives, so two that called
/// straight into each other could deadlock.
struct QueuedBus(LocalBus);

impl Bus for QueuedBus {
    fn listen(&self, receiver: Receiver) {
        let (queue, queued) = sync_channel(WAITING_BUNDLES);
        // It ends when the store's next node listens, or the cluster is dropped.
        std::thread::spawn(move || queued.into_iter().for_each(receiver));
        self.0.listen(Box::new(move |message| drop(queue.try_send(message))));
    }

    fn send(&self, to: StoreId, message: Bytes) {
        self.0.send(to, message);
    }

    fn broadcast(&self, message: Bytes) {
        self.0.broadcast(message);
    }
}
