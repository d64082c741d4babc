//! Builds an object, field by field.

use std::cell::Cell;

use compact_str::CompactString;

use crate::Value;

/// More room than this is not set aside for an object.
const MOST_EXPECTED: usize = 64;

thread_local! {
    /// How many fields the last object had. Most have as many as the one before, and so are allocated once.
    static EXPECTED: Cell<usize> = const { Cell::new(0) };
}

/// The fields of an object that is being read.
pub struct Fields(Vec<(CompactString, Value)>);

impl Default for Fields {
    #[inline]
    fn default() -> Self {
        Self(Vec::with_capacity(EXPECTED.get()))
    }
}

impl Fields {
    /// Adds a field.
    #[inline(always)]
    pub fn push(&mut self, name: &str, value: Value) {
        self.0.push((CompactString::new(name), value));
    }
}

impl From<Fields> for Value {
    #[inline]
    fn from(Fields(fields): Fields) -> Self {
        EXPECTED.set(fields.len().min(MOST_EXPECTED));
        Self::Object(fields.into())
    }
}
