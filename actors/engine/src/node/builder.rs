use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "nats")]
use keyweir_bus::nats::NatsOptions;
use keyweir_state::store::{self, Disk, MemoryDisk, Store};
use keyweir_state::{StoreError, StoreId};
use tempfile::TempDir;

use super::{InProcessCluster, Node, Threads};
use crate::runtime::environment::{Cluster, Environment, RealHost};
use crate::runtime::format_1::open_folder;
use crate::runtime::membership;
use crate::runtime::start::{Settings, start};
use crate::{Error, ErrorKind};

/// Heartbeats go six times in each time-out, and a disk's ordinary pauses must not look like death.
const LEAST_FAILURE_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Default)]
enum Storage {
    Folder(PathBuf),
    #[default]
    Temporary,
    Memory,
}

/// Sets up a [`Node`]. By default it runs alone, on every core, in a temporary folder.
#[derive(Clone, Debug, Default)]
#[must_use = "a builder does nothing until `open`"]
pub struct NodeBuilder {
    settings: Settings,
    storage: Storage,
    in_process: Option<InProcessCluster>,
    #[cfg(feature = "nats")]
    nats: Option<NatsOptions>,
}

impl NodeBuilder {
    /// Keeps state in `folder`, which is made if it doesn't exist. Jobs then resume after any crash.
    pub fn state(mut self, folder: impl Into<PathBuf>) -> Self {
        self.storage = Storage::Folder(folder.into());
        self
    }

    /// Keeps state in memory. In a cluster, a restarted node then gets it back from the other copies.
    pub fn in_memory(mut self) -> Self {
        self.storage = Storage::Memory;
        self
    }

    /// The node's name in its cluster. A job's files stay with the node of the name that was given the job.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.settings.name = name.into();
        self
    }

    /// How many threads parse and run the groups. It never changes a result.
    pub fn threads(mut self, threads: usize) -> Self {
        self.settings.threads = threads;
        self
    }

    /// About how much memory the groups' state may take before cold keys are left on disk alone: 512 MiB by default.
    pub fn memory_budget(mut self, bytes: usize) -> Self {
        self.settings.memory_budget = bytes;
        self
    }

    /// How long another node may be silent before its groups are taken over: 1.5 seconds by default. Give every node of
    /// a cluster the same.
    pub fn failure_timeout(mut self, timeout: Duration) -> Self {
        Arc::make_mut(&mut self.settings.tuning).failure_timeout = timeout;
        self
    }

    /// Moves groups to a new node only on [`Node::rebalance`]. Lost copies are still replaced, and nodes drained. Give
    /// every node of a cluster the same.
    pub fn manual_rebalancing(mut self) -> Self {
        self.settings.rebalances = false;
        self
    }

    /// Refuses a job if the state folder has one of another name, as suits a program that runs one job.
    #[doc(hidden)]
    pub fn single_job(mut self) -> Self {
        self.settings.is_single_job = true;
        self
    }

    /// The folder inside which the jobs of [`Node::submit_file`] may read and write. Without it they have no files.
    pub fn files(mut self, folder: impl Into<PathBuf>) -> Self {
        self.settings.files = Some(folder.into());
        self
    }

    /// Makes the node a member of a cluster. Each node's program submits the same pipeline.
    #[cfg(feature = "nats")]
    pub fn nats(mut self, server: impl Into<NatsOptions>) -> Self {
        self.nats = Some(server.into());
        self
    }

    /// Makes the node a member of a cluster within this process, in place of one over NATS.
    pub fn in_process(mut self, cluster: &InProcessCluster) -> Self {
        self.in_process = Some(cluster.clone());
        self
    }

    /// Starts the node, on threads of its own. A state folder stays as it is until a job is accepted.
    pub async fn open(mut self) -> Result<Node, Error> {
        let threads = Arc::new(self.prepare()?);
        let opening = threads.run(async move {
            let (store, folder) = match &self.storage {
                Storage::Folder(folder) if self.is_in_cluster() => (self.open_or_replace_store(folder)?, None),
                _ => self.open_store(true)?,
            };
            let cluster = match &self.in_process {
                Some(cluster) => Some(cluster.connect(store.id())),
                None => self.connect(store.id()).await?,
            };
            let supervisor = cluster.as_ref().map(|_| Threads::own(1)).transpose()?;
            let host = Arc::new(RealHost::new(tokio::runtime::Handle::current(), supervisor));
            let environment = Environment { host, seed: fastrand::u64(..), cluster, observer: None };
            let shared_folder = self.settings.folder.clone().filter(|_| environment.cluster.is_some());
            let started = start(self.settings, environment, store.clone()).await;
            // A large store isn't checked whole, so the next opening would not see this.
            if let (Err(_), Some(shared_folder), Some(cause)) = (&started, shared_folder, store.damage()) {
                _ = store::note_damage(&shared_folder, cause);
            }
            Ok((started?, folder))
        });
        let (core, folder) = opening.await?;
        Ok(Node::new(core, threads, folder))
    }

    /// Mends a cluster whose registry was lost, and returns how many of its keys this folder brought up to date.
    ///
    /// Stop every node, call this for each one's folder, and only then start any. A folder that is left out may have
    /// known of later changes, and what was committed after those is then lost.
    pub async fn restore_registry(mut self) -> Result<usize, Error> {
        let threads = self.prepare()?;
        let restoring = threads.run(async move {
            let (store, _) = self.open_store(false)?;
            let cluster = self.connect(store.id()).await?;
            let cluster =
                cluster.ok_or_else(|| Error::invalid("restoring a registry needs the cluster's NATS server"))?;
            membership::restore(&self.settings, &store, &*cluster.registry).await
        });
        restoring.await
    }

    fn prepare(&mut self) -> Result<Threads, Error> {
        let Settings { name, threads, tuning, place, folder, .. } = &mut self.settings;
        if !(1..=1024).contains(threads) {
            return Err(Error::invalid(format!("threads is {threads}, and must be from 1 to 1024")));
        }
        if name.is_empty() || name.len() > 100 || name.contains(char::is_control) {
            return Err(Error::invalid(format!(
                "the node's name {name:?} must have 1 to 100 bytes, and no control characters"
            )));
        }
        if !(LEAST_FAILURE_TIMEOUT..=Duration::from_hours(1)).contains(&tuning.failure_timeout) {
            return Err(Error::invalid(format!(
                "the failure time-out is {:?}, and must be from 100ms to 1h",
                tuning.failure_timeout
            )));
        }
        // The usual read-ahead is for two threads. Past 16, a disk can't keep more of them busy.
        Arc::make_mut(tuning).read_ahead_bytes *= (*threads).clamp(2, 16) / 2;
        *folder = if let Storage::Folder(folder) = &self.storage { Some(folder.clone()) } else { None };
        *place = match &self.storage {
            Storage::Folder(folder) => format!("the state folder `{}`", folder.display()),
            Storage::Temporary => format!("the temporary state folder in `{}`", std::env::temp_dir().display()),
            Storage::Memory => "the state in memory".to_owned(),
        };
        Threads::own(*threads)
    }

    fn open_store(&self, may_create: bool) -> Result<(Arc<Store>, Option<TempDir>), Error> {
        if matches!(&self.storage, Storage::Folder(folder) if !may_create && !folder.exists()) {
            return Err(Error::new(ErrorKind::State, format!("{} doesn't exist", self.settings.place)));
        }
        let id = StoreId(fastrand::u64(1..));
        let open = || -> Result<_, StoreError> {
            let (disk, folder): (Arc<dyn Disk>, _) = match &self.storage {
                Storage::Folder(folder) => (open_folder(folder, id, true)?, None),
                Storage::Temporary => {
                    let folder = TempDir::with_prefix("keyweir-")?;
                    (open_folder(folder.path(), id, false)?, Some(folder))
                }
                Storage::Memory => {
                    let disk = Arc::new(MemoryDisk::default());
                    Store::format(disk.clone(), id)?;
                    (disk, None)
                }
            };
            Ok((Arc::new(Store::open(disk)?), folder))
        };
        open().map_err(|error| self.settings.store_error(&error))
    }

    /// A store that is damaged is set aside. The node is then a new, empty copy, which the others seed.
    fn open_or_replace_store(&self, folder: &Path) -> Result<Arc<Store>, Error> {
        let disk = || open_folder(folder, StoreId(fastrand::u64(1..)), true);
        let open = || {
            let damage = match (disk()?, store::noted_damage(folder)) {
                (_, Some(cause)) => cause,
                (disk, None) => match Store::open(disk) {
                    Err(StoreError::Damaged(cause)) => cause,
                    other => return other,
                },
            };
            let Some(kept) = store::set_aside(folder)? else {
                return Err(StoreError::Damaged(format!(
                    "{damage}, as three stores before it were, so check the disk"
                )));
            };
            let (place, kept) = (&self.settings.place, kept.display());
            tracing::warn!(
                "{place} is damaged ({damage}), and is repaired from the other copies, if its groups have any; the old store is `{kept}`"
            );
            Store::open(disk()?)
        };
        open().map(Arc::new).map_err(|error| self.settings.store_error(&error))
    }

    fn is_in_cluster(&self) -> bool {
        #[cfg(feature = "nats")]
        if self.nats.is_some() {
            return true;
        }
        self.in_process.is_some()
    }

    #[cfg(feature = "nats")]
    async fn connect(&self, me: StoreId) -> Result<Option<Cluster>, Error> {
        let Some(options) = &self.nats else { return Ok(None) };
        let (bus, registry) = keyweir_bus::nats::connect(options, me).await.map_err(|error| match error {
            keyweir_bus::nats::NatsError::Setting(message) => Error::invalid(message),
            error => Error::unavailable(error),
        })?;
        Ok(Some(Cluster { bus, registry }))
    }

    #[cfg(not(feature = "nats"))]
    async fn connect(&self, _: StoreId) -> Result<Option<Cluster>, Error> {
        Ok(None)
    }
}
