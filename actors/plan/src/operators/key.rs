use std::fmt;

use keyweir_behaviours::expression::{ColumnType, KeyFields, Layout};
use serde::{Deserialize, Serialize};

use crate::settings::{Located, Section};
use crate::{Demand, Flaw, Schema};

/// A `key`: a field, a list of them, or none for one global key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Key(Located<Vec<String>>);

impl Key {
    pub(super) fn read(section: &Section<'_>) -> Result<Self, Flaw> {
        Ok(Self(match section.names("key")? {
            Some(names) => names.with(names.iter().map(|name| unquoted(name).to_owned()).collect()),
            None => Located { value: Vec::new(), span: section.span.clone() },
        }))
    }

    pub(super) fn required(section: &Section<'_>) -> Result<Self, Flaw> {
        section.require("key", "\"id\"", Section::names)?;
        Self::read(section)
    }

    pub(super) fn demand(&self) -> Demand {
        Demand::default().with_keys(self.0.iter().map(String::as_str))
    }

    /// What reads it from rows of `layout`.
    pub fn bind(&self, layout: &Layout) -> Result<KeyFields, Flaw> {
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

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_slice() {
            [] => formatter.write_str("with one global key"),
            names => write!(formatter, "by `{}`", names.join("`, `")),
        }
    }
}
