//! Reads the times of one file, whose first rows settle what one time can't.

use std::str::FromStr;

use compact_str::CompactString;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use keyweir_state::unix::{OUT_OF_RANGE, nanos_per_unit};
use keyweir_state::{Decimal, TimeZone, Timestamp, digits};

use super::spelling::{self, Date, Spelt};
use super::{Located, TimeSettings, TimeUnit, in_range, locate};
use crate::ConnectorError;
use crate::format::numbers::NumberStyle;
use crate::format::{excerpt, quote};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Order {
    DayFirst,
    MonthFirst,
}

#[derive(Clone, Debug)]
pub(in crate::format) struct TimeParser {
    settings: TimeSettings,
    order: Option<Order>,
}

/// The pattern of a text like `202503131405` or `250313140509`, which has the size of a Unix time too.
fn twelve_digit_pattern(text: &str) -> Option<&'static str> {
    let patterns = [("%Y%m%d%H%M", "19"..="20"), ("%y%m%d%H%M%S", "10"..="39")];
    let start = text.get(..2).filter(|_| text.len() == 12)?;
    let fits = patterns
        .into_iter()
        .find(|(pattern, starts)| starts.contains(&start) && DateTime::strptime(pattern, text).is_ok());
    fits.map(|(pattern, _)| pattern)
}

/// Whether `text` is a date, with or without a time of day.
pub(in crate::format) fn is_date(text: &str) -> bool {
    spelling::parse(text.trim()).is_some()
}

/// Whether a column's name has a common zone other than UTC, as `Time (UTC+8)` and `Time ET` do.
pub(in crate::format) fn names_zone(name: &str) -> bool {
    const ZONES: [&str; 20] = [
        "ET", "EST", "EDT", "CST", "CDT", "PST", "PDT", "CET", "CEST", "MEZ", "MESZ", "BST", "MSK", "IST", "JST",
        "KST", "HKT", "SGT", "AEST", "AEDT",
    ];

    let mut offsets =
        ["UTC", "GMT"].into_iter().filter_map(|base| name.split_once(base)?.1.trim().strip_prefix(['+', '-']));
    offsets.any(|offset| offset.contains(|digit| ('1'..='9').contains(&digit)))
        || ["Africa/", "America/", "Asia/", "Australia/", "Europe/"].iter().any(|region| name.contains(region))
        || name.split(|letter: char| !letter.is_alphabetic()).any(|word| ZONES.contains(&word))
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
            && let Some(pattern) = twelve_digit_pattern(first)
            && sample.iter().all(|text| twelve_digit_pattern(text).is_some())
        {
            let (first, TimeSettings { unit_option, format_option, .. }) = (quote(first), settings);
            return Err(ConnectorError::invalid(format!(
                "{name}: {first} could be a date and a time, or milliseconds since 1970; set {format_option} to \
                 \"{pattern}\" with its parts in their order, or {unit_option} to ms"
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

    /// Whether `text` is a local time that is read as UTC, since no other zone is set.
    pub fn assumes_utc(&self, text: &str) -> bool {
        let is_local = match &self.settings.format {
            Some(pattern) => !pattern.contains(['z', 's', 'Q']),
            None if self.settings.unit == Some(TimeUnit::Spreadsheet) => true,
            None => spelling::parse(text.trim()).is_some_and(|spelt| spelt.offset.is_none()),
        };
        is_local && self.settings.zone == TimeZone::UTC
    }

    fn suggest_pattern(&self, text: &str) -> String {
        let (day_first, month_first) = spelling::patterns_like(text);
        format!("set {} to \"{day_first}\" or \"{month_first}\"", self.settings.format_option)
    }

    /// Reads a time. The error follows the quoted text in a message.
    #[inline(always)]
    pub fn parse(&self, text: &str) -> Result<Located, String> {
        self.unix_time(text)
            .map_or_else(|| self.parse_slowly(text.trim()), |time| Ok(Located { time, repeated_hour: None }))
    }

    /// The usual case: a whole count of some unit since 1970.
    #[inline(always)]
    pub fn unix_time(&self, text: &str) -> Option<Timestamp> {
        let count = i64::try_from(digits::whole_number(text.as_bytes())?).ok()?;
        let is_unix = self.settings.format.is_none() && self.settings.unit != Some(TimeUnit::Spreadsheet);
        count.checked_mul(self.unit_nanos(count.into())?).filter(|_| is_unix).map(Timestamp::from_nanos)
    }

    #[inline(always)]
    fn unit_nanos(&self, whole: i128) -> Option<i64> {
        self.settings.unit.map_or_else(|| nanos_per_unit(whole), |unit| Some(unit.nanos()))
    }

    #[inline(never)]
    fn parse_slowly(&self, text: &str) -> Result<Located, String> {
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
    fn on_serial_day(&self, day: &str, clock: Spelt) -> Result<Located, String> {
        if self.settings.unit != Some(TimeUnit::Spreadsheet) {
            return Err(format!("may have a serial day; if so, set {} to spreadsheet", self.settings.unit_option));
        }
        let days = jiff::Span::new().days(day.parse::<i32>().map_err(|_| OUT_OF_RANGE)?);
        self.locate(jiff::civil::date(1899, 12, 30).saturating_add(days).to_datetime(clock.time), clock.offset)
    }

    fn by_unit(&self, number: Decimal) -> Result<Located, String> {
        /// From a spreadsheet's day 0 to 1970.
        const SPREADSHEET_EPOCH_MS: i128 = 25_569 * 86_400_000;

        let whole = number.floor().to_i128().ok_or(OUT_OF_RANGE)?;
        let Some(nanos) = self.unit_nanos(whole) else {
            let TimeSettings { unit_option, format_option, .. } = self.settings;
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

    fn resolve(&self, spelt: Spelt, text: &str) -> Result<Located, String> {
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

    fn locate(&self, local: DateTime, offset: Option<Offset>) -> Result<Located, String> {
        match offset {
            Some(offset) => in_range(offset.to_timestamp(local).map_err(|_| OUT_OF_RANGE)?.as_nanosecond()),
            None => locate(local, self.settings.zone.as_jiff()),
        }
    }
}
