//! Runs a behaviour over one key group. The engine and the test harness share it.
//!
//! A caller gives it events ([`Runner::event`]) and says how far the input has come ([`Runner::advance`],
//! [`Runner::end`], [`Runner::set_clock`]). Then it calls [`Runner::fire_next`] for as long as it has room for results.

mod editions;
mod history;
mod journal;
mod reading;
mod scratch;
#[cfg(test)]
mod tests;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use keyweir_state::keyed::{Agenda, Cells, Changes, Due, OWN_SLOT, Rows, Section, StateError, StoredCells};
use keyweir_state::{Key, Place, Timestamp, codec};
use serde::{Deserialize, Serialize};

pub use editions::{Revise, Succession};
pub use keyweir_state::parcel::Phase;
pub use reading::{Finding, ListedEvent, Query};

use self::editions::{Editions, Schedule};
use self::history::History;
use self::journal::{Cause, Record};
use crate::{Behaviour, Context, Delivery, Reject, Settings, Timer};

/// The cause of a late event's reject.
pub const LATE: &str = "late";

/// The position of a group's first result that doesn't wait for the watermark, above those of all that do.
pub(crate) const FIRST_PROMPT: u64 = 1 << 63;

/// Takes what a behaviour gives out.
pub trait Effects<Output> {
    /// A result.
    fn emit(&mut self, output: Output, phase: Phase, place: Place);
    /// An event that can't be used, as JSON, or a timer that failed.
    fn reject(&mut self, cause: &str, key: &Key, place: &Place, event: Option<String>);
    /// An event was left out on purpose.
    fn leave_out(&mut self);
}

/// Why a runner can't go on. Its state is then half changed, and must be rebuilt from the log.
#[derive(Debug)]
pub enum Fault {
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

impl<E: Into<StateError>> From<E> for Fault {
    fn from(error: E) -> Self {
        Self::State(error.into())
    }
}

/// What a panic said.
pub fn panic_message(panic: &(dyn std::any::Any + Send)) -> String {
    let text = panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    text.unwrap_or("no message").to_owned()
}

pub(crate) struct KeyedState<S> {
    pub(crate) cells: Cells<S>,
    pub(crate) agenda: Agenda,
    pub(crate) clock_timers: Agenda,
    pub(crate) endings: Agenda,
    pub(crate) calls_on_end: bool,
    pub(crate) has_emitted: bool,
    pub(crate) fault: Option<StateError>,
    pub(crate) spare: Option<S>,
}

/// The part of a runner's state that is saved whole.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    stored_cells: StoredCells,
    watermark: Timestamp,
    /// The time of the input's latest event, once it has ended.
    end: Option<Timestamp>,
    clock: Timestamp,
    /// The time and key of the last timer or waiting event, and the position of their next result.
    fired: (Timestamp, Key, u64),
    /// The position of the next result that doesn't wait for the watermark. Those come in no order of time or key, so
    /// they are counted across the group, which keeps each key's in the order in which they were made.
    prompt: u64,
    schedule: Schedule,
    history: history::Header,
}

impl Default for Header {
    fn default() -> Self {
        let (start, fired) = (Timestamp::MIN, (Timestamp::MIN, Key::default(), 0));
        Self {
            stored_cells: StoredCells::default(),
            watermark: start,
            end: None,
            clock: start,
            fired,
            prompt: FIRST_PROMPT,
            schedule: Schedule::default(),
            history: history::Header::default(),
        }
    }
}

/// How far a runner's results have come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reach {
    /// No later result has a time below this.
    pub watermark: Timestamp,
    /// No later result of an ordered phase sorts below this. `None` once there will be no more results.
    pub bound: Option<(Phase, Timestamp, Key)>,
    /// Whether [`Runner::fire_next`] has something to do.
    pub has_due: bool,
}

enum Call<'a> {
    Event(&'a [u8]),
    Part(&'a [u8]),
    Timer(Timer),
    End,
}

/// A behaviour with the state of one key group.
pub struct Runner<B: Behaviour> {
    behaviour: Arc<B>,
    editions: Editions<B>,
    settings: Settings,
    stream: u64,
    keyed: KeyedState<B::State>,
    history: Option<Box<History<B::State>>>,
    header: Header,
    steps: u32,
    skips: Vec<(u32, String)>,
}

impl<B: Behaviour> Runner<B> {
    /// Restores a runner from the `rows` and `header` of a snapshot. Its results get `stream` in their places.
    pub fn new(behaviour: Arc<B>, stream: u64, rows: Arc<dyn Rows>, header: Header) -> Self {
        let settings = behaviour.settings();
        let editions = Editions::new(behaviour.clone(), rows.clone());
        let keyed = KeyedState {
            cells: Cells::new(rows.clone(), header.stored_cells),
            agenda: Agenda::new(Section::Agenda, rows.clone()),
            clock_timers: Agenda::new(Section::ClockTimers, rows.clone()),
            endings: Agenda::new(Section::Endings, rows),
            calls_on_end: settings.calls_on_end,
            has_emitted: false,
            fault: None,
            spare: None,
        };
        Self { behaviour, editions, settings, stream, keyed, history: None, header, steps: 0, skips: Vec::new() }
    }

    /// Starts counting calls of the behaviour from 1. Those in `skips` are rejected, with that cause, and not made.
    pub fn begin(&mut self, skips: Vec<(u32, String)>) {
        (self.steps, self.skips) = (0, skips);
        self.editions.listed.clear();
    }

    /// Whether [`Runner::expect`] would make its next events quicker.
    pub fn wants_notice(&self) -> bool {
        self.settings.delivery != Delivery::EventTime && self.keyed.cells.is_large()
    }

    /// Gives notice of the keys and times of the next few events, so that their state is fetched all at once.
    pub fn expect(&self, events: &[(Key, Timestamp)]) {
        self.keyed.cells.fetch(events.iter().map(|(key, time)| (key, self.behaviour.likely_slot(*time))));
    }

    /// Takes an event, encoded by [`codec`]. It is rejected if it is late by this group's watermark.
    #[inline]
    pub fn event(
        &mut self,
        key: &Key,
        place: &Place,
        event: &[u8],
        effects: &mut dyn Effects<B::Output>,
    ) -> Result<(), Fault> {
        let (delivery, watermark) = (self.settings.delivery, self.header.watermark);
        if place.time < watermark && delivery != Delivery::Arrival && self.behaviour.deadline(place.time) < watermark {
            effects.reject(LATE, key, place, shown::<B>(event));
            return Ok(());
        }
        if delivery == Delivery::EventTime {
            let due = Due { time: place.time, key: key.clone(), event: Some(Box::new(place.clone())) };
            self.keyed.agenda.insert(due, event);
            return Ok(());
        }
        self.header.prompt = self.call(Call::Event(event), key, place, Phase::Now, self.header.prompt, effects)?;
        Ok(())
    }

    /// Takes an encoded part into which a producer has [folded](Behaviour::fold) `events`, the first of them at `place`.
    ///
    /// A producer folds only what can't be late. If an operator has accepted the loss of its log, a part may be late
    /// all the same, and then each of its events is reported at that one place.
    pub fn part(
        &mut self,
        key: &Key,
        place: &Place,
        (events, part): (u32, &[u8]),
        effects: &mut dyn Effects<B::Output>,
    ) -> Result<(), Fault> {
        if place.time < self.header.watermark && self.behaviour.deadline(place.time) < self.header.watermark {
            (0..events).for_each(|ordinal| effects.reject(LATE, key, &Place { ordinal, ..place.clone() }, None));
            return Ok(());
        }
        self.header.prompt = self.call(Call::Part(part), key, place, Phase::Now, self.header.prompt, effects)?;
        Ok(())
    }

    /// Raises the watermark.
    pub fn advance(&mut self, watermark: Timestamp) {
        if !self.settings.waits_for_end {
            self.header.watermark = self.header.watermark.max(watermark);
        }
    }

    /// Every split is idle, and the latest event received is at `latest`: waiting events need wait no longer.
    pub fn idle(&mut self, latest: Timestamp) {
        if self.settings.delivery == Delivery::EventTime {
            self.advance(latest.saturating_add_nanos(1));
        }
    }

    /// The input has ended, and its latest event was at `latest`.
    pub fn end(&mut self, latest: Timestamp) {
        self.header.end.get_or_insert(latest);
    }

    /// Raises processing time.
    pub fn set_clock(&mut self, clock: Timestamp) {
        self.header.clock = self.header.clock.max(clock);
    }

    /// Handles the next timer, waiting event or ending that is due, and says whether there was one.
    pub fn fire_next(&mut self, effects: &mut dyn Effects<B::Output>) -> Result<bool, Fault> {
        if self.change_due()?.is_some() {
            self.change()?;
            return Ok(true);
        }
        let Header { watermark, end, clock, .. } = self.header;
        if let Some((due, event)) = self.keyed.agenda.pop_if(|due| end.is_some() || due.time < watermark)? {
            // A timer that was set in the past fires now, so that results stay in order.
            let time = due.time.max(self.header.fired.0);
            let is_same = (time, &due.key) == (self.header.fired.0, &self.header.fired.1);
            let first = if is_same { self.header.fired.2 } else { 0 };
            let next = match &due.event {
                Some(place) => self.call(Call::Event(&event), &due.key, place, Phase::Sorted, first, effects)?,
                None => {
                    let is_after_end = end.is_some_and(|latest| due.time > latest);
                    let timer = Timer { time: due.time, is_clock: false, is_after_end };
                    self.call(Call::Timer(timer), &due.key, &self.own_place(time), Phase::Sorted, first, effects)?
                }
            };
            self.header.fired = (time, due.key, next);
        } else if let Some(latest) = end {
            let Some((due, _)) = self.keyed.endings.pop_if(|_| true)? else { return Ok(false) };
            self.call(Call::End, &due.key, &self.own_place(latest), Phase::Last, 1 << 62, effects)?;
        } else {
            let Some((due, _)) = self.keyed.clock_timers.pop_if(|due| due.time <= clock)? else { return Ok(false) };
            let timer = Timer { time: due.time, is_clock: true, is_after_end: false };
            let time = if watermark == Timestamp::MIN { due.time } else { watermark };
            let (place, position) = (self.own_place(time), self.header.prompt);
            self.header.prompt = self.call(Call::Timer(timer), &due.key, &place, Phase::Now, position, effects)?;
        }
        Ok(true)
    }

    fn own_place(&self, time: Timestamp) -> Place {
        Place { time, stream: self.stream, ..Place::default() }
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
    ) -> Result<u64, Fault> {
        self.steps += 1;
        let takes_timers = match call {
            Call::Event(_) | Call::Part(_) => true,
            Call::Timer(timer) => !timer.is_after_end || self.settings.chains_timers_after_end,
            Call::End => false,
        };
        let (now, stream, keyed) = (self.header.clock, self.stream, &mut self.keyed);
        let mut context = Context { key, place, now, keyed, effects, phase, position, stream, takes_timers };
        let outcome = match self.skips.iter().find(|(step, _)| *step == self.steps) {
            Some((_, cause)) => Ok(Ok(Err(Reject::new(cause)))),
            None => catch_unwind(AssertUnwindSafe(|| match call {
                Call::Event(event) => codec::decode(event).map(|event| self.behaviour.on_event(event, &mut context)),
                Call::Part(part) => codec::decode(part).map(|part| self.behaviour.on_part(part, &mut context)),
                Call::Timer(timer) => Ok(self.behaviour.on_timer(timer, &mut context)),
                Call::End => Ok(self.behaviour.on_end(&mut context)),
            })),
        };
        let position = context.position;
        if self.keyed.fault.is_some() {
            return Err(Fault::State(self.keyed.fault.take().expect("it was just seen")));
        }
        match outcome {
            Ok(Ok(Ok(()))) => {}
            Ok(Ok(Err(reject))) => {
                let event = if let Call::Event(event) = call { self.shown_if_rejected(event) } else { None };
                effects.reject(&reject.to_string(), key, place, event);
            }
            Ok(Err(error)) => return Err(error.into()),
            Err(panic) => {
                let (step, message) = (self.steps, panic_message(&*panic));
                return Err(Fault::Panic { step, message, key: key.clone(), place: Box::new(place.clone()) });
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
        let cause = match (call, self.skips.iter().any(|(step, _)| *step == self.steps)) {
            (Call::Event(event), false) => Cause::Event(event),
            (Call::Timer(timer), false) => timer.into(),
            (Call::Timer(timer), true) if !timer.is_clock => Cause::SkippedTimer(timer.time),
            _ => return Ok(()),
        };
        let record = Record { place: place.clone(), now: self.header.clock, edition: self.edition(), cause };
        self.history.as_mut().map_or(Ok(()), |history| history.record(key, &record))
    }

    /// How far the results have come.
    pub fn reach(&mut self) -> Result<Reach, StateError> {
        let Header { watermark, end, clock, .. } = self.header;
        // What `on_end` emits has the time of the latest event, so later stages must not be told that it has passed.
        let cap = end.unwrap_or(Timestamp::MAX);
        if let Some(time) = self.change_due()? {
            let time = self.keyed.agenda.first()?.map_or(time, |due| due.time.min(time));
            let time = if end.is_some() { time } else { time.min(watermark) };
            let bound = Some((Phase::Sorted, time, Key::default()));
            return Ok(Reach { watermark: time.min(cap), bound, has_due: true });
        }
        if let Some(due) = self.keyed.agenda.first()?.filter(|due| end.is_some() || due.time < watermark) {
            let bound = Some((Phase::Sorted, due.time, due.key.clone()));
            return Ok(Reach { watermark: due.time.min(cap), bound, has_due: true });
        }
        if end.is_some() {
            let bound = self.keyed.endings.first()?.map(|due| (Phase::Last, cap, due.key.clone()));
            return Ok(Reach { watermark: cap, has_due: bound.is_some(), bound });
        }
        if self.header.fired.0 < watermark {
            self.header.fired = (watermark, Key::default(), 0);
        }
        let has_due = self.next_clock_timer()?.is_some_and(|time| time <= clock);
        let next = if watermark == Timestamp::MIN { watermark } else { self.behaviour.earliest_timer(watermark) };
        Ok(Reach { watermark, bound: Some((Phase::Sorted, next.max(watermark), Key::default())), has_due })
    }

    /// When the first processing-time timer is due.
    pub fn next_clock_timer(&mut self) -> Result<Option<Timestamp>, StateError> {
        let is_running = self.header.end.is_none();
        Ok(self.keyed.clock_timers.first()?.map(|due| due.time).filter(|_| is_running))
    }

    /// What [`Context::number_change`] last gave, or 0.
    pub fn last_change(&self) -> u64 {
        self.header.prompt - FIRST_PROMPT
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
        if let Some(history) = &mut self.history {
            self.header.history = history.save(changes)?;
        }
        self.editions.save(changes);
        Ok(self.header.clone())
    }

    /// Gives up memory until about `budget` bytes are held. Call it only once every save so far is durable.
    pub fn shrink(&mut self, budget: usize) {
        self.editions.shrink();
        let held = self.memory_bytes().max(1);
        let share = |bytes: usize| (bytes as u128 * budget as u128 / held as u128).try_into().unwrap_or(usize::MAX);
        self.keyed.cells.shrink(share(self.keyed.cells.memory_bytes()));
        self.agendas().into_iter().for_each(|agenda| agenda.shrink(share(agenda.memory_bytes())));
        self.history.iter_mut().for_each(|history| history.shrink(share));
    }

    fn agendas(&mut self) -> [&mut Agenda; 3] {
        [&mut self.keyed.agenda, &mut self.keyed.clock_timers, &mut self.keyed.endings]
    }

    /// How many rows the next save would write.
    pub fn dirty(&self) -> usize {
        let KeyedState { cells, agenda, clock_timers, endings, .. } = &self.keyed;
        let history = self.history.as_ref().map_or(0, |history| history.dirty());
        history + cells.dirty() + agenda.dirty() + clock_timers.dirty() + endings.dirty()
    }

    /// An estimate of the memory held.
    pub fn memory_bytes(&self) -> usize {
        let KeyedState { cells, agenda, clock_timers, endings, .. } = &self.keyed;
        let history = self.history.as_ref().map_or(0, |history| history.memory_bytes());
        history + cells.memory_bytes() + agenda.memory_bytes() + clock_timers.memory_bytes() + endings.memory_bytes()
    }
}

#[cold]
fn shown<B: Behaviour>(event: &[u8]) -> Option<String> {
    serde_json::to_string(&codec::decode::<B::Event>(event).ok()?).ok()
}

impl Settings {
    /// What [`Settings::description`] and [`Settings::delivery`] set, for the engine.
    #[doc(hidden)]
    pub fn parts(&self) -> (&str, Delivery) {
        (&self.description, self.delivery)
    }
}
