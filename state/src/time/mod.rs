//! Instants, durations and calendars.

mod grid;
mod serial;
mod span;
mod ticks;
mod timestamp;
pub mod unix;
mod zone;

pub use grid::Grid;
pub use span::Span;
pub use timestamp::Timestamp;
pub use zone::TimeZone;

/// Text that is not a time, a duration or a time zone. The message quotes it, and shows what would do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{text}` {problem}")]
pub struct TimeError {
    text: Box<str>,
    problem: &'static str,
}

impl TimeError {
    #[cold]
    fn new(text: &str, problem: &'static str) -> Self {
        Self { text: text.into(), problem }
    }
}
