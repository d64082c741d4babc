//! The values that binary formats store as counts and floats.

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime};
use keyweir_state::{Decimal, Timestamp, Value};

const EPOCH: DateTime = Date::constant(1970, 1, 1).at(0, 0, 0, 0);
pub(crate) const DAY_NANOS: i64 = 86_400_000_000_000;

/// The shortest decimal that reads back as `float`. What no decimal holds, such as NaN, is text.
#[inline]
pub(crate) fn double(float: f64) -> Value {
    Decimal::from_f64(float).map_or_else(|| format!("{float:e}").into(), Value::Number)
}

/// The same in single precision, where 0.1 is not the double 0.1.
pub(crate) fn single(float: f32) -> Value {
    let text = compact_str::format_compact!("{float:e}");
    text.parse().map_or(Value::Text(text), Value::Number)
}

fn civil(nanos: i128) -> Option<DateTime> {
    let (seconds, rest) = (i64::try_from(nanos.div_euclid(1_000_000_000)).ok()?, nanos.rem_euclid(1_000_000_000));
    EPOCH.checked_add(SignedDuration::new(seconds, rest as i32)).ok()
}

/// A time since 1970. One that is out of a timestamp's range, as 9999-12-31 is, is text.
#[inline]
pub(crate) fn instant(count: i64, unit_nanos: i64) -> Value {
    match count.checked_mul(unit_nanos) {
        Some(nanos) => Timestamp::from_nanos(nanos).into(),
        None => spelt(count, unit_nanos, |time| format!("{time}Z")),
    }
}

/// A time with no zone, as text.
pub(crate) fn local_time(count: i64, unit_nanos: i64) -> Value {
    spelt(count, unit_nanos, |time| time.to_string())
}

/// A date as text.
pub(crate) fn day(days: i32) -> Value {
    spelt(days.into(), DAY_NANOS, |time| time.date().to_string())
}

/// A time of day as text.
pub(crate) fn clock(count: i64, unit_nanos: i64) -> Value {
    spelt(count, unit_nanos, |time| time.time().to_string())
}

#[cold]
fn spelt(count: i64, unit_nanos: i64, spell: fn(DateTime) -> String) -> Value {
    let endless = || if count < 0 { "-infinity" } else { "infinity" }.to_owned();
    civil(i128::from(count) * i128::from(unit_nanos)).map_or_else(endless, spell).into()
}

/// A decimal as its digits in two's complement. One that is too large stays bytes.
pub(crate) fn decimal(bytes: &[u8], scale: u32) -> Value {
    Decimal::from_be_bytes(bytes, scale).map_or_else(|| bytes.to_vec().into(), Value::Number)
}
