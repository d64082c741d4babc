//! The type that an expression's values have, as far as that can be told before the job runs.

use std::fmt;

use keyweir_state::Value;
use serde::{Deserialize, Serialize};

use super::convert::CastType;
use super::functions::Function;
use super::tree::{Arithmetic, Operation, Term};
use crate::aggregate::named::AggregateKind;

/// What every value of a column is, unless it is NULL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "they are the kinds of value, and the two kinds of time")]
pub enum ColumnType {
    /// Nothing is known.
    #[default]
    Any,
    Truth,
    Number,
    Text,
    Bytes,
    /// A time at the start of a day.
    Date,
    Time,
    /// A number of seconds.
    Interval,
    List,
    Object,
}

impl ColumnType {
    /// The type that all of `types` have.
    pub fn common(types: impl IntoIterator<Item = Self>) -> Self {
        types.into_iter().reduce(|all, next| if all == next { all } else { Self::Any }).unwrap_or_default()
    }

    fn of_value(value: &Value) -> Self {
        match value {
            Value::Null => Self::Any,
            Value::Bool(_) => Self::Truth,
            Value::Number(_) => Self::Number,
            Value::Text(_) => Self::Text,
            Value::Time(_) => Self::Time,
            Value::List(_) => Self::List,
            Value::Object(_) => Self::Object,
            Value::Bytes(_) => Self::Bytes,
        }
    }

    /// That of a parsed tree. Whether a time is a date, or a number a length of time, is for [`super::time_types`].
    pub fn of(node: &Term, fields: &dyn Fn(&str) -> Self) -> Self {
        let of = |node: &Term| Self::of(node, fields);
        let common =
            |nodes: &mut dyn Iterator<Item = &Term>| Self::common(nodes.filter(|it| **it != Term::NULL).map(of));
        match node {
            Term::Constant(value) => Self::of_value(value),
            Term::Field(name) => fields(name),
            Term::Interval(_) => Self::Interval,
            Term::Aggregate(kind, arguments) => kind.gives(arguments.first().map(of).unwrap_or_default()),
            Term::Apply(Operation::Arithmetic(kind), operands) => {
                Self::of_arithmetic(of(&operands[0]), *kind, of(&operands[1]))
            }
            Term::Apply(Operation::Case, operands) => {
                common(&mut operands.iter().skip(1).step_by(2).chain(operands.last()))
            }
            Term::Apply(Operation::Coalesce, operands) => common(&mut operands.iter()),
            Term::Apply(Operation::Call(function), operands) if Function::named("||") == Some(*function) => {
                match (of(&operands[0]), of(&operands[1])) {
                    (left @ (Self::Bytes | Self::Any), right @ (Self::Bytes | Self::Any)) => {
                        Self::common([left, right])
                    }
                    _ => Self::Text,
                }
            }
            Term::Apply(Operation::Call(function), operands) => function.gives.unwrap_or_else(|| of(&operands[0])),
            Term::Apply(Operation::Cast { to, .. }, _) => match to {
                CastType::Bool => Self::Truth,
                CastType::Number(_) => Self::Number,
                CastType::Text => Self::Text,
                CastType::Time => Self::Time,
                CastType::Date => Self::Date,
                CastType::Bytes => Self::Bytes,
            },
            Term::Apply(Operation::InZone(_) | Operation::Shift(_), _) => Self::Time,
            Term::Apply(Operation::Member(_) | Operation::Time(_), _) | Term::Slot(_) => Self::Any,
            Term::Apply(
                Operation::And
                | Operation::Or
                | Operation::Not
                | Operation::IsNull
                | Operation::Is(_)
                | Operation::IsDistinct
                | Operation::Compare(_)
                | Operation::CompareText(_)
                | Operation::In
                | Operation::Like { .. }
                | Operation::Matches(_),
                _,
            )
            | Term::SlotAgainst(..)
            | Term::SlotAmong(..) => Self::Truth,
        }
    }

    fn of_arithmetic(left: Self, kind: Arithmetic, right: Self) -> Self {
        match (left, kind, right) {
            (_, Arithmetic::Multiply | Arithmetic::Divide | Arithmetic::Remainder, _) => Self::Number,
            (Self::Number, _, Self::Number) | (_, Arithmetic::Subtract, Self::Time | Self::Date) => Self::Number,
            (Self::Time | Self::Date, _, Self::Interval) | (Self::Interval, _, Self::Time | Self::Date) => Self::Time,
            // Either may be a time, or text that spells one.
            _ => Self::Any,
        }
    }
}

impl AggregateKind {
    /// The type of its result, from that of its first argument.
    fn gives(self, argument: ColumnType) -> ColumnType {
        match self {
            // Text is taken for the number or the time that it spells.
            Self::Min | Self::Max if argument == ColumnType::Text => ColumnType::Any,
            Self::Min | Self::Max | Self::First | Self::Last | Self::MinBy | Self::MaxBy | Self::Current => argument,
            Self::List => ColumnType::List,
            _ => ColumnType::Number,
        }
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("{self:?}").to_lowercase())
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Projection, RowLayout, SelectList};
    use super::*;

    #[test]
    fn whatever_a_function_or_an_operator_gives_has_the_type_that_was_foretold() {
        let fields = [
            ("n", 2.into()),
            ("s", "day".into()),
            ("f", "%Y".into()),
            ("y", "2020".into()),
            ("t", Value::Time(Default::default())),
        ];
        let (layout, row) =
            (RowLayout::new(fields.iter().map(|(name, _)| *name)), fields.clone().map(|(_, value)| value));
        let type_of = |name: &str| ColumnType::of_value(&row[layout.slot(name).unwrap()]);
        let lists = ["n", "s", "t", "n, n", "s, s", "s, n", "s, t", "t, f", "y, f", "s, s, s", "s, s, n", "s, t, t"];
        let calls = Function::names().flat_map(|name| lists.map(|arguments| format!("{name}({arguments})")));
        let others = [
            "n + n",
            "y * n",
            "t - t",
            "t + INTERVAL 1 DAY",
            "s || n",
            "encode(s) || encode(s)",
            "n > 1",
            "CASE WHEN n = 2 THEN t END",
        ];
        let mut checked = 0;
        for text in calls.chain(others.map(str::to_owned)) {
            let Ok(select) = SelectList::parse(&text) else { continue };
            let Some(made) = Projection::new(&select, &layout).ok().and_then(|it| it.apply(&row).ok()) else {
                continue;
            };
            let foretold = select.column_types(&type_of)[0].1;
            if foretold != ColumnType::Any && !made[0].is_null() {
                assert_eq!(ColumnType::of_value(&made[0]), foretold, "{text}");
                checked += 1;
            }
        }
        assert!(checked > 100, "{checked}");
    }
}
