mod effects;
mod keyed_state;

use keyweir_state::codec::Data;
use keyweir_state::keyed::{Due, OWN_SLOT, StateError};
use keyweir_state::parcel::Phase;
use keyweir_state::{Key, Place, Timestamp};

pub use effects::{Effects, FIRST_PROMPT, Origin};
pub(crate) use keyed_state::KeyedState;

/// What a [`Behaviour`](crate::Behaviour) can see and do while it handles one event or timer of one key.
pub struct Context<'a, State, Output> {
    pub(crate) key: &'a Key,
    pub(crate) place: &'a Place,
    pub(crate) now: Timestamp,
    pub(crate) keyed: &'a mut KeyedState<State>,
    pub(crate) effects: &'a mut dyn Effects<Output>,
    pub(crate) phase: Phase,
    /// The position of the next result among those of its time and key.
    pub(crate) position: u64,
    pub(crate) stream: u64,
    pub(crate) takes_timers: bool,
    pub(crate) origin: Origin<'a>,
}

impl<State: Data + Default, Output> Context<'_, State, Output> {
    /// The key.
    #[inline]
    pub fn key(&self) -> &Key {
        self.key
    }

    /// The time of the event or timer, which is also that of what is emitted. At the end of the input, it is the time
    /// of the input's latest event.
    #[inline]
    pub fn time(&self) -> Timestamp {
        self.place.time
    }

    /// Where the event stands in the order of all events.
    #[inline]
    pub fn place(&self) -> &Place {
        self.place
    }

    /// Processing time: the clock as it was logged with this input, so it is the same after a crash.
    #[inline]
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// The key's state, made by `Default` if it has none.
    #[inline]
    pub fn state(&mut self) -> &mut State {
        self.state_at(OWN_SLOT)
    }

    /// The key's state, if it has one. Unlike [`Context::state`], this gives the next snapshot nothing to write.
    #[inline]
    pub fn peek_state(&mut self) -> Option<&State> {
        self.peek_at(OWN_SLOT)
    }

    /// Removes the key's state, and returns it.
    pub fn take_state(&mut self) -> Option<State> {
        self.take_at(OWN_SLOT)
    }

    /// The state in one of the key's slots, made by `Default` if there is none.
    ///
    /// Each slot is stored and loaded by itself, so a key with a long history can keep a window or a page in each.
    /// Slot `i64::MIN` is that of [`Context::state`].
    #[inline]
    pub fn state_at(&mut self, slot: i64) -> &mut State {
        let KeyedState { cells, endings, calls_on_end, fault, spare, .. } = &mut *self.keyed;
        let create = || {
            if slot == OWN_SLOT && *calls_on_end && self.phase != Phase::Last {
                endings.insert(Due::timer(Timestamp::MIN, self.key.clone()), &[]);
            }
            State::default()
        };
        // After a failed read the behaviour goes on with a blank. The runner then throws the whole step away.
        noting(fault, cells.get_or_insert(self.key, slot, create)).unwrap_or_else(|| spare.insert(State::default()))
    }

    /// The state in a slot, if there is one.
    #[inline]
    pub fn peek_at(&mut self, slot: i64) -> Option<&State> {
        noting(&mut self.keyed.fault, self.keyed.cells.get(self.key, slot))?
    }

    /// Removes the state in a slot, and returns it.
    pub fn take_at(&mut self, slot: i64) -> Option<State> {
        if slot == OWN_SLOT && self.keyed.calls_on_end {
            self.keyed.endings.remove(Due::timer(Timestamp::MIN, self.key.clone()));
        }
        noting(&mut self.keyed.fault, self.keyed.cells.take(self.key, slot))?
    }

    /// Sets a timer that fires once the watermark is above `time`. A key has at most one for each time, and it fires
    /// before that key's events of the same time.
    pub fn set_timer(&mut self, time: Timestamp) {
        if self.takes_timers {
            self.keyed.agenda.insert(Due::timer(time, self.key.clone()), &[]);
        }
    }

    /// Removes the timer for `time`, if there is one.
    pub fn cancel_timer(&mut self, time: Timestamp) {
        self.keyed.agenda.remove(Due::timer(time, self.key.clone()));
    }

    /// Sets a timer that fires once [`Context::now`] has reached `time`, unless the input ends first.
    pub fn set_clock_timer(&mut self, time: Timestamp) {
        self.keyed.clock_timers.insert(Due::timer(time, self.key.clone()), &[]);
    }

    /// Removes the processing-time timer for `time`, if there is one.
    ///
    /// ```
    /// # use keyweir_behaviours::{Behaviour, Context, Delivery, Reject, Settings, Timer, harness::Harness};
    /// # use keyweir_state::Timestamp;
    /// /// Names each door that is still open at ten seconds.
    /// struct Alarm;
    ///
    /// impl Behaviour for Alarm {
    ///     # type Event = bool; type State = (); type Output = String;
    ///     # fn settings(&self) -> Settings { Settings::new().delivery(Delivery::Arrival) }
    ///     fn on_event(&self, is_open: bool, context: &mut Context<'_, (), String>) -> Result<(), Reject> {
    ///         let time = Timestamp::from_seconds(10);
    ///         Ok(if is_open { context.set_clock_timer(time) } else { context.cancel_clock_timer(time) })
    ///     }
    ///
    ///     fn on_timer(&self, _: Timer, context: &mut Context<'_, (), String>) -> Result<(), Reject> {
    ///         Ok(context.emit(context.key().to_string()))
    ///     }
    /// }
    ///
    /// let (mut harness, at) = (Harness::new(Alarm), Timestamp::from_seconds);
    /// harness.event("front", at(1), true).event("back", at(2), true).event("front", at(3), false).clock(at(10));
    /// assert_eq!(harness.outputs(), ["back"]);
    /// ```
    pub fn cancel_clock_timer(&mut self, time: Timestamp) {
        self.keyed.clock_timers.remove(Due::timer(time, self.key.clone()));
    }

    /// Passes a result on.
    pub fn emit(&mut self, output: Output) {
        let (time, stream, position) = (self.place.time, self.stream, self.position);
        self.position = position.wrapping_add(1);
        self.keyed.has_emitted = true;
        let place = Place { time, stream, key: self.key.clone(), position, ordinal: 0 };
        self.effects.emit(output, self.phase, place, self.origin);
    }

    /// Numbers a change of this key's state among those of its group, from 1. It is for a table, which emits nothing.
    #[doc(hidden)]
    pub fn number_change(&mut self) -> u64 {
        self.position = self.position.wrapping_add(1);
        self.position.wrapping_sub(FIRST_PROMPT)
    }

    /// Counts an event as left out on purpose, as a filter does.
    pub fn leave_out(&mut self) {
        self.effects.leave_out();
    }
}

#[inline]
fn noting<T>(fault: &mut Option<StateError>, result: Result<T, StateError>) -> Option<T> {
    result.map_err(|error| fault.get_or_insert(error)).ok()
}
