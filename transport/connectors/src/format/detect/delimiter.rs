//! Finds what stands between the cells of CSV.

use std::cmp::Reverse;

use super::IsName;
use super::header::{MAX_TITLE_ROWS, is_value, most_common, parse_rows};
use crate::format::numbers;

/// In the order that breaks a tie: commas are the most likely to be inside values.
const DELIMITERS: [u8; 4] = [b'\t', b';', b'|', b','];

/// How many rows decide the delimiter.
const DELIMITER_ROWS: usize = 200;

pub(super) fn detect(head: &str, is_name: IsName<'_>, needs_header: bool) -> u8 {
    // Any delimiter but the comma would do for one column.
    declared(head)
        .or_else(|| (needs_header && is_one_column_of_numbers(head)).then_some(b'\t'))
        .unwrap_or_else(|| most_regular(head, is_name))
}

/// The delimiter in a first line of `sep=;`, which spreadsheets write and obey.
pub(super) fn declared(head: &str) -> Option<u8> {
    let line = head.lines().next()?.trim_matches('"');
    match line.as_bytes().split_at_checked(4)? {
        (start, [delimiter, ..]) if start.eq_ignore_ascii_case(b"sep=") && delimiter.is_ascii() => Some(*delimiter),
        _ => None,
    }
}

/// Whether `head` is a name over numbers such as `1,5`, which would otherwise be a title over two columns.
fn is_one_column_of_numbers(head: &str) -> bool {
    let mut lines = head.lines().map(str::trim).filter(|line| !line.is_empty());
    lines.next().is_some_and(|name| !name.bytes().any(|byte| DELIMITERS.contains(&byte)) && !is_value(name))
        && head.contains(',')
        && lines.all(|line| numbers::is_number(line) || numbers::is_placeholder(line))
}

/// The delimiter that shows the most known names, and then that gives the most rows of one width.
pub(super) fn most_regular(head: &str, is_name: IsName<'_>) -> u8 {
    let score = |delimiter| {
        let rows = parse_rows(head, delimiter, DELIMITER_ROWS);
        // In `a,\tb` the tab only pads.
        if rows.iter().all(|row| row.cells.iter().rev().skip(1).all(|cell| cell.ends_with([',', ';', '|']))) {
            return None;
        }
        let names = rows.iter().take(MAX_TITLE_ROWS).map(|row| row.known_names(is_name)).max().unwrap_or(0);
        let (_, regular) = most_common(rows.iter().map(|row| row.cells.len()).filter(|&width| width > 1))?;
        Some((Reverse((names, regular)), delimiter))
    };
    DELIMITERS.into_iter().filter_map(score).min_by_key(|&(score, _)| score).map_or(b',', |(_, delimiter)| delimiter)
}
