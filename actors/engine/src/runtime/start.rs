use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, OnceLock, RwLock};

use keyweir_bus::LocalHub;
use keyweir_protocol::Tuning;
use keyweir_state::StoreError;
use keyweir_state::store::Store;
use ractor::Actor;
use tokio::sync::Notify;

use super::committer::Committer;
use super::environment::{Cluster, Environment};
use super::membership::{check_was_never_alone, own_registry};
use super::network::{Network, unbundle};
use super::registry::{self, Gate};
use super::supervisor::{Supervisor, ToSupervisor};
use super::{Core, lock};
use crate::{Error, ErrorKind, Permissions};

/// How a node is set up.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Its name.
    pub name: String,
    /// What messages call its store.
    pub place: String,
    /// Its state folder, unless that is temporary.
    pub folder: Option<PathBuf>,
    /// How many threads do its work.
    pub threads: usize,
    /// The memory that its groups' state may take.
    pub memory_budget: usize,
    /// Whether groups move to even out the load without being asked.
    pub rebalances: bool,
    /// Whether its store is for one job alone.
    pub is_single_job: bool,
    /// The folder that job files may read and write in.
    pub files: Option<PathBuf>,
    /// What job files may do with its secrets.
    pub permissions: Permissions,
    /// Sizes and times.
    pub tuning: Arc<Tuning>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: "local".to_owned(),
            place: "the store".to_owned(),
            folder: None,
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            memory_budget: 512 << 20,
            rebalances: true,
            is_single_job: false,
            files: None,
            permissions: Permissions::default(),
            tuning: Arc::default(),
        }
    }
}

impl Settings {
    pub(crate) fn store_error(&self, error: &StoreError) -> Error {
        if *error == StoreError::Closed {
            Error::stopped()
        } else {
            Error::new(ErrorKind::State, format!("{} {error}", self.place))
        }
    }
}

/// Starts a node on the current tokio runtime, and returns once it knows all that the registry held. If that must first
/// be checked with the other nodes, it knows only the jobs that its store does.
pub(crate) async fn start(settings: Settings, environment: Environment, store: Arc<Store>) -> Result<Arc<Core>, Error> {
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
    let core = Arc::new_cyclic(|myself| Core {
        myself: myself.clone(),
        settings,
        host,
        observer,
        store,
        committer,
        registry,
        gate: Mutex::new(gate),
        roll_call: Mutex::default(),
        is_alone,
        network: Network::new(bus),
        copies: AtomicUsize::new(0),
        is_stopping: false.into(),
        random: Mutex::new(fastrand::Rng::with_seed(seed)),
        view: Mutex::default(),
        view_changed: Notify::new(),
        jobs: RwLock::default(),
        supervisor: OnceLock::new(),
        asked: Mutex::default(),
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
        if let Err(cause) = unbundle(&bundle, |packet| core.receive(packet)) {
            metrics::counter!("keyweir_refused_messages_total").increment(1);
            has_warned.call_once(|| tracing::warn!("a message was refused, since {cause}"));
        }
    }));
    core.tell(ToSupervisor::Tick);
    let flusher = core.clone();
    tokio::spawn(async move { flusher.network.flush_forever().await });
    tokio::spawn(registry::follow(core.clone()));
    Ok(core)
}
