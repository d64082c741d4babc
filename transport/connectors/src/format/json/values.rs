//! Finds the end of a plain string or number with vectors. Any other value goes to the full parser.

use super::lead::Prefix;
use super::syntax::{Token, value};
use crate::format::cell::{RawField, RawKind};
use crate::format::vectors::{ByteBlock, ByteClassifier, Class, WIDTH, bytes_at};

/// A window, and the byte after it.
const AHEAD: usize = WIDTH + 1;

/// Passes `lead`, which must fit in a window, and its value, if they are at `at`. Returns the place after them.
#[inline(always)]
pub(super) fn take_after<'a>(
    lead: &Prefix<'_>,
    text: &'a str,
    at: usize,
    cells: &mut [RawField<'a>],
    mark: impl ByteClassifier,
) -> Option<usize> {
    // One check of the bounds does for the lead and the value, whatever the lead's length.
    let both: &[u8; 2 * WIDTH + AHEAD] = bytes_at(text.as_bytes(), at)?;
    let length = lead.bytes.len() % (2 * WIDTH);
    if !lead.starts(bytes_at(both, 0)?, mark) {
        return None;
    }
    take_value(text, at + length, bytes_at(both, length), cells.get_mut(lead.slot), mark)
}

/// Passes the value at `at`, which starts with `ahead`, and returns the place after it.
#[inline(always)]
pub(super) fn take_value<'a>(
    text: &'a str,
    at: usize,
    ahead: Option<&[u8; AHEAD]>,
    cell: Option<&mut RawField<'a>>,
    mark: impl ByteClassifier,
) -> Option<usize> {
    let found = match ahead {
        Some([b'"', window @ ..]) => plain_string(text.as_bytes(), at, window, mark),
        Some(ahead) => plain_number(at, ahead, mark),
        None => None,
    };
    let Some(found) = found else { return take_any_value(text, at, cell) };
    if let Some(cell) = cell {
        *cell = found.cell(text);
    }
    Some(found.next)
}

#[cold]
#[inline(never)]
fn take_any_value<'a>(text: &'a str, at: usize, cell: Option<&mut RawField<'a>>) -> Option<usize> {
    let found = value(text.as_bytes(), at, 1)?;
    cell.into_iter().for_each(|cell| *cell = found.cell(text));
    Some(found.next)
}

/// A string with no escape, whose text starts with `window`.
#[inline(always)]
fn plain_string<'a>(bytes: &'a [u8], at: usize, mut window: &'a ByteBlock, mark: impl ByteClassifier) -> Option<Token> {
    let mut passed = at + 1;
    loop {
        let length = mark(window, Class::EndsString).trailing_zeros() as usize;
        if let Some(last) = window.get(length) {
            let end = passed + length;
            return (*last == b'"').then_some(Token { start: at + 1, end, kind: RawKind::String, next: end + 1 });
        }
        passed += WIDTH;
        window = bytes_at(bytes, passed)?;
    }
}

/// A number with no sign and no exponent. Whoever reads on refuses anything else that follows its digits.
#[inline(always)]
fn plain_number(at: usize, ahead: &[u8; AHEAD], mark: impl ByteClassifier) -> Option<Token> {
    let [window @ .., _] = ahead;
    let others = mark(window, Class::NotDigit);
    let whole = others.trailing_zeros() as usize;
    let mut length = whole;
    if whole == 0 || ahead[0] == b'0' && whole > 1 {
        return None;
    }
    if ahead[whole] == b'.' {
        length = (others & others.wrapping_sub(1)).trailing_zeros() as usize;
        if length == whole + 1 {
            return None;
        }
    }
    let found = Token { start: at, end: at + length, kind: RawKind::Number, next: at + length };
    (length < WIDTH && ahead[length] | 0x20 != b'e').then_some(found)
}
