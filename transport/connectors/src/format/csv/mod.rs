//! Reading CSV. It is split here, not by the `csv` crate, because a stray quote must spoil only its own line, and a
//! space may stand before an opening quote.

mod layout;

pub(super) use layout::{Layout, Survey};

use memchr::{memchr, memchr_iter};

use super::Block;
use super::cell::{Cell, Kind};
use super::framing::{closing_quote, csv_record_length, skip_padding};

/// Each record of `block` without its line end, after the number of its first line.
pub(super) fn records<'a>(block: &Block<'a>, separator: u8) -> impl Iterator<Item = (u64, &'a str)> + use<'a> {
    let (mut rest, mut next_line) = (block.text, block.first_line);
    let has_quotes = memchr(b'"', rest.as_bytes()).is_some();
    std::iter::from_fn(move || {
        if rest.is_empty() {
            return None;
        }
        let (bytes, line) = (rest.as_bytes(), next_line);
        let length = if has_quotes {
            let length = csv_record_length(bytes, separator, true)?;
            next_line += memchr_iter(b'\n', &bytes[..length]).count() as u64;
            length
        } else {
            next_line += 1;
            memchr(b'\n', bytes).map_or(bytes.len(), |at| at + 1)
        };
        let record;
        (record, rest) = rest.split_at(length);
        let record = record.strip_suffix('\n').unwrap_or(record);
        let record = record.strip_suffix('\r').unwrap_or(record);
        // Files that were joined end to end have byte order marks inside.
        Some((line, record.strip_prefix('\u{feff}').unwrap_or(record)))
    })
}

/// Replaces `cells` with those of `record`.
#[inline]
pub(super) fn split<'a>(record: &'a str, separator: u8, cells: &mut Vec<Cell<'a>>) -> Result<(), &'static str> {
    /// Bounds the memory that one very wide record can take.
    const MAX_CELLS: usize = 100_000;

    let bytes = record.as_bytes();
    let mut at = 0;
    cells.clear();
    while cells.len() < MAX_CELLS {
        let start = skip_padding(bytes, at, separator);
        let (raw, kind) = if bytes.get(start) == Some(&b'"') {
            let (close, doubled) = closing_quote(bytes, start + 1).ok_or("a quote is never closed")?;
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

#[inline]
fn trim(cell: &str) -> &str {
    match cell.as_bytes() {
        [first, .., last] if first.is_ascii_graphic() && last.is_ascii_graphic() => cell,
        _ => cell.trim(),
    }
}
