use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "nats")]
use keyweir_bus::nats::NatsOptions;
use keyweir_runtime::environment::{Cluster, Environment, RealHost};
use keyweir_runtime::{NodeSettings, Threads, open_folder, repair, start};
use keyweir_state::store::{self, Disk, MemoryDisk, Store};
use keyweir_state::{StoreError, StoreId};
use tempfile::TempDir;

use super::{InProcessCluster, Node};
use crate::compiler::FileCompiler;
use crate::handle::Handle;
use crate::{Error, Permissions};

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
    pub(crate) settings: NodeSettings,
    compiler: FileCompiler,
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

    /// About how much memory the jobs' state may take, with what is being read and written: 700 MiB by default. Past that,
    /// cold keys are left on disk alone.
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
    pub fn single_job(mut self) -> Self {
        self.settings.is_single_job = true;
        self
    }

    /// Has the node open no source and no sink, so that its jobs stand still. It serves to [import](Node::import) a job into
    /// a state folder, or to try a [change](Node::update) out. Paths start from [`NodeBuilder::files`], or else from the
    /// working folder, and no secret is needed.
    pub fn offline(mut self) -> Self {
        (self.settings.is_offline, self.compiler.is_offline) = (true, true);
        self
    }

    /// The folder inside which the jobs of [`Node::submit_file`] may read and write. Without it they have no files.
    pub fn files(mut self, folder: impl Into<PathBuf>) -> Self {
        self.compiler.files = Some(folder.into());
        self
    }

    /// What the jobs of [`Node::submit_file`] may do with this machine's secrets. Without it they get none.
    pub fn permissions(mut self, permissions: Permissions) -> Self {
        self.compiler.permissions = permissions;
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
    ///
    /// A member of a cluster waits here for as long as NATS can't be reached.
    pub async fn open(mut self) -> Result<Node, Error> {
        let threads = Arc::new(self.prepare()?);
        let compiler = Arc::new(self.compiler.clone());
        let given = compiler.clone();
        let opening = threads.run(async move {
            let (store, folder) = match &self.storage {
                Storage::Folder(folder) if self.is_in_cluster() => (self.open_or_replace_store(folder).await?, None),
                _ => self.open_store()?,
            };
            let cluster = self.connect(store.id()).await?;
            let host = Arc::new(RealHost::new(self.settings.threads, cluster.is_some())?);
            let environment = Environment { host, seed: fastrand::u64(..), cluster, observer: None };
            let shared_folder = self.settings.folder.clone().filter(|_| environment.cluster.is_some());
            let started = start(self.settings, environment, store.clone(), given).await;
            // A large store isn't checked whole, so the next opening would not see this.
            if let (Err(_), Some(shared_folder), Some(cause)) = (&started, shared_folder, store.damage()) {
                _ = store::note_damage(&shared_folder, cause);
            }
            Ok((started?, folder))
        });
        let (core, folder) = opening.await?;
        Ok(Node(Handle::new(core, threads, compiler, folder)))
    }

    fn prepare(&mut self) -> Result<Threads, Error> {
        let NodeSettings { name, threads, tuning, place, folder, memory_budget, .. } = &mut self.settings;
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
        // A node that is given little memory keeps less input and fewer results under way too.
        let (tuning, under_way) = (Arc::make_mut(tuning), (*memory_budget / 10).max(8 << 20));
        let read_ahead = tuning.read_ahead_bytes.min(under_way);
        tuning.read_ahead_bytes = read_ahead * ((*threads).clamp(2, 16) / 2);
        tuning.stage_outbox_bytes = tuning.stage_outbox_bytes.min(under_way / 3);
        // Keyed state gets what is left by that input, the store's cache, and the snapshots that are being written.
        let others = read_ahead + store::CACHE_BYTES + *memory_budget / 6;
        *memory_budget -= others.min(*memory_budget / 2);
        *folder = if let Storage::Folder(folder) = &self.storage { Some(folder.clone()) } else { None };
        *place = match &self.storage {
            Storage::Folder(folder) => format!("the state folder `{}`", folder.display()),
            Storage::Temporary => format!("the temporary state folder in `{}`", std::env::temp_dir().display()),
            Storage::Memory => "the state in memory".to_owned(),
        };
        Threads::own(*threads)
    }

    fn open_store(&self) -> Result<(Arc<Store>, Option<TempDir>), Error> {
        let (id, speaks) = (StoreId(fastrand::u64(1..)), self.settings.versions);
        let open = || -> Result<_, StoreError> {
            let (disk, folder): (Arc<dyn Disk>, _) = match &self.storage {
                Storage::Folder(folder) => (open_folder(folder, id, true, speaks)?, None),
                Storage::Temporary => {
                    let folder = TempDir::with_prefix("keyweir-")?;
                    (open_folder(folder.path(), id, false, speaks)?, Some(folder))
                }
                Storage::Memory => {
                    let disk = Arc::new(MemoryDisk::default());
                    Store::format(disk.clone(), id, speaks)?;
                    (disk, None)
                }
            };
            Ok((Arc::new(Store::open(disk, speaks)?), folder))
        };
        open().map_err(|error| self.settings.store_error(&error))
    }

    /// In place of a damaged store the node gets a new, empty one, which the others seed.
    async fn open_or_replace_store(&self, folder: &Path) -> Result<Arc<Store>, Error> {
        let (new_id, failed) = (StoreId(fastrand::u64(1..)), |error| self.settings.store_error(&error));
        let speaks = self.settings.versions;
        let disk = || open_folder(folder, new_id, true, speaks);
        let open = |disk| {
            store::noted_damage(folder)
                .map_or_else(|| Store::open(disk, speaks), |cause| Err(StoreError::Damaged(cause)))
        };
        let damage = match disk().and_then(open) {
            Err(StoreError::Damaged(cause)) => cause,
            other => return other.map(Arc::new).map_err(failed),
        };
        let cluster = self.connect(new_id).await?.expect("the node is in a cluster");
        repair::set_aside(&self.settings, folder, &damage, cluster).await?;
        disk().and_then(|disk| Store::open(disk, speaks)).map(Arc::new).map_err(failed)
    }

    fn is_in_cluster(&self) -> bool {
        #[cfg(feature = "nats")]
        if self.nats.is_some() {
            return true;
        }
        self.in_process.is_some()
    }

    /// `None` for a node that runs alone.
    async fn connect(&self, me: StoreId) -> Result<Option<Cluster>, Error> {
        #[cfg(feature = "nats")]
        if let (Some(options), None) = (&self.nats, &self.in_process) {
            return connect_to_nats(options, me).await.map(Some);
        }
        Ok(self.in_process.as_ref().map(|cluster| cluster.connect(me)))
    }
}

/// Waits for as long as NATS takes to be ready. After a power cut, a node may well be up first.
#[cfg(feature = "nats")]
async fn connect_to_nats(options: &NatsOptions, me: StoreId) -> Result<Cluster, Error> {
    const RETRY_INTERVAL: Duration = Duration::from_millis(250);
    let mut last_error = None;
    loop {
        match keyweir_bus::nats::connect(options, me).await {
            Ok((bus, registry)) => return Ok(Cluster { bus, registry }),
            Err(keyweir_bus::nats::NatsError::Setting(message)) => return Err(Error::invalid(message)),
            Err(error) if !error.may_pass() => return Err(Error::unavailable(error)),
            Err(error) if last_error.as_ref() == Some(&error) => {}
            Err(error) => {
                tracing::warn!("waiting for NATS: {error}");
                last_error = Some(error);
            }
        }
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
}
