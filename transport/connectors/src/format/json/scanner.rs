//! Finds the wanted fields of one JSON object after another.
//!
//! The lines of a file nearly always have the same keys. So the scanner remembers each *lead* that has stood before a
//! value, such as `,"price":`, and passes it with one comparison when it is there again. Once two lines have had the same
//! leads it expects those, and otherwise finds each by a hash. Only a new one is parsed in full.

use super::syntax::{Found, byte, equal, key, skip_space, value};
use crate::format::cell::{Cell, Kind};
use crate::format::marks::{Class, Marks, WINDOW_BYTES};

/// The slot of a key that nobody wants.
const UNWANTED: usize = usize::MAX;
/// Bounds the memory that very wide records, or keys that never repeat, can take.
const MAX_LEADS: usize = 4096;
/// Ten leads share a place in this many once in 20 files, and are then parsed in full each time.
const HASH_BITS: u32 = 10;
/// The number of no lead.
const NONE: u16 = u16::MAX;

/// What stood between the previous value, or the start of the line, and a value.
#[derive(Clone, Copy)]
struct Lead<'a> {
    bytes: &'a [u8],
    /// The first sixteen of `bytes`, and which of the sixteen count.
    prefix: [u64; 2],
    mask: [u64; 2],
    slot: usize,
    starts_line: bool,
}

impl<'a> Lead<'a> {
    fn new(bytes: &'a [u8], slot: usize, starts_line: bool) -> Self {
        let length = bytes.len().min(16);
        let mut prefix = [0; 16];
        prefix[..length].copy_from_slice(&bytes[..length]);
        let mask = std::array::from_fn(|at| if at < length { u8::MAX } else { 0 });
        Self { bytes, prefix: words(&prefix), mask: words(&mask), slot, starts_line }
    }

    #[inline(always)]
    fn is_at(&self, bytes: &[u8], at: usize, [low, high]: [u64; 2]) -> bool {
        low & self.mask[0] == self.prefix[0]
            && high & self.mask[1] == self.prefix[1]
            && (self.bytes.len() <= 16 || bytes[at..].starts_with(self.bytes))
    }
}

/// Scans the lines of one text.
pub(in crate::format) struct Scanner<'a> {
    text: Marked<'a>,
    keys: &'a [String],
    leads: Vec<Lead<'a>>,
    /// Numbers of `leads`: by their places on the last line, and by their hashes.
    last_line: Vec<u16>,
    hashed: [u16; 1 << HASH_BITS],
    /// The leads of the last line, if it had those of the one before.
    steady: Vec<Lead<'a>>,
    /// The value of each of `keys` on the line last scanned. Of two with one key, the last counts.
    pub cells: Vec<Cell<'a>>,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str, keys: &'a [String]) -> Self {
        let [not_digits, string_ends] =
            [Class::NotDigit, Class::EndsString].map(|class| Marks::of(text.as_bytes(), class));
        Self {
            text: Marked { text, not_digits, string_ends },
            keys,
            leads: Vec::new(),
            last_line: Vec::new(),
            hashed: [NONE; 1 << HASH_BITS],
            steady: Vec::new(),
            cells: vec![Cell::default(); keys.len()],
        }
    }

    /// Scans the line that starts at `start`, and returns the place of its end, or `None` if it isn't one JSON object.
    #[inline(always)]
    pub fn scan(&mut self, start: usize) -> Option<usize> {
        if !self.steady.is_empty()
            && let Some(end) = self.scan_as_before(start)
        {
            return Some(end);
        }
        self.scan_any(start)
    }

    /// Scans a line that has just the leads of the last two, and so sets just the same cells.
    #[inline(never)]
    fn scan_as_before(&mut self, mut at: usize) -> Option<usize> {
        let (text, cells) = (&self.text, self.cells.as_mut_slice());
        let bytes = text.text.as_bytes();
        for lead in &self.steady {
            if !lead.is_at(bytes, at, sixteen(bytes, at)?) {
                return None;
            }
            at = text.take_value::<true>(at + lead.bytes.len(), cells.get_mut(lead.slot))?;
        }
        match bytes.get(at..at + 2)? {
            b"}\n" => Some(at + 1),
            [b'}', _] => line_end(bytes, at + 1),
            _ => None,
        }
    }

    #[inline(never)]
    fn scan_any(&mut self, start: usize) -> Option<usize> {
        self.steady.clear();
        self.cells.iter_mut().for_each(|cell| cell.kind = Kind::Missing);
        let (end, length, is_as_before) = self.scan_members(start)?;
        if is_as_before && length == self.last_line.len() {
            self.steady.extend(self.last_line.iter().map(|number| self.leads[usize::from(*number)]));
        }
        self.last_line.truncate(length);
        Some(end)
    }

    /// Returns the line's end, how many members it has, and whether their leads start the last line too.
    #[inline(always)]
    fn scan_members(&mut self, mut at: usize) -> Option<(usize, usize, bool)> {
        let (bytes, mut index, mut is_as_before) = (self.text.text.as_bytes(), 0, true);
        loop {
            if index > 0 && byte(bytes, at) == b'}' {
                return Some((line_end(bytes, at + 1)?, index, is_as_before));
            }
            let sixteen = sixteen(bytes, at);
            let hash = hash(sixteen.unwrap_or_default());
            let mut number = self.hashed[hash];
            let lead = match (self.leads.get(usize::from(number)), sixteen) {
                (Some(lead), Some(sixteen)) if lead.is_at(bytes, at, sixteen) && lead.starts_line == (index == 0) => {
                    lead
                }
                _ => {
                    let mark = skip_space(bytes, at);
                    let opens = index == 0 && byte(bytes, mark) == b'{';
                    let next = if opens { skip_space(bytes, mark + 1) } else { mark };
                    if (opens || index > 0) && byte(bytes, next) == b'}' {
                        return Some((line_end(bytes, next + 1)?, index, is_as_before));
                    }
                    if !opens && (index == 0 || byte(bytes, mark) != b',') {
                        return None;
                    }
                    number = self.learn(at, mark + 1, index)?;
                    self.hashed[hash] = number;
                    &self.leads[usize::from(number)]
                }
            };
            at = self.text.take_value::<false>(at + lead.bytes.len(), self.cells.get_mut(lead.slot))?;
            match self.last_line.get_mut(index) {
                Some(last) => is_as_before &= std::mem::replace(last, number) == number,
                None => {
                    is_as_before = false;
                    self.last_line.extend((self.last_line.len() == index && index < MAX_LEADS).then_some(number));
                }
            }
            index += 1;
        }
    }

    /// Parses the key at `key_at`, and returns the number of the lead that runs from `start` to its value.
    #[inline(never)]
    fn learn(&mut self, start: usize, key_at: usize, index: usize) -> Option<u16> {
        let bytes = self.text.text.as_bytes();
        let key = key(bytes, key_at)?;
        let written = &bytes[start..key.next];
        // Two leads with one hash take it from each other, but each keeps its number while the order holds.
        let is_known = |number: &&u16| self.leads.get(usize::from(**number)).is_some_and(|lead| lead.bytes == written);
        if let Some(number) = self.last_line.get(index).filter(is_known) {
            return Some(*number);
        }
        if self.leads.len() == MAX_LEADS {
            self.leads.clear();
            self.last_line.clear();
        }
        let name = key.cell(self.text.text).text();
        let slot = self.keys.iter().position(|wanted| *wanted == name).unwrap_or(UNWANTED);
        self.leads.push(Lead::new(written, slot, index == 0));
        Some(self.leads.len() as u16 - 1)
    }
}

/// A text, with where its numbers and its strings end.
struct Marked<'a> {
    text: &'a str,
    not_digits: Marks,
    string_ends: Marks,
}

impl<'a> Marked<'a> {
    /// Passes the value at `at`, and returns the place after it. `IS_FORESEEN` says that it is likely of the same kind as on
    /// the last line, so that the processor can guess its way through.
    #[inline(always)]
    fn take_value<const IS_FORESEEN: bool>(&self, at: usize, cell: Option<&mut Cell<'a>>) -> Option<usize> {
        let found = match self.text.as_bytes().get(at..).and_then(<[u8]>::first_chunk::<{ WINDOW_BYTES + 1 }>) {
            Some([b'"', ..]) => self.plain_string(at),
            Some(ahead) => self.plain_number::<IS_FORESEEN>(at, ahead),
            None => None,
        };
        let Some(found) = found else { return self.take_any_value(at, cell) };
        if let Some(cell) = cell {
            *cell = found.cell(self.text);
        }
        Some(found.next)
    }

    #[inline(never)]
    fn take_any_value(&self, at: usize, cell: Option<&mut Cell<'a>>) -> Option<usize> {
        let found = value(self.text.as_bytes(), at, 1)?;
        cell.into_iter().for_each(|cell| *cell = found.cell(self.text));
        Some(found.next)
    }

    /// A string with no escape.
    #[inline(always)]
    fn plain_string(&self, at: usize) -> Option<Found> {
        let end = self.string_ends.next(at + 1);
        (*self.text.as_bytes().get(end)? == b'"').then_some(Found {
            start: at + 1,
            end,
            kind: Kind::String,
            next: end + 1,
        })
    }

    /// A number with no sign and no exponent, and no space after it.
    #[inline(always)]
    fn plain_number<const IS_FORESEEN: bool>(&self, at: usize, ahead: &[u8; WINDOW_BYTES + 1]) -> Option<Found> {
        // A number that this bit cuts short is not followed by a comma or a brace.
        let end_of = |others: u64| (others | 1 << WINDOW_BYTES).trailing_zeros() as usize;
        let others = self.not_digits.window(at);
        let whole = end_of(others);
        let mut length = whole;
        if whole == 0 || ahead[0] == b'0' && whole > 1 {
            return None;
        }
        if !IS_FORESEEN || ahead[whole] == b'.' {
            length = end_of(others & others.wrapping_sub((ahead[whole] == b'.').into()));
            if length == whole + 1 {
                return None;
            }
        }
        let found = Found { start: at, end: at + length, kind: Kind::Number, next: at + length };
        ((ahead[length] == b',') | (ahead[length] == b'}')).then_some(found)
    }
}

/// A hash of the lead that starts with these words: of their bytes up to the first colon.
#[inline(always)]
fn hash([low, high]: [u64; 2]) -> usize {
    let (low_colons, high_colons) = (equal(low, b':'), equal(high, b':'));
    let up_to = |colons: u64| colons ^ colons.wrapping_sub(1);
    let high = if low_colons == 0 { high & up_to(high_colons) } else { 0 };
    (((low & up_to(low_colons)) ^ high.rotate_left(29)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - HASH_BITS))
        as usize
}

#[inline(always)]
fn sixteen(bytes: &[u8], at: usize) -> Option<[u64; 2]> {
    bytes.get(at..)?.first_chunk().map(words)
}

#[inline(always)]
fn words(bytes: &[u8; 16]) -> [u64; 2] {
    let halves = bytes.as_chunks().0;
    [u64::from_le_bytes(halves[0]), u64::from_le_bytes(halves[1])]
}

/// The end of the line, if only spaces lie between `at` and it.
#[inline]
fn line_end(bytes: &[u8], at: usize) -> Option<usize> {
    Some(skip_space(bytes, at)).filter(|end| byte(bytes, *end) == b'\n')
}
