//! Queries that stand in no job file: a program's, and those over files that are named by their paths.

use std::collections::BTreeMap;
use std::time::Duration;

use keyweir_behaviours::expression::{Comparison, Operation, RowLayout, Term, parse_query};

use super::binder::{Binder, tables_of};
use super::relation::{Computed, RelationGraph, RelationKind};
use super::{QueryOperator, QuerySource, blame, push_down};
use crate::schema::{Emit, TableTime};
use crate::settings::Located;
use crate::{JobFileError, Schema, SpannedError, SpannedErrors};

/// A table of whole records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RecordTable {
    /// What the query calls it.
    pub name: String,
    /// The field that has each record's event time.
    pub time: Option<String>,
    /// Whether its records have event time, in a field or not.
    pub is_timed: bool,
    /// Whether it may go on for ever.
    pub is_endless: bool,
    /// Whether they are the changes of a table, each with its `_op`.
    pub has_changes: bool,
}

impl RecordTable {
    fn schema(&self) -> Schema {
        let mut schema = Schema::new(RowLayout::open([RowLayout::WHOLE]), []);
        let time = TableTime {
            is_timed: self.is_timed,
            is_endless: self.is_endless,
            changes: self.has_changes.then_some(Emit::Now),
            ..TableTime::default()
        };
        schema.time = time.with_columns(self.time.as_deref().map(|name| (name, Default::default())));
        schema
    }
}

/// What `read` makes of a query and the names of its tables, or its mistake with a caret.
fn read<T>(
    query: &str,
    read: impl FnOnce(Located<String>, Vec<String>) -> Result<T, SpannedError>,
) -> Result<T, JobFileError> {
    let text = Located { value: query.to_owned(), span: 0..query.len() };
    let names = blame(&text, parse_query(query)).map(|parsed| tables_of(&parsed));
    names.and_then(|names| read(text, names)).map_err(|error| SpannedErrors::from(error).locate("the query", query))
}

impl QueryOperator {
    /// Plans a program's query, whose last stage gets `name`. It also gives the index of each table that it reads.
    pub fn of_program(
        name: &str,
        query: &str,
        (emit, expire): (Option<Emit>, Option<Duration>),
        tables: &[RecordTable],
    ) -> Result<(Self, Vec<usize>), JobFileError> {
        read(query, |text, names| {
            let find = |name: &String| {
                let missing = || text.flaw(format_args!("there is no table `{name}`")).hint("give it with `table`");
                tables.iter().position(|table| table.name == *name).ok_or_else(missing)
            };
            let indexes = names.iter().map(find).collect::<Result<Vec<_>, _>>()?;
            let schemas: Vec<_> = indexes.iter().map(|index| tables[*index].schema()).collect();
            let emit = emit.map(|emit| text.with(emit));
            let mut operator = Self::new(QuerySource::Text(text), names, emit, expire);
            operator.plan(name, &schemas.iter().collect::<Vec<_>>())?;
            Ok((operator, indexes))
        })
    }

    /// The layout of its answer.
    pub fn layout(&self) -> &RowLayout {
        &self.output.layout
    }
}

/// The tables that `query` reads, each with the field that the query uses as its time, if there is one.
/// `OVER` and as-of joins may as well go by a price or a counter. Unless the query `is_streamed`, and so needs a time, only
/// its name tells that such a column is one.
pub fn tables_with_times(query: &str, is_streamed: bool) -> Result<Vec<(String, Option<String>)>, JobFileError> {
    read(query, |text, names| {
        let schema = RecordTable::default().schema();
        let schemas = vec![&schema; names.len()];
        let (mut binder, parsed) = (Binder::new(&names, &schemas), blame(&text, parse_query(&text))?);
        let answer = blame(&text, binder.answer(&parsed, true))?;
        let mut graph = binder.into_graph();
        push_down::push_down(&mut graph, answer.relation);
        let mut times = BTreeMap::new();
        used_as_time(&graph, is_streamed).into_iter().for_each(|column| trace(&graph, column, &mut times));
        Ok(names.into_iter().enumerate().map(|(table, name)| (name, times.remove(&table))).collect())
    })
}

fn has_interval(term: &Term) -> bool {
    let mut has_interval = false;
    term.walk(&mut |part| has_interval |= matches!(part, Term::Interval(_)));
    has_interval || term.calls("$bucket")
}

fn is_named_as_time(column: &str) -> bool {
    let name = super::relation::label(column).to_lowercase();
    name.contains("time") || name.split(['_', '.']).any(|word| ["t", "ts", "at", "date", "day"].contains(&word))
}

/// The columns that windows, joins and frames go by, in the order of the query.
fn used_as_time(graph: &RelationGraph, is_streamed: bool) -> Vec<&str> {
    fn fields<'a>(terms: impl Iterator<Item = &'a Term>, is_used: fn(&Term) -> bool) -> Vec<&'a str> {
        terms.filter(|term| is_used(term)).flat_map(Term::fields).collect()
    }
    let is_inequality = |term: &Term| !matches!(term, Term::Apply(Operation::Compare(Comparison::Equal), _));
    let columns = graph.relations.iter().flat_map(|relation| match &relation.kind {
        RelationKind::Windows(windows) => vec![windows.time.as_str()],
        RelationKind::AsOf { conditions, .. } => {
            let times = fields(conditions.iter().map(|it| it.term()), is_inequality);
            if is_streamed || times.iter().any(|it| is_named_as_time(it)) { times } else { Vec::new() }
        }
        RelationKind::Join { conditions, .. } => fields(conditions.iter().map(|it| it.term()), has_interval),
        RelationKind::Group { keys, .. } => fields(keys.iter().map(|it| it.value.term()), has_interval),
        RelationKind::Over(by, added) => {
            let has_range = added.iter().any(|it| it.frame.is_range && it.frame.start.is_some_and(|at| at != 0));
            let first = by.order.first().map(|column| column.name.as_str());
            first.filter(|name| is_streamed || has_range || is_named_as_time(name)).into_iter().collect()
        }
        _ => Vec::new(),
    });
    columns.collect()
}

/// Notes the fields that `column` is a copy of, or a shifted copy, in tables that have no time yet.
fn trace(graph: &RelationGraph, column: &str, times: &mut BTreeMap<usize, String>) {
    for relation in &graph.relations {
        let (table, columns): (_, &[Computed]) = match &relation.kind {
            RelationKind::Scan(table, columns) => (Some(*table), columns),
            RelationKind::Select(columns) | RelationKind::Extend(columns) => (None, columns),
            _ => continue,
        };
        for term in columns.iter().filter(|it| it.name == column).map(|it| it.value.term()) {
            match (table, &term.fields()[..]) {
                (Some(table), [field]) => _ = times.entry(table).or_insert_with(|| (*field).to_owned()),
                (None, [field]) if matches!(term, Term::Field(_)) || has_interval(term) => trace(graph, field, times),
                _ => {}
            }
        }
    }
}
