//! Gives a source's fields the types that it states.

use std::collections::BTreeMap;

use keyweir_state::{Row, Value};

use super::convert::{CastType, cast};
use super::{ColumnType, RowLayout, suggest};
use crate::Reject;

/// The types that can be stated, since text can spell them.
const STATED: [(&str, ColumnType, CastType); 6] = [
    ("text", ColumnType::Text, CastType::Text),
    ("number", ColumnType::Number, CastType::Number(None)),
    ("truth", ColumnType::Truth, CastType::Bool),
    ("time", ColumnType::Time, CastType::Time),
    ("date", ColumnType::Date, CastType::Date),
    ("bytes", ColumnType::Bytes, CastType::Bytes),
];

/// Casts some fields of each row, in their slots and in the whole record.
#[derive(Clone, Debug)]
pub struct Casts {
    fields: Vec<FieldCast>,
    record_slot: Option<usize>,
    layout: RowLayout,
}

#[derive(Clone, Debug)]
struct FieldCast {
    name: String,
    slot: usize,
    to: CastType,
}

impl Casts {
    /// The type with this name. An error says which there are.
    pub fn stated(name: &str) -> Result<ColumnType, String> {
        let found = STATED.iter().find(|(known, ..)| *known == name);
        found.map(|(_, it, _)| *it).ok_or_else(|| suggest(name, STATED.map(|(known, ..)| known)))
    }

    /// For rows of `input`, which has a slot for each of the fields.
    pub fn new(types: &BTreeMap<String, ColumnType>, input: &RowLayout) -> Self {
        let field = |(name, stated): (&String, &ColumnType)| {
            let (.., to) = STATED.iter().find(|(_, it, _)| it == stated)?;
            Some(FieldCast { name: name.clone(), slot: input.slot(name)?, to: *to })
        };
        let dates = types.iter().filter(|(_, it)| **it == ColumnType::Date).map(|(name, _)| name);
        let (record_slot, layout) = (input.slot(RowLayout::WHOLE), input.clone().with_dates(dates));
        Self { fields: types.iter().filter_map(field).collect(), record_slot, layout }
    }

    /// The layout of the rows that it gives.
    pub fn layout(&self) -> &RowLayout {
        &self.layout
    }

    /// The row with its types. One with a field that doesn't fit is a reject.
    pub fn apply(&self, mut row: Row) -> Result<Row, Reject> {
        for FieldCast { name, slot, to } in &self.fields {
            let value =
                cast(&row[*slot], *to).map_err(|cause| cause.with_cause(format_args!("{cause}, in `{name}`")))?;
            if let Some(field) = self.record_slot.and_then(|record| reach(&mut row[record], name)) {
                field.clone_from(&value);
            }
            row[*slot] = value;
        }
        Ok(row)
    }
}

/// The field at a dotted `path`. A field whose own name has the dots comes first.
fn reach<'a>(value: &'a mut Value, path: &str) -> Option<&'a mut Value> {
    let Value::Object(fields) = value else { return None };
    let rest = |name: &str| path.strip_prefix(name)?.strip_prefix('.');
    match fields.iter().rposition(|(name, _)| name == path) {
        Some(index) => Some(&mut fields[index].1),
        None => fields.iter_mut().rev().find_map(|(name, inner)| reach(inner, rest(name)?)),
    }
}
