//! `filter` and `map`.

use std::fmt;

use keyweir_behaviours::expression::{Condition, Expression, Projection, RowLayout, SelectList};
use keyweir_behaviours::query::{OP, TICK};
use serde::{Deserialize, Serialize};

use super::{OperatorDefinition, OperatorKind, StageType};
use crate::settings::{Located, Section};
use crate::{Demand, Schema, SpannedError, TableTime};

pub(super) const FILTER: StageType = StageType {
    name: "filter",
    keys: &["where"],
    read: |section, _| {
        Ok(OperatorKind::Filter(Filter(section.require("where", "\"price > 0\"", Section::expression)?)))
    },
};

/// Keeps the rows of which its `where` is true.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Filter(pub(super) Located<Expression>);

impl Filter {
    /// Its condition over rows of `input`.
    pub fn bind(&self, input: &RowLayout) -> Result<Condition, SpannedError> {
        self.0.blame(Condition::new(&self.0, input))
    }
}

impl OperatorDefinition for Filter {
    fn type_name(&self) -> &str {
        FILTER.name
    }

    fn demand(&self, of_output: &Demand) -> Demand {
        of_output.clone().with_fields(self.0.fields())
    }

    fn output(&self, input: &Schema) -> Result<Schema, SpannedError> {
        self.bind(&input.layout).map(|_| input.clone())
    }

    fn time(&self, input: &TableTime) -> TableTime {
        input.clone()
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "where {}", self.0.value)
    }
}

pub(super) const MAP: StageType = StageType {
    name: "map",
    keys: &["select"],
    read: |section, _| {
        Ok(OperatorKind::Map(Map(section.require(
            "select",
            "\"*, price * quantity AS value\"",
            Section::select_list,
        )?)))
    },
};

/// Makes each row anew, as its `select` says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Map(pub(super) Located<SelectList>);

impl Map {
    /// Has it pass on what each row of a changelog does, and when.
    pub(crate) fn pass_changes_on(&mut self) {
        if !self.0.has_wildcard() {
            self.0.value = std::mem::take(&mut self.0.value).after_copies(&[OP, TICK]);
        }
    }

    /// Its projection of rows of `input`.
    pub fn bind(&self, input: &RowLayout) -> Result<Projection, SpannedError> {
        self.0.blame(Projection::new(&self.0, input))
    }
}

impl OperatorDefinition for Map {
    fn type_name(&self) -> &str {
        MAP.name
    }

    fn demand(&self, of_output: &Demand) -> Demand {
        let select = &self.0;
        let demand = if select.has_wildcard() { Demand::every_column() } else { Demand::default() };
        demand.with_fields(select.fields()).with_keys(of_output.keys().filter_map(|key| select.origin(key)))
    }

    fn output(&self, input: &Schema) -> Result<Schema, SpannedError> {
        let copied = input.types().filter(|_| self.0.has_wildcard());
        let made = self.0.column_types(&|name| input.type_of(name));
        Ok(Schema::new(self.bind(&input.layout)?.layout().clone(), copied.chain(made)))
    }

    fn time(&self, input: &TableTime) -> TableTime {
        let kept = input.columns.keys().filter(|name| self.0.has_wildcard() && self.0.names().all(|own| own != *name));
        let origins = self.0.names().filter_map(|name| Some((name, self.0.origin(name)?)));
        let all = origins.chain(kept.map(|name| (name.as_str(), name.as_str())));
        let columns = all.filter_map(|(name, origin)| Some((name, *input.columns.get(origin)?)));
        TableTime { is_of_source: input.is_of_source, ..input.with_columns(columns) }
    }
}

impl fmt::Display for Map {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "select {}", self.0.value)
    }
}
