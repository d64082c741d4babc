use std::fmt;

use keyweir_behaviours::expression::{ColumnType, KeyFields, RowLayout};
use serde::{Deserialize, Serialize};

use crate::settings::{Located, Section};
use crate::{Demand, Schema, SpannedError};

/// A `key`: a field, a list of them, or none for one global key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyColumns(Located<Vec<String>>);

impl KeyColumns {
    pub(super) fn read(section: &Section<'_>) -> Result<Self, SpannedError> {
        Ok(Self(match section.names("key")? {
            Some(names) => names.with(names.iter().map(|name| unquoted(name).to_owned()).collect()),
            None => Located { value: Vec::new(), span: section.span.clone() },
        }))
    }

    pub(super) fn required(section: &Section<'_>) -> Result<Self, SpannedError> {
        section.require("key", "\"id\"", Section::names)?;
        Self::read(section)
    }

    pub(super) fn of(names: Vec<String>) -> Self {
        Self(names.into())
    }

    pub(super) fn names(&self) -> &[String] {
        &self.0
    }

    pub(super) fn demand(&self) -> Demand {
        Demand::default().with_keys(self.0.iter().map(String::as_str))
    }

    /// What reads it from rows of `layout`.
    pub fn bind(&self, layout: &RowLayout) -> Result<KeyFields, SpannedError> {
        self.0.blame(KeyFields::new(&self.0, layout))
    }

    /// Its fields as a result has them. A list or an object comes back as its text.
    pub(super) fn types<'a>(&'a self, input: &'a Schema) -> impl Iterator<Item = (&'a str, ColumnType)> {
        self.0.iter().map(|name| match input.type_of(name) {
            ColumnType::List | ColumnType::Object | ColumnType::Bytes => (name.as_str(), ColumnType::Any),
            kept => (name.as_str(), kept),
        })
    }
}

/// A field is a plain name, but one with spaces may well be quoted as it is in expressions.
pub(super) fn unquoted(name: &str) -> &str {
    let inner = name.strip_prefix('"').and_then(|name| name.strip_suffix('"'));
    inner.filter(|inner| !inner.is_empty() && !inner.contains('"')).unwrap_or(name)
}

impl fmt::Display for KeyColumns {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_slice() {
            [] => formatter.write_str("with one global key"),
            names => write!(formatter, "by `{}`", names.join("`, `")),
        }
    }
}
