//! Settings as data, each with the bytes of the file that gave it.

use std::fmt::Display;
use std::ops::{Deref, DerefMut, Range};

use keyweir_behaviours::expression::ExpressionError;
use serde::{Deserialize, Serialize};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::SpannedError;

/// A value, and where it stands in its file. That is for messages alone: it is neither stored nor compared.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Located<T> {
    /// The value.
    pub value: T,
    /// Its bytes in the file.
    #[serde(skip)]
    pub span: Range<usize>,
}

impl<T> Located<T> {
    /// A mistake in this value.
    pub fn flaw(&self, problem: impl Display) -> SpannedError {
        SpannedError::new(&self.span, problem)
    }

    /// Places the error of compiling this value.
    pub fn blame<R>(&self, result: Result<R, ExpressionError>) -> Result<R, SpannedError> {
        result.map_err(|error| SpannedError::in_expression(&self.span, error))
    }

    /// Another value, from the same bytes.
    pub fn with<U>(&self, value: U) -> Located<U> {
        Located { value, span: self.span.clone() }
    }
}

impl<T> From<T> for Located<T> {
    fn from(value: T) -> Self {
        Self { value, span: 0..0 }
    }
}

impl<T: PartialEq> PartialEq for Located<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Located<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

/// The value of a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Item {
    Text(String),
    Integer(i64),
    Flag(bool),
    List(Vec<Located<Item>>),
    Table(SettingsTable),
    /// No key takes it, as none does a fraction.
    Other,
}

impl Item {
    fn of(item: &Spanned<DeValue<'_>>) -> Located<Self> {
        let value = match item.get_ref() {
            DeValue::String(text) => Self::Text(text.to_string()),
            DeValue::Integer(it) => i64::from_str_radix(it.as_str(), it.radix()).map_or(Self::Other, Self::Integer),
            DeValue::Boolean(flag) => Self::Flag(*flag),
            DeValue::Array(items) => Self::List(items.iter().map(Self::of).collect()),
            DeValue::Table(table) => Self::Table(SettingsTable::of(table)),
            DeValue::Datetime(time) => Self::Text(time.to_string()),
            DeValue::Float(_) => Self::Other,
        };
        Located { value, span: item.span() }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn as_table(&self) -> Option<&SettingsTable> {
        if let Self::Table(table) = self { Some(table) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Setting {
    pub key: Located<String>,
    pub item: Located<Item>,
}

/// Keys and their values, in the order of the keys. A secret stands in it by its name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SettingsTable(pub(super) Vec<Setting>);

impl SettingsTable {
    /// Reads a job file's text.
    pub fn parse(text: &str) -> Result<Self, SpannedError> {
        let document = DeTable::parse(text).map_err(|error| {
            SpannedError::new(
                &error.span().unwrap_or_default(),
                format_args!("this is not valid TOML: {}", error.message()),
            )
            .hint("text goes in quotes, and each source, stage and sink starts with its word in [[double brackets]]")
        })?;
        Ok(Self::of(document.get_ref()))
    }

    fn of(table: &DeTable<'_>) -> Self {
        let settings = table.iter().map(|(key, item)| Setting {
            key: Located { value: key.get_ref().to_string(), span: key.span() },
            item: Item::of(item),
        });
        let mut settings: Vec<_> = settings.collect();
        settings.sort_by(|left, right| left.key.value.cmp(&right.key.value));
        Self(settings)
    }

    pub(super) fn find(&self, key: &str) -> Option<&Setting> {
        self.0.binary_search_by(|setting| setting.key.as_str().cmp(key)).ok().map(|index| &self.0[index])
    }

    pub(crate) fn text(&self, key: &str) -> Option<&str> {
        self.find(key)?.item.as_text()
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|setting| setting.key.as_str())
    }

    /// Sets a flag that it hasn't.
    pub(crate) fn add_flag(&mut self, key: &str) {
        let at = self.0.partition_point(|setting| setting.key.as_str() < key);
        self.0.insert(at, Setting { key: key.to_owned().into(), item: Item::Flag(true).into() });
    }

    /// The settings whose keys are to be kept.
    pub fn only(&self, is_kept: impl Fn(&str) -> bool) -> Self {
        Self(self.0.iter().filter(|setting| is_kept(&setting.key)).cloned().collect())
    }
}
