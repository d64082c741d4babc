//! The numbers and times that text spells, which aggregates and expressions both take in their place.

use std::borrow::Cow;

use compact_str::{CompactString, ToCompactString};
use jiff::tz::Offset;
use keyweir_state::{Decimal, DecimalError, Timestamp, Value};

use crate::reject::{Reject, shorten};

#[cold]
pub(crate) fn is_not(value: &Value, wanted: &str) -> Reject {
    Reject::new(format_args!("{} is not {wanted}", shorten(&value.to_json())))
}

#[inline]
pub(crate) fn spelled_number(text: &str) -> Option<Decimal> {
    Decimal::parse_bytes(text.trim_ascii().as_bytes()).ok()
}

/// What a value displays as. Most keys are text or whole numbers, which need no formatter.
#[inline]
pub(crate) fn spelling(value: &Value) -> CompactString {
    match value {
        Value::Text(text) => text.clone(),
        Value::Number(number) if let Some(whole) = number.short_digits(0) => whole.to_compact_string(),
        other => other.to_compact_string(),
    }
}

/// RFC 3339, or the same without a zone or a time of day, which is then in UTC.
pub(crate) fn literal_time(text: &str) -> Option<Timestamp> {
    let text = text.trim_ascii();
    if text.as_bytes().get(4) != Some(&b'-') {
        return None;
    }
    // A parse that fails costs more than one that doesn't, so text that has no zone isn't asked for one.
    let may_have_zone = text.bytes().skip("2025-01-".len()).any(|byte| matches!(byte, b'Z' | b'z' | b'+' | b'-'));
    let zoned: Option<jiff::Timestamp> = may_have_zone.then(|| text.parse().ok()).flatten();
    let instant = zoned.or_else(|| Offset::UTC.to_timestamp(text.parse().ok()?).ok())?;
    i64::try_from(instant.as_nanosecond()).ok().map(Timestamp::from_nanos)
}

/// What a value is ordered as: text as the number or the time that it spells, if it spells one.
#[inline]
pub(crate) fn sort_value(value: &Value) -> Cow<'_, Value> {
    let Value::Text(text) = value else { return Cow::Borrowed(value) };
    let spelled = spelled_number(text).map(Value::Number).or_else(|| literal_time(text).map(Value::Time));
    spelled.map_or(Cow::Borrowed(value), Cow::Owned)
}

#[inline]
pub(crate) fn number(value: &Value) -> Result<Decimal, Reject> {
    match value {
        Value::Number(number) => Ok(*number),
        Value::Text(text) => spelled_number(text).ok_or_else(|| not_a_number(value, text)),
        other => Err(is_not(other, "a number")),
    }
}

#[cold]
fn not_a_number(value: &Value, text: &str) -> Reject {
    let is_written_out = text.contains(|it: char| it.is_ascii_digit()) && !text.contains(char::is_alphabetic);
    let advice = match Decimal::parse_bytes(text.trim_ascii().as_bytes()) {
        Err(overflow @ DecimalError::Overflow) => format!(" ({overflow})"),
        _ if literal_time(text).is_some() => " (it is a time; `to_unix` gives its seconds)".to_owned(),
        _ if is_written_out => " (set decimal_mark on a CSV source, or take its marks out with `replace`)".to_owned(),
        _ => String::new(),
    };
    is_not(value, &format!("a number{advice}"))
}
