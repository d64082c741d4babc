//! What is done to a row before it is sent to an operator, so that a bad value is rejected where the record is at hand.

use keyweir_state::{Key, Row, Value};
use serde::{Deserialize, Serialize};

use super::packed::{self, Packed};
use crate::Reject;
use crate::coercion::spelling;
use crate::expression::compiled::Compiled;
use crate::expression::keys::NULL_KEY;
use crate::expression::{Arguments, Expression, ExpressionError, RowLayout, Slots, SortDirection, Term};

/// An operator that has been bound to the rows of its `INPUTS`.
pub struct Bound<B, const INPUTS: usize = 1> {
    /// What makes a key and an event of each input's rows.
    pub inputs: [Keying; INPUTS],
    /// What takes those.
    pub behaviour: B,
    /// The rows that it gives.
    pub layout: RowLayout,
}

/// One item of an `ORDER BY`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SortKey {
    /// What is compared, as a value of its own kind.
    pub value: Expression,
    /// Which way.
    pub direction: SortDirection,
}

/// Makes the key and the event of each row.
#[derive(Clone, Debug, Default)]
pub struct Keying {
    key: Vec<Compiled>,
    columns: Vec<Compiled>,
    /// Those of its first columns. The others ascend.
    directions: Vec<SortDirection>,
    arguments: Vec<Arguments>,
    slots: Option<(usize, Slots)>,
}

impl Keying {
    pub(super) fn new(key: &[Expression], input: &RowLayout) -> Result<Self, ExpressionError> {
        let key = key.iter().map(|part| Compiled::of_record(part, input)).collect::<Result<_, _>>()?;
        Ok(Self { key, ..Self::default() })
    }

    /// Adds each of `columns` to the event.
    pub(super) fn with<'a>(
        mut self,
        columns: impl IntoIterator<Item = &'a Expression>,
        input: &RowLayout,
    ) -> Result<Self, ExpressionError> {
        for column in columns {
            self.columns.push(Compiled::of_record(column, input)?);
        }
        Ok(self)
    }

    /// Adds what the event is sorted by.
    pub(super) fn sorted_by(mut self, order: &[SortKey], input: &RowLayout) -> Result<Self, ExpressionError> {
        self.directions.resize(self.columns.len(), SortDirection::default());
        self.directions.extend(order.iter().map(|key| key.direction));
        self.with(order.iter().map(|key| &key.value), input)
    }

    /// Adds a column that is NULL if there is none.
    pub(super) fn with_optional(self, column: Option<&Expression>, input: &RowLayout) -> Result<Self, ExpressionError> {
        self.with([column.unwrap_or(&Expression::new(Term::NULL, "NULL"))], input)
    }

    pub(super) fn with_fields(mut self, names: &[String], input: &RowLayout) -> Result<Self, ExpressionError> {
        for name in names {
            self.columns.push(Compiled::new(input.require(name)?, name));
        }
        Ok(self)
    }

    /// As [`Keying::with_fields`], in the order in which they are stored.
    pub(super) fn with_stored(
        self,
        names: &[String],
        slots: &Slots,
        input: &RowLayout,
    ) -> Result<Self, ExpressionError> {
        let (first, mut keying) = (self.columns.len(), self.with_fields(names, input)?);
        let fields = keying.columns.split_off(first);
        keying.columns.extend(slots.stored(fields, Compiled::new(Term::NULL, "")));
        Ok(keying)
    }

    /// Has all of the event after its `first` values lie in `slots`.
    pub(super) fn storing(self, first: usize, slots: &Slots) -> Self {
        Self { slots: slots.has_moved().then(|| (first, slots.clone())), ..self }
    }

    /// Adds the arguments of some aggregates, which follow all the columns.
    pub(super) fn with_arguments(mut self, arguments: &Arguments) -> Self {
        self.arguments.push(arguments.clone());
        self
    }

    /// Whether every row has the same key.
    pub fn is_global(&self) -> bool {
        self.key.is_empty()
    }

    /// The key of `row`.
    pub fn key(&self, row: &[Value]) -> Result<Key, Reject> {
        let spell = |part: &Compiled| {
            part.borrowed(row).map(|value| if value.is_null() { NULL_KEY.into() } else { spelling(&value) })
        };
        if let [only] = &self.key[..] {
            return Ok(Key::from(&spell(only)?));
        }
        let mut failure = None;
        let key = Key::from_parts(self.key.iter().map_while(|part| spell(part).map_err(|it| failure = Some(it)).ok()));
        failure.map_or(Ok(key), Err)
    }

    /// The event for `row`.
    pub fn event(&self, row: &[Value]) -> Result<Packed, Reject> {
        let mut event = Packed::with_room();
        for (index, column) in self.columns.iter().enumerate() {
            event.push(&*column.borrowed(row)?, self.directions.get(index).copied().unwrap_or_default());
        }
        for arguments in &self.arguments {
            event = event.with_all(&arguments.event(row)?);
        }
        let Some((first, slots)) = &self.slots else { return Ok(event) };
        let (head, rest) = packed::split(&event, *first);
        Ok(Packed::with_room().and(head).with_all(&slots.stored(packed::values(rest).collect(), Value::Null)))
    }
}

/// The layout of rows that copy the fields `names` from `inputs`.
pub(super) fn copied<'a, const N: usize>(
    names: impl IntoIterator<Item = &'a String>,
    inputs: [&RowLayout; N],
) -> RowLayout {
    RowLayout::new(names).typed_as(inputs)
}

pub(super) fn row_of<'a>(values: impl IntoIterator<Item = &'a Value>) -> Row {
    values.into_iter().cloned().collect()
}
