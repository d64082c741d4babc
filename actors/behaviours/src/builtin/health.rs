//! A data-health monitor. It uses only the public API, as a worked example of a behaviour of your own.

use std::marker::PhantomData;
use std::time::Duration;

use keyweir_state::codec::Data;
use keyweir_state::{Decimal, Key, Span, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Behaviour, Context, Delivery, Reject, Settings, Timer};

/// Counts each key's valid and failed events. It reports on each interval that has events, and on the whole input when
/// that ends.
///
/// ```
/// # use std::time::Duration;
/// # use keyweir_behaviours::{builtin::HealthMonitor, harness::Harness};
/// # use keyweir_state::Timestamp;
/// let mut harness = Harness::new(HealthMonitor::new(Duration::from_secs(60), |price: &i32| *price > 0));
/// for (second, price) in [(1, 10), (2, -1), (61, 11), (62, 12)] {
///     harness.event("feed", Timestamp::from_seconds(second), price);
/// }
/// let scores: Vec<_> = harness.end().outputs().iter().map(|report| report.score.to_string()).collect();
/// assert_eq!(scores, ["0.5", "1", "0.75"]);
/// ```
pub struct HealthMonitor<E, F> {
    interval: Duration,
    is_valid: F,
    event: PhantomData<fn(E)>,
}

/// A result of [`HealthMonitor`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HealthReport {
    /// The key.
    pub key: Key,
    /// The start of the first interval that it covers.
    pub start: Timestamp,
    /// The end of the last interval that it covers.
    pub end: Timestamp,
    /// How many events passed the check.
    pub valid: u64,
    /// How many didn't.
    pub failed: u64,
    /// The share that passed, from 0 to 1.
    pub score: Decimal,
    /// Whether it is the last report, which covers all of the key's events.
    pub is_last: bool,
}

/// The counts of one interval, or of all that have closed.
#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    start: Timestamp,
    end: Timestamp,
    valid: u64,
    failed: u64,
}

impl Tally {
    fn is_empty(&self) -> bool {
        self.valid + self.failed == 0
    }

    fn report(&self, key: &Key, is_last: bool) -> HealthReport {
        let Self { start, end, valid, failed } = *self;
        let score = Decimal::from(valid).checked_div((valid + failed).into()).unwrap_or_default();
        HealthReport { key: key.clone(), start, end, valid, failed, score, is_last }
    }
}

impl<E, F: Fn(&E) -> bool> HealthMonitor<E, F> {
    /// Checks each event with `is_valid`. Intervals are in event time, and aligned to the epoch.
    pub fn new(interval: Duration, is_valid: F) -> Self {
        Self { interval, is_valid, event: PhantomData }
    }

    fn interval_of(&self, time: Timestamp) -> (Timestamp, Timestamp) {
        let length = i64::try_from(self.interval.as_nanos()).unwrap_or(i64::MAX);
        let elapsed = time.as_nanos().rem_euclid(length);
        (time.saturating_add_nanos(-elapsed), time.saturating_add_nanos(length - elapsed))
    }
}

impl<E: Data, F: Fn(&E) -> bool + Send + Sync + 'static> Behaviour for HealthMonitor<E, F> {
    type Event = E;
    type State = Tally;
    type Output = HealthReport;

    fn settings(&self) -> Settings {
        // Counts don't depend on order, so events need not wait for the watermark.
        let description = format!("health_monitor interval={}", Span::from(self.interval));
        Settings::new().description(description).delivery(Delivery::AnyOrder)
    }

    fn check(&self) -> Result<(), String> {
        if self.interval.is_zero() {
            return Err("a health monitor's `interval` must be above 0".into());
        }
        Ok(())
    }

    /// An event is in time until its interval is reported.
    fn deadline(&self, time: Timestamp) -> Timestamp {
        self.interval_of(time).1.saturating_add_nanos(-1)
    }

    fn on_event(&self, event: E, context: &mut Context<'_, Tally, HealthReport>) -> Result<(), Reject> {
        // Several intervals can be open at once, so each has a slot, named by its timer.
        let (start, end) = self.interval_of(context.time());
        let due = end.saturating_add_nanos(-1);
        let tally = context.state_at(due.as_nanos());
        let is_new = tally.is_empty();
        (tally.start, tally.end) = (start, end);
        if (self.is_valid)(&event) {
            tally.valid += 1;
        } else {
            tally.failed += 1;
        }
        if is_new {
            context.set_timer(due);
        }
        Ok(())
    }

    fn on_timer(&self, timer: Timer, context: &mut Context<'_, Tally, HealthReport>) -> Result<(), Reject> {
        let Some(tally) = context.take_at(timer.time().as_nanos()) else { return Ok(()) };
        context.emit(tally.report(context.key(), false));
        let total = context.state();
        let start = if total.is_empty() { tally.start } else { total.start };
        *total = Tally { start, end: tally.end, valid: total.valid + tally.valid, failed: total.failed + tally.failed };
        Ok(())
    }

    fn on_end(&self, context: &mut Context<'_, Tally, HealthReport>) -> Result<(), Reject> {
        if let Some(total) = context.take_state() {
            context.emit(total.report(context.key(), true));
        }
        Ok(())
    }
}
