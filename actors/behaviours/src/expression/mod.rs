//! The SQL expressions of job files: parsed once, compiled to the slots of a [`RowLayout`], and evaluated over rows.

mod aggregate_calls;
mod aggregates;
pub(crate) mod arguments;
pub(crate) mod calls;
mod casts;
mod column_types;
pub(crate) mod compiled;
pub(crate) mod convert;
mod error;
mod evaluate;
mod functions;
mod grouping;
pub(crate) mod keys;
mod layout;
mod like;
mod lower;
pub(crate) mod order;
mod parse;
pub(crate) mod plain;
mod selected;
pub(crate) mod slots;
#[cfg(test)]
mod tests;
mod time_arithmetic;
mod time_types;
pub(crate) mod tree;

use std::fmt;

use serde::{Deserialize, Serialize};
use sqlparser::ast;

pub use aggregates::{Accumulator, Aggregates, Finished};
pub use arguments::Arguments;
pub use casts::Casts;
pub use column_types::ColumnType;
pub use compiled::{Condition, Projection};
pub use error::{ExpressionError, nearest, suggest};
pub use grouping::{GroupKind, Grouping};
pub use keys::KeyFields;
pub use layout::RowLayout;
pub use plain::{PlainGrouping, PlainRows};
pub use selected::Selected;
pub use slots::{AggregateSlots, KeptAggregates, Slots};
use time_types::{FieldTypes, TimeType, typed};
pub use tree::{Arithmetic, Comparison, Interval, Operation, Term};

pub use crate::aggregate::named::AggregateKind;
pub use convert::CastType;
pub use lower::lower_in_query;
pub use order::SortDirection;
pub use parse::query as parse_query;

/// A parsed expression. It displays in one spelling, whatever its spacing and comments were.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expression {
    text: String,
    root: Term,
}

impl Expression {
    /// Parses one expression.
    pub fn parse(text: &str) -> Result<Self, ExpressionError> {
        parse::expression(text).and_then(|parsed| Self::lower(&parsed)).map_err(|error| error.within(text))
    }

    fn lower(parsed: &ast::Expr) -> Result<Self, ExpressionError> {
        // Lowering comes first because it refuses trees that are too deep to display.
        let root = lower::lower(parsed)?;
        Ok(Self { text: parsed.to_string(), root })
    }

    /// An expression of a query. Rejects quote `text`.
    pub fn new(root: Term, text: impl fmt::Display) -> Self {
        Self { text: text.to_string(), root }
    }

    /// Its tree.
    pub fn term(&self) -> &Term {
        &self.root
    }

    /// The dotted names of the fields that it reads.
    pub fn fields(&self) -> Vec<&str> {
        self.root.fields()
    }

    /// The tree that is evaluated, and its type.
    pub(crate) fn compile(
        &self,
        fields: &FieldTypes<'_>,
        resolve: &mut tree::Resolver<'_>,
    ) -> Result<(Term, Option<TimeType>), ExpressionError> {
        let compiled = typed(&self.root, fields).and_then(|it| Ok((it.node.compile(resolve)?, it.time_type)));
        compiled.map_err(|error| error.within(&self.text))
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

/// A parsed `select` list. It displays in one spelling, whatever its spacing and comments were.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SelectList {
    text: String,
    /// How many of the columns come before `*`, if it is there.
    wildcard: Option<usize>,
    pub(crate) columns: Vec<(String, Expression)>,
}

impl SelectList {
    /// Parses a list such as `*, price * quantity AS value`.
    pub fn parse(text: &str) -> Result<Self, ExpressionError> {
        parse::select_list(text).and_then(|items| Self::lower(&items)).map_err(|error| error.within(text))
    }

    fn lower(items: &[ast::SelectItem]) -> Result<Self, ExpressionError> {
        let mut list = Self::default();
        for item in items {
            let (parsed, alias) = match item {
                ast::SelectItem::Wildcard(options) if list.wildcard.is_none() && options.opt_exclude.is_none() => {
                    list.wildcard = Some(list.columns.len());
                    continue;
                }
                ast::SelectItem::UnnamedExpr(parsed) => (parsed, None),
                ast::SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias.value.clone())),
                _ => return Err(ExpressionError::new("`*` can only stand once, by itself").hint("name each field")),
            };
            let expression = Expression::lower(parsed)?;
            let name = alias.unwrap_or_else(|| match parsed {
                ast::Expr::Identifier(name) => name.value.clone(),
                ast::Expr::CompoundIdentifier(names) => names[names.len() - 1].value.clone(),
                _ => expression.text.clone(),
            });
            if name.is_empty() || list.columns.iter().any(|(taken, _)| *taken == name) {
                return Err(name_is_taken(&name));
            }
            list.columns.push((name, expression));
        }
        list.text = items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        Ok(list)
    }

    /// A list of these columns, whose names differ.
    pub fn of_columns(columns: Vec<(String, Expression)>) -> Self {
        let text = columns.iter().map(|(_, it)| it.text.as_str()).collect::<Vec<_>>().join(", ");
        Self { text, wildcard: None, columns }
    }

    /// The same list, which must have no `*`, after a copy of each of the fields `names` that it doesn't give.
    pub fn after_copies(mut self, names: &[&str]) -> Self {
        let missing = names.iter().filter(|name| self.names().all(|own| own != **name));
        let copy = |name: &&str| ((*name).to_owned(), Expression::new(Term::Field((*name).to_owned()), name));
        let copies: Vec<_> = missing.map(copy).collect();
        self.columns.splice(..0, copies);
        self
    }

    /// Whether it has `*`.
    pub fn has_wildcard(&self) -> bool {
        self.wildcard.is_some()
    }

    /// Each name with its expression, apart from those of `*`.
    pub fn columns(&self) -> impl Iterator<Item = (&str, &Expression)> {
        self.columns.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// The names that it gives, apart from those of `*`.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|(name, _)| name.as_str())
    }

    /// The field that the column `name` is a plain copy of.
    pub fn origin(&self, name: &str) -> Option<&str> {
        if let Term::Field(field) = self.term_of(name)? { Some(field) } else { None }
    }

    /// What the column `name` is.
    pub fn term_of(&self, name: &str) -> Option<&Term> {
        self.columns.iter().find(|(column, _)| column == name).map(|(_, expression)| expression.term())
    }

    /// The type of each name that it gives, from those of its input's `fields`.
    pub fn column_types(&self, fields: &dyn Fn(&str) -> ColumnType) -> Vec<(&str, ColumnType)> {
        self.columns.iter().map(|(name, it)| (name.as_str(), ColumnType::of(&it.root, fields))).collect()
    }

    /// Each different aggregate in it or in `having`: bytes that say what it is, however it was spelt, and words for it.
    pub fn aggregates(&self, having: Option<&Expression>) -> Vec<(Vec<u8>, String)> {
        let mut found = Vec::new();
        for expression in self.columns.iter().map(|(_, expression)| expression).chain(having) {
            expression.root.walk(&mut |node| {
                let Term::Aggregate(kind, arguments) = node else { return };
                let (identity, fields) = (keyweir_state::codec::encode(node), node.fields().join("` and `"));
                let of = match arguments.first() {
                    _ if fields.is_empty() => "events".to_owned(),
                    Some(Term::Field(_)) => format!("`{fields}`"),
                    _ => format!("an expression over `{fields}`"),
                };
                if found.iter().all(|(known, _)| *known != identity) {
                    found.push((identity, format!("{} of {of}", kind.name())));
                }
            });
        }
        found
    }

    /// The dotted names of the fields that it reads, apart from those of `*`.
    pub fn fields(&self) -> Vec<&str> {
        self.columns.iter().flat_map(|(_, expression)| expression.fields()).collect()
    }
}

impl fmt::Display for SelectList {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

pub(crate) fn name_is_taken(name: &str) -> ExpressionError {
    let problem = match name {
        "" => "a field's name is empty".to_owned(),
        _ => format!("the result would have two fields named `{name}`"),
    };
    ExpressionError::new(problem).hint("give it another name with AS")
}
