//! Finds a CSV file's separator, its header and where its data starts.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{records, split};
use crate::format::cell::Cell;
use crate::format::{Block, numbers, time};

/// In the order that breaks a tie: commas are the most likely to be inside values.
const SEPARATORS: [u8; 4] = [b'\t', b';', b'|', b','];

/// How far down the header may be.
const MAX_TITLE_ROWS: usize = 50;

/// How many rows decide the separator.
const SEPARATOR_ROWS: usize = 200;

/// What a decoder must know of a CSV file.
pub(in crate::format) struct Layout {
    pub separator: u8,
    /// The lines before this one are titles and the header.
    pub first_data_line: u64,
    /// Those lines, which come again where files were joined end to end.
    pub preamble: Vec<String>,
    /// A row has at least this many cells.
    least_cells: usize,
    /// Any cells after this many are empty.
    most_cells: usize,
}

impl Layout {
    /// Whether `line` has the header's names in another order, as where unlike files were joined end to end.
    #[inline]
    pub fn is_reordered_header(&self, line: &str) -> bool {
        let Some(header) = self.preamble.last().filter(|header| header.len() == line.len()) else { return false };
        let separator = char::from(self.separator);
        line.split(separator).all(|name| header.split(separator).any(|other| other == name))
    }

    /// Refuses a row of the wrong width, whose values may be in the wrong columns.
    #[inline]
    pub fn check_width(&self, cells: &[Cell<'_>]) -> Result<(), String> {
        if cells.len() >= self.least_cells && cells.iter().skip(self.most_cells).all(|cell| cell.is_absent()) {
            return Ok(());
        }
        let expected = if cells.len() < self.least_cells { self.least_cells } else { self.most_cells };
        Err(format!("the row has {} cells, where the file has {expected} columns", cells.len()))
    }
}

/// What the head of a CSV file shows.
pub(in crate::format) struct Survey {
    pub layout: Layout,
    pub names: Option<Vec<String>>,
    pub rows: Vec<Vec<String>>,
    /// The header, or else the first row of data, as it was written.
    pub first_row: String,
    pub notes: Vec<String>,
}

struct Row<'a> {
    line: u64,
    text: &'a str,
    cells: Vec<String>,
}

impl Row<'_> {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// The number of cells, less the empty ones at the end.
    fn used_width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    fn has_values(&self) -> bool {
        self.cells.iter().any(|cell| is_value(cell))
    }

    fn known_names(&self, is_name: &dyn Fn(&str) -> bool) -> usize {
        let known = self.cells.iter().filter(|cell| is_name(cell)).count();
        // Data can hold one word that is also a name, as `s` is both "sell" and "symbol".
        if known == 1 && self.has_values() { 0 } else { known }
    }
}

fn is_value(cell: &str) -> bool {
    numbers::is_number(cell) || time::is_date(cell)
}

impl Survey {
    /// Surveys `head`. `is_name` picks out the header; with `needs_header`, some row is taken for it in any case.
    pub fn new(head: &str, is_name: &dyn Fn(&str) -> bool, needs_header: bool) -> Self {
        let stated = stated_separator(head);
        let separator = stated.unwrap_or_else(|| find_separator(head, is_name));
        let mut rows = parse_rows(head, separator, usize::MAX);
        rows.retain(|row| stated.is_none() || row.line > 1);

        let (top, has_header) = find_top(&rows, is_name);
        let has_header = (has_header || needs_header) && !rows.is_empty();
        let first_row = rows.get(top).map_or(head.trim_start().lines().next().unwrap_or(""), |row| row.text).to_owned();
        let data = rows.split_off(top + usize::from(has_header));
        let header = rows.last().filter(|_| has_header);

        let mut notes = Vec::new();
        if top > 0 {
            notes.push(format!("skipped {top} title {}", if top == 1 { "line" } else { "lines" }));
        }
        let usual_width = most_common(data.iter().map(|row| row.cells.len())).map(|(width, _)| width);
        let (least_cells, most_cells) = match header {
            Some(header) => widths_under(header, &data, usual_width, &mut notes),
            None => usual_width.map_or((0, usize::MAX), |width| (width.min(widest(&data)), width)),
        };
        let first_data_line = rows.last().map_or(1 + u64::from(stated.is_some()), |row| row.line + 1);
        let preamble = rows.iter().map(|row| row.text.to_owned()).collect();
        let layout = Layout { separator, first_data_line, preamble, least_cells, most_cells };
        let names = header.map(|header| header.cells.iter().map(|name| name.trim().to_owned()).collect());
        let rows = data
            .into_iter()
            .filter(|row| !layout.preamble.iter().any(|skipped| skipped == row.text))
            .filter(|row| row.cells.len() >= least_cells && row.used_width() <= most_cells)
            .map(|row| row.cells)
            .collect();
        Self { layout, names, rows, first_row, notes }
    }
}

fn widest(rows: &[Row<'_>]) -> usize {
    rows.iter().map(Row::used_width).max().unwrap_or(0)
}

/// The fewest and the most cells that a row under `header` may have.
fn widths_under(header: &Row<'_>, data: &[Row<'_>], usual: Option<usize>, notes: &mut Vec<String>) -> (usize, usize) {
    let named = header.used_width();
    let most = header.cells.len();
    // Where rows end in an empty cell, a number in that cell was pushed there by an unquoted `1,234.5`.
    let longer = || data.iter().filter(|row| row.used_width() > named);
    if longer().count() * 2 <= data.len() && longer().all(|row| is_value(&row.cells[named])) {
        return (named, named);
    }
    let Some(usual) = usual.filter(|&usual| usual > most && widest(data) > most) else { return (named, most) };
    // Some vendors add a column and forget the header. But an unquoted `1,234.5` also makes a row longer, and then
    // pushes a number into the last named column or past it. So that column must hold words, as its rows all do.
    let only_added = data.iter().all(|row| row.cells.len() == usual && !is_value(&row.cells[named - 1]));
    if !only_added {
        return (named, most);
    }
    notes.push(format!("warning: rows have {usual} cells and the header has {most}; the last cells are not read"));
    (named, usual)
}

/// The separator in a first line of `sep=;`, which spreadsheets write and obey.
fn stated_separator(head: &str) -> Option<u8> {
    let line = head.lines().next()?.trim_matches('"');
    match line.as_bytes().split_at_checked(4)? {
        (start, [separator, ..]) if start.eq_ignore_ascii_case(b"sep=") && separator.is_ascii() => Some(*separator),
        _ => None,
    }
}

/// The first `limit` rows that are well formed and hold something.
fn parse_rows(head: &str, separator: u8, limit: usize) -> Vec<Row<'_>> {
    let mut cells = Vec::new();
    records(&Block::new(head, 1), separator)
        .filter_map(|(line, text)| {
            split(text, separator, &mut cells).ok()?;
            Some(Row { line, text, cells: cells.iter().map(|cell| cell.text().into_owned()).collect() })
        })
        .filter(|row| row.filled() > 0)
        .take(limit)
        .collect()
}

/// The most common width, the greater of a tie, and how often it comes.
fn most_common(widths: impl Iterator<Item = usize>) -> Option<(usize, usize)> {
    let mut counts = BTreeMap::new();
    for width in widths {
        *counts.entry(width).or_insert(0) += 1;
    }
    counts.into_iter().max_by_key(|&(_, count)| count)
}

/// The separator that shows the most known names, and then that gives the most rows of one width.
fn find_separator(head: &str, is_name: &dyn Fn(&str) -> bool) -> u8 {
    let score = |separator| {
        let rows = parse_rows(head, separator, SEPARATOR_ROWS);
        // In `a,\tb` the tab only pads.
        if rows.iter().all(|row| row.cells.iter().rev().skip(1).all(|cell| cell.ends_with([',', ';', '|']))) {
            return None;
        }
        let names = rows.iter().take(MAX_TITLE_ROWS).map(|row| row.known_names(is_name)).max().unwrap_or(0);
        let (_, regular) = most_common(rows.iter().map(|row| row.cells.len()).filter(|&width| width > 1))?;
        Some((Reverse((names, regular)), separator))
    };
    SEPARATORS.into_iter().filter_map(score).min_by_key(|&(score, _)| score).map_or(b',', |(_, separator)| separator)
}

/// The first row that isn't a title, and whether it is a header.
fn find_top(rows: &[Row<'_>], is_name: &dyn Fn(&str) -> bool) -> (usize, bool) {
    let usual = most_common(rows.iter().map(Row::filled)).map_or(0, |(filled, _)| filled);
    let rows = &rows[..rows.len().min(MAX_TITLE_ROWS)];
    let is_full = |row: &Row<'_>| row.filled() * 2 > usual;
    let first_data = rows.iter().position(|row| row.filled() * 3 > usual * 2 && row.has_values());
    let best = |score: &dyn Fn(&Row<'_>) -> usize, rows: &[Row<'_>]| {
        let scores = rows.iter().map(score).enumerate().filter(|&(_, score)| score > 0);
        scores.min_by_key(|&(_, score)| Reverse(score))
    };
    let by_name = best(&|row| row.known_names(is_name), rows);
    // One known word below the first data, or in a narrow row, is not enough to skip what is above it.
    let is_sure = |&(at, known): &(usize, usize)| known > 1 || is_full(&rows[at]) && at <= first_data.unwrap_or(at);
    let by_shape = || {
        best(
            &|row| if is_full(row) && !row.has_values() { row.filled() } else { 0 },
            &rows[..first_data.unwrap_or(rows.len())],
        )
    };
    match by_name.filter(is_sure).or_else(by_shape) {
        Some((header, _)) => (header, true),
        // With no header, a narrow row of values at the top is damaged data, and must be rejected rather than skipped.
        None => (rows.iter().position(Row::has_values).unwrap_or(0), false),
    }
}
