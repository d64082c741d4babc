use std::fmt;
use std::ops::Neg;
use std::str::FromStr;
use std::time::Duration;

use super::TimeError;
use crate::Decimal;

const SECOND_NANOS: i64 = 1_000_000_000;
pub(super) const DAY_NANOS: i64 = 86_400 * SECOND_NANOS;
/// The units of fixed length, longest first.
const FIXED_UNITS: [(&str, i64); 6] = [
    ("h", 3_600 * SECOND_NANOS),
    ("m", 60 * SECOND_NANOS),
    ("s", SECOND_NANOS),
    ("ms", 1_000_000),
    ("us", 1_000),
    ("ns", 1),
];

/// A length of time, written like `250ms`, `5s`, `1m`, `2h`, `1h30m`, `1d`, `1w` or `1mo`.
///
/// As a window's size, days, weeks and months follow the calendar, so `1d` is not always `24h`. A span is negative only
/// as a window's offset: `-Span::hours(5)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    pub(super) count: i64,
    pub(super) unit: Unit,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Unit {
    #[default]
    Nanosecond,
    Day,
    Week,
    Month,
}

impl Span {
    /// No time at all.
    pub const ZERO: Self = Self::fixed(0, 0);

    const fn fixed(count: u32, unit_nanos: i64) -> Self {
        Self { count: (count as i64).saturating_mul(unit_nanos), unit: Unit::Nanosecond }
    }

    /// This many milliseconds.
    pub const fn millis(count: u32) -> Self {
        Self::fixed(count, 1_000_000)
    }

    /// This many seconds.
    pub const fn seconds(count: u32) -> Self {
        Self::fixed(count, SECOND_NANOS)
    }

    /// This many minutes.
    pub const fn minutes(count: u32) -> Self {
        Self::fixed(count, 60 * SECOND_NANOS)
    }

    /// This many hours.
    pub const fn hours(count: u32) -> Self {
        Self::fixed(count, 3_600 * SECOND_NANOS)
    }

    /// This many calendar days.
    pub const fn days(count: u32) -> Self {
        Self { count: count as i64, unit: Unit::Day }
    }

    /// This many calendar weeks, which start on Monday.
    pub const fn weeks(count: u32) -> Self {
        Self { count: count as i64, unit: Unit::Week }
    }

    /// This many calendar months.
    pub const fn months(count: u32) -> Self {
        Self { count: count as i64, unit: Unit::Month }
    }

    /// Reads a span that may start with a sign, as a window's offset may. [`FromStr`] refuses a negative one.
    pub fn parse_signed(text: &str) -> Result<Self, TimeError> {
        let trimmed = text.trim();
        let unsigned = trimmed.strip_prefix(['-', '+']).unwrap_or(trimmed);
        let span = parse_terms(unsigned).map_err(|problem| TimeError::new(text, problem))?;
        Ok(if trimmed.starts_with('-') { -span } else { span })
    }

    /// Whether it is no time at all.
    pub const fn is_zero(self) -> bool {
        self.count == 0
    }

    /// Whether it is above zero.
    pub const fn is_positive(self) -> bool {
        self.count > 0
    }

    /// Whether it counts days, weeks or months.
    pub const fn is_calendar(self) -> bool {
        !matches!(self.unit, Unit::Nanosecond)
    }

    /// Whether it counts months.
    pub const fn is_months(self) -> bool {
        matches!(self.unit, Unit::Month)
    }

    /// Its length, without its sign, with days of 24 hours and months of 30 days.
    #[inline]
    pub fn to_duration(self) -> Duration {
        Duration::from_nanos(self.nominal_nanos().unsigned_abs().try_into().unwrap_or(u64::MAX))
    }

    #[inline]
    pub(super) fn nominal_nanos(self) -> i128 {
        let unit_nanos = match self.unit {
            Unit::Nanosecond => 1,
            Unit::Day => DAY_NANOS,
            Unit::Week => 7 * DAY_NANOS,
            Unit::Month => 30 * DAY_NANOS,
        };
        i128::from(self.count) * i128::from(unit_nanos)
    }
}

/// Reads one or more terms, each a number and a unit. Only a single whole term can follow the calendar.
fn parse_terms(text: &str) -> Result<Span, &'static str> {
    const MALFORMED: &str = "is not a duration; write a number and a unit, like 250ms, 5s, 1m, 2h, 1d, 1w or 1mo";
    const TOO_LONG: &str = "is too long; a duration is at most 292 years";
    if text == "0" {
        return Ok(Span::ZERO);
    }
    let mut nanos = 0_i64;
    let mut rest = text;
    loop {
        let is_first = rest.len() == text.len();
        let (number, tail) = rest.split_at(rest.find(char::is_alphabetic).ok_or(MALFORMED)?);
        let (name, tail) = tail.split_at(tail.find(|character: char| !character.is_alphabetic()).unwrap_or(tail.len()));
        let number = number.trim().parse::<Decimal>().ok().filter(|_| !number.contains(['-', '+'])).ok_or(MALFORMED)?;
        let unit = named_unit(name).ok_or(MALFORMED)?;
        let term = Decimal::new(unit.nominal_nanos(), 0).and_then(|unit| unit.checked_mul(number)).ok_or(TOO_LONG)?;
        let term = term.to_i128().ok_or("is finer than a nanosecond")?;
        nanos = i64::try_from(term).ok().and_then(|term| nanos.checked_add(term)).ok_or(TOO_LONG)?;
        rest = tail;
        match number.to_i128() {
            Some(count) if is_first && rest.is_empty() => return Ok(Span { count: count as i64 * unit.count, ..unit }),
            _ if unit.unit == Unit::Month => return Err("has no fixed length; months must be whole and stand alone"),
            _ if rest.is_empty() => return Ok(Span { count: nanos, unit: Unit::Nanosecond }),
            _ => {}
        }
    }
}

fn named_unit(name: &str) -> Option<Span> {
    let short = match name {
        "d" | "day" | "days" => return Some(Span::days(1)),
        "w" | "week" | "weeks" => return Some(Span::weeks(1)),
        "mo" | "month" | "months" => return Some(Span::months(1)),
        "hour" | "hours" => "h",
        "min" | "minute" | "minutes" => "m",
        "sec" | "second" | "seconds" => "s",
        "µs" => "us",
        other => other,
    };
    FIXED_UNITS.iter().find(|(unit, _)| *unit == short).map(|(_, nanos)| Span::fixed(1, *nanos))
}

impl FromStr for Span {
    type Err = TimeError;

    fn from_str(text: &str) -> Result<Self, TimeError> {
        let span = Self::parse_signed(text)?;
        if span.count < 0 {
            return Err(TimeError::new(text, "is negative; only an offset may be"));
        }
        Ok(span)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, size) = match self.unit {
            _ if self.count == 0 => ("s", 1),
            Unit::Day => ("d", 1),
            Unit::Week => ("w", 1),
            Unit::Month => ("mo", 1),
            Unit::Nanosecond => FIXED_UNITS.into_iter().find(|(_, nanos)| self.count % nanos == 0).unwrap_or(("ns", 1)),
        };
        write!(formatter, "{}{name}", self.count / size)
    }
}

/// A span of fixed length, up to 292 years.
impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self { count: duration.as_nanos().try_into().unwrap_or(i64::MAX), unit: Unit::Nanosecond }
    }
}

impl Neg for Span {
    type Output = Self;

    fn neg(self) -> Self {
        Self { count: -self.count, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_are_read_and_written() {
        for (text, written) in
            [("250ms", "250ms"), ("60s", "1m"), ("1h30m", "90m"), ("1.5d", "36h"), ("24h", "24h"), ("3 months", "3mo")]
        {
            assert_eq!(text.parse::<Span>().unwrap().to_string(), written);
        }
        assert_eq!(Span::parse_signed("-1w"), Ok(-Span::weeks(1)));
        assert_eq!(Span::days(2).to_duration(), Duration::from_hours(48));
    }

    #[test]
    fn a_wrong_span_is_quoted() {
        for text in ["", "5", "m", "5x", "1M", "-5s", "--5s", "1h-5m", "1.5mo", "1mo1d", "0.1ns", "999999999999h"] {
            assert!(text.parse::<Span>().unwrap_err().to_string().starts_with(&format!("`{text}` ")), "{text}");
        }
    }
}
