use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

use jiff::SignedDuration;
use jiff::civil::{self, DateTime};

use super::span::{DAY_NANOS, Unit};
use super::{Span, TimeZone, Timestamp};

const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);
/// The epoch was a Thursday, and weeks count from the Monday before it.
const WEEK_ORIGIN_NANOS: i64 = -3 * DAY_NANOS;
/// How many grids a thread remembers its last cell of. A job has one or two for each window stage.
const REMEMBERED_GRIDS: usize = 8;

#[derive(Clone, Copy)]
struct Found {
    grid: u64,
    index: i64,
    start: Timestamp,
    end: Timestamp,
}

thread_local! {
    // Consecutive events mostly fall in one cell, and grids are shared between threads, so each thread has its own.
    static LAST_FOUND: [Cell<Found>; REMEMBERED_GRIDS] = const {
        [const { Cell::new(Found { grid: 0, index: 0, start: Timestamp::MAX, end: Timestamp::MIN }) }; REMEMBERED_GRIDS]
    };
}

/// Divides all time into numbered cells of one size, aligned to the epoch plus an offset.
///
/// Days, weeks and months follow the zone's calendar, and their offset is on its wall clock: days with an offset of 17
/// hours start at 17:00 in summer and winter. Shorter cells keep their length and ignore the zone. Boundaries beyond the
/// range of [`Timestamp`] stop at its ends.
#[derive(Clone, Debug)]
pub struct Grid {
    id: u64,
    size: Span,
    offset_months: i64,
    offset_nanos: i128,
    zone: TimeZone,
}

impl Grid {
    /// A grid, or `None` if `size` is not above zero.
    pub fn new(size: Span, offset: Span, zone: TimeZone) -> Option<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (offset_months, offset_nanos) = match (size.unit, offset.unit) {
            (Unit::Month, Unit::Month) => (offset.count, 0),
            (Unit::Week, _) => (0, offset.nominal_nanos() + i128::from(WEEK_ORIGIN_NANOS)),
            _ => (0, offset.nominal_nanos()),
        };
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        size.is_positive().then_some(Self { id, size, offset_months, offset_nanos, zone })
    }

    /// The start and end of the cell that holds `time`.
    #[inline]
    pub fn window(&self, time: Timestamp) -> (Timestamp, Timestamp) {
        let found = self.find(time);
        (found.start, found.end)
    }

    /// The number of the cell that holds `time`.
    #[inline]
    pub fn index(&self, time: Timestamp) -> i64 {
        self.find(time).index
    }

    /// Where the cell of this number starts.
    pub fn start(&self, index: i64) -> Timestamp {
        clamp(self.boundary(index.into()))
    }

    /// The instant `length` after the start of the cell of this number. Days, weeks and months go by the calendar.
    #[doc(hidden)]
    pub fn after_start(&self, index: i64, length: Span) -> Timestamp {
        if !length.is_calendar() {
            return clamp(self.boundary(index.into()) + length.nominal_nanos());
        }
        let steps = i128::from(index) * i128::from(self.size.count);
        let wall_nanos = match (self.size.unit, length.unit) {
            (Unit::Month, Unit::Month) => self.month_start(steps + i128::from(length.count)),
            (_, Unit::Month) => add_months(self.wall_start(index.into()), length.count.into()),
            _ => self.wall_start(index.into()) + length.nominal_nanos(),
        };
        clamp(self.instant_at(wall_nanos))
    }

    #[inline]
    fn find(&self, time: Timestamp) -> Found {
        LAST_FOUND.with(|remembered| {
            let slot = &remembered[self.id as usize % REMEMBERED_GRIDS];
            let last = slot.get();
            if last.grid == self.id && last.start <= time && time < last.end {
                return last;
            }
            slot.set(self.search(time));
            slot.get()
        })
    }

    fn search(&self, time: Timestamp) -> Found {
        let nanos = i128::from(time.as_nanos());
        let mut index = match self.size.unit {
            Unit::Month => {
                let date = to_civil(nanos - self.offset_nanos);
                let months = (i64::from(date.year()) - 1970) * 12 + i64::from(date.month()) - 1;
                (months - self.offset_months).div_euclid(self.size.count).into()
            }
            _ => (nanos - self.offset_nanos).div_euclid(self.size.nominal_nanos()),
        };
        // That was the cell in UTC. The zone's is at most a step or two away.
        let (mut start, mut end) = (self.boundary(index), self.boundary(index + 1));
        while nanos < start {
            index -= 1;
            (start, end) = (self.boundary(index), start);
        }
        while nanos >= end {
            index += 1;
            (start, end) = (end, self.boundary(index + 1));
        }
        Found { grid: self.id, index: clamp(index).as_nanos(), start: clamp(start), end: clamp(end) }
    }

    fn boundary(&self, index: i128) -> i128 {
        if self.size.is_calendar() {
            return self.instant_at(self.wall_start(index));
        }
        index * i128::from(self.size.count) + self.offset_nanos
    }

    /// What the wall clock shows at the start of a cell, in nanoseconds from its own 1970.
    fn wall_start(&self, index: i128) -> i128 {
        match self.size.unit {
            Unit::Month => self.month_start(index * i128::from(self.size.count)),
            Unit::Day | Unit::Week => index.saturating_mul(self.size.nominal_nanos()).saturating_add(self.offset_nanos),
            Unit::Nanosecond => {
                let start = self.boundary(index);
                start + i128::from(self.zone.as_jiff().to_offset(clamp(start).as_jiff()).seconds()) * 1_000_000_000
            }
        }
    }

    fn month_start(&self, months: i128) -> i128 {
        add_months(0, months + i128::from(self.offset_months)) + self.offset_nanos
    }

    /// When the wall clock first shows `wall_nanos`, or jumps past it.
    fn instant_at(&self, wall_nanos: i128) -> i128 {
        use jiff::tz::AmbiguousOffset::{Fold, Gap, Unambiguous};
        let with = |offset: jiff::tz::Offset| wall_nanos.saturating_sub(i128::from(offset.seconds()) * 1_000_000_000);
        match self.zone.as_jiff().to_ambiguous_timestamp(to_civil(wall_nanos)).offset() {
            Unambiguous { offset } | Fold { before: offset, .. } => with(offset),
            Gap { before, after } => {
                let jump = self.zone.as_jiff().following(clamp(with(after)).as_jiff()).next();
                jump.map_or(with(before), |jump| jump.timestamp().as_nanosecond().min(with(before)))
            }
        }
    }
}

fn clamp(nanos: i128) -> Timestamp {
    Timestamp::from_nanos(nanos.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
}

/// The date and time this long after 1970, kept within some thousands of years.
fn to_civil(nanos: i128) -> DateTime {
    let limit = i128::from(i64::MAX) * 16;
    EPOCH.saturating_add(SignedDuration::from_nanos_i128(nanos.clamp(-limit, limit)))
}

fn add_months(wall_nanos: i128, months: i128) -> i128 {
    // The calendar repeats every 400 years, which keeps any count of months within jiff's range.
    const CYCLE_MONTHS: i128 = 4_800;
    const CYCLE_NANOS: i128 = 146_097 * DAY_NANOS as i128;
    let moved = to_civil(wall_nanos).saturating_add(jiff::Span::new().months((months % CYCLE_MONTHS) as i64));
    moved.duration_since(EPOCH).as_nanos().saturating_add((months / CYCLE_MONTHS).saturating_mul(CYCLE_NANOS))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grid(size: &str, offset: &str, zone: &str) -> Grid {
        Grid::new(size.parse().unwrap(), Span::parse_signed(offset).unwrap(), zone.parse().unwrap()).unwrap()
    }

    #[test]
    fn cells_follow_the_calendar() {
        let cases = [
            ("1m 0s UTC", "1969-12-31T23:59:59Z", "1969-12-31T23:59:00Z", "1970-01-01T00:00:00Z"),
            ("1h -15m Asia/Kolkata", "2024-01-01T00:50:00Z", "2024-01-01T00:45:00Z", "2024-01-01T01:45:00Z"),
            ("1w 0s UTC", "1969-12-28T12:00:00Z", "1969-12-22T00:00:00Z", "1969-12-29T00:00:00Z"),
            ("1mo 0s Europe/Berlin", "2024-02-29T23:30:00Z", "2024-02-29T23:00:00Z", "2024-03-31T22:00:00Z"),
            ("3mo 1mo UTC", "1960-01-15T00:00:00Z", "1959-11-01T00:00:00Z", "1960-02-01T00:00:00Z"),
            ("1d 0s America/New_York", "2024-11-03T12:00:00Z", "2024-11-03T04:00:00Z", "2024-11-04T05:00:00Z"),
            ("1d 17h America/New_York", "2024-03-10T12:00:00Z", "2024-03-09T22:00:00Z", "2024-03-10T21:00:00Z"),
            ("1d 0s America/Sao_Paulo", "2018-11-04T12:00:00Z", "2018-11-04T03:00:00Z", "2018-11-05T02:00:00Z"),
            ("1d 0s Pacific/Apia", "2011-12-30T10:00:00Z", "2011-12-30T10:00:00Z", "2011-12-31T10:00:00Z"),
        ];
        for (settings, time, start, end) in cases {
            let settings: Vec<_> = settings.split(' ').collect();
            let found = grid(settings[0], settings[1], settings[2]).window(time.parse().unwrap());
            assert_eq!(found, (start.parse().unwrap(), end.parse().unwrap()), "{settings:?}");
        }
    }

    #[test]
    fn every_instant_is_in_the_one_cell_that_its_index_names() {
        let mut rng = fastrand::Rng::with_seed(3);
        for size in ["7ms", "1d", "2w", "1mo", "1200mo"] {
            for zone in ["UTC", "Australia/Lord_Howe", "Pacific/Apia"] {
                let grid = grid(size, "-150m", zone);
                for nanos in (0..200).map(|_| rng.i64(..)).chain([i64::MIN, i64::MAX - 1]) {
                    let time = Timestamp::from_nanos(nanos);
                    let ((start, end), index) = (grid.window(time), grid.index(time));
                    assert!(start <= time && time < end);
                    assert_eq!((grid.start(index), grid.start(index + 1)), (start, end));
                    assert_eq!(grid.after_start(index, size.parse().unwrap()), end);
                }
            }
        }
    }
}
