//! Binds a query's names, and makes relations of its clauses. Whatever parses and can't be run is refused here.

mod from;
mod over_calls;
mod scope;
mod select;
mod subqueries;
mod window_tables;

use keyweir_behaviours::expression::{
    ColumnType, Comparison, Expression, ExpressionError, Operation, RowLayout, Term, lower_in_query,
};
use keyweir_behaviours::query::Ranking;
use keyweir_state::Value;
use sqlparser::ast;

use self::scope::{Output, Scope};
use self::select::Clauses;
pub(super) use self::subqueries::tables_of;
use super::relation::{
    Computed, Partitioning, RelationGraph, RelationId, RelationKind, SortColumn, copy, field, too_large,
};
use crate::Schema;

/// How deep subqueries, and a chain of `UNION`s, may go.
const MAX_DEPTH: usize = 32;

type Binding<T> = Result<T, ExpressionError>;

/// A query's last relation, and the columns of its rows. A record whose fields aren't known is one column with no name.
pub(super) struct Answer {
    pub relation: RelationId,
    pub columns: Vec<Computed>,
    /// Whether a row lacks the fields of a `*` whose side of an outer join has no match.
    pub is_ragged: bool,
}

/// Such a side's fields aren't known, so they can't be given as NULL.
pub(super) fn is_ragged(place: &str) -> ExpressionError {
    ExpressionError::new(format!("`*` of a source that an outer join may leave out can't stand {place}"))
        .hint("name that source's columns, as in SELECT t.*, q.bid, q.ask")
        .word("*")
}

/// A relation, and what a query that reads it calls its columns.
#[derive(Clone)]
struct Rows {
    relation: RelationId,
    outputs: Vec<Output>,
}

pub(super) struct Binder<'a> {
    graph: RelationGraph,
    table_names: &'a [String],
    tables: &'a [&'a Schema],
    /// What each `WITH` that is in force has named, the innermost last.
    named: Vec<(String, Rows)>,
    /// The aliases of the queries around a subquery that can't name their columns.
    forbidden: Vec<String>,
    depth: usize,
}

fn unsupported(what: &str, word: &str, hint: &str) -> ExpressionError {
    ExpressionError::new(format!("{what} is not supported")).hint(hint).word(word)
}

/// An expression that must have no `OVER`.
fn lower(expression: &ast::Expr) -> Binding<Term> {
    match lower_in_query(expression)? {
        (term, calls) if calls.is_empty() => Ok(term),
        _ => Err(ExpressionError::new("OVER can only stand in SELECT, QUALIFY and ORDER BY, and not inside another")
            .hint("work it out in a subquery, or filter by it with QUALIFY")
            .word("OVER")),
    }
}

/// A literal that counts something.
fn count(expression: &ast::Expr, what: &str) -> Binding<i64> {
    let number = if let Term::Constant(Value::Number(number)) = lower(expression)? { number.to_i128() } else { None };
    number.and_then(|number| i64::try_from(number).ok()).ok_or_else(|| {
        ExpressionError::new(format!("{what} must be a whole number, such as 10")).word(&expression.to_string())
    })
}

impl<'a> Binder<'a> {
    pub fn new(table_names: &'a [String], tables: &'a [&'a Schema]) -> Self {
        Self {
            graph: RelationGraph::default(),
            table_names,
            tables,
            named: Vec::new(),
            forbidden: Vec::new(),
            depth: 0,
        }
    }

    pub fn into_graph(self) -> RelationGraph {
        self.graph
    }

    /// Binds a whole query. An `ORDER BY` with no `LIMIT` counts only if the answer `is_sorted`.
    pub fn answer(&mut self, query: &ast::Query, is_sorted: bool) -> Binding<Answer> {
        let rows = self.query(query, is_sorted)?;
        self.answer_of(rows)
    }

    fn answer_of(&mut self, Rows { relation, outputs }: Rows) -> Binding<Answer> {
        let (mut columns, mut parts) = (Vec::<Computed>::new(), Vec::new());
        let mut may_lack = false;
        for output in outputs.iter().filter(|output| output.is_listed()) {
            parts.push(match output {
                Output::Column { name, column, .. } => {
                    let is_free = |name: &String| columns.iter().all(|taken| taken.name != *name);
                    let mut names = [name.clone()].into_iter().chain((1..).map(|turn| format!("{name}_{turn}")));
                    let name = names.find(is_free).expect("there are endlessly many");
                    columns.push(Computed { name: name.clone(), value: copy(column) });
                    Term::call("$object", [Term::Constant(name.into()), field(column)])
                }
                Output::Rest { record, except } => {
                    // Which of the later one's names are taken would differ from row to row.
                    if may_lack {
                        return Err(is_ragged("before another `*`"));
                    }
                    let whole = self.record_field(record, field(RowLayout::WHOLE));
                    may_lack = self.graph.may_lack(relation, &whole);
                    let left_out = except.iter().map(|name| Term::Constant(name.as_str().into()));
                    match except.is_empty() {
                        true => field(&whole),
                        false => Term::call("$without", [field(&whole)].into_iter().chain(left_out)),
                    }
                }
            });
        }
        if parts.len() > columns.len() {
            columns = vec![Computed {
                name: RowLayout::WHOLE.to_owned(),
                value: Expression::new(Term::call("$record", parts), "*"),
            }];
        }
        match columns.is_empty() {
            true => Err(ExpressionError::new("the query selects nothing").hint("name a column").word("SELECT")),
            false => Ok(Answer { relation, columns, is_ragged: may_lack }),
        }
    }

    fn deeper<T>(&mut self, bind: impl FnOnce(&mut Self) -> Binding<T>) -> Binding<T> {
        if self.depth == MAX_DEPTH {
            return Err(too_large(&format!("{MAX_DEPTH} levels of subqueries and unions")));
        }
        self.depth += 1;
        bind(self).inspect(|_| self.depth -= 1)
    }

    fn query(&mut self, query: &ast::Query, is_sorted: bool) -> Binding<Rows> {
        let ast::Query {
            with, body, order_by, limit_clause, fetch, locks, for_clause, settings, format_clause, ..
        } = query;
        if fetch.is_some() || !locks.is_empty() || for_clause.is_some() || settings.is_some() || format_clause.is_some()
        {
            return Err(unsupported("this end of a query", "FETCH", "a query may end with ORDER BY, LIMIT and OFFSET"));
        }
        let outer = self.named.len();
        for ast::Cte { alias, query, .. } in with.iter().flat_map(|with| &with.cte_tables) {
            if with.as_ref().is_some_and(|with| with.recursive) {
                return Err(unsupported("WITH RECURSIVE", "RECURSIVE", "join the table to itself for each level"));
            }
            let rows = self.deeper(|binder| binder.query(query, false))?;
            self.named.push((alias.name.value.clone(), scope::renamed(rows, alias)?));
        }
        let (limit, offset) = match limit_clause {
            None => (None, None),
            Some(ast::LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(_) => return Err(unsupported("this LIMIT", "LIMIT", "write LIMIT 10, or LIMIT 10 OFFSET 20")),
        };
        let (limit, offset) =
            (limit.map(|it| count(it, "LIMIT")).transpose()?, offset.map(|it| count(it, "OFFSET")).transpose()?);
        let is_numbered = limit.or(offset).is_some();
        let order_by = order_by.as_ref().filter(|_| is_sorted || is_numbered);
        let (mut rows, order) = match &**body {
            ast::SetExpr::Select(select) => self.select(select, order_by)?,
            other => {
                let rows = self.set(other)?;
                self.clauses(rows.relation, &Scope::of(None, rows.outputs), Clauses::of_all(order_by))?
            }
        };
        self.named.truncate(outer);
        if is_numbered || !order.is_empty() {
            rows.relation = self.numbered(rows.relation, order, limit, offset)?;
        }
        Ok(rows)
    }

    fn numbered(
        &mut self,
        input: RelationId,
        order: Vec<SortColumn>,
        limit: Option<i64>,
        offset: Option<i64>,
    ) -> Binding<RelationId> {
        let name = limit.or(offset).map(|_| self.graph.column("row", ColumnType::Number));
        let (by, limit) =
            (Partitioning { partition: Vec::new(), order }, limit.map(|it| it.saturating_add(offset.unwrap_or(0))));
        let id = self
            .graph
            .add(RelationKind::Rank { by, ranking: Ranking::RowNumber, name: name.clone(), limit }, &[input])?;
        if let Some((name, offset)) = name.zip(offset) {
            let is_after =
                Term::apply(Operation::Compare(Comparison::Greater), [field(&name), Term::Constant(offset.into())]);
            self.graph.relations[id].filters.push(Expression::new(is_after, "OFFSET"));
        }
        Ok(id)
    }

    fn set(&mut self, body: &ast::SetExpr) -> Binding<Rows> {
        self.deeper(|binder| match body {
            ast::SetExpr::Select(select) => Ok(binder.select(select, None)?.0),
            ast::SetExpr::Query(query) => binder.query(query, false),
            ast::SetExpr::SetOperation { left, op: ast::SetOperator::Union, set_quantifier, right } => {
                let (left, right) = (binder.set(left)?, binder.set(right)?);
                match set_quantifier {
                    ast::SetQuantifier::All => binder.union([left, right]),
                    ast::SetQuantifier::Distinct | ast::SetQuantifier::None => {
                        binder.union([left, right]).and_then(|rows| binder.distinct(rows))
                    }
                    _ => Err(unsupported("BY NAME", "BY NAME", "list the columns in the same order on both sides")),
                }
            }
            ast::SetExpr::SetOperation { op, .. } => {
                Err(unsupported(&op.to_string(), &op.to_string(), "use EXISTS or NOT EXISTS"))
            }
            _ => Err(unsupported(
                "this kind of query",
                "VALUES",
                "use SELECT, and put constant rows in a file with no `time`",
            )),
        })
    }

    fn union(&mut self, sides: [Rows; 2]) -> Binding<Rows> {
        let [left, right] = [scope::listed(&sides[0].outputs, "UNION")?, scope::listed(&sides[1].outputs, "UNION")?];
        if left.len() != right.len() {
            let problem = format!("the sides of UNION have {} and {} columns", left.len(), right.len());
            return Err(ExpressionError::new(problem)
                .hint("give both the same columns, in the same order")
                .word("UNION"));
        }
        let (mut outputs, mut selected) = (Vec::new(), [Vec::new(), Vec::new()]);
        for ((name, left), (_, right)) in left.into_iter().zip(right) {
            let column_type = ColumnType::common([left, right].map(|it| self.graph.type_of(&field(it))));
            let column = self.graph.column(name, column_type);
            selected
                .iter_mut()
                .zip([left, right])
                .for_each(|(side, own)| side.push(Computed { name: column.clone(), value: copy(own) }));
            outputs.push(Output::listed(name, column));
        }
        let [left, right] = selected.map(RelationKind::Select);
        let inputs = [self.graph.add(left, &[sides[0].relation])?, self.graph.add(right, &[sides[1].relation])?];
        Ok(Rows { relation: self.graph.add(RelationKind::Union, &inputs)?, outputs })
    }

    fn distinct(&mut self, mut rows: Rows) -> Binding<Rows> {
        let mut keys: Vec<Computed> = Vec::new();
        for (_, column) in scope::listed(&rows.outputs, "DISTINCT")? {
            if keys.iter().all(|key| key.name != column) {
                keys.push(Computed { name: column.to_owned(), value: copy(column) });
            }
        }
        rows.relation = self.graph.add(RelationKind::Group { keys, aggregates: Vec::new() }, &[rows.relation])?;
        Ok(rows)
    }

    /// The column that has each of `values`, in `relation` or in a new one that takes its place.
    fn columns_of(&mut self, relation: &mut RelationId, values: Vec<Expression>) -> Binding<Vec<String>> {
        let mut added: Vec<Computed> = Vec::new();
        let mut column =
            |value: Expression| match (value.term(), added.iter().find(|it| it.value.term() == value.term())) {
                (Term::Field(name), _) | (_, Some(Computed { name, .. })) => name.clone(),
                _ => added.push_mut(self.graph.computed(&value.to_string(), value)).name.clone(),
            };
        let names = values.into_iter().map(&mut column).collect();
        if !added.is_empty() {
            *relation = self.graph.add(RelationKind::Extend(added), &[*relation])?;
        }
        Ok(names)
    }
}
