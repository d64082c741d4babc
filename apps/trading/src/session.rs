//! The hours of each day in which trades count.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use keyweir::{Grid, Span, TimeZone, Timestamp};

const DAY_MINUTES: u32 = 24 * 60;

/// A trading session, written as `09:30-16:00`. One that closes no later than it opens runs over midnight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TradingSession {
    /// Minutes after midnight.
    open: u32,
    close: u32,
}

impl FromStr for TradingSession {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let minutes = |clock: &str| {
            let (hours, minutes) = clock.trim().split_once(':')?;
            let (hours, minutes) = (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok().filter(|it| *it < 60)?);
            Some(u32::from(hours) * 60 + u32::from(minutes)).filter(|it| *it <= DAY_MINUTES).map(|it| it % DAY_MINUTES)
        };
        let session = |(open, close)| Some(Self { open: minutes(open)?, close: minutes(close)? });
        text.split_once('-').and_then(session).ok_or_else(|| "write a session as 09:30-16:00".to_owned())
    }
}

impl fmt::Display for TradingSession {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { open, close } = self;
        write!(formatter, "{:02}:{:02}-{:02}:{:02}", open / 60, open % 60, close / 60, close % 60)
    }
}

impl TradingSession {
    /// How long after midnight it opens.
    pub fn opening(self) -> Span {
        Span::minutes(self.open)
    }

    /// Whether candles of this size start at each day's opening.
    pub fn fits(interval: Span) -> bool {
        let (size, day) = (interval.to_duration().as_nanos(), Duration::from_hours(24).as_nanos());
        interval.is_months() || size.is_multiple_of(day) || day.is_multiple_of(size)
    }

    pub(crate) fn in_zone(self, zone: &TimeZone) -> SessionDays {
        let days = Grid::new(Span::days(1), self.opening(), zone.clone()).expect("a day is above 0");
        SessionDays { days, length: Span::minutes((self.close + DAY_MINUTES - self.open - 1) % DAY_MINUTES + 1) }
    }
}

/// A session on each day of a zone's calendar.
#[derive(Clone)]
pub(crate) struct SessionDays {
    days: Grid,
    length: Span,
}

impl SessionDays {
    /// When the last session that opened by `time` closes.
    pub fn close(&self, time: Timestamp) -> Timestamp {
        self.days.after_start(self.days.index(time), self.length)
    }

    pub fn is_open(&self, time: Timestamp) -> bool {
        time < self.close(time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_follows_its_zones_clock_and_may_run_over_midnight() {
        let is_open = |session: &str, time: &str| {
            let zone = "America/New_York".parse().unwrap();
            session.parse::<TradingSession>().unwrap().in_zone(&zone).is_open(time.parse().unwrap())
        };
        assert!(is_open("09:30-16:00", "2025-03-07T14:30:00Z") && !is_open("09:30-16:00", "2025-03-07T14:29:59Z"));
        assert!(is_open("09:30-16:00", "2025-03-10T13:30:00Z") && !is_open("09:30-16:00", "2025-03-10T20:00:00Z"));
        assert!(is_open("18:00-17:00", "2025-03-11T06:00:00Z") && !is_open("18:00-17:00", "2025-03-11T21:30:00Z"));
        assert!(is_open("00:00-24:00", "2025-03-11T03:59:59Z"));
        assert!(["9", "09:60-10:00", "25:00-26:00"].iter().all(|text| text.parse::<TradingSession>().is_err()));
    }
}
