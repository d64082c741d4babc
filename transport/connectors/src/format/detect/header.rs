//! Tells a CSV file's header from the titles above it and the data below it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::IsName;
use crate::format::csv::{records, split};
use crate::format::{Block, numbers, time};

/// How far down the header may be.
pub(super) const MAX_TITLE_ROWS: usize = 50;
/// How many more rows of words may follow it.
const MAX_SUBHEADINGS: usize = 2;
/// How many columns a merged cell may cover.
const MAX_MERGED: usize = 100;

/// A well-formed row of the head.
pub(super) struct HeadRow<'a> {
    pub line: u64,
    pub text: &'a str,
    pub cells: Vec<String>,
}

impl HeadRow<'_> {
    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// The number of cells, less the empty ones at the end.
    pub fn used_width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    pub fn has_values(&self) -> bool {
        self.cells.iter().any(|cell| is_value(cell))
    }

    /// Whether its values count up by one, as the years or the numbers of a header's columns do.
    pub fn counts_up(&self) -> bool {
        let values = self.cells.iter().filter(|cell| is_value(cell));
        let numbers: Option<Vec<u16>> = values.map(|cell| cell.parse().ok()).collect();
        numbers.is_some_and(|it| it.len() > 1 && it.windows(2).all(|pair| pair[1].checked_sub(pair[0]) == Some(1)))
    }

    pub fn known_names(&self, is_name: IsName<'_>) -> usize {
        let known = self.cells.iter().filter(|cell| is_name(cell)).count();
        // Data can hold one word that is also a name, as `s` is both "sell" and "symbol".
        if known == 1 && self.has_values() { 0 } else { known }
    }
}

/// The first `limit` rows that are well formed and hold something.
pub(super) fn parse_rows(head: &str, delimiter: u8, limit: usize) -> Vec<HeadRow<'_>> {
    let mut cells = Vec::new();
    records(&Block::new(head, 1), delimiter)
        .filter_map(|(line, text)| {
            split(text, delimiter, &mut cells).ok()?;
            Some(HeadRow { line, text, cells: cells.iter().map(|cell| cell.text().into_owned()).collect() })
        })
        .filter(|row| row.filled() > 0)
        .take(limit)
        .collect()
}

pub(super) fn is_value(cell: &str) -> bool {
    numbers::is_number(cell) || time::is_date(cell)
}

/// The most common width, the greater of a tie, and how often it comes.
pub(super) fn most_common(widths: impl Iterator<Item = usize>) -> Option<(usize, usize)> {
    let mut counts = BTreeMap::new();
    for width in widths {
        *counts.entry(width).or_insert(0) += 1;
    }
    counts.into_iter().max_by_key(|&(_, count)| count)
}

/// The first row that isn't a title.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Top {
    pub index: usize,
    pub is_header: bool,
}

pub(super) fn find_top(rows: &[HeadRow<'_>], is_name: IsName<'_>) -> Top {
    let usual = most_common(rows.iter().map(HeadRow::filled)).map_or(0, |(filled, _)| filled);
    let rows = &rows[..rows.len().min(MAX_TITLE_ROWS)];
    let is_full = |row: &HeadRow<'_>| row.filled() * 2 > usual;
    let first_data = rows.iter().position(|row| row.filled() * 3 > usual * 2 && row.has_values());
    let best = |score: &dyn Fn(&HeadRow<'_>) -> usize, rows: &[HeadRow<'_>]| {
        let scores = rows.iter().map(score).enumerate().filter(|&(_, score)| score > 0);
        scores.min_by_key(|&(_, score)| Reverse(score))
    };
    let by_name = best(&|row| row.known_names(is_name), rows);
    // One known word below the first data, or in a narrow row, is not enough to skip what is above it.
    let is_sure = |&(at, known): &(usize, usize)| known > 1 || is_full(&rows[at]) && at <= first_data.unwrap_or(at);
    // Where the data is words too, a row that is fuller than the usual one is no more likely to be the header.
    let enough = if first_data.is_some() { usize::MAX } else { usual };
    let by_shape = || {
        best(
            &|row| if is_full(row) && !row.has_values() { row.filled().min(enough) } else { 0 },
            &rows[..first_data.unwrap_or(rows.len())],
        )
    };
    // A header that leaves its first column unnamed, as an index is, has fewer words than the rows of words below it.
    let by_index = || {
        let first = rows.first().filter(|row| first_data.is_none() && !row.has_values())?;
        let is_distinct = first.cells.iter().collect::<BTreeSet<_>>().len() == first.cells.len();
        (is_distinct && first.cells[0].is_empty() && first.filled() + 1 == usual && first.used_width() == usual)
            .then_some((0, 0))
    };
    // With two columns, such a header has no more words than a title.
    let by_place = || {
        let at = rows.iter().position(HeadRow::has_values)?.checked_sub(1)?;
        let (row, data) = (&rows[at], &rows[first_data?]);
        let is_header = row.used_width() == data.used_width() || row.known_names(is_name) > 0;
        (row.cells.len() == data.cells.len() && is_header).then_some((at, 0))
    };
    match by_name.filter(is_sure).or_else(by_index).or_else(by_shape).or_else(by_place) {
        Some((index, _)) => Top { index, is_header: true },
        // With no header, a narrow row of values at the top is damaged data, and must be rejected rather than skipped.
        None => Top { index: rows.iter().position(HeadRow::has_values).unwrap_or(0), is_header: false },
    }
}

/// How many of the rows `below` a header are not data: they have words in columns of numbers or dates, as a row of units
/// or the lower half of a header does.
pub(super) fn subheadings(header: &HeadRow<'_>, below: &[HeadRow<'_>]) -> usize {
    let words = below.iter().take(MAX_SUBHEADINGS).take_while(|row| !row.has_values()).count();
    let (words, data) = below.split_at(words);
    let holds_values = |column: usize| {
        let mut cells = data.iter().filter_map(|row| row.cells.get(column)).filter(|cell| !is_blank(cell)).peekable();
        cells.peek().is_some() && cells.take(MAX_TITLE_ROWS).all(|cell| is_value(cell))
    };
    let is_subheading = |row: &&HeadRow<'_>| {
        let columns = || (0..row.cells.len()).filter(|column| !is_blank(&row.cells[*column]));
        // One word among numbers may be a bad value, unless the row has nothing else.
        let needed = columns().count().clamp(1, 2);
        row.cells.len() >= header.used_width()
            && columns().filter(|column| holds_values(*column)).nth(needed - 1).is_some()
    };
    words.iter().take_while(is_subheading).count()
}

fn is_blank(cell: &str) -> bool {
    cell.is_empty() || numbers::is_placeholder(cell)
}

/// The name of each column, and how many of the rows `below` the header were needed for them.
///
/// A spreadsheet's merged cells leave a name in only one of two rows, and a long name may be spread over both. So a
/// column takes a name that is expected from any of them, and an empty one is filled in.
pub(super) fn names(
    above: Option<&HeadRow<'_>>,
    header: &HeadRow<'_>,
    below: &[HeadRow<'_>],
    is_name: IsName<'_>,
) -> (Vec<String>, usize) {
    let above = above.filter(|row| row.line + 1 == header.line && row.cells.len() >= header.used_width());
    let others: Vec<_> = (1..).zip(below).chain(above.map(|row| (0, row))).collect();
    let (mut names, mut rows_used) = (Vec::new(), 0);
    let width = below.iter().map(HeadRow::used_width).fold(header.cells.len(), usize::max);
    for column in 0..width {
        let cell = |row: &HeadRow<'_>| row.cells.get(column).map_or("", |cell| cell.trim()).to_owned();
        let own = cell(header);
        let alone = others.iter().map(|(depth, row)| (*depth, cell(row))).filter(|(_, name)| !name.is_empty());
        let merged = |row: &HeadRow<'_>| {
            let mut cells =
                row.cells[..row.cells.len().min(column + 1)].iter().rev().take(MAX_MERGED).map(|cell| cell.trim());
            cells.find(|cell| !cell.is_empty()).unwrap_or_default().to_owned()
        };
        let joined = others.iter().filter_map(|(depth, row)| {
            let (upper, lower) = if *depth == 0 { (merged(row), own.clone()) } else { (merged(header), cell(row)) };
            (!upper.is_empty() && !lower.is_empty()).then(|| (*depth, format!("{upper} {lower}")))
        });
        // A word that the header has in another column is that column's name.
        let is_new = |name: &str| is_name(name) && header.cells.iter().all(|cell| cell.trim() != name);
        let expected = alone.clone().chain(joined).find(|(_, name)| !is_name(&own) && is_new(name));
        let filled_in = || alone.clone().find(|(depth, _)| own.is_empty() && (*depth > 0 || column > 0));
        let (depth, name) = expected.or_else(filled_in).unwrap_or_else(|| (0, own.clone()));
        rows_used = rows_used.max(depth);
        names.push(name);
    }
    (names, rows_used)
}
