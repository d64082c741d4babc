//! A bus that loses, repeats, delays and reorders messages.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use keyweir::simulation::bundle_version;
use keyweir_bus::{Absent, Bus, Receiver};
use keyweir_state::StoreId;
use keyweir_state::version::Versions;

use super::{ProcessId, World, WorldState};

/// What every message takes at least.
const LATENCY: Duration = Duration::from_micros(150);

/// How many messages in a thousand meet each fault.
#[derive(Clone, Copy, Debug, Default)]
pub struct NetworkFaults {
    pub lost: u32,
    pub repeated: u32,
    pub delayed: u32,
    pub longest_delay_micros: u64,
}

/// The way from one machine to another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Link {
    pub from: usize,
    pub to: usize,
}

#[derive(Clone)]
struct Listener {
    process_id: ProcessId,
    receiver: Arc<Receiver>,
}

#[derive(Default)]
pub struct Network {
    listeners: BTreeMap<StoreId, Listener>,
    /// The links on which nothing passes.
    pub cuts: BTreeSet<Link>,
    pub faults: NetworkFaults,
}

impl Network {
    #[cfg(test)]
    pub fn store_of(&self, process_id: ProcessId) -> Option<StoreId> {
        self.listeners.iter().find(|(_, listener)| listener.process_id == process_id).map(|(store, _)| *store)
    }

    pub fn disconnect(&mut self, process_id: ProcessId) {
        self.listeners.retain(|_, listener| listener.process_id != process_id);
    }
}

pub struct SimulatedBus {
    pub world: World,
    pub process_id: ProcessId,
    pub store: StoreId,
}

impl SimulatedBus {
    fn carry(&self, state: &mut WorldState, Listener { process_id, receiver }: Listener, message: &Bytes) {
        let faults = state.network.faults;
        if state.network.cuts.contains(&Link { from: self.process_id.machine, to: process_id.machine }) {
            return;
        }
        if state.chance(faults.lost) {
            return state.reach("message lost");
        }
        let is_repeated = state.chance(faults.repeated);
        if is_repeated {
            state.reach("message repeated");
        }
        for _ in 0..=u8::from(is_repeated) {
            let mut delay = LATENCY;
            if state.chance(faults.delayed) {
                state.reach("message delayed and reordered");
                delay += state.micros(0, faults.longest_delay_micros);
            }
            let (receiver, message) = (receiver.clone(), message.clone());
            state.after(delay, Some(process_id), move || receiver(message));
        }
    }
}

/// Shows a message to the trace, and to the checkers.
fn record(state: &mut WorldState, to: StoreId, message: &Bytes) {
    state.trace(to.0, message);
    if state.checkers.versions.is_mixed() {
        state.check_written("a message", Some(bundle_version(message, Versions::NEXT_RELEASE)));
    }
}

impl Bus for SimulatedBus {
    fn listen(&self, receiver: Receiver) {
        self.world
            .state()
            .network
            .listeners
            .insert(self.store, Listener { process_id: self.process_id, receiver: Arc::new(receiver) });
    }

    fn send(&self, to: StoreId, message: Bytes) {
        let mut state = self.world.state();
        record(&mut state, to, &message);
        if let Some(listener) = state.network.listeners.get(&to).cloned() {
            self.carry(&mut state, listener, &message);
        }
    }

    fn broadcast(&self, message: Bytes) {
        let mut state = self.world.state();
        record(&mut state, StoreId(0), &message);
        for listener in state.network.listeners.values().cloned().collect::<Vec<_>>() {
            self.carry(&mut state, listener, &message);
        }
    }

    /// A link that is cut may have been closed, so a living node can look absent too.
    fn probe(&self, store: StoreId, absent: Absent) {
        let mut state = self.world.state();
        let Network { listeners, cuts, faults } = &state.network;
        let is_cut = |it: &Listener| cuts.contains(&Link { from: self.process_id.machine, to: it.process_id.machine });
        let (is_cut, lost) = (listeners.get(&store).map(is_cut), faults.lost);
        if is_cut.is_none_or(|is_cut| is_cut && state.chance(500)) && !state.chance(lost) {
            state.reach("node found absent");
            state.after(2 * LATENCY, Some(self.process_id), absent);
        }
    }
}
