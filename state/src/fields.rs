//! Builds an object, field by field.

use std::cell::Cell;

use compact_str::CompactString;

use crate::{Decimal, Value};

/// More room than this is not set aside for an object.
const MOST_EXPECTED: usize = 64;
const EMPTY: CompactString = CompactString::const_new("");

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

    /// Adds a number, in its place, for the reason that [`Row::push_number`](crate::Row::push_number) gives.
    #[inline(always)]
    pub fn push_number(&mut self, name: &str, number: Decimal) {
        if let (own_name, Value::Number(slot)) = self.0.push_mut(const { (EMPTY, Value::Number(Decimal::ZERO)) }) {
            *slot = number;
            fill(own_name, name);
        }
    }

    /// The same for text.
    #[inline(always)]
    pub fn push_text(&mut self, name: &str, text: &str) {
        if let (own_name, Value::Text(slot)) = self.0.push_mut(const { (EMPTY, Value::Text(EMPTY)) }) {
            fill(own_name, name);
            fill(slot, text);
        }
    }
}

#[inline(never)]
fn fill(empty: &mut CompactString, text: &str) {
    std::mem::forget(std::mem::replace(empty, CompactString::new(text)));
}

impl From<Fields> for Value {
    #[inline]
    fn from(Fields(fields): Fields) -> Self {
        EXPECTED.set(fields.len().min(MOST_EXPECTED));
        Self::Object(fields.into())
    }
}
