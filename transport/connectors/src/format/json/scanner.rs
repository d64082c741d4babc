//! Finds the wanted fields of one JSON object after another.
//!
//! The lines of a file nearly always have the same keys. So the scanner remembers each *lead* that has stood before a
//! value, such as `,"price":`, and passes it with one comparison when it is there again. Once two lines have had the same
//! leads it expects those, and otherwise finds each by a hash. Only a new one is parsed in full.

use std::hint::select_unpredictable;

use super::syntax::{byte, equal, key, skip_space};
use super::values::{AHEAD, short_value, take_any_value, take_value};
use crate::format::cell::{Cell, Kind};
use crate::format::vectors::{self, Class, Mark, Scan, WIDTH, Window, bytes_at};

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
    /// The start of `bytes`, and a bit for each of those that counts.
    prefix: Window,
    mask: u32,
    slot: usize,
    starts_line: bool,
}

impl<'a> Lead<'a> {
    fn new(bytes: &'a [u8], slot: usize, starts_line: bool) -> Self {
        let (length, mut prefix) = (bytes.len().min(WIDTH), [0; WIDTH]);
        prefix[..length].copy_from_slice(&bytes[..length]);
        Self { bytes, prefix, mask: ((1_u64 << length) - 1) as u32, slot, starts_line }
    }

    #[inline(always)]
    fn starts(&self, window: &Window, mark: impl Mark) -> bool {
        !mark(window, Class::SameAs(&self.prefix)) & self.mask == 0
    }

    #[inline(always)]
    fn is_at(&self, bytes: &[u8], at: usize, mark: impl Mark) -> bool {
        bytes_at(bytes, at).is_some_and(|window| self.starts(window, mark))
            && (self.bytes.len() <= WIDTH || bytes[at..].starts_with(self.bytes))
    }
}

/// Scans the lines of one text.
pub(in crate::format) struct Scanner<'a> {
    text: &'a str,
    keys: &'a [String],
    leads: Vec<Lead<'a>>,
    /// Numbers of `leads`: by their places on the last line, and by their hashes.
    last_line: Vec<u16>,
    hashed: [u16; 1 << HASH_BITS],
    /// The leads of the last line, if it had those of the one before, and each fits in a window.
    steady: Vec<Lead<'a>>,
    /// A hash of the numbers of some recent line's leads. It only chooses the way that a line is scanned.
    last_order: u64,
    /// One for each of `keys`, and a spare one, to which an unwanted value can go without a branch.
    cells: Vec<Cell<'a>>,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str, keys: &'a [String]) -> Self {
        Self {
            text,
            keys,
            leads: Vec::new(),
            last_line: Vec::new(),
            hashed: [NONE; 1 << HASH_BITS],
            steady: Vec::new(),
            last_order: 0,
            cells: vec![Cell::default(); keys.len() + 1],
        }
    }

    /// The value of each key on the line last scanned. Of two with one key, the last counts.
    #[inline(always)]
    pub fn cells(&self) -> &[Cell<'a>] {
        self.cells.split_last().map_or(&[], |(_, cells)| cells)
    }

    /// Scans the line that starts at `start`, and returns the place of its end, or `None` if it isn't one JSON object.
    #[inline(always)]
    pub fn scan(&mut self, start: usize, mark: impl Mark) -> Option<usize> {
        if !self.steady.is_empty()
            && let Some(end) = self.scan_as_before(start, mark)
        {
            return Some(end);
        }
        vectors::run(AnyLine(self, start))
    }

    /// Scans a line that has just the leads of the last two, and so sets just the same cells.
    #[inline(always)]
    fn scan_as_before(&mut self, mut at: usize, mark: impl Mark) -> Option<usize> {
        let (text, cells) = (self.text, self.cells.as_mut_slice());
        let bytes = text.as_bytes();
        for lead in &self.steady {
            // One check of the bounds does for the lead and the value, whatever the lead's length.
            let both: &[u8; 2 * WIDTH + AHEAD] = bytes_at(bytes, at)?;
            let length = lead.bytes.len() % (2 * WIDTH);
            if !lead.starts(bytes_at(both, 0)?, mark) {
                return None;
            }
            at = take_value(text, at + length, bytes_at(both, length), cells.get_mut(lead.slot), mark)?;
        }
        match bytes_at(bytes, at)? {
            b"}\n" => Some(at + 1),
            [b'}', _] => line_end(bytes, at + 1),
            _ => None,
        }
    }

    /// Scans a line whose leads are short and known, unless it has them in the order of the last one that came here.
    #[inline(always)]
    fn scan_reordered(&mut self, start: usize, mark: impl Mark) -> Option<usize> {
        let (text, leads, cells) = (self.text, self.leads.as_slice(), self.cells.as_mut_slice());
        cells.iter_mut().for_each(|cell| cell.kind = Kind::Missing);
        let (bytes, spare, mut at, mut order) = (text.as_bytes(), cells.len().checked_sub(1)?, start, 0_u64);
        loop {
            let both: &[u8; WIDTH + AHEAD] = bytes_at(bytes, at)?;
            if both[0] == b'}' && at > start {
                let is_reordered = std::mem::replace(&mut self.last_order, order) != order;
                return line_end(bytes, at + 1).filter(|_| is_reordered);
            }
            let number = self.hashed[hash(bytes_at(both, 0)?)];
            let lead = leads.get(usize::from(number))?;
            let length = lead.bytes.len();
            if length > WIDTH || !lead.starts(bytes_at(both, 0)?, mark) || lead.starts_line != (at == start) {
                return None;
            }
            let (ahead, cell) = (bytes_at(both, length)?, &mut cells[lead.slot.min(spare)]);
            at = match short_value(at + length, ahead, mark) {
                Some(found) => {
                    *cell = found.cell(text);
                    found.next
                }
                None => take_any_value(text, at + length, Some(cell))?,
            };
            order = order.rotate_left(7) ^ u64::from(number);
        }
    }

    #[inline(always)]
    fn scan_any(&mut self, start: usize, mark: impl Mark) -> Option<usize> {
        if self.steady.is_empty()
            && let Some(end) = self.scan_reordered(start, mark)
        {
            return Some(end);
        }
        self.steady.clear();
        self.cells.iter_mut().for_each(|cell| cell.kind = Kind::Missing);
        let (end, length, is_as_before) = self.scan_members(start, mark)?;
        let leads = self.last_line.iter().map(|number| self.leads[usize::from(*number)]);
        if is_as_before && length == self.last_line.len() && leads.clone().all(|lead| lead.bytes.len() <= WIDTH) {
            self.steady.extend(leads);
        }
        self.last_line.truncate(length);
        Some(end)
    }

    /// Returns the line's end, how many members it has, and whether their leads start the last line too.
    #[inline(always)]
    fn scan_members(&mut self, mut at: usize, mark: impl Mark) -> Option<(usize, usize, bool)> {
        let (bytes, mut index, mut is_as_before) = (self.text.as_bytes(), 0, true);
        loop {
            if index > 0 && byte(bytes, at) == b'}' {
                return Some((line_end(bytes, at + 1)?, index, is_as_before));
            }
            let hash = bytes_at(bytes, at).map_or(0, hash);
            let mut number = self.hashed[hash];
            let lead = match self.leads.get(usize::from(number)) {
                Some(lead) if lead.is_at(bytes, at, mark) && lead.starts_line == (index == 0) => lead,
                _ => {
                    let first = skip_space(bytes, at);
                    let opens = index == 0 && byte(bytes, first) == b'{';
                    let next = if opens { skip_space(bytes, first + 1) } else { first };
                    if (opens || index > 0) && byte(bytes, next) == b'}' {
                        return Some((line_end(bytes, next + 1)?, index, is_as_before));
                    }
                    if !opens && (index == 0 || byte(bytes, first) != b',') {
                        return None;
                    }
                    number = self.learn(at, first + 1, index)?;
                    self.hashed[hash] = number;
                    &self.leads[usize::from(number)]
                }
            };
            at += lead.bytes.len();
            at = take_value(self.text, at, bytes_at(bytes, at), self.cells.get_mut(lead.slot), mark)?;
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
        let bytes = self.text.as_bytes();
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
        let name = key.cell(self.text).text();
        let slot = self.keys.iter().position(|wanted| *wanted == name).unwrap_or(UNWANTED);
        self.leads.push(Lead::new(written, slot, index == 0));
        Some(self.leads.len() as u16 - 1)
    }
}

/// The line at this place, whatever its leads. It is scanned apart, which keeps the usual line's code small.
struct AnyLine<'s, 'a>(&'s mut Scanner<'a>, usize);

impl Scan for AnyLine<'_, '_> {
    type Output = Option<usize>;

    #[inline(always)]
    fn run(self, mark: impl Mark) -> Option<usize> {
        self.0.scan_any(self.1, mark)
    }
}

/// A hash of the lead that starts with these bytes: of those up to the first colon.
#[inline(always)]
fn hash(bytes: &[u8; 16]) -> usize {
    let [low, high] = [0, 1].map(|half| u64::from_le_bytes(bytes.as_chunks().0[half]));
    let (low_colons, high_colons) = (equal(low, b':'), equal(high, b':'));
    let up_to = |colons: u64| colons ^ colons.wrapping_sub(1);
    let high = select_unpredictable(low_colons == 0, high & up_to(high_colons), 0);
    (((low & up_to(low_colons)) ^ high.rotate_left(29)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - HASH_BITS))
        as usize
}

/// The end of the line, if only spaces lie between `at` and it.
#[inline]
fn line_end(bytes: &[u8], at: usize) -> Option<usize> {
    Some(skip_space(bytes, at)).filter(|end| byte(bytes, *end) == b'\n')
}
