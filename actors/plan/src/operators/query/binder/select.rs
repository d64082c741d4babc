//! One `SELECT`, clause by clause: `WHERE`, `GROUP BY`, `HAVING`, `OVER`, `QUALIFY`, the list and `DISTINCT`.

use keyweir_behaviours::expression::{
    AggregateKind, ColumnType, Expression, ExpressionError, Operation, SelectList, SortDirection, Term, lower_in_query,
};
use keyweir_state::Value;
use sqlparser::ast;

use super::from::name_of;
use super::over_calls::OverCall;
use super::scope::{Output, Scope};
use super::{Binder, Binding, Rows, subqueries, unsupported};
use crate::operators::query::relation::{
    Computed, RelationId, RelationKind, SortColumn, Windows, conjuncts, field, label, too_large,
};

/// An alias is replaced by its expression wherever it is used, so a chain of them could double at each link.
const MAX_ALIAS_NODES: usize = 300;

/// An expression whose names are as they were written, and its calls with `OVER`.
pub(super) struct Written {
    value: Expression,
    calls: Vec<ast::Function>,
}

impl Written {
    fn new(expression: &ast::Expr) -> Binding<Self> {
        let (term, calls) = lower_in_query(expression)?;
        Ok(Self { value: Expression::new(term, expression), calls })
    }

    fn of(value: Expression) -> Self {
        Self { value, calls: Vec::new() }
    }

    /// The item that it numbers, from 0.
    fn ordinal(&self) -> Option<usize> {
        let Term::Constant(Value::Number(number)) = self.value.term() else { return None };
        Some(usize::try_from(number.to_i128()? - 1).unwrap_or(usize::MAX))
    }
}

enum Item {
    Named(String, Written),
    /// `*`, of one table or of all, without some names.
    All(Option<String>, Vec<String>),
}

#[derive(Default)]
pub(super) struct Clauses<'a> {
    items: Vec<Item>,
    filters: Vec<Written>,
    /// `None` for `GROUP BY ALL`.
    group_by: Option<Vec<Written>>,
    having: Option<Written>,
    qualify: Option<Written>,
    windows: &'a [ast::NamedWindowDefinition],
    is_distinct: bool,
    order_by: Option<&'a ast::OrderBy>,
}

impl<'a> Clauses<'a> {
    /// `SELECT *`.
    pub fn of_all(order_by: Option<&'a ast::OrderBy>) -> Self {
        Self { items: vec![Item::All(None, Vec::new())], group_by: Some(Vec::new()), order_by, ..Self::default() }
    }

    /// A stage's `select` and `having`, for groups of the fields `given`.
    pub fn of_stage(given: &[&str], select: &SelectList, having: Option<&Expression>) -> Self {
        let key = |name: &&str| Written::of(Expression::new(field(name), name));
        let own = select.columns().filter(|(name, _)| !given.contains(name));
        let own = own.map(|(name, value)| Item::Named(name.to_owned(), Written::of(value.clone())));
        Self {
            items: given.iter().map(|name| Item::Named((*name).to_owned(), key(name))).chain(own).collect(),
            group_by: Some(given.iter().map(key).collect()),
            having: having.cloned().map(Written::of),
            ..Self::default()
        }
    }
}

fn item(item: &ast::SelectItem) -> Binding<Item> {
    let (table, options) = match item {
        ast::SelectItem::ExprWithAlias { expr, alias } if !alias.value.is_empty() => {
            return Ok(Item::Named(alias.value.clone(), Written::new(expr)?));
        }
        ast::SelectItem::UnnamedExpr(expression) => {
            let written = Written::new(expression)?;
            let name = match expression {
                ast::Expr::Identifier(name) => name.value.clone(),
                ast::Expr::CompoundIdentifier(names) => names[names.len() - 1].value.clone(),
                _ => written.value.to_string(),
            };
            return Ok(Item::Named(name, written));
        }
        ast::SelectItem::Wildcard(options) => (None, options),
        ast::SelectItem::QualifiedWildcard(ast::SelectItemQualifiedWildcardKind::ObjectName(table), options) => {
            (Some(name_of(table)), options)
        }
        _ => {
            return Err(unsupported(
                "this item of a list",
                "SELECT",
                "write an expression, and give it one name with AS",
            ));
        }
    };
    Ok(Item::All(
        table,
        match &options.opt_exclude {
            None => Vec::new(),
            Some(ast::ExcludeSelectItem::Single(name)) => vec![name_of(name)],
            Some(ast::ExcludeSelectItem::Multiple(names)) => names.iter().map(name_of).collect(),
        },
    ))
}

pub(super) fn is_misplaced(kind: AggregateKind) -> ExpressionError {
    ExpressionError::new("an aggregate can't stand where one row is looked at")
        .hint("aggregates go in SELECT, HAVING, QUALIFY and ORDER BY, and don't nest")
        .word(kind.name())
}

/// Where in a `SELECT` an expression stands, which decides what its names may mean.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Position {
    /// In `WHERE` or inside an aggregate.
    OfRow,
    GroupKey,
    OfResult,
}

struct Alias {
    name: String,
    value: Expression,
    /// Whether it is made from a field of its own name, which must then exist.
    shadows: bool,
    is_of_row: bool,
}

/// Binds the names of one `SELECT`.
pub(super) struct Names<'a, 'b> {
    pub binder: &'a mut Binder<'b>,
    scope: &'a Scope,
    pub windows: &'a [ast::NamedWindowDefinition],
    aliases: Vec<Alias>,
    /// The names that `GROUP BY` has by themselves, if the rows are grouped.
    grouped_by: Option<Vec<String>>,
    pub calls: Vec<OverCall>,
}

impl Names<'_, '_> {
    fn name(&mut self, path: &str, position: Position) -> Binding<Term> {
        let is_grouped = position == Position::OfResult && self.grouped_by.is_some();
        let is_key = self.grouped_by.iter().flatten().any(|key| key == path);
        let Some(alias) =
            self.aliases.iter().find(|alias| alias.name == path && (alias.is_of_row || position == Position::OfResult))
        else {
            return self.binder.column(self.scope, path);
        };
        let (value, mut size) = (alias.value.term().clone(), 0);
        value.walk(&mut |_| size += 1);
        match alias {
            _ if size > MAX_ALIAS_NODES => {
                Err(too_large(&format!("{MAX_ALIAS_NODES} words in an alias that is used again")))
            }
            _ if is_grouped && !is_key => Ok(value),
            Alias { shadows, .. } if *shadows || self.scope.knows(path) => self.binder.column(self.scope, path),
            Alias { is_of_row, .. } if !is_of_row || is_grouped || position == Position::GroupKey => Ok(value),
            _ if self.scope.possible_sources(path) == 0 => Ok(value),
            // A source's own field comes before an alias, and only its records can say whether they have one.
            _ => Ok(Term::apply(
                Operation::Coalesce,
                self.binder.optional_fields(self.scope, path).into_iter().chain([value]),
            )),
        }
    }

    pub fn term(&mut self, term: &Term, calls: &[ast::Function], position: Position) -> Binding<Term> {
        term.rewritten(&mut |term| match term {
            Term::Field(path) => self.name(path, position).map(Some),
            Term::Aggregate(kind, _) if position != Position::OfResult => Err(is_misplaced(*kind)),
            Term::Aggregate(kind, arguments) => {
                let arguments =
                    arguments.iter().map(|it| self.term(it, calls, Position::OfRow)).collect::<Binding<_>>()?;
                Ok(Some(self.aggregate(*kind, arguments)))
            }
            Term::Slot(index) if position == Position::OfResult => {
                self.over(&calls[*index]).map(|column| Some(field(&column)))
            }
            Term::Slot(_) => Err(ExpressionError::new("OVER can't stand here")
                .hint("filter by it with QUALIFY, or use a subquery")
                .word("OVER")),
            _ => Ok(None),
        })
    }

    /// What is known to be text is compared letter by letter, even if it spells a number.
    pub fn aggregate(&self, kind: AggregateKind, mut arguments: Vec<Term>) -> Term {
        let by_letters = match kind {
            AggregateKind::Min | AggregateKind::MinBy => AggregateKind::MinBy,
            AggregateKind::Max | AggregateKind::MaxBy => AggregateKind::MaxBy,
            _ => return Term::Aggregate(kind, arguments),
        };
        let rank = arguments[arguments.len() - 1].clone();
        match self.binder.graph.type_of(&rank) {
            ColumnType::Text => Term::Aggregate(by_letters, vec![arguments.remove(0), Term::call("encode", [rank])]),
            _ => Term::Aggregate(kind, arguments),
        }
    }

    fn bind(&mut self, Written { value, calls }: &Written, position: Position) -> Binding<Expression> {
        Ok(Expression::new(self.term(value.term(), calls, position)?, value))
    }

    /// The list. A column that is worked out is left unnamed, with its value beside it.
    fn items(&mut self, items: &[Item]) -> Binding<Vec<(Output, Option<Expression>)>> {
        let mut bound = Vec::new();
        for item in items {
            match item {
                Item::Named(name, written) => {
                    let value = self.bind(written, Position::OfResult)?;
                    let shadows = written.value.fields().iter().any(|path| path.rsplit('.').next() == Some(name));
                    let is_of_row = !value.term().has_aggregate() && !self.reads_over(&value);
                    self.aliases.push(Alias { name: name.clone(), value: value.clone(), shadows, is_of_row });
                    bound.push((Output::listed(name, String::new()), Some(value)));
                }
                Item::All(table, except) => {
                    let unknown =
                        |table: &String| ExpressionError::new(format!("no table is called `{table}`")).word(table);
                    let outputs = table
                        .as_ref()
                        .map_or(Ok(&self.scope.outputs[..]), |it| self.scope.table(it).ok_or_else(|| unknown(it)))?;
                    bound.extend(outputs.iter().filter_map(|output| output.without(except)).map(
                        |output| match &output {
                            Output::Column { name, column, .. } => {
                                (output.clone(), Some(Expression::new(field(column), name)))
                            }
                            Output::Rest { .. } => (output, None),
                        },
                    ));
                }
            }
        }
        Ok(bound)
    }

    fn reads_over(&self, value: &Expression) -> bool {
        value.fields().iter().any(|name| self.calls.iter().any(|call| call.column == *name))
    }

    fn order(
        &mut self,
        order_by: Option<&ast::OrderBy>,
        listed: &[&Expression],
    ) -> Binding<Vec<(Expression, SortDirection)>> {
        let items = match order_by.map(|order_by| &order_by.kind) {
            None => return Ok(Vec::new()),
            Some(ast::OrderByKind::All(options)) => {
                return Ok(listed.iter().map(|it| ((*it).clone(), options.into())).collect());
            }
            Some(ast::OrderByKind::Expressions(items)) => items,
        };
        let key = |item: &ast::OrderByExpr| {
            let written = Written::new(&item.expr)?;
            let alias = self.aliases.iter().find(|alias| *written.value.term() == field(&alias.name));
            let value = match (written.ordinal(), alias) {
                (Some(index), _) => numbered(listed, index, &written)?,
                (_, Some(alias)) => alias.value.clone(),
                _ => self.bind(&written, Position::OfResult)?,
            };
            Ok((value, (&item.options).into()))
        };
        items.iter().map(key).collect()
    }
}

fn numbered(listed: &[&Expression], index: usize, written: &Written) -> Binding<Expression> {
    let found = listed.get(index).copied().cloned();
    found.ok_or_else(|| {
        ExpressionError::new(format!("the list names no column {}", written.value)).hint("use the column's name")
    })
}

/// Makes expressions over rows into ones over their groups.
struct Grouper<'a, 'b> {
    binder: &'a mut Binder<'b>,
    keys: Vec<Computed>,
    aggregates: Vec<Computed>,
    over_columns: Vec<String>,
}

impl Grouper<'_, '_> {
    fn add_key(&mut self, value: Expression) {
        if self.keys.iter().all(|key| key.value.term() != value.term()) {
            self.keys.push(match value.term() {
                Term::Field(name) => Computed { name: name.clone(), value },
                _ => self.binder.graph.computed(&value.to_string(), value),
            });
        }
    }

    /// A window's start says as much as its end, so a group has both if it has either.
    fn complete_windows(&mut self) {
        let has = |name: &String| self.keys.iter().any(|key| key.name == *name);
        let whole = self.binder.graph.relations.iter().filter_map(|relation| match &relation.kind {
            RelationKind::Windows(Windows { start, end, keys, .. })
                if (has(start) || has(end)) && keys.iter().all(has) =>
            {
                Some([start.clone(), end.clone()])
            }
            _ => None,
        });
        whole
            .flatten()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|name| self.add_key(Expression::new(field(&name), label(&name))));
    }

    fn term(&mut self, term: &Term, text: &str) -> Binding<Term> {
        term.rewritten(&mut |term| match (
            self.keys.iter().chain(&self.aggregates).find(|it| it.value.term() == term),
            term,
        ) {
            (Some(known), _) => Ok(Some(field(&known.name))),
            (None, Term::Aggregate(kind, _)) => {
                let made = self.binder.graph.computed(kind.name(), Expression::new(term.clone(), text));
                Ok(Some(field(&self.aggregates.push_mut(made).name)))
            }
            (None, Term::Field(name)) if !self.over_columns.contains(name) => {
                let name = label(name);
                Err(ExpressionError::new(format!("`{name}` is neither in GROUP BY nor inside an aggregate"))
                    .hint(format!("add it to GROUP BY, or say which value is meant, as in `last({name})`"))
                    .word(name))
            }
            _ => Ok(None),
        })
    }
}

impl Binder<'_> {
    pub(super) fn select(
        &mut self,
        select: &ast::Select,
        order_by: Option<&ast::OrderBy>,
    ) -> Binding<(Rows, Vec<SortColumn>)> {
        let ast::Select { top, into, lateral_views, prewhere, connect_by, cluster_by, distribute_by, sort_by, .. } =
            select;
        let counts = [lateral_views.len(), connect_by.len(), cluster_by.len(), distribute_by.len(), sort_by.len()];
        if top.is_some() || into.is_some() || prewhere.is_some() || counts != [0; 5] {
            return Err(unsupported("a clause of this SELECT", "SELECT", "the manual's page on SQL lists the clauses"));
        }
        if let Some(ast::Distinct::On(_)) = select.distinct {
            return Err(unsupported(
                "DISTINCT ON",
                "DISTINCT",
                "use QUALIFY row_number() OVER (PARTITION BY ... ORDER BY ...) = 1",
            ));
        }
        let ((mut relation, scope), (plain, tests)) =
            (self.from(&select.from)?, subqueries::split(select.selection.as_ref()));
        relation = tests.iter().try_fold(relation, |relation, test| self.test(relation, &scope, test))?;
        let clauses = Clauses {
            items: select.projection.iter().map(item).collect::<Binding<_>>()?,
            filters: plain.into_iter().map(Written::new).collect::<Binding<_>>()?,
            group_by: match &select.group_by {
                ast::GroupByExpr::All(_) => None,
                ast::GroupByExpr::Expressions(keys, _) => Some(keys.iter().map(Written::new).collect::<Binding<_>>()?),
            },
            having: select.having.as_ref().map(Written::new).transpose()?,
            qualify: select.qualify.as_ref().map(Written::new).transpose()?,
            windows: &select.named_window,
            is_distinct: select.distinct == Some(ast::Distinct::Distinct),
            order_by,
        };
        self.clauses(relation, &scope, clauses)
    }

    /// The rows that `clauses` make of `relation`, and the columns by which they are to be sorted.
    pub(super) fn clauses(
        &mut self,
        mut relation: RelationId,
        scope: &Scope,
        clauses: Clauses<'_>,
    ) -> Binding<(Rows, Vec<SortColumn>)> {
        let Clauses { items, filters, group_by, having, qualify, windows, is_distinct, order_by } = clauses;
        let has_aggregate =
            items.iter().any(|item| matches!(item, Item::Named(_, it) if it.value.term().has_aggregate()));
        let is_grouped = has_aggregate || having.is_some() || group_by.as_ref().is_none_or(|keys| !keys.is_empty());
        let key_names = group_by
            .iter()
            .flatten()
            .filter_map(|key| Some(key.value.to_string()).filter(|it| *key.value.term() == field(it)));
        let grouped_by = is_grouped.then(|| key_names.collect());
        let mut names = Names { binder: self, scope, windows, aliases: Vec::new(), grouped_by, calls: Vec::new() };

        let mut items = names.items(&items)?;
        let listed: Vec<_> =
            items.iter().filter(|(output, _)| output.is_listed()).map_while(|(_, value)| value.as_ref()).collect();
        for filter in &filters {
            let filter = names.bind(filter, Position::OfRow)?;
            names.binder.graph.relations[relation].filters.extend(conjuncts(&filter));
        }
        let mut keys = Vec::new();
        for key in group_by.iter().flatten() {
            keys.push(
                key.ordinal()
                    .map_or_else(|| names.bind(key, Position::GroupKey), |index| numbered(&listed, index, key))?,
            );
        }
        let is_key = |value: &&&Expression| {
            !value.term().has_aggregate() && !names.reads_over(value) && !value.fields().is_empty()
        };
        keys.extend(listed.iter().filter(|_| group_by.is_none()).filter(is_key).map(|value| (*value).clone()));
        let having = having.map(|having| names.bind(&having, Position::OfResult)).transpose()?;
        let mut qualify = qualify.map(|qualify| names.bind(&qualify, Position::OfResult)).transpose()?;
        let mut order = names.order(order_by, &listed)?;
        let mut calls = names.calls;

        if is_grouped {
            super::scope::listed(&items.iter().map(|(output, _)| output.clone()).collect::<Vec<_>>(), "GROUP BY")?;
            let over_columns = calls.iter().map(|call| call.column.clone()).collect();
            let mut grouper = Grouper { binder: self, keys: Vec::new(), aggregates: Vec::new(), over_columns };
            keys.into_iter().for_each(|key| grouper.add_key(key));
            grouper.complete_windows();
            let mut having = having;
            let values = items.iter_mut().flat_map(|(_, value)| value).chain(order.iter_mut().map(|(value, _)| value));
            for value in values.chain(&mut having).chain(&mut qualify) {
                *value = Expression::new(grouper.term(value.term(), &value.to_string())?, &*value);
            }
            calls.iter_mut().try_for_each(|call| call.rewrite(&mut |term, text| grouper.term(term, text)))?;
            let Grouper { keys, aggregates, .. } = grouper;
            relation = self.graph.add(RelationKind::Group { keys, aggregates }, &[relation])?;
            self.graph.relations[relation].filters.extend(having.iter().flat_map(conjuncts));
        }
        relation = self.add_over_calls(relation, calls)?;
        self.graph.relations[relation].filters.extend(qualify.iter().flat_map(conjuncts));

        let values =
            items.iter().filter_map(|(_, value)| value.clone()).chain(order.iter().map(|(value, _)| value.clone()));
        let mut columns = self.columns_of(&mut relation, values.collect())?.into_iter();
        let mut outputs: Vec<_> = items.into_iter().map(|(output, _)| output).collect();
        for output in &mut outputs {
            if let Output::Column { column, .. } = output {
                *column = columns.next().expect("each has a value");
            }
        }
        let order: Vec<_> = columns.zip(order).map(|(name, (_, direction))| SortColumn { name, direction }).collect();
        let rows = Rows { relation, outputs };
        let rows = if is_distinct { self.distinct(rows)? } else { rows };
        match order.iter().find(|it| !self.graph.gives(rows.relation, &it.name)) {
            Some(it) => {
                Err(ExpressionError::new("with DISTINCT, only what is selected can be sorted by").word(label(&it.name)))
            }
            None => Ok((rows, order)),
        }
    }
}
