//! The order of an `ORDER BY`.

use std::cmp::Ordering;

use keyweir_state::Value;
use serde::{Deserialize, Serialize};
use sqlparser::ast;

/// How one column is sorted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SortDirection {
    /// Whether the greatest comes first.
    pub is_descending: bool,
    /// Otherwise NULL comes last, in either direction.
    pub has_nulls_first: bool,
}

impl From<&ast::OrderByOptions> for SortDirection {
    fn from(options: &ast::OrderByOptions) -> Self {
        let is_descending = options.sort == Some(ast::OrderBySort::Desc);
        Self { is_descending, has_nulls_first: options.nulls_first == Some(true) }
    }
}

/// The directions of a row's first columns. The rest ascend.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct SortOrder(pub Vec<SortDirection>);

impl SortOrder {
    /// Compares as many columns as both rows have.
    pub fn compare(&self, left: &[Value], right: &[Value]) -> Ordering {
        for (index, (left, right)) in left.iter().zip(right).enumerate() {
            let SortDirection { is_descending, has_nulls_first } = self.0.get(index).copied().unwrap_or_default();
            let is_reversed = if left.is_null() || right.is_null() { !has_nulls_first } else { is_descending };
            let ordering = if is_reversed { right.cmp(left) } else { left.cmp(right) };
            if ordering.is_ne() {
                return ordering;
            }
        }
        Ordering::Equal
    }

    /// The order as a constant of an expression.
    pub fn to_value(&self) -> Value {
        Value::List(self.0.iter().flat_map(|it| [it.is_descending.into(), it.has_nulls_first.into()]).collect())
    }

    pub fn of_value(value: &Value) -> Self {
        let Value::List(flags) = value else { return Self::default() };
        let direction = |[is_descending, has_nulls_first]: &[Value; 2]| SortDirection {
            is_descending: *is_descending == true.into(),
            has_nulls_first: *has_nulls_first == true.into(),
        };
        Self(flags.as_chunks().0.iter().map(direction).collect())
    }
}
