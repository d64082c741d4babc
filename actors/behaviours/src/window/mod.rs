//! Windows: tumbling, sliding and session.
//!
//! A window holds the events of one key from its start up to, but not including, its end. It gives one result, once the
//! watermark has reached its end or the input has ended. An empty window gives none.

mod partial;
mod session;
mod sliding;
mod tumbling;

use keyweir_state::codec::Data;
use keyweir_state::{Grid, Key, Span, TimeZone, Timestamp};
use serde::{Deserialize, Serialize};

pub use session::Session;
pub use sliding::Sliding;
pub use tumbling::Tumbling;

use crate::{Aggregate, Behaviour, Delivery, Settings};

/// A way to divide each key's events into windows.
pub trait Window: sealed::Sealed {
    /// The behaviour that applies `aggregate` to each window.
    fn aggregate<E: Data, A: Aggregate<E>>(
        self,
        aggregate: A,
    ) -> impl Behaviour<Event = E, Output = Windowed<A::Output>> + 'static;
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for super::Session {}
    impl Sealed for super::Sliding {}
    impl Sealed for super::Tumbling {}
}

/// A window's result. Its event time is the last nanosecond of the window.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Windowed<R> {
    /// The key.
    pub key: Key,
    /// The window's first instant.
    pub start: Timestamp,
    /// The first instant after the window.
    pub end: Timestamp,
    /// What the aggregate made of the window's events.
    pub value: R,
}

fn settings(description: String) -> Settings {
    Settings {
        gives_windows: true,
        ..Settings::new().description(description).delivery(Delivery::AnyOrder).without_on_end()
    }
}

/// A window's timer is set for its last instant, so that it fires once the watermark has reached the end.
#[inline]
fn last_instant(end: Timestamp) -> Timestamp {
    end.saturating_add_nanos(-1)
}

fn check_positive(name: &str, span: Span) -> Result<(), String> {
    if span.is_positive() {
        return Ok(());
    }
    Err(format!("a window's `{name}` must be above 0, but it is `{span}`"))
}

/// A wrong size is reported by `Behaviour::check`, which refuses the job before the grid made in its place is used.
fn grid(size: Span, offset: Span, zone: &TimeZone) -> Grid {
    let size = if size.is_positive() { size } else { Span::seconds(1) };
    Grid::new(size, offset, zone.clone()).expect("the size is above zero")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::aggregate::count;

    /// Compares it with the deadlines of an event in each hour around the watermark.
    fn check_earliest_timer(window: impl Window) {
        let behaviour = window.aggregate::<(), _>(count());
        let hours = |from: i64| (from..from + 24 * 70).step_by(7).map(|hour| Timestamp::from_seconds(hour * 3600));
        for watermark in hours(-24 * 35).flat_map(|time| [time, last_instant(time)]) {
            let first = watermark.as_seconds() / 3600 - 24 * 35;
            let times = (0..7).flat_map(|offset| hours(first + offset));
            let deadlines = times.map(|time| behaviour.deadline(time)).filter(|deadline| *deadline >= watermark);
            assert_eq!(Some(behaviour.earliest_timer(watermark)), deadlines.min(), "at {watermark}");
        }
    }

    #[test]
    fn the_earliest_timer_is_that_of_the_first_window_that_is_still_open() {
        check_earliest_timer(Tumbling::hours(5).offset(Span::hours(2)));
        check_earliest_timer(Tumbling::new(Span::months(1)));
        check_earliest_timer(Sliding::new(Span::hours(10), Span::hours(4)));
        check_earliest_timer(Sliding::new(Span::hours(3), Span::hours(8)));
    }
}
