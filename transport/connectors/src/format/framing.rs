//! Where records end. The reader and the decoders share these rules, so chunks can be cut anywhere between records.

use memchr::{memchr, memchr_iter, memchr2};

use super::text::line_text;

/// The longest record, with its line end. A longer line is one reject, and is never held in memory.
pub(crate) const MAX_RECORD_BYTES: usize = 16 << 20;

/// A quote that is still open after this many lines was a stray one. Without a limit, a file full of them would take
/// quadratic time.
const MAX_LINES_IN_RECORD: usize = 1000;

/// Where the records of a file end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Framing {
    /// At each line end.
    Lines,
    /// At each line end outside a quoted cell.
    Csv {
        /// What stands between cells.
        separator: u8,
    },
}

impl Framing {
    /// The length of the first of the whole records in `text`.
    #[cfg(feature = "file")]
    pub(crate) fn first_record(self, text: &[u8]) -> usize {
        let length = match self {
            Self::Lines => memchr(b'\n', text).map(|at| at + 1),
            Self::Csv { separator } => csv_record_length(text, separator, true),
        };
        length.unwrap_or(text.len())
    }

    /// The length of the whole records at the start of `text`. `ended` says that no text follows.
    #[cfg(feature = "file")]
    pub(crate) fn whole_records(self, text: &[u8], ended: bool) -> usize {
        if ended {
            return text.len();
        }
        let after_last_line = |text| memchr::memrchr(b'\n', text).map_or(0, |at| at + 1);
        let Self::Csv { separator } = self else { return after_last_line(text) };
        let mut end = 0;
        while let Some(quote) = memchr(b'"', &text[end..]) {
            end += after_last_line(&text[end..end + quote]);
            match csv_record_length(&text[end..], separator, false) {
                Some(length) => end += length,
                None => return end,
            }
        }
        end + after_last_line(&text[end..])
    }
}

/// The length of the CSV record that starts `text`, with its line end, or `None` if that depends on what follows.
///
/// A quote that never closes properly spoils only its own line, so the records after it still count.
pub(super) fn csv_record_length(text: &[u8], separator: u8, ended: bool) -> Option<usize> {
    let first_line = match memchr(b'\n', text) {
        Some(at) => at + 1,
        None => return ended.then_some(text.len()),
    };
    let too_long = |record: &[u8]| {
        record.len() > MAX_RECORD_BYTES || memchr_iter(b'\n', record).nth(MAX_LINES_IN_RECORD).is_some()
    };
    match walk_quotes(text, separator, ended) {
        Walk::Ends(length) if length == first_line || !too_long(&text[..length]) => Some(length),
        Walk::Unfinished if !ended && !too_long(text) => None,
        _ => Some(first_line),
    }
}

enum Walk {
    Ends(usize),
    Unfinished,
    Broken,
}

fn walk_quotes(text: &[u8], separator: u8, ended: bool) -> Walk {
    let mut at = 0;
    while let Some(found) = memchr2(b'\n', b'"', &text[at..]) {
        at += found + 1;
        if text[at - 1] == b'\n' {
            return Walk::Ends(at);
        }
        if !starts_cell(&text[..at - 1], separator) {
            continue;
        }
        let Some((close, _)) = closing_quote(text, at) else { return Walk::Unfinished };
        at = skip_padding(text, close + 1, separator);
        if text.get(at).is_some_and(|&next| next != separator && next != b'\n') {
            return Walk::Broken;
        }
    }
    if ended { Walk::Ends(text.len()) } else { Walk::Unfinished }
}

fn starts_cell(before: &[u8], separator: u8) -> bool {
    line_text(before).iter().rfind(|&&byte| !is_padding(byte, separator)).is_none_or(|&byte| byte == separator)
}

fn is_padding(byte: u8, separator: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r') && byte != separator
}

#[inline]
pub(super) fn skip_padding(text: &[u8], mut at: usize, separator: u8) -> usize {
    while text.get(at).is_some_and(|&byte| is_padding(byte, separator)) {
        at += 1;
    }
    at
}

/// The quote that closes the cell whose text starts at `at`, and whether the cell holds doubled quotes.
#[inline]
pub(super) fn closing_quote(text: &[u8], mut at: usize) -> Option<(usize, bool)> {
    let mut doubled = false;
    loop {
        at += memchr(b'"', &text[at..])?;
        if text.get(at + 1) != Some(&b'"') {
            return Some((at, doubled));
        }
        doubled = true;
        at += 2;
    }
}
