//! Finds a CSV file's separator, its header and where its data starts.

use std::cmp::Reverse;

use super::header::{self, MAX_TITLE_ROWS, Row, find_top, is_value, most_common};
use super::{records, split};
use crate::format::cell::Cell;
use crate::format::{Block, numbers};

/// In the order that breaks a tie: commas are the most likely to be inside values.
const SEPARATORS: [u8; 4] = [b'\t', b';', b'|', b','];

/// How many rows decide the separator.
const SEPARATOR_ROWS: usize = 200;

/// What a decoder must know of a CSV file.
pub(in crate::format) struct Layout {
    pub separator: u8,
    /// The lines before this one are titles and the header.
    pub first_data_line: u64,
    /// Those lines, which come again where files were joined end to end.
    pub preamble: Vec<String>,
    /// The header's own line, which is empty if there is none.
    header: String,
    /// The lines from the first of data up to this one have only words, such as units, in columns of values.
    pub last_subheading_line: u64,
    /// A row has at least this many cells.
    least_cells: usize,
    /// Any cells after this many are empty.
    most_cells: usize,
}

impl Layout {
    /// Whether `line` has the header's names in another order, as where unlike files were joined end to end.
    #[inline]
    pub fn is_reordered_header(&self, line: &str) -> bool {
        let separator = char::from(self.separator);
        self.header.len() == line.len()
            && !line.is_empty()
            && line.split(separator).all(|name| self.header.split(separator).any(|other| other == name))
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

impl Survey {
    /// Surveys `head`. `is_name` picks out the header; with `needs_header`, some row is taken for it in any case.
    pub fn new(head: &str, is_name: &dyn Fn(&str) -> bool, needs_header: bool) -> Self {
        let stated = stated_separator(head);
        // Any separator but the comma would do for one column.
        let separator = stated
            .or_else(|| (needs_header && is_one_column_of_numbers(head)).then_some(b'\t'))
            .unwrap_or_else(|| find_separator(head, is_name));
        let mut rows = parse_rows(head, separator, usize::MAX);
        rows.retain(|row| stated.is_none() || row.line > 1);

        let (top, has_header) = find_top(&rows, is_name);
        let mut notes = Vec::new();
        let is_data =
            |row: &&Row<'_>| row.has_values() && !row.counts_up() && !row.cells.iter().any(|cell| is_name(cell));
        if let Some(row) = rows.get(top).filter(is_data).filter(|_| needs_header && !has_header) {
            notes.push(format!(
                "warning: line {} is taken for the header; if it is data, add a header above it",
                row.line
            ));
        }
        let has_header = (has_header || needs_header) && !rows.is_empty();
        let first_row = rows.get(top).map_or(head.trim_start().lines().next().unwrap_or(""), |row| row.text).to_owned();
        let mut data = rows.split_off(top + usize::from(has_header));

        if top > 0 {
            notes.push(format!("skipped {top} title {}", if top == 1 { "line" } else { "lines" }));
        }
        let (mut names, mut last_subheading_line) = (None, 0);
        if has_header {
            let subheadings = header::subheadings(&rows[top], &data);
            let mut below: Vec<_> = data.drain(..subheadings).collect();
            last_subheading_line = below.last().map_or(0, |row| row.line);
            let (found, rows_used) = header::names(rows[..top].last(), &rows[top], &below, is_name);
            rows.extend(below.drain(..rows_used));
            names = Some(found);
        }
        let usual_width = most_common(data.iter().map(|row| row.cells.len())).map(|(width, _)| width);
        let (least_cells, most_cells) = match &names {
            Some(names) => widths_under(names, &data, usual_width, &mut notes),
            None => usual_width.map_or((0, usize::MAX), |width| (width.min(widest(&data)), width)),
        };
        let first_data_line = rows.last().map_or(1 + u64::from(stated.is_some()), |row| row.line + 1);
        let preamble = rows.iter().map(|row| row.text.to_owned()).collect();
        let header = if has_header { first_row.clone() } else { String::new() };
        let layout =
            Layout { separator, first_data_line, preamble, header, last_subheading_line, least_cells, most_cells };
        let rows = data
            .into_iter()
            .filter(|row| !layout.preamble.iter().any(|skipped| skipped == row.text))
            .filter(|row| row.cells.len() >= least_cells && row.used_width() <= most_cells)
            .map(|row| row.cells)
            .collect();
        Self { layout, names, rows, first_row, notes }
    }
}

/// Whether `head` goes straight on with rows, in a file that had `header` above its rows before it was truncated.
#[cfg(feature = "file")]
pub(crate) fn lacks_header(head: &str, header: &str) -> bool {
    let old_rows = parse_rows(header, find_separator(header, &|_| false), MAX_TITLE_ROWS);
    let Some(old) = old_rows.iter().max_by_key(|row| row.filled()) else { return false };
    let is_name = |cell: &str| !cell.is_empty() && old.cells.iter().any(|name| name.eq_ignore_ascii_case(cell));
    let rows = parse_rows(head, find_separator(head, &is_name), MAX_TITLE_ROWS);
    let Some((first, rest)) = rows.split_first() else { return false };
    if first.text.trim_start().starts_with('{') || old_rows.iter().any(|row| row.text == first.text) {
        return false;
    }
    if first.cells.iter().zip(&old.cells).any(|(cell, name)| !name.is_empty() && cell == name) {
        return false;
    }
    let is_wide_enough = first.cells.len() >= old.used_width();
    if is_wide_enough && first.has_values() {
        return true;
    }
    // A new header keeps most of the old names, or is words above values.
    let has_old_names = rows.iter().any(|row| row.known_names(&is_name) * 2 > old.filled());
    let has_new_names = is_wide_enough && rest.first().is_some_and(Row::has_values);
    !has_old_names && !has_new_names
}

fn widest(rows: &[Row<'_>]) -> usize {
    rows.iter().map(Row::used_width).max().unwrap_or(0)
}

/// The fewest and the most cells that a row under these `names` may have.
fn widths_under(names: &[String], data: &[Row<'_>], usual: Option<usize>, notes: &mut Vec<String>) -> (usize, usize) {
    let named = names.iter().rposition(|name| !name.is_empty()).map_or(1, |last| last + 1);
    let most = names.len();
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

/// Whether `head` is a name over numbers such as `1,5`, which would otherwise be a title over two columns.
fn is_one_column_of_numbers(head: &str) -> bool {
    let mut lines = head.lines().map(str::trim).filter(|line| !line.is_empty());
    lines.next().is_some_and(|name| !name.bytes().any(|byte| SEPARATORS.contains(&byte)) && !is_value(name))
        && head.contains(',')
        && lines.all(|line| numbers::is_number(line) || numbers::is_placeholder(line))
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
