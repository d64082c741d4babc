//! Where sliding windows start and end.

use std::ops::Range;

use keyweir_state::{Grid, Span, Timestamp};

use crate::Reject;

pub(super) struct Cuts {
    size: Span,
    /// Windows are numbered by the cell of this grid that they start with.
    pub starts: Grid,
    /// The same grid, for times one size ago. Each grid remembers only the cell that it last found.
    earlier_starts: Grid,
}

impl Cuts {
    pub fn new(size: Span, starts: impl Fn() -> Grid) -> Self {
        Self { size, starts: starts(), earlier_starts: starts() }
    }

    /// The same on the grid that `change` makes, if it makes one.
    pub fn on(&self, change: impl Fn(&Grid) -> Option<Grid>) -> Option<Self> {
        Some(Self { size: self.size, starts: change(&self.starts)?, earlier_starts: change(&self.earlier_starts)? })
    }

    #[inline]
    fn is_uneven(&self) -> bool {
        self.size.is_calendar() || self.starts.is_uneven()
    }

    #[inline]
    pub fn end(&self, window: i64) -> Timestamp {
        self.starts.after_start(window, self.size)
    }

    /// The first window that ends after `time`. It is `None` if the windows of `time` reach beyond the times kept.
    #[inline]
    pub fn first_window(&self, time: Timestamp) -> Option<i64> {
        let size = self.size.to_duration();
        let mut window = self.earlier_starts.index(time.checked_sub(size)?).checked_add(1)?;
        // The estimate is right for a fixed size in UTC, and otherwise a few steps off at most.
        while self.is_uneven() && self.end(window - 1) > time {
            window -= 1;
        }
        while self.is_uneven() && self.end(window) <= time && time < Timestamp::MAX {
            window += 1;
        }
        Some(window)
    }

    /// The first and the last window that hold `time`. If it is between windows, the first is after the last.
    #[inline]
    pub fn windows(&self, time: Timestamp) -> Result<(i64, i64), Reject> {
        let last_window = self.starts.index(time);
        match self.first_window(time).filter(|_| self.end(last_window) < Timestamp::MAX) {
            Some(first_window) => Ok((first_window, last_window)),
            None => Err(Reject::new(format_args!("the windows of {time} reach beyond the times that are kept"))),
        }
    }

    /// Where the slice that holds `time` starts.
    #[inline]
    pub fn slice_start(&self, time: Timestamp, first_window: i64) -> Timestamp {
        self.starts.window(time).0.max(self.end(first_window - 1))
    }

    /// The slice that holds `time`, unless no window does.
    pub fn slice(&self, time: Timestamp) -> Option<Range<Timestamp>> {
        let (first_window, last_window) = self.windows(time).ok()?;
        let end = self.starts.window(time).1.min(self.end(first_window));
        (first_window <= last_window).then(|| self.slice_start(time, first_window)..end)
    }
}
