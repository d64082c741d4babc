//! Format 1 sent a result to a CSV writer as JSON, and its outboxes and logs still hold those.

use super::fields::{FieldText, Fields};
use crate::format::cell::{RawField, RawKind};
use crate::format::json;

pub(super) fn fields(json: &[u8]) -> Result<Fields, String> {
    let result = str::from_utf8(json).ok().and_then(json::whole_value).ok_or("a result is nested too deeply")?;
    let mut fields = Fields::default();
    fields.are_named = result.kind == RawKind::Nested && result.raw.starts_with('{');
    let cells: Vec<RawField<'_>> = match result.kind {
        RawKind::Nested if fields.are_named => json::entries(result.raw).flat_map(<[_; 2]>::from).collect(),
        RawKind::Nested => json::items(result.raw).collect(),
        _ => vec![result],
    };
    for cell in cells {
        fields.push(FieldText { text: &cell.text(), is_text: matches!(cell.kind, RawKind::String | RawKind::Escaped) });
    }
    Ok(fields)
}
