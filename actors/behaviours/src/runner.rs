//! Runs a behaviour over one key group. The engine and the test harness share it.
//!
//! A caller gives it events ([`Runner::event`]) and says how far the input has come ([`Runner::advance`],
//! [`Runner::end`], [`Runner::set_clock`]). Then it calls [`Runner::fire_next`] for as long as it has room for results.
//! While it [is suspended](Runner::is_suspended) it takes events, but must not be told how far the input has come.

mod backlog;
mod call;
mod firing;
pub mod format_1;
mod history;
mod journal;
mod reading;
mod regrouping;
mod revisions;
mod scratch;
#[cfg(test)]
mod tests;
mod utc_windows;
mod visits;
mod waiting;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use keyweir_state::keyed::{Agenda, Cells, Changes, Due, DueEvent, OWN_SLOT, RowPrefix, Rows, StateError, StoredCells};
use keyweir_state::{Key, Place, Timestamp, codec};
use serde::{Deserialize, Serialize};

pub use firing::OutputProgress;
pub use keyweir_state::parcel::Phase;
pub use reading::{Finding, ListedEvent, Query};
pub use regrouping::RowCounts;
pub use revisions::{Revise, Succession};
pub use visits::Visits;
pub use waiting::Untimed;

pub use crate::context::{Effects, FIRST_PROMPT, Trigger};

use self::call::Call;
use self::history::History;
use self::journal::{Cause, JournalEntry};
use self::revisions::{Revisions, Schedule};
use self::utc_windows::UtcWindows;
use self::waiting::WaitingEvents;
use crate::context::KeyedState;
use crate::{Behaviour, Context, Delivery, Reject, Settings};

/// Why a runner can't go on. Its state is then half changed, and must be rebuilt from the log.
#[derive(Debug)]
pub enum CallError {
    /// State could not be read or written.
    State(StateError),
    /// The behaviour panicked, or a stateless stage after it did.
    Panic {
        /// Which call it was since [`Runner::begin`], from 1.
        step: u32,
        /// What the panic said.
        message: String,
        /// The key.
        key: Key,
        /// The event's place, or the timer's.
        place: Box<Place>,
    },
}

impl<E: Into<StateError>> From<E> for CallError {
    fn from(error: E) -> Self {
        Self::State(error.into())
    }
}

/// What a panic said.
pub fn panic_message(panic: &(dyn std::any::Any + Send)) -> String {
    let text = panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    text.unwrap_or("no message").to_owned()
}

/// The part of a runner's state that is saved whole.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    stored_cells: StoredCells,
    watermark: Timestamp,
    /// The time of the input's latest event, once it has ended.
    end: Option<Timestamp>,
    clock: Timestamp,
    fired: Fired,
    /// The position of the next result that doesn't wait for the watermark. Those come in no order of time or key, so
    /// they are counted across the group, which keeps each key's in the order in which they were made.
    prompt: u64,
    schedule: Schedule,
    history: history::Header,
    waiting: waiting::Header,
    utc_windows: UtcWindows,
    backlog: backlog::Header,
    /// What is still to be done for each key since an edit, and the next key.
    visiting: Option<(Visits, Key)>,
}

impl Default for Header {
    fn default() -> Self {
        Self {
            stored_cells: StoredCells::default(),
            watermark: Timestamp::MIN,
            end: None,
            clock: Timestamp::MIN,
            fired: Fired::default(),
            prompt: FIRST_PROMPT,
            schedule: Schedule::default(),
            history: history::Header::default(),
            waiting: waiting::Header::default(),
            utc_windows: UtcWindows::None,
            backlog: backlog::Header::default(),
            visiting: None,
        }
    }
}

/// The last timer or waiting event that the watermark made due.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Fired {
    time: Timestamp,
    key: Key,
    /// The position of the next result with that time and key.
    next_position: u64,
}

impl Default for Fired {
    fn default() -> Self {
        Self { time: Timestamp::MIN, key: Key::default(), next_position: 0 }
    }
}

/// A behaviour with the state of one key group.
pub struct Runner<B: Behaviour> {
    behaviour: Arc<B>,
    revisions: Revisions<B>,
    settings: Settings,
    stream: u64,
    keyed: KeyedState<B::State>,
    waiting: WaitingEvents,
    backlog: Agenda<DueEvent>,
    history: Option<Box<History<B::State>>>,
    header: Header,
    steps: u32,
    skips: Vec<(u32, String)>,
    /// How many of the next timers have their state in the processor's cache.
    timers_fetched: usize,
}

impl<B: Behaviour> Runner<B> {
    /// Restores a runner from the `rows` and `header` of a snapshot. Its results get `stream` in their places.
    pub fn new(behaviour: Arc<B>, stream: u64, rows: Arc<dyn Rows>, header: Header) -> Self {
        let settings = behaviour.settings();
        let revisions = Revisions::new(behaviour.clone(), rows.clone());
        let waiting = WaitingEvents::new(rows.clone(), header.waiting.clone());
        let backlog = Agenda::new(RowPrefix::Backlog, rows.clone());
        let cells = Cells::new(rows.clone(), header.stored_cells);
        let mut keyed = KeyedState::new(cells, |section| Agenda::new(section, rows.clone()), settings.calls_on_end);
        if settings.has_first_timer && header.watermark == Timestamp::MIN && header.end.is_none() {
            keyed.agenda.insert(Due::timer(Timestamp::MIN, Key::default()));
        }
        Self {
            behaviour,
            revisions,
            settings,
            stream,
            keyed,
            waiting,
            backlog,
            history: None,
            header,
            steps: 0,
            skips: Vec::new(),
            timers_fetched: 0,
        }
    }

    /// Starts counting calls of the behaviour from 1. Those in `skips` are rejected, with that cause, and not made.
    pub fn begin(&mut self, skips: Vec<(u32, String)>) {
        (self.steps, self.skips, self.timers_fetched) = (0, skips, 0);
        self.revisions.listed.clear();
    }

    /// Whether [`Runner::expect`] would make its next events quicker.
    pub fn wants_notice(&self) -> bool {
        self.settings.delivery != Delivery::EventTime && self.keyed.cells.is_large()
    }

    /// Gives notice of the keys and times of the next few events, so that their state is fetched all at once.
    pub fn expect(&self, events: &[(Key, Timestamp)]) {
        self.keyed.cells.fetch(events.iter().map(|(key, time)| (key, self.behaviour.likely_slot(*time))));
    }

    /// Raises the watermark.
    pub fn advance(&mut self, watermark: Timestamp) {
        assert!(!self.is_suspended(), "the watermark would overtake a suspended call");
        if !self.settings.waits_for_end {
            self.header.watermark = self.header.watermark.max(watermark);
        }
    }

    /// The input has ended, and its latest event was at `latest`.
    pub fn end(&mut self, latest: Timestamp) {
        assert!(!self.is_suspended(), "the end would overtake a suspended call");
        self.header.end.get_or_insert(latest);
    }

    /// Raises processing time.
    pub fn set_clock(&mut self, clock: Timestamp) {
        self.header.clock = self.header.clock.max(clock);
    }

    /// Makes a call whose results don't come in the order of the watermark, or queues it behind a suspended one.
    #[inline]
    fn call_promptly(
        &mut self,
        call: Call<'_>,
        key: &Key,
        place: &Place,
        phase: Phase,
        effects: &mut dyn Effects<B::Output>,
    ) -> Result<(), CallError> {
        if self.is_suspended() {
            self.queue(call, key, place, phase);
            return Ok(());
        }
        self.header.prompt = self.call(call, key, place, phase, self.header.prompt, effects)?;
        Ok(())
    }

    /// Calls the behaviour, and returns the position after that of its last result.
    #[inline]
    fn call(
        &mut self,
        call: Call<'_>,
        key: &Key,
        place: &Place,
        phase: Phase,
        position: u64,
        effects: &mut dyn Effects<B::Output>,
    ) -> Result<u64, CallError> {
        self.steps += 1;
        let takes_timers = match call {
            Call::Event(_) | Call::Partial(_) => true,
            Call::Timer(timer) => !timer.is_after_end || self.settings.chains_timers_after_end,
            Call::End | Call::Restate => false,
        };
        let (now, stream, keyed) = (self.header.clock, self.stream, &mut self.keyed);
        let shown = || if let Call::Event(event) = call { shown(&*self.behaviour, event) } else { None };
        let trigger = Trigger { event: Some(&shown), is_passed_on: self.settings.passes_events_on };
        let mut context = Context { key, place, now, keyed, effects, phase, position, stream, takes_timers, trigger };
        let outcome = match self.skips.iter().find(|(step, _)| *step == self.steps) {
            Some((_, cause)) => Ok(Ok(Err(Reject::new(cause)))),
            None => catch_unwind(AssertUnwindSafe(|| call.make(&*self.behaviour, &mut context))),
        };
        let position = context.position;
        if self.keyed.error.is_some() {
            return Err(CallError::State(self.keyed.error.take().expect("it was just seen")));
        }
        match outcome {
            Ok(Ok(Ok(()))) if self.keyed.suspended_at.is_some() => self.suspend(call, key, place, phase, position),
            Ok(Ok(Ok(()))) => {}
            Ok(Ok(Err(reject))) => {
                self.keyed.suspended_at = None;
                match call {
                    Call::Event(event) => effects.reject(&reject, key, place, self.shown_if_rejected(event)),
                    Call::Partial(_) => effects.reject(&reject, key, place, None),
                    Call::Timer(_) | Call::End | Call::Restate => {
                        effects.reject(&Reject::lost_result(reject), key, place, None)
                    }
                }
            }
            Ok(Err(error)) => return Err(error.into()),
            Err(panic) => {
                let (step, message) = (self.steps, panic_message(&*panic));
                return Err(CallError::Panic { step, message, key: key.clone(), place: Box::new(place.clone()) });
            }
        }
        if self.history.is_some() {
            self.journal(call, key, place)?;
        }
        Ok(position)
    }

    /// Adds the call that has just been made to the history. That ends with the input, so `on_end` is not in it.
    #[inline(never)]
    fn journal(&mut self, call: Call<'_>, key: &Key, place: &Place) -> Result<(), StateError> {
        let is_skipped = self.skips.iter().any(|(step, _)| *step == self.steps);
        let cause = match (call, self.keyed.resumed_at.as_deref(), is_skipped) {
            (Call::Event(event), None, false) => Cause::Event(event),
            (Call::Timer(timer), None, false) => Cause::Timer(timer),
            (Call::Timer(timer), None, true) if !timer.is_clock => Cause::SkippedTimer(timer.time),
            (Call::Event(_) | Call::Timer(_), Some(cursor), false) => Cause::Resumed { call, cursor },
            _ => return Ok(()),
        };
        let record = JournalEntry { place: place.clone(), now: self.header.clock, revision: self.revision(), cause };
        self.history.as_mut().map_or(Ok(()), |history| history.record(key, &record))
    }

    /// Lets go of what no later event can need, in about `steps` steps. It changes no result.
    pub fn tidy(&mut self, steps: usize) -> Result<(), StateError> {
        let reached = if self.header.end.is_some() { Timestamp::MAX } else { self.header.watermark };
        self.keyed.cells.sample();
        self.waiting.catch_up(reached, steps)?;
        self.expire_history(steps)
    }

    /// Its watermark.
    pub fn watermark(&self) -> Timestamp {
        self.header.watermark
    }

    /// What [`Context::number_change`] last gave, or 0.
    pub fn last_change(&self) -> u64 {
        self.header.prompt - FIRST_PROMPT
    }

    /// The key that this was given for.
    pub fn last_changed(&self) -> &Key {
        &self.keyed.last_changed
    }

    /// How many events wait for the watermark.
    pub fn waiting_events(&self) -> u64 {
        self.waiting.header.count
    }

    /// A key's own state.
    pub fn state(&mut self, key: &Key) -> Result<Option<&B::State>, StateError> {
        self.keyed.cells.get(key, OWN_SLOT)
    }

    /// A key's own state, encoded.
    pub fn encoded_state(&mut self, key: &Key) -> Result<Option<Vec<u8>>, StateError> {
        let Some(state) = self.state(key)? else { return Ok(None) };
        let mut bytes = Vec::new();
        codec::append(state, &mut bytes)?;
        Ok(Some(bytes))
    }

    /// The encoded own states of the first `limit` keys that are `from` or above.
    pub fn page(&self, from: &Key, limit: usize) -> Result<Vec<(Key, Vec<u8>)>, StateError> {
        self.keyed.cells.page(from, limit)
    }

    /// Adds what changed since the last call to `changes`. The header must be stored with them.
    pub fn save(&mut self, changes: &mut Changes) -> Result<Header, StateError> {
        self.header.stored_cells = self.keyed.cells.save(changes)?;
        self.agendas().into_iter().for_each(|agenda| agenda.save(changes));
        self.backlog.save(changes);
        self.header.waiting = self.waiting.save(changes)?;
        if let Some(history) = &mut self.history {
            self.header.history = history.save(changes)?;
        }
        self.revisions.save(changes);
        Ok(self.header.clone())
    }

    /// Gives up memory until about `budget` bytes are held. Call it only once every save so far is durable.
    pub fn shrink(&mut self, budget: usize) {
        self.revisions.shrink();
        let held = self.memory_bytes().max(1);
        let share = |bytes: usize| (bytes as u128 * budget as u128 / held as u128).try_into().unwrap_or(usize::MAX);
        // Timers are read back many at a time, and cells one by one. So the cells are spared if the timers make enough room.
        let timer_bytes =
            |runner: &mut Self| runner.agendas().map(|agenda| agenda.memory_bytes()).iter().sum::<usize>();
        let (cells, timers) = (self.keyed.cells.memory_bytes(), timer_bytes(self));
        let both = share(cells + timers);
        let for_timers = both.saturating_sub(cells).max(share(timers) / 8);
        self.agendas().into_iter().for_each(|agenda| agenda.shrink(for_timers));
        let left = timer_bytes(self);
        let is_enough = cells + left <= both.saturating_add(both / 3);
        self.keyed.cells.shrink(if is_enough { usize::MAX } else { both.saturating_sub(left) });
        self.backlog.shrink(share(self.backlog.memory_bytes()));
        self.waiting.shrink(share);
        self.history.iter_mut().for_each(|history| history.shrink(share));
    }

    fn agendas(&mut self) -> [&mut Agenda; 3] {
        [&mut self.keyed.agenda, &mut self.keyed.clock_timers, &mut self.keyed.endings]
    }

    /// How many rows the next save would write.
    pub fn dirty(&self) -> usize {
        let KeyedState { cells, agenda, clock_timers, endings, .. } = &self.keyed;
        let history = self.history.as_ref().map_or(0, |history| history.dirty());
        let agendas: usize = [agenda, clock_timers, endings].map(Agenda::dirty).iter().sum();
        history + self.waiting.dirty() + self.backlog.dirty() + cells.dirty() + agendas
    }

    /// An estimate of the memory held.
    pub fn memory_bytes(&self) -> usize {
        let KeyedState { cells, agenda, clock_timers, endings, .. } = &self.keyed;
        let history = self.history.as_ref().map_or(0, |history| history.memory_bytes());
        let agendas: usize = [agenda, clock_timers, endings].map(Agenda::memory_bytes).iter().sum();
        history + self.waiting.memory_bytes() + self.backlog.memory_bytes() + cells.memory_bytes() + agendas
    }
}

/// An encoded event as JSON, for a reject.
#[cold]
fn shown<B: Behaviour>(behaviour: &B, event: &[u8]) -> Option<String> {
    Some(behaviour.show_event(&codec::decode(event).ok()?).to_json())
}
