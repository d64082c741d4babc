//! The machines of a run, and the loop that lets their processes and the world take turns.

use std::sync::atomic::AtomicI64;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use keyweir::simulation::{self, Environment, NodeSettings};
use keyweir::{Error, ErrorKind, Job, Node};
use keyweir_protocol::Tuning;
use keyweir_protocol::assignment::Assignment;
use keyweir_state::StoreId;
use keyweir_state::store::Store;
use keyweir_state::version::Versions;

use crate::checkers::bounds::Bounds;
use crate::checkers::enough_disks::EnoughDisks;
use crate::checkers::{Checkers, Violation};
use crate::notes::{Happening, Note};
use crate::workload::{CHUNK_RECORDS, RECORD_BYTES, Submission, Workload};
use crate::world::disk::{DiskFault, DiskState, SimulatedDisk};
use crate::world::host::{SimulatedHost, Tasks};
use crate::world::network::SimulatedBus;
use crate::world::registry::SimulatedRegistry;
use crate::world::watcher::Watcher;
use crate::world::{ProcessId, World, lock};

/// How often a run looks at what it is waiting for.
pub const STEP: Duration = Duration::from_millis(100);

/// A node that has started, and the job that it was given.
#[derive(Clone)]
pub struct Running {
    pub node: Node,
    pub job: Job,
}

/// What a process's own program has got to.
#[derive(Default)]
pub struct Program {
    pub running: Option<Running>,
    /// Why it ended by itself.
    error: Option<Error>,
    pub is_drained: bool,
}

pub struct Process {
    pub process_id: ProcessId,
    pub tasks: Tasks,
    pub program: Arc<Mutex<Program>>,
    pub frozen_until: Duration,
    speaks: Versions,
}

pub struct Machine {
    pub store: StoreId,
    pub disk_state: Arc<Mutex<DiskState>>,
    pub skew_nanos: Arc<AtomicI64>,
    pub process: Option<Process>,
    /// When its process is started again, or `None` if it has left for good.
    pub start_at: Option<Duration>,
    /// What its next process speaks.
    pub release: Versions,
    starts: u32,
}

pub struct Cluster {
    pub world: World,
    pub workload: Arc<Workload>,
    pub machines: Vec<Machine>,
    pub settings: NodeSettings,
    /// The longest that a commit takes.
    pub disk_micros: u64,
    /// Whether its one node has neither bus nor registry.
    pub is_alone: bool,
    /// Stores that are gone for good.
    retired: Vec<StoreId>,
}

impl Cluster {
    /// A cluster with no machines yet, in a world of its own.
    pub fn new(workload: Workload, tuning: Tuning, memory_budget: usize, random: &mut fastrand::Rng) -> Self {
        let bounds = Bounds {
            tuning: tuning.clone(),
            batch_bytes: CHUNK_RECORDS * RECORD_BYTES,
            bursts: workload.bursts(),
            record_growth: if workload.edited().is_some() { 4 } else { 2 },
        };
        let enough_disks = EnoughDisks::new(workload.copies.least);
        Self {
            world: World::new(random.u64(..), Checkers { bounds, enough_disks, ..Checkers::default() }),
            workload: Arc::new(workload),
            machines: Vec::new(),
            settings: NodeSettings { threads: 1, memory_budget, tuning: Arc::new(tuning), ..NodeSettings::default() },
            disk_micros: 1000 << random.u32(2..6),
            is_alone: false,
            retired: Vec::new(),
        }
    }

    pub fn note(&self, what: Happening) {
        let mut state = self.world.state();
        let at = state.now;
        state.notes.push(Note { at, what });
    }

    /// Adds a machine, which starts at once.
    pub fn add_machine(&mut self) -> usize {
        let (disk_state, skew_nanos, start_at) = (Arc::default(), Arc::default(), Some(self.world.now()));
        self.machines.push(Machine {
            store: StoreId(0),
            disk_state,
            skew_nanos,
            process: None,
            start_at,
            release: Versions::RELEASE,
            starts: 0,
        });
        self.new_disk(self.machines.len() - 1);
        self.machines.len() - 1
    }

    /// Gives a machine whose process is not running an empty disk.
    pub fn new_disk(&mut self, index: usize) {
        let (store, disk_state) = (StoreId(self.world.state().random.u64(1..)), Arc::<Mutex<DiskState>>::default());
        let disk = SimulatedDisk { world: self.world.clone(), disk_state: disk_state.clone(), process_number: 0 };
        Store::format(Arc::new(disk), store, self.machines[index].release).expect("a new disk has no faults");
        self.retired.push(std::mem::replace(&mut self.machines[index].store, store));
        self.machines[index].disk_state = disk_state;
        self.note(Happening::Store { machine: index, store });
    }

    /// Whether every group would keep an in-sync copy without this machine's disk, whichever writes to the registry
    /// land. Losing the last copy is a disaster that only an operator can end, so the simulator doesn't cause one.
    pub fn can_lose_disk(&self, index: usize) -> bool {
        let state = self.world.state();
        let stays = |store: StoreId| store != self.machines[index].store && !self.retired.contains(&store);
        let survives = |assignment: &Assignment| assignment.in_sync.iter().any(|copy| stays(copy.store));
        state.registry.restarts == 0
            && state.registry.assignments.values().all(survives)
            && state.registry.under_way.values().all(|write| survives(&write.assignment))
    }

    /// Whether the nodes could restore the registry without an operator: none has left, fewer disks were wiped than can
    /// commit, and each has stored the job. No disk is lost afterwards.
    pub fn can_lose_registry(&self) -> bool {
        let wiped = self.retired.iter().filter(|store| **store != StoreId(0)).count();
        let has_job = |machine: &Machine| {
            machine.start_at.is_some() && self.world.state().registry.has_given_job.contains(&machine.store)
        };
        wiped < self.workload.copies.least as usize && self.machines.iter().all(has_job)
    }

    /// Whether a new node would take the registry for a new cluster's, and so shut the old nodes out.
    pub fn is_registry_blank(&self) -> bool {
        let state = self.world.state();
        state.registry.restarts > 0 && state.registry.assignments.is_empty()
    }

    /// Takes a machine whose process is not running out of the cluster.
    pub fn retire(&mut self, index: usize) {
        self.retired.push(self.machines[index].store);
        (self.machines[index].start_at, self.machines[index].disk_state) = (None, Arc::default());
    }

    /// The machines that have not left.
    pub fn present(&self) -> Vec<usize> {
        (0..self.machines.len()).filter(|&index| self.machines[index].start_at.is_some()).collect()
    }

    fn start(&mut self, index: usize) {
        let (world, machine) = (&self.world, &mut self.machines[index]);
        machine.starts += 1;
        let speaks = machine.release;
        world.state().checkers.versions.started(machine.store, speaks);
        let process_id = ProcessId { machine: index, number: machine.starts };
        let mut disk_state = lock(&machine.disk_state);
        (disk_state.owner, disk_state.happened) = (process_id.number, None);
        disk_state.armed.take_if(|armed| armed.fault == DiskFault::Full && armed.calls_left == 0);
        drop(disk_state);
        let disk = Arc::new(SimulatedDisk {
            world: world.clone(),
            disk_state: machine.disk_state.clone(),
            process_number: process_id.number,
        });
        let (seed, second) = {
            let mut state = world.state();
            (state.random.u64(..), state.random.u32(950..=1050))
        };
        let (skew_nanos, disk_micros) = (machine.skew_nanos.clone(), self.disk_micros);
        let host = SimulatedHost {
            world: world.clone(),
            process_id,
            started_at: world.now(),
            second,
            skew_nanos,
            disk_micros,
        };
        let connect = {
            let (world, is_alone) = (world.clone(), self.is_alone);
            move |store| {
                let bus = Arc::new(SimulatedBus { world: world.clone(), process_id, store });
                let cluster = simulation::Cluster {
                    bus,
                    registry: Arc::new(SimulatedRegistry { world: world.clone(), process_id }),
                };
                Environment {
                    host: Arc::new(host),
                    seed,
                    cluster: (!is_alone).then_some(cluster),
                    observer: Some(Arc::new(Watcher { world, process_id, speaks })),
                }
            }
        };
        let settings = NodeSettings { name: format!("n{index}"), versions: speaks, ..self.settings.clone() };
        let (tasks, program) = (Tasks::new(), Arc::<Mutex<Program>>::default());
        let (own, submission) = (program.clone(), self.workload.submission(world));
        let (own_world, store, connectors) = (world.clone(), machine.store, self.workload.plan_connectors(world));
        tasks.spawn(async move {
            let run = async {
                let node = simulation::start(settings, disk, connectors, connect).await?;
                let job = match submission {
                    Submission::File(text) => match node.submit_file(&text).await {
                        // It has been edited since.
                        Err(error) if error.kind() == ErrorKind::Conflict => node.jobs().pop().ok_or(error)?,
                        submitted => submitted?.job,
                    },
                    Submission::Pipeline(pipeline) => node.submit(pipeline).await?,
                };
                own_world.state().registry.has_given_job.insert(store);
                lock(&own).running = Some(Running { node: node.clone(), job });
                Err::<(), _>(node.stopped().await)
            };
            let error = run.await.err();
            lock(&own).error = error;
        });
        machine.process = Some(Process { process_id, tasks, program, frozen_until: Duration::ZERO, speaks });
        self.note(Happening::Up { machine: index });
        self.settle(index);
    }

    /// Ends a machine's process where it stands. It is started again after `downtime`.
    pub fn kill(&mut self, index: usize, loses_power: bool, downtime: Duration) {
        let machine = &mut self.machines[index];
        let Some(process) = machine.process.take() else { return };
        machine.start_at = Some(self.world.now() + downtime);
        lock(&machine.disk_state).owner = 0;
        let process_id = process.process_id;
        self.world.state().network.disconnect(process_id);
        drop(process);
        loop {
            let events = self.world.state().cancel(Some(process_id));
            if events.is_empty() {
                break;
            }
            events.into_iter().filter(|event| event.is_blocking).for_each(|event| (event.work)());
        }
        let mut state = self.world.state();
        if loses_power && lock(&machine.disk_state).lose_power(&mut state.random) > 0 {
            state.reach("unsynced writes lost or torn");
        }
        drop(state);
        self.note(Happening::Down { machine: index });
    }

    /// Runs a process's tasks until all wait, unless its disk says that it has died.
    pub fn settle(&mut self, index: usize) {
        let machine = &self.machines[index];
        let Some(process) = &machine.process else { return };
        let happened = || lock(&machine.disk_state).happened;
        if !matches!(happened(), Some(DiskFault::Death { .. })) {
            self.world.state().running = Some(process.process_id);
            process.tasks.settle();
        }
        let (fault, error) = (happened(), lock(&process.program).error.clone());
        let mut state = self.world.state();
        let is_left_behind = state.checkers.versions.is_upgraded && process.speaks == Versions::RELEASE;
        match (fault, error) {
            (Some(DiskFault::Death { .. }), _) => state.reach("death in the middle of a commit"),
            (_, None) => return,
            (_, Some(error)) if is_left_behind && error.to_string().contains("newer version of Keyweir") => {
                state.reach("old release refused to run");
                self.machines[index].release = Versions::NEXT_RELEASE;
            }
            (Some(_), Some(error)) if error.kind() == ErrorKind::State => state.reach("node stopped by its disk"),
            (_, Some(error)) if error.kind() == ErrorKind::Unavailable => {}
            (_, Some(error)) => {
                state.check(Err(Violation { checker: "assertions", message: format!("n{index} stopped: {error}") }))
            }
        }
        let downtime = state.micros(10_000, 3_000_000);
        drop(state);
        self.kill(index, fault == Some(DiskFault::Death { loses_power: true }), downtime);
    }

    /// Lets everything happen that is due by `limit`, or until a checker objects.
    pub fn run_until(&mut self, limit: Duration) -> Result<(), Violation> {
        loop {
            let stopped = self.machines.iter().enumerate().filter(|(_, machine)| machine.process.is_none());
            let next_start = stopped.filter_map(|(index, machine)| Some((machine.start_at?, index))).min();
            let next_start = next_start.filter(|(at, _)| *at <= limit);
            if self.run_events(next_start.map_or(limit, |(at, _)| at))? {
                match next_start {
                    Some((_, index)) => self.start(index),
                    None => return Ok(()),
                }
            }
        }
    }

    /// Says whether it got to `limit`, which it doesn't if a process ends first.
    fn run_events(&mut self, limit: Duration) -> Result<bool, Violation> {
        loop {
            let mut state = self.world.state();
            state.violation.clone().map_or(Ok(()), Err)?;
            let Some(event) = state.next_event(limit) else { return Ok(true) };
            let process_id = event.process_id;
            let process = process_id.and_then(|process_id| {
                self.machines[process_id.machine].process.as_ref().filter(|it| it.process_id == process_id)
            });
            if let Some(thaw_at) = process.map(|process| process.frozen_until).filter(|at| *at > state.now) {
                state.schedule(thaw_at, event);
                continue;
            }
            state.running = process_id;
            drop(state);
            match (process_id, process) {
                (None, _) => (event.work)(),
                (Some(process_id), Some(_)) => {
                    (event.work)();
                    self.settle(process_id.machine);
                    if self.machines[process_id.machine].process.is_none() {
                        return Ok(false);
                    }
                }
                (Some(_), None) => {}
            }
        }
    }

    pub fn running(&self, index: usize) -> Option<Running> {
        lock(&self.machines[index].process.as_ref()?.program).running.clone()
    }

    /// Has a machine's program do something with its node and its job, if it has got that far.
    pub fn command<Task>(&mut self, index: usize, task: impl FnOnce(Node, Job, Arc<Mutex<Program>>) -> Task) -> bool
    where
        Task: Future<Output = ()> + Send + 'static,
    {
        let process = self.machines[index].process.as_ref().filter(|process| process.frozen_until <= self.world.now());
        let (Some(process), Some(Running { node, job })) = (process, self.running(index)) else {
            return false;
        };
        process.tasks.spawn(task(node, job, process.program.clone()));
        self.settle(index);
        true
    }

    /// Starts to move a machine's groups away.
    pub fn drain(&mut self, index: usize) -> bool {
        self.command(index, |node, _, program| async move {
            let is_drained = node.drain(node.name()).await.is_ok();
            lock(&program).is_drained = is_drained;
        })
    }

    pub fn is_drained(&self, index: usize) -> bool {
        self.machines[index].process.as_ref().is_some_and(|process| lock(&process.program).is_drained)
    }
}

/// Processes and the world's events hold the world, so they must go for its memory to.
impl Drop for Cluster {
    fn drop(&mut self) {
        (0..self.machines.len()).for_each(|index| self.kill(index, false, Duration::ZERO));
        let events = self.world.state().cancel(None);
        drop(events);
    }
}
