use std::collections::{BTreeMap, BTreeSet};

use keyweir_state::{Row, Value};
use serde::{Deserialize, Serialize};

use super::column_types::ColumnType;
use super::compiled::Compiled;
use super::error::{ExpressionError, suggest};
use super::time_types::TimeType;
use super::tree::{Operation, Term};

/// Which field each slot of a row holds. Fields are named by dotted paths.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowLayout {
    names: Vec<String>,
    /// Whether its records may have fields that it doesn't name.
    is_open: bool,
    /// The fields that an earlier stage made as dates or as lengths of time.
    time_types: BTreeMap<String, TimeType>,
    /// The fields that are known to hold text.
    texts: BTreeSet<String>,
}

impl RowLayout {
    /// The name of a slot that holds the whole record, as an object.
    pub const WHOLE: &'static str = "";

    /// A layout with these fields, in slot order, for records that have no others.
    pub fn new<S: Into<String>>(names: impl IntoIterator<Item = S>) -> Self {
        Self { names: names.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// The same for records that may have any others, as a source's do.
    pub fn open<S: Into<String>>(names: impl IntoIterator<Item = S>) -> Self {
        Self { is_open: true, ..Self::new(names) }
    }

    /// The same layout, for records that may have any other fields.
    pub fn opened(self) -> Self {
        Self { is_open: true, ..self }
    }

    /// The same layout with one more slot.
    pub fn with_slot(mut self, name: &str) -> Self {
        self.names.push(name.to_owned());
        self
    }

    /// The same layout for fields that are copied from `inputs`. Each keeps its type, if all that have it agree.
    pub fn typed_as<'a>(mut self, inputs: impl IntoIterator<Item = &'a Self, IntoIter: Clone>) -> Self {
        let inputs = inputs.into_iter();
        for (name, time_type) in inputs.clone().flat_map(|input| &input.time_types) {
            let mut holders = inputs.clone().filter(|input| input.reader(name).is_some());
            if holders.all(|input| input.time_type(name) == Some(*time_type)) {
                self.time_types.insert(name.clone(), *time_type);
            }
        }
        self
    }

    /// The same layout, with the types that `columns` give to their fields.
    pub(crate) fn with_types_of(mut self, columns: &[(String, Compiled)]) -> Self {
        for (name, column) in columns {
            self.time_types.remove(name);
            self.time_types.extend(column.time_type.map(|time_type| (name.clone(), time_type)));
        }
        self
    }

    /// The type of the field `name`, if it is one that its values don't show.
    pub fn time_column(&self, name: &str) -> Option<ColumnType> {
        self.time_type(name).map(|it| if it == TimeType::Date { ColumnType::Date } else { ColumnType::Interval })
    }

    /// The same layout, in which just these fields are known to hold text.
    pub fn with_texts(self, names: impl IntoIterator<Item = String>) -> Self {
        Self { texts: names.into_iter().collect(), ..self }
    }

    pub(crate) fn text_column(&self, name: &str) -> ColumnType {
        if self.texts.contains(name) { ColumnType::Text } else { ColumnType::Any }
    }

    /// The same layout, whose field `name` is a date or a length of time if `column_type` says so.
    pub fn with_time_column(mut self, name: &str, column_type: Option<ColumnType>) -> Self {
        let time_type = match column_type {
            Some(ColumnType::Date) => TimeType::Date,
            Some(ColumnType::Interval) => TimeType::Length,
            _ => return self,
        };
        self.time_types.insert(name.to_owned(), time_type);
        self
    }

    pub(crate) fn with_dates<'a>(mut self, names: impl Iterator<Item = &'a String>) -> Self {
        self.time_types.extend(names.map(|name| (name.clone(), TimeType::Date)));
        self
    }

    pub(crate) fn time_type(&self, name: &str) -> Option<TimeType> {
        self.time_types.get(name).copied()
    }

    /// All the fields that its records can have, if those are known.
    pub fn columns(&self) -> Option<Vec<&str>> {
        (!self.is_open).then(|| self.names.iter().map(String::as_str).filter(|name| *name != Self::WHOLE).collect())
    }

    /// The field of each slot.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The slot that holds just the field `name`.
    pub fn slot(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|known| known == name)
    }

    /// What reads `name` from its own slot, or else from the innermost object that holds it.
    pub(crate) fn reader(&self, name: &str) -> Option<Term> {
        if let Some(slot) = self.slot(name) {
            return Some(Term::Slot(slot));
        }
        let (slot, rest) = name
            .rmatch_indices('.')
            .map(|(dot, _)| (&name[..dot], &name[dot + 1..]))
            .chain(self.is_open.then_some((Self::WHOLE, name)))
            .find_map(|(outer, rest)| Some((self.slot(outer)?, rest)))?;
        Some(Term::apply(Operation::Member(rest.into()), [Term::Slot(slot)]))
    }

    /// A row as an object: the whole record if a slot holds it, and otherwise the slots under their names.
    pub fn record(&self, mut row: Row) -> Value {
        if let Some(slot) = self.slot(Self::WHOLE) {
            return std::mem::take(&mut row[slot]);
        }
        let fields = self.names.iter().zip(row.iter_mut());
        Value::Object(fields.map(|(name, value)| (name.into(), std::mem::take(value))).collect())
    }

    /// What turns a row of this layout into one of `wanted`. Fields that it lacks are NULL.
    pub fn converter(&self, wanted: &Self) -> impl Fn(Row) -> Row + Send + Sync + use<> {
        let reader = |name: &String| self.reader(name).filter(|_| name != Self::WHOLE).unwrap_or(Term::NULL);
        let readers: Vec<Term> = wanted.names.iter().map(reader).collect();
        let (layout, record_slot) = (self.clone(), wanted.slot(Self::WHOLE));
        move |row| {
            let read = |reader: &Term| reader.value(&row).unwrap_or_default().into_owned();
            let mut converted: Row = readers.iter().map(read).collect();
            if let Some(slot) = record_slot {
                converted[slot] = layout.record(row);
            }
            converted
        }
    }

    /// Resolves the names in an expression over one record.
    pub(crate) fn resolve(&self, node: &Term) -> Result<Term, ExpressionError> {
        match node {
            Term::Field(name) => self.require(name),
            _ => Err(ExpressionError::new("an aggregate can't stand where one record is looked at").hint(
                "aggregates go in the `select`, `having` or `when` of a window, a `running` stage or a rule, and don't nest",
            )),
        }
    }

    pub(crate) fn require(&self, name: &str) -> Result<Term, ExpressionError> {
        self.reader(name).ok_or_else(|| {
            ExpressionError::new(format!("the stage before gives no field `{name}`"))
                .hint(suggest(name, self.columns().unwrap_or_default()))
                .word(name)
        })
    }
}
