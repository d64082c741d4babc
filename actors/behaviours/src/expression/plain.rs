//! Filters, keys and arguments that can be worked out from a record's plain fields, with no row made of them.
//!
//! Each gives no answer for a field that is not of the kind which it expects. The record then goes the usual way.

use keyweir_state::{Decimal, PlainField, Value};

use super::evaluate::arithmetic;
use super::tree::{Arithmetic, Operation, Term};
use super::{Aggregates, Condition, Grouping, Projection};
use crate::aggregate::summary::Summary;

/// What some stages do to a source's records, if they only pick fields and compare them with constants.
#[derive(Clone, Debug, Default)]
pub struct PlainRows {
    /// The field that each slot holds, once the rows are no longer the source's own.
    fields: Option<Vec<usize>>,
    tests: Vec<FieldTest>,
}

#[derive(Clone, Debug)]
enum FieldTest {
    /// With whether it holds for a field that is below the number, at it, and above it.
    Against(usize, Decimal, [bool; 3]),
    Among(usize, Box<[Value]>),
}

/// Arithmetic over fields.
#[derive(Clone, Debug)]
pub(crate) enum PlainTerm {
    Field(usize),
    Constant(Decimal),
    Apply(Arithmetic, Box<[PlainTerm; 2]>),
}

/// The same stages, and then aggregates that [`Summary`]s serve, by one field or by none.
#[derive(Clone, Debug)]
pub struct PlainGrouping {
    tests: Vec<FieldTest>,
    pub(crate) key: Option<usize>,
    pub(crate) arguments: Vec<PlainTerm>,
    pub(crate) aggregates: Aggregates,
}

impl PlainRows {
    fn field(&self, slot: usize) -> Option<usize> {
        self.fields.as_ref().map_or(Some(slot), |fields| fields.get(slot).copied())
    }

    fn field_of(&self, term: &Term) -> Option<usize> {
        if let Term::Slot(slot) = term { self.field(*slot) } else { None }
    }

    /// The rows of which `condition` holds.
    pub fn filtered(mut self, condition: &Condition) -> Option<Self> {
        for part in condition.parts() {
            let test = match part {
                Term::SlotAgainst(slot, comparison, number) => {
                    FieldTest::Against(self.field(*slot)?, *number, comparison.outcomes())
                }
                Term::SlotAmong(slot, texts) => FieldTest::Among(self.field(*slot)?, texts.clone()),
                _ => return None,
            };
            self.tests.push(test);
        }
        Some(self)
    }

    /// The rows that `projection` makes.
    pub fn projected(self, projection: &Projection) -> Option<Self> {
        let fields = projection.terms()?.map(|term| self.field_of(term)).collect::<Option<_>>()?;
        Some(Self { fields: Some(fields), ..self })
    }

    /// What `grouping` makes of the rows.
    pub fn grouped(self, Grouping { key, arguments, aggregates, .. }: &Grouping) -> Option<PlainGrouping> {
        if aggregates.is_edited || !aggregates.calls.iter().all(|call| Summary::serves(call.kind)) {
            return None;
        }
        let key = match key.terms() {
            [] => None,
            [only] => Some(self.field_of(only)?),
            _ => return None,
        };
        let arguments = arguments.terms().map(|term| self.term(term)).collect::<Option<_>>()?;
        Some(PlainGrouping { tests: self.tests, key, arguments, aggregates: aggregates.clone() })
    }

    fn term(&self, term: &Term) -> Option<PlainTerm> {
        match term {
            Term::Constant(Value::Number(number)) => Some(PlainTerm::Constant(*number)),
            Term::Apply(Operation::Arithmetic(kind), operands) if let [left, right] = &operands[..] => {
                Some(PlainTerm::Apply(*kind, Box::new([self.term(left)?, self.term(right)?])))
            }
            other => self.field_of(other).map(PlainTerm::Field),
        }
    }
}

impl PlainGrouping {
    /// Whether the record passes the filters.
    #[inline(always)]
    pub(crate) fn keeps(&self, fields: &[PlainField<'_>]) -> Option<bool> {
        for test in &self.tests {
            let holds = match test {
                FieldTest::Against(field, bound, outcomes) => {
                    let PlainField::Number(number) = fields.get(*field)? else { return None };
                    let order = if bound.is_zero() { number.mantissa().cmp(&0) } else { number.cmp(bound) };
                    outcomes[(order as i8 + 1) as usize]
                }
                FieldTest::Among(field, texts) => {
                    let PlainField::Text(text) = fields.get(*field)? else { return None };
                    texts.iter().any(|it| matches!(it, Value::Text(it) if it == text))
                }
            };
            if !holds {
                return Some(false);
            }
        }
        Some(true)
    }
}

impl PlainTerm {
    #[inline(always)]
    pub fn number(&self, fields: &[PlainField<'_>]) -> Option<Decimal> {
        match self {
            Self::Field(field) if let PlainField::Number(number) = fields.get(*field)? => Some(*number),
            _ => self.computed(fields),
        }
    }

    #[inline(never)]
    fn computed(&self, fields: &[PlainField<'_>]) -> Option<Decimal> {
        match self {
            Self::Field(_) => None,
            Self::Constant(number) => Some(*number),
            Self::Apply(kind, operands) => {
                let (left, right) = (operands[0].number(fields)?.into(), operands[1].number(fields)?.into());
                if let Ok(Value::Number(number)) = arithmetic(&left, *kind, &right) { Some(number) } else { None }
            }
        }
    }
}
