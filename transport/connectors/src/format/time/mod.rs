//! Times as files give them: Unix numbers, spreadsheet serials, and text.

mod spelling;
#[cfg(test)]
mod tests;

use std::fmt;
use std::str::FromStr;

use compact_str::CompactString;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use keyweir_state::{Decimal, TimeZone, Timestamp, digits};
use spelling::{Date, Spelt};

use super::numbers::NumberStyle;
use super::{excerpt, quote};
use crate::ConnectorError;

/// What a time that is a number counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

    #[inline]
    fn by_size(whole: i128) -> Option<Self> {
        match whole {
            ..100_000_000 => None,
            100_000_000..100_000_000_000 => Some(Self::Seconds),
            100_000_000_000..100_000_000_000_000 => Some(Self::Milliseconds),
            100_000_000_000_000..100_000_000_000_000_000 => Some(Self::Microseconds),
            _ => Some(Self::Nanoseconds),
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
#[derive(Clone, Debug)]
pub struct TimeSettings {
    unit: Option<TimeUnit>,
    format: Option<String>,
    zone: TimeZone,
    unit_option: &'static str,
    format_option: &'static str,
}

impl Default for TimeSettings {
    fn default() -> Self {
        Self {
            unit: None,
            format: None,
            zone: TimeZone::default(),
            unit_option: "time_unit",
            format_option: "time_format",
        }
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

    /// The zone of times that name none. A local time that comes twice is the earlier instant.
    pub fn zone(self, zone: TimeZone) -> Self {
        Self { zone, ..self }
    }

    /// What messages call the settings of the unit and the pattern, in place of `time_unit` and `time_format`.
    #[doc(hidden)]
    pub fn option_names(self, unit: &'static str, format: &'static str) -> Self {
        Self { unit_option: unit, format_option: format, ..self }
    }

    /// Checks that the pattern, if there is one, can give a time.
    pub fn check(&self) -> Result<(), ConnectorError> {
        let Some(pattern) = &self.format else { return Ok(()) };
        let example = jiff::Timestamp::constant(1_741_000_000, 0).to_zoned_datetime(jiff::tz::TimeZone::UTC);
        let text = jiff::fmt::strtime::format(pattern, &example).map_err(|error| error.to_string());
        text.and_then(|text| self.by_pattern(pattern, &text)).map(drop).map_err(|cause| {
            ConnectorError::invalid(format!(
                "{} {} can't give a time ({}); write a strftime pattern such as \"%d/%m/%Y %H:%M:%S\"",
                self.format_option,
                quote(pattern),
                excerpt(&cause, 200)
            ))
        })
    }

    fn by_pattern(&self, pattern: &str, text: &str) -> Result<Timestamp, String> {
        let fields = jiff::fmt::strtime::parse(pattern, text).map_err(|error| error.to_string())?;
        let time = if fields.iana_time_zone().is_some() {
            fields.to_zoned_datetime().map(|zoned| zoned.timestamp())
        } else if fields.offset().is_some() || fields.timestamp().is_some() {
            fields.to_timestamp()
        } else {
            fields.to_datetime().and_then(|local| self.zone.as_jiff().to_timestamp(local))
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
        self.format.as_ref().map_or(Ok(()), |pattern| write!(formatter, ", pattern {pattern:?}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Order {
    DayFirst,
    MonthFirst,
}

/// Reads the times of one file.
#[derive(Clone, Debug)]
pub(super) struct TimeParser {
    settings: TimeSettings,
    order: Option<Order>,
}

const OUT_OF_RANGE: &str = "is outside the years 1678 to 2261";

fn in_range(nanos: i128) -> Result<Timestamp, String> {
    i64::try_from(nanos).map(Timestamp::from_nanos).map_err(|_| OUT_OF_RANGE.to_owned())
}

const COMPACT_MINUTE: &str = "%Y%m%d%H%M";

/// Whether `text` is like `202503131405`, which has the size of a Unix time too.
fn is_compact_minute(text: &str) -> bool {
    text.len() == 12 && matches!(text.get(..2), Some("19" | "20")) && DateTime::strptime(COMPACT_MINUTE, text).is_ok()
}

/// Whether `text` is a date, with or without a time of day.
pub(super) fn is_date(text: &str) -> bool {
    spelling::parse(text.trim()).is_some()
}

/// Whether `text` could be a spreadsheet's number for a day from 1927 to 2173.
fn is_serial_day(text: &str) -> bool {
    text.len() == 5 && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// One text for a date and a time of day. Databases write a date as its midnight, and spreadsheets write a time of day
/// as a fraction.
pub(super) fn join(date: &str, clock: &str) -> CompactString {
    const MIDNIGHTS: [&str; 7] =
        [" 00:00:00", " 00:00:00.000", "T00:00:00", " 00:00", " 0:00", " 0:00:00", " 12:00:00 AM"];
    let (date, clock) = (date.trim(), clock.trim());
    let mut text = CompactString::new(MIDNIGHTS.iter().find_map(|end| date.strip_suffix(end)).unwrap_or(date));
    match clock.strip_prefix("0.").or_else(|| clock.strip_prefix("0,")).or((clock == "0").then_some("0")) {
        Some(fraction) if is_serial_day(date) => text.extend([".", fraction]),
        _ => text.extend([" ", clock]),
    }
    text
}

impl TimeParser {
    /// A parser that knows nothing of the file, and so rejects dates in doubt.
    pub fn new(settings: &TimeSettings) -> Self {
        Self { settings: settings.clone(), order: None }
    }

    /// A parser for a file whose first times are `sample`. `is_whole` says that it has no others.
    pub fn for_file(
        settings: &TimeSettings,
        name: &str,
        sample: &[String],
        is_whole: bool,
    ) -> Result<Self, ConnectorError> {
        settings.check()?;
        let mut parser = Self::new(settings);
        if settings.format.is_some() {
            return Ok(parser);
        }
        if settings.unit.is_none()
            && let Some(first) = sample.first()
            && sample.iter().all(|text| is_compact_minute(text))
        {
            let (first, TimeSettings { unit_option, format_option, .. }) = (quote(first), settings);
            return Err(ConnectorError::invalid(format!(
                "{name}: {first} could be a date and a minute, or milliseconds in 1976; set {format_option} to \
                 \"{COMPACT_MINUTE}\" or {unit_option} to ms"
            )));
        }
        let (mut day_first, mut month_first, mut in_doubt) = (None, None, None);
        for text in sample {
            let Some(Spelt { date: Date::YearLast { first, second, short_year, .. }, .. }) =
                spelling::parse(text.trim())
            else {
                continue;
            };
            match (first, second) {
                (1..=12, 13..=31) => month_first = month_first.or(Some(text)),
                (13..=31, 1..=12) if !short_year => day_first = day_first.or(Some(text)),
                (1..=31, 1..=12) if first != second || short_year || !is_whole => in_doubt = in_doubt.or(Some(text)),
                _ => {}
            }
        }
        let doubt = match (day_first, month_first, in_doubt) {
            (Some(day), Some(month), _) => format!("{} has the day first and {} the month", quote(day), quote(month)),
            (None, None, Some(text)) => format!("the first rows don't show which is the day in {}", quote(text)),
            _ => {
                parser.order = day_first.map(|_| Order::DayFirst).or(month_first.map(|_| Order::MonthFirst));
                return Ok(parser);
            }
        };
        let example = in_doubt.or(day_first).map_or("", |text| text.trim());
        Err(ConnectorError::invalid(format!("{name}: {doubt}; {}", parser.suggest_pattern(example))))
    }

    fn suggest_pattern(&self, text: &str) -> String {
        let (day_first, month_first) = spelling::patterns_like(text);
        format!("set {} to \"{day_first}\" or \"{month_first}\"", self.settings.format_option)
    }

    /// Reads a time. The error follows the quoted text in a message.
    #[inline(always)]
    pub fn parse(&self, text: &str) -> Result<Timestamp, String> {
        self.unix_time(text).map_or_else(|| self.parse_slowly(text.trim()), Ok)
    }

    /// The usual case: a whole count of some unit since 1970.
    #[inline(always)]
    pub fn unix_time(&self, text: &str) -> Option<Timestamp> {
        let count = i64::try_from(digits::whole_number(text.as_bytes())?).ok()?;
        let unit = self.settings.unit.or_else(|| TimeUnit::by_size(count.into()))?;
        let is_unix = self.settings.format.is_none() && unit != TimeUnit::Spreadsheet;
        count.checked_mul(unit.nanos()).filter(|_| is_unix).map(Timestamp::from_nanos)
    }

    #[inline(never)]
    fn parse_slowly(&self, text: &str) -> Result<Timestamp, String> {
        let option = self.settings.format_option;
        if let Some(pattern) = &self.settings.format {
            return self.settings.by_pattern(pattern, text).or_else(|cause| match Decimal::from_str(text) {
                Ok(number) if self.settings.unit.is_some() => self.by_unit(number),
                _ => Err(format!("does not fit {option} {}: {}", quote(pattern), excerpt(&cause, 200))),
            });
        }
        let is_number = text.bytes().all(|byte| byte.is_ascii_digit());
        // As Unix times, 20161027095943 and 20161027095943123 would be centuries out of range.
        let may_be_spelt = !is_number || self.settings.unit.is_none() && matches!(text.len(), 14 | 17);
        if may_be_spelt && let Some(spelt) = spelling::parse(text) {
            return self.resolve(spelt, text);
        }
        if let Some((day, clock)) = text.split_once(' ').filter(|(day, _)| is_serial_day(day))
            && let Some(spelt) = spelling::parse(&format!("1899-12-30 {clock}"))
        {
            return self.on_serial_day(day, spelt);
        }
        match NumberStyle::POINT.parse(text) {
            Ok(number) => self.by_unit(number),
            Err(_) => Err(format!("is not a time in a known spelling; set {option}")),
        }
    }

    /// `clock` is a time of day, on a spreadsheet's day 0.
    fn on_serial_day(&self, day: &str, clock: Spelt) -> Result<Timestamp, String> {
        if self.settings.unit != Some(TimeUnit::Spreadsheet) {
            return Err(format!("may have a serial day; if so, set {} to spreadsheet", self.settings.unit_option));
        }
        let days = jiff::Span::new().days(day.parse::<i32>().map_err(|_| OUT_OF_RANGE)?);
        self.locate(jiff::civil::date(1899, 12, 30).saturating_add(days).to_datetime(clock.time), clock.offset)
    }

    fn by_unit(&self, number: Decimal) -> Result<Timestamp, String> {
        /// From a spreadsheet's day 0 to 1970.
        const SPREADSHEET_EPOCH_MS: i128 = 25_569 * 86_400_000;

        let whole = number.floor().to_i128().ok_or(OUT_OF_RANGE)?;
        let Some(unit) = self.settings.unit.or_else(|| TimeUnit::by_size(whole)) else {
            let TimeSettings { unit_option, format_option, .. } = self.settings;
            return Err(format!(
                "is too small to tell its unit; set {unit_option} (to spreadsheet for serial days), or {format_option} for a date"
            ));
        };
        let times = |factor: i64| number.round(18).checked_mul(factor.into()).ok_or(OUT_OF_RANGE);
        if unit != TimeUnit::Spreadsheet {
            return in_range(times(unit.nanos())?.floor().to_i128().ok_or(OUT_OF_RANGE)?);
        }
        // A serial is a binary fraction, and is only meant to the millisecond.
        let millis = times(86_400_000)?.round(0).to_i128().ok_or(OUT_OF_RANGE)?;
        let millis = i64::try_from(millis.saturating_sub(SPREADSHEET_EPOCH_MS)).map_err(|_| OUT_OF_RANGE)?;
        let as_if_utc = jiff::Timestamp::from_millisecond(millis).map_err(|_| OUT_OF_RANGE)?;
        self.locate(Offset::UTC.to_datetime(as_if_utc), None)
    }

    fn resolve(&self, spelt: Spelt, text: &str) -> Result<Timestamp, String> {
        let (year, month, day) = match spelt.date {
            Date::Known { year, month, day } => (year, month, day),
            Date::YearLast { first, second, year, short_year } => match self.order {
                Some(Order::DayFirst) => (year, second, first),
                Some(Order::MonthFirst) => (year, first, second),
                None if first == second && !short_year => (year, first, second),
                None => return Err(format!("doesn't show which is the day; {}", self.suggest_pattern(text))),
            },
        };
        let date = jiff::civil::Date::new(year, month, day)
            .map_err(|_| format!("is not a date; if it is spelt another way, set {}", self.settings.format_option))?;
        self.locate(date.to_datetime(spelt.time), spelt.offset)
    }

    fn locate(&self, local: DateTime, offset: Option<Offset>) -> Result<Timestamp, String> {
        let time = match offset {
            Some(offset) => offset.to_timestamp(local),
            None => self.settings.zone.as_jiff().to_timestamp(local),
        };
        in_range(time.map_err(|_| OUT_OF_RANGE)?.as_nanosecond())
    }
}
