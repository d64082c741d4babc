//! Functions of numbers.

use std::cmp::Ordering;

use keyweir_state::{Decimal, Value, redo};

use super::{ANY, Function, MANY, NUMBER};
use crate::Reject;
use crate::expression::convert::{integer, is_not, number, order, overflow};
use crate::expression::evaluate::arithmetic;
use crate::expression::tree::Arithmetic;

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new(&["abs"], 1..=1, NUMBER, |args| Ok(number(&args[0])?.abs().into())).keeping_unit(1),
    Function::new(&["sign"], 1..=1, NUMBER, |args| Ok((number(&args[0])?.cmp(&Decimal::ZERO) as i64).into())),
    Function::new(&["floor"], 1..=1, NUMBER, |args| Ok(number(&args[0])?.floor().into())).keeping_unit(1),
    Function::new(&["ceil", "ceiling"], 1..=1, NUMBER, |args| Ok(number(&args[0])?.ceil().into())).keeping_unit(1),
    Function::new(&["round"], 1..=2, NUMBER, round).keeping_unit(1),
    Function::new(&["trunc", "truncate"], 1..=2, NUMBER, truncate).keeping_unit(1),
    Function::new(&["mod"], 2..=2, NUMBER, |args| arithmetic(&args[0], Arithmetic::Remainder, &args[1])),
    Function::new(&["power", "pow"], 2..=2, NUMBER, power),
    Function::new(&["sqrt"], 1..=1, NUMBER, square_root),
    Function::new(&["exp"], 1..=1, NUMBER, |args| approximately(number(&args[0])?.to_f64().exp())),
    Function::new(&["ln"], 1..=1, NUMBER, |args| approximately(positive(&args[0])?.ln())),
    Function::new(&["log10"], 1..=1, NUMBER, |args| approximately(positive(&args[0])?.log10())),
    Function::new(&["log2"], 1..=1, NUMBER, |args| approximately(positive(&args[0])?.log2())),
    Function::new(&["least"], 1..=MANY, ANY, |args| extreme(args, Ordering::Less)).seeing_null().keeping_unit(MANY),
    Function::new(&["greatest"], 1..=MANY, ANY, |args| extreme(args, Ordering::Greater))
        .seeing_null()
        .keeping_unit(MANY),
];

/// A step of this many places is beyond any number.
const PLACES_BEYOND_ALL: i64 = -38;

/// The 15 significant digits that a double can vouch for.
fn approximately(value: f64) -> Result<Value, Reject> {
    format!("{value:.14e}").parse().map(Value::Number).map_err(|_| overflow())
}

fn positive(value: &Value) -> Result<f64, Reject> {
    let number = number(value)?;
    if number.is_positive() { Ok(number.to_f64()) } else { Err(is_not(value, "above 0")) }
}

fn square_root(args: &[Value]) -> Result<Value, Reject> {
    let number = number(&args[0])?;
    if number < Decimal::ZERO {
        return Err(is_not(&args[0], "0 or above"));
    }
    approximately(number.to_f64().sqrt())
}

/// The value of the last digit that is kept.
fn step(places: i64) -> Result<Decimal, Reject> {
    format!("1e{}", -i128::from(places)).parse().map_err(|_| overflow())
}

fn round(args: &[Value]) -> Result<Value, Reject> {
    let (number, places) = (number(&args[0])?, args.get(1).map_or(Ok(0), integer)?);
    if places >= 0 {
        return Ok(number.round(u32::try_from(places).unwrap_or(u32::MAX)).into());
    }
    if places <= PLACES_BEYOND_ALL && !redo::is_format_1() {
        let rounds_up = places == PLACES_BEYOND_ALL && number.checked_add(number).is_none();
        return if rounds_up { Err(overflow()) } else { Ok(0.into()) };
    }
    let step = step(places)?;
    number.checked_div(step).and_then(|steps| steps.round(0).checked_mul(step)).map(Value::Number).ok_or_else(overflow)
}

fn truncate(args: &[Value]) -> Result<Value, Reject> {
    let (number, places) = (number(&args[0])?, args.get(1).map_or(Ok(0), integer)?);
    if places >= i64::from(number.scale()) {
        return Ok(number.into());
    }
    if places <= PLACES_BEYOND_ALL && !redo::is_format_1() {
        return Ok(0.into());
    }
    number.checked_rem(step(places)?).and_then(|rest| number.checked_sub(rest)).map(Value::Number).ok_or_else(overflow)
}

fn power(args: &[Value]) -> Result<Value, Reject> {
    let (base, exponent) = (number(&args[0])?, number(&args[1])?);
    if let Ok(whole) = integer(&args[1])
        && let Some(exact) = whole_power(base, whole.unsigned_abs())
        // Only rounding takes places from a power.
        && u64::from(base.scale()).checked_mul(whole.unsigned_abs()) == Some(exact.scale().into())
    {
        return if whole < 0 { arithmetic(&1.into(), Arithmetic::Divide, &exact.into()) } else { Ok(exact.into()) };
    }
    let result = base.to_f64().powf(exponent.to_f64());
    if result.is_nan() {
        return Err(Reject::new(format_args!("{base} has no power {exponent}")));
    }
    approximately(result)
}

fn whole_power(base: Decimal, exponent: u64) -> Option<Decimal> {
    if exponent == 0 {
        return Some(Decimal::ONE);
    }
    let root = whole_power(base, exponent / 2)?;
    let square = root.checked_mul(root)?;
    if exponent % 2 == 1 { square.checked_mul(base) } else { Some(square) }
}

fn extreme(args: &[Value], wanted: Ordering) -> Result<Value, Reject> {
    let mut best = &Value::Null;
    for candidate in args.iter().filter(|candidate| !candidate.is_null()) {
        if best.is_null() || order(candidate, best)? == wanted {
            best = candidate;
        }
    }
    Ok(best.clone())
}
