//! The machines of a run, and the loop that lets their processes and the world take turns.

use std::sync::atomic::AtomicI64;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use keyweir::simulation::{self, Environment, Settings};
use keyweir::{Error, ErrorKind, Job, Node};
use keyweir_protocol::assignment::Assignment;
use keyweir_state::StoreId;
use keyweir_state::store::Store;

use crate::checkers::{Violation, Watcher};
use crate::report::{Note, What};
use crate::workload::{Submission, Workload};
use crate::world::disk::{Mishap, Platter, SimulatedDisk};
use crate::world::host::{SimulatedHost, Tasks};
use crate::world::network::SimulatedBus;
use crate::world::registry::SimulatedRegistry;
use crate::world::{Life, World, lock};

/// What a process's own program has got to.
#[derive(Default)]
pub struct Program {
    pub running: Option<(Node, Job)>,
    /// Why it ended by itself.
    error: Option<Error>,
    pub is_drained: bool,
}

pub struct Process {
    pub life: Life,
    pub tasks: Tasks,
    pub program: Arc<Mutex<Program>>,
    pub frozen_until: Duration,
}

pub struct Machine {
    pub store: StoreId,
    pub platter: Arc<Mutex<Platter>>,
    pub skew_nanos: Arc<AtomicI64>,
    pub process: Option<Process>,
    /// When its process is started again, or `None` if it has left for good.
    pub start_at: Option<Duration>,
    lives: u32,
}

pub struct Cluster {
    pub world: World,
    pub workload: Arc<Workload>,
    pub machines: Vec<Machine>,
    pub settings: Settings,
    /// The longest that a commit takes.
    pub disk_micros: u64,
    /// Stores that are gone for good.
    retired: Vec<StoreId>,
}

impl Cluster {
    pub fn new(world: World, workload: Workload, settings: Settings, disk_micros: u64) -> Self {
        Self { world, workload: Arc::new(workload), machines: Vec::new(), settings, disk_micros, retired: Vec::new() }
    }

    pub fn note(&self, what: What) {
        let mut state = self.world.state();
        let at = state.now;
        state.notes.push(Note { at, what });
    }

    /// Adds a machine, which starts at once.
    pub fn add_machine(&mut self) -> usize {
        let (platter, skew_nanos, start_at) = (Arc::default(), Arc::default(), Some(self.world.now()));
        self.machines.push(Machine { store: StoreId(0), platter, skew_nanos, process: None, start_at, lives: 0 });
        self.new_disk(self.machines.len() - 1);
        self.machines.len() - 1
    }

    /// Gives a machine whose process is not running an empty disk.
    pub fn new_disk(&mut self, index: usize) {
        let (store, platter) = (StoreId(self.world.state().random.u64(1..)), Arc::<Mutex<Platter>>::default());
        let disk = SimulatedDisk { world: self.world.clone(), platter: platter.clone(), life: 0 };
        Store::format(Arc::new(disk), store).expect("a new disk has no faults");
        self.retired.push(std::mem::replace(&mut self.machines[index].store, store));
        self.machines[index].platter = platter;
        self.note(What::Store { machine: index, store });
    }

    /// Whether every group would keep an in-sync copy without this machine's disk, whichever writes to the registry
    /// land. Losing the last copy is a disaster that only an operator can end, so the simulator doesn't cause one.
    pub fn can_lose_disk(&self, index: usize) -> bool {
        let state = self.world.state();
        let stays = |store: StoreId| store != self.machines[index].store && !self.retired.contains(&store);
        let survives = |assignment: &Assignment| assignment.in_sync.iter().any(|copy| stays(copy.store));
        state.registry.restarts == 0
            && state.registry.assignments.values().all(survives)
            && state.registry.under_way.values().all(|(_, it)| survives(it))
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
        (self.machines[index].start_at, self.machines[index].platter) = (None, Arc::default());
    }

    /// The machines that have not left.
    pub fn present(&self) -> Vec<usize> {
        (0..self.machines.len()).filter(|&index| self.machines[index].start_at.is_some()).collect()
    }

    fn start(&mut self, index: usize) {
        let (world, machine) = (&self.world, &mut self.machines[index]);
        machine.lives += 1;
        let life = Life { machine: index, number: machine.lives };
        let mut platter = lock(&machine.platter);
        (platter.owner, platter.happened) = (life.number, None);
        platter.armed.take_if(|(mishap, left)| *mishap == Mishap::Full && *left == 0);
        drop(platter);
        let disk =
            Arc::new(SimulatedDisk { world: world.clone(), platter: machine.platter.clone(), life: life.number });
        let (seed, second) = {
            let mut state = world.state();
            (state.random.u64(..), state.random.u32(950..=1050))
        };
        let (skew_nanos, disk_micros) = (machine.skew_nanos.clone(), self.disk_micros);
        let host =
            SimulatedHost { world: world.clone(), life, started_at: world.now(), second, skew_nanos, disk_micros };
        let connect = {
            let world = world.clone();
            move |store| {
                let bus = Arc::new(SimulatedBus { world: world.clone(), life, store });
                let cluster =
                    simulation::Cluster { bus, registry: Arc::new(SimulatedRegistry { world: world.clone(), life }) };
                Environment {
                    host: Arc::new(host),
                    seed,
                    cluster: Some(cluster),
                    observer: Some(Arc::new(Watcher { world, life })),
                }
            }
        };
        let settings = Settings { name: format!("n{index}"), ..self.settings.clone() };
        let (tasks, program) = (Tasks::new(), Arc::<Mutex<Program>>::default());
        let (own, submission) = (program.clone(), self.workload.submission(world));
        let (own_world, store) = (world.clone(), machine.store);
        tasks.spawn(async move {
            let run = async {
                let node = simulation::start(settings, disk, connect).await?;
                let job = match submission {
                    Submission::File(text) => node.submit_file(&text).await?.job,
                    Submission::Pipeline(pipeline) => node.submit(pipeline).await?,
                };
                own_world.state().registry.has_given_job.insert(store);
                lock(&own).running = Some((node.clone(), job));
                Err::<(), _>(node.stopped().await)
            };
            let error = run.await.err();
            lock(&own).error = error;
        });
        machine.process = Some(Process { life, tasks, program, frozen_until: Duration::ZERO });
        self.note(What::Up { machine: index });
        self.settle(index);
    }

    /// Ends a machine's process where it stands. It is started again after `downtime`.
    pub fn kill(&mut self, index: usize, loses_power: bool, downtime: Duration) {
        let machine = &mut self.machines[index];
        let Some(process) = machine.process.take() else { return };
        machine.start_at = Some(self.world.now() + downtime);
        lock(&machine.platter).owner = 0;
        let life = process.life;
        self.world.state().network.disconnect(life);
        drop(process);
        loop {
            let events = self.world.state().cancel(Some(life));
            if events.is_empty() {
                break;
            }
            events.into_iter().filter(|event| event.is_blocking).for_each(|event| (event.work)());
        }
        let mut state = self.world.state();
        if loses_power && lock(&machine.platter).lose_power(&mut state.random) > 0 {
            state.reach("unsynced writes lost or torn");
        }
        drop(state);
        self.note(What::Down { machine: index });
    }

    /// Runs a process's tasks until all wait, unless its disk says that it has died.
    pub fn settle(&mut self, index: usize) {
        let machine = &self.machines[index];
        let Some(process) = &machine.process else { return };
        let happened = || lock(&machine.platter).happened;
        if !matches!(happened(), Some(Mishap::Death(_))) {
            self.world.state().running = Some(process.life);
            process.tasks.settle();
        }
        let (mishap, error) = (happened(), lock(&process.program).error.clone());
        let mut state = self.world.state();
        match (mishap, error) {
            (Some(Mishap::Death(_)), _) => state.reach("death in the middle of a commit"),
            (_, None) => return,
            (Some(_), Some(error)) if error.kind() == ErrorKind::State => state.reach("node stopped by its disk"),
            (_, Some(error)) if error.kind() == ErrorKind::Unavailable => {}
            (_, Some(error)) => {
                state.check(Err(Violation { checker: "assertions", message: format!("n{index} stopped: {error}") }))
            }
        }
        let downtime = state.micros(10_000, 3_000_000);
        drop(state);
        self.kill(index, mishap == Some(Mishap::Death(true)), downtime);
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
            let life = event.life;
            let process =
                life.and_then(|life| self.machines[life.machine].process.as_ref().filter(|it| it.life == life));
            if let Some(thaw_at) = process.map(|process| process.frozen_until).filter(|at| *at > state.now) {
                state.schedule(thaw_at, event);
                continue;
            }
            state.running = life;
            drop(state);
            match (life, process) {
                (None, _) => (event.work)(),
                (Some(life), Some(_)) => {
                    (event.work)();
                    self.settle(life.machine);
                    if self.machines[life.machine].process.is_none() {
                        return Ok(false);
                    }
                }
                (Some(_), None) => {}
            }
        }
    }

    /// Has a machine's program do something with its node and its job, if it has got that far.
    pub fn command<Task>(&mut self, index: usize, task: impl FnOnce(Node, Job, Arc<Mutex<Program>>) -> Task) -> bool
    where
        Task: Future<Output = ()> + Send + 'static,
    {
        let process = self.machines[index].process.as_ref().filter(|process| process.frozen_until <= self.world.now());
        let Some((process, (node, job))) = process.and_then(|it| Some((it, lock(&it.program).running.clone()?))) else {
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
