//! `FROM`: tables, subqueries, joins and `UNNEST`.

use keyweir_behaviours::expression::{ColumnType, Comparison, Expression, ExpressionError, Operation, Term};
use keyweir_behaviours::query::JoinKind;
use sqlparser::ast::{self, JoinConstraint, JoinOperator, TableFactor};

use super::scope::{Output, Scope, is_ambiguous, renamed};
use super::window_tables::window_call;
use super::{Binder, Binding, Rows, lower, unsupported};
use crate::operators::query::relation::{Computed, RelationId, RelationKind, conjuncts};

/// A relation, and the tables that it has joined so far.
pub(super) type Joined = (RelationId, Scope);

/// A table's name, without its quotes.
pub(super) fn name_of(name: &ast::ObjectName) -> String {
    name.0.iter().filter_map(|part| Some(part.as_ident()?.value.as_str())).collect::<Vec<_>>().join(".")
}

/// A table that is a quoted path goes by its file's name, up to the first dot.
fn alias_of(name: &ast::ObjectName) -> String {
    let (text, is_path) = (name_of(name), name.to_string().starts_with('\''));
    let stem = text.rsplit('/').next().and_then(|file| file.split('.').next()).filter(|_| is_path);
    stem.unwrap_or(&text).to_owned()
}

/// The list and the alias of an `UNNEST`.
pub(super) fn unnest_call(factor: &TableFactor) -> Option<(&ast::Expr, Option<&ast::TableAlias>)> {
    let (name, args, alias) = match factor {
        TableFactor::Table { name, args: Some(args), alias, with_ordinality: false, .. } => (name, &args.args, alias),
        TableFactor::Function { name, args, alias, with_ordinality: false, .. } => (name, args, alias),
        _ => return None,
    };
    let [ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(list))] = &args[..] else { return None };
    name_of(name).eq_ignore_ascii_case("unnest").then_some((list, alias.as_ref()))
}

fn comparing(comparison: Comparison, left: Term, right: Term, text: &str) -> Expression {
    Expression::new(Term::apply(Operation::Compare(comparison), [left, right]), text)
}

impl Binder<'_> {
    pub(super) fn from(&mut self, tables: &[ast::TableWithJoins]) -> Binding<Joined> {
        let Some((first, rest)) = tables.split_first() else {
            return Err(ExpressionError::new("the query reads no table")
                .hint("add FROM, with the name of a source or a stage")
                .word("SELECT"));
        };
        let mut joined = self.with_joins(first)?;
        for table in rest {
            joined = match unnest_call(&table.relation) {
                Some((list, alias)) => {
                    let unnested = self.unnest(joined, list, alias)?;
                    table.joins.iter().try_fold(unnested, |left, join| self.join(left, join))?
                }
                None => {
                    let (relation, scope) = self.with_joins(table)?;
                    let kind = RelationKind::Join {
                        kind: JoinKind::Inner,
                        conditions: Vec::new(),
                        matches_null: false,
                        may_have_no_key: false,
                    };
                    (self.graph.add(kind, &[joined.0, relation])?, joined.1.and(scope)?)
                }
            };
        }
        Ok(joined)
    }

    fn with_joins(&mut self, table: &ast::TableWithJoins) -> Binding<Joined> {
        let first = self.factor(&table.relation)?;
        table.joins.iter().try_fold(first, |left, join| self.join(left, join))
    }

    /// What `WITH` has given this name, or else the source or the stage.
    pub(super) fn table(&mut self, name: &str) -> Binding<Rows> {
        match self.named.iter().rfind(|(own, _)| own == name) {
            Some((_, rows)) => self.share(&rows.clone()),
            None => self.scan(self.table_names.iter().position(|own| own == name).expect("each was found before")),
        }
    }

    fn factor(&mut self, factor: &TableFactor) -> Binding<Joined> {
        let (rows, own_name, alias) = match factor {
            _ if let Some(call) = window_call(factor) => (self.window_table(&call)?, call.table().ok(), call.alias),
            TableFactor::Table { name, alias, args: None, version: None, sample: None, with_hints, .. }
                if with_hints.is_empty() =>
            {
                (self.table(&name_of(name))?, Some(alias_of(name)), alias.as_ref())
            }
            TableFactor::Derived { lateral: false, subquery, alias, sample: None } => {
                (self.deeper(|binder| binder.query(subquery, false))?, None, alias.as_ref())
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.deeper(|it| it.with_joins(table_with_joins));
            }
            other => {
                let word = other.to_string().split(['(', ' ']).next().unwrap_or_default().to_owned();
                let hint =
                    "FROM takes a source, a stage, a subquery, TUMBLE, HOP and SESSION, and UNNEST after a CROSS JOIN";
                return Err(unsupported("this kind of table", &word, hint));
            }
        };
        let Rows { relation, outputs } = alias.into_iter().try_fold(rows, renamed)?;
        Ok((relation, Scope::of(alias.map(|alias| alias.name.value.as_str()).or(own_name.as_deref()), outputs)))
    }

    fn unnest(&mut self, (input, scope): Joined, list: &ast::Expr, alias: Option<&ast::TableAlias>) -> Binding<Joined> {
        let table = alias.map(|alias| alias.name.value.as_str());
        let name = alias
            .and_then(|alias| alias.columns.first())
            .map(|column| column.name.value.as_str())
            .or(table)
            .unwrap_or("unnest");
        let item = Computed { name: self.graph.column(name, ColumnType::Any), value: self.plain(&scope, list)? };
        let scope = scope
            .and(Scope::of(table.filter(|table| *table != name), vec![Output::listed(name, item.name.clone())]))?;
        Ok((self.graph.add(RelationKind::Unnest(item), &[input])?, scope))
    }

    fn join(&mut self, left: Joined, join: &ast::Join) -> Binding<Joined> {
        let (kind, constraint) = match &join.join_operator {
            JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::CrossJoin(on) => (JoinKind::Inner, on),
            JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => (JoinKind::Left, on),
            JoinOperator::Right(on) | JoinOperator::RightOuter(on) => (JoinKind::Right, on),
            JoinOperator::FullOuter(on) => (JoinKind::Full, on),
            JoinOperator::Semi(on) | JoinOperator::LeftSemi(on) => (JoinKind::Semi, on),
            JoinOperator::Anti(on) | JoinOperator::LeftAnti(on) => (JoinKind::Anti, on),
            _ => {
                return Err(unsupported(
                    "this kind of join",
                    "JOIN",
                    "the joins are inner, LEFT, RIGHT, FULL, CROSS, SEMI, ANTI and ASOF",
                ));
            }
        };
        if let (Some((list, alias)), JoinKind::Inner, JoinConstraint::None) =
            (unnest_call(&join.relation), kind, constraint)
        {
            return self.unnest(left, list, alias);
        }
        let ((left, left_scope), (right, right_scope)) = (left, self.factor(&join.relation)?);
        let mut scope = left_scope.clone().and(right_scope.clone())?;
        let (mut conditions, mut shared) = (Vec::new(), Vec::new());
        match constraint {
            JoinConstraint::On(condition) => {
                if let Some(path) = lower(condition)?.fields().into_iter().find(|path| scope.possible_sources(path) > 1)
                {
                    return Err(is_ambiguous(path));
                }
                conditions = conjuncts(&self.plain(&scope, condition)?);
            }
            JoinConstraint::Using(names) => {
                for (turn, name) in (1..).zip(names.iter().map(name_of)) {
                    let [own, other] = [self.column(&left_scope, &name)?, self.column(&right_scope, &name)?];
                    let comparison =
                        if join.global && turn == names.len() { Comparison::GreaterOrEqual } else { Comparison::Equal };
                    conditions.push(comparing(comparison, own.clone(), other.clone(), &name));
                    let value = match kind {
                        JoinKind::Right => other,
                        JoinKind::Full => Term::apply(Operation::Coalesce, [own, other]),
                        _ => own,
                    };
                    shared.push(Expression::new(value, name));
                }
            }
            JoinConstraint::None if matches!(join.join_operator, JoinOperator::CrossJoin(_)) => {}
            _ => {
                return Err(ExpressionError::new("this join doesn't say what must match")
                    .hint("add ON or USING")
                    .word("JOIN"));
            }
        }
        let made = match (join.global, kind) {
            (false, _) => RelationKind::Join { kind, conditions, matches_null: false, may_have_no_key: true },
            (true, JoinKind::Inner | JoinKind::Left) => {
                RelationKind::AsOf { keeps_unmatched: kind == JoinKind::Left, conditions }
            }
            (true, _) => return Err(unsupported("this kind of as-of join", "ASOF", "use ASOF JOIN or ASOF LEFT JOIN")),
        };
        let mut relation = self.graph.add(made, &[left, right])?;
        if !kind.gives_pairs() {
            return Ok((relation, left_scope));
        }
        let names: Vec<_> = shared.iter().map(ToString::to_string).collect();
        let shared = names
            .iter()
            .zip(self.columns_of(&mut relation, shared)?)
            .map(|(name, column)| Output::listed(name, column));
        scope.outputs = shared.chain(scope.outputs.iter().filter_map(|output| output.without(&names))).collect();
        Ok((relation, scope))
    }
}
