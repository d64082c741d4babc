//! Finds a CSV file's header, where its rows start, and how wide they are.

use std::ops::RangeInclusive;

use super::header::{self, HeadRow, MAX_TITLE_ROWS, Top, find_top, is_value, most_common, parse_rows};
use super::{IsName, Sample, delimiter, loosely_equal};
use crate::format::Layout;
use crate::format::csv::Dialect;

pub(super) fn complete(layout: &mut Layout, head: &str, is_name: IsName<'_>, needs_header: bool) -> Sample {
    let delimiter = layout.delimiter_byte().unwrap_or_else(|| delimiter::detect(head, is_name, needs_header));
    layout.delimiter = Some(delimiter.into());
    let declaration_lines = u64::from(delimiter::declared(head).is_some());
    let mut rows = parse_rows(head, delimiter, usize::MAX);
    rows.retain(|row| row.line > declaration_lines);

    let top = top(layout, &rows, is_name, needs_header);
    let header = rows.get(top.index).filter(|_| top.is_header);
    if header.is_some() {
        complete_header(layout, &rows, top.index, is_name);
    }
    let last_title_line = rows[..top.index].last().map_or(declaration_lines, |row| row.line);
    let skip_lines = *layout.skip_lines.get_or_insert(header.map_or(last_title_line, |row| row.line - 1));
    let first_data_line = header.map_or(skip_lines + 1, |row| row.line) + *layout.header_lines.get_or_insert(0);
    let last_unit_line = first_data_line + *layout.unit_lines.get_or_insert(0) - 1;

    let data = &rows[rows_up_to(&rows, last_unit_line)..];
    if (layout.min_cells.is_none() || layout.max_cells.is_none())
        && let Some(widths) = widths(layout.columns.as_deref(), data)
    {
        let max_cells = *layout.max_cells.get_or_insert(layout.min_cells.unwrap_or(0).max(*widths.end()));
        layout.min_cells.get_or_insert(max_cells.min(*widths.start()));
    }
    let dialect = Dialect {
        delimiter,
        first_data_line,
        last_unit_line,
        preamble: rows[..rows_up_to(&rows, first_data_line - 1)].iter().map(|row| row.text.to_owned()).collect(),
        header: header.map_or("", |row| row.text).to_owned(),
        min_cells: layout.min_cells.unwrap_or(0),
        max_cells: layout.max_cells.unwrap_or(usize::MAX),
    };
    let first_row = rows.get(top.index).map_or(head.trim_start().lines().next().unwrap_or(""), |row| row.text);
    let (first_row, notes) = (first_row.to_owned(), notes(layout, &rows, top, is_name));
    let rows = rows
        .into_iter()
        .filter(|row| row.line > last_unit_line && !dialect.preamble.iter().any(|skipped| skipped == row.text))
        .filter(|row| row.cells.len() >= dialect.min_cells && row.used_width() <= dialect.max_cells)
        .map(|row| row.cells)
        .collect();
    Sample { names: layout.columns.clone(), rows, first_row, dialect: Some(dialect), notes, ..Sample::default() }
}

/// How many of `rows` start at or before `line`.
fn rows_up_to(rows: &[HeadRow<'_>], line: u64) -> usize {
    rows.partition_point(|row| row.line <= line)
}

fn top(layout: &Layout, rows: &[HeadRow<'_>], is_name: IsName<'_>, needs_header: bool) -> Top {
    let skipped = layout.skip_lines.map(|lines| rows_up_to(rows, lines));
    let first = skipped.unwrap_or(0);
    if let Some(lines) = layout.header_lines {
        return Top { index: first, is_header: lines > 0 };
    }
    if let Some(columns) = &layout.columns {
        let is_column = |cell: &str| !cell.is_empty() && columns.iter().any(|name| loosely_equal(name, cell));
        let mut candidates = rows[first..].iter().take(if skipped.is_some() { 1 } else { MAX_TITLE_ROWS });
        let header = candidates.position(|row| row.known_names(&is_column) * 2 > columns.len());
        return Top { index: first + header.unwrap_or(0), is_header: header.is_some() };
    }
    let found = find_top(&rows[first..], is_name);
    match skipped {
        Some(index) => Top { index, is_header: needs_header || found == Top { index: 0, is_header: true } },
        None => Top { is_header: needs_header || found.is_header, ..found },
    }
}

/// Fills in the columns, and the lines of the header that starts with the row at `index` and of the units below it.
fn complete_header(layout: &mut Layout, rows: &[HeadRow<'_>], index: usize, is_name: IsName<'_>) {
    let header = &rows[index];
    let stated_end = layout.header_lines.map(|lines| rows_up_to(rows, header.line + lines - 1));
    let words_end = || {
        let start = stated_end.unwrap_or(index + 1);
        start + header::subheadings(header, &rows[start..])
    };
    if layout.columns.is_none() || layout.header_lines.is_none() {
        let below = &rows[index + 1..stated_end.unwrap_or_else(words_end)];
        let (names, rows_used) = header::names(rows[..index].last(), header, below, is_name);
        layout.columns.get_or_insert(names);
        layout.header_lines.get_or_insert(rows[index + rows_used].line + 1 - header.line);
    }
    let first_data_line = header.line + layout.header_lines.unwrap_or(1);
    layout.unit_lines.get_or_insert_with(|| (rows[words_end() - 1].line + 1).saturating_sub(first_data_line));
}

/// The fewest and the most cells that a row may have, if there are names or rows to show that.
fn widths(names: Option<&[String]>, data: &[HeadRow<'_>]) -> Option<RangeInclusive<usize>> {
    let usual = most_common(data.iter().map(|row| row.cells.len())).map(|(width, _)| width);
    let widest = data.iter().map(HeadRow::used_width).max().unwrap_or(0);
    let Some(names) = names else { return usual.map(|usual| usual.min(widest)..=usual) };
    let named = names.iter().rposition(|name| !name.is_empty()).map_or(1, |last| last + 1);
    // Where rows end in an empty cell, a number in that cell was pushed there by an unquoted `1,234.5`.
    let longer = || data.iter().filter(|row| row.used_width() > named);
    if longer().count() * 2 <= data.len() && longer().all(|row| is_value(&row.cells[named])) {
        return Some(named..=named);
    }
    // Some vendors add a column and forget the header. But an unquoted `1,234.5` also makes a row longer, and then
    // pushes a number into the last named column or past it. So that column must hold words, as its rows all do.
    let only_adds = |&usual: &usize| {
        usual.min(widest) > names.len()
            && data.iter().all(|row| row.cells.len() == usual && !is_value(&row.cells[named - 1]))
    };
    Some(named..=usual.filter(only_adds).unwrap_or(names.len()))
}

/// What is skipped, and where the head doesn't look as its layout says.
fn notes(layout: &Layout, rows: &[HeadRow<'_>], top: Top, is_name: IsName<'_>) -> Vec<String> {
    let mut notes = Vec::new();
    match &rows[top.index..] {
        [row, ..]
            if top.is_header && row.has_values() && !row.counts_up() && !row.cells.iter().any(|it| is_name(it)) =>
        {
            notes.push(format!(
                "warning: line {} is taken for the header; if it is data, add a header above it, or set `columns`",
                row.line
            ));
        }
        [row, next, ..] if !top.is_header && layout.columns.is_some() && !row.has_values() && next.has_values() => {
            notes.push(format!(
                "warning: line {} is read as data; if it is a header, set `header_lines` to 1",
                row.line
            ));
        }
        _ => {}
    }
    if top.index > 0 {
        notes.push(format!("skipped {} title {}", top.index, if top.index == 1 { "line" } else { "lines" }));
    }
    if let (Some(names), Some(cells)) = (layout.columns.as_ref().map(Vec::len), layout.max_cells)
        && cells > names
    {
        notes.push(format!("warning: rows have {cells} cells and the header has {names}; the last cells are not read"));
    }
    notes
}

/// Whether `head` goes straight on with rows, in a file that had `header` above its rows before it was truncated.
#[cfg(feature = "file")]
pub(crate) fn lacks_header(head: &str, header: &str, stated: Option<u8>) -> bool {
    let old_rows =
        parse_rows(header, stated.unwrap_or_else(|| delimiter::most_regular(header, &|_| false)), MAX_TITLE_ROWS);
    let Some(old) = old_rows.iter().max_by_key(|row| row.filled()) else { return false };
    let is_name = |cell: &str| !cell.is_empty() && old.cells.iter().any(|name| name.eq_ignore_ascii_case(cell));
    let rows = parse_rows(head, stated.unwrap_or_else(|| delimiter::most_regular(head, &is_name)), MAX_TITLE_ROWS);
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
    let has_new_names = is_wide_enough && rest.first().is_some_and(HeadRow::has_values);
    !has_old_names && !has_new_names
}
