//! Evaluates a compiled tree over a row. Slots and constants are borrowed, so conditions copy nothing.

use std::borrow::Cow;

use keyweir_state::{Row, Value};

use super::convert::{self, boolean, equal, integer, number, order, overflow, text, time};
use super::functions::time::{in_zone, shift};
use super::like::LikePattern;
use super::time_arithmetic::with_times;
use super::tree::{Arithmetic, Comparison, Operation, Term};
use crate::Reject;

static NULL: Value = Value::Null;

impl Term {
    #[inline]
    pub(crate) fn value<'a>(&'a self, row: &'a [Value]) -> Result<Cow<'a, Value>, Reject> {
        match self {
            Self::Slot(slot) => Ok(Cow::Borrowed(&row[*slot])),
            Self::Constant(value) => Ok(Cow::Borrowed(value)),
            _ => self.computed_value(row),
        }
    }

    /// SQL's three truths: `None` is unknown.
    #[inline(always)]
    pub(crate) fn truth(&self, row: &[Value]) -> Result<Option<bool>, Reject> {
        match self {
            Self::SlotAgainst(slot, comparison, constant) if let Value::Number(number) = &row[*slot] => {
                Ok(Some(comparison.accepts(number.cmp(constant))))
            }
            Self::SlotAmong(slot, texts) => Ok(is_among(&row[*slot], texts)),
            _ => self.computed_truth(row),
        }
    }

    #[inline(never)]
    fn computed_truth(&self, row: &[Value]) -> Result<Option<bool>, Reject> {
        match self {
            Self::SlotAmong(slot, texts) => Ok(is_among(&row[*slot], texts)),
            Self::Apply(Operation::And, operands) => junction(operands, row, false),
            Self::Apply(Operation::Or, operands) => junction(operands, row, true),
            Self::SlotAgainst(slot, comparison, number) => compare(&row[*slot], *comparison, &Value::Number(*number)),
            Self::Apply(operator, operands) if operator.is_condition() => condition(operator, operands, row),
            other => match &*other.value(row)? {
                Value::Null => Ok(None),
                value => boolean(value).map(Some),
            },
        }
    }

    fn computed_value<'a>(&'a self, row: &'a [Value]) -> Result<Cow<'a, Value>, Reject> {
        match self {
            Self::Apply(Operation::Case, operands) => case(operands, row),
            Self::Apply(Operation::Coalesce, operands) => coalesce(operands, row),
            Self::Apply(Operation::Member(path), operands) => Ok(match operands[0].value(row)? {
                Cow::Borrowed(outer) => Cow::Borrowed(outer.reach(path).unwrap_or(&NULL)),
                Cow::Owned(outer) => Cow::Owned(outer.reach(path).cloned().unwrap_or_default()),
            }),
            Self::Apply(operator, operands) if !operator.is_condition() => {
                operation(operator, operands, row).map(Cow::Owned)
            }
            Self::Apply(..) | Self::SlotAgainst(..) | Self::SlotAmong(..) => Ok(Cow::Owned(self.truth(row)?.into())),
            Self::Slot(_) | Self::Constant(_) => self.value(row),
            Self::Field(_) | Self::Aggregate(..) | Self::Interval(_) => {
                unreachable!("only compiled trees are evaluated")
            }
        }
    }
}

impl Operation {
    fn is_condition(&self) -> bool {
        matches!(
            self,
            Self::And
                | Self::Or
                | Self::Not
                | Self::IsNull
                | Self::Is(_)
                | Self::IsDistinct
                | Self::Compare(_)
                | Self::CompareText(_)
                | Self::In
                | Self::Like { .. }
                | Self::Matches(_)
        )
    }
}

/// `AND` or `OR`, which stops at the first operand that is `decisive`, so that it can guard those after it.
#[inline]
fn junction(operands: &[Term], row: &[Value], decisive: bool) -> Result<Option<bool>, Reject> {
    let mut result = Some(!decisive);
    for operand in operands {
        match operand.truth(row)? {
            Some(truth) if truth == decisive => return Ok(Some(decisive)),
            Some(_) => {}
            None => result = None,
        }
    }
    Ok(result)
}

fn compare(left: &Value, comparison: Comparison, right: &Value) -> Result<Option<bool>, Reject> {
    if left.is_null() || right.is_null() {
        return Ok(None);
    }
    if comparison.is_order() {
        return Ok(Some(comparison.accepts(order(left, right)?)));
    }
    Ok(Some(equal(left, right) == (comparison == Comparison::Equal)))
}

fn condition(operator: &Operation, operands: &[Term], row: &[Value]) -> Result<Option<bool>, Reject> {
    match operator {
        Operation::Not => return Ok(operands[0].truth(row)?.map(|truth| !truth)),
        Operation::Is(wanted) => return Ok(Some(operands[0].truth(row)? == Some(*wanted))),
        _ => {}
    }
    let left = operands[0].value(row)?;
    match operator {
        Operation::IsNull => return Ok(Some(left.is_null())),
        Operation::Matches(pattern) => return Ok((!left.is_null()).then(|| pattern.matches(&text(&left)))),
        Operation::In => return is_in(&left, &operands[1..], row),
        _ => {}
    }
    let right = operands[1].value(row)?;
    match operator {
        Operation::Compare(comparison) => compare(&left, *comparison, &right),
        Operation::IsDistinct => Ok(Some(!equal(&left, &right))),
        _ if left.is_null() || right.is_null() => Ok(None),
        Operation::CompareText(comparison)
            if matches!((&*left, &*right), (Value::Bytes(_), _) | (_, Value::Bytes(_))) =>
        {
            compare(&left, *comparison, &right)
        }
        Operation::CompareText(comparison) => Ok(Some(comparison.accepts(text(&left).cmp(&text(&right))))),
        Operation::Like { ignores_case, escape } => {
            Ok(Some(LikePattern::new(&text(&right), *ignores_case, *escape)?.matches(&text(&left))))
        }
        _ => unreachable!("{operator:?} is not a condition of two operands"),
    }
}

#[inline]
fn is_among(subject: &Value, texts: &[Value]) -> Option<bool> {
    match subject {
        Value::Text(subject) => Some(texts.iter().any(|text| matches!(text, Value::Text(text) if text == subject))),
        Value::Null => None,
        other => Some(texts.iter().any(|text| equal(other, text))),
    }
}

fn is_in(subject: &Value, candidates: &[Term], row: &[Value]) -> Result<Option<bool>, Reject> {
    let mut result = Some(false);
    for candidate in candidates {
        match compare(subject, Comparison::Equal, &*candidate.value(row)?)? {
            Some(true) => return Ok(Some(true)),
            Some(false) => {}
            None => result = None,
        }
    }
    Ok(result)
}

fn case<'a>(mut operands: &'a [Term], row: &'a [Value]) -> Result<Cow<'a, Value>, Reject> {
    while let [condition, result, rest @ ..] = operands {
        if condition.truth(row)? == Some(true) {
            return result.value(row);
        }
        operands = rest;
    }
    operands[0].value(row)
}

fn coalesce<'a>(operands: &'a [Term], row: &'a [Value]) -> Result<Cow<'a, Value>, Reject> {
    for operand in operands {
        let value = operand.value(row)?;
        if !value.is_null() {
            return Ok(value);
        }
    }
    Ok(Cow::Borrowed(&NULL))
}

fn operation(operator: &Operation, operands: &[Term], row: &[Value]) -> Result<Value, Reject> {
    if let Operation::Call(function) = operator {
        if let [only] = operands {
            return function.call(std::slice::from_ref(&*only.value(row)?));
        }
        let mut arguments = Row::new();
        for operand in operands {
            match operand.value(row)? {
                Cow::Borrowed(value) => arguments.push_copy(value),
                Cow::Owned(value) => arguments.push(value),
            }
        }
        return function.call(&arguments);
    }
    let left = operands[0].value(row)?;
    if left.is_null() {
        return Ok(Value::Null);
    }
    match operator {
        Operation::Arithmetic(kind) => arithmetic(&left, *kind, &*operands[1].value(row)?),
        Operation::Cast { to, null_on_failure: false } => convert::cast(&left, *to),
        Operation::Cast { to, null_on_failure: true } => Ok(convert::cast(&left, *to).unwrap_or_default()),
        Operation::Time(operator) => operator.apply(&left, &*operands[1].value(row)?),
        Operation::Shift(interval) => match operands.get(1).map(|count| count.value(row)).transpose()?.as_deref() {
            Some(Value::Null) => Ok(Value::Null),
            count => shift(time(&left)?, *interval, count.map_or(Ok(1), integer)?).map(Value::Time),
        },
        Operation::InZone(zone) => in_zone(time(&left)?, zone).map(Value::Time),
        _ => unreachable!("{operator:?} is evaluated elsewhere"),
    }
}

pub(crate) fn arithmetic(left: &Value, kind: Arithmetic, right: &Value) -> Result<Value, Reject> {
    let (left, right) = match (left, right) {
        (Value::Number(left), Value::Number(right)) => (*left, *right),
        (_, Value::Null) => return Ok(Value::Null),
        _ if let Some(result) = with_times(left, kind, right, [false; 2]) => return result,
        _ => (number(left)?, number(right)?),
    };
    let result = match kind {
        Arithmetic::Add => left.checked_add(right),
        Arithmetic::Subtract => left.checked_sub(right),
        Arithmetic::Multiply => left.checked_mul(right),
        Arithmetic::Divide | Arithmetic::Remainder if right.is_zero() => return Ok(Value::Null),
        Arithmetic::Divide => left.checked_div(right),
        Arithmetic::Remainder => left.checked_rem(right),
    };
    result.map(Value::Number).ok_or_else(overflow)
}
