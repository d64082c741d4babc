use std::marker::PhantomData;
use std::time::Duration;

use keyweir_state::codec::Data;
use keyweir_state::{Key, Timestamp, Value};
use serde::{Deserialize, Serialize};

use super::expiry::{Expiring, Expiry};
use crate::{Aggregate, Behaviour, Context, Delivery, Reject, Settings, Timer, display};

/// For each event, the aggregate of its key's events so far.
///
/// A result that can't be made, as on overflow, is a reject; its event still counts towards later results.
///
/// ```
/// # use std::time::Duration;
/// # use keyweir_behaviours::{aggregate::count, builtin::Running, harness::Harness};
/// # use keyweir_state::Timestamp;
/// let mut harness = Harness::new(Running::new(count()).expire(Duration::from_secs(60)));
/// for second in [0, 59, 119] {
///     harness.event("ada", Timestamp::from_seconds(second), ());
/// }
/// let counts: Vec<_> = harness.end().outputs().iter().map(|update| update.value).collect();
/// assert_eq!(counts, [1, 2, 1]);
/// ```
pub struct Running<E, A> {
    aggregate: A,
    expiry: Expiry,
    delivery: Delivery,
    event: PhantomData<fn(E)>,
}

/// A result of [`Running`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Update<R> {
    /// The key.
    pub key: Key,
    /// The event's time.
    pub time: Timestamp,
    /// The aggregate of the key's events, up to and including this one.
    pub value: R,
}

impl<E, A: Aggregate<E>> Running<E, A> {
    /// Takes events in the order of event time, and keeps each key for ever.
    pub fn new(aggregate: A) -> Self {
        Self { aggregate, expiry: Expiry(None), delivery: Delivery::EventTime, event: PhantomData }
    }

    /// Forgets a key once it has had no event for this long in event time, so that its next event starts afresh.
    pub fn expire(self, quiet: Duration) -> Self {
        Self { expiry: Expiry(Some(quiet)), ..self }
    }

    /// Takes events as they arrive, without waiting for the watermark. See [`Delivery::Arrival`].
    pub fn in_arrival_order(self) -> Self {
        Self { delivery: Delivery::Arrival, ..self }
    }
}

impl<E: Data, A: Aggregate<E>> Behaviour for Running<E, A> {
    type Event = E;
    type State = Expiring<A::Accumulator>;
    type Output = Update<A::Output>;

    fn settings(&self) -> Settings {
        let description = format!("running expire={}: {}", self.expiry, self.aggregate.description());
        Settings::new()
            .description(description)
            .delivery(self.delivery)
            .without_on_end()
            .let_events_pass_timers()
            .chain_timers_after_end()
    }

    fn check(&self) -> Result<(), String> {
        self.expiry.check("expire")
    }

    #[inline]
    fn on_event(&self, event: E, context: &mut Context<'_, Self::State, Self::Output>) -> Result<(), Reject> {
        let place = context.place;
        let value = self.expiry.update(context, |accumulator| {
            self.aggregate.add(accumulator, &event, place).map(|()| self.aggregate.finish(accumulator))
        })?;
        let value = value.map_err(Reject::lost_result)?;
        context.emit(Update { key: context.key().clone(), time: place.time, value });
        Ok(())
    }

    fn on_timer(&self, timer: Timer, context: &mut Context<'_, Self::State, Self::Output>) -> Result<(), Reject> {
        Expiry::on_timer(timer, context);
        Ok(())
    }

    fn show_state(&self, _: &[i64], context: &mut Context<'_, Self::State, Self::Output>) -> Value {
        let (key, time) = (context.key, context.time());
        context.peek_state().map(|state| state.show(|value| self.aggregate.show(value, key, &[time]))).into()
    }

    fn show_event(&self, event: &E) -> Value {
        self.aggregate.show_event(event).unwrap_or_else(|| display::to_value(event))
    }
}
