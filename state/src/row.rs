//! A record of a job file, as it passes from stage to stage.

use std::cell::Cell;
use std::fmt;
use std::ops::{Deref, DerefMut};

use compact_str::CompactString;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Decimal, Value};

/// A thread keeps this many rows for reuse, each with room for at most this many slots.
const MOST_SPARES: u32 = 16;
const MOST_SPARE_SLOTS: usize = 64;

#[derive(Default)]
struct RowValues {
    values: Vec<Value>,
    /// While it is spare: the next spare row, and how many follow.
    next: Option<Box<RowValues>>,
    spares_behind: u32,
}

thread_local! {
    static SPARES: Cell<Option<Box<RowValues>>> = const { Cell::new(None) };
}

/// The fields that a job uses of one record, each in the slot that it was given when the job was compiled. It
/// dereferences to a slice of [`Value`].
// It is one pointer, so that a stage passes it on in a register, and its memory is used again, so that an event costs no
// allocation. With the slots inline, copying them took half of a job's time. It is `None` only while it is dropped.
pub struct Row(Option<Box<RowValues>>);

impl Row {
    /// A row with no slots.
    #[inline]
    pub fn new() -> Self {
        let spare = SPARES.try_with(|spares| {
            let mut first = spares.take()?;
            std::mem::forget(spares.replace(first.next.take()));
            Some(first)
        });
        Self(Some(spare.ok().flatten().unwrap_or_default()))
    }

    #[inline(always)]
    fn values(&mut self) -> &mut Vec<Value> {
        &mut self.0.as_mut().expect("only a row that is being dropped has no slots").values
    }

    /// Adds a slot.
    #[inline]
    pub fn push(&mut self, value: Value) {
        self.values().push(value);
    }

    /// Adds a number. It is written in its place: to copy a value whole, just after its parts were written, stalls the
    /// processor.
    #[inline(always)]
    pub fn push_number(&mut self, number: Decimal) {
        if let Value::Number(slot) = self.values().push_mut(const { Value::Number(Decimal::ZERO) }) {
            *slot = number;
        }
    }

    /// Adds a copy of `value`, as [`Row::push_number`] does.
    #[inline(always)]
    pub fn push_copy(&mut self, value: &Value) {
        if let Value::Number(number) = value {
            self.push_number(*number);
        } else if let Value::Text(text) = value {
            if let Value::Text(slot) = self.values().push_mut(const { Value::Text(CompactString::const_new("")) }) {
                std::mem::forget(std::mem::replace(slot, text.clone()));
            }
        } else {
            self.push(value.clone());
        }
    }

    /// Drops all but the first `slots` slots.
    #[inline(always)]
    pub fn truncate(&mut self, slots: usize) {
        if let Some(own) = &mut self.0 {
            own.truncate(slots);
        }
    }

    /// As [`Row::push_number`], for text.
    #[inline(never)]
    pub fn push_text(&mut self, text: &str) {
        if let Value::Text(slot) = self.values().push_mut(const { Value::Text(CompactString::const_new("")) }) {
            std::mem::forget(std::mem::replace(slot, CompactString::new(text)));
        }
    }
}

impl Drop for Row {
    #[inline]
    fn drop(&mut self) {
        let Some(mut slots) = self.0.take().filter(|slots| slots.values.capacity() <= MOST_SPARE_SLOTS) else { return };
        slots.truncate(0);
        let _ = SPARES.try_with(|spares| {
            let mut first = spares.take();
            slots.spares_behind = first.as_ref().map_or(0, |first| first.spares_behind + 1);
            if slots.spares_behind < MOST_SPARES {
                std::mem::forget(std::mem::replace(&mut slots.next, first));
                first = Some(slots);
            }
            std::mem::forget(spares.replace(first));
        });
    }
}

impl RowValues {
    #[inline(always)]
    fn truncate(&mut self, length: usize) {
        // Forgetting a value that holds no memory is much quicker than a call to drop it.
        while self.values.len() > length {
            match self.values.last() {
                Some(Value::Text(text)) if text.is_heap_allocated() => return self.values.truncate(length),
                Some(Value::List(_) | Value::Object(_) | Value::Bytes(_)) => return self.values.truncate(length),
                _ => std::mem::forget(self.values.pop()),
            }
        }
    }
}

impl Default for Row {
    #[inline]
    fn default() -> Self {
        Self::new()
    }
}

impl Clone for Row {
    fn clone(&self) -> Self {
        self.iter().cloned().collect()
    }
}

impl PartialEq for Row {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Row {}

impl fmt::Debug for Row {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(formatter)
    }
}

impl Deref for Row {
    type Target = [Value];

    #[inline]
    fn deref(&self) -> &[Value] {
        self.0.as_ref().map_or(&[], |slots| &slots.values)
    }
}

impl DerefMut for Row {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Value] {
        self.values()
    }
}

impl FromIterator<Value> for Row {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Value>>(values: I) -> Self {
        let mut row = Self::new();
        row.extend(values);
        row
    }
}

impl Extend<Value> for Row {
    #[inline]
    fn extend<I: IntoIterator<Item = Value>>(&mut self, values: I) {
        self.values().extend(values);
    }
}

impl Serialize for Row {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (**self).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Row {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(RowVisitor)
    }
}

struct RowVisitor;

impl<'de> Visitor<'de> for RowVisitor {
    type Value = Row;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list of values")
    }

    #[inline]
    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Row, A::Error> {
        let mut row = Row::new();
        while let Some(value) = access.next_element()? {
            row.push(value);
        }
        Ok(row)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_that_is_used_again_starts_empty_and_only_a_few_are_kept() {
        let rows: Vec<Row> = (0..100).map(|slots| (0..slots).map(Value::from).collect()).collect();
        assert!(rows.iter().enumerate().all(|(slots, row)| row.len() == slots));
        drop(rows);
        let spares = SPARES.take();
        assert_eq!(std::iter::successors(spares.as_ref(), |spare| spare.next.as_ref()).count(), MOST_SPARES as usize);
        SPARES.set(spares);
        assert!(Row::new().is_empty());
    }
}
