//! Reading JSON without losing a digit.

mod lead;
mod scanner;
mod shuffled;
mod syntax;
mod values;

pub(super) use scanner::Scanner;
pub(super) use syntax::{entries, fault, is_number, items, unescape, whole_value};

use keyweir_state::redo;

use super::cell::{RawField, RawKind};

/// The value at a dotted `path` inside `object`. A key that itself holds dots is tried first.
pub(super) fn reach<'a>(object: RawField<'a>, path: &str) -> RawField<'a> {
    if object.kind != RawKind::Nested {
        return RawField::default();
    }
    let named = |name: &str| entries(object.raw).filter(|(key, _)| key.text() == name).last().map(|(_, value)| value);
    let inside = |(outer, rest)| Some(reach(named(outer)?, rest)).filter(|cell| cell.kind != RawKind::Missing);
    named(path).or_else(|| splits(path).take(splits_tried()).find_map(inside)).unwrap_or_default()
}

/// Each way to read `path` as a key and a path inside it, since a key may hold dots too.
pub(super) fn splits(path: &str) -> impl Iterator<Item = (&str, &str)> {
    path.match_indices('.').map(|(dot, _)| (&path[..dot], &path[dot + 1..]))
}

/// Format 1 tried only the first.
pub(super) fn splits_tried() -> usize {
    if redo::is_format_1() { 1 } else { usize::MAX }
}
