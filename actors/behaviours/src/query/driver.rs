//! Runs a query's operator as a behaviour: gives it pages for its trees, steps of bounded size, and expiry.

use std::ops::Range;
use std::time::Duration;

use keyweir_state::codec::Data;
use keyweir_state::{Place, Row, Span, Timestamp, Value};
use serde::{Deserialize, Serialize};

use super::packed::Packed;
use super::page::Page;
use super::tree::Pages;
use crate::{Behaviour, Change, Context, Delivery, Reject, Settings, Timer, display};

/// After this many results a call is suspended until there is room for more.
const RESULTS_PER_STEP: usize = if cfg!(test) { 4 } else { 256 };

/// It starts with a code that Unicode keeps out of text.
const EARLIER: &str = "\u{ffff}earlier";

/// When an operator gives out how its rows have changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Flush {
    /// Only when a key closes, or the input ends. No row is ever taken back.
    AtClose,
    /// Once it has all the events of one instant.
    EachInstant,
    /// Just before each multiple of this many nanoseconds.
    EachTick(i64),
    /// After each batch of input, without waiting for the watermark.
    EachBatch,
}

impl Flush {
    /// Whether it has ticks.
    pub fn has_ticks(self) -> bool {
        matches!(self, Self::EachTick(_))
    }
}

/// How an operator follows time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    /// When it gives out changes.
    pub flush: Flush,
    /// When it sees an event.
    pub delivery: Delivery,
    /// Whether time closes nothing in it, so that no event is late for it.
    pub is_never_late: bool,
    /// How long a key may be quiet before it is forgotten.
    pub expire: Option<Duration>,
}

impl Schedule {
    /// Events in the order of their times, and final rows.
    pub const IN_ORDER: Self =
        Self { flush: Flush::AtClose, delivery: Delivery::EventTime, is_never_late: false, expire: None };
}

/// The last nanosecond before the first multiple of `tick` above `time`.
pub(super) fn before_next_tick(time: Timestamp, tick: i64) -> Timestamp {
    time.saturating_add_nanos(tick - 1 - time.as_nanos().rem_euclid(tick))
}

/// Why an operator is at work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Occasion {
    Event,
    Timer(Timer),
    End,
}

/// What is left after a step of work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Left {
    /// More results, for which it must be called again.
    Results,
    State,
    Nothing,
}

impl Left {
    pub fn state_unless(is_empty: bool) -> Self {
        if is_empty { Self::Nothing } else { Self::State }
    }
}

pub(super) trait QueryOperator: Send + Sync + 'static {
    type Event: Data;
    type State: Data + Default;

    /// Notes an event in the state. It gives no more than a few results.
    fn take(&self, event: Self::Event, state: &mut Self::State, call: &mut OperatorCall<'_, '_, Self::State>);

    /// Gives the results that are due, until the call is full. All that it needs to go on must be in the state.
    fn work(&self, state: &mut Self::State, call: &mut OperatorCall<'_, '_, Self::State>) -> Left;

    /// Takes back each row that it has given, as that was before the last edit, and gives it as it is now. It goes on from
    /// `cursor` until the call is full, and says whether it is done.
    fn restate(&self, _: &mut Self::State, _: &mut Restated, _: &mut OperatorCall<'_, '_, Self::State>) -> bool {
        true
    }

    /// Moves what others have been told from the `live` state to one that was made again from the history.
    fn refill(&self, _live: Self::State, _made_again: &mut Self::State) {}

    /// Whether it may have anything to do when the input ends, besides its timers. If so, every key is then read.
    fn works_at_end(&self, _: Flush) -> bool {
        true
    }

    /// Whether a key's events can make later ones needless, so that a source need not send those.
    fn screens(&self) -> bool {
        false
    }

    /// Whether `event` is needless after those of its key and tick that it has noted in `seen`. If not, it notes this one.
    fn is_needless(&self, _event: &Self::Event, _seen: &mut Page) -> bool {
        false
    }

    /// Whether its one key has a row before any event.
    fn starts_with_a_row(&self) -> bool {
        false
    }

    fn show(&self, state: &Self::State) -> Value;
}

/// How far a key's rows have been restated.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Restated {
    pub count: i64,
    pub rows: [Option<Packed>; 2],
}

/// Whether it is a row that an operator gave before the last edit, and now takes back. Those end in a mark.
pub fn is_earlier(row: &[Value]) -> bool {
    matches!(row.last(), Some(Value::Text(text)) if text == EARLIER)
}

/// One of a key's slots.
#[derive(Default, Serialize, Deserialize)]
pub(super) enum QueryCell<S> {
    #[default]
    Blank,
    Root(Box<Root<S>>),
    Page(Page),
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Root<S> {
    state: S,
    pages_made: i64,
    /// The greatest time of its events, with [`Flush::EachBatch`].
    latest: Option<Timestamp>,
    /// When the key is forgotten, and the timer that is set to look at that.
    expires_at: Option<Timestamp>,
    expiry_timer: Option<Timestamp>,
}

/// One step of an operator, for one key.
pub(super) struct OperatorCall<'a, 'b, S> {
    context: &'a mut Context<'b, QueryCell<S>, Change<Row>>,
    pages_made: &'a mut i64,
    pub occasion: Occasion,
    pub flush: Flush,
    /// The time of its results.
    results_at: Timestamp,
    results: usize,
}

impl<S: Data + Default> OperatorCall<'_, '_, S> {
    pub fn time(&self) -> Timestamp {
        self.context.time()
    }

    pub fn clock(&self) -> Timestamp {
        self.context.now()
    }

    pub fn place(&self) -> &Place {
        self.context.place()
    }

    /// Whether every event up to `time` has come.
    pub fn has_passed(&self, time: Timestamp) -> bool {
        Some(time) <= self.passed()
    }

    /// The time up to which every event has come, as far as this occasion shows.
    pub fn passed(&self) -> Option<Timestamp> {
        match self.occasion {
            Occasion::Event => None,
            Occasion::Timer(timer) => (!timer.is_clock()).then(|| self.time()),
            Occasion::End => Some(Timestamp::MAX),
        }
    }

    /// Has the operator work once `time` has passed. The greatest time stands for the end of the input.
    pub fn wake_after(&mut self, time: Timestamp) {
        if time < Timestamp::MAX {
            self.context.set_timer(time.max(self.time()));
        }
    }

    /// Has the operator work at its next flush.
    pub fn wake_to_flush(&mut self) {
        match self.flush {
            Flush::AtClose => {}
            // A reference table's rows are before every tick.
            Flush::EachTick(tick) if self.time() > Timestamp::MIN => {
                self.wake_after(before_next_tick(self.time(), tick))
            }
            Flush::EachTick(_) | Flush::EachInstant => self.wake_after(self.time()),
            Flush::EachBatch => self.context.set_clock_timer(self.context.now()),
        }
    }

    /// Whether what has changed is given out now, though the key isn't closing. That may be before its tick.
    pub fn is_flushing(&self) -> bool {
        self.flush != Flush::AtClose && self.occasion != Occasion::Event
    }

    /// Inserts `row` if `sign` is above 0, and otherwise deletes it.
    pub fn emit(&mut self, sign: i64, row: Row) {
        self.results += 1;
        self.context.emit_at(self.results_at, if sign > 0 { Change::Insert(row) } else { Change::Delete(row) });
    }

    /// As [`OperatorCall::emit`], for a row with the columns from before the last edit.
    pub fn emit_earlier<'v>(&mut self, sign: i64, values: impl IntoIterator<Item = &'v Value>) {
        self.emit(sign, values.into_iter().cloned().chain([EARLIER.into()]).collect());
    }

    /// Reports a result that can't be given, and goes on.
    pub fn reject(&mut self, cause: &Reject) {
        self.results += 1;
        self.context.effects.reject(&Reject::lost_result(cause), self.context.key, self.context.place, None);
    }

    /// Counts work that gives no result, so that a step stays short.
    pub fn pass_over(&mut self) {
        self.results += 1;
    }

    /// How many more results this step may give.
    pub fn room(&self) -> i64 {
        RESULTS_PER_STEP.saturating_sub(self.results) as i64
    }

    pub fn is_full(&self) -> bool {
        self.results >= RESULTS_PER_STEP
    }
}

impl<S: Data + Default> Pages for OperatorCall<'_, '_, S> {
    fn peek(&mut self, slot: i64) -> Option<&Page> {
        if let QueryCell::Page(page) = self.context.peek_at(slot)? { Some(page) } else { None }
    }

    fn take(&mut self, slot: i64) -> Page {
        if let QueryCell::Page(page) = self.context.state_at(slot) { std::mem::take(page) } else { Page::default() }
    }

    fn put(&mut self, slot: i64, page: Page) {
        *self.context.state_at(slot) = QueryCell::Page(page);
    }

    fn add(&mut self, page: Page) -> i64 {
        *self.pages_made += 1;
        self.put(*self.pages_made, page);
        *self.pages_made
    }

    fn remove(&mut self, slot: i64) -> Page {
        if let Some(QueryCell::Page(page)) = self.context.take_at(slot) { page } else { Page::default() }
    }
}

/// The behaviour of a [`QueryOperator`].
pub(super) struct Driver<O> {
    pub operator: O,
    pub schedule: Schedule,
    pub description: String,
}

type DriverContext<'a, O> = Context<'a, QueryCell<<O as QueryOperator>::State>, Change<Row>>;

impl<O: QueryOperator> Driver<O> {
    fn step(
        &self,
        event: Option<O::Event>,
        occasion: Occasion,
        context: &mut DriverContext<'_, O>,
    ) -> Result<(), Reject> {
        if event.is_none() && context.peek_state().is_none() && !self.operator.starts_with_a_row() {
            return Ok(());
        }
        let mut root = if let QueryCell::Root(root) = std::mem::take(context.state()) { root } else { Box::default() };
        let event = event.filter(|_| context.resumed::<()>().is_none());
        let (pages_made, flush) = (&mut root.pages_made, self.schedule.flush);
        root.latest = root.latest.max(Some(context.time()).filter(|_| flush == Flush::EachBatch && event.is_some()));
        // Prompt results never go back in time, so no deletion sorts before its insertion. A clock timer has only the
        // watermark's time, which may be long before that of the events that it reports.
        let (is_prompt, is_by_time) = match occasion {
            Occasion::Timer(timer) => (timer.is_clock(), !timer.is_clock() && !timer.is_after_end()),
            Occasion::Event => (self.schedule.delivery == Delivery::Arrival, false),
            Occasion::End => (false, false),
        };
        let results_at = root.latest.filter(|_| is_prompt).map_or(context.time(), |it| it.max(context.time()));
        // To a key that is forgotten, the input has ended. So the rows that wait for later ones are given.
        let has_expired = is_by_time && root.expires_at.is_some_and(|at| at <= context.time());
        let occasion = if has_expired { Occasion::End } else { occasion };
        let mut call = OperatorCall { context, pages_made, occasion, flush, results_at, results: 0 };
        if let Some(event) = event {
            self.operator.take(event, &mut root.state, &mut call);
        }
        match self.operator.work(&mut root.state, &mut call) {
            Left::Results => context.suspend(&()),
            Left::State if !has_expired => self.watch_expiry(&mut root, occasion, context),
            left => {
                let pages = if left == Left::State { context.slots(.., usize::MAX) } else { Vec::new() };
                pages.into_iter().for_each(|slot| _ = context.take_at(slot));
                context.take_state();
                return Ok(());
            }
        }
        *context.state() = QueryCell::Root(root);
        Ok(())
    }

    /// A key has one timer for its expiry, which is set again if the key wasn't quiet.
    fn watch_expiry(&self, root: &mut Root<O::State>, occasion: Occasion, context: &mut DriverContext<'_, O>) {
        let (Some(quiet), time) = (self.schedule.expire, context.time()) else { return };
        match occasion {
            // A reference table's rows stay.
            Occasion::Event if time == Timestamp::MIN => root.expires_at = Some(Timestamp::MAX),
            Occasion::Event => root.expires_at = root.expires_at.max(Some(time.saturating_add(quiet))),
            Occasion::Timer(timer) if timer.is_clock() || timer.is_after_end() => return,
            Occasion::Timer(_) => _ = root.expiry_timer.take_if(|at| *at <= time),
            Occasion::End => return,
        }
        if root.expiry_timer.is_none() {
            root.expiry_timer = root.expires_at.filter(|at| *at < Timestamp::MAX);
            root.expiry_timer.into_iter().for_each(|at| context.set_timer(at));
        }
    }
}

impl<O: QueryOperator> Behaviour for Driver<O> {
    type Event = O::Event;
    type State = QueryCell<O::State>;
    type Output = Change<Row>;

    fn settings(&self) -> Settings {
        let expire = self.schedule.expire.map(|quiet| format!(", expire {}", Span::from(quiet))).unwrap_or_default();
        Settings {
            is_of_query: true,
            calls_on_end: self.operator.works_at_end(self.schedule.flush),
            has_first_timer: self.operator.starts_with_a_row(),
            ..Settings::new().description(format!("{}{expire}", self.description))
        }
        .delivery(self.schedule.delivery)
        .chain_timers_after_end()
    }

    fn deadline(&self, time: Timestamp) -> Timestamp {
        if self.schedule.is_never_late { Timestamp::MAX } else { time }
    }

    fn on_event(&self, event: O::Event, context: &mut DriverContext<'_, O>) -> Result<(), Reject> {
        self.step(Some(event), Occasion::Event, context)
    }

    fn on_timer(&self, timer: Timer, context: &mut DriverContext<'_, O>) -> Result<(), Reject> {
        self.step(None, Occasion::Timer(timer), context)
    }

    fn on_end(&self, context: &mut DriverContext<'_, O>) -> Result<(), Reject> {
        self.step(None, Occasion::End, context)
    }

    fn fold_range(&self, time: Timestamp) -> Option<Range<Timestamp>> {
        let is_screened = self.operator.screens() && self.schedule.expire.is_none() && time > Timestamp::MIN;
        is_screened.then(|| match self.schedule.flush {
            Flush::EachTick(tick) => {
                let end = before_next_tick(time, tick).saturating_add_nanos(1);
                end.saturating_add_nanos(-tick)..end
            }
            Flush::EachInstant => time..time.saturating_add_nanos(1),
            Flush::AtClose | Flush::EachBatch => Timestamp::MIN.saturating_add_nanos(1)..Timestamp::MAX,
        })
    }

    /// A partial stands only for needless events. The others are refused, and so are sent by themselves.
    fn fold(&self, partial: &mut Self::State, event: &O::Event, _: &Place) -> Result<(), Reject> {
        let mut seen = if let QueryCell::Page(seen) = std::mem::take(partial) { seen } else { Page::default() };
        let is_needless = self.operator.is_needless(event, &mut seen);
        *partial = QueryCell::Page(seen);
        if is_needless { Ok(()) } else { Err(Reject::new("")) }
    }

    fn on_partial(&self, _: Self::State, _: &mut DriverContext<'_, O>) -> Result<(), Reject> {
        Ok(())
    }

    fn on_restate(&self, context: &mut DriverContext<'_, O>) {
        let QueryCell::Root(mut root) = std::mem::take(context.state()) else { return };
        let mut cursor = context.resumed().unwrap_or_default();
        let (pages_made, flush) = (&mut root.pages_made, self.schedule.flush);
        let results_at = root.latest.map_or(context.time(), |latest| latest.max(context.time()));
        let mut call = OperatorCall { context, pages_made, occasion: Occasion::Event, flush, results_at, results: 0 };
        if !self.operator.restate(&mut root.state, &mut cursor, &mut call) {
            context.suspend(&cursor);
        }
        *context.state() = QueryCell::Root(root);
    }

    fn refill(&self, live: Self::State, made_again: &mut Self::State) {
        if let (QueryCell::Root(live), QueryCell::Root(root)) = (live, made_again) {
            self.operator.refill(live.state, &mut root.state);
        }
    }

    fn show_state(&self, _: &[i64], context: &mut DriverContext<'_, O>) -> Value {
        if let Some(QueryCell::Root(root)) = context.peek_state() {
            self.operator.show(&root.state)
        } else {
            Value::Null
        }
    }
}

/// How many rows each of some trees holds, for people.
pub(super) fn show_counts<const N: usize>(counts: [(&str, i64); N]) -> Value {
    display::object(counts.map(|(name, count)| (name, count.into())))
}

/// A time that was put in a row. NULL stands for the end of the input.
pub(super) fn time_or_end(value: &Value) -> Timestamp {
    if let Value::Time(time) = value { *time } else { Timestamp::MAX }
}

/// When a key can have no more events, as far as those so far say.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Closing(Option<Timestamp>);

impl Closing {
    /// Takes what an event says. Only one timer is set at a time, however often the closing is put off.
    pub fn extend<S: Data + Default>(&mut self, closes_at: &Value, call: &mut OperatorCall<'_, '_, S>) {
        let time = time_or_end(closes_at);
        if self.0.is_none() {
            call.wake_after(time);
        }
        self.0 = self.0.max(Some(time));
    }

    pub fn has_come<S: Data + Default>(&self, call: &mut OperatorCall<'_, '_, S>) -> bool {
        let time = self.0.unwrap_or(Timestamp::MAX);
        let has_come = call.has_passed(time);
        if !has_come && call.occasion != Occasion::Event {
            call.wake_after(time);
        }
        has_come
    }
}
