use compact_str::{CompactString, ToCompactString};
use keyweir_state::{Blob, Key, Row, Value};

use super::convert::{literal_time, spelled_number, text};
use super::tree::Term;
use super::{ExpressionError, RowLayout};
use crate::Reject;

/// NULL, as a part of a key. It starts with a code that Unicode keeps out of text.
pub(crate) const NULL_KEY: &str = "\u{ffff}NULL";
const MAX_FIELDS: usize = 20;
const BITS_PER_FIELD: usize = 3;
pub(crate) const NUMBER: i64 = 1;
const BOOL: i64 = 2;
const TIME: i64 = 4;
/// Bytes that share a key with a value of another kind spell that value, and so give way to it.
const BYTES: i64 = NUMBER | BOOL | TIME;

#[cold]
pub(crate) fn missing_key(name: &str) -> Reject {
    Reject::new(format_args!("the key `{name}` is missing or null"))
}

/// The fields that make a stage's key.
///
/// Keys are text, but a result should give `7` back as a number. So a bit for each field that isn't text goes with the
/// event. Those of a result's events are joined by AND: a field is text if it was text in any, whatever their order.
#[derive(Clone, Debug)]
pub struct KeyFields {
    names: Vec<String>,
    readers: Vec<Term>,
    takes_null: bool,
}

impl KeyFields {
    /// The fields `names` of rows of `layout`. With none, all rows have one key.
    pub fn new(names: &[String], layout: &RowLayout) -> Result<Self, ExpressionError> {
        let readers = if names.len() > MAX_FIELDS {
            Err(ExpressionError::new(format!("a key has at most {MAX_FIELDS} fields")).hint("join some with ||"))
        } else {
            names.iter().map(|name| layout.require(name)).collect()
        };
        Ok(Self {
            names: names.to_vec(),
            readers: readers.map_err(|error| error.within(&names.join(", ")))?,
            takes_null: false,
        })
    }

    /// The same fields, of which one that is NULL makes a key as any other value does.
    pub fn taking_null(self) -> Self {
        Self { takes_null: true, ..self }
    }

    /// The same fields, for rows that no longer hold them. It can only restore a key.
    pub(crate) fn unread(&self) -> Self {
        Self { names: self.names.clone(), readers: Vec::new(), takes_null: self.takes_null }
    }

    /// The names of the fields.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub(super) fn terms(&self) -> &[Term] {
        &self.readers
    }

    /// The key of `row`.
    #[inline(always)]
    pub fn key(&self, row: &[Value]) -> Result<Key, Reject> {
        match self.lone_text(row) {
            Some(text) => Ok(Key::from(text)),
            None => self.spelled_key(row),
        }
    }

    /// The usual key: one field, which is text.
    #[inline(always)]
    fn lone_text<'a>(&self, row: &'a [Value]) -> Option<&'a CompactString> {
        match self.readers[..] {
            [Term::Slot(slot)] if let Value::Text(text) = &row[slot] => Some(text),
            _ => None,
        }
    }

    fn spelled_key(&self, row: &[Value]) -> Result<Key, Reject> {
        let mut parts = Row::new();
        for (name, reader) in self.names.iter().zip(&self.readers) {
            parts.push(match &*reader.value(row)? {
                Value::Null if self.takes_null => NULL_KEY.into(),
                Value::Null => return Err(missing_key(name)),
                Value::Text(text) => Value::Text(text.clone()),
                other => Value::Text(other.to_compact_string()),
            });
        }
        Ok(match &parts[..] {
            [only] => Key::new(&text(only)),
            parts => Key::from_parts(parts.iter().map(text)),
        })
    }

    /// The bits that say which fields aren't text.
    #[inline(always)]
    pub(crate) fn kinds(&self, row: &[Value]) -> i64 {
        if self.lone_text(row).is_some() { 0 } else { self.kinds_of_any(row) }
    }

    fn kinds_of_any(&self, row: &[Value]) -> i64 {
        self.readers.iter().rev().fold(0, |kinds, reader| {
            let kind = match reader.value(row).as_deref() {
                Ok(Value::Number(_)) => NUMBER,
                Ok(Value::Bool(_)) => BOOL,
                Ok(Value::Time(_)) => TIME,
                Ok(Value::Bytes(_)) => BYTES,
                _ => 0,
            };
            kinds << BITS_PER_FIELD | kind
        })
    }

    /// Adds the fields of `key` to `row`.
    pub(crate) fn restore(&self, key: &Key, kinds: i64, row: &mut Row) {
        let restore = |index: usize, part: &str| {
            if self.takes_null && part == NULL_KEY {
                return Value::Null;
            }
            let typed = match kinds >> (index * BITS_PER_FIELD) & (NUMBER | BOOL | TIME) {
                NUMBER => spelled_number(part).map(Value::Number),
                BOOL => Some(Value::Bool(part == "true")),
                TIME => literal_time(part).map(Value::Time),
                BYTES => Blob::parse(part).map(Value::Bytes),
                _ => None,
            };
            typed.unwrap_or_else(|| part.into())
        };
        match self.names.len() {
            0 => {}
            1 => row.push(restore(0, key.as_str())),
            _ => row.extend(key.parts().enumerate().map(|(index, part)| restore(index, &part))),
        }
    }
}
