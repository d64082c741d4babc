//! Reads one time, by the settings and the order of day and month that it is given.

use std::str::FromStr;

use compact_str::CompactString;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use keyweir_state::unix::{OUT_OF_RANGE, nanos_per_unit};
use keyweir_state::{Decimal, TimeZone, Timestamp, digits};

use super::day::MOST_SECONDS;
use super::spelling::{self, Date, Spelt};
use super::{Day, OptionNames, ParsedTime, TimeSettings, TimeUnit, in_range, locate};
use crate::format::numbers::NumberStyle;
use crate::format::{DateOrder, excerpt, quote};

#[derive(Clone, Debug)]
pub(in crate::format) struct TimeParser {
    settings: TimeSettings,
    order: DateOrder,
    /// Whether a whole number counts from 1970.
    is_unix: bool,
}

/// Whether `text` is a date, with or without a time of day.
pub(in crate::format) fn is_date(text: &str) -> bool {
    spelling::parse(text.trim()).is_some()
}

/// Whether `text` could be a spreadsheet's number for a day from 1927 to 2173.
fn is_serial_day(text: &str) -> bool {
    text.len() == 5 && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// One text for a date and a time of day. Databases write a date as its midnight, and spreadsheets write a time of day
/// as a fraction.
pub(in crate::format) fn join(date: &str, clock: &str) -> CompactString {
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
    pub fn new(settings: &TimeSettings, order: DateOrder) -> Self {
        let is_unix =
            settings.format.is_none() && settings.day.is_none() && settings.unit != Some(TimeUnit::Spreadsheet);
        Self { settings: settings.clone(), order, is_unix }
    }

    /// Whether local times are in a zone other than UTC.
    pub fn has_zone(&self) -> bool {
        self.settings.zone != TimeZone::UTC
    }

    /// Whether `text` is a local time that is read as UTC, since no other zone is set.
    pub fn assumes_utc(&self, text: &str) -> bool {
        let is_local = match &self.settings.format {
            Some(pattern) => !pattern.contains(['z', 's', 'Q']),
            None if self.settings.unit == Some(TimeUnit::Spreadsheet) => true,
            None => spelling::parse(text.trim()).is_some_and(|spelt| spelt.offset.is_none()),
        };
        is_local && self.settings.zone == TimeZone::UTC
    }

    /// Reads a time. The error follows the quoted text in a message.
    #[inline(always)]
    pub fn parse(&self, text: &str) -> Result<ParsedTime, String> {
        self.unix_time(text)
            .map_or_else(|| self.parse_slowly(text.trim()), |time| Ok(ParsedTime { time, repeated_hour: None }))
    }

    /// The usual case: a whole count of some unit since 1970.
    #[inline(always)]
    pub fn unix_time(&self, text: &str) -> Option<Timestamp> {
        self.of_count(digits::whole_number(text.as_bytes())?)
    }

    #[inline(always)]
    pub fn of_count(&self, count: impl TryInto<i64>) -> Option<Timestamp> {
        let count = count.try_into().ok()?;
        count.checked_mul(self.unit_nanos(count.into())?).filter(|_| self.is_unix).map(Timestamp::from_nanos)
    }

    #[inline(always)]
    fn unit_nanos(&self, whole: i128) -> Option<i64> {
        self.settings.unit.map_or_else(|| nanos_per_unit(whole), |unit| Some(unit.nanos()))
    }

    #[inline(never)]
    fn parse_slowly(&self, text: &str) -> Result<ParsedTime, String> {
        let option = self.settings.options.format;
        if let Some(date) = self.settings.day.and_then(Day::date) {
            return self.on_day(date, text);
        }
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

    /// `text` is a time of day, or a count since midnight.
    fn on_day(&self, date: jiff::civil::Date, text: &str) -> Result<ParsedTime, String> {
        let (whole, OptionNames { unit, format, .. }) = (format!("{date} {text}"), self.settings.options);
        if let Some(pattern) = &self.settings.format {
            let misfit = |cause: String| format!("does not fit {format} {}: {}", quote(pattern), excerpt(&cause, 200));
            return self.settings.by_pattern(&format!("%F {pattern}"), &whole).map_err(misfit);
        }
        let Ok(count) = Decimal::from_str(text) else {
            let spelt = spelling::parse(&whole).filter(|_| !text.is_empty());
            return self.resolve(spelt.ok_or_else(|| format!("is not a time of day; set {format}"))?, text);
        };
        let unit = (self.settings.unit.or((count.scale() > 0).then_some(TimeUnit::Seconds)))
            .ok_or_else(|| format!("doesn't show what it counts since midnight; set {unit}"))?;
        let nanos = count.round(18).checked_mul(unit.nanos().into()).and_then(|nanos| nanos.floor().to_i128());
        let nanos = nanos.filter(|nanos| (0..i128::from(MOST_SECONDS) * 1_000_000_000).contains(nanos));
        let elapsed = jiff::SignedDuration::from_nanos(nanos.ok_or("is not within two days after midnight")? as i64);
        self.locate(date.at(0, 0, 0, 0).checked_add(elapsed).map_err(|_| OUT_OF_RANGE)?, None)
    }

    /// `clock` is a time of day, on a spreadsheet's day 0.
    fn on_serial_day(&self, day: &str, clock: Spelt) -> Result<ParsedTime, String> {
        if self.settings.unit != Some(TimeUnit::Spreadsheet) {
            return Err(format!("may have a serial day; if so, set {} to spreadsheet", self.settings.options.unit));
        }
        let days = jiff::Span::new().days(day.parse::<i32>().map_err(|_| OUT_OF_RANGE)?);
        self.locate(jiff::civil::date(1899, 12, 30).saturating_add(days).to_datetime(clock.time), clock.offset)
    }

    fn by_unit(&self, number: Decimal) -> Result<ParsedTime, String> {
        /// From a spreadsheet's day 0 to 1970.
        const SPREADSHEET_EPOCH_MS: i128 = 25_569 * 86_400_000;

        let whole = number.floor().to_i128().ok_or(OUT_OF_RANGE)?;
        let Some(nanos) = self.unit_nanos(whole) else {
            let OptionNames { unit: unit_option, format: format_option, .. } = self.settings.options;
            return Err(format!(
                "is too small to tell its unit; set {unit_option} (to spreadsheet for serial days), or {format_option} for a date"
            ));
        };
        let times = |factor: i64| number.round(18).checked_mul(factor.into()).ok_or(OUT_OF_RANGE);
        if self.settings.unit != Some(TimeUnit::Spreadsheet) {
            return in_range(times(nanos)?.floor().to_i128().ok_or(OUT_OF_RANGE)?);
        }
        // A serial is a binary fraction, and is only meant to the millisecond.
        let millis = times(86_400_000)?.round(0).to_i128().ok_or(OUT_OF_RANGE)?;
        let millis = i64::try_from(millis.saturating_sub(SPREADSHEET_EPOCH_MS)).map_err(|_| OUT_OF_RANGE)?;
        let as_if_utc = jiff::Timestamp::from_millisecond(millis).map_err(|_| OUT_OF_RANGE)?;
        self.locate(Offset::UTC.to_datetime(as_if_utc), None)
    }

    fn resolve(&self, spelt: Spelt, text: &str) -> Result<ParsedTime, String> {
        let (year, month, day) = match spelt.date {
            Date::Known { year, month, day } => (year, month, day),
            Date::YearLast { first, second, year, short_year } => match self.order {
                DateOrder::DayFirst => (year, second, first),
                DateOrder::MonthFirst => (year, first, second),
                DateOrder::None if first == second && !short_year => (year, first, second),
                DateOrder::None => {
                    return Err(format!("doesn't show which is the day; {}", self.settings.suggest_pattern(text)));
                }
            },
        };
        let date = jiff::civil::Date::new(year, month, day)
            .map_err(|_| format!("is not a date; if it is spelt another way, set {}", self.settings.options.format))?;
        self.locate(date.to_datetime(spelt.time), spelt.offset)
    }

    fn locate(&self, local: DateTime, offset: Option<Offset>) -> Result<ParsedTime, String> {
        match offset {
            Some(offset) => in_range(offset.to_timestamp(local).map_err(|_| OUT_OF_RANGE)?.as_nanosecond()),
            None => locate(local, self.settings.zone.as_jiff()),
        }
    }
}
