mod effects;
mod keyed_state;

use std::ops::{Bound, RangeBounds, RangeInclusive};

use keyweir_state::codec::{self, Data};
use keyweir_state::keyed::{Direction, Due, OWN_SLOT, StateError};
use keyweir_state::parcel::Phase;
use keyweir_state::{Key, Place, Timestamp};

pub use effects::{Effects, FIRST_PROMPT, Trigger};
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
    pub(crate) trigger: Trigger<'a>,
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
        let KeyedState { cells, endings, calls_on_end, error, spare, .. } = &mut *self.keyed;
        let create = || {
            if slot == OWN_SLOT && *calls_on_end && self.phase != Phase::Last {
                endings.insert(Due::timer(Timestamp::MIN, self.key.clone()));
            }
            State::default()
        };
        // After a failed read the behaviour goes on with a blank. The runner then throws the whole step away.
        noting(error, cells.get_or_insert(self.key, slot, create)).unwrap_or_else(|| spare.insert(State::default()))
    }

    /// The state in a slot, if there is one.
    #[inline]
    pub fn peek_at(&mut self, slot: i64) -> Option<&State> {
        noting(&mut self.keyed.error, self.keyed.cells.get(self.key, slot))?
    }

    /// Removes the state in a slot, and returns it.
    pub fn take_at(&mut self, slot: i64) -> Option<State> {
        if slot == OWN_SLOT && self.keyed.calls_on_end {
            self.keyed.endings.remove(Due::timer(Timestamp::MIN, self.key.clone()));
        }
        noting(&mut self.keyed.error, self.keyed.cells.take(self.key, slot))?
    }

    /// The first `limit` slots in `range` that have state, the lowest first. That of [`Context::state`] is left out.
    ///
    /// Its cost goes with what it finds, and not with how many slots the key has, in memory or on disk.
    pub fn slots(&mut self, range: impl RangeBounds<i64>, limit: usize) -> Vec<i64> {
        self.scan(range, Direction::Forwards, limit)
    }

    /// As [`Context::slots`], the highest first. With a slot for each time, `slots_back(..=time, 1)` is the one as of
    /// `time`.
    pub fn slots_back(&mut self, range: impl RangeBounds<i64>, limit: usize) -> Vec<i64> {
        self.scan(range, Direction::Backwards, limit)
    }

    fn scan(&mut self, range: impl RangeBounds<i64>, direction: Direction, limit: usize) -> Vec<i64> {
        let Some(range) = inclusive(range) else { return Vec::new() };
        noting(&mut self.keyed.error, self.keyed.cells.scan(self.key, range, direction, limit)).unwrap_or_default()
    }

    /// Says that this call has more to do. Once it has returned and there is room for more results, it is made again,
    /// with the same event or timer, and [`Context::resumed`] gives `cursor`. A call that returns an error is over.
    ///
    /// Until then nothing else happens to this key or any other of its group, and the cursor survives a crash. So an
    /// event with a million results can give a few hundred at a time, and they are the same as if it gave all at once.
    ///
    /// ```
    /// # use keyweir_behaviours::{Behaviour, Context, Reject, harness::Harness};
    /// # use keyweir_state::Timestamp;
    /// /// Counts up to each event, a hundred numbers at a time.
    /// struct Count;
    ///
    /// impl Behaviour for Count {
    ///     # type Event = u32; type State = (); type Output = u32;
    ///     fn on_event(&self, end: u32, context: &mut Context<'_, (), u32>) -> Result<(), Reject> {
    ///         let start: u32 = context.resumed().unwrap_or(0);
    ///         let next = end.min(start + 100);
    ///         (start..next).for_each(|number| context.emit(number));
    ///         if next < end {
    ///             context.suspend(&next);
    ///         }
    ///         Ok(())
    ///     }
    /// }
    ///
    /// let mut harness = Harness::new(Count).restore_after_each_input();
    /// harness.event("key", Timestamp::from_seconds(1), 250).end();
    /// assert_eq!((harness.outputs().len(), harness.largest_step()), (250, 100));
    /// ```
    pub fn suspend<Cursor: Data>(&mut self, cursor: &Cursor) {
        let encoded = codec::append(cursor, self.keyed.suspended_at.insert(Vec::new()));
        noting(&mut self.keyed.error, encoded);
    }

    /// The cursor that this call was [suspended](Context::suspend) at, which must be of the same type, or `None` in its
    /// first step.
    pub fn resumed<Cursor: Data>(&mut self) -> Option<Cursor> {
        noting(&mut self.keyed.error, codec::decode(self.keyed.resumed_at.as_ref()?))
    }

    /// Sets a timer that fires once the watermark is above `time`. A key has at most one for each time, and it fires
    /// before that key's events of the same time.
    pub fn set_timer(&mut self, time: Timestamp) {
        if self.takes_timers {
            self.keyed.agenda.insert(Due::timer(time, self.key.clone()));
        }
    }

    /// Removes the timer for `time`, if there is one.
    pub fn cancel_timer(&mut self, time: Timestamp) {
        self.keyed.agenda.remove(Due::timer(time, self.key.clone()));
    }

    /// Sets a timer that fires once [`Context::now`] has reached `time`, unless the input ends first.
    pub fn set_clock_timer(&mut self, time: Timestamp) {
        self.keyed.clock_timers.insert(Due::timer(time, self.key.clone()));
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
        self.emit_at(self.place.time, output);
    }

    /// Only a result that doesn't wait for the watermark may have a later time than its call.
    pub(crate) fn emit_at(&mut self, time: Timestamp, output: Output) {
        let (stream, position) = (self.stream, self.position);
        self.position = position.wrapping_add(1);
        self.keyed.has_emitted = true;
        let place = Place { time, stream, key: self.key.clone(), position, ordinal: 0 };
        self.effects.emit(output, self.phase, place, self.trigger);
    }

    /// Numbers a change of this key's state among those of its group, from 1. It is for a table, which emits nothing.
    #[doc(hidden)]
    pub fn number_change(&mut self) -> u64 {
        self.position = self.position.wrapping_add(1);
        self.keyed.last_changed.clone_from(self.key);
        self.position.wrapping_sub(FIRST_PROMPT)
    }

    /// Counts an event as left out on purpose, as a filter does.
    pub fn leave_out(&mut self) {
        self.effects.leave_out();
    }
}

#[inline]
fn noting<T>(first: &mut Option<StateError>, result: Result<T, impl Into<StateError>>) -> Option<T> {
    result.map_err(|error| first.get_or_insert(error.into())).ok()
}

/// The same slots as a range with both its ends, unless that is beyond the first or the last slot.
fn inclusive(range: impl RangeBounds<i64>) -> Option<RangeInclusive<i64>> {
    let end = |bound: Bound<&i64>, inwards: i64, open: i64| match bound {
        Bound::Included(slot) => Some(*slot),
        Bound::Excluded(slot) => slot.checked_add(inwards),
        Bound::Unbounded => Some(open),
    };
    Some(end(range.start_bound(), 1, i64::MIN)?..=end(range.end_bound(), -1, i64::MAX)?)
}
