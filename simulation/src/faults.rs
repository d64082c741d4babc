//! What goes wrong. Each fault happens at one moment, and most end by themselves a while later.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::cluster::Cluster;
use crate::notes::Happening;
use crate::world::disk::{Armed, DiskFault};
use crate::world::network::{Link, NetworkFaults};
use crate::world::{WorldState, lock};

/// The most machines that joins may make.
const MOST_MACHINES: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Crash,
    DoubleCrash,
    PowerLoss,
    Blackout,
    WipedDisk,
    FullDisk,
    DiskError,
    Freeze,
    BadNetwork,
    Partition,
    OneWayPartition,
    BusDown,
    RegistryDown,
    RegistryStale,
    RegistryTimeOuts,
    RegistryGoesBack,
    ClockSkew,
    ActorPanic,
    SlowSink,
    FailingSink,
    FailingSource,
    Join,
    Leave,
}

impl Fault {
    pub const ALL: &[(Self, &str)] = &[
        (Self::Crash, "crash"),
        (Self::DoubleCrash, "two nodes crash at once"),
        (Self::PowerLoss, "power loss"),
        (Self::Blackout, "every node loses power"),
        (Self::WipedDisk, "wiped disk"),
        (Self::FullDisk, "full disk"),
        (Self::DiskError, "I/O error"),
        (Self::Freeze, "frozen node"),
        (Self::BadNetwork, "bad network"),
        (Self::Partition, "partition"),
        (Self::OneWayPartition, "one-way partition"),
        (Self::BusDown, "bus and registry down"),
        (Self::RegistryDown, "registry down"),
        (Self::RegistryStale, "registry stale"),
        (Self::RegistryTimeOuts, "registry times out"),
        (Self::RegistryGoesBack, "registry comes back older"),
        (Self::ClockSkew, "skewed clock"),
        (Self::ActorPanic, "actor panic"),
        (Self::SlowSink, "slow sink"),
        (Self::FailingSink, "failing sink"),
        (Self::FailingSource, "failing source"),
        (Self::Join, "join"),
        (Self::Leave, "leave"),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL.iter().find(|(fault, _)| *fault == self).map_or("", |(_, name)| name)
    }
}

impl Cluster {
    /// Makes `fault` happen now, unless the cluster is in no state for it.
    pub fn inflict(&mut self, fault: Fault, random: &mut fastrand::Rng) {
        let mut present = self.present();
        random.shuffle(&mut present);
        let timeout = self.settings.tuning.failure_timeout;
        // Some faults end before anyone notices, and some outlast the failure detector.
        let length = timeout.mul_f64([0.05, 0.5, 1.3, 2.0, 4.0][random.usize(..5)] * (0.7 + 0.6 * random.f64()));
        let machines = match fault {
            Fault::Crash | Fault::PowerLoss | Fault::WipedDisk | Fault::FullDisk | Fault::DiskError => &present[..1],
            Fault::Freeze | Fault::ClockSkew | Fault::Leave => &present[..1],
            Fault::DoubleCrash => &present[..present.len().min(2)],
            Fault::Partition | Fault::OneWayPartition => &present[..random.usize(1..=present.len().div_ceil(2))],
            Fault::Blackout => &present,
            _ => &[],
        };
        let note = Happening::Fault { name: fault.name(), machines: machines.to_vec(), length };
        let has_happened = match fault {
            Fault::Join => present.len() < MOST_MACHINES && !self.is_registry_blank() && self.add_machine() > 0,
            Fault::RegistryGoesBack => self.restart_registry(&present, length, random),
            _ if machines.is_empty() => {
                self.trouble_the_world(fault, &present, length, random);
                true
            }
            Fault::Partition | Fault::OneWayPartition => {
                self.partition(machines, &present[machines.len()..], fault == Fault::OneWayPartition, length, random);
                true
            }
            _ => machines.iter().filter(|&&machine| self.trouble_a_machine(fault, machine, length, random)).count() > 0,
        };
        if has_happened {
            self.world.state().reach(fault.name());
            self.note(note);
        }
    }

    /// The registry's server loses power, and half the time so does every node. Those then come back one by one, so that
    /// a stale one may be alone for longer than anyone waits for the others.
    fn restart_registry(&mut self, present: &[usize], length: Duration, random: &mut fastrand::Rng) -> bool {
        if !self.can_lose_registry() {
            return false;
        }
        if random.bool() {
            let timeout = self.settings.tuning.failure_timeout;
            present.iter().for_each(|&index| self.kill(index, true, timeout.mul_f64(8.0 * random.f64().powi(2))));
        }
        let kept = [None, Some(1.0), Some(random.f64()), Some(1.0 - 0.3 * random.f64())][random.usize(..4)];
        self.world.state().registry.restart(kept);
        self.trouble_the_world(Fault::BusDown, present, length, random);
        true
    }

    fn trouble_a_machine(&mut self, fault: Fault, index: usize, length: Duration, random: &mut fastrand::Rng) -> bool {
        let arm = |cluster: &Self, fault, calls_left| {
            lock(&cluster.machines[index].disk_state).armed = Some(Armed { fault, calls_left })
        };
        match fault {
            Fault::Crash if random.bool() => arm(self, DiskFault::Death { loses_power: false }, random.u32(..40)),
            Fault::PowerLoss => arm(self, DiskFault::Death { loses_power: true }, random.u32(..40)),
            Fault::Crash | Fault::DoubleCrash => self.kill(index, false, length),
            Fault::Blackout => self.kill(index, true, length.mul_f64(random.f64())),
            Fault::FullDisk => arm(self, DiskFault::Full, random.u32(..40)),
            Fault::DiskError => arm(self, DiskFault::Error, random.u32(..60)),
            Fault::WipedDisk if self.can_lose_disk(index) => {
                self.kill(index, false, length);
                self.new_disk(index);
            }
            Fault::Freeze => {
                let thaw_at = self.world.now() + length;
                return self.machines[index].process.as_mut().map(|process| process.frozen_until = thaw_at).is_some();
            }
            Fault::ClockSkew => self.machines[index].skew_nanos.store(random.i64(-300..300) * 1_000_000_000, Relaxed),
            Fault::Leave => return self.drain(index),
            _ => return false,
        }
        true
    }

    fn partition(
        &self,
        side: &[usize],
        rest: &[usize],
        is_one_way: bool,
        length: Duration,
        random: &mut fastrand::Rng,
    ) {
        let (is_reversed, hides_registry) = (random.bool(), random.u8(..3) == 0);
        let pairs = side.iter().flat_map(|&a| rest.iter().map(move |&b| if is_reversed { (b, a) } else { (a, b) }));
        let cuts: Vec<_> = pairs
            .flat_map(|(a, b)| [(a, b), if is_one_way { (a, b) } else { (b, a) }])
            .map(|(from, to)| Link { from, to })
            .collect();
        self.world.state().network.cuts.extend(&cuts);
        self.world.state().registry.unreachable.extend(side.iter().filter(|_| hides_registry));
        self.later(length, move |state| {
            state.network.cuts.retain(|cut| !cuts.contains(cut));
            state.registry.unreachable.clear();
        });
    }

    fn trouble_the_world(&self, fault: Fault, present: &[usize], length: Duration, random: &mut fastrand::Rng) {
        let (mut state, connector_faults) = (self.world.state(), self.workload.connector_faults.clone());
        match fault {
            Fault::BadNetwork => {
                let [lost, repeated, delayed] = [(); 3].map(|()| [0, 20, 100, 300][random.usize(..4)]);
                state.network.faults =
                    NetworkFaults { lost, repeated, delayed, longest_delay_micros: 3000 << random.u32(..11) };
            }
            Fault::BusDown => {
                state
                    .network
                    .cuts
                    .extend(present.iter().flat_map(|&from| present.iter().map(move |&to| Link { from, to })));
                state.registry.is_down = true;
            }
            Fault::RegistryDown => state.registry.is_down = true,
            Fault::RegistryStale => state.registry.is_stale = true,
            Fault::RegistryTimeOuts => state.registry.timed_out = random.u32(100..700),
            Fault::ActorPanic => return connector_faults.calls_to_panic.store(random.u32(1..60), Relaxed),
            Fault::SlowSink => connector_faults.sink_millis.store(random.u32(100..1500), Relaxed),
            Fault::FailingSink => connector_faults.failing_sinks.store(random.u32(100..=1000), Relaxed),
            _ => connector_faults.failing_sources.store(random.u32(100..=1000), Relaxed),
        }
        drop(state);
        // Those that only make things harder last longer, so that they overlap with the rest.
        let is_outage = matches!(fault, Fault::BusDown | Fault::RegistryDown);
        self.later(if is_outage { length } else { length * 2 }, move |state| match fault {
            Fault::BadNetwork => state.network.faults = NetworkFaults::default(),
            Fault::BusDown | Fault::RegistryDown => {
                state.network.cuts.retain(|_| fault != Fault::BusDown);
                state.registry.is_down = false;
            }
            Fault::RegistryStale => state.registry.is_stale = false,
            Fault::RegistryTimeOuts => state.registry.timed_out = 0,
            Fault::SlowSink => connector_faults.sink_millis.store(0, Relaxed),
            Fault::FailingSink => connector_faults.failing_sinks.store(0, Relaxed),
            _ => connector_faults.failing_sources.store(0, Relaxed),
        });
    }

    fn later(&self, delay: Duration, end: impl FnOnce(&mut WorldState) + Send + 'static) {
        let world = self.world.clone();
        self.world.state().after(delay, None, move || end(&mut world.state()));
    }

    /// Stops each drained node. It leaves for good if the cluster can do without it, and otherwise comes back, as in a
    /// rolling restart. The first machine has the job's files, so it always comes back.
    pub fn stop_drained(&mut self, random: &mut fastrand::Rng) {
        for index in self.present() {
            if self.is_drained(index) {
                self.kill(index, false, Duration::from_millis(random.u64(10..1500)));
                let is_spare = index > 0 && self.present().len() > self.workload.copies.least.max(2) as usize;
                if is_spare && self.can_lose_disk(index) {
                    self.retire(index);
                }
                self.world.state().reach("drain completed");
            }
        }
    }

    /// Calls off the faults that are waiting for their moment. The others end by themselves.
    pub fn disarm(&mut self) {
        self.machines.iter().for_each(|machine| lock(&machine.disk_state).armed = None);
        self.workload.connector_faults.calls_to_panic.store(0, Relaxed);
    }
}
