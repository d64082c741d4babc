//! `EXISTS` and `IN` with a subquery, which are joins, and the search for the tables that a query reads.

use keyweir_behaviours::expression::{Comparison, Expression, ExpressionError, Operation, Term};
use keyweir_behaviours::query::JoinKind;
use sqlparser::ast::{self, TableFactor};

use super::from::name_of;
use super::scope::{Output, Scope, listed};
use super::window_tables::window_call;
use super::{Binder, Binding, Rows, lower};
use crate::operators::query::relation::{RelationId, RelationKind, conjuncts, field};

/// One of the conditions that a `WHERE` joins by `AND`, which has a subquery.
pub(super) struct SubqueryTest<'a> {
    query: &'a ast::Query,
    /// What must be among its rows, if this is an `IN`.
    subject: Option<&'a ast::Expr>,
    is_negated: bool,
}

/// The conditions that `AND` joins: the plain ones, and those with a subquery.
pub(super) fn split(condition: Option<&ast::Expr>) -> (Vec<&ast::Expr>, Vec<SubqueryTest<'_>>) {
    let (mut left, mut plain, mut tests) = (Vec::from_iter(condition), Vec::new(), Vec::new());
    while let Some(next) = left.pop() {
        match next {
            ast::Expr::Nested(inner) => left.push(inner),
            ast::Expr::BinaryOp { left: first, op: ast::BinaryOperator::And, right } => {
                left.extend([&**right, &**first])
            }
            _ => match subquery_test(next) {
                Some(test) => tests.push(test),
                None => plain.push(next),
            },
        }
    }
    (plain, tests)
}

fn subquery_test(condition: &ast::Expr) -> Option<SubqueryTest<'_>> {
    match condition {
        ast::Expr::Exists { subquery, negated } => {
            Some(SubqueryTest { query: subquery, subject: None, is_negated: *negated })
        }
        ast::Expr::In { expr, target: ast::InTarget::Subquery(query), negated, .. } => {
            Some(SubqueryTest { query, subject: Some(expr), is_negated: *negated })
        }
        ast::Expr::Nested(inner) => subquery_test(inner),
        ast::Expr::UnaryOp { op: ast::UnaryOperator::Not, expr } => {
            subquery_test(expr).map(|test| SubqueryTest { is_negated: !test.is_negated, ..test })
        }
        _ => None,
    }
}

/// The query's one `SELECT`, if that only filters its tables. It may then name the columns of the query around it.
fn only_filtering(query: &ast::Query) -> Option<&ast::Select> {
    let ast::SetExpr::Select(select) = &*query.body else { return None };
    let is_plain = |item: &ast::SelectItem| match item {
        ast::SelectItem::UnnamedExpr(it) | ast::SelectItem::ExprWithAlias { expr: it, .. } => {
            lower(it).is_ok_and(|it| !it.has_aggregate())
        }
        _ => true,
    };
    let is_ungrouped = matches!(&select.group_by, ast::GroupByExpr::Expressions(keys, _) if keys.is_empty());
    let has_more =
        query.with.is_some() || query.limit_clause.is_some() || select.having.is_some() || select.qualify.is_some();
    (is_ungrouped && !has_more && select.projection.iter().all(is_plain)).then_some(select)
}

impl Binder<'_> {
    /// The rows of `input` that pass `test`.
    pub(super) fn test(&mut self, input: RelationId, scope: &Scope, test: &SubqueryTest<'_>) -> Binding<RelationId> {
        let (mut other, mut conditions, values) = self.deeper(|binder| binder.subquery(scope, test))?;
        let kind = if test.is_negated { JoinKind::Anti } else { JoinKind::Semi };
        let join = |conditions| RelationKind::Join { kind, conditions, matches_null: false, may_have_no_key: true };
        let Some(subject) = test.subject else { return self.graph.add(join(conditions), &[input, other]) };
        let [value] = &values[..] else {
            return Err(ExpressionError::new("the subquery of IN must have one column")
                .hint("use EXISTS for several")
                .word("IN"));
        };
        let (own, text) = (self.plain(scope, subject)?.term().clone(), format!("{subject} IN (...)"));
        let equal = |value: Term| Term::apply(Operation::Compare(Comparison::Equal), [own.clone(), value]);
        let is_null = |value: &Term| Term::apply(Operation::IsNull, [value.clone()]);
        let is_correlated = conditions.iter().any(|it| self.graph.side_of(&[other], it.term()).is_none());
        if !test.is_negated || is_correlated {
            // NOT IN holds only if it is sure, and it isn't where either side is NULL.
            let unsure = [is_null(&own), is_null(value)].into_iter().filter(|_| test.is_negated);
            let mut may_match: Vec<_> = unsure.chain([equal(value.clone())]).collect();
            let may_match = if test.is_negated { Term::apply(Operation::Or, may_match) } else { may_match.remove(0) };
            conditions.push(Expression::new(may_match, text));
            return self.graph.add(join(conditions), &[input, other]);
        }
        // The same in two joins, so that the larger one has a key.
        self.graph.relations[other].filters.extend(conditions);
        let columns = self.columns_of(
            &mut other,
            vec![Expression::new(value.clone(), &text), Expression::new(is_null(value), &text)],
        )?;
        let rows = |column: &String| Rows { relation: other, outputs: vec![Output::listed("", column.clone())] };
        let (values, nulls) = (self.share(&rows(&columns[0]))?, self.share(&rows(&columns[1]))?);
        let nulls = self.distinct(nulls)?;
        let [value, has_null] = [&values, &nulls].map(|rows| listed(&rows.outputs, "IN").map(|it| field(it[0].1)));
        let unequal = self.graph.add(join(vec![Expression::new(equal(value?), &text)]), &[input, values.relation])?;
        let is_unsure = Expression::new(Term::apply(Operation::Or, [is_null(&own), has_null?]), text);
        self.graph.add(join(vec![is_unsure]), &[unequal, nulls.relation])
    }

    /// A subquery's relation, the conditions that may name the query around it, and the values that it selects.
    fn subquery(
        &mut self,
        outer: &Scope,
        test: &SubqueryTest<'_>,
    ) -> Binding<(RelationId, Vec<Expression>, Vec<Term>)> {
        let Some(select) = only_filtering(test.query) else {
            self.forbidden.extend(outer.tables.iter().map(|(alias, _)| alias.clone()));
            let rows = self.query(test.query, false)?;
            self.forbidden.truncate(self.forbidden.len() - outer.tables.len());
            let values = if test.subject.is_some() { listed(&rows.outputs, "IN")? } else { Vec::new() };
            return Ok((rows.relation, Vec::new(), values.into_iter().map(|(_, column)| field(column)).collect()));
        };
        let ((mut relation, own), (plain, tests)) = (self.from(&select.from)?, split(select.selection.as_ref()));
        self.forbidden.extend(outer.tables.iter().map(|(alias, _)| alias.clone()));
        relation = tests.iter().try_fold(relation, |relation, test| self.test(relation, &own, test))?;
        self.forbidden.truncate(self.forbidden.len() - outer.tables.len());
        let (scope, mut conditions, mut values) =
            (Scope { outer: Some(Box::new(outer.clone())), ..own }, Vec::new(), Vec::new());
        for condition in plain {
            conditions.extend(conjuncts(&self.plain(&scope, condition)?));
        }
        for item in select.projection.iter().filter(|_| test.subject.is_some()) {
            match item {
                ast::SelectItem::UnnamedExpr(it) | ast::SelectItem::ExprWithAlias { expr: it, .. } => {
                    values.push(self.plain(&scope, it)?.term().clone());
                }
                _ => values.extend(listed(&scope.outputs, "IN")?.into_iter().map(|(_, column)| field(column))),
            }
        }
        Ok((relation, conditions, values))
    }
}

/// The sources and stages that `query` reads, each once.
pub(in crate::operators::query) fn tables_of(query: &ast::Query) -> Vec<String> {
    let mut search = TableSearch::default();
    search.query(query);
    search.found
}

#[derive(Default)]
struct TableSearch {
    found: Vec<String>,
    /// What `WITH` has named.
    named: Vec<String>,
}

impl TableSearch {
    fn query(&mut self, query: &ast::Query) {
        let outer = self.named.len();
        for ast::Cte { alias, query: inner, .. } in query.with.iter().flat_map(|with| &with.cte_tables) {
            self.named.extend(query.with.iter().filter(|with| with.recursive).map(|_| alias.name.value.clone()));
            self.query(inner);
            self.named.push(alias.name.value.clone());
        }
        let mut bodies = vec![&*query.body];
        while let Some(body) = bodies.pop() {
            match body {
                ast::SetExpr::Select(select) => {
                    select.from.iter().for_each(|table| self.with_joins(table));
                    split(select.selection.as_ref()).1.iter().for_each(|test| self.query(test.query));
                }
                ast::SetExpr::Query(query) => self.query(query),
                ast::SetExpr::SetOperation { left, right, .. } => bodies.extend([&**right, &**left]),
                _ => {}
            }
        }
        self.named.truncate(outer);
    }

    fn with_joins(&mut self, table: &ast::TableWithJoins) {
        for factor in [&table.relation].into_iter().chain(table.joins.iter().map(|join| &join.relation)) {
            match factor {
                _ if let Some(call) = window_call(factor) => call.table().into_iter().for_each(|name| self.add(name)),
                TableFactor::Table { name, args: None, .. } => self.add(name_of(name)),
                TableFactor::Derived { subquery, .. } => self.query(subquery),
                TableFactor::NestedJoin { table_with_joins, .. } => self.with_joins(table_with_joins),
                _ => {}
            }
        }
    }

    fn add(&mut self, name: String) {
        if !self.named.contains(&name) && !self.found.contains(&name) {
            self.found.push(name);
        }
    }
}
