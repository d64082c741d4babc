//! How one kind of value stands in for another, and how values compare.

use std::borrow::Cow;
use std::cmp::Ordering;

use keyweir_state::{Blob, Decimal, Timestamp, Value, redo};
use serde::{Deserialize, Serialize};

use super::functions::time::start_of_day;
use crate::Reject;
use crate::aggregate::accumulators;
pub(crate) use crate::coercion::{is_not, literal_time, number, spelled_number};

pub(crate) const NANOS_PER_SECOND: i64 = 1_000_000_000;
pub(crate) const NANOS_PER_DAY: i64 = 86_400 * NANOS_PER_SECOND;
/// The size of a smaller number doesn't tell its unit.
pub(crate) const FIRST_UNIX_TIME: i64 = 100_000_000;

/// What `CAST` can give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "they are SQL's own")]
pub enum CastType {
    Bool,
    /// With the places to round to.
    Number(Option<u32>),
    Text,
    Time,
    Date,
    Bytes,
}

pub(crate) fn cast(value: &Value, to: CastType) -> Result<Value, Reject> {
    Ok(match (value, to) {
        (Value::Null, _) => Value::Null,
        (Value::Number(number), CastType::Bool) => Value::Bool(!number.is_zero()),
        (_, CastType::Bool) => Value::Bool(truth(value).ok_or_else(|| is_not(value, "true or false"))?),
        (Value::Bool(value), CastType::Number(_)) => i64::from(*value).into(),
        (_, CastType::Number(None)) => number(value)?.into(),
        (_, CastType::Number(Some(places))) => number(value)?.round(places).into(),
        (_, CastType::Text) => Value::Text(text(value).into()),
        (_, CastType::Time) => time(value)?.into(),
        (_, CastType::Date) => start_of_day(time(value)?)?.into(),
        (_, CastType::Bytes) => Value::Bytes(bytes(value)?.into_owned()),
    })
}

#[cold]
pub(crate) fn overflow() -> Reject {
    accumulators::overflow("the result")
}

pub(crate) fn integer(value: &Value) -> Result<i64, Reject> {
    let whole = number(value)?.to_i128();
    whole.and_then(|whole| i64::try_from(whole).ok()).ok_or_else(|| is_not(value, "a whole number of up to 18 digits"))
}

/// A value as a condition. A cell of a CSV file can only spell its truth, so text counts, and so do 0 and 1.
#[inline]
pub(crate) fn boolean(value: &Value) -> Result<bool, Reject> {
    match value {
        Value::Bool(value) => Ok(*value),
        Value::Text(text) if let Some(value) = spelled_boolean(text) => Ok(value),
        other => truth(other).filter(|_| !redo::is_format_1()).ok_or_else(|| is_not(other, "true or false")),
    }
}

/// The truth that a value is or stands for.
fn truth(value: &Value) -> Option<bool> {
    let spells = |text: &str, words: [&str; 5]| words.iter().any(|word| text.trim().eq_ignore_ascii_case(word));
    match value {
        Value::Bool(value) => Some(*value),
        Value::Number(number) if number.is_zero() || *number == Decimal::ONE => Some(!number.is_zero()),
        Value::Text(text) if spells(text, ["true", "t", "yes", "y", "1"]) => Some(true),
        Value::Text(text) if spells(text, ["false", "f", "no", "n", "0"]) => Some(false),
        _ => None,
    }
}

fn spelled_boolean(text: &str) -> Option<bool> {
    let is_true = text.eq_ignore_ascii_case("true");
    (is_true || text.eq_ignore_ascii_case("false")).then_some(is_true)
}

#[inline]
pub(crate) fn text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Text(text) => Cow::Borrowed(text),
        other => Cow::Owned(other.to_string()),
    }
}

/// Bytes, or text that spells some.
pub(crate) fn bytes(value: &Value) -> Result<Cow<'_, Blob>, Reject> {
    match value {
        Value::Bytes(bytes) => Ok(Cow::Borrowed(bytes)),
        Value::Text(text) if let Some(bytes) = Blob::parse(text) => Ok(Cow::Owned(bytes)),
        Value::Text(_) => Err(is_not(value, r"bytes (write ASCII, with \xE9 for another byte, or use `encode`)")),
        other => Err(is_not(other, "bytes")),
    }
}

/// A time, text that spells one, or Unix time whose size tells its unit, as for a source with no `time_unit`.
pub(crate) fn time(value: &Value) -> Result<Timestamp, Reject> {
    let unix = match value {
        Value::Time(time) => return Ok(*time),
        Value::Number(number) => *number,
        Value::Text(text) => match literal_time(text) {
            Some(time) => return Ok(time),
            None => spelled_number(text).ok_or_else(|| is_not(value, "a time such as 2025-03-01T09:30:00Z"))?,
        },
        other => return Err(is_not(other, "a time")),
    };
    let unit_nanos = match unix.floor().to_i128().unwrap_or(i128::MAX) {
        whole if whole < i128::from(FIRST_UNIX_TIME) => {
            return Err(is_not(value, "a time whose unit can be told (use from_unix or from_unix_ms)"));
        }
        ..100_000_000_000 => NANOS_PER_SECOND,
        100_000_000_000..100_000_000_000_000 => 1_000_000,
        100_000_000_000_000..100_000_000_000_000_000 => 1_000,
        _ => 1,
    };
    to_nanos(unix, unit_nanos).map(Timestamp::from_nanos)
}

pub(crate) fn to_nanos(amount: Decimal, unit_nanos: i64) -> Result<i64, Reject> {
    let nanos = amount.checked_mul(unit_nanos.into()).and_then(|nanos| nanos.floor().to_i128());
    nanos.and_then(|nanos| i64::try_from(nanos).ok()).ok_or_else(time_out_of_range)
}

#[cold]
pub(crate) fn time_out_of_range() -> Reject {
    Reject::new("the time is outside the years 1678 to 2261")
}

pub(crate) fn seconds(nanos: i128) -> Result<Decimal, Reject> {
    Decimal::new(nanos, 9).ok_or_else(overflow)
}

/// SQL's `=`, of values that aren't NULL.
#[inline]
pub(crate) fn equal(left: &Value, right: &Value) -> bool {
    is_same(left, right) || (stands_for(left, right) && !redo::is_format_1())
}

/// Whether one is a truth or a time, or spells it, and the other is a number or a word that stands for that.
#[inline]
fn stands_for(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Bool(value), other) | (other, Value::Bool(value)) => truth(other) == Some(*value),
        (Value::Text(text), number @ Value::Number(_)) | (number @ Value::Number(_), Value::Text(text)) => {
            spelled_boolean(text).is_some_and(|value| truth(number) == Some(value))
                || literal_time(text).is_some_and(|spelled| time(number) == Ok(spelled))
        }
        _ => false,
    }
}

/// Text is the same as a number, a truth, a time or the bytes that it spells.
#[inline]
fn is_same(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Text(left), Value::Text(right)) => left == right,
        (Value::Text(text), other) | (other, Value::Text(text)) => match other {
            Value::Number(number) => spelled_number(text) == Some(*number),
            Value::Bool(value) => spelled_boolean(text) == Some(*value),
            Value::Time(time) => literal_time(text) == Some(*time),
            Value::Bytes(bytes) => Blob::parse(text).as_ref() == Some(bytes),
            _ => false,
        },
        (Value::Time(instant), other) | (other, Value::Time(instant)) => time(other).is_ok_and(|time| time == *instant),
        _ => left == right,
    }
}

/// SQL's `<`, of values that aren't NULL.
#[inline]
pub(crate) fn order(left: &Value, right: &Value) -> Result<Ordering, Reject> {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => Ok(left.cmp(right)),
        (Value::Bytes(_), _) | (_, Value::Bytes(_)) => Ok(bytes(left)?.cmp(&bytes(right)?)),
        (Value::Time(_), _) | (_, Value::Time(_)) => Ok(time(left)?.cmp(&time(right)?)),
        (Value::Bool(left), Value::Bool(right)) => Ok(left.cmp(right)),
        (Value::Bool(_), _) | (_, Value::Bool(_)) if !redo::is_format_1() => Ok(boolean(left)?.cmp(&boolean(right)?)),
        (Value::Text(text), _) | (_, Value::Text(text)) if literal_time(text).is_some() && !redo::is_format_1() => {
            Ok(time(left)?.cmp(&time(right)?))
        }
        (Value::Text(left), Value::Text(right))
            if spelled_number(left).or(spelled_number(right)).is_none() && !redo::is_format_1() =>
        {
            Ok(left.cmp(right))
        }
        _ => Ok(number(left)?.cmp(&number(right)?)),
    }
}
