//! The vertices of a plan. To add a type of stage, write its file, and list it in [`OperatorKind`] and [`STAGES`].

mod aggregate;
mod distinct;
mod key;
mod query;
mod rules;
mod sink;
mod source;
mod stateless;
pub(crate) mod succession;

use std::fmt::{self, Display};

use keyweir_behaviours::Delivery;
use keyweir_behaviours::expression::RowLayout;
use keyweir_behaviours::query::{Flush, Schedule};
use serde::{Deserialize, Serialize};

pub use aggregate::{AggregateOperator, Alignment, Windowing};
pub use distinct::DistinctOperator;
pub use key::KeyColumns;
pub use query::{EarlierAnswer, PLACE, QueryOperator, RecordTable, STAMP, Step, StepKind, tables_with_times};
pub use rules::{RuleSet, RulesOperator};
pub use sink::{SinkOperator, TableSink, Upserts, writes_unix_ms};
pub use source::{SourceFacts, SourceOperator, Timing};
pub use stateless::{Filter, Map};

use crate::schema::Emit;
use crate::settings::{Located, Section, SettingsTable};
use crate::{Demand, Schema, SpannedError, SpannedErrors, TableTime};

/// The types of `[[stage]]`.
pub(crate) const STAGES: &[StageType] = &[
    stateless::FILTER,
    stateless::MAP,
    aggregate::TUMBLING,
    aggregate::SLIDING,
    aggregate::SESSION,
    aggregate::RUNNING,
    distinct::TYPE,
    rules::TYPE,
    query::TYPE,
];

/// One `type` of stage.
pub(crate) struct StageType {
    pub name: &'static str,
    /// Its keys, beyond `type`, `name` and `from`.
    pub keys: &'static [&'static str],
    pub read: fn(&Section<'_>, JobFacts) -> Result<OperatorKind, SpannedErrors>,
}

/// What a stage must know of the job around it.
#[derive(Clone, Copy, Default)]
pub(crate) struct JobFacts {
    pub has_endless_input: bool,
    /// Whether the job runs on a node, where it may be updated.
    pub is_changeable: bool,
}

/// A source, a stage or a sink.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    /// Records come from it.
    Source,
    /// Records pass through it.
    Stage,
    /// Records end in it.
    Sink,
}

impl Role {
    /// Its header in a job file.
    pub fn word(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Stage => "stage",
            Self::Sink => "sink",
        }
    }
}

/// Names an operator for the life of its job, wherever it stands in its file.
///
/// It is the role and the name, as in `stage/minute`. One with no name goes by its type, and its turn among the nameless
/// of that type, as in `source/kafka/1`. No name has a slash.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OperatorId(pub(crate) String);

impl OperatorId {
    /// The id of an operator that follows those with the ids `taken`.
    pub(crate) fn new(role: Role, name: Option<&str>, type_name: &str, taken: &[&Self]) -> Self {
        let role = role.word();
        let Some(name) = name else {
            let stem = format!("{role}/{type_name}/");
            return Self(format!("{stem}{}", 1 + taken.iter().filter(|id| id.0.starts_with(&stem)).count()));
        };
        Self(format!("{role}/{name}"))
    }
}

impl Display for OperatorId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// One vertex of a plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operator {
    /// Its id.
    pub id: OperatorId,
    /// Its name, or else its role and number, as in "sink 2".
    pub name: String,
    /// What messages call it: "stage `minute`", or "stage 2" if it has no name.
    pub label: String,
    /// Its role.
    pub role: Role,
    /// What it does. Its span is that of its header.
    pub kind: Located<OperatorKind>,
    /// What it reads. They come before it.
    pub inputs: Vec<OperatorId>,
    /// The rows that it takes, to which each input's are converted.
    pub input: RowLayout,
    /// The rows that it gives, or writes.
    pub output: Schema,
    /// The name of the [`Stage`](crate::Stage) that holds its state. It has none if it is fused into its inputs.
    pub stage: Option<String>,
}

impl Operator {
    /// Whether the stage with this name holds any of its state.
    pub fn has_stage(&self, name: &str) -> bool {
        let steps = if let OperatorKind::Query(query) = &*self.kind { &query.steps[..] } else { &[] };
        steps.iter().map(|step| &step.stage).chain([&self.stage]).any(|stage| stage.as_deref() == Some(name))
            || self.upserts().is_some_and(|upserts| upserts.stage == name)
            || self.rows_stage().is_some_and(|stage| stage == name)
    }

    /// The stage that keeps the table's rows, if it is a source of changes.
    pub fn rows_stage(&self) -> Option<String> {
        let has_changes = matches!(&*self.kind, OperatorKind::Source(source) if source.has_changes);
        self.stage.as_ref().filter(|_| has_changes).map(|own| format!("{own}/rows"))
    }

    /// How it takes an updating answer, if it is a sink that has one row for each key.
    pub fn upserts(&self) -> Option<Upserts<'_>> {
        let (key, expire) = match &*self.kind {
            OperatorKind::Sink(sink) => (sink.row_key.as_ref()?, None),
            OperatorKind::Table(table) => (&table.key, table.expire),
            _ => return None,
        };
        let (flush, delivery) = match self.output.time.changes? {
            Emit::Now => (Flush::EachBatch, Delivery::Arrival),
            Emit::Every(_) | Emit::End => (Flush::EachInstant, Delivery::EventTime),
        };
        let schedule = Schedule { flush, delivery, is_never_late: true, expire };
        Some(Upserts { key, stage: format!("{}/upserts", self.stage.as_ref()?), schedule })
    }
}

/// What an operator does.
// Plans store this by its order, so new kinds go last.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each holds a type of its own name")]
pub enum OperatorKind {
    /// It is a program's own code, and is known only by its [`Stage`](crate::Stage).
    Opaque,
    Source(SourceOperator),
    Sink(SinkOperator),
    Table(TableSink),
    Filter(Filter),
    Map(Map),
    Aggregate(AggregateOperator),
    Distinct(DistinctOperator),
    Rules(RulesOperator),
    Query(QueryOperator),
}

impl OperatorKind {
    pub(crate) fn logic(&self) -> Option<&dyn OperatorDefinition> {
        Some(match self {
            Self::Opaque => return None,
            Self::Source(it) => it,
            Self::Sink(it) => it,
            Self::Table(it) => it,
            Self::Filter(it) => it,
            Self::Map(it) => it,
            Self::Aggregate(it) => it,
            Self::Distinct(it) => it,
            Self::Rules(it) => it,
            Self::Query(it) => it,
        })
    }

    /// Its `type` in a job file.
    pub fn type_name(&self) -> &str {
        self.logic().map_or("program", OperatorDefinition::type_name)
    }

    /// Its connector, if it is a job file's source or sink.
    pub fn connector(&self) -> Option<&Connector> {
        match self {
            Self::Source(SourceOperator { connector, .. }) | Self::Sink(SinkOperator { connector, .. }) => {
                Some(connector)
            }
            _ => None,
        }
    }
}

/// Its settings, in one spelling whatever the file's spacing and comments.
impl Display for OperatorKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.logic().map_or(Ok(()), |logic| logic.fmt(formatter))
    }
}

/// What the plan asks of every kind of operator.
pub(crate) trait OperatorDefinition: Display {
    fn type_name(&self) -> &str;

    /// What it needs of its input, given what those after it need of its output.
    fn demand(&self, of_output: &Demand) -> Demand;

    /// Checks it against its input, and gives the rows that it makes.
    fn output(&self, input: &Schema) -> Result<Schema, SpannedError>;

    /// How its rows stand in time, given how its input's do.
    fn time(&self, input: &TableTime) -> TableTime {
        input.with_columns([])
    }

    /// What it keeps.
    fn state(&self) -> Vec<StatePart> {
        Vec::new()
    }
}

/// One thing that an operator keeps, such as a sum for each key and window.
pub(crate) struct StatePart {
    /// A hash of what it means. No name of a column, and no position, is in that.
    pub id: u64,
    pub meaning: String,
}

impl StatePart {
    fn new(identity: &impl Serialize, meaning: String) -> Self {
        Self { id: crate::meaning::hash(identity), meaning }
    }
}

/// Where a source reads or a sink writes. Its settings are its own affair, and are read where the job runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Connector {
    /// Its `type`.
    pub type_name: String,
    /// The keys of its table, but for those that the plan has read.
    pub settings: SettingsTable,
}

fn require_name(section: &Section<'_>) -> Result<(), SpannedError> {
    section.require("name", "\"totals\", since its state is stored under its name", Section::name).map(drop)
}

fn is_in_arrival_order(section: &Section<'_>) -> Result<bool, SpannedError> {
    Ok(section.choice("order", &["time", "arrival"])? == Some("arrival"))
}

/// ", `word` `value`" if there is a value, for a description.
fn clause(word: &str, value: Option<impl Display>) -> String {
    value.map(|value| format!(", {word} {value}")).unwrap_or_default()
}

/// Whether the engine gives this name to a source or a sink, so that no stage or table can be stored under it.
pub(crate) fn is_engines_name(name: &str) -> bool {
    let number = name.strip_prefix("source ").or(name.strip_prefix("sink "));
    name == "rejects" || number.is_some_and(|number| number.parse::<u32>().is_ok())
}
