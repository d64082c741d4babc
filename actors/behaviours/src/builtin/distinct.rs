use std::time::Duration;

use keyweir_state::Value;
use keyweir_state::codec::Data;

use super::expiry::Expiry;
use crate::{Behaviour, Context, Reject, Settings, Timer, showing};

/// Passes each key's earliest event, and leaves out its repeats.
///
/// ```
/// # use std::time::Duration;
/// # use keyweir_behaviours::{builtin::Distinct, harness::Harness};
/// # use keyweir_state::Timestamp;
/// let mut harness = Harness::new(Distinct::within(Duration::from_secs(10)));
/// for second in [9, 0, 10, 19] {
///     harness.event("order-7", Timestamp::from_seconds(second), second);
/// }
/// assert_eq!(harness.end().outputs(), [0, 10]);
/// ```
pub struct Distinct<E> {
    expiry: Expiry,
    show: Option<Show<E>>,
}

type Show<E> = Box<dyn Fn(&E) -> Value + Send + Sync>;

impl<E> Distinct<E> {
    /// Passes an event unless one with its key passed less than `time` before. With `None`, a key passes only once, and
    /// is kept for ever.
    pub fn within(time: impl Into<Option<Duration>>) -> Self {
        Self { expiry: Expiry(time.into()), show: None }
    }

    /// Says how an event is shown, for those whose serde form doesn't name their fields.
    #[doc(hidden)]
    pub fn showing(self, show: impl Fn(&E) -> Value + Send + Sync + 'static) -> Self {
        Self { show: Some(Box::new(show)), ..self }
    }
}

impl<E: Data> Behaviour for Distinct<E> {
    type Event = E;
    type State = ();
    type Output = E;

    fn settings(&self) -> Settings {
        Settings::new().description(format_args!("distinct within={}", self.expiry)).without_on_end()
    }

    fn check(&self) -> Result<(), String> {
        self.expiry.check("within")
    }

    #[inline]
    fn on_event(&self, event: E, context: &mut Context<'_, (), E>) -> Result<(), Reject> {
        if context.peek_state().is_some() {
            context.leave_out();
            return Ok(());
        }
        context.state();
        if let Some(until) = self.expiry.0.and_then(|life| context.time().checked_add(life)) {
            context.set_timer(until);
        }
        context.emit(event);
        Ok(())
    }

    fn on_timer(&self, _: Timer, context: &mut Context<'_, (), E>) -> Result<(), Reject> {
        context.take_state();
        Ok(())
    }

    fn show_state(&self, _: &[i64], _: &mut Context<'_, (), E>) -> Value {
        showing::object([("leaves_out_repeats", true.into())])
    }

    fn show_event(&self, event: &E) -> Value {
        self.show.as_ref().map_or_else(|| showing::shown(event), |show| show(event))
    }
}
