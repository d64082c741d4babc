//! Reading CSV. It is split here, not by the `csv` crate, because a stray quote must spoil only its own line, and a
//! space may stand before an opening quote.

mod header;
mod layout;

#[cfg(feature = "file")]
pub(crate) use layout::lacks_header;
pub(super) use layout::{Layout, Survey};

use memchr::memchr_iter;

use super::Block;
use super::cell::{Cell, Kind};
use super::framing::{closing_quote, csv_record_length, skip_padding};
use super::vectors::{Class, Mark, WIDTH, bytes_at};

/// Bounds the memory that one very wide record can take.
const MAX_CELLS: usize = 100_000;

/// Each record of `block` without its line end, after the number of its first line.
pub(super) fn records<'a>(block: &Block<'a>, separator: u8) -> impl Iterator<Item = (u64, &'a str)> + use<'a> {
    let (mut rest, mut next_line) = (block.text, block.first_line);
    std::iter::from_fn(move || {
        let (record, length, lines) = first_record(rest, separator)?;
        rest = &rest[length..];
        next_line += lines;
        Some((next_line - lines, record))
    })
}

/// The record that starts `text`, then how many bytes and how many line ends it takes.
fn first_record(text: &str, separator: u8) -> Option<(&str, usize, u64)> {
    let length = csv_record_length(text.as_bytes(), separator, true).filter(|length| *length > 0)?;
    let record = &text[..length];
    let lines = memchr_iter(b'\n', record.as_bytes()).count() as u64;
    let record = record.strip_suffix('\n').unwrap_or(record);
    let record = record.strip_suffix('\r').unwrap_or(record);
    Some((record, length, lines))
}

/// Splits the records of one text. A line with no quote is split by its marks, and any other by [`split`].
pub(super) struct Splitter<'a> {
    text: &'a str,
    separator: u8,
    at: usize,
    next_line: u64,
    /// Those of the record last split.
    pub cells: Vec<Cell<'a>>,
}

impl<'a> Splitter<'a> {
    pub fn new(block: &Block<'a>, separator: u8) -> Self {
        Self { text: block.text, separator, at: 0, next_line: block.first_line, cells: Vec::new() }
    }

    /// The next record as [`records`] gives it, and why it has no cells, if it hasn't.
    #[inline(always)]
    pub fn next(&mut self, mark: impl Mark) -> Option<(u64, &'a str, Result<(), &'static str>)> {
        let (start, line) = (self.at, self.next_line);
        let rest = self.text.get(start..).filter(|rest| !rest.is_empty())?;
        if let Some(end) = self.split_plain_line(mark) {
            (self.at, self.next_line) = (end + 1, line + 1);
            let record = &self.text[start..end];
            return Some((line, record.strip_suffix('\r').unwrap_or(record), Ok(())));
        }
        let (record, length, lines) = first_record(rest, self.separator)?;
        (self.at, self.next_line) = (start + length, line + lines);
        Some((line, record, split(record, self.separator, &mut self.cells)))
    }

    /// Returns the place of the line's end, unless it has a quote or too many cells, or is so near
    /// the end of the text that a window would pass that.
    #[inline(always)]
    fn split_plain_line(&mut self, mark: impl Mark) -> Option<usize> {
        let (bytes, mut at) = (self.text.as_bytes(), self.at);
        self.cells.clear();
        let mut passed = at;
        while self.cells.len() + WIDTH <= MAX_CELLS {
            let mut ends = mark(bytes_at(bytes, passed)?, Class::EndsCell(self.separator));
            while ends != 0 {
                let end = passed + ends.trailing_zeros() as usize;
                let is_last = bytes[end] != self.separator;
                let has_return = is_last && end > at && bytes[end - 1] == b'\r';
                let raw = trim(&self.text[at..end - usize::from(has_return)]);
                self.cells.push(Cell { raw, kind: if raw.is_empty() { Kind::Null } else { Kind::Plain } });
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
pub(super) fn split<'a>(record: &'a str, separator: u8, cells: &mut Vec<Cell<'a>>) -> Result<(), &'static str> {
    let bytes = record.as_bytes();
    let mut at = 0;
    cells.clear();
    while cells.len() < MAX_CELLS {
        let start = skip_padding(bytes, at, separator);
        let (raw, kind) = if bytes.get(start) == Some(&b'"') {
            let (close, doubled) =
                closing_quote(bytes, start + 1).ok_or("a quote is not closed within 1,000 lines and 16 MiB")?;
            at = skip_padding(bytes, close + 1, separator);
            if bytes.get(at).is_some_and(|&next| next != separator) {
                return Err("text follows a closing quote");
            }
            (&record[start + 1..close], if doubled { Kind::Doubled } else { Kind::Plain })
        } else {
            at = bytes[start..].iter().position(|&byte| byte == separator).map_or(bytes.len(), |end| start + end);
            (trim(&record[start..at]), Kind::Plain)
        };
        cells.push(Cell { raw, kind: if raw.is_empty() { Kind::Null } else { kind } });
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
