use std::fmt::Display;
use std::ops::Range;

use keyweir_state::codec::Data;
use keyweir_state::keyed::OWN_SLOT;
use keyweir_state::{Place, Timestamp, Value};
use serde::{Deserialize, Serialize};

use crate::{Context, Reject, display};

/// What a stage does with each key's events.
///
/// Every copy of a key group runs the same behaviour over the same log, and runs it again after a crash. So it must be
/// deterministic: it gets time from its [`Context`], and never reads a clock, draws a random number or depends on a
/// hash map's order.
///
/// Only [`Behaviour::on_event`] must be written. The other methods, in their order here:
///
/// | To | Write |
/// |---|---|
/// | Say how it is run | `settings`, `check`, `deadline` |
/// | Act as time passes | `on_timer`, `on_end` |
/// | Show people more than the serde form | `show_state`, `show_event` |
/// | Run faster, with the same results | `likely_slot`, `earliest_timer`; `fold_range`, `fold` and `on_partial` together |
/// | Upgrade a built-in window | `keeping_utc_windows` |
pub trait Behaviour: Send + Sync + 'static {
    /// What it takes.
    type Event: Data;
    /// What it keeps for each key.
    type State: Data + Default;
    /// What it emits.
    type Output: Send + 'static;

    /// How the engine runs it.
    fn settings(&self) -> Settings {
        Settings::new()
    }

    /// Says what is wrong with its own settings, such as a window of no length. The job is then refused.
    fn check(&self) -> Result<(), String> {
        Ok(())
    }

    /// The highest watermark at which an event of this time is not yet late.
    fn deadline(&self, time: Timestamp) -> Timestamp {
        time
    }

    /// Handles an event. An error rejects the event, but undoes nothing: check first, and change the state second.
    ///
    /// A call that may have very many results, of this method or the next two, should [suspend](Context::suspend) itself.
    fn on_event(&self, event: Self::Event, context: &mut Context<'_, Self::State, Self::Output>) -> Result<(), Reject>;

    /// Handles a timer that this key set. An error is reported as a reject.
    fn on_timer(&self, timer: Timer, context: &mut Context<'_, Self::State, Self::Output>) -> Result<(), Reject> {
        let _ = (timer, context);
        Ok(())
    }

    /// Called when the input has ended, after the last timer, for each key that still has a [`Context::state`].
    fn on_end(&self, context: &mut Context<'_, Self::State, Self::Output>) -> Result<(), Reject> {
        let _ = context;
        Ok(())
    }

    /// A key's state, for people who inspect it. `slots` are those that it has, and `context` holds a copy of them as
    /// of [`Context::time`], so nothing that is done here lasts.
    fn show_state(&self, slots: &[i64], context: &mut Context<'_, Self::State, Self::Output>) -> Value {
        display::slots(slots, context)
    }

    /// An event, as a reject or a key's history shows it.
    fn show_event(&self, event: &Self::Event) -> Value {
        display::to_value(event)
    }

    /// The slot that an event of this time is likely to use, so that it can be fetched early. A wrong one only costs
    /// time.
    fn likely_slot(&self, time: Timestamp) -> i64 {
        let _ = time;
        OWN_SLOT
    }

    /// The earliest time that a timer can have, now or later, once all those below `watermark` have fired. A sink then
    /// need not hear of each watermark before that. If a timer is earlier after all, its results may be out of order.
    fn earliest_timer(&self, watermark: Timestamp) -> Timestamp {
        watermark
    }

    /// The times around `time` within which a source may [fold](Behaviour::fold) a key's events into one partial
    /// aggregate, and send that in their place. With `None`, each event is sent by itself.
    ///
    /// It is only for [`Delivery::AnyOrder`]. Which events are folded depends on where the input was cut, so results
    /// must not. A later time must have no earlier [`Behaviour::deadline`].
    fn fold_range(&self, time: Timestamp) -> Option<Range<Timestamp>> {
        let _ = time;
        None
    }

    /// Adds an event to a partial aggregate, which starts at its default. After an error that must be as it was, and
    /// the event is sent by itself.
    fn fold(&self, partial: &mut Self::State, event: &Self::Event, place: &Place) -> Result<(), Reject> {
        let _ = (partial, event, place);
        Err(Reject::new("the stage can't fold its events"))
    }

    /// Does what [`Behaviour::on_event`] would with each event of `partial`. `context` has the time of one of them.
    fn on_partial(
        &self,
        partial: Self::State,
        context: &mut Context<'_, Self::State, Self::Output>,
    ) -> Result<(), Reject> {
        let _ = (partial, context);
        Err(Reject::new("the stage can't fold its events"))
    }

    /// Called for each key after an edit of a query, to turn the rows that it has given into those of the new text.
    #[doc(hidden)]
    fn on_restate(&self, _: &mut Context<'_, Self::State, Self::Output>) {}

    /// Called when a key's own state has been made again from its history, with the state that this replaces.
    #[doc(hidden)]
    fn refill(&self, _live: Self::State, _made_again: &mut Self::State) {}

    /// The behaviour that goes on with state from the first release, which cut windows of a fixed size on UTC's grid
    /// whatever their zone. It keeps that grid up to the windows that hold `until`. Only the built-in windows need one.
    fn keeping_utc_windows(&self, until: Timestamp) -> Option<Self>
    where
        Self: Sized,
    {
        let _ = until;
        None
    }
}

/// When a behaviour sees an event.
// Plans store this by its order, so new ones go last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Delivery {
    /// In the order of event time, once the watermark has passed it or the input has gone quiet. After such a pause an
    /// event may come that is older than one which its key has had. It is applied next.
    #[default]
    EventTime,
    /// At once, unless it is late. For behaviours whose results don't depend on the order of their events, such as
    /// windows.
    AnyOrder,
    /// At once, and nothing is late. Results may depend on how splits interleave.
    Arrival,
}

/// How the engine runs a [`Behaviour`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub(crate) description: String,
    pub(crate) delivery: Delivery,
    pub(crate) calls_on_end: bool,
    pub(crate) chains_timers_after_end: bool,
    pub(crate) waits_for_end: bool,
    pub(crate) events_pass_timers: bool,
    /// Whether what it emits are the events that it was given.
    pub(crate) passes_events_on: bool,
    /// Whether what it emits are the matches of rules.
    pub(crate) runs_rules: bool,
    /// See [`Settings::gives_windows`].
    pub(crate) gives_windows: bool,
    /// See [`Settings::is_of_query`].
    pub(crate) is_of_query: bool,
    /// Whether the empty key starts with a timer before all events.
    pub(crate) has_first_timer: bool,
    /// See [`Settings::numbering_changes`].
    pub(crate) numbers_changes: bool,
}

impl Settings {
    /// Events in the order of event time, and a call of [`Behaviour::on_end`] for each key.
    pub fn new() -> Self {
        Self {
            description: String::new(),
            delivery: Delivery::EventTime,
            calls_on_end: true,
            chains_timers_after_end: false,
            waits_for_end: false,
            events_pass_timers: false,
            passes_events_on: false,
            runs_rules: false,
            gives_windows: false,
            is_of_query: false,
            has_first_timer: false,
            numbers_changes: false,
        }
    }

    /// Names whatever gives the stored state its meaning, such as a window's size. State that was stored under another
    /// description is refused.
    pub fn description(self, description: impl Display) -> Self {
        Self { description: description.to_string(), ..self }
    }

    /// When it sees an event.
    pub fn delivery(self, delivery: Delivery) -> Self {
        Self { delivery, ..self }
    }

    /// Leaves out the calls of [`Behaviour::on_end`], which saves an index entry for each key.
    pub fn without_on_end(self) -> Self {
        Self { calls_on_end: false, ..self }
    }

    /// Lets a timer that fires [after the end](Timer::is_after_end) set further timers. Without this they are dropped,
    /// so that a periodic timer can't keep a job from finishing.
    pub fn chain_timers_after_end(self) -> Self {
        Self { chains_timers_after_end: true, ..self }
    }

    /// On a quiet stream, lets an event be applied before earlier timers, which still wait for the watermark. Say so if
    /// the state knows without them what has run out. Otherwise an event that has a timer before it waits too.
    pub fn let_events_pass_timers(self) -> Self {
        Self { events_pass_timers: true, ..self }
    }

    /// Ignores the watermark, so no event-time timer fires until the input has ended. For results that depend on
    /// events that may come any time later.
    pub fn wait_for_end(self) -> Self {
        Self { waits_for_end: true, ..self }
    }

    /// Lets its timers call [`Context::number_change`] too. Their results then come in no order of time.
    #[doc(hidden)]
    pub fn numbering_changes(self) -> Self {
        Self { numbers_changes: true, ..self }
    }

    /// Whether it is one of a query's operators. No silence releases their events, their timers fire after the events
    /// of the same time, and a finite input with no time is always a reference table to them.
    pub fn is_of_query(&self) -> bool {
        self.is_of_query
    }

    /// Whether its results are windows, which only the watermark closes.
    pub fn gives_windows(&self) -> bool {
        self.gives_windows
    }

    /// What [`Settings::description`] set.
    pub fn get_description(&self) -> &str {
        &self.description
    }

    /// What [`Settings::delivery`] set.
    pub fn get_delivery(&self) -> Delivery {
        self.delivery
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::new()
    }
}

/// A timer that has come due.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timer {
    pub(crate) time: Timestamp,
    pub(crate) is_clock: bool,
    pub(crate) is_after_end: bool,
}

impl Timer {
    /// The time that it was set for.
    pub fn time(self) -> Timestamp {
        self.time
    }

    /// Whether it was set by [`Context::set_clock_timer`], in processing time.
    pub fn is_clock(self) -> bool {
        self.is_clock
    }

    /// Whether it fires only because the input has ended: its time is after the input's latest event.
    pub fn is_after_end(self) -> bool {
        self.is_after_end
    }
}
