//! Runs a behaviour on state that is not the live one. What it emits goes nowhere.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use keyweir_state::codec::{self, Data};
use keyweir_state::keyed::{Agenda, Cells, Due, DueEvent, MemoryRows, RowPrefix, StateError, StoredCells};
use keyweir_state::{Key, Place, Timestamp};

use super::journal::{Cause, JournalEntry};
use super::{Call, Effects, KeyedState, Phase, Trigger, panic_message};
use crate::{Behaviour, Context, Reject, Timer};

pub(super) struct Nowhere;

impl<Output> Effects<Output> for Nowhere {
    fn emit(&mut self, _: Output, _: Phase, _: Place, _: Trigger<'_>) {}
    fn reject(&mut self, _: &Reject, _: &Key, _: &Place, _: Option<String>) {}
    fn leave_out(&mut self) {}
    fn out_of_order(&mut self) {}
}

fn no_timers() -> Agenda {
    Agenda::new(RowPrefix::Agenda, Arc::new(MemoryRows::default()))
}

pub(super) struct Scratch<S> {
    pub keyed: KeyedState<S>,
}

/// What the behaviour gave, or what its panic said.
pub(super) type Tried<T> = Result<Result<T, String>, StateError>;

impl<S: Data + Default> Scratch<S> {
    pub fn new(cells: Cells<S>) -> Self {
        Self { keyed: KeyedState::new(cells, |_| no_timers(), false) }
    }

    pub fn empty() -> Self {
        Self::new(Cells::new(Arc::new(MemoryRows::default()), StoredCells::default()))
    }

    /// A copy, in memory, of what `cells` hold of `key`.
    pub fn copy(cells: &Cells<S>, key: &Key) -> Result<Self, StateError> {
        let mut copy = Self::empty();
        for (slot, bytes) in cells.of_key(key)? {
            let state = codec::decode(&bytes)?;
            copy.keyed.cells.get_or_insert(key, slot, || state)?;
        }
        Ok(copy)
    }

    pub fn drop_timers(&mut self) {
        (self.keyed.agenda, self.keyed.clock_timers) = (no_timers(), no_timers());
    }

    /// Takes the first of its timers and of `events`, if that is due by `time`.
    pub fn next_due(
        &mut self,
        events: &mut BTreeSet<Due<Option<DueEvent>>>,
        time: Timestamp,
    ) -> Result<Option<Due<Option<DueEvent>>>, StateError> {
        let event_time = events.first().map(|due| due.time).filter(|first| *first <= time);
        Ok(match self.keyed.agenda.pop_if(|due| due.time <= event_time.unwrap_or(time))? {
            Some(Due { time, key, event: () }) => Some(Due { time, key, event: None }),
            None => event_time.and_then(|_| events.pop_first()),
        })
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
            trigger: Trigger::default(),
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| work(&mut context)));
        self.keyed.error.take().map_or(Ok(outcome.map_err(|panic| panic_message(&*panic))), Err)
    }

    /// Makes one step of a call again. Its reject, if it has one, was reported the first time.
    pub fn repeat<B: Behaviour<State = S>>(
        &mut self,
        behaviour: &B,
        key: &Key,
        record: &JournalEntry<'_>,
    ) -> Tried<()> {
        let JournalEntry { place, now, cause, .. } = record;
        if let Cause::Timer(Timer { time, is_clock: false, .. }) | Cause::SkippedTimer(time) = *cause {
            self.keyed.agenda.remove(Due::timer(time, key.clone()));
        }
        let (call, cursor) = match *cause {
            Cause::Event(event) => (Call::Event(event), None),
            Cause::Timer(timer) => (Call::Timer(timer), None),
            Cause::Resumed { call, cursor } => (call, Some(cursor)),
            Cause::SkippedTimer(_) => return Ok(Ok(())),
        };
        self.step(behaviour, key, place, *now, call, cursor.map(<[u8]>::to_vec)).map(|tried| tried.map(drop))
    }

    /// Makes the step of a call that starts at `cursor`, and gives the cursor of its next, if it has one.
    pub fn step<B: Behaviour<State = S>>(
        &mut self,
        behaviour: &B,
        key: &Key,
        place: &Place,
        now: Timestamp,
        call: Call<'_>,
        cursor: Option<Vec<u8>>,
    ) -> Tried<Option<Vec<u8>>> {
        self.keyed.resumed_at = cursor;
        let made = self.with_context(key, place, now, |context| call.make(behaviour, context))?;
        let next = self.keyed.suspended_at.take();
        Ok(match made {
            Ok(outcome) => Ok(outcome?.ok().and(next)),
            Err(panic) => Err(panic),
        })
    }
}
