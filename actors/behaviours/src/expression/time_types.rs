//! Finds the dates and the lengths of time in a parsed expression, and picks the arithmetic that they call for.
//!
//! At run time a date is a time and a length is a number of seconds, so only the expression can tell them apart.

use keyweir_state::{Decimal, Value};
use serde::{Deserialize, Serialize};

use super::convert::{CastType, seconds};
use super::error::ExpressionError;
use super::time_arithmetic::{Operand, TimeArithmetic};
use super::tree::{Arithmetic, Interval, Operation, Term};
use crate::aggregate::named::AggregateKind;

/// What is known of a value before the job runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum TimeType {
    Date,
    Length,
}

/// Gives the types of the fields that have one.
pub(crate) type FieldTypes<'a> = dyn Fn(&str) -> Option<TimeType> + 'a;

pub(crate) struct TypedTerm {
    pub node: Term,
    pub time_type: Option<TimeType>,
}

const LENGTH: Option<TimeType> = Some(TimeType::Length);
const DATE: Option<TimeType> = Some(TimeType::Date);

/// `node` with no [`Term::Interval`] left in it.
pub(crate) fn typed(node: &Term, fields: &FieldTypes<'_>) -> Result<TypedTerm, ExpressionError> {
    let all = |nodes: &[Term]| nodes.iter().map(|node| typed(node, fields)).collect::<Result<Vec<_>, _>>();
    Ok(match node {
        Term::Field(name) => TypedTerm { node: node.clone(), time_type: fields(name) },
        Term::Interval(Interval { months: 0, nanos }) => {
            let seconds = seconds((*nanos).into()).map_err(ExpressionError::new)?;
            TypedTerm { node: Term::Constant(seconds.into()), time_type: LENGTH }
        }
        Term::Interval(_) => {
            return Err(ExpressionError::new("months have no fixed length").hint("add them to a time, or use days"));
        }
        Term::Aggregate(kind, arguments) => {
            let arguments = all(arguments)?;
            let time_type = arguments.first().and_then(|first| first.time_type).filter(|_| kind.keeps_unit());
            TypedTerm { node: Term::Aggregate(*kind, arguments.into_iter().map(|it| it.node).collect()), time_type }
        }
        Term::Apply(Operation::Arithmetic(kind), operands) => arithmetic(&operands[0], *kind, &operands[1], fields)?,
        Term::Apply(operator, operands) => application(operator, all(operands)?),
        other => TypedTerm { node: other.clone(), time_type: None },
    })
}

/// Whether an operator's result is in the unit of the operand at `index`, of `count`.
fn keeps_unit(operator: &Operation, index: usize, count: usize) -> bool {
    match operator {
        Operation::Case => index % 2 == 1 || index + 1 == count,
        Operation::Coalesce | Operation::Cast { to: CastType::Number(_), .. } => true,
        Operation::Call(function) => index < function.arguments_in_unit,
        _ => false,
    }
}

fn application(operator: &Operation, operands: Vec<TypedTerm>) -> TypedTerm {
    let compares = matches!(operator, Operation::Compare(_) | Operation::In | Operation::IsDistinct);
    let count = operands.len();
    let is_peer = |index: usize| compares || keeps_unit(operator, index, count);
    let peers = operands.iter().enumerate().filter(|(index, it)| is_peer(*index) && it.node != Term::NULL);
    let types: Vec<_> = peers.map(|(_, it)| it.time_type).collect();
    let has_length = types.contains(&LENGTH);
    let time_type = match operator {
        Operation::Cast { to: CastType::Date, .. } => DATE,
        _ if compares => None,
        _ if has_length => LENGTH,
        _ => DATE.filter(|_| types.contains(&DATE) && !types.contains(&None)),
    };
    let mut operands: Vec<_> = operands.into_iter().map(|it| it.node).collect();
    operands.iter_mut().enumerate().filter(|(index, _)| has_length && is_peer(*index)).for_each(|(_, it)| measure(it));
    TypedTerm { node: Term::Apply(operator.clone(), operands), time_type }
}

/// An interval with months, and what it is multiplied by.
fn months(node: &Term) -> Option<(Interval, Option<&Term>)> {
    let found = match node {
        Term::Interval(interval) => (*interval, None),
        Term::Apply(Operation::Arithmetic(Arithmetic::Multiply), factors) => match &factors[..] {
            [Term::Interval(interval), count] | [count, Term::Interval(interval)] => (*interval, Some(count)),
            _ => return None,
        },
        _ => return None,
    };
    Some(found).filter(|(interval, _)| interval.months != 0)
}

fn shift(interval: Interval, kind: Arithmetic, operands: impl IntoIterator<Item = Term>) -> TypedTerm {
    let sign = if kind == Arithmetic::Add { 1 } else { -1 };
    let interval =
        Interval { months: interval.months.saturating_mul(sign), nanos: interval.nanos.saturating_mul(sign) };
    TypedTerm { node: Term::apply(Operation::Shift(interval), operands), time_type: None }
}

fn arithmetic(
    left: &Term,
    kind: Arithmetic,
    right: &Term,
    fields: &FieldTypes<'_>,
) -> Result<TypedTerm, ExpressionError> {
    use Arithmetic::{Add, Divide, Multiply, Remainder, Subtract};

    if let (time, Add | Subtract, _, Some((interval, count)), _) | (_, Add, time, None, Some((interval, count))) =
        (left, kind, right, months(right), months(left))
    {
        let operands = [time].into_iter().chain(count).map(|operand| Ok(typed(operand, fields)?.node));
        return Ok(shift(interval, kind, operands.collect::<Result<Vec<_>, _>>()?));
    }
    let (mut written_right, mut operands) = (right, [typed(left, fields)?, typed(right, fields)?]);
    if kind == Add && operands[0].time_type == LENGTH && operands[1].time_type != LENGTH {
        operands.swap(0, 1);
        written_right = left;
    }
    let types = operands.each_ref().map(|operand| operand.time_type);
    let mut operands = operands.map(|operand| operand.node);
    let follows_difference = is_difference(&operands[0]);
    // A sign is parsed as a sum with 0.
    let is_sign = operands[0] == Term::Constant(0.into());
    let (role, time_type) = match (types[0], kind, types[1]) {
        (LENGTH, Add | Subtract | Multiply | Remainder, _) | (_, Multiply, LENGTH) => (None, LENGTH),
        (LENGTH, Divide, divisor) => (None, LENGTH.filter(|_| divisor != LENGTH && !is_difference(&operands[1]))),
        (_, Add | Subtract, LENGTH) if is_sign => (None, LENGTH),
        (_, Add | Subtract, LENGTH) => match written_right {
            Term::Interval(interval) if !follows_difference => {
                return Ok(shift(*interval, kind, operands.into_iter().take(1)));
            }
            _ => {
                let is_literal = matches!(written_right, Term::Interval(_));
                (Some(Operand::Shift { is_literal }), LENGTH.filter(|_| follows_difference))
            }
        },
        (_, Divide | Remainder, LENGTH) => (Some(Operand::Ratio), LENGTH.filter(|_| kind == Remainder)),
        (_, Subtract, DATE) => (Some(Operand::Calendar), None),
        (DATE, Add | Subtract, _) | (_, Add, DATE) => (Some(Operand::Calendar), DATE),
        _ => (None, None),
    };
    if types.contains(&LENGTH) && kind != Multiply {
        operands.iter_mut().for_each(measure);
    }
    let dates = types.map(|time_type| time_type == DATE);
    let operator =
        role.map_or(Operation::Arithmetic(kind), |role| Operation::Time(TimeArithmetic { kind, role, dates }));
    Ok(TypedTerm { node: Term::apply(operator, operands), time_type })
}

fn is_difference(node: &Term) -> bool {
    use Arithmetic::Subtract;

    matches!(
        node,
        Term::Apply(
            Operation::Arithmetic(Subtract)
                | Operation::Time(TimeArithmetic { kind: Subtract, role: Operand::Calendar, .. }),
            _
        )
    )
}

/// Makes the differences in a value that meets a length of time give seconds, if their operands are times or dates.
fn measure(node: &mut Term) {
    let (operator, operands) = match node {
        Term::Aggregate(kind, arguments) if kind.keeps_unit() => return measure(&mut arguments[0]),
        Term::Apply(operator, operands) => (operator, operands),
        _ => return,
    };
    match (&mut *operator, &mut operands[..]) {
        (Operation::Arithmetic(kind @ Arithmetic::Subtract), operands) => {
            *operator = Operation::Time(TimeArithmetic { kind: *kind, role: Operand::Elapsed, dates: [false; 2] });
            operands.iter_mut().for_each(measure);
        }
        (Operation::Time(TimeArithmetic { kind: Arithmetic::Subtract, role: role @ Operand::Calendar, .. }), _) => {
            *role = Operand::Elapsed;
        }
        (Operation::Arithmetic(Arithmetic::Add), operands) => operands.iter_mut().for_each(measure),
        (Operation::Arithmetic(Arithmetic::Multiply | Arithmetic::Divide), [length, factor])
        | (Operation::Arithmetic(Arithmetic::Multiply), [factor, length])
            if is_plain_factor(factor) =>
        {
            measure(length);
        }
        (operator, operands) => {
            let count = operands.len();
            let peers = operands.iter_mut().enumerate().filter(|(index, _)| keeps_unit(operator, *index, count));
            peers.for_each(|(_, operand)| measure(operand));
        }
    }
}

/// Whether it surely leaves a unit as it is. In `(e - t) / 1000`, the author has made seconds already.
fn is_plain_factor(node: &Term) -> bool {
    let thousand = Decimal::from(1000);
    match node {
        Term::Constant(Value::Number(factor)) => {
            *factor < thousand && factor.checked_mul(thousand).is_some_and(|scaled| scaled > Decimal::ONE)
        }
        Term::Aggregate(kind, _) => *kind == AggregateKind::Count,
        _ => false,
    }
}
