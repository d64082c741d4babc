use std::time::Duration;

use keyweir_state::codec::Data;
use keyweir_state::{Timestamp, Value};

use super::expiry::Expiry;
use crate::{Behaviour, Context, Reject, Settings, Timer, display};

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
    pub fn show_events_with(self, show: impl Fn(&E) -> Value + Send + Sync + 'static) -> Self {
        Self { show: Some(Box::new(show)), ..self }
    }
}

impl<E: Data> Behaviour for Distinct<E> {
    type Event = E;
    /// When each of the key's passes stops leaving out repeats. There are several only while the key is ahead of the
    /// watermark, and none if its one pass lasts for ever.
    type State = Vec<Timestamp>;
    type Output = E;

    fn settings(&self) -> Settings {
        let settings = Settings::new().description(format_args!("distinct within={}", self.expiry));
        Settings { passes_events_on: true, ..settings.without_on_end().let_events_pass_timers() }
    }

    fn check(&self) -> Result<(), String> {
        self.expiry.check("within")
    }

    #[inline]
    fn on_event(&self, event: E, context: &mut Context<'_, Self::State, E>) -> Result<(), Reject> {
        let (time, ttl) = (context.time(), self.expiry.0.unwrap_or_default());
        let until = self.expiry.0.and_then(|ttl| time.checked_add(ttl));
        // An event that is out of order may come before a pass, and is its repeat if it is as near.
        let is_near = |end: &Timestamp| time < *end && until.is_none_or(|until| end.saturating_sub(ttl) < until);
        if context.peek_state().is_some_and(|ends| ends.is_empty() || ends.iter().any(is_near)) {
            context.leave_out();
            return Ok(());
        }
        match until {
            Some(until) => {
                context.state().push(until);
                context.set_timer(until);
            }
            None => context.state().clear(),
        }
        context.emit(event);
        Ok(())
    }

    fn on_timer(&self, timer: Timer, context: &mut Context<'_, Self::State, E>) -> Result<(), Reject> {
        let ends = context.state();
        ends.retain(|end| *end > timer.time());
        if ends.is_empty() {
            context.take_state();
        }
        Ok(())
    }

    fn show_state(&self, _: &[i64], _: &mut Context<'_, Self::State, E>) -> Value {
        display::object([("leaves_out_repeats", true.into())])
    }

    fn show_event(&self, event: &E) -> Value {
        self.show.as_ref().map_or_else(|| display::to_value(event), |show| show(event))
    }
}
