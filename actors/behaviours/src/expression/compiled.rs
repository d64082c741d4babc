//! Expressions that are ready to be evaluated over the rows of one layout.

use std::borrow::Cow;
use std::collections::BTreeSet;

use keyweir_state::{Decimal, Row, Value};

use super::error::ExpressionError;
use super::functions::Function;
use super::time_types::{FieldTypes, TimeType};
use super::tree::{Operation, Resolver, Term};
use super::{Expression, RowLayout, SelectList};
use crate::Reject;
use crate::reject::shorten;

/// A compiled tree, with the text that its rejects quote.
#[derive(Clone, Debug)]
pub(crate) struct Compiled {
    pub(crate) node: Term,
    pub(crate) text: Box<str>,
    pub(crate) time_type: Option<TimeType>,
}

impl Compiled {
    pub(crate) fn new(node: Term, text: &str) -> Self {
        Self { node, text: shorten(text).into(), time_type: None }
    }

    pub(crate) fn resolving(
        expression: &Expression,
        fields: &FieldTypes<'_>,
        resolve: &mut Resolver<'_>,
    ) -> Result<Self, ExpressionError> {
        let (node, time_type) = expression.compile(fields, resolve)?;
        Ok(Self { time_type, ..Self::new(node, &expression.text) })
    }

    /// A copy of the field `name`, which is in `slot`.
    pub(crate) fn copying(slot: usize, name: &str, fields: &FieldTypes<'_>) -> Self {
        Self { time_type: fields(name), ..Self::new(Term::Slot(slot), name) }
    }

    pub(crate) fn of_record(expression: &Expression, layout: &RowLayout) -> Result<Self, ExpressionError> {
        Self::resolving(expression, &|name| layout.time_type(name), &mut |node| layout.resolve(node))
    }

    #[inline]
    pub(crate) fn value(&self, row: &[Value]) -> Result<Value, Reject> {
        if let Term::Slot(slot) = self.node {
            return Ok(row[slot].clone());
        }
        self.node.value(row).map(|value| value.into_owned()).map_err(|cause| self.failed(&cause))
    }

    /// As [`Compiled::value`], with no copy of a field.
    #[inline]
    pub(crate) fn borrowed<'a>(&'a self, row: &'a [Value]) -> Result<Cow<'a, Value>, Reject> {
        self.node.value(row).map_err(|cause| self.failed(&cause))
    }

    #[cold]
    pub(crate) fn failed(&self, cause: &Reject) -> Reject {
        cause.with_cause(format_args!("{cause}, in `{}`", self.text))
    }
}

/// A condition, such as a `where`.
#[derive(Clone, Debug)]
pub struct Condition {
    compiled: Compiled,
    /// All that it asks, if it only compares fields with numbers, as most filters do.
    bounds: Vec<NumberBound>,
}

#[derive(Clone, Debug)]
struct NumberBound {
    slot: usize,
    number: Decimal,
    /// Whether it holds for a field that is below the number, at it, and above it.
    holds: [bool; 3],
}

impl NumberBound {
    fn of(node: &Term) -> Option<Self> {
        let Term::SlotAgainst(slot, comparison, number) = node else { return None };
        Some(Self { slot: *slot, number: *number, holds: comparison.outcomes() })
    }
}

impl Condition {
    /// Compiles `expression` for rows of `layout`.
    pub fn new(expression: &Expression, layout: &RowLayout) -> Result<Self, ExpressionError> {
        Self::checked(Compiled::of_record(expression, layout)?)
    }

    pub(crate) fn checked(compiled: Compiled) -> Result<Self, ExpressionError> {
        if !compiled.node.may_be_truth() {
            return Err(ExpressionError::new("this is never true or false")
                .hint("compare it with something, as in `price > 0`")
                .within(&compiled.text));
        }
        Ok(Self::of(compiled))
    }

    fn of(compiled: Compiled) -> Self {
        let whole = Self { compiled, bounds: Vec::new() };
        Self { bounds: whole.parts().iter().map(NumberBound::of).collect::<Option<_>>().unwrap_or_default(), ..whole }
    }

    /// What must all hold.
    pub(super) fn parts(&self) -> &[Term] {
        match &self.compiled.node {
            Term::Apply(Operation::And, operands) => operands,
            other => std::slice::from_ref(other),
        }
    }

    /// See [`Term::without_slots`].
    pub(crate) fn without_slots(&self, count: usize) -> Option<Self> {
        Some(Self::of(Compiled { node: self.compiled.node.without_slots(count)?, ..self.compiled.clone() }))
    }

    /// Whether it is true of `row`. Unknown is not.
    #[inline(always)]
    pub fn holds(&self, row: &[Value]) -> Result<bool, Reject> {
        for bound in &self.bounds {
            let Some(Value::Number(field)) = row.get(bound.slot) else { return self.evaluate(row) };
            let order = if bound.number.is_zero() { field.mantissa().cmp(&0) } else { field.cmp(&bound.number) };
            if !bound.holds[(order as i8 + 1) as usize] {
                return Ok(false);
            }
        }
        if self.bounds.is_empty() { self.evaluate(row) } else { Ok(true) }
    }

    #[inline(never)]
    fn evaluate(&self, row: &[Value]) -> Result<bool, Reject> {
        match self.compiled.node.truth(row) {
            Ok(truth) => Ok(truth == Some(true)),
            Err(cause) => Err(self.compiled.failed(&cause)),
        }
    }
}

/// Makes rows of one layout from rows of another.
#[derive(Clone, Debug)]
pub struct Projection {
    columns: Vec<Compiled>,
    layout: RowLayout,
    /// With `*` over a record whose fields aren't known beforehand, the columns are set in a copy of it.
    spread: Option<Spread>,
    moves: Moves,
}

/// How a row becomes a projection's in its own memory.
#[derive(Clone, Debug, Default)]
struct Moves {
    /// The columns that are worked out or copied. They are put after the `kept` slots, which hold all the others.
    computed: Vec<usize>,
    kept: usize,
    /// These then bring each column to its place.
    swaps: Vec<(usize, usize)>,
    /// The slots that are read only once, if a column makes a record of others. It then uses those up, and copies no field.
    spent: Vec<usize>,
}

impl Moves {
    fn of(columns: &[Compiled]) -> Self {
        let mut taken = BTreeSet::new();
        let slot = |column: &Compiled| {
            if let Term::Slot(slot) = column.node { taken.insert(slot).then_some(slot) } else { None }
        };
        let slots: Vec<_> = columns.iter().map(slot).collect();
        let mut moves = Self { kept: taken.last().map_or(0, |last| last + 1), ..Self::default() };
        // The slot from which each value has come.
        let mut origins: Vec<_> = (0..moves.kept + columns.len()).collect();
        for (index, slot) in slots.into_iter().enumerate() {
            let origin = slot.unwrap_or(moves.kept + moves.computed.len());
            let at = origins.iter().position(|it| *it == origin).expect("swaps lose no value");
            moves.computed.extend(slot.is_none().then_some(index));
            moves.swaps.extend((at != index).then_some((index, at)));
            origins.swap(index, at);
        }
        if columns.iter().any(|it| matches!(&it.node, Term::Apply(Operation::Call(it), _) if it.reshape.is_some())) {
            let mut read = Vec::new();
            for column in columns {
                column.node.walk(&mut |term| {
                    if let Term::Slot(slot) | Term::SlotAgainst(slot, ..) | Term::SlotAmong(slot, _) = term {
                        read.push(*slot);
                    }
                });
            }
            moves.spent =
                read.iter().filter(|slot| read.iter().filter(|it| it == slot).count() == 1).copied().collect();
        }
        moves
    }

    fn value(&self, term: &Term, row: &mut [Value]) -> Result<Value, Reject> {
        let Term::Apply(Operation::Call(Function { reshape: Some(reshape), .. }), arguments) = term else {
            return term.value(row).map(Cow::into_owned);
        };
        let mut values = Row::new();
        for argument in arguments {
            match argument {
                Term::Slot(slot) if self.spent.contains(slot) => values.push(std::mem::take(&mut row[*slot])),
                Term::Slot(slot) => values.push_copy(&row[*slot]),
                Term::Constant(value) => values.push_copy(value),
                _ => values.push(self.value(argument, row)?),
            }
        }
        Ok(reshape(&mut values))
    }
}

#[derive(Clone, Debug)]
struct Spread {
    record_slot: usize,
    names: Vec<String>,
    /// How many of the columns come before `*`.
    leading: usize,
}

impl Projection {
    /// Compiles `select` for rows of `layout`. A column with the name of one of `*` takes its place.
    pub fn new(select: &SelectList, layout: &RowLayout) -> Result<Self, ExpressionError> {
        let mut columns = Vec::new();
        for (name, expression) in &select.columns {
            columns.push((name.clone(), Compiled::of_record(expression, layout)?));
        }
        let Some(leading) = select.wildcard else { return Ok(Self::of_columns(columns)) };
        if let Some(record_slot) = layout.slot(RowLayout::WHOLE).filter(|_| layout.columns().is_none()) {
            let spread_layout = RowLayout::open([RowLayout::WHOLE]).typed_as([layout]).with_types_of(&columns);
            let (names, columns) = columns.into_iter().unzip();
            let spread = Some(Spread { record_slot, names, leading });
            return Ok(Self { columns, layout: spread_layout, spread, moves: Moves::default() });
        }
        let trailing = columns.split_off(leading);
        for (slot, name) in layout.names().iter().enumerate() {
            if name != RowLayout::WHOLE && columns.iter().all(|(taken, _)| taken != name) {
                columns.push((name.clone(), Compiled::copying(slot, name, &|name| layout.time_type(name))));
            }
        }
        for (name, column) in trailing {
            set(&mut columns, name, column);
        }
        Ok(Self::of_columns(columns))
    }

    pub(crate) fn of_columns(columns: Vec<(String, Compiled)>) -> Self {
        let layout = RowLayout::new(columns.iter().map(|(name, _)| name)).with_types_of(&columns);
        let columns: Vec<_> = columns.into_iter().map(|(_, column)| column).collect();
        Self { moves: Moves::of(&columns), columns, layout, spread: None }
    }

    /// The layout of the rows that it makes.
    pub fn layout(&self) -> &RowLayout {
        &self.layout
    }

    /// What each slot of a new row holds, if its columns are known beforehand.
    pub(super) fn terms(&self) -> Option<impl Iterator<Item = &Term>> {
        self.spread.is_none().then(|| self.columns.iter().map(|column| &column.node))
    }

    /// As [`Projection::apply`], but it changes the row itself, and copies no field that it passes on.
    #[inline]
    pub fn consume(&self, mut row: Row) -> Result<Row, Reject> {
        if let Some(spread) = &self.spread {
            let values = self.values(&row)?;
            return Ok(Row::from_iter([spread.record(std::mem::take(&mut row[spread.record_slot]), values)]));
        }
        let (Moves { computed, kept, swaps, spent }, width) = (&self.moves, row.len());
        for index in computed {
            let column = &self.columns[*index];
            let value = match spent.is_empty() {
                true => column.value(&row)?,
                false => self.moves.value(&column.node, &mut row).map_err(|cause| column.failed(&cause))?,
            };
            row.push(value);
        }
        let values: &mut [Value] = &mut row;
        (0..computed.len()).for_each(|index| values.swap(kept + index, width + index));
        swaps.iter().for_each(|(first, second)| values.swap(*first, *second));
        row.truncate(self.columns.len());
        Ok(row)
    }

    /// The new row.
    pub fn apply(&self, row: &[Value]) -> Result<Row, Reject> {
        let values = self.values(row)?;
        Ok(match &self.spread {
            Some(spread) => Row::from_iter([spread.record(row[spread.record_slot].clone(), values)]),
            None => values,
        })
    }

    fn values(&self, row: &[Value]) -> Result<Row, Reject> {
        self.columns.iter().map(|column| column.value(row)).collect()
    }
}

impl Spread {
    fn record(&self, original: Value, mut values: Row) -> Value {
        let mut named =
            self.names.iter().zip(values.iter_mut()).map(|(name, value)| (name.into(), std::mem::take(value)));
        let mut fields: Vec<_> = named.by_ref().take(self.leading).collect();
        if let Value::Object(original) = original {
            let leading = &self.names[..self.leading];
            fields.reserve_exact(original.len() + self.names.len() - self.leading);
            fields.extend(original.into_iter().filter(|(name, _)| leading.iter().all(|taken| taken != name)));
        }
        named.for_each(|(name, value)| set(&mut fields, name, value));
        Value::Object(fields.into())
    }
}

fn set<Name: PartialEq, T>(fields: &mut Vec<(Name, T)>, name: Name, value: T) {
    match fields.iter_mut().rfind(|(known, _)| *known == name) {
        Some((_, old)) => *old = value,
        None => fields.push((name, value)),
    }
}
