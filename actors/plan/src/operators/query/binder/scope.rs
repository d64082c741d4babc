//! What the names in a query stand for.
//!
//! A source's fields aren't known beforehand. So `*` stays open, and a field is added to its scan when it is first named.

use keyweir_behaviours::expression::{ColumnType, Expression, ExpressionError, Operation, RowLayout, Term, suggest};
use keyweir_behaviours::query::{OP, TICK};
use sqlparser::ast;

use super::{Binder, Binding, Rows};
use crate::operators::query::relation::{Computed, RelationId, RelationKind, copy, field};
use crate::operators::query::steps::STAMP;

/// The scan of a table that may have any field, and then each `Select` through which its columns have come.
pub(super) type OpenRecord = Vec<RelationId>;

#[derive(Clone)]
pub(super) enum Output {
    /// One that isn't listed is also a field of the `Rest` beside it.
    Column {
        name: String,
        column: String,
        is_listed: bool,
    },
    Rest {
        record: OpenRecord,
        except: Vec<String>,
    },
}

impl Output {
    pub fn listed(name: &str, column: String) -> Self {
        Self::Column { name: name.to_owned(), column, is_listed: true }
    }

    pub fn is_listed(&self) -> bool {
        !matches!(self, Self::Column { is_listed: false, .. })
    }

    /// The same, unless it has one of `names`.
    pub fn without(&self, names: &[String]) -> Option<Self> {
        match self {
            Self::Column { name, .. } => (!names.contains(name)).then(|| self.clone()),
            Self::Rest { record, except } => {
                Some(Self::Rest { record: record.clone(), except: [except, names].concat() })
            }
        }
    }
}

/// Each name with its column, for a `reader` that must know them all.
pub(super) fn listed<'a>(outputs: &'a [Output], reader: &str) -> Binding<Vec<(&'a str, &'a str)>> {
    let named = |output: &'a Output| match output {
        Output::Column { name, column, .. } => Ok((name.as_str(), column.as_str())),
        Output::Rest { .. } => {
            Err(ExpressionError::new(format!("{reader} can't take `*` of a source, whose fields may be any"))
                .hint("name each column")
                .word("*"))
        }
    };
    outputs.iter().filter(|output| output.is_listed()).map(named).collect()
}

/// `rows` with the names that `alias` gives to their first columns.
pub(super) fn renamed(mut rows: Rows, alias: &ast::TableAlias) -> Binding<Rows> {
    if !alias.columns.is_empty() && listed(&rows.outputs, "a list of names")?.len() < alias.columns.len() {
        return Err(
            ExpressionError::new(format!("`{}` has more names than columns", alias.name)).word(&alias.name.value)
        );
    }
    for (output, new) in rows.outputs.iter_mut().zip(&alias.columns) {
        if let Output::Column { name, .. } = output {
            name.clone_from(&new.name.value);
        }
    }
    Ok(rows)
}

/// The tables of a `FROM`.
#[derive(Clone, Default)]
pub(super) struct Scope {
    /// What each alias stands for.
    pub tables: Vec<(String, Vec<Output>)>,
    /// What `*` stands for.
    pub outputs: Vec<Output>,
    /// The scope around a subquery.
    pub outer: Option<Box<Scope>>,
}

impl Scope {
    pub fn of(alias: Option<&str>, outputs: Vec<Output>) -> Self {
        Self {
            tables: alias.map(|alias| (alias.to_owned(), outputs.clone())).into_iter().collect(),
            outputs,
            outer: None,
        }
    }

    pub fn and(mut self, other: Self) -> Binding<Self> {
        if let Some((alias, _)) = other.tables.iter().find(|(alias, _)| self.table(alias).is_some()) {
            return Err(ExpressionError::new(format!("two tables are called `{alias}`"))
                .hint("give each an alias of its own")
                .word(alias));
        }
        self.tables.extend(other.tables);
        self.outputs.extend(other.outputs);
        Ok(self)
    }

    pub fn table(&self, alias: &str) -> Option<&[Output]> {
        self.tables.iter().find(|(own, _)| own == alias).map(|(_, outputs)| &outputs[..])
    }

    /// The outputs among which `path` is looked for, and what is left of it.
    fn narrowed<'a>(&self, path: &'a str) -> (&[Output], &'a str) {
        let qualified =
            path.match_indices('.').find_map(|(dot, _)| Some((self.table(&path[..dot])?, &path[dot + 1..])));
        let outer = self.outer.as_ref().map(|outer| outer.narrowed(path));
        let is_own = has_column(&self.outputs, path) || records(&self.outputs, path).next().is_some();
        qualified.or(outer.filter(|(_, rest)| rest.len() < path.len() || !is_own)).unwrap_or((&self.outputs, path))
    }

    /// Whether `path` is surely a column.
    pub fn knows(&self, path: &str) -> bool {
        let (outputs, path) = self.narrowed(path);
        has_column(outputs, path)
    }

    /// How many sources may have a field at `path`, which isn't known.
    pub fn possible_sources(&self, path: &str) -> usize {
        let (outputs, rest) = self.narrowed(path);
        if self.knows(path) { 0 } else { records(outputs, rest).count() }
    }
}

/// The columns that `path` names or leads into.
fn columns<'a>(outputs: &'a [Output], path: &'a str) -> impl Iterator<Item = Term> {
    outputs.iter().filter_map(move |output| {
        let Output::Column { name, column, .. } = output else { return None };
        match path.strip_prefix(name.as_str())? {
            "" => Some(field(column)),
            rest => Some(Term::apply(Operation::Member(rest.strip_prefix('.')?.into()), [field(column)])),
        }
    })
}

fn has_column(outputs: &[Output], path: &str) -> bool {
    columns(outputs, path).next().is_some()
}

fn records<'a>(outputs: &'a [Output], path: &'a str) -> impl Iterator<Item = &'a OpenRecord> {
    outputs.iter().filter_map(move |output| match output {
        Output::Rest { record, except } if except.iter().all(|name| name != path) => Some(record),
        _ => None,
    })
}

pub(super) fn is_ambiguous(path: &str) -> ExpressionError {
    ExpressionError::new(format!("`{path}` may be in more than one table"))
        .hint(format!("say which, as in `t.{path}`"))
        .word(path)
}

impl Binder<'_> {
    /// A new scan of the table with this index.
    pub(super) fn scan(&mut self, table: usize) -> Binding<Rows> {
        let (relation, schema) = (self.graph.add(RelationKind::Scan(table, Vec::new()), &[])?, self.tables[table]);
        let hidden: Vec<_> =
            [OP, TICK].into_iter().filter(|_| schema.time.changes.is_some()).map(str::to_owned).collect();
        let known = schema.layout.columns();
        let names = known.clone().unwrap_or_else(|| schema.time.columns.keys().map(String::as_str).collect());
        let mut outputs: Vec<_> =
            known.is_none().then(|| Output::Rest { record: vec![relation], except: Vec::new() }).into_iter().collect();
        for name in names {
            let column = self.record_field(&vec![relation], field(name));
            outputs.push(Output::Column { name: name.to_owned(), column, is_listed: known.is_some() });
        }
        Ok(Rows { relation, outputs: outputs.iter().filter_map(|output| output.without(&hidden)).collect() })
    }

    /// Another reader of `rows`, with columns of its own.
    pub(super) fn share(&mut self, rows: &Rows) -> Binding<Rows> {
        let (relation, mut outputs) =
            (self.graph.add(RelationKind::Select(Vec::new()), &[rows.relation])?, rows.outputs.clone());
        for output in &mut outputs {
            match output {
                Output::Column { column, .. } => {
                    *column = self.column_in(relation, copy(column), self.graph.type_of(&field(column)))
                }
                Output::Rest { record, .. } => record.push(relation),
            }
        }
        Ok(Rows { relation, outputs })
    }

    /// The column of a scan or a `Select` that has `value`, which is added if there is none.
    pub(super) fn column_in(&mut self, relation: RelationId, value: Expression, column_type: ColumnType) -> String {
        let name = self.graph.column(&value.to_string(), column_type);
        let (RelationKind::Scan(_, columns) | RelationKind::Select(columns)) = &mut self.graph.relations[relation].kind
        else {
            unreachable!("only those get columns later");
        };
        match columns.iter().find(|it| it.value == value) {
            Some(known) => known.name.clone(),
            None => columns.push_mut(Computed { name, value }).name.clone(),
        }
    }

    /// The column that has `value`, which is a field of a table's records or a member of the whole.
    pub(super) fn record_field(&mut self, record: &OpenRecord, value: Term) -> String {
        let RelationKind::Scan(table, _) = self.graph.relations[record[0]].kind else {
            unreachable!("it starts at a scan")
        };
        let schema = self.tables[table];
        // A source's `time` may be spelt in any way, so a query has the time that was read from it.
        let stamped =
            || schema.time.columns.iter().filter(|(_, ahead)| **ahead == Default::default()).map(|(name, _)| name);
        let (name, value) = match &value {
            Term::Field(name) if stamped().any(|it| it == name) => (name.as_str(), field(STAMP)),
            Term::Field(name) if name == RowLayout::WHOLE => {
                let with = |whole, name: &String| {
                    Term::call("$with", [whole, Term::Constant(name.as_str().into()), field(STAMP)])
                };
                ("*", stamped().fold(value.clone(), with))
            }
            Term::Field(name) => (name.as_str(), value.clone()),
            Term::Apply(Operation::Member(name), _) => (name.as_str(), value.clone()),
            _ => unreachable!("it is neither"),
        };
        let is_time = value == field(STAMP) || schema.time.columns.contains_key(name);
        let column_type = if is_time { ColumnType::Time } else { schema.type_of(name) };
        let column = self.column_in(record[0], Expression::new(value, name), column_type);
        record[1..].iter().fold(column, |column, select| self.column_in(*select, copy(&column), column_type))
    }

    /// The field `path` of whichever source in `scope` has it. None is asked for it by name, so none warns that it is missing.
    pub(super) fn optional_fields(&mut self, scope: &Scope, path: &str) -> Vec<Term> {
        let (outputs, path) = scope.narrowed(path);
        let member = Term::apply(Operation::Member(path.into()), [field(RowLayout::WHOLE)]);
        records(outputs, path).map(|record| field(&self.record_field(record, member.clone()))).collect()
    }

    /// What `path` stands for in `scope`.
    pub(super) fn column(&mut self, scope: &Scope, path: &str) -> Binding<Term> {
        let (outputs, rest) = scope.narrowed(path);
        if rest == path && path.split_once('.').is_some_and(|(alias, _)| self.forbidden.iter().any(|it| it == alias)) {
            return Err(ExpressionError::new(format!("this subquery can't name `{path}` of a query around it"))
                .hint("only one that merely filters its tables can, of the next query out; join the others in FROM")
                .word(path));
        }
        let mut known: Vec<_> = columns(outputs, rest).collect();
        known.dedup();
        match (known.pop(), &records(outputs, rest).collect::<Vec<_>>()[..]) {
            (Some(only), _) if known.is_empty() => Ok(only),
            (Some(_), _) => Err(is_ambiguous(path)),
            (None, [only]) => Ok(field(&self.record_field(only, field(rest)))),
            (None, []) => {
                let names = outputs
                    .iter()
                    .filter_map(|it| if let Output::Column { name, .. } = it { Some(name.as_str()) } else { None });
                Err(ExpressionError::new(format!("there is no column `{path}`")).hint(suggest(rest, names)).word(path))
            }
            (None, _) => Ok(Term::call(
                "$only",
                [Term::Constant(path.into())].into_iter().chain(self.optional_fields(scope, path)),
            )),
        }
    }

    /// An expression over one row of `scope`.
    pub(super) fn plain(&mut self, scope: &Scope, expression: &ast::Expr) -> Binding<Expression> {
        let term = super::lower(expression)?.rewritten(&mut |term| match term {
            Term::Field(path) => self.column(scope, path).map(Some),
            Term::Aggregate(kind, _) => Err(super::select::is_misplaced(*kind)),
            _ => Ok(None),
        })?;
        Ok(Expression::new(term, expression))
    }
}
