use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;
use std::time::Duration;

use keyweir_state::codec::Data;
use keyweir_state::{Span, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Behaviour, Context, Reject, Settings, Timer};

/// A key's waiting events are stored as one value, which this keeps to a few megabytes.
const DEFAULT_MAX_HELD: usize = 10_000;

/// Passes each key's events on in the order of a sequence number.
///
/// An event that follows a gap waits for the missing numbers, but for no longer than `max_wait` of event time. Then the
/// gap is given up. A number that is repeated, or that comes after its gap was given up, is rejected. An event leaves
/// with the time at which it was released, so later stages see the same order.
///
/// ```
/// # use std::time::Duration;
/// # use keyweir_behaviours::{builtin::Reorder, harness::Harness};
/// # use keyweir_state::Timestamp;
/// let mut harness = Harness::new(Reorder::new(|number: &u64| *number, Duration::from_secs(5)).starting_at(1));
/// for (second, number) in [(0, 2), (1, 1), (2, 4), (8, 3)] {
///     harness.event("feed", Timestamp::from_seconds(second), number);
/// }
/// assert_eq!(harness.end().outputs(), [1, 2, 4]);
/// assert_eq!(harness.rejected().len(), 1);
/// ```
pub struct Reorder<E, F> {
    sequence: F,
    max_wait: Duration,
    first: Option<u64>,
    max_held: usize,
    event: PhantomData<fn(E)>,
}

impl<E, F: Fn(&E) -> u64> Reorder<E, F> {
    /// Orders by `sequence`. A key's first event waits too, in case a lower number follows.
    pub fn new(sequence: F, max_wait: Duration) -> Self {
        Self { sequence, max_wait, first: None, max_held: DEFAULT_MAX_HELD, event: PhantomData }
    }

    /// Says which number each key starts with, so that it need not wait. Lower numbers are rejected.
    pub fn starting_at(self, first: u64) -> Self {
        Self { first: Some(first), ..self }
    }

    /// Gives up a key's first gap early when more than this many of its events wait. The default is 10,000.
    pub fn max_held(self, max_held: usize) -> Self {
        Self { max_held, ..self }
    }
}

/// One key's place in its sequence, and the events that wait.
#[derive(Serialize, Deserialize)]
pub struct Waiting<E> {
    /// The number after the last that was passed on.
    next: Option<u128>,
    held: BTreeMap<u64, (Timestamp, E)>,
    deadlines: BTreeSet<(Timestamp, u64)>,
}

impl<E> Default for Waiting<E> {
    fn default() -> Self {
        Self { next: None, held: BTreeMap::new(), deadlines: BTreeSet::new() }
    }
}

impl<E, F> Reorder<E, F> {
    fn expected(&self, waiting: &Waiting<E>) -> Option<u128> {
        waiting.next.or(self.first.map(u128::from))
    }

    /// Takes the lowest event, if it is next, or if it or one behind it can't wait beyond `now`.
    fn release(&self, waiting: &mut Waiting<E>, now: Timestamp) -> Option<E> {
        let is_next = self.expected(waiting) == Some(u128::from(*waiting.held.first_key_value()?.0));
        let is_overdue = waiting.deadlines.first().is_some_and(|(deadline, _)| *deadline <= now);
        if !is_next && !is_overdue && waiting.held.len() <= self.max_held {
            return None;
        }
        let (number, (deadline, event)) = waiting.held.pop_first()?;
        waiting.deadlines.remove(&(deadline, number));
        waiting.next = Some(u128::from(number) + 1);
        Some(event)
    }
}

impl<E: Data, F: Fn(&E) -> u64 + Send + Sync + 'static> Behaviour for Reorder<E, F> {
    type Event = E;
    type State = Waiting<E>;
    type Output = E;

    fn settings(&self) -> Settings {
        let first = self.first.map_or("any".into(), |first| first.to_string());
        let (max_wait, max_held) = (Span::from(self.max_wait), self.max_held);
        let description = format!("reorder max_wait={max_wait} starting_at={first} max_held={max_held}");
        Settings { passes_events_on: true, ..Settings::new().description(description).without_on_end() }
    }

    fn on_event(&self, event: E, context: &mut Context<'_, Waiting<E>, E>) -> Result<(), Reject> {
        let (number, time) = ((self.sequence)(&event), context.time());
        let deadline = time.saturating_add(self.max_wait);
        let waiting = context.state();
        let expected = self.expected(waiting);
        if let Some(next) = expected.filter(|next| u128::from(number) < *next) {
            return Err(Reject::new(format_args!(
                "sequence number {number} is a repeat, or came too late: the next is {next}"
            )));
        }
        if waiting.held.contains_key(&number) {
            return Err(Reject::new(format_args!("sequence number {number} is a repeat")));
        }
        if expected == Some(number.into()) {
            waiting.next = Some(u128::from(number) + 1);
            context.emit(event);
        } else {
            waiting.held.insert(number, (deadline, event));
            waiting.deadlines.insert((deadline, number));
            if deadline > time {
                context.set_timer(deadline);
            }
        }
        while let Some(event) = self.release(context.state(), time) {
            context.emit(event);
        }
        Ok(())
    }

    fn on_timer(&self, timer: Timer, context: &mut Context<'_, Waiting<E>, E>) -> Result<(), Reject> {
        while let Some(event) = self.release(context.state(), timer.time()) {
            context.emit(event);
        }
        Ok(())
    }
}
