//! Times as files give them: Unix numbers, spreadsheet serials, and text.

mod day;
mod parser;
pub(super) mod spelling;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::fmt;
use std::str::FromStr;

pub use day::Day;
use keyweir_state::unix::OUT_OF_RANGE;
use keyweir_state::{TimeZone, Timestamp};
pub(super) use parser::{TimeParser, is_date, join};
use serde::{Deserialize, Serialize};

use super::{excerpt, quote};
use crate::{ConnectorError, RepeatedHour};

/// What a time that is a number counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum TimeUnit {
    /// Seconds since 1970: `s`.
    Seconds,
    /// Milliseconds since 1970: `ms`.
    Milliseconds,
    /// Microseconds since 1970: `us`.
    Microseconds,
    /// Nanoseconds since 1970: `ns`.
    Nanoseconds,
    /// Days since 30 December 1899, in local time: `spreadsheet`.
    Spreadsheet,
}

impl TimeUnit {
    #[inline]
    fn nanos(self) -> i64 {
        match self {
            Self::Seconds => 1_000_000_000,
            Self::Milliseconds => 1_000_000,
            Self::Microseconds => 1_000,
            Self::Nanoseconds => 1,
            Self::Spreadsheet => 86_400_000_000_000,
        }
    }
}

impl FromStr for TimeUnit {
    type Err = ConnectorError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "s" => Ok(Self::Seconds),
            "ms" => Ok(Self::Milliseconds),
            "us" | "µs" => Ok(Self::Microseconds),
            "ns" => Ok(Self::Nanoseconds),
            "spreadsheet" => Ok(Self::Spreadsheet),
            _ => Err(ConnectorError::invalid(format!(
                "{} is not a time unit; use s, ms, us, ns or spreadsheet",
                quote(text)
            ))),
        }
    }
}

impl fmt::Display for TimeUnit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Seconds => "s",
            Self::Milliseconds => "ms",
            Self::Microseconds => "us",
            Self::Nanoseconds => "ns",
            Self::Spreadsheet => "spreadsheet",
        })
    }
}

/// How to read times. By default a number's size gives its unit, text may be in any common spelling, and text with
/// no zone is in UTC.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TimeSettings {
    pub(super) unit: Option<TimeUnit>,
    pub(super) format: Option<String>,
    zone: TimeZone,
    day: Option<Day>,
    #[serde(skip)]
    pub(super) options: OptionNames,
}

/// What messages call the settings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct OptionNames {
    pub unit: &'static str,
    pub format: &'static str,
    pub zone: &'static str,
}

impl Default for OptionNames {
    fn default() -> Self {
        Self { unit: "time_unit", format: "time_format", zone: "time_zone" }
    }
}

impl TimeSettings {
    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// The unit of times that are numbers.
    pub fn unit(self, unit: impl Into<Option<TimeUnit>>) -> Self {
        Self { unit: unit.into(), ..self }
    }

    /// The strftime pattern of times that are text, such as `%d/%m/%Y %H:%M:%S`.
    pub fn format(self, pattern: impl Into<String>) -> Self {
        Self { format: Some(pattern.into()), ..self }
    }

    /// The zone of times that name none. A local time that comes twice is the earlier instant. As a record's event time it
    /// is the later one, if the earlier is more than 10 minutes before its split's greatest time so far.
    pub fn zone(self, zone: TimeZone) -> Self {
        Self { zone, ..self }
    }

    /// The day of times that are only times of day, or that count from midnight in the zone.
    pub fn date(self, day: impl Into<Option<Day>>) -> Self {
        Self { day: day.into(), ..self }
    }

    /// What messages call the settings, in place of `time_unit`, `time_format` and `time_zone`.
    pub fn option_names(self, unit: &'static str, format: &'static str, zone: &'static str) -> Self {
        Self { options: OptionNames { unit, format, zone }, ..self }
    }

    pub(super) fn suggest_pattern(&self, text: &str) -> String {
        let (day_first, month_first) = spelling::patterns_like(text);
        format!("set {} to \"{day_first}\" or \"{month_first}\"", self.options.format)
    }

    /// Checks that the pattern, if there is one, can give a time.
    pub fn check(&self) -> Result<(), ConnectorError> {
        let Some(pattern) = &self.format else { return Ok(()) };
        let pattern = &format!("{}{pattern}", if self.day.is_some() { "%F " } else { "" });
        let example = jiff::Timestamp::constant(1_741_000_000, 0).to_zoned_datetime(jiff::tz::TimeZone::UTC);
        let text = jiff::fmt::strtime::format(pattern, &example).map_err(|error| error.to_string());
        text.and_then(|text| self.by_pattern(pattern, &text)).map(drop).map_err(|cause| {
            ConnectorError::invalid(format!(
                "{} {} can't give a time ({}); write a strftime pattern such as \"%d/%m/%Y %H:%M:%S\"",
                self.options.format,
                quote(pattern),
                excerpt(&cause, 200)
            ))
        })
    }

    fn by_pattern(&self, pattern: &str, text: &str) -> Result<ParsedTime, String> {
        let fields = jiff::fmt::strtime::parse(pattern, text).map_err(|error| error.to_string())?;
        let time = if fields.iana_time_zone().is_some() {
            match fields.to_zoned_datetime() {
                Ok(zoned) if fields.offset().is_none() && fields.timestamp().is_none() => {
                    return locate(zoned.datetime(), zoned.time_zone());
                }
                zoned => zoned.map(|zoned| zoned.timestamp()),
            }
        } else if fields.offset().is_some() || fields.timestamp().is_some() {
            fields.to_timestamp()
        } else {
            return locate(fields.to_datetime().map_err(|error| error.to_string())?, self.zone.as_jiff());
        };
        in_range(time.map_err(|error| error.to_string())?.as_nanosecond())
    }
}

impl fmt::Display for TimeSettings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "zone {}", self.zone)?;
        if let Some(unit) = self.unit {
            write!(formatter, ", unit {unit}")?;
        }
        self.day.iter().try_for_each(|day| write!(formatter, ", date {day}"))?;
        self.format.as_ref().map_or(Ok(()), |pattern| write!(formatter, ", pattern {pattern:?}"))
    }
}

/// A time that was read.
#[derive(Clone, Copy, Debug)]
pub(super) struct ParsedTime {
    pub time: Timestamp,
    /// Set if `time` is the earlier of two instants that the text could mean.
    pub repeated_hour: Option<RepeatedHour>,
}

impl ParsedTime {
    /// The time. `repeated_hour` learns if it comes twice.
    pub fn noting(self, repeated_hour: &Cell<Option<RepeatedHour>>) -> Timestamp {
        repeated_hour.set(self.repeated_hour.or(repeated_hour.get()));
        self.time
    }
}

fn locate(local: jiff::civil::DateTime, zone: &jiff::tz::TimeZone) -> Result<ParsedTime, String> {
    let ambiguous = zone.to_ambiguous_timestamp(local);
    let earlier = ambiguous.compatible().map_err(|_| OUT_OF_RANGE)?;
    let mut located = in_range(earlier.as_nanosecond())?;
    if let jiff::tz::AmbiguousOffset::Fold { before, after } = ambiguous.offset()
        && let Some(change) = zone.following(earlier).next()
    {
        let change = in_range(change.timestamp().as_nanosecond())?.time;
        located.repeated_hour = Some(RepeatedHour { change, seconds: before.seconds().abs_diff(after.seconds()) });
    }
    Ok(located)
}

fn in_range(nanos: i128) -> Result<ParsedTime, String> {
    let time = i64::try_from(nanos).map(Timestamp::from_nanos).map_err(|_| OUT_OF_RANGE)?;
    Ok(ParsedTime { time, repeated_hour: None })
}
