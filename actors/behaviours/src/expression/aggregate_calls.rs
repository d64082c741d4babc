//! Lowers the call of an aggregate. Some are expressions over others, and so need no accumulator of their own.

use keyweir_state::{Decimal, Value};

use super::convert::CastType;
use super::error::ExpressionError;
use super::lower::{check_count, unsupported};
use super::order::SortOrder;
use super::tree::{Comparison, Operation, Term};
use crate::aggregate::named::AggregateKind;

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    AggregateKind::names().chain(["median", "bool_and", "bool_or", "string_agg", "count_if"])
}

/// Whether the aggregate may have an `ORDER BY` among its arguments.
pub(super) fn takes_order(name: &str) -> bool {
    matches!(name, "first" | "last" | "list" | "array_agg" | "string_agg")
}

/// All of a call but its arguments.
pub(super) struct WrittenAggregate<'a> {
    pub name: &'a str,
    pub is_distinct: bool,
    pub filter: Option<Term>,
    /// Its `ORDER BY`.
    pub ranks: Vec<Term>,
    pub order: SortOrder,
}

fn cast(term: Term, to: CastType) -> Term {
    Term::apply(Operation::Cast { to, null_on_failure: false }, [term])
}

impl WrittenAggregate<'_> {
    pub fn lower(self, mut arguments: Vec<Term>) -> Result<Term, ExpressionError> {
        let (name, kind) = (self.name, AggregateKind::named(self.name));
        let least = kind.map_or(1, |kind| kind.needs().len());
        check_count(name, &(least..=least + usize::from(name == "string_agg")), arguments.len())?;
        if self.is_distinct && name != "count" {
            return Err(unsupported(&format!("DISTINCT in `{name}`")).hint("only `count` takes it"));
        }
        let wrong = |problem: &str| Err(ExpressionError::new(problem).word(name));
        let (first, second) = (arguments.remove(0), arguments.pop());
        let as_digit = |truth| cast(cast(truth, CastType::Bool), CastType::Number(None));
        Ok(match (name, kind) {
            ("median", _) => {
                let half = Decimal::new(5, 1).into();
                self.call(AggregateKind::Quantile, [first, Term::Constant(half)])
            }
            ("bool_and" | "bool_or", _) => {
                let kind = if name == "bool_or" { AggregateKind::Max } else { AggregateKind::Min };
                let digit = self.call(kind, [as_digit(first)]);
                Term::apply(Operation::Compare(Comparison::Equal), [digit, Term::Constant(1.into())])
            }
            ("count_if", _) => self.call(AggregateKind::Sum, [as_digit(first)]),
            (_, None) => match second.unwrap_or(Term::Constant(",".into())) {
                separator @ Term::Constant(Value::Text(_)) => Term::call("$join", [self.list(first), separator]),
                _ => return wrong("the separator of `string_agg` must be text in 'single quotes'"),
            },
            (_, Some(AggregateKind::List)) => self.list(first),
            (_, Some(kind @ (AggregateKind::First | AggregateKind::Last))) => {
                match (&self.ranks[..], &self.order.0[..]) {
                    ([], _) => self.call(kind, [first]),
                    ([rank], [direction]) => {
                        let is_least = (kind == AggregateKind::First) != direction.is_descending;
                        self.call(
                            if is_least { AggregateKind::MinBy } else { AggregateKind::MaxBy },
                            [first, rank.clone()],
                        )
                    }
                    _ => return wrong("`first` and `last` can be ordered by one expression only"),
                }
            }
            (_, Some(AggregateKind::Quantile | AggregateKind::ApproximateQuantile)) if !matches!(second, Some(Term::Constant(Value::Number(it))) if it <= Decimal::ONE) =>
            {
                return wrong("a quantile's fraction must be a number from 0 to 1, such as 0.95");
            }
            (_, Some(_)) if self.is_distinct => self.call(AggregateKind::CountDistinct, [first]),
            (_, Some(kind)) => self.call(kind, [first].into_iter().chain(second)),
        })
    }

    fn list(&self, value: Term) -> Term {
        if self.ranks.is_empty() {
            return self.call(AggregateKind::List, [value]);
        }
        let ranked = Term::call("$ranked", [value].into_iter().chain(self.ranks.clone()));
        Term::call("$in_order", [self.call(AggregateKind::List, [ranked]), Term::Constant(self.order.to_value())])
    }

    /// Aggregates skip NULL, so a filter only has to turn the arguments into it.
    fn call(&self, kind: AggregateKind, arguments: impl IntoIterator<Item = Term>) -> Term {
        let filtered = |argument| match &self.filter {
            Some(filter) => Term::apply(Operation::Case, [filter.clone(), argument, Term::NULL]),
            None => argument,
        };
        Term::Aggregate(kind, arguments.into_iter().map(filtered).collect())
    }
}
