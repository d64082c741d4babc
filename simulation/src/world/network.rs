//! A bus that loses, repeats, delays and reorders messages.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use keyweir_bus::{Bus, Receiver};
use keyweir_state::StoreId;

use super::{Life, State, World};

/// What every message takes at least.
const LATENCY: Duration = Duration::from_micros(150);

/// How many messages in a thousand meet each fault.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    pub lost: u32,
    pub repeated: u32,
    pub delayed: u32,
    pub longest_delay_micros: u64,
}

#[derive(Default)]
pub struct Network {
    listeners: BTreeMap<StoreId, (Life, Arc<Receiver>)>,
    /// Pairs of machines between which nothing passes, in that direction.
    pub cuts: BTreeSet<(usize, usize)>,
    pub weather: Weather,
}

impl Network {
    #[cfg(test)]
    pub fn store_of(&self, life: Life) -> Option<StoreId> {
        self.listeners.iter().find(|(_, (listener, _))| *listener == life).map(|(store, _)| *store)
    }

    pub fn disconnect(&mut self, life: Life) {
        self.listeners.retain(|_, (listener, _)| *listener != life);
    }
}

pub struct SimulatedBus {
    pub world: World,
    pub life: Life,
    pub store: StoreId,
}

impl SimulatedBus {
    fn carry(&self, state: &mut State, (life, receiver): (Life, Arc<Receiver>), message: &Bytes) {
        let weather = state.network.weather;
        if state.network.cuts.contains(&(self.life.machine, life.machine)) {
            return;
        }
        if state.chance(weather.lost) {
            return state.reach("message lost");
        }
        let is_repeated = state.chance(weather.repeated);
        if is_repeated {
            state.reach("message repeated");
        }
        for _ in 0..=u8::from(is_repeated) {
            let mut delay = LATENCY;
            if state.chance(weather.delayed) {
                state.reach("message delayed and reordered");
                delay += state.micros(0, weather.longest_delay_micros);
            }
            let (receiver, message) = (receiver.clone(), message.clone());
            state.after(delay, Some(life), move || receiver(message));
        }
    }
}

impl Bus for SimulatedBus {
    fn listen(&self, receiver: Receiver) {
        self.world.state().network.listeners.insert(self.store, (self.life, Arc::new(receiver)));
    }

    fn send(&self, to: StoreId, message: Bytes) {
        let mut state = self.world.state();
        state.trace(to.0, &message);
        if let Some(listener) = state.network.listeners.get(&to).cloned() {
            self.carry(&mut state, listener, &message);
        }
    }

    fn broadcast(&self, message: Bytes) {
        let mut state = self.world.state();
        state.trace(0, &message);
        for listener in state.network.listeners.values().cloned().collect::<Vec<_>>() {
            self.carry(&mut state, listener, &message);
        }
    }
}
