//! JSON's grammar, eight bytes at a time.
//!
//! Each function takes the place where something starts and gives the place after it, or `None` if it is malformed. A
//! line feed is never white space here, so nothing runs on into the next record.

use keyweir_state::digits;
use serde::de::IgnoredAny;

use crate::format::cell::{RawField, RawKind};

/// Deeper records are rejected, which keeps every recursion over them short.
const MAX_DEPTH: u32 = 128;

const ONES: u64 = 0x0101_0101_0101_0101;
const HIGH_BITS: u64 = ONES * 0x80;

/// The byte at `at`. The end of the text reads as a line end.
#[inline(always)]
pub(super) fn byte(bytes: &[u8], at: usize) -> u8 {
    bytes.get(at).copied().unwrap_or(b'\n')
}

#[inline(always)]
fn word(bytes: &[u8], at: usize) -> u64 {
    match bytes.get(at..at + 8) {
        Some(eight) => u64::from_le_bytes(eight.try_into().expect("eight bytes")),
        None => last_word(bytes, at),
    }
}

#[cold]
fn last_word(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|index| byte(bytes, at + index)))
}

/// Sets the high bit of the first byte below `limit`, and of none before it.
#[inline(always)]
fn below(word: u64, limit: u8) -> u64 {
    word.wrapping_sub(ONES * u64::from(limit)) & !word & HIGH_BITS
}

#[inline(always)]
fn equal(word: u64, wanted: u8) -> u64 {
    below(word ^ (ONES * u64::from(wanted)), 1)
}

#[inline(always)]
pub(super) fn skip_space(bytes: &[u8], mut at: usize) -> usize {
    while matches!(byte(bytes, at), b' ' | b'\t' | b'\r') {
        at += 1;
    }
    at
}

#[inline(always)]
fn skip_digits(bytes: &[u8], mut at: usize) -> usize {
    loop {
        let others = digits::others(digits::values(word(bytes, at)));
        if others != 0 {
            return at + others.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
}

#[inline(always)]
fn some_digits(bytes: &[u8], at: usize) -> Option<usize> {
    let end = skip_digits(bytes, at);
    (end > at).then_some(end)
}

/// Passes a number from its first digit.
#[inline(always)]
fn number(bytes: &[u8], start: usize) -> Option<usize> {
    let mut at = some_digits(bytes, start)?;
    if byte(bytes, start) == b'0' && at > start + 1 {
        return None;
    }
    if byte(bytes, at) == b'.' {
        at = some_digits(bytes, at + 1)?;
    }
    if byte(bytes, at) | 0x20 == b'e' {
        at = some_digits(bytes, at + 1 + usize::from(matches!(byte(bytes, at + 1), b'+' | b'-')))?;
    }
    Some(at)
}

/// Finds the closing quote of the string whose text starts at `at`.
#[inline(always)]
fn string(bytes: &[u8], mut at: usize) -> Option<(usize, RawKind)> {
    let mut kind = RawKind::String;
    loop {
        let word = word(bytes, at);
        let special = equal(word, b'"') | equal(word, b'\\') | below(word, 0x20);
        if special == 0 {
            at += 8;
            continue;
        }
        at += special.trailing_zeros() as usize / 8;
        match byte(bytes, at) {
            b'"' => return Some((at, kind)),
            b'\\' => at = escape(bytes, at + 1)?,
            _ => return None,
        }
        kind = RawKind::Escaped;
    }
}

fn escape(bytes: &[u8], at: usize) -> Option<usize> {
    match byte(bytes, at) {
        b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => Some(at + 1),
        b'u' => bytes.get(at + 1..at + 5)?.iter().all(u8::is_ascii_hexdigit).then_some(at + 5),
        _ => None,
    }
}

/// Where a value's text lies, without its quotes.
#[derive(Clone, Copy)]
pub(super) struct Token {
    pub start: usize,
    pub end: usize,
    pub kind: RawKind,
    /// The place after the value.
    pub next: usize,
}

impl Token {
    #[inline(always)]
    pub fn cell(self, text: &str) -> RawField<'_> {
        RawField { raw: &text[self.start..self.end], kind: self.kind }
    }
}

/// Passes the value at `at`, which is inside `depth` objects and arrays.
#[inline(always)]
pub(super) fn value(bytes: &[u8], at: usize, depth: u32) -> Option<Token> {
    match byte(bytes, at) {
        b'"' => string(bytes, at + 1).map(|(end, kind)| Token { start: at + 1, end, kind, next: end + 1 }),
        b'0'..=b'9' => number(bytes, at).map(|end| Token { start: at, end, kind: RawKind::Number, next: end }),
        _ => other_value(bytes, at, depth),
    }
}

#[inline(never)]
fn other_value(bytes: &[u8], at: usize, depth: u32) -> Option<Token> {
    let literal = |spelling: &[u8]| bytes[at..].starts_with(spelling).then_some(at + spelling.len());
    let (end, kind) = match byte(bytes, at) {
        b'-' => (number(bytes, at + 1)?, RawKind::Number),
        b't' => (literal(b"true")?, RawKind::Bool),
        b'f' => (literal(b"false")?, RawKind::Bool),
        b'n' => (literal(b"null")?, RawKind::Null),
        b'{' => (nested(bytes, at + 1, b'}', depth + 1)?, RawKind::Nested),
        b'[' => (nested(bytes, at + 1, b']', depth + 1)?, RawKind::Nested),
        b' ' | b'\t' | b'\r' => return value(bytes, skip_space(bytes, at), depth),
        _ => return None,
    };
    Some(Token { start: at, end, kind, next: end })
}

fn nested(bytes: &[u8], mut at: usize, close: u8, depth: u32) -> Option<usize> {
    if depth > MAX_DEPTH {
        return None;
    }
    at = skip_space(bytes, at);
    if byte(bytes, at) == close {
        return Some(at + 1);
    }
    loop {
        if close == b'}' {
            at = key(bytes, at)?.next;
        }
        at = skip_space(bytes, value(bytes, at, depth)?.next);
        match byte(bytes, at) {
            b',' => at += 1,
            other => return (other == close).then_some(at + 1),
        }
    }
}

/// Passes a key, its colon, and the white space around both.
#[inline(always)]
pub(super) fn key(bytes: &[u8], at: usize) -> Option<Token> {
    let start = skip_space(bytes, at) + 1;
    if byte(bytes, start - 1) != b'"' {
        return None;
    }
    let (end, kind) = string(bytes, start)?;
    let colon = skip_space(bytes, end + 1);
    (byte(bytes, colon) == b':').then(|| Token { start, end, kind, next: skip_space(bytes, colon + 1) })
}

/// The one value that `line` holds.
pub(in crate::format) fn whole_value(line: &str) -> Option<RawField<'_>> {
    let found = value(line.as_bytes(), 0, 0)?;
    (skip_space(line.as_bytes(), found.next) == line.len()).then(|| found.cell(line))
}

/// Whether `text` is a number as JSON spells one.
#[inline]
pub(in crate::format) fn is_number(text: &str) -> bool {
    number(text.as_bytes(), usize::from(text.starts_with('-'))) == Some(text.len())
}

/// The keys and values of a well-formed object. An array has none.
pub(in crate::format) fn entries(object: &str) -> impl Iterator<Item = (RawField<'_>, RawField<'_>)> {
    let bytes = object.as_bytes();
    let mut at = if object.starts_with('{') { 1 } else { object.len() };
    std::iter::from_fn(
        #[inline(always)]
        move || {
            let key = key(bytes, at)?;
            let value = value(bytes, key.next, 0)?;
            at = skip_space(bytes, value.next) + 1;
            Some((key.cell(object), value.cell(object)))
        },
    )
}

/// The items of a well-formed array.
pub(in crate::format) fn items(array: &str) -> impl Iterator<Item = RawField<'_>> {
    let bytes = array.as_bytes();
    let mut at = 1;
    std::iter::from_fn(move || {
        let item = value(bytes, at, 0)?;
        at = skip_space(bytes, item.next) + 1;
        Some(item.cell(array))
    })
}

/// The text of a well-formed string. Half of a surrogate pair becomes U+FFFD.
pub(in crate::format) fn unescape(mut raw: &str) -> String {
    let mut text = String::with_capacity(raw.len());
    while let Some(at) = raw.find('\\') {
        text.push_str(&raw[..at]);
        raw = &raw[at..];
        if raw.starts_with("\\u") {
            let units = std::iter::from_fn(|| {
                let (digits, rest) = raw.strip_prefix("\\u")?.split_at(4);
                raw = rest;
                u16::from_str_radix(digits, 16).ok()
            });
            text.extend(char::decode_utf16(units).map(|unit| unit.unwrap_or(char::REPLACEMENT_CHARACTER)));
            continue;
        }
        text.push(match raw.as_bytes()[1] {
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            other => other.into(),
        });
        raw = &raw[2..];
    }
    text + raw
}

/// Why `line` is not a JSON object.
#[cold]
pub(in crate::format) fn fault(line: &str) -> String {
    match serde_json::from_str::<IgnoredAny>(line) {
        Err(error) => format!("malformed JSON: {}", error.to_string().replace(" line 1 column", " column")),
        Ok(_) if whole_value(line).is_none() => format!("the JSON is nested more than {MAX_DEPTH} deep"),
        Ok(_) => "the line is not a JSON object".to_owned(),
    }
}
