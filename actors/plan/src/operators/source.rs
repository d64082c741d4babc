//! A job file's source.

use std::collections::BTreeMap;
use std::fmt;

use keyweir_behaviours::expression::{Casts, ColumnType};
use keyweir_state::Span;
use serde::{Deserialize, Serialize};

use super::{Connector, OperatorDefinition};
use crate::schema::Emit;
use crate::settings::Section;
use crate::{Demand, Schema, SpannedError, TableTime};

/// Reads rows from a connector.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceOperator {
    /// Where, and in what format.
    pub connector: Connector,
    /// How its time moves.
    pub timing: Timing,
    /// The fields that are read of each record, in the order of their slots.
    pub fields: Demand,
    /// Its `types`.
    pub types: BTreeMap<String, ColumnType>,
    time_field: Option<String>,
    is_endless: bool,
    /// Whether its records are the changes of a table, whose rows it keeps in a stage of their own.
    pub has_changes: bool,
}

/// What the plan must know of a source.
#[derive(Clone, Copy)]
pub struct SourceFacts {
    /// Whether it may go on for ever.
    pub is_endless: bool,
    /// Whether its records are the changes of a table.
    pub has_changes: bool,
}

/// How a source's time moves. What is absent has its default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    /// Whether its records have a time of their own. Otherwise they are stamped as they arrive.
    pub is_timed: bool,
    /// How far out of order they may be. With none, nothing is late.
    pub lag: Option<Span>,
    /// How far ahead of the clock they may be.
    pub max_ahead: Option<Span>,
    /// The silence after which a split is idle.
    pub idle: Option<Span>,
    /// Whether time follows the clock while every split is idle.
    pub advances_when_idle: bool,
}

impl Timing {
    /// Whether the two reject the same records. Idleness only decides when results come.
    pub(crate) fn judges_as(&self, other: &Self) -> bool {
        self.is_timed == other.is_timed
            && (!self.is_timed || (self.lag, self.max_ahead) == (other.lag, other.max_ahead))
    }
}

impl fmt::Display for Timing {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.lag {
            _ if !self.is_timed => return formatter.write_str("by arrival"),
            Some(lag) => write!(formatter, "lag {lag}")?,
            None => formatter.write_str("no lag")?,
        }
        self.max_ahead.map_or(Ok(()), |limit| write!(formatter, ", at most {limit} ahead"))
    }
}

impl SourceOperator {
    /// The keys that the plan reads. The rest are the connector's.
    pub(crate) const KEYS: &[&str] = &["type", "name", "types", "lag", "idle", "when_idle", "max_ahead"];

    pub(crate) fn read(section: &Section<'_>, connector: Connector, facts: SourceFacts) -> Result<Self, SpannedError> {
        let SourceFacts { is_endless, has_changes } = facts;
        if has_changes && section.has("time") {
            return Err(section
                .flaw_at("time", "a table's changes count in the order in which they come")
                .hint("leave `time` out"));
        }
        let timing = Timing {
            is_timed: section.has("time"),
            lag: section.span("lag")?.map(|lag| lag.value),
            idle: section.positive_span("idle")?.map(|idle| idle.value),
            advances_when_idle: section.choice("when_idle", &["wait", "advance"])? == Some("advance"),
            max_ahead: section.span("max_ahead")?.map(|limit| limit.value),
        };
        if is_endless && timing.is_timed && timing.lag.is_none() {
            return Err(SpannedError::new(&section.span, "an endless source that has a `time` must state its `lag`")
                .hint("say how far out of order records may be, as in lag = \"5s\""));
        }
        let mut types = BTreeMap::new();
        if let Some(stated) = section.table("types", "{ zip = \"text\" }")? {
            for (field, name) in stated.dotted_settings()? {
                types.insert(field, Casts::stated(&name).map_err(|hint| name.flaw("this is not a type").hint(hint))?);
            }
        }
        Ok(Self {
            connector,
            timing,
            fields: Demand::default(),
            types,
            time_field: section.text("time")?.map(|it| it.value),
            is_endless,
            has_changes,
        })
    }

    /// What gives its rows their stated types, if it has any.
    pub fn casts(&self) -> Option<Casts> {
        (!self.types.is_empty()).then(|| Casts::new(&self.types, &self.fields.layout()))
    }
}

impl OperatorDefinition for SourceOperator {
    fn type_name(&self) -> &str {
        &self.connector.type_name
    }

    /// Text is read as a key is, with its spelling.
    fn demand(&self, of_output: &Demand) -> Demand {
        let texts = self.types.iter().filter(|(_, it)| **it == ColumnType::Text).map(|(name, _)| name.as_str());
        let demand = Demand { fixes_columns: false, ..of_output.clone() };
        demand.with_fields(self.types.keys().map(String::as_str)).with_keys(texts)
    }

    fn output(&self, _: &Schema) -> Result<Schema, SpannedError> {
        let layout = self.casts().map_or_else(|| self.fields.layout(), |casts| casts.layout().clone());
        Ok(Schema::new(layout, self.types.iter().map(|(name, it)| (name.as_str(), *it))))
    }

    fn time(&self, _: &TableTime) -> TableTime {
        let time = TableTime {
            is_timed: self.timing.is_timed,
            is_endless: self.is_endless,
            changes: self.has_changes.then_some(Emit::Now),
            ..TableTime::default()
        };
        let columns = self.time_field.as_deref().map(|name| (super::key::unquoted(name), Default::default()));
        TableTime { is_of_source: true, ..time.with_columns(columns) }
    }
}

impl fmt::Display for SourceOperator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.timing.fmt(formatter)?;
        self.types.iter().try_for_each(|(name, it)| write!(formatter, ", `{name}` as {it}"))
    }
}
