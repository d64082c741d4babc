//! A key's state that is forgotten after a quiet time.

use std::fmt;
use std::time::Duration;

use keyweir_state::codec::Data;
use keyweir_state::{Span, Timestamp, Value, redo};
use serde::{Deserialize, Serialize};

use crate::{Context, Timer, display};

/// A value, and the time at which it is forgotten.
#[derive(Default, Serialize, Deserialize)]
pub struct Expiring<S> {
    pub(super) value: S,
    /// `None` until the first event has been taken, and [`Timestamp::MIN`] while it has had only reference rows.
    until: Option<Timestamp>,
}

impl<S> Expiring<S> {
    /// For people, given what the value itself looks like.
    pub(super) fn show(&self, value: impl FnOnce(&S) -> Value) -> Value {
        let until = self.until.filter(|until| is_real(*until)).map(|until| ("expires_at", until.into()));
        display::object([("value", value(&self.value))].into_iter().chain(until))
    }
}

/// How long state outlasts its key's latest event, if not for ever.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Expiry(pub(super) Option<Duration>);

fn is_real(time: Timestamp) -> bool {
    Timestamp::MIN < time && time < Timestamp::MAX
}

impl Expiry {
    pub(super) fn check(self, setting: &str) -> Result<(), String> {
        if self.0 == Some(Duration::ZERO) {
            return Err(format!("`{setting}` must be above 0; leave it out to keep each key for ever"));
        }
        Ok(())
    }

    /// Applies `change` to the key's value, which starts afresh if it has expired, and keeps it alive. If `change` fails
    /// it must leave the value alone, and the key is then left as it was.
    #[inline]
    pub(super) fn update<S: Data + Default, O, R, Failure>(
        self,
        context: &mut Context<'_, Expiring<S>, O>,
        change: impl FnOnce(&mut S) -> Result<R, Failure>,
    ) -> Result<R, Failure> {
        let time = context.time();
        // A reference row has no time to count from, so it lasts until its key has had an event and gone quiet.
        let until =
            self.0.map_or(Timestamp::MAX, |ttl| if time == Timestamp::MIN { time } else { time.saturating_add(ttl) });
        let state = context.state();
        let (is_new, has_timer) = (state.until.is_none(), state.until.is_some_and(is_real));
        // In arrival order, or on a quiet stream, an event can overtake the timer, so the timer alone can't be trusted to expire the value.
        let outcome = if state.until.is_some_and(|old| old <= time && is_real(old)) {
            let mut fresh = S::default();
            change(&mut fresh).inspect(|_| state.value = fresh)
        } else {
            change(&mut state.value)
        };
        if outcome.is_ok() {
            state.until = state.until.max(Some(until));
        }
        match outcome {
            Ok(_) if !has_timer && is_real(until) => context.set_timer(until),
            Err(_) if is_new => drop(context.take_state()),
            _ => {}
        }
        outcome
    }

    /// A key has one timer, which events don't move. When it fires too soon, it is set again. That holds after the end of the
    /// input too, since the last windows of an earlier stage give results that are later than any record.
    pub(super) fn on_timer<S: Data + Default, O>(timer: Timer, context: &mut Context<'_, Expiring<S>, O>) {
        match context.peek_state().and_then(|state| state.until) {
            Some(until) if until > timer.time() && !(timer.is_after_end() && redo::is_format_1()) => {
                context.set_timer(until)
            }
            _ => drop(context.take_state()),
        }
    }
}

impl fmt::Display for Expiry {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(ttl) => Span::from(ttl).fmt(formatter),
            None => formatter.write_str("none"),
        }
    }
}
