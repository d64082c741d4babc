use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use jiff::SignedDuration;
use jiff::civil::{self, DateTime};

use super::span::{DAY_NANOS, Unit};
use super::ticks::Ticks;
use super::{Span, TimeZone, Timestamp};
use crate::redo;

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
/// Cells and their offset go by the zone's clock: days with an offset of 17 hours start at 17:00 in summer and winter. So
/// a change of the clock lengthens or shortens a cell. At sizes up to an hour, the hour that comes twice has its cells
/// twice. Boundaries beyond the range of [`Timestamp`] stop at its ends.
#[derive(Clone, Debug)]
pub struct Grid {
    id: u64,
    size: Span,
    offset_months: i64,
    offset_nanos: i128,
    zone: TimeZone,
    /// The boundaries, if the size is fixed and the zone isn't UTC.
    ticks: Option<Arc<Ticks>>,
    /// See [`Grid::in_utc_until`].
    last_utc_cell: Option<i64>,
}

fn next_id() -> u64 {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    NEXT_ID.fetch_add(1, Ordering::Relaxed)
}

impl Grid {
    /// A grid, or `None` if `size` is not above zero.
    pub fn new(size: Span, offset: Span, zone: TimeZone) -> Option<Self> {
        let (offset_months, offset_nanos) = match (size.unit, offset.unit) {
            (Unit::Month, Unit::Month) => (offset.count, 0),
            (Unit::Week, _) => (0, offset.nominal_nanos() + i128::from(WEEK_ORIGIN_NANOS)),
            _ => (0, offset.nominal_nanos()),
        };
        size.is_positive().then(|| {
            let has_ticks = !size.is_calendar() && zone != TimeZone::UTC;
            let ticks = has_ticks.then(|| Arc::new(Ticks::new(size.nominal_nanos(), offset_nanos, &zone)));
            Self { id: next_id(), size, offset_months, offset_nanos, zone, ticks, last_utc_cell: None }
        })
    }

    /// The grid that format 1 had in its place, if that is another: there, cells of a fixed size ignored the zone.
    #[doc(hidden)]
    pub fn in_utc(&self) -> Option<Self> {
        self.ticks.as_ref().map(|_| Self { id: next_id(), ticks: None, last_utc_cell: None, ..self.clone() })
    }

    /// The cells of [`Grid::in_utc`], with their numbers, up to the one that holds `time`. A short cell then leads over to
    /// the zone's.
    #[doc(hidden)]
    pub fn in_utc_until(&self, time: Timestamp) -> Option<Self> {
        let (utc, ticks) = (self.in_utc()?, self.ticks.as_ref()?);
        let last = utc.index(time);
        let next = i128::from(last) + 1;
        let ticks = Some(Arc::new(ticks.after(next, utc.boundary(next))));
        Some(Self { id: next_id(), ticks, last_utc_cell: Some(last), ..utc })
    }

    /// Whether its cells may differ in length.
    #[inline]
    pub fn is_uneven(&self) -> bool {
        self.size.is_calendar() || self.ticks.is_some()
    }

    #[inline]
    fn ticks(&self) -> Option<&Ticks> {
        self.ticks.as_deref().filter(|_| !redo::is_format_1())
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

    /// The instant `length` after the start of the cell of this number, by the zone's clock.
    pub fn after_start(&self, index: i64, length: Span) -> Timestamp {
        if !length.is_calendar() {
            return clamp(self.after_start_by_ticks(index.into(), length.nominal_nanos()));
        }
        let steps = i128::from(index) * i128::from(self.size.count);
        let wall_nanos = match (self.size.unit, length.unit) {
            (Unit::Month, Unit::Month) => self.month_start(steps + i128::from(length.count)),
            (_, Unit::Month) => add_months(self.wall_start(index.into()), length.count.into()),
            _ => self.wall_start(index.into()) + length.nominal_nanos(),
        };
        clamp(self.instant_at(wall_nanos))
    }

    /// A length counts whole cells, however long each is, so that one of a cell's size ends where the cell does.
    fn after_start_by_ticks(&self, index: i128, length_nanos: i128) -> i128 {
        let last_utc_cell = self.last_utc_cell.map(i128::from);
        let Some(ticks) = self.ticks().filter(|_| Some(index) > last_utc_cell) else {
            return self.boundary(index) + length_nanos;
        };
        let size_nanos = self.size.nominal_nanos();
        let last = index + length_nanos / size_nanos;
        let end = (ticks.at(last) + length_nanos % size_nanos).min(ticks.at(last + 1));
        last_utc_cell.map_or(end, |cell| end.max(ticks.at(cell) + length_nanos))
    }

    #[inline]
    fn find(&self, time: Timestamp) -> Found {
        // What is remembered is by today's rules.
        if self.ticks.is_some() && redo::is_format_1() {
            return self.search(time);
        }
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
        let mut index = match (self.ticks(), self.size.unit) {
            (Some(ticks), _) => ticks.last_by(nanos),
            (None, Unit::Month) => {
                let date = to_civil(nanos - self.offset_nanos);
                let months = (i64::from(date.year()) - 1970) * 12 + i64::from(date.month()) - 1;
                (months - self.offset_months).div_euclid(self.size.count).into()
            }
            _ => (nanos - self.offset_nanos).div_euclid(self.size.nominal_nanos()),
        };
        // A calendar's cell was found in UTC. The zone's is at most a step or two away.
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
        self.ticks().map_or_else(|| index * i128::from(self.size.count) + self.offset_nanos, |ticks| ticks.at(index))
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
            ("1h -15m Asia/Kolkata", "2024-01-01T00:50:00Z", "2024-01-01T00:15:00Z", "2024-01-01T01:15:00Z"),
            ("1h 0s Europe/Berlin", "2025-10-26T00:59:00Z", "2025-10-26T00:00:00Z", "2025-10-26T01:00:00Z"),
            ("1h 0s Europe/Berlin", "2025-10-26T01:00:00Z", "2025-10-26T01:00:00Z", "2025-10-26T02:00:00Z"),
            ("2h 0s Europe/Berlin", "2025-10-26T01:00:00Z", "2025-10-26T00:00:00Z", "2025-10-26T03:00:00Z"),
            ("2h 0s Europe/Berlin", "2025-03-30T01:30:00Z", "2025-03-30T01:00:00Z", "2025-03-30T02:00:00Z"),
            ("6h 0s America/New_York", "2025-03-09T08:00:00Z", "2025-03-09T05:00:00Z", "2025-03-09T10:00:00Z"),
            ("24h 0s America/New_York", "2024-11-03T12:00:00Z", "2024-11-03T04:00:00Z", "2024-11-04T05:00:00Z"),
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

    /// Watches the zone's clock, a minute at a time, for two days on either side of a change.
    #[test]
    fn cells_of_a_fixed_size_start_when_the_clock_shows_a_multiple_or_jumps_past_one() {
        for (zone, day) in [
            ("Europe/Berlin", "2025-03-30"),
            ("Europe/Berlin", "2025-10-26"),
            ("Australia/Lord_Howe", "2025-04-05"),
            ("Australia/Lord_Howe", "2025-10-04"),
            ("Asia/Kathmandu", "1986-01-01"),
            ("Pacific/Apia", "2011-12-30"),
        ] {
            let rules: TimeZone = zone.parse().unwrap();
            let at = |minute: i64| Timestamp::from_seconds(minute * 60);
            let clock = |minute| minute + i64::from(rules.as_jiff().to_offset(at(minute).as_jiff()).seconds()) / 60;
            let middle = format!("{day}T00:00:00Z").parse::<Timestamp>().unwrap().as_seconds() / 60;
            for (size, offset) in [(7, 0), (30, 0), (45, 10), (60, 0), (60, -15), (90, 0), (120, 0), (240, 150)] {
                let multiples = |minute| (clock(minute) - offset).div_euclid(size);
                let mut highest = multiples(middle - 2881);
                let is_start = |&minute: &i64| {
                    let is_new = multiples(minute) > highest;
                    highest = highest.max(multiples(minute));
                    is_new || size <= 60 && (clock(minute) - offset) % size == 0
                };
                let expected: Vec<_> = (middle - 2880..middle + 2880).filter(is_start).map(at).collect();
                let grid = grid(&format!("{size}m"), &format!("{offset}m"), zone);
                let found: Vec<_> = (grid.index(expected[0])..).take(expected.len()).map(|it| grid.start(it)).collect();
                assert_eq!(found, expected, "{size}m + {offset}m in {zone} on {day}");
            }
        }
    }

    #[test]
    fn the_cells_of_format_1_lead_over_to_the_zone_s() {
        let (zoned, at) = (grid("1h", "0s", "Asia/Kolkata"), |minute: i64| Timestamp::from_seconds(minute * 60));
        let grid = zoned.in_utc_until(at(70)).unwrap();
        assert_eq!([0, 1, 2, 3, 4].map(|index| grid.start(index)), [0, 60, 120, 150, 210].map(at));
        assert_eq!([0, 1, 2, 3].map(|index| grid.after_start(index, Span::hours(2))), [120, 180, 210, 270].map(at));
        assert_eq!(zoned.window(at(70)), (at(30), at(90)));
        assert_eq!(redo::scope(true, || zoned.window(at(70))), (at(60), at(120)));
    }

    #[test]
    fn every_instant_is_in_the_one_cell_that_its_index_names() {
        let mut rng = fastrand::Rng::with_seed(3);
        for size in ["7ms", "45m", "1h", "5h", "9000h", "1d", "2w", "1mo", "1200mo"] {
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
