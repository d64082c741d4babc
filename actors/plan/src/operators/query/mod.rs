//! The `sql` stage, and window stages that have `emit`.
//!
//! A query is bound to a graph of relations (`binder`, `relation`). Filters are pushed down (`push_down`), and what each
//! relation's rows say of event time decides which are final (`finality`). Then it is laid out as steps (`lowering`).

mod binder;
mod finality;
mod lowering;
mod origins;
mod push_down;
mod relation;
mod standalone;
mod steps;
mod succession;
mod ties;
mod time_bounds;

use std::fmt;
use std::time::Duration;

use keyweir_behaviours::expression::{ExpressionError, parse_query};
use keyweir_state::Span;
use serde::{Deserialize, Serialize};

pub use standalone::{RecordTable, tables_with_times};
pub use steps::{EarlierAnswer, PLACE, STAMP, Step, StepKind};

use self::binder::Binder;
use super::{AggregateOperator, OperatorDefinition, OperatorKind, StageType, StatePart, clause, require_name};
use crate::schema::{Emit, TableTime};
use crate::settings::{Located, Section};
use crate::{Demand, Schema, SpannedError, SpannedErrors};

pub(super) const TYPE: StageType =
    StageType { name: "sql", keys: &["query", "emit", "expire"], read: |section, _| read(section) };

impl Emit {
    pub(crate) fn read(section: &Section<'_>) -> Result<Option<Located<Self>>, SpannedError> {
        let Some(text) = section.text("emit")? else { return Ok(None) };
        Ok(Some(text.with(match (text.as_str(), text.parse::<Span>()) {
            ("end", _) => Self::End,
            ("now", _) => Self::Now,
            (_, Ok(span)) if span.is_positive() && !span.is_months() => Self::Every(span.to_duration()),
            _ => {
                return Err(text
                    .flaw("this is no `emit`")
                    .hint("write \"end\", \"now\" or a fixed length such as \"10s\""));
            }
        })))
    }
}

impl fmt::Display for Emit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::End => formatter.write_str("end"),
            Self::Now => formatter.write_str("now"),
            Self::Every(tick) => Span::from(*tick).fmt(formatter),
        }
    }
}

/// A query as it was written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum QuerySource {
    Text(Located<String>),
    Windows(Box<AggregateOperator>),
}

/// A query, and the steps that answer it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueryOperator {
    source: QuerySource,
    /// The names of its inputs, in their order.
    tables: Vec<String>,
    emit: Option<Located<Emit>>,
    expire: Option<Duration>,
    /// Each comes after those that it reads, and the last gives the answer.
    pub steps: Vec<Step>,
    /// What it reads of each table.
    demands: Vec<Demand>,
    pub(crate) output: Schema,
    /// How it takes back the answer that it had before its last edit, if that differs.
    pub earlier: Option<Box<EarlierAnswer>>,
    /// Each list of columns that its changes have had before. A row is deleted with those that it was inserted with.
    pub earlier_columns: Vec<Vec<String>>,
    /// Whether some rows lack fields that others have.
    is_ragged: bool,
}

fn read(section: &Section<'_>) -> Result<OperatorKind, SpannedErrors> {
    require_name(section)?;
    if section.has("from") {
        return Err(section.flaw_at("from", "a query names its own inputs").hint("leave `from` out").into());
    }
    let text = section.require("query", "\"SELECT * FROM trades\"", Section::text)?;
    let tables = binder::tables_of(&*blame(&text, parse_query(&text))?);
    let expire = section.positive_span("expire")?.map(|expire| expire.to_duration());
    Ok(OperatorKind::Query(QueryOperator::new(QuerySource::Text(text), tables, Emit::read(section)?, expire)))
}

fn blame<T>(text: &Located<String>, outcome: Result<T, ExpressionError>) -> Result<T, SpannedError> {
    text.blame(outcome.map_err(|error| ExpressionError { expression: text.value.clone(), ..error }))
}

impl QueryOperator {
    fn new(source: QuerySource, tables: Vec<String>, emit: Option<Located<Emit>>, expire: Option<Duration>) -> Self {
        Self {
            source,
            tables,
            emit,
            expire,
            steps: Vec::new(),
            demands: Vec::new(),
            output: Schema::default(),
            earlier: None,
            earlier_columns: Vec::new(),
            is_ragged: false,
        }
    }

    /// A window stage that shows its open windows.
    pub(super) fn of_windows(windows: AggregateOperator, emit: Located<Emit>) -> Self {
        Self::new(QuerySource::Windows(Box::new(windows)), Vec::new(), Some(emit), None)
    }

    /// Whether all its inputs are one table, as any other stage's are.
    pub fn merges_inputs(&self) -> bool {
        matches!(self.source, QuerySource::Windows(_))
    }

    /// What it reads, as a `from` would name it.
    pub(crate) fn from(&self) -> Option<Located<Vec<Located<String>>>> {
        let QuerySource::Text(text) = &self.source else { return None };
        Some(text.with(self.tables.iter().map(|name| text.with(name.clone())).collect()))
    }

    /// Works out its steps. `tables` must have every field that their records can have. Its last stage gets `name`.
    pub(crate) fn plan(&mut self, name: &str, tables: &[&Schema]) -> Result<(), SpannedError> {
        let mut binder = Binder::new(&self.tables, tables);
        let (answer, text) = match &mut self.source {
            QuerySource::Text(text) => {
                let query = blame(text, parse_query(text))?;
                let is_sorted = self.emit.as_ref().is_none_or(|emit| emit.value == Emit::End);
                let (answer, written) = (blame(text, binder.answer(&query, is_sorted))?, text.clone());
                text.value = query.to_string().replace("GLOBAL ", "ASOF ");
                (answer, written)
            }
            QuerySource::Windows(windows) => {
                windows.output(tables[0])?;
                let text = windows.select.with(windows.select.to_string());
                (blame(&text, binder.windows(windows))?, text)
            }
        };
        let mut graph = binder.into_graph();
        push_down::push_down(&mut graph, answer.relation);
        let shape = blame(&text, finality::shape(&graph, answer.relation, tables))?;
        let is_endless = tables.iter().any(|table| table.time.is_endless);
        let emit = shape.emit(self.emit.as_deref().copied(), is_endless).map_err(|(problem, hint)| {
            self.emit.as_ref().map_or_else(|| text.flaw(problem), |emit| emit.flaw(problem)).hint(hint)
        })?;
        ties::break_ties(&mut graph, &shape.facts, tables);
        let lowered = lowering::lower(&graph, &answer, tables, shape.opened(&graph, emit), emit, self.expire);
        lowering::Lowered { steps: self.steps, demands: self.demands, output: self.output } = blame(&text, lowered)?;
        steps::name_stages(&mut self.steps, name);
        self.is_ragged = answer.is_ragged;
        Ok(())
    }

    /// Refuses an answer whose rows would not fit the columns that a reader with this demand takes from the first.
    pub(crate) fn check_columns(&self, of_output: &Demand) -> Result<(), SpannedError> {
        match &self.source {
            QuerySource::Text(text) if self.is_ragged && of_output.fixes_columns => {
                blame(text, Err(binder::is_ragged("in CSV, whose columns are fixed")))
            }
            _ => Ok(()),
        }
    }

    /// What it reads of the table with this index.
    pub(crate) fn demand_of(&self, table: usize) -> Demand {
        self.demands.get(if self.merges_inputs() { 0 } else { table }).cloned().unwrap_or_default()
    }
}

impl OperatorDefinition for QueryOperator {
    fn type_name(&self) -> &str {
        match &self.source {
            QuerySource::Text(_) => TYPE.name,
            QuerySource::Windows(windows) => windows.type_name(),
        }
    }

    fn demand(&self, _: &Demand) -> Demand {
        self.demands.iter().fold(Demand::default(), Demand::and)
    }

    fn output(&self, _: &Schema) -> Result<Schema, SpannedError> {
        Ok(self.output.clone())
    }

    fn time(&self, _: &TableTime) -> TableTime {
        self.output.time.clone()
    }

    fn state(&self) -> Vec<StatePart> {
        let keeping = self.steps.iter().filter(|step| step.stage.is_some());
        keeping.map(|step| StatePart::new(&(&step.stage, &step.kind), step.keeps.clone())).collect()
    }
}

impl fmt::Display for QueryOperator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            QuerySource::Text(text) => formatter.write_str(text)?,
            QuerySource::Windows(windows) => windows.fmt(formatter)?,
        }
        write!(formatter, "{}{}", clause("emit", self.emit.as_deref()), clause("expire", self.expire.map(Span::from)))
    }
}
