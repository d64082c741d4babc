//! One value of a record, found but not yet parsed.

use std::borrow::Cow;

use super::json;

/// How a [`RawField`] was written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum RawKind {
    /// The record has no such field.
    #[default]
    Missing,
    /// JSON's `null`, or an empty CSV cell.
    Null,
    Bool,
    Number,
    /// A JSON string without escapes.
    String,
    /// A JSON string with escapes.
    Escaped,
    /// A JSON object or array.
    Nested,
    /// A CSV cell, which may spell anything.
    Plain,
    /// A CSV cell with doubled quotes.
    Doubled,
}

/// A value's text, without the quotes around it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RawField<'a> {
    pub raw: &'a str,
    pub kind: RawKind,
}

impl<'a> RawField<'a> {
    #[inline]
    pub fn is_absent(self) -> bool {
        matches!(self.kind, RawKind::Missing | RawKind::Null)
    }

    /// What the cell says, which is empty if it is absent.
    #[inline(always)]
    pub fn text(self) -> Cow<'a, str> {
        match self.kind {
            RawKind::Missing | RawKind::Null => Cow::Borrowed(""),
            RawKind::Escaped | RawKind::Doubled => Cow::Owned(self.unescaped()),
            _ => Cow::Borrowed(self.raw),
        }
    }

    #[inline(never)]
    fn unescaped(self) -> String {
        if self.kind == RawKind::Escaped { json::unescape(self.raw) } else { self.raw.replace("\"\"", "\"") }
    }
}
