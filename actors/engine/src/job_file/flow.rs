//! What travels along a job file's edges: rows forwards, and the demand for fields backwards.

use std::collections::BTreeMap;

use keyweir_behaviours::expression::Layout;
use keyweir_connectors::RowFormat;
use keyweir_state::Row;

use crate::Stream;

/// The fields that a part of a job, and those after it, read of its input.
#[derive(Clone, Default)]
pub(super) struct Demand {
    /// Each name, and whether it serves as a key, whose spelling must be kept. They are sorted, so that slots don't
    /// depend on the order in which the file names them.
    fields: BTreeMap<String, bool>,
    /// Whether something takes every field, but only those that it knew of when the job started.
    pub fixes_columns: bool,
}

impl Demand {
    pub fn whole_record() -> Self {
        Self::default().with_fields([Layout::WHOLE])
    }

    /// The whole record, for a reader that lists its columns once.
    pub fn every_column() -> Self {
        Self { fixes_columns: true, ..Self::whole_record() }
    }

    pub fn with_fields<'a>(mut self, names: impl IntoIterator<Item = &'a str>) -> Self {
        for name in names {
            self.fields.entry(name.to_owned()).or_default();
        }
        self
    }

    pub fn with_keys<'a>(mut self, names: impl IntoIterator<Item = &'a str>) -> Self {
        self.fields.extend(names.into_iter().map(|name| (name.to_owned(), true)));
        self
    }

    pub fn and(mut self, other: &Self) -> Self {
        self.fixes_columns |= other.fixes_columns;
        self.with_fields(other.fields.keys().map(String::as_str)).with_keys(other.keys())
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().filter(|(_, is_key)| **is_key).map(|(name, _)| name.as_str())
    }

    pub fn layout(&self) -> Layout {
        Layout::open(self.fields.keys())
    }

    /// The format that fills the slots of [`Demand::layout`].
    pub fn format(&self) -> RowFormat {
        self.fields.iter().fold(keyweir_connectors::rows(), |format, (name, is_key)| match (name.as_str(), is_key) {
            (Layout::WHOLE, _) => format.record(),
            (name, true) => format.key(name),
            (name, false) => format.field(name),
        })
    }
}

/// A stream of rows, and what their slots hold.
pub(super) struct Flow {
    pub rows: Stream<Row>,
    pub layout: Layout,
}

impl Flow {
    pub fn branch(&mut self) -> Self {
        Self { rows: self.rows.branch(), layout: self.layout.clone() }
    }

    /// Joins `flows`, of which there is at least one, for a reader that needs `demand` of them.
    pub fn merge(flows: Vec<Self>, demand: &Demand) -> Self {
        let layout = common_layout(&flows, demand).typed_as(flows.iter().map(|flow| &flow.layout));
        let converted = flows.into_iter().map(|flow| match flow.layout == layout {
            true => flow.rows,
            false => flow.rows.map(flow.layout.converter(&layout)),
        });
        Self { rows: converted.reduce(Stream::merge).expect("every stage and sink reads something"), layout }
    }
}

fn common_layout(flows: &[Flow], demand: &Demand) -> Layout {
    if flows.iter().all(|flow| flow.layout == flows[0].layout) {
        return flows[0].layout.clone();
    }
    // Where every input's fields are known, the reader can still be told of one that none of them has.
    let Some(known) = flows.iter().map(|flow| flow.layout.columns()).collect::<Option<Vec<_>>>() else {
        return demand.layout();
    };
    let mut names = Vec::new();
    let whole = demand.fields.contains_key(Layout::WHOLE).then_some(Layout::WHOLE);
    for name in known.into_iter().flatten().chain(whole) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    Layout::new(names)
}
