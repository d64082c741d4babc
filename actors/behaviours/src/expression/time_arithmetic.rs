//! Arithmetic on times, dates and lengths of time.

use keyweir_state::{Decimal, Timestamp, Value, redo};
use serde::{Deserialize, Serialize};

use super::convert::{
    FIRST_UNIX_TIME, NANOS_PER_DAY, NANOS_PER_SECOND, literal_time, number, overflow, seconds, time, time_out_of_range,
    to_nanos,
};
use super::evaluate::arithmetic;
use super::tree::Arithmetic;
use crate::Reject;

/// From here on, a number that is taken from a time is Unix time. As seconds it would be over 31 years.
const FIRST_SUBTRACTED_UNIX_TIME: u32 = 1_000_000_000;

/// An operator whose expression says more of its operands than their values do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeArithmetic {
    pub(crate) kind: Arithmetic,
    pub(crate) role: Operand,
    /// Which operands are dates, if they are times.
    pub(crate) dates: [bool; 2],
}

/// But for [`Operand::Calendar`], each reads a number that is large enough as Unix time, and any other as seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Operand {
    /// A sum or a difference with a date.
    Calendar,
    /// A difference that meets a length of time.
    Elapsed,
    /// A length of time is added or taken away.
    Shift { is_literal: bool },
    /// A division by a length of time.
    Ratio,
}

impl TimeArithmetic {
    pub(crate) fn apply(self, left: &Value, right: &Value) -> Result<Value, Reject> {
        let Self { kind, role, dates } = self;
        if right.is_null() {
            return Ok(Value::Null);
        }
        if redo::is_format_1() {
            return match role {
                Operand::Shift { is_literal: true } => {
                    advance(time(left)?, kind, right, NANOS_PER_SECOND).map(Value::Time)
                }
                _ => arithmetic(left, kind, right),
            };
        }
        match (role, any_time(left)) {
            (Operand::Elapsed, Some(end)) if let Some(start) = any_time(right) => seconds_between(start, end),
            (Operand::Shift { .. }, Some(time)) => advance(time, kind, right, NANOS_PER_SECOND).map(Value::Time),
            (Operand::Ratio, Some(time)) => arithmetic(&seconds(time.as_nanos().into())?.into(), kind, right),
            _ => with_times(left, kind, right, dates).unwrap_or_else(|| arithmetic(left, kind, right)),
        }
    }
}

fn any_time(value: &Value) -> Option<Timestamp> {
    match value {
        Value::Number(number) if *number < FIRST_UNIX_TIME.into() => None,
        _ => time(value).ok(),
    }
}

/// An operand that is a time, or text that spells one.
#[derive(Clone, Copy)]
struct Instant {
    time: Timestamp,
    is_date: bool,
    is_text: bool,
}

impl Instant {
    fn of(value: &Value, is_date: bool) -> Option<Self> {
        match value {
            Value::Time(time) => Some(Self { time: *time, is_date, is_text: false }),
            Value::Text(text) => {
                let time = literal_time(text).filter(|_| !redo::is_format_1())?;
                Some(Self { time, is_date: text.trim_ascii().len() == "2025-03-01".len(), is_text: true })
            }
            _ => None,
        }
    }

    /// A date that was text stays text, so that it is still known for a date.
    fn advance(self, kind: Arithmetic, amount: &Value) -> Result<Value, Reject> {
        let time = advance(self.time, kind, amount, if self.is_date { NANOS_PER_DAY } else { NANOS_PER_SECOND })?;
        Ok(match self.is_date && self.is_text && time.as_nanos() % NANOS_PER_DAY == 0 {
            true => time.as_jiff().strftime("%F").to_string().into(),
            false => time.into(),
        })
    }
}

/// The sum or the difference, if an operand is a time or a date and the other goes with it.
pub(crate) fn with_times(
    left: &Value,
    kind: Arithmetic,
    right: &Value,
    dates: [bool; 2],
) -> Option<Result<Value, Reject>> {
    use Arithmetic::{Add, Subtract};

    let is_unix_time =
        |value| number(value).is_ok_and(|number| number >= FIRST_SUBTRACTED_UNIX_TIME.into()) && !redo::is_format_1();
    Some(match (Instant::of(left, dates[0]), kind, Instant::of(right, dates[1])) {
        (Some(end), Subtract, Some(start)) if end.is_date && start.is_date => days_between(start.time, end.time),
        (Some(end), Subtract, Some(start)) => seconds_between(start.time, end.time),
        (Some(end), Subtract, None) if is_unix_time(right) => {
            time(right).and_then(|start| seconds_between(start, end.time))
        }
        (None, Subtract, Some(start)) if !redo::is_format_1() => {
            time(left).and_then(|end| seconds_between(start.time, end))
        }
        (Some(instant), Add | Subtract, None) => instant.advance(kind, right),
        (None, Add, Some(instant)) => instant.advance(kind, left),
        _ => return None,
    })
}

fn nanos_between(start: Timestamp, end: Timestamp) -> i128 {
    i128::from(end.as_nanos()) - i128::from(start.as_nanos())
}

fn seconds_between(start: Timestamp, end: Timestamp) -> Result<Value, Reject> {
    seconds(nanos_between(start, end)).map(Value::Number)
}

fn days_between(start: Timestamp, end: Timestamp) -> Result<Value, Reject> {
    let days = Decimal::new(nanos_between(start, end), 0).and_then(|nanos| nanos.checked_div(NANOS_PER_DAY.into()));
    days.map(Value::Number).ok_or_else(overflow)
}

fn advance(time: Timestamp, kind: Arithmetic, amount: &Value, unit_nanos: i64) -> Result<Timestamp, Reject> {
    let nanos = to_nanos(number(amount)?, if kind == Arithmetic::Add { unit_nanos } else { -unit_nanos })?;
    time.as_nanos().checked_add(nanos).map(Timestamp::from_nanos).ok_or_else(time_out_of_range)
}
