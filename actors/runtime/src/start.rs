use std::sync::{Arc, Mutex, OnceLock, RwLock};

use keyweir_bus::LocalHub;
use keyweir_protocol::bugs::Bug;
use keyweir_state::StoreError;
use keyweir_state::store::Store;
use ractor::Actor;
use tokio::sync::Notify;

use crate::environment::{Cluster, Environment};
use crate::network::{Network, unbundle};
use crate::node::committer::Committer;
use crate::node::membership::{check_was_never_alone, own_registry};
use crate::node::memory::Memory;
use crate::node::registry::Gate;
use crate::node::{Compiler, Core, ToSupervisor, registry};
use crate::settings::NodeSettings;
use crate::supervisor::Supervisor;
use crate::sync::lock;
use crate::{Error, ErrorKind};

/// Starts a node on the current tokio runtime, and returns once it knows all that the registry held. If that must first
/// be checked with the other nodes, it knows only the jobs that its store does.
pub async fn start(
    settings: NodeSettings,
    environment: Environment,
    store: Arc<Store>,
    compiler: Arc<dyn Compiler>,
) -> Result<Arc<Core>, Error> {
    let Environment { host, seed, cluster, observer } = environment;
    let committer = Committer::new(store.clone(), host.clone());
    let is_alone = cluster.is_none();
    let Cluster { bus, registry } = match cluster {
        Some(cluster) => check_was_never_alone(&settings, &store).map(|()| cluster)?,
        None => {
            let registry = Arc::new(own_registry(&settings, &store, committer.clone())?);
            Cluster { bus: Arc::new(LocalHub::default().bus(store.id())), registry }
        }
    };
    let gate = Gate::load(&store).map_err(|error| settings.store_error(&error))?;
    let codec = store.codec().clone();
    // A node that runs alone has no others to wait for, and its program may have no way to ask for an upgrade.
    if is_alone || Bug::WriteNewestVersion.is_planted() {
        codec.follow(codec.speaks().newest).map_err(|error| settings.store_error(&error))?;
    }
    let core = Arc::new_cyclic(|myself| Core {
        myself: myself.clone(),
        memory: Memory::new(settings.memory_budget, settings.tuning.edge_bytes),
        settings,
        host,
        observer,
        compiler,
        store,
        committer,
        registry,
        gate: Mutex::new(gate),
        roll_call: Mutex::default(),
        is_alone,
        network: Network::new(bus, codec.clone()),
        snapshot_turn: Arc::default(),
        is_stopping: false.into(),
        random: Mutex::new(fastrand::Rng::with_seed(seed)),
        view: Mutex::default(),
        view_changed: Notify::new(),
        jobs: RwLock::default(),
        supervisor: OnceLock::new(),
        asked: Mutex::default(),
        pins: Mutex::default(),
        lent_readers: Mutex::default(),
        runtime: tokio::runtime::Handle::current(),
    });
    registry::join(&core).await?;
    let known = lock(&core.gate).known();
    let spawning = Actor::spawn(None, Supervisor, (core.clone(), known));
    let spawned = match core.host.supervisor_runtime() {
        Some(runtime) => runtime.spawn(spawning).await.map_err(|_| Error::stopped())?,
        None => spawning.await,
    };
    spawned.map_err(|error| Error::new(ErrorKind::Failed, format!("the node could not start: {error}")))?;
    core.until(|_| Some(())).await?;

    let (listener, has_warned) = (Arc::downgrade(&core), std::sync::Once::new());
    core.network.bus().listen(Box::new(move |bundle| {
        let Some(core) = listener.upgrade() else { return };
        if let Err(cause) = unbundle(&codec, &bundle, |packet| core.receive(packet)) {
            metrics::counter!("keyweir_refused_messages_total").increment(1);
            has_warned.call_once(|| match cause {
                StoreError::Damaged(_) => tracing::warn!("a message was refused, since it is malformed"),
                unspoken => tracing::warn!("a message was refused, since it {unspoken}"),
            });
        }
    }));
    core.tell(ToSupervisor::Tick);
    let flusher = core.clone();
    tokio::spawn(async move { flusher.network.flush_forever().await });
    tokio::spawn(registry::follow(core.clone()));
    Ok(core)
}
