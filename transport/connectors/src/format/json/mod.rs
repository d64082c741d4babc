//! Reading and writing JSON without losing a digit.

mod lead;
mod scanner;
mod serializer;
mod shuffled;
mod syntax;
mod values;

pub(super) use scanner::Scanner;
pub(super) use serializer::write;
pub(super) use syntax::{entries, fault, is_number, items, unescape, whole_value};

use super::cell::{Cell, Kind};

/// The value at a dotted `path` inside `object`. A key that itself holds dots is tried first.
pub(super) fn reach<'a>(object: Cell<'a>, path: &str) -> Cell<'a> {
    if object.kind != Kind::Nested {
        return Cell::default();
    }
    let named = |name: &str| entries(object.raw).filter(|(key, _)| key.text() == name).last().map(|(_, value)| value);
    named(path)
        .or_else(|| path.split_once('.').and_then(|(first, rest)| Some(reach(named(first)?, rest))))
        .unwrap_or_default()
}
