//! A query as a graph of relations. Every column has a name that no other in the query has.

use std::collections::BTreeMap;

use keyweir_behaviours::expression::{ColumnType, Expression, ExpressionError, Operation, SortDirection, Term};
use keyweir_behaviours::query::{JoinKind, OverColumn, Ranking};

use crate::operators::Windowing;

/// A query with more would be slow to check, and would have thousands of groups.
const MAX_RELATIONS: usize = 200;

/// The index of a relation. Those that it reads have lower ones.
pub(super) type RelationId = usize;

#[derive(Clone)]
pub(super) struct Computed {
    pub name: String,
    pub value: Expression,
}

#[derive(Clone, PartialEq)]
pub(super) struct SortColumn {
    pub name: String,
    pub direction: SortDirection,
}

#[derive(Clone)]
pub(super) struct Windows {
    pub time: String,
    pub windowing: Windowing,
    /// A session's.
    pub keys: Vec<String>,
    pub start: String,
    pub end: String,
}

#[derive(Clone, PartialEq)]
pub(super) struct Partitioning {
    pub partition: Vec<String>,
    pub order: Vec<SortColumn>,
}

#[derive(Clone)]
pub(super) enum RelationKind {
    /// Columns from the fields of the table with this index.
    Scan(usize, Vec<Computed>),
    /// Its input's columns, and these.
    Extend(Vec<Computed>),
    /// These alone. Each reader of a shared relation has one, and so has columns of its own.
    Select(Vec<Computed>),
    /// A row for each item of a list.
    Unnest(Computed),
    /// A row for each window that a row is in.
    Windows(Windows),
    /// Its inputs have the same columns.
    Union,
    Group {
        keys: Vec<Computed>,
        aggregates: Vec<Computed>,
    },
    Join {
        kind: JoinKind,
        conditions: Vec<Expression>,
        matches_null: bool,
        may_have_no_key: bool,
    },
    AsOf {
        keeps_unmatched: bool,
        conditions: Vec<Expression>,
    },
    Over(Partitioning, Vec<OverColumn>),
    /// With no `name`, it only sorts.
    Rank {
        by: Partitioning,
        ranking: Ranking,
        name: Option<String>,
        limit: Option<i64>,
    },
}

pub(super) struct Relation {
    pub kind: RelationKind,
    pub inputs: Vec<RelationId>,
    /// What must hold of the rows that it gives.
    pub filters: Vec<Expression>,
}

#[derive(Default)]
pub(super) struct RelationGraph {
    pub relations: Vec<Relation>,
    types: BTreeMap<String, ColumnType>,
}

impl RelationGraph {
    pub fn add(&mut self, kind: RelationKind, inputs: &[RelationId]) -> Result<RelationId, ExpressionError> {
        if self.relations.len() == MAX_RELATIONS {
            return Err(too_large(&format!("{MAX_RELATIONS} tables, joins and other steps")));
        }
        self.relations.push(Relation { kind, inputs: inputs.to_vec(), filters: Vec::new() });
        Ok(self.relations.len() - 1)
    }

    /// A new column, which people know as `label`.
    pub fn column(&mut self, label: &str, column_type: ColumnType) -> String {
        let name = format!("{label}#{}", self.types.len());
        self.types.insert(name.clone(), column_type);
        name
    }

    pub fn computed(&mut self, label: &str, value: Expression) -> Computed {
        Computed { name: self.column(label, self.type_of(value.term())), value }
    }

    pub fn type_of(&self, term: &Term) -> ColumnType {
        ColumnType::of(term, &|name| self.types.get(name).copied().unwrap_or_default())
    }

    /// `term` as it is compared: text that spells a number or a time as that, unless it is known to be text.
    pub fn sort_value(&self, term: Term) -> Term {
        if self.type_of(&term) == ColumnType::Any { Term::call("$sort_value", [term]) } else { term }
    }

    pub fn gives(&self, id: RelationId, column: &str) -> bool {
        let Relation { kind, inputs, .. } = &self.relations[id];
        let has = |columns: &[Computed]| columns.iter().any(|it| it.name == column);
        let is_own = match kind {
            RelationKind::Scan(_, columns) | RelationKind::Select(columns) => return has(columns),
            RelationKind::Group { keys, aggregates } => return has(keys) || has(aggregates),
            RelationKind::Extend(columns) => has(columns),
            RelationKind::Unnest(item) => item.name == column,
            RelationKind::Windows(Windows { start, end, .. }) => start == column || end == column,
            RelationKind::Over(_, added) => added.iter().any(|it| it.name == column),
            RelationKind::Rank { name, .. } => name.as_deref() == Some(column),
            RelationKind::Union | RelationKind::Join { .. } | RelationKind::AsOf { .. } => false,
        };
        is_own || inputs.iter().any(|input| self.gives(*input, column))
    }

    /// Whether an outer join on the way to the relation `id` may leave `column` without a row.
    pub fn may_lack(&self, id: RelationId, column: &str) -> bool {
        let Relation { kind, inputs, .. } = &self.relations[id];
        if let RelationKind::Select(columns) = kind {
            let sources = columns.iter().filter(|it| it.name == column).flat_map(|it| it.value.fields());
            return sources.into_iter().any(|source| self.may_lack(inputs[0], source));
        }
        let is_outer = |side: usize| match kind {
            RelationKind::Join { kind, .. } => kind.keeps_unmatched(1 - side),
            RelationKind::AsOf { keeps_unmatched, .. } => *keeps_unmatched && side == 1,
            _ => false,
        };
        let side = inputs.iter().position(|input| self.gives(*input, column));
        side.is_some_and(|side| is_outer(side) || self.may_lack(inputs[side], column))
    }

    /// Which of two `inputs` has all that `term` reads, if it reads anything.
    pub fn side_of(&self, inputs: &[RelationId], term: &Term) -> Option<usize> {
        let fields = term.fields();
        inputs.iter().position(|input| !fields.is_empty() && fields.iter().all(|field| self.gives(*input, field)))
    }

    /// How often each relation is read on the way to `root`.
    pub fn readers(&self, root: RelationId) -> Vec<usize> {
        let mut readers = vec![0; self.relations.len()];
        readers[root] = 1;
        for id in (0..=root).rev() {
            if readers[id] > 0 {
                self.relations[id].inputs.iter().for_each(|input| readers[*input] += 1);
            }
        }
        readers
    }
}

pub(super) fn too_large(limit: &str) -> ExpressionError {
    ExpressionError::new(format!("the query is too large: the limit is {limit}")).hint("split it into several stages")
}

/// What people know a column as.
pub(super) fn label(column: &str) -> &str {
    column.rsplit_once('#').map_or(column, |(label, _)| label)
}

pub(super) fn field(column: &str) -> Term {
    Term::Field(column.to_owned())
}

pub(super) fn copy(column: &str) -> Expression {
    Expression::new(field(column), label(column))
}

/// The parts that `AND` joins.
pub(super) fn conjuncts(condition: &Expression) -> Vec<Expression> {
    match condition.term() {
        Term::Apply(Operation::And, parts) => {
            parts.iter().flat_map(|part| conjuncts(&Expression::new(part.clone(), condition))).collect()
        }
        _ => vec![condition.clone()],
    }
}

pub(super) fn all_of(conditions: &[Expression]) -> Option<Expression> {
    let mut texts: Vec<_> = conditions.iter().map(ToString::to_string).collect();
    texts.dedup();
    let terms = conditions.iter().map(|condition| condition.term().clone());
    (!texts.is_empty()).then(|| Expression::new(Term::apply(Operation::And, terms), texts.join(" AND ")))
}
