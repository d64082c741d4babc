//! Reading CSV. It is split here, not by the `csv` crate, because a stray quote must spoil only its own line, and a
//! space may stand before an opening quote.

use memchr::memchr_iter;

use super::Block;
use super::cell::{RawField, RawKind};
use super::framing::{closing_quote, csv_record_length, skip_padding};
use super::vectors::{ByteClassifier, Class, WIDTH, bytes_at};

/// Bounds the memory that one very wide record can take.
const MAX_CELLS: usize = 100_000;

/// All that is needed to read the rows of one file: its layout, and the lines at its top.
pub(super) struct Dialect {
    pub delimiter: u8,
    /// The lines before this one are titles and the header.
    pub first_data_line: u64,
    /// The lines from the first of data up to this one have only words, such as units, in columns of values.
    pub last_unit_line: u64,
    /// The titles and the header, which come again where files were joined end to end.
    pub preamble: Vec<String>,
    /// The header's own line, which is empty if there is none.
    pub header: String,
    pub min_cells: usize,
    /// Any cells after this many are empty.
    pub max_cells: usize,
}

impl Dialect {
    /// Whether `line` has the header's names in another order, as where unlike files were joined end to end.
    #[inline]
    pub fn is_reordered_header(&self, line: &str) -> bool {
        let delimiter = char::from(self.delimiter);
        self.header.len() == line.len()
            && !line.is_empty()
            && line.split(delimiter).all(|name| self.header.split(delimiter).any(|other| other == name))
    }

    /// Refuses a row of the wrong width, whose values may be in the wrong columns.
    #[inline]
    pub fn check_width(&self, cells: &[RawField<'_>]) -> Result<(), String> {
        if cells.len() >= self.min_cells && cells.iter().skip(self.max_cells).all(|cell| cell.is_absent()) {
            return Ok(());
        }
        let expected = if cells.len() < self.min_cells { self.min_cells } else { self.max_cells };
        Err(format!("the row has {} cells, where the file has {expected} columns", cells.len()))
    }
}

/// Each record of `block` without its line end, after the number of its first line.
pub(super) fn records<'a>(block: &Block<'a>, delimiter: u8) -> impl Iterator<Item = (u64, &'a str)> + use<'a> {
    let (mut rest, mut next_line) = (block.text, block.first_line);
    std::iter::from_fn(move || {
        let (record, length, lines) = first_record(rest, delimiter)?;
        rest = &rest[length..];
        next_line += lines;
        Some((next_line - lines, record))
    })
}

/// The record that starts `text`, then how many bytes and how many line ends it takes.
fn first_record(text: &str, delimiter: u8) -> Option<(&str, usize, u64)> {
    let length = csv_record_length(text.as_bytes(), delimiter, true).filter(|length| *length > 0)?;
    let record = &text[..length];
    let lines = memchr_iter(b'\n', record.as_bytes()).count() as u64;
    let record = record.strip_suffix('\n').unwrap_or(record);
    let record = record.strip_suffix('\r').unwrap_or(record);
    Some((record, length, lines))
}

/// Splits the records of one text. A line with no quote is split by its marks, and any other by [`split`].
pub(super) struct Splitter<'a> {
    text: &'a str,
    delimiter: u8,
    at: usize,
    next_line: u64,
    /// Those of the record last split.
    pub cells: Vec<RawField<'a>>,
}

impl<'a> Splitter<'a> {
    pub fn new(block: &Block<'a>, delimiter: u8) -> Self {
        Self { text: block.text, delimiter, at: 0, next_line: block.first_line, cells: Vec::new() }
    }

    /// The next record as [`records`] gives it, and why it has no cells, if it hasn't.
    #[inline(always)]
    pub fn next(&mut self, mark: impl ByteClassifier) -> Option<(u64, &'a str, Result<(), &'static str>)> {
        let (start, line) = (self.at, self.next_line);
        let rest = self.text.get(start..).filter(|rest| !rest.is_empty())?;
        if let Some(end) = self.split_plain_line(mark) {
            (self.at, self.next_line) = (end + 1, line + 1);
            let record = &self.text[start..end];
            return Some((line, record.strip_suffix('\r').unwrap_or(record), Ok(())));
        }
        let (record, length, lines) = first_record(rest, self.delimiter)?;
        (self.at, self.next_line) = (start + length, line + lines);
        Some((line, record, split(record, self.delimiter, &mut self.cells)))
    }

    /// Returns the place of the line's end, unless it has a quote or too many cells, or is so near
    /// the end of the text that a window would pass that.
    #[inline(always)]
    fn split_plain_line(&mut self, mark: impl ByteClassifier) -> Option<usize> {
        let (bytes, mut at) = (self.text.as_bytes(), self.at);
        self.cells.clear();
        let mut passed = at;
        while self.cells.len() + WIDTH <= MAX_CELLS {
            let mut ends = mark(bytes_at(bytes, passed)?, Class::EndsCell(self.delimiter));
            while ends != 0 {
                let end = passed + ends.trailing_zeros() as usize;
                let is_last = bytes[end] != self.delimiter;
                let has_return = is_last && end > at && bytes[end - 1] == b'\r';
                let raw = trim(&self.text[at..end - usize::from(has_return)]);
                self.cells.push(RawField { raw, kind: if raw.is_empty() { RawKind::Null } else { RawKind::Plain } });
                if is_last {
                    return (bytes[end] == b'\n').then_some(end);
                }
                (at, ends) = (end + 1, ends & (ends - 1));
            }
            passed += WIDTH;
        }
        None
    }
}

/// Replaces `cells` with those of `record`.
#[inline]
pub(super) fn split<'a>(record: &'a str, delimiter: u8, cells: &mut Vec<RawField<'a>>) -> Result<(), &'static str> {
    let bytes = record.as_bytes();
    let mut at = 0;
    cells.clear();
    while cells.len() < MAX_CELLS {
        let start = skip_padding(bytes, at, delimiter);
        let (raw, kind) = if bytes.get(start) == Some(&b'"') {
            let (close, doubled) =
                closing_quote(bytes, start + 1).ok_or("a quote is not closed within 1,000 lines and 16 MiB")?;
            at = skip_padding(bytes, close + 1, delimiter);
            if bytes.get(at).is_some_and(|&next| next != delimiter) {
                return Err("text follows a closing quote");
            }
            (&record[start + 1..close], if doubled { RawKind::Doubled } else { RawKind::Plain })
        } else {
            at = bytes[start..].iter().position(|&byte| byte == delimiter).map_or(bytes.len(), |end| start + end);
            (trim(&record[start..at]), RawKind::Plain)
        };
        cells.push(RawField { raw, kind: if raw.is_empty() { RawKind::Null } else { kind } });
        if at == bytes.len() {
            return Ok(());
        }
        at += 1;
    }
    Err("the row has more than 100,000 cells")
}

#[inline(always)]
fn trim(cell: &str) -> &str {
    match (cell.as_bytes().first(), cell.as_bytes().last()) {
        (Some(first), Some(last)) if first.is_ascii_graphic() & last.is_ascii_graphic() => cell,
        _ => cell.trim(),
    }
}
