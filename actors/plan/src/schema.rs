//! What travels along a plan's edges: rows forwards, and the demand for fields backwards.

use std::collections::BTreeMap;
use std::time::Duration;

use keyweir_behaviours::expression::{ColumnType, RowLayout};
use keyweir_behaviours::query::{OP, TICK};
use serde::{Deserialize, Serialize};

/// The fields that an operator, and those after it, read of its input.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    /// Each name, and whether it serves as a key, whose spelling must be kept. They are sorted, so that slots don't
    /// depend on the order in which the file names them.
    pub fields: BTreeMap<String, bool>,
    /// Whether something takes every field, but only those that it knew of when the job started.
    #[serde(skip)]
    pub(crate) fixes_columns: bool,
}

impl Demand {
    pub(crate) fn whole_record() -> Self {
        Self::default().with_fields([RowLayout::WHOLE])
    }

    /// The whole record, for a reader that lists its columns once.
    pub(crate) fn every_column() -> Self {
        Self { fixes_columns: true, ..Self::whole_record() }
    }

    pub(crate) fn with_fields<'a>(mut self, names: impl IntoIterator<Item = &'a str>) -> Self {
        for name in names {
            self.fields.entry(name.to_owned()).or_default();
        }
        self
    }

    pub(crate) fn with_keys<'a>(mut self, names: impl IntoIterator<Item = &'a str>) -> Self {
        self.fields.extend(names.into_iter().map(|name| (name.to_owned(), true)));
        self
    }

    pub(crate) fn and(mut self, other: &Self) -> Self {
        self.fixes_columns |= other.fixes_columns;
        self.with_fields(other.fields.keys().map(String::as_str)).with_keys(other.keys())
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().filter(|(_, is_key)| **is_key).map(|(name, _)| name.as_str())
    }

    /// A slot for each field.
    pub fn layout(&self) -> RowLayout {
        RowLayout::open(self.fields.keys())
    }
}

/// The rows of an edge: which field each slot holds, and the types that are known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    /// The slots.
    pub layout: RowLayout,
    /// A field that isn't here may have any type.
    types: BTreeMap<String, ColumnType>,
    /// How its rows stand in time.
    pub time: TableTime,
}

/// By how many nanoseconds a column's time is ahead of its row's event time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ahead {
    pub least: i64,
    pub most: i64,
}

impl Ahead {
    pub fn moved(self, nanos: i64) -> Self {
        Self { least: self.least.saturating_add(nanos), most: self.most.saturating_add(nanos) }
    }

    pub fn or(self, other: Self) -> Self {
        Self { least: self.least.min(other.least), most: self.most.max(other.most) }
    }

    pub fn width(self) -> i64 {
        self.most.saturating_sub(self.least)
    }
}

/// What a query must know of the rows of a source or a stage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableTime {
    /// The columns that are usable as event time.
    pub(crate) columns: BTreeMap<String, Ahead>,
    /// If the rows are the changes of an updating answer, when those are written.
    pub changes: Option<Emit>,
    /// Whether a source with event time lies behind them.
    pub(crate) is_timed: bool,
    pub(crate) is_endless: bool,
    /// Whether the rows have the times of a source's records, so that none is later than the input's last.
    pub(crate) is_of_source: bool,
}

/// Which versions of an updating answer are written.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Emit {
    /// The last.
    End,
    /// Changes, as they are committed.
    Now,
    /// The net change at each multiple of this much event time.
    Every(Duration),
}

impl TableTime {
    /// The columns that come before a changelog's own.
    pub(crate) const CHANGE_COLUMNS: [(&str, ColumnType); 2] = [(OP, ColumnType::Text), (TICK, ColumnType::Time)];

    /// Whether the rows are whole before the first event.
    pub(crate) fn is_reference(&self) -> bool {
        !self.is_timed && !self.is_endless
    }

    /// That of a stage's results, with these time columns if the rows have event time.
    pub(crate) fn with_columns<'a>(&self, columns: impl IntoIterator<Item = (&'a str, Ahead)>) -> Self {
        let columns = columns.into_iter().filter(|_| self.is_timed).map(|(name, ahead)| (name.to_owned(), ahead));
        Self { columns: columns.collect(), is_of_source: false, ..self.clone() }
    }

    fn or(self, other: &Self) -> Self {
        let either = |(name, ahead): (String, Ahead)| other.columns.get(&name).map(|other| (name, ahead.or(*other)));
        Self {
            columns: self.columns.into_iter().filter_map(either).collect(),
            changes: if other.changes == Some(Emit::Now) { other.changes } else { self.changes.or(other.changes) },
            is_timed: self.is_timed || other.is_timed,
            is_endless: self.is_endless || other.is_endless,
            is_of_source: self.is_of_source && other.is_of_source,
        }
    }
}

impl Schema {
    /// The rows of `layout`. Where `types` has a name twice, the later one counts.
    pub(crate) fn new<'a>(layout: RowLayout, types: impl IntoIterator<Item = (&'a str, ColumnType)>) -> Self {
        let mut types: BTreeMap<_, _> = types.into_iter().map(|(name, it)| (name.to_owned(), it)).collect();
        types.iter_mut().for_each(|(name, it)| *it = layout.time_column(name).unwrap_or(*it));
        types.retain(|_, it| *it != ColumnType::Any);
        let texts = types.iter().filter(|(_, it)| **it == ColumnType::Text).map(|(name, _)| name.clone());
        Self { layout: layout.with_texts(texts), types, time: TableTime::default() }
    }

    /// The type of the field `name`.
    pub fn type_of(&self, name: &str) -> ColumnType {
        self.types.get(name).copied().unwrap_or_default()
    }

    /// The fields whose types are known.
    pub fn types(&self) -> impl Iterator<Item = (&str, ColumnType)> {
        self.types.iter().map(|(name, it)| (name.as_str(), *it))
    }

    /// The rows of several `inputs`, of which there is at least one, for a reader that needs `demand` of them.
    pub(crate) fn merged(inputs: &[&Self], demand: &Demand) -> Self {
        let layout = common_layout(inputs, demand).typed_as(inputs.iter().map(|input| &input.layout));
        // An input that surely lacks a field gives NULL, which is of every type.
        let may_have = |input: &Self, name| input.layout.columns().is_none_or(|columns| columns.contains(&name));
        let common =
            |name| ColumnType::common(inputs.iter().filter(|it| may_have(it, name)).map(|it| it.type_of(name)));
        let time = inputs[1..].iter().fold(inputs[0].time.clone(), |time, input| time.or(&input.time));
        Self {
            time,
            ..Self::new(layout, inputs.iter().flat_map(|input| input.types()).map(|(name, _)| (name, common(name))))
        }
    }
}

fn common_layout(inputs: &[&Schema], demand: &Demand) -> RowLayout {
    if inputs.iter().all(|input| input.layout == inputs[0].layout) {
        return inputs[0].layout.clone();
    }
    // Where every input's fields are known, the reader can still be told of one that none of them has.
    let Some(known) = inputs.iter().map(|input| input.layout.columns()).collect::<Option<Vec<_>>>() else {
        return demand.layout();
    };
    let mut names = Vec::new();
    let whole = demand.fields.contains_key(RowLayout::WHOLE).then_some(RowLayout::WHOLE);
    for name in known.into_iter().flatten().chain(whole) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    RowLayout::new(names)
}
