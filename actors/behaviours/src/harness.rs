//! Tests a behaviour or an aggregate by itself, with no node, threads or files.

use std::sync::Arc;

use keyweir_state::keyed::{Changes, MemoryRows};
use keyweir_state::{AsKey, Key, Place, Timestamp, codec};

use crate::runner::{CallError, Effects, Header, Phase, Runner, Trigger};
use crate::{Aggregate, Behaviour, LATE, Reject};

/// Feeds a [`Behaviour`] events, watermarks, the clock and the end of the input, through the code that the engine uses.
///
/// Everything that an input makes due has happened when its method returns.
///
/// ```
/// # use keyweir_behaviours::{aggregate::count, harness::Harness, window::*};
/// # use keyweir_state::Timestamp;
/// let at = Timestamp::from_seconds;
/// let mut harness = Harness::new(Tumbling::seconds(10).aggregate(count())).restore_after_each_input();
///
/// harness.event("door", at(1), ()).event("door", at(2), ()).watermark(at(9));
/// assert!(harness.outputs().is_empty());
///
/// harness.watermark(at(10)).event("door", at(3), ());
/// assert_eq!(harness.outputs()[0].value, 2);
/// assert_eq!(harness.late()[0].time, at(3));
/// ```
///
/// # Panics
///
/// As a test should: if the behaviour's settings are wrong, if it panics, if its events or state can't be stored and
/// read back, or if it is given input after the end.
pub struct Harness<B: Behaviour> {
    behaviour: Arc<B>,
    runner: Runner<B>,
    rows: Arc<MemoryRows>,
    results: Results<B::Output>,
    restores_always: bool,
    largest_step: usize,
    next_position: u64,
    latest: Timestamp,
    has_ended: bool,
}

/// An event that was late or rejected, or a timer that failed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refused {
    /// Its key.
    pub key: Key,
    /// Its time.
    pub time: Timestamp,
    /// Why it was refused.
    pub cause: String,
    /// The event as JSON, or `None` for a timer.
    pub event: Option<String>,
}

pub(crate) struct Results<O> {
    pub outputs: Vec<O>,
    times: Vec<Timestamp>,
    late: Vec<Refused>,
    rejected: Vec<Refused>,
    left_out: u64,
    out_of_order: u64,
}

impl<O> Default for Results<O> {
    fn default() -> Self {
        Self { outputs: vec![], times: vec![], late: vec![], rejected: vec![], left_out: 0, out_of_order: 0 }
    }
}

impl<O> Effects<O> for Results<O> {
    fn emit(&mut self, output: O, _: Phase, place: Place, _: Trigger<'_>) {
        self.outputs.push(output);
        self.times.push(place.time);
    }

    fn reject(&mut self, reject: &Reject, key: &Key, place: &Place, event: Option<String>) {
        let cause = reject.to_string();
        let list = if cause == LATE { &mut self.late } else { &mut self.rejected };
        list.push(Refused { key: key.clone(), time: place.time, cause, event });
    }

    fn leave_out(&mut self) {
        self.left_out += 1;
    }

    fn out_of_order(&mut self) {
        self.out_of_order += 1;
    }
}

impl<B: Behaviour> Harness<B> {
    /// A harness with no state yet.
    #[track_caller]
    pub fn new(behaviour: B) -> Self {
        if let Err(problem) = behaviour.check() {
            panic!("{problem}");
        }
        let (behaviour, rows) = (Arc::new(behaviour), Arc::new(MemoryRows::default()));
        Self {
            runner: Runner::new(behaviour.clone(), 0, rows.clone(), Header::default()),
            behaviour,
            rows,
            results: Results::default(),
            restores_always: false,
            largest_step: 0,
            next_position: 0,
            latest: Timestamp::MIN,
            has_ended: false,
        }
    }

    /// Calls [`Harness::restore`] between any two inputs, and any two steps of a call. That finds state that doesn't
    /// survive a snapshot.
    pub fn restore_after_each_input(self) -> Self {
        Self { restores_always: true, ..self }
    }

    /// Gives it an event. Events of one time are in the order in which they are given.
    #[track_caller]
    pub fn event(&mut self, key: impl AsKey, time: Timestamp, event: B::Event) -> &mut Self {
        assert!(!self.has_ended, "the harness was given an event after the end of its input");
        let place = Place { time, position: self.next_position, ..Place::default() };
        self.next_position += 1;
        self.latest = self.latest.max(time);
        let mut bytes = Vec::new();
        sound(codec::append(&event, &mut bytes));
        self.runner.begin(Vec::new());
        self.step(|runner, results| runner.event(&key.as_key(), &place, &bytes, results));
        self.settle()
    }

    /// Raises the watermark: no more events are expected below `time`.
    #[track_caller]
    pub fn watermark(&mut self, time: Timestamp) -> &mut Self {
        self.runner.advance(time);
        self.settle()
    }

    /// Lets the input be quiet for long enough that the events which wait are applied. The watermark stays where it is.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use keyweir_behaviours::{aggregate::count, builtin::*, harness::Harness};
    /// # use keyweir_state::Timestamp;
    /// let at = Timestamp::from_seconds;
    /// let mut visits = Harness::new(Running::new(count()).expire(Duration::from_secs(5))).restore_after_each_input();
    /// visits.event("ada", at(10), ()).event("ada", at(20), ()).pause().event("ada", at(19), ());
    /// let counts: Vec<_> = visits.outputs().iter().map(|it| (it.time.as_seconds(), it.value)).collect();
    /// assert_eq!((counts, visits.out_of_order()), (vec![(10, 1), (20, 1), (19, 2)], 1));
    /// assert!(!visits.watermark(at(99)).holds_state());
    ///
    /// // This one needs its timers in their turn: the gap before 3 is given up at 15, so 2 waits behind that.
    /// let mut feed = Harness::new(Reorder::new(|number: &u64| *number, Duration::from_secs(5)).starting_at(1));
    /// assert_eq!(feed.event("feed", at(9), 1).event("feed", at(10), 3).event("feed", at(20), 2).pause().outputs(), [1]);
    /// assert_eq!(feed.end().outputs(), [1, 3]);
    /// ```
    #[track_caller]
    pub fn pause(&mut self) -> &mut Self {
        let released = self.latest.saturating_add_nanos(1);
        self.runner.release(released, released);
        self.settle().runner.release(Timestamp::MIN, released);
        self
    }

    /// Raises processing time.
    #[track_caller]
    pub fn clock(&mut self, now: Timestamp) -> &mut Self {
        self.runner.set_clock(now);
        self.settle()
    }

    /// Ends the input.
    #[track_caller]
    pub fn end(&mut self) -> &mut Self {
        self.has_ended = true;
        self.runner.end(self.latest);
        self.settle()
    }

    /// Takes a snapshot, forgets everything in memory and starts from the snapshot, as after a crash.
    #[track_caller]
    pub fn restore(&mut self) -> &mut Self {
        let mut changes = Changes::default();
        let header = codec::encode(&sound(self.runner.save(&mut changes)));
        self.rows.apply(&changes);
        self.runner = Runner::new(self.behaviour.clone(), 0, self.rows.clone(), sound(codec::decode(&header)));
        self
    }

    /// What has been emitted, in order.
    pub fn outputs(&self) -> &[B::Output] {
        &self.results.outputs
    }

    /// The event time of each of the [outputs](Harness::outputs).
    pub fn output_times(&self) -> &[Timestamp] {
        &self.results.times
    }

    /// Removes what has been emitted, and returns it.
    pub fn take_outputs(&mut self) -> Vec<B::Output> {
        self.results.times.clear();
        std::mem::take(&mut self.results.outputs)
    }

    /// The most that one call emitted before it returned or was [suspended](crate::Context::suspend).
    pub fn largest_step(&self) -> usize {
        self.largest_step
    }

    /// The events that were late.
    pub fn late(&self) -> &[Refused] {
        &self.results.late
    }

    /// The events that the behaviour rejected, and the timers that failed.
    pub fn rejected(&self) -> &[Refused] {
        &self.results.rejected
    }

    /// How many events the behaviour left out on purpose.
    pub fn left_out(&self) -> u64 {
        self.results.left_out
    }

    /// How many events came after a [pause](Harness::pause) had taken their key past them.
    pub fn out_of_order(&self) -> u64 {
        self.results.out_of_order
    }

    /// A key's [own state](crate::Context::state), if it has one.
    #[track_caller]
    pub fn state(&mut self, key: impl AsKey) -> Option<&B::State> {
        sound(self.runner.state(&key.as_key()))
    }

    /// Whether any state, timer or waiting event is kept, for a test that nothing leaks. It restores first.
    #[track_caller]
    pub fn holds_state(&mut self) -> bool {
        !sound(keyweir_state::keyed::Rows::scan(&*self.restore().rows, &[], 1)).is_empty()
    }

    /// Lets the runner call the behaviour once.
    #[track_caller]
    fn step<T>(&mut self, call: impl FnOnce(&mut Runner<B>, &mut Results<B::Output>) -> Result<T, CallError>) -> T {
        let before = self.results.outputs.len();
        let outcome = sound(call(&mut self.runner, &mut self.results));
        self.largest_step = self.largest_step.max(self.results.outputs.len() - before);
        if self.restores_always && self.runner.is_suspended() {
            self.restore();
        }
        outcome
    }

    #[track_caller]
    fn settle(&mut self) -> &mut Self {
        while self.step(|runner, results| runner.fire_next(results)) {}
        sound(self.runner.tidy(usize::MAX / 2));
        sound(self.runner.reach());
        if self.restores_always { self.restore() } else { self }
    }
}

#[track_caller]
fn sound<T>(result: Result<T, impl Into<CallError>>) -> T {
    match result.map_err(Into::into) {
        Ok(value) => value,
        Err(CallError::State(error)) => panic!("{error}"),
        Err(CallError::Panic { message, key, place, .. }) => {
            panic!("the behaviour panicked for the key {key:?} at {}: {message}", place.time)
        }
    }
}

/// What `aggregate` makes of `events`, which are in order. The first reject is the error.
///
/// The two halves are accumulated apart, stored, read back and combined, so every part of the aggregate is used.
pub fn aggregate<E, A: Aggregate<E>>(aggregate: A, events: impl IntoIterator<Item = E>) -> Result<A::Output, Reject> {
    let events: Vec<E> = events.into_iter().collect();
    let mut halves: [A::Accumulator; 2] = Default::default();
    for (index, event) in events.iter().enumerate() {
        let place = Place { position: index as u64, ..Place::default() };
        aggregate.add(&mut halves[index * 2 / events.len()], event, &place)?;
    }
    let mut bytes = Vec::new();
    codec::append(&halves, &mut bytes).map_err(Reject::new)?;
    let [earlier, mut later]: [A::Accumulator; 2] = codec::decode(&bytes).map_err(Reject::new)?;
    aggregate.combine(&mut later, &earlier)?;
    aggregate.finish(&later)
}
