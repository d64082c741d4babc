//! When a zone's clock shows a multiple of a fixed size: the boundaries of windows that aren't days, weeks or months.
//!
//! Between two changes of the clock they are one size apart. Sliding windows need them numbered without gaps, so the
//! changes that break the step are listed once.

use super::{TimeZone, Timestamp};

const SECOND_NANOS: i128 = 1_000_000_000;
/// Up to this size, a time that the clock shows twice starts a window twice.
const LONGEST_REPEATED_NANOS: i128 = 3600 * SECOND_NANOS;

/// Ticks that are one size apart, up to the first of the next run.
#[derive(Clone, Copy, Debug)]
struct TickRun {
    first_index: i128,
    start_nanos: i128,
}

#[derive(Clone, Debug)]
pub(super) struct Ticks {
    size_nanos: i128,
    /// The first reaches back, and the last on, for ever.
    runs: Vec<TickRun>,
}

impl Ticks {
    pub fn new(size_nanos: i128, offset_nanos: i128, zone: &TimeZone) -> Self {
        let nanos = |offset: jiff::tz::Offset| i128::from(offset.seconds()) * SECOND_NANOS;
        let first_from = |from: i128, ahead: i128| from + (offset_nanos - ahead - from).rem_euclid(size_nanos);
        let (zone, earliest) = (zone.as_jiff(), Timestamp::MIN.as_jiff());
        let changes =
            zone.following(earliest).map(|change| (change.timestamp().as_nanosecond(), nanos(change.offset())));

        let mut ahead = nanos(zone.to_offset(earliest));
        let mut first = first_from(i64::MIN.into(), ahead) - size_nanos;
        let (mut ticks, mut index) = (Self { size_nanos, runs: Vec::new() }, first.div_euclid(size_nanos));
        for (change, next_ahead) in changes.take_while(|(at, _)| *at <= i128::from(i64::MAX)) {
            if first < change {
                ticks.push(index, first);
                index += (change - 1 - first) / size_nanos + 1;
            }
            let repeated = if size_nanos > LONGEST_REPEATED_NANOS { (ahead - next_ahead).max(0) } else { 0 };
            first = first_from(change + repeated, next_ahead);
            // The clock jumps past a multiple, so the window that would have started there starts with the jump.
            if first_from(change, ahead) < change + next_ahead - ahead && first > change {
                ticks.push(index, change);
                index += 1;
            }
            ahead = next_ahead;
        }
        ticks.push(index, first);
        ticks
    }

    fn push(&mut self, first_index: i128, start_nanos: i128) {
        if self.runs.is_empty() || self.at(first_index) != start_nanos {
            self.runs.push(TickRun { first_index, start_nanos });
        }
    }

    /// Ticks that are one size apart up to the one of this number and time, and are these after it.
    pub fn after(&self, index: i128, nanos: i128) -> Self {
        let next = self.last_by(nanos) + 1;
        let mut ticks = Self { size_nanos: self.size_nanos, runs: Vec::new() };
        ticks.push(index, nanos);
        ticks.push(index + 1, self.at(next));
        for run in self.runs.iter().filter(|run| run.first_index > next) {
            ticks.push(run.first_index - next + index + 1, run.start_nanos);
        }
        ticks
    }

    /// The time of the tick of this number.
    pub fn at(&self, index: i128) -> i128 {
        let run = self.runs[self.runs.partition_point(|run| run.first_index <= index).saturating_sub(1)];
        run.start_nanos + (index - run.first_index) * self.size_nanos
    }

    /// The number of the last tick that isn't after `nanos`.
    pub fn last_by(&self, nanos: i128) -> i128 {
        let at = self.runs.partition_point(|run| run.start_nanos <= nanos).saturating_sub(1);
        let index = self.runs[at].first_index + (nanos - self.runs[at].start_nanos).div_euclid(self.size_nanos);
        self.runs.get(at + 1).map_or(index, |next| index.min(next.first_index - 1))
    }
}
