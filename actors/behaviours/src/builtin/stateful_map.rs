use std::marker::PhantomData;
use std::time::Duration;

use keyweir_state::codec::Data;
use keyweir_state::{Key, Value};

use super::expiry::{Expiring, Expiry};
use crate::{Behaviour, Context, Delivery, Reject, Settings, Timer, display};

/// Maps each event with the help of a state for its key, which starts at its default. `None` leaves the event out.
///
/// ```
/// # use keyweir_behaviours::{builtin::StatefulMap, harness::Harness};
/// # use keyweir_state::Timestamp;
/// let change = StatefulMap::new(|_, previous: &mut Option<i32>, price: i32| Some(price - previous.replace(price)?));
/// let mut harness = Harness::new(change);
/// for (second, price) in [(1, 100), (3, 101), (2, 104)] {
///     harness.event("ACME", Timestamp::from_seconds(second), price);
/// }
/// assert_eq!(harness.end().outputs(), [4, -3]);
/// ```
pub struct StatefulMap<E, S, F> {
    map: F,
    expiry: Expiry,
    delivery: Delivery,
    types: PhantomData<fn(E, S)>,
}

impl<E, S, O, F: Fn(&Key, &mut S, E) -> Option<O>> StatefulMap<E, S, F> {
    /// Takes events in the order of event time, and keeps each key for ever.
    pub fn new(map: F) -> Self {
        Self { map, expiry: Expiry(None), delivery: Delivery::EventTime, types: PhantomData }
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

impl<E, S, O, F> Behaviour for StatefulMap<E, S, F>
where
    E: Data,
    S: Data + Default,
    O: Send + 'static,
    F: Fn(&Key, &mut S, E) -> Option<O> + Send + Sync + 'static,
{
    type Event = E;
    type State = Expiring<S>;
    type Output = O;

    fn settings(&self) -> Settings {
        let description = format!("stateful_map expire={}", self.expiry);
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
    fn on_event(&self, event: E, context: &mut Context<'_, Self::State, O>) -> Result<(), Reject> {
        let key = context.key;
        match self.expiry.update(context, |state| Ok::<_, Reject>((self.map)(key, state, event)))? {
            Some(output) => context.emit(output),
            None => context.leave_out(),
        }
        Ok(())
    }

    fn on_timer(&self, timer: Timer, context: &mut Context<'_, Self::State, O>) -> Result<(), Reject> {
        Expiry::on_timer(timer, context);
        Ok(())
    }

    fn show_state(&self, _: &[i64], context: &mut Context<'_, Self::State, O>) -> Value {
        context.peek_state().map(|state| state.show(display::to_value)).into()
    }
}
