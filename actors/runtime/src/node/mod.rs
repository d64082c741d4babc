//! What all of a node's actors and handles share.

pub mod committer;
pub mod decoding;
pub mod health;
mod lent_readers;
pub mod membership;
pub mod memory;
mod pins;
pub mod registry;
pub mod running_job;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, RwLock, Weak};
use std::time::Duration;

use keyweir_bus::{Registry, RegistryChange};
use keyweir_plan::Plan;
use keyweir_protocol::detector::NodeInfo;
use keyweir_state::store::{self, Store, Write};
use keyweir_state::{GroupId, JobId, StoreError, StoreId};
use ractor::ActorRef;
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};

use self::committer::Committer;
use self::lent_readers::LentReaders;
pub use self::pins::{Pins, image_of};
use self::registry::{Gate, RollCallQueue, SetOutcome};
use self::running_job::RunningJob;
use crate::dataflow::Dataflow;
use crate::environment::{Host, Observer};
use crate::messages::{Answer, Packet, Request, ToGroup};
use crate::network::Network;
use crate::records::{JobRecord, JobState, RegistryKey, View, decode_record};
use crate::settings::NodeSettings;
use crate::sync::lock;
use crate::{Error, ErrorKind};

/// How long an operator's request is tried before it is given up: longer than a failover.
pub const PATIENCE: Duration = Duration::from_secs(8);

/// Makes what runs of a stored job. The runtime knows no operator or connector by name.
pub trait Compiler: Send + Sync {
    /// The dataflow of its plan, with connectors that its stored state can go on with.
    fn compile(&self, core: &Arc<Core>, job: &JobRecord) -> Result<Dataflow, Error>;

    /// The dataflow of a plan whose connectors will not be opened.
    fn compile_detached(&self, plan: &Plan) -> Result<Dataflow, Error>;
}

pub enum ToSupervisor {
    Changes(Vec<RegistryChange>),
    /// All that the registry holds, now that it is trusted again.
    Trusted(Vec<RegistryChange>),
    Heartbeat(StoreId, NodeInfo, Duration),
    /// The bus has said that the node with this store is not connected.
    Absent(StoreId),
    Tick,
    /// Runs a job whose record is in the view.
    Attach(Box<RunningJob>),
    /// A failed copy's back-off has ended.
    Restart(GroupId),
    /// A job's placement was tried in the registry.
    Planned(JobId),
    /// A step of a job's change has been tried.
    Advanced(JobId),
    /// A job's backups have been seen to, and need not be again before this time.
    BackedUp(JobId, Duration),
    /// Evens out every job once.
    Rebalance,
    Drain,
    Halt,
}

/// One node at work.
pub struct Core {
    pub(crate) myself: Weak<Self>,
    pub settings: NodeSettings,
    pub host: Arc<dyn Host>,
    pub observer: Option<Arc<dyn Observer>>,
    pub compiler: Arc<dyn Compiler>,
    pub store: Arc<Store>,
    pub committer: Arc<Committer>,
    /// Only [`registry`] uses this. All else goes through the gate.
    pub registry: Arc<dyn Registry>,
    pub gate: Mutex<Gate>,
    pub roll_call: Mutex<RollCallQueue>,
    pub is_alone: bool,
    pub network: Network,
    pub memory: Arc<memory::Memory>,
    /// Held by the copy whose large snapshot is under way.
    pub snapshot_turn: Arc<tokio::sync::Mutex<()>>,
    /// Set as it stops, so that no sink starts another write.
    pub is_stopping: AtomicBool,
    pub(crate) random: Mutex<fastrand::Rng>,
    pub(crate) view: Mutex<View>,
    pub(crate) view_changed: Notify,
    pub(crate) jobs: RwLock<BTreeMap<JobId, Arc<RunningJob>>>,
    pub(crate) supervisor: OnceLock<ActorRef<ToSupervisor>>,
    pub(crate) asked: Mutex<BTreeMap<u64, oneshot::Sender<Answer>>>,
    pub(crate) pins: Mutex<Pins>,
    pub(crate) lent_readers: Mutex<LentReaders>,
    /// Where its actors run. Packets arrive on other threads.
    pub(crate) runtime: Handle,
}

impl Core {
    pub fn me(&self) -> StoreId {
        self.store.id()
    }

    pub fn random(&self) -> u64 {
        lock(&self.random).u64(1..)
    }

    pub fn view(&self) -> MutexGuard<'_, View> {
        lock(&self.view)
    }

    pub fn job(&self, id: JobId) -> Option<Arc<RunningJob>> {
        self.jobs.read().unwrap_or_else(PoisonError::into_inner).get(&id).cloned()
    }

    pub fn tell(&self, message: ToSupervisor) {
        if let Some(supervisor) = self.supervisor.get() {
            // It is gone only once the node has halted, which whoever waits will see.
            let _ = supervisor.cast(message);
        }
    }

    /// What `work` gives, which may block.
    pub async fn blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
        let (done, outcome) = oneshot::channel();
        self.host.blocking(Box::new(move || drop(done.send(work()))));
        outcome.await.map_err(|_| Error::stopped())
    }

    pub async fn sleep(&self, duration: Duration) {
        let (wake, woken) = oneshot::channel();
        self.host.at(self.host.now() + duration, Box::new(move || _ = wake.send(())));
        let _ = woken.await;
    }

    /// What `work` gives, unless it takes longer than `limit`.
    pub async fn within<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            outcome = work => Some(outcome),
            () = self.sleep(limit) => None,
        }
    }

    /// Waits until `find` finds something in the view, or the node halts.
    pub async fn until<T>(&self, mut find: impl FnMut(&View) -> Option<T>) -> Result<T, Error> {
        loop {
            let changed = self.view_changed.notified();
            {
                let view = self.view();
                if let Some(error) = &view.halted {
                    return Err(error.clone());
                }
                if let Some(found) = find(&view) {
                    return Ok(found);
                }
            }
            changed.await;
        }
    }

    /// Stops the node for good, and tells whoever waits why.
    pub fn halt(&self, error: Error) {
        let error = self.note_damage().unwrap_or(error);
        self.view().halted.get_or_insert(error);
        self.view_changed.notify_waiters();
        self.tell(ToSupervisor::Halt);
    }

    /// In a cluster, has a store that was found damaged set aside when the node is next opened.
    fn note_damage(&self) -> Option<Error> {
        let (folder, cause) = self.settings.folder.as_ref().zip(self.store.damage()).filter(|_| !self.is_alone)?;
        let is_first = self.view().halted.is_none();
        is_first.then(|| store::note_damage(folder, cause))?.ok()?;
        let advice = "start the node again, and it gets its groups from the other copies, if there are any";
        Some(Error::new(ErrorKind::Damaged, format!("{} is damaged ({cause}); {advice}", self.settings.place)))
    }

    pub fn store_error(&self, error: &StoreError) -> Error {
        self.settings.store_error(error)
    }

    /// Sends a packet to a node, which may be this one.
    pub fn send(&self, to: StoreId, packet: Packet) {
        if to == self.me() { self.receive(packet) } else { self.network.send(to, &packet) }
    }

    pub fn receive(&self, packet: Packet) {
        match packet {
            Packet::Group(group, ToGroup::Request(asker, Request::Rows(reader, from))) => {
                self.read_pinned(asker, (reader, group), from)
            }
            Packet::Group(_, ToGroup::Request(_, Request::Unpin(reader))) => lock(&self.pins).release(reader),
            Packet::Group(group, ToGroup::Request(asker, Request::Read(order))) => {
                self.take_read_order(asker, group, *order)
            }
            Packet::Group(_, ToGroup::Request(_, Request::StopReading(reader))) => {
                lock(&self.lent_readers).close(reader)
            }
            Packet::Group(group, message) => {
                let asker = if let ToGroup::Request(asker, _) = &message { Some(*asker) } else { None };
                let is_delivered = self.job(group.job).is_some_and(|job| job.deliver(group, message));
                if let Some((store, number)) = asker.filter(|_| !is_delivered) {
                    self.send(store, Packet::Answer(number, Err(silence())));
                }
            }
            Packet::Answer(number, answer) => drop(lock(&self.asked).remove(&number).map(|asker| asker.send(answer))),
            Packet::Heartbeat(store, info, sent_at) => self.tell(ToSupervisor::Heartbeat(store, info, sent_at)),
            Packet::Drain => self.tell(ToSupervisor::Drain),
            Packet::RollCall(call) => drop(lock(&self.roll_call).calls.insert(call.from, call)),
            Packet::Presence(answer) => {
                drop(lock(&self.roll_call).answers.insert(answer.from, (self.host.now(), answer)))
            }
        }
    }

    /// Asks a group's primary once, and waits up to `limit`.
    pub async fn ask_once(&self, group: GroupId, request: Request, limit: Duration) -> Answer {
        let primary = self.view().assignment(group).map(|assignment| assignment.primary);
        let primary = primary.ok_or_else(silence)?;
        let has_moved = |view: &View| view.assignment(group).filter(|it| it.primary != primary).map(drop);
        tokio::select! {
            biased;
            answer = self.ask_node(primary, group, request, limit) => answer,
            moved = self.until(has_moved) => Err(moved.err().unwrap_or_else(silence)),
        }
    }

    /// Asks one node's copy of a group once, and waits up to `limit`.
    pub async fn ask_node(&self, store: StoreId, group: GroupId, request: Request, limit: Duration) -> Answer {
        self.within(limit, self.ask_and_wait(store, group, request)).await.unwrap_or_else(|| Err(silence()))
    }

    /// The same, with no limit.
    pub(crate) async fn ask_and_wait(&self, store: StoreId, group: GroupId, request: Request) -> Answer {
        let (number, (asker, answer)) = (self.random(), oneshot::channel());
        lock(&self.asked).insert(number, asker);
        let _forgotten = Forget(self, number);
        self.send(store, Packet::Group(group, ToGroup::Request((self.me(), number), request)));
        answer.await.unwrap_or_else(|_| Err(silence()))
    }

    /// Asks until it gets an answer, through a failover if need be. The request must be safe to repeat.
    pub async fn ask(&self, group: GroupId, request: Request) -> Answer {
        let deadline = self.host.now() + PATIENCE;
        loop {
            match self.ask_once(group, request.clone(), Duration::from_secs(1)).await {
                Err(error) if error.kind() == ErrorKind::Unavailable && self.host.now() < deadline => {
                    self.sleep(Duration::from_millis(20)).await;
                }
                answer => return answer,
            }
        }
    }

    /// Commits `writes` without waiting, and halts if that fails.
    pub fn write(&self, writes: Vec<Write>) {
        if !writes.is_empty() {
            let core = self.myself.clone();
            self.committer.submit(writes, move |outcome| {
                if let (Err(error), Some(core)) = (outcome, core.upgrade()) {
                    core.halt(core.store_error(error));
                }
            });
        }
    }

    /// Sets a job's record to what `change` makes of the current one, and returns the record once this node sees it.
    /// `change` returns `None` to leave it, as it must when it meets its own work.
    pub async fn change_job(
        &self,
        name: &str,
        mut change: impl FnMut(Option<&JobRecord>) -> Result<Option<JobRecord>, Error>,
    ) -> Result<Arc<JobRecord>, Error> {
        let (subject, deadline) = (RegistryKey::Job(name.to_owned()), self.host.now() + PATIENCE);
        let mut known = self.view().jobs.get(name).map(|it| (it.revision, JobRecord::clone(&it.value)));
        loop {
            let (revision, current) = known.as_ref().map_or((0, None), |(revision, record)| (*revision, Some(record)));
            let Some(next) = change(current)? else {
                let seen =
                    |view: &View| view.jobs.get(name).filter(|it| it.revision >= revision).map(|it| it.value.clone());
                let record = self.until(seen).await?;
                // The registry may lose the change, so this node's own copy must be durable first.
                if !self.is_alone {
                    self.committer.commit(Vec::new()).await.map_err(|error| self.store_error(&error))?;
                }
                return Ok(record);
            };
            let next = JobRecord { version: current.map_or(0, |record| record.version) + 1, ..next };
            let SetOutcome { is_written, held: entry } = self.try_set(&subject, revision, &next).await;
            if let Some(entry) = entry.filter(|entry| entry.revision > revision) {
                known = Some((entry.revision, decode_record(&entry.value)?));
            }
            self.until(|_| Some(())).await?;
            if !is_written {
                if self.host.now() >= deadline {
                    return Err(Error::unavailable("the registry doesn't answer, or is being checked; try again"));
                }
                self.sleep(Duration::from_millis(50)).await;
            }
        }
    }

    /// A job's record, as the registry has it now. Only a write can show that.
    pub async fn confirmed_job(&self, name: &str) -> Result<Arc<JobRecord>, Error> {
        let mut proposed = None;
        let touch = |record: Option<&JobRecord>| {
            let is_own = record.is_some_and(|record| proposed == Some(record.version));
            proposed = record.map(|record| record.version + 1);
            Ok(record.filter(|_| !is_own).cloned())
        };
        self.change_job(name, touch).await
    }

    /// Marks a job as failed, unless something has already stopped it.
    pub fn fail_job(self: &Arc<Self>, job: &RunningJob, error: Error) {
        let (core, id, name) = (self.clone(), job.id, job.dataflow.plan.name.clone());
        tracing::debug!(job = name, "{error}");
        tokio::spawn(async move {
            let fail = |record: Option<&JobRecord>| {
                let running =
                    record.filter(|it| it.id == id && matches!(it.state, JobState::Running | JobState::Suspended));
                Ok(running.map(|record| JobRecord { state: JobState::Failed(error.clone()), ..record.clone() }))
            };
            // If the registry is down, the group meets its fault again, and comes back here.
            let _ = core.change_job(&name, fail).await;
        });
    }

    pub fn is_writing(&self) -> bool {
        self.jobs.read().unwrap_or_else(PoisonError::into_inner).values().any(|job| job.is_writing())
    }
}

fn silence() -> Error {
    Error::unavailable("a group that is needed has no primary that answers; try again")
}

/// Forgets a request when its asker stops waiting, however that happens.
struct Forget<'a>(&'a Core, u64);

impl Drop for Forget<'_> {
    fn drop(&mut self) {
        lock(&self.0.asked).remove(&self.1);
    }
}
