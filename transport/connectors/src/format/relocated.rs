//! For records that were spelt as lines, so that a decoder could read them, and are known by something else.

use keyweir_state::{PlainField, Timestamp};

use crate::{Origin, Records};

/// Gives each line's record the origin of what it was made from.
pub(crate) struct Relocated<'a, T, F> {
    first_line: u64,
    count: usize,
    origin: F,
    shares_positions: bool,
    out: &'a mut dyn Records<T>,
}

impl<'a, 'm, T, F: Fn(usize) -> Origin<'m>> Relocated<'a, T, F> {
    /// `origin` gives that of each of `count` lines, by its index.
    pub fn new(first_line: u64, count: usize, origin: F, out: &'a mut dyn Records<T>) -> Self {
        Self { first_line, count, origin, shares_positions: false, out }
    }

    /// The same, where several lines may have been made from one thing.
    pub fn sharing_positions(self) -> Self {
        Self { shares_positions: true, ..self }
    }

    #[inline]
    fn origin(&self, line: &Origin<'_>) -> Origin<'m> {
        let origin = (self.origin)((line.position.saturating_sub(self.first_line) as usize).min(self.count - 1));
        Origin { time: line.time.or(origin.time), repeated_hour: line.repeated_hour, ..origin }
    }
}

impl<'m, T, F: Fn(usize) -> Origin<'m>> Records<T> for Relocated<'_, T, F> {
    #[inline]
    fn event(&mut self, line: &Origin<'_>, event: T) {
        self.out.event(&self.origin(line), event);
    }

    fn takes_plain(&self) -> bool {
        !self.shares_positions && self.out.takes_plain()
    }

    #[inline]
    fn plain(&mut self, line: u64, time: Timestamp, fields: &[PlainField<'_>]) -> bool {
        self.out.plain(self.origin(&Origin::new(line, b"")).position, time, fields)
    }

    fn untimed(&mut self, line: &Origin<'_>, event: T, cause: &str) {
        self.out.untimed(&self.origin(line), event, cause);
    }

    fn reject(&mut self, line: &Origin<'_>, cause: &str) {
        self.out.reject(&self.origin(line), cause);
    }

    fn leave_out(&mut self, line: &Origin<'_>) {
        self.out.leave_out(&self.origin(line));
    }

    fn note(&mut self, text: &str) {
        self.out.note(text);
    }
}
