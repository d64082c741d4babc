//! Runs a behaviour on state that is not the live one. What it emits goes nowhere.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use keyweir_state::codec::{self, Data};
use keyweir_state::keyed::{Agenda, Cells, Due, MemoryRows, Section, StateError, StoredCells};
use keyweir_state::{Key, Place, Timestamp};

use super::journal::{Cause, Record};
use super::{Effects, KeyedState, Origin, Phase, panic_message};
use crate::{Behaviour, Context, Reject, Timer};

pub(super) struct Nowhere;

impl<Output> Effects<Output> for Nowhere {
    fn emit(&mut self, _: Output, _: Phase, _: Place, _: Origin<'_>) {}
    fn reject(&mut self, _: &Reject, _: &Key, _: &Place, _: Option<String>) {}
    fn leave_out(&mut self) {}
    fn out_of_order(&mut self) {}
}

fn no_timers() -> Agenda {
    Agenda::new(Section::Agenda, Arc::new(MemoryRows::default()))
}

pub(super) struct Scratch<S> {
    pub keyed: KeyedState<S>,
}

/// What the behaviour gave, or what its panic said.
pub(super) type Tried<T> = Result<Result<T, String>, StateError>;

impl<S: Data + Default> Scratch<S> {
    pub fn new(cells: Cells<S>) -> Self {
        let [agenda, clock_timers, endings] = std::array::from_fn(|_| no_timers());
        let (calls_on_end, has_emitted, fault, spare) = (false, false, None, None);
        Self { keyed: KeyedState { cells, agenda, clock_timers, endings, calls_on_end, has_emitted, fault, spare } }
    }

    /// A copy, in memory, of what `cells` hold of `key`.
    pub fn copy(cells: &Cells<S>, key: &Key) -> Result<Self, StateError> {
        let mut copy = Cells::new(Arc::new(MemoryRows::default()), StoredCells::default());
        for (slot, bytes) in cells.of_key(key)? {
            let state = codec::decode(&bytes)?;
            copy.get_or_insert(key, slot, || state)?;
        }
        Ok(Self::new(copy))
    }

    pub fn drop_timers(&mut self) {
        (self.keyed.agenda, self.keyed.clock_timers) = (no_timers(), no_timers());
    }

    pub fn with_context<Output, T>(
        &mut self,
        key: &Key,
        place: &Place,
        now: Timestamp,
        work: impl FnOnce(&mut Context<'_, S, Output>) -> T,
    ) -> Tried<T> {
        let (keyed, effects, phase) = (&mut self.keyed, &mut Nowhere, Phase::Now);
        let mut context = Context {
            key,
            place,
            now,
            keyed,
            effects,
            phase,
            position: 0,
            stream: 0,
            takes_timers: true,
            origin: Origin::default(),
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| work(&mut context)));
        self.keyed.fault.take().map_or(Ok(outcome.map_err(|panic| panic_message(&*panic))), Err)
    }

    /// Makes a call again. Its reject, if it has one, was reported the first time.
    pub fn repeat<B: Behaviour<State = S>>(&mut self, behaviour: &B, key: &Key, record: &Record<'_>) -> Tried<()> {
        let Record { place, now, cause, .. } = record;
        match *cause {
            Cause::Event(event) => {
                let event = codec::decode(event)?;
                self.with_context(key, place, *now, |context| _ = behaviour.on_event(event, context))
            }
            Cause::Timer { time, is_clock, is_after_end } => {
                if !is_clock {
                    self.keyed.agenda.remove(Due::timer(time, key.clone()));
                }
                let timer = Timer { time, is_clock, is_after_end };
                self.with_context(key, place, *now, |context| _ = behaviour.on_timer(timer, context))
            }
            Cause::SkippedTimer(time) => {
                self.keyed.agenda.remove(Due::timer(time, key.clone()));
                Ok(Ok(()))
            }
        }
    }
}
