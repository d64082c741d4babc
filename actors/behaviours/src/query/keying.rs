//! What is done to a row before it is sent to an operator, so that a bad value is rejected where the record is at hand.

use compact_str::ToCompactString;
use keyweir_state::{Key, Row, Value};
use serde::{Deserialize, Serialize};

use crate::Reject;
use crate::expression::compiled::Compiled;
use crate::expression::keys::NULL_KEY;
use crate::expression::order::SortOrder;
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

pub(super) fn order_of(keys: &[SortKey]) -> SortOrder {
    SortOrder(keys.iter().map(|key| key.direction).collect())
}

/// Makes the key and the event of each row.
#[derive(Clone, Debug, Default)]
pub struct Keying {
    key: Vec<Compiled>,
    columns: Vec<Compiled>,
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
            Ok(match part.value(row)? {
                Value::Null => NULL_KEY.into(),
                Value::Text(text) => text,
                other => other.to_compact_string(),
            })
        };
        Ok(match &self.key[..] {
            [only] => Key::new(&spell(only)?),
            parts => Key::from_parts(parts.iter().map(spell).collect::<Result<Vec<_>, Reject>>()?),
        })
    }

    /// The event for `row`.
    pub fn event(&self, row: &[Value]) -> Result<Row, Reject> {
        let mut event = self.columns.iter().map(|column| column.value(row)).collect::<Result<Row, _>>()?;
        for arguments in &self.arguments {
            event.extend(arguments.event(row)?.iter_mut().map(std::mem::take));
        }
        if let Some((first, slots)) = &self.slots {
            let stored = slots.stored(event[*first..].to_vec(), Value::Null);
            event.truncate(*first);
            event.extend(stored);
        }
        Ok(event)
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
