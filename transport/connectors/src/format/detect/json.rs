//! Finds which fields the first records of JSON have.

use std::collections::HashMap;

use super::Sample;
use crate::format::cell::{RawField, RawKind};
use crate::format::{Block, json};

/// JSON whose keys are data, such as ids, would otherwise have a column for each.
pub(in crate::format) const MAX_JSON_NAMES: usize = 1000;

/// Whether a file that begins with `start` is an array of objects, or an empty array.
#[cfg(feature = "file")]
pub(crate) fn is_json_array(start: &[u8]) -> bool {
    let Some(rest) = crate::format::text::line_text(start).trim_ascii_start().strip_prefix(b"[") else { return false };
    rest.trim_ascii_start().starts_with(b"{") || rest.trim_ascii() == b"]"
}

pub(super) fn sample(head: &str) -> Sample {
    let (mut sample, mut positions) = (Sample::default(), HashMap::new());
    for (_, line) in Block::new(head, 1).lines() {
        if sample.first_row.is_empty() {
            sample.first_row = line.to_owned();
        }
        if let Some(object) = json::whole_value(line).filter(|value| is_object(*value)) {
            let mut row = Vec::new();
            flatten(object, "", &mut positions, &mut row);
            sample.rows.push(row);
        }
    }
    let mut names = vec![String::new(); positions.len()];
    positions.into_iter().for_each(|(name, position)| names[position] = name);
    Sample { names: Some(names), ..sample }
}

fn is_object(value: RawField<'_>) -> bool {
    value.kind == RawKind::Nested && value.raw.starts_with('{')
}

/// Puts each field of `object` into `row`, at the position of its dotted name.
fn flatten(object: RawField<'_>, prefix: &str, positions: &mut HashMap<String, usize>, row: &mut Vec<String>) {
    for (key, value) in json::entries(object.raw) {
        let name = format!("{prefix}{}", key.text());
        let next = positions.len();
        if next >= MAX_JSON_NAMES && !positions.contains_key(&name) {
            continue;
        }
        let inner_prefix = is_object(value).then(|| format!("{name}."));
        let position = *positions.entry(name).or_insert(next);
        row.resize(row.len().max(position + 1), String::new());
        match inner_prefix {
            Some(prefix) if prefix.len() < 1000 => flatten(value, &prefix, positions, row),
            _ => row[position] = value.text().into_owned(),
        }
    }
}
