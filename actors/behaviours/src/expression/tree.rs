//! The tree that an expression is parsed to, and how its names become slots.
//!
//! Plans store the parsed tree, and each enum in it by its order, so new variants go last.

use std::cmp::Ordering;

use compact_str::CompactString;
use keyweir_state::{Decimal, TimeZone, Value};
use serde::{Deserialize, Serialize};

use super::convert::{CastType, literal_time, spelled_number};
use super::error::ExpressionError;
use super::functions::Function;
use super::like::LikePattern;
use super::time_arithmetic::{Operand, TimeArithmetic};
use crate::aggregate::named::AggregateKind;

/// An expression, parsed or compiled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "they are SQL's own")]
pub enum Term {
    Constant(Value),
    /// A field by its dotted name. Compiling replaces it.
    Field(String),
    /// An aggregate's call, with its `FILTER` folded into its first argument. Compiling replaces it.
    Aggregate(AggregateKind, Vec<Term>),
    /// An `INTERVAL`. Finding the types of times replaces it.
    Interval(Interval),
    Slot(usize),
    /// A slot against a number, which is most filters, and so has a path of its own.
    SlotAgainst(usize, Comparison, Decimal),
    /// The same for a slot that must equal one of some texts.
    SlotAmong(usize, Box<[Value]>),
    Apply(Operation, Vec<Term>),
}

/// What is done with some operands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "they are SQL's own")]
pub enum Operation {
    And,
    Or,
    Not,
    IsNull,
    /// `IS TRUE` or `IS FALSE`.
    Is(bool),
    IsDistinct,
    Compare(Comparison),
    /// An order against a literal that spells neither a number nor a time, so the order of text must be meant.
    CompareText(Comparison),
    Arithmetic(Arithmetic),
    Time(TimeArithmetic),
    /// The subject, then the candidates.
    In,
    /// The subject and the pattern, which is parsed for each record.
    Like {
        ignores_case: bool,
        escape: Option<char>,
    },
    Matches(LikePattern),
    /// Pairs of a condition and a result, then the result for none.
    Case,
    Coalesce,
    Cast {
        to: CastType,
        null_on_failure: bool,
    },
    Member(CompactString),
    /// The time, and perhaps how many times it is shifted.
    Shift(Interval),
    InZone(TimeZone),
    Call(&'static Function),
}

/// `=`, `<` and their like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "they are SQL's own")]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    #[inline]
    pub(crate) fn accepts(self, ordering: Ordering) -> bool {
        match self {
            Self::Equal => ordering.is_eq(),
            Self::NotEqual => ordering.is_ne(),
            Self::Less => ordering.is_lt(),
            Self::LessOrEqual => ordering.is_le(),
            Self::Greater => ordering.is_gt(),
            Self::GreaterOrEqual => ordering.is_ge(),
        }
    }

    /// Whether it holds of a left side that is below the right, at it, and above it.
    pub(crate) fn outcomes(self) -> [bool; 3] {
        [Ordering::Less, Ordering::Equal, Ordering::Greater].map(|order| self.accepts(order))
    }

    /// The comparison that says the same of the operands the other way round.
    pub fn mirrored(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::Greater => Self::Less,
            Self::GreaterOrEqual => Self::LessOrEqual,
            Self::Equal | Self::NotEqual => self,
        }
    }

    #[inline]
    pub(crate) fn is_order(self) -> bool {
        !matches!(self, Self::Equal | Self::NotEqual)
    }
}

/// `+`, `-`, `*`, `/` or `%`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "they are SQL's own")]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// What `INTERVAL` gives. Months are kept apart because their length varies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interval {
    /// Its months.
    pub months: i64,
    /// The rest.
    pub nanos: i64,
}

/// Gives what replaces a [`Term::Field`] or a [`Term::Aggregate`].
pub(crate) type Resolver<'a> = dyn FnMut(&Term) -> Result<Term, ExpressionError> + 'a;

impl Term {
    /// `NULL`.
    pub const NULL: Self = Self::Constant(Value::Null);
    /// `true`.
    pub const TRUE: Self = Self::Constant(Value::Bool(true));

    /// An operation on `operands`.
    pub fn apply(operator: Operation, operands: impl IntoIterator<Item = Term>) -> Self {
        Self::Apply(operator, operands.into_iter().collect())
    }

    /// A call of a function that exists.
    pub fn call(name: &str, arguments: impl IntoIterator<Item = Term>) -> Self {
        Self::apply(Operation::Call(Function::named(name).expect("the caller knows it")), arguments)
    }

    /// The same tree, with what `replace` gives in place of a node, inside aggregates too. It goes from the root down.
    pub fn rewritten<E>(&self, replace: &mut dyn FnMut(&Term) -> Result<Option<Term>, E>) -> Result<Term, E> {
        if let Some(replacement) = replace(self)? {
            return Ok(replacement);
        }
        let mut all = |terms: &[Term]| terms.iter().map(|term| term.rewritten(replace)).collect::<Result<_, E>>();
        Ok(match self {
            Self::Apply(operation, operands) => Self::Apply(operation.clone(), all(operands)?),
            Self::Aggregate(kind, arguments) => Self::Aggregate(*kind, all(arguments)?),
            other => other.clone(),
        })
    }

    pub(crate) fn negated_if(self, negated: bool) -> Self {
        if negated { Self::apply(Operation::Not, [self]) } else { self }
    }

    /// False if it can be told beforehand that this is no condition.
    pub(crate) fn may_be_truth(&self) -> bool {
        match self {
            Self::Constant(Value::Number(_)) => false,
            Self::Constant(_) => self.truth(&[]).is_ok(),
            Self::Apply(Operation::And | Operation::Or | Operation::Not, operands) => {
                operands.iter().all(Self::may_be_truth)
            }
            Self::Apply(
                Operation::Arithmetic(_) | Operation::Time(_) | Operation::Shift(_) | Operation::InZone(_),
                _,
            ) => false,
            _ => true,
        }
    }

    /// Calls `visit` with this node and each one below it.
    pub fn walk<'a>(&'a self, visit: &mut dyn FnMut(&'a Term)) {
        visit(self);
        if let Self::Apply(_, operands) | Self::Aggregate(_, operands) = self {
            operands.iter().for_each(|operand| operand.walk(visit));
        }
    }

    /// The dotted names of the fields that it reads.
    pub fn fields(&self) -> Vec<&str> {
        let mut fields = Vec::new();
        self.walk(&mut |node| {
            if let Term::Field(name) = node {
                fields.push(name.as_str());
            }
        });
        fields
    }

    /// Whether any part of it calls the function `name`.
    pub fn calls(&self, name: &str) -> bool {
        let (function, mut is_called) = (Function::named(name).map(Operation::Call), false);
        self.walk(&mut |part| {
            is_called |= matches!(part, Self::Apply(operation, _) if Some(operation) == function.as_ref())
        });
        is_called
    }

    /// Whether there is an aggregate in it.
    pub fn has_aggregate(&self) -> bool {
        let mut is_found = false;
        self.walk(&mut |node| is_found |= matches!(node, Self::Aggregate(..)));
        is_found
    }

    pub(crate) fn contains(&self, part: &Term) -> bool {
        let mut is_found = false;
        self.walk(&mut |node| is_found |= node == part);
        is_found
    }

    /// The same tree, with what `replace` gives in place of a node. It doesn't look inside aggregates.
    pub(crate) fn replacing(&self, replace: &dyn Fn(&Term) -> Option<Term>) -> Term {
        replace(self).unwrap_or_else(|| match self {
            Self::Apply(operator, operands) => {
                Self::apply(operator.clone(), operands.iter().map(|operand| operand.replacing(replace)))
            }
            other => other.clone(),
        })
    }

    /// The same tree, as it would be if none of its differences met a length of time.
    pub(crate) fn unmeasured(&self) -> Term {
        self.replacing(&|node| {
            let Self::Apply(Operation::Time(it @ TimeArithmetic { role: Operand::Elapsed, .. }), operands) = node
            else {
                return None;
            };
            let operator = match it.dates.contains(&true) {
                true => Operation::Time(TimeArithmetic { role: Operand::Calendar, ..*it }),
                false => Operation::Arithmetic(it.kind),
            };
            Some(Self::apply(operator, operands.iter().map(Self::unmeasured)))
        })
    }

    /// The same compiled tree, for rows that lack their first `count` slots. `None` if it reads one of those.
    pub(crate) fn without_slots(&self, count: usize) -> Option<Term> {
        Some(match self {
            Self::Slot(slot) => Self::Slot(slot.checked_sub(count)?),
            Self::SlotAgainst(slot, comparison, number) => {
                Self::SlotAgainst(slot.checked_sub(count)?, *comparison, *number)
            }
            Self::SlotAmong(slot, texts) => Self::SlotAmong(slot.checked_sub(count)?, texts.clone()),
            Self::Apply(operator, operands) => {
                let operands = operands.iter().map(|operand| operand.without_slots(count));
                Self::Apply(operator.clone(), operands.collect::<Option<_>>()?)
            }
            other => other.clone(),
        })
    }

    /// The tree that is evaluated: names replaced by slots, and whatever needs no record worked out.
    pub(crate) fn compile(&self, resolve: &mut Resolver<'_>) -> Result<Term, ExpressionError> {
        match self {
            Self::Field(_) | Self::Aggregate(..) => resolve(self),
            Self::Apply(operator, operands) => {
                let operands = operands.iter().map(|operand| operand.compile(resolve)).collect::<Result<_, _>>()?;
                specialise(operator.clone(), operands)
            }
            other => Ok(other.clone()),
        }
    }
}

fn constant_text(node: &Term) -> Option<Value> {
    if let Term::Constant(text @ Value::Text(_)) = node { Some(text.clone()) } else { None }
}

fn specialise(operator: Operation, mut operands: Vec<Term>) -> Result<Term, ExpressionError> {
    let operator = match (operator, operands.as_mut_slice()) {
        (Operation::Compare(comparison), [Term::Slot(slot), Term::Constant(Value::Number(number))]) => {
            return Ok(Term::SlotAgainst(*slot, comparison, *number));
        }
        (Operation::Compare(Comparison::Equal) | Operation::In, [Term::Slot(slot), candidates @ ..])
            if let Some(texts) = candidates.iter().map(constant_text).collect() =>
        {
            return Ok(Term::SlotAmong(*slot, texts));
        }
        (Operation::Compare(comparison), operands) if comparison.is_order() => settle_literals(comparison, operands),
        (Operation::Like { ignores_case, escape }, [_, Term::Constant(Value::Text(pattern))]) => {
            let pattern = LikePattern::new(pattern, ignores_case, escape).map_err(ExpressionError::new)?;
            operands.pop();
            Operation::Matches(pattern)
        }
        (Operation::Call(function), operands) => {
            function.check_constants(operands).map_err(ExpressionError::new)?;
            Operation::Call(function)
        }
        (operator, _) => operator,
    };
    // What a date plus a number gives depends on whether it is part of a redo.
    let has_date = matches!(&operator, Operation::Time(it) if it.dates.contains(&true));
    let is_constant = !has_date && operands.iter().all(|operand| matches!(operand, Term::Constant(_)));
    let node = Term::Apply(operator, operands);
    if !is_constant {
        return Ok(node);
    }
    Ok(Term::Constant(node.value(&[]).map_err(ExpressionError::new)?.into_owned()))
}

/// Decides once what the text literals of an order stand for.
fn settle_literals(comparison: Comparison, operands: &mut [Term]) -> Operation {
    let mut operator = Operation::Compare(comparison);
    for operand in operands {
        let Term::Constant(Value::Text(text)) = operand else { continue };
        match spelled_number(text).map(Value::Number).or_else(|| literal_time(text).map(Value::Time)) {
            Some(value) => *operand = Term::Constant(value),
            None => operator = Operation::CompareText(comparison),
        }
    }
    operator
}
