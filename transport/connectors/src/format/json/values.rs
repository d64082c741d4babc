//! Finds the end of a plain string or number with vectors. Any other value goes to the full parser.

use std::hint::{black_box, select_unpredictable};

use super::syntax::{Found, value};
use crate::format::cell::{Cell, Kind};
use crate::format::vectors::{Class, Mark, WIDTH, Window, bytes_at};

/// A window, and the byte after it.
pub(super) const AHEAD: usize = WIDTH + 1;

/// Passes the value at `at`, which starts with `ahead`, and returns the place after it.
#[inline(always)]
pub(super) fn take_value<'a>(
    text: &'a str,
    at: usize,
    ahead: Option<&[u8; AHEAD]>,
    cell: Option<&mut Cell<'a>>,
    mark: impl Mark,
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
pub(super) fn take_any_value<'a>(text: &'a str, at: usize, cell: Option<&mut Cell<'a>>) -> Option<usize> {
    let found = value(text.as_bytes(), at, 1)?;
    cell.into_iter().for_each(|cell| *cell = found.cell(text));
    Some(found.next)
}

/// A string with no escape, whose text starts with `window`.
#[inline(always)]
fn plain_string<'a>(bytes: &'a [u8], at: usize, mut window: &'a Window, mark: impl Mark) -> Option<Found> {
    let mut passed = at + 1;
    loop {
        let length = mark(window, Class::EndsString).trailing_zeros() as usize;
        if let Some(last) = window.get(length) {
            let end = passed + length;
            return (*last == b'"').then_some(Found { start: at + 1, end, kind: Kind::String, next: end + 1 });
        }
        passed += WIDTH;
        window = bytes_at(bytes, passed)?;
    }
}

/// A number with no sign and no exponent. Whoever reads on refuses anything else that follows its digits.
#[inline(always)]
fn plain_number(at: usize, ahead: &[u8; AHEAD], mark: impl Mark) -> Option<Found> {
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
    let found = Found { start: at, end: at + length, kind: Kind::Number, next: at + length };
    (length < WIDTH && ahead[length] | 0x20 != b'e').then_some(found)
}

/// A plain string or number that ends within `ahead`. It has no branch on which, since the processor can't guess that
/// where the order of fields changes.
#[inline(always)]
pub(super) fn short_value(at: usize, ahead: &[u8; AHEAD], mark: impl Mark) -> Option<Found> {
    let ([first, after_quote @ ..], [digits @ .., _]) = (ahead, ahead);
    let letters = mark(after_quote, Class::EndsString).trailing_zeros() as usize;
    let is_string = (*first == b'"') & (letters < WIDTH) & (after_quote[letters % WIDTH] == b'"');

    let others = mark(digits, Class::NotDigit);
    let whole = others.trailing_zeros() as usize;
    let length = (others & others.wrapping_sub((ahead[whole] == b'.').into())).trailing_zeros() as usize;
    let is_whole_sound = (whole == 1) | (whole > 1) & (*first != b'0');
    let is_number = is_whole_sound & (length != whole + 1) & (length < WIDTH) & (ahead[length] | 0x20 != b'e');

    let (quote, end) = (usize::from(is_string), at + select_unpredictable(is_string, letters + 1, length));
    let kind = select_unpredictable(is_string, Kind::String, Kind::Number);
    let found = Found { start: at + quote, end, kind, next: end + quote };
    // The hint keeps the compiler from testing the two in turn.
    black_box(is_string | is_number).then_some(found)
}
