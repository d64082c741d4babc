//! Functions of times. They work in UTC; `AT TIME ZONE` first gives the time that a zone's clocks show.

use std::cell::RefCell;

use jiff::civil::{Date, DateTime};
use jiff::fmt::strtime;
use jiff::tz::Offset;
use keyweir_state::{Decimal, TimeZone, Timestamp, Value};

use super::{Function, NUMBER, TEXT, TIME};
use crate::Reject;
use crate::expression::convert::{
    NANOS_PER_DAY, NANOS_PER_SECOND, integer, number, overflow, seconds, text, time, time_out_of_range, to_nanos,
};
use crate::expression::error::suggest;
use crate::expression::tree::Interval;

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new(&["date_part"], 2..=2, NUMBER, |args| part(&text(&args[0]), &args[1]))
        .checking(0, |name| part(&text(name), &Value::Time(Timestamp::default())).map(drop)),
    Function::new(&["year"], 1..=1, NUMBER, |args| part("year", &args[0])),
    Function::new(&["quarter"], 1..=1, NUMBER, |args| part("quarter", &args[0])),
    Function::new(&["month"], 1..=1, NUMBER, |args| part("month", &args[0])),
    Function::new(&["week"], 1..=1, NUMBER, |args| part("week", &args[0])),
    Function::new(&["day"], 1..=1, NUMBER, |args| part("day", &args[0])),
    Function::new(&["dayofweek"], 1..=1, NUMBER, |args| part("dow", &args[0])),
    Function::new(&["dayofyear"], 1..=1, NUMBER, |args| part("doy", &args[0])),
    Function::new(&["hour"], 1..=1, NUMBER, |args| part("hour", &args[0])),
    Function::new(&["minute"], 1..=1, NUMBER, |args| part("minute", &args[0])),
    Function::new(&["second"], 1..=1, NUMBER, |args| part("second", &args[0])),
    Function::new(&["date_trunc"], 2..=2, TIME, |args| Ok(truncate(unit(&text(&args[0]))?, time(&args[1])?)?.into()))
        .checking(0, |name| unit(&text(name)).map(drop)),
    Function::new(&["date_diff", "datediff"], 3..=3, NUMBER, difference)
        .checking(0, |name| unit(&text(name)).map(drop)),
    Function::new(&["to_unix", "epoch"], 1..=1, NUMBER, |args| part("epoch", &args[0])),
    Function::new(&["to_unix_ms", "epoch_ms"], 1..=1, NUMBER, |args| {
        Ok(time(&args[0])?.as_nanos().div_euclid(1_000_000).into())
    }),
    Function::new(&["from_unix", "to_timestamp"], 1..=1, TIME, |args| from_unix(&args[0], NANOS_PER_SECOND)),
    Function::new(&["from_unix_ms"], 1..=1, TIME, |args| from_unix(&args[0], 1_000_000)),
    Function::new(&["strftime"], 2..=2, TEXT, |args| format(time(&args[0])?, &args[1]))
        .checking(1, |pattern| format(Timestamp::default(), pattern).map(drop)),
    Function::new(&["strptime"], 2..=2, TIME, parse),
    Function::new(&["$bucket"], 4..=4, TIME, bucket),
];

const fn nanos(nanos: i64) -> Interval {
    Interval { months: 0, nanos }
}

const fn months(months: i64) -> Interval {
    Interval { months, nanos: 0 }
}

/// Each unit's name, its short name as in a job file's durations, and its length.
const UNITS: [(&str, &str, Interval); 11] = [
    ("nanosecond", "ns", nanos(1)),
    ("microsecond", "us", nanos(1_000)),
    ("millisecond", "ms", nanos(1_000_000)),
    ("second", "s", nanos(NANOS_PER_SECOND)),
    ("minute", "m", nanos(60 * NANOS_PER_SECOND)),
    ("hour", "h", nanos(3_600 * NANOS_PER_SECOND)),
    ("day", "d", nanos(NANOS_PER_DAY)),
    ("week", "w", nanos(7 * NANOS_PER_DAY)),
    ("month", "mo", months(1)),
    ("quarter", "q", months(3)),
    ("year", "y", months(12)),
];

const PARTS: [&str; 12] =
    ["year", "quarter", "month", "week", "day", "dow", "isodow", "doy", "hour", "minute", "second", "epoch"];

fn unit(name: &str) -> Result<Interval, Reject> {
    let singular = name.strip_suffix(['s', 'S']).unwrap_or(name);
    UNITS
        .iter()
        .find(|(long, short, _)| long.eq_ignore_ascii_case(singular) || short.eq_ignore_ascii_case(name))
        .map(|(_, _, length)| *length)
        .ok_or_else(|| {
            Reject::new(format_args!("`{name}` is not a unit of time ({})", suggest(name, UNITS.map(|unit| unit.0))))
        })
}

/// Reads the likes of `5m`, `90 minutes` and `1 day 12 hours`.
pub(crate) fn parse_interval(spelling: &str) -> Result<Interval, Reject> {
    let malformed = || Reject::new(format_args!("'{spelling}' is not an interval such as '5m' or '2 days'"));
    let mut total = Interval::default();
    let mut rest = spelling.trim();
    loop {
        let (amount, after) = rest.split_at(rest.find(char::is_alphabetic).ok_or_else(malformed)?);
        let (name, after) = after.split_at(after.find(|next: char| !next.is_alphabetic()).unwrap_or(after.len()));
        let (amount, unit) = (amount.trim().parse::<Decimal>().map_err(|_| malformed())?, unit(name)?);
        if unit.months != 0 && amount.floor() != amount {
            return Err(malformed());
        }
        total.months = total.months.checked_add(to_nanos(amount, unit.months)?).ok_or_else(overflow)?;
        total.nanos = total.nanos.checked_add(to_nanos(amount, unit.nanos)?).ok_or_else(overflow)?;
        rest = after;
        if rest.is_empty() {
            return Ok(total);
        }
    }
}

fn to_jiff(time: Timestamp) -> jiff::Timestamp {
    jiff::Timestamp::from_nanosecond(time.as_nanos().into()).expect("jiff's range holds ours")
}

fn from_nanos(nanos: i128) -> Result<Timestamp, Reject> {
    i64::try_from(nanos).map(Timestamp::from_nanos).map_err(|_| time_out_of_range())
}

fn to_civil(time: Timestamp) -> DateTime {
    Offset::UTC.to_datetime(to_jiff(time))
}

pub(crate) fn from_civil(civil: DateTime) -> Result<Timestamp, Reject> {
    from_nanos(Offset::UTC.to_timestamp(civil).map_err(|_| time_out_of_range())?.as_nanosecond())
}

/// The instant at which UTC's clocks show what the zone's show at `time`.
pub(crate) fn in_zone(time: Timestamp, zone: &TimeZone) -> Result<Timestamp, Reject> {
    from_civil(zone.as_jiff().to_datetime(to_jiff(time)))
}

pub(crate) fn shift(mut time: Timestamp, interval: Interval, count: i64) -> Result<Timestamp, Reject> {
    if interval.months != 0 {
        let months = jiff::Span::new().try_months(interval.months.saturating_mul(count));
        let shifted = months.and_then(|span| to_civil(time).checked_add(span));
        time = from_civil(shifted.map_err(|_| time_out_of_range())?)?;
    }
    from_nanos(i128::from(time.as_nanos()) + i128::from(interval.nanos) * i128::from(count))
}

pub(crate) fn start_of_day(time: Timestamp) -> Result<Timestamp, Reject> {
    truncate(nanos(NANOS_PER_DAY), time)
}

/// Counts units from a Monday, 1970-01-05, or from January of year 0.
fn ordinal(unit: Interval, time: Timestamp) -> i128 {
    if unit.months == 0 {
        return (i128::from(time.as_nanos()) - i128::from(4 * NANOS_PER_DAY)).div_euclid(unit.nanos.into());
    }
    let civil = to_civil(time);
    (i128::from(civil.year()) * 12 + i128::from(civil.month()) - 1) / i128::from(unit.months)
}

fn truncate(unit: Interval, time: Timestamp) -> Result<Timestamp, Reject> {
    let ordinal = ordinal(unit, time);
    if unit.months == 0 {
        return from_nanos(ordinal * i128::from(unit.nanos) + i128::from(4 * NANOS_PER_DAY));
    }
    let month = ordinal * i128::from(unit.months);
    from_civil(Date::new((month / 12) as i16, (month % 12 + 1) as i8, 1).map_err(|_| time_out_of_range())?.into())
}

/// The start of the bucket that holds a time, given the buckets' months, their nanoseconds, and the start of one.
fn bucket(args: &[Value]) -> Result<Value, Reject> {
    let (at, width_months, width_nanos, origin) =
        (time(&args[0])?, integer(&args[1])?, integer(&args[2])?, time(&args[3])?);
    let (unit, width) = if width_months == 0 { (nanos(1), width_nanos) } else { (months(1), width_months) };
    let into_bucket = (ordinal(unit, at) - ordinal(unit, origin)).rem_euclid(width.into()) as i64;
    Ok(shift(truncate(unit, at)?, unit, -into_bucket)?.into())
}

fn difference(args: &[Value]) -> Result<Value, Reject> {
    let unit = unit(&text(&args[0]))?;
    let crossed = ordinal(unit, time(&args[2])?) - ordinal(unit, time(&args[1])?);
    Decimal::new(crossed, 0).map(Value::Number).ok_or_else(overflow)
}

fn part(name: &str, value: &Value) -> Result<Value, Reject> {
    let time = time(value)?;
    let civil = to_civil(time);
    let part: i64 = match PARTS.into_iter().find(|part| part.eq_ignore_ascii_case(name)) {
        Some("year") => civil.year().into(),
        Some("quarter") => ((civil.month() + 2) / 3).into(),
        Some("month") => civil.month().into(),
        Some("week") => civil.iso_week_date().week().into(),
        Some("day") => civil.day().into(),
        Some("dow") => civil.weekday().to_sunday_zero_offset().into(),
        Some("isodow") => civil.weekday().to_monday_one_offset().into(),
        Some("doy") => civil.day_of_year().into(),
        Some("hour") => civil.hour().into(),
        Some("minute") => civil.minute().into(),
        Some("second") => civil.second().into(),
        Some("epoch") => return seconds(time.as_nanos().into()).map(Value::Number),
        _ => return Err(Reject::new(format_args!("`{name}` is not a part of a time ({})", suggest(name, PARTS)))),
    };
    Ok(part.into())
}

fn from_unix(amount: &Value, unit_nanos: i64) -> Result<Value, Reject> {
    Ok(Timestamp::from_nanos(to_nanos(number(amount)?, unit_nanos)?).into())
}

/// What a pattern made of a time. Events come in bursts, so the next is likely to be in the same second.
struct Formatted {
    pattern: Value,
    second: i64,
    text: Value,
}

/// How many of those each thread keeps.
const KEPT_PATTERNS: usize = 4;

thread_local!(static FORMATTED: RefCell<Vec<Formatted>> = const { RefCell::new(Vec::new()) });

fn format(time: Timestamp, pattern: &Value) -> Result<Value, Reject> {
    FORMATTED.with_borrow_mut(|kept| {
        let (second, found) = (time.as_seconds(), kept.iter().position(|it| it.pattern == *pattern));
        if let Some(known) = found.map(|at| &kept[at]).filter(|known| known.second == second) {
            return Ok(known.text.clone());
        }
        let made = format_afresh(time, pattern)?;
        // Only these letters can ask for a fraction of a second. Before 1970, `%s` depends on one too.
        if !text(pattern).contains(['f', 'N']) && second >= 0 {
            found.or((kept.len() == KEPT_PATTERNS).then_some(0)).into_iter().for_each(|at| _ = kept.remove(at));
            kept.push(Formatted { pattern: pattern.clone(), second, text: made.clone() });
        }
        Ok(made)
    })
}

fn format_afresh(time: Timestamp, pattern: &Value) -> Result<Value, Reject> {
    let zoned = to_jiff(time).to_zoned_datetime(jiff::tz::TimeZone::UTC);
    strtime::format(text(pattern).as_bytes(), &zoned)
        .map(Value::from)
        .map_err(|cause| Reject::new(format_args!("'{pattern}' is not a strftime pattern ({cause})")))
}

fn parse(args: &[Value]) -> Result<Value, Reject> {
    let unreadable = |cause| Reject::new(format_args!("'{}' is not a time like '{}' ({cause})", args[0], args[1]));
    let parsed = strtime::parse(text(&args[1]).as_bytes(), text(&args[0]).as_bytes()).map_err(unreadable)?;
    match parsed.to_timestamp() {
        Ok(instant) => from_nanos(instant.as_nanosecond()).map(Value::Time),
        Err(_) => from_civil(parsed.to_datetime().map_err(unreadable)?).map(Value::Time),
    }
}
