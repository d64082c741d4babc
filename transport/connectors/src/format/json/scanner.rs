//! Finds the wanted fields of one JSON object after another.
//!
//! The lines of a file nearly always have the same keys. So the scanner remembers each *lead* that has stood before a
//! value, such as `,"price":`, and passes it with one comparison when it is there again. Once two lines have had the same
//! leads it expects those, and otherwise finds each by a hash. Only a new one is parsed in full.

use super::lead::{HASHES, MULTIPLIER, Prefix, UNWANTED, hash};
use super::shuffled::Shuffled;
use super::syntax::{byte, key, skip_space};
use super::values::{take_after, take_value};
use crate::format::cell::{RawField, RawKind};
use crate::format::vectors::{self, ByteClassifier, Scan, WIDTH, bytes_at};

/// Bounds the memory that very wide records, or keys that never repeat, can take.
const MAX_LEADS: usize = 4096;
/// The number of no lead.
const NONE: u16 = u16::MAX;

/// Scans the lines of one text.
pub(in crate::format) struct Scanner<'a> {
    text: &'a str,
    keys: &'a [String],
    leads: Vec<Prefix<'a>>,
    /// Numbers of `leads`: by their places on the last line, and by their hashes.
    last_line: Vec<u16>,
    hashed: [u16; HASHES],
    /// The leads of the last line, if it had those of the one before, and each fits in a window.
    steady: Vec<Prefix<'a>>,
    /// Its members, if it had as many as the one before, but not in the same order.
    shuffled: Shuffled<'a>,
    /// One for each of `keys`.
    cells: Vec<RawField<'a>>,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str, keys: &'a [String]) -> Self {
        Self {
            text,
            keys,
            leads: Vec::new(),
            last_line: Vec::new(),
            hashed: [NONE; HASHES],
            steady: Vec::new(),
            shuffled: Shuffled::new(),
            cells: vec![RawField::default(); keys.len()],
        }
    }

    /// The value of each key on the line last scanned. Of two with one key, the last counts.
    #[inline(always)]
    pub fn cells(&self) -> &[RawField<'a>] {
        &self.cells
    }

    /// Scans the line that starts at `start`, and returns the place of its end, or `None` if it isn't one JSON object.
    #[inline(always)]
    pub fn scan(&mut self, start: usize, mark: impl ByteClassifier) -> Option<usize> {
        if !self.steady.is_empty()
            && let Some(end) = self.scan_as_before(start, mark)
        {
            return Some(end);
        }
        vectors::run(AnyLine { scanner: self, start })
    }

    /// Scans a line that has just the leads of the last two, and so sets just the same cells.
    #[inline(always)]
    fn scan_as_before(&mut self, mut at: usize, mark: impl ByteClassifier) -> Option<usize> {
        let (text, cells) = (self.text, self.cells.as_mut_slice());
        let bytes = text.as_bytes();
        for lead in &self.steady {
            at = take_after(lead, text, at, cells, mark)?;
        }
        match bytes_at(bytes, at)? {
            b"}\n" => Some(at + 1),
            [b'}', _] => line_end(bytes, at + 1),
            _ => None,
        }
    }

    #[inline(always)]
    fn scan_any(&mut self, start: usize, mark: impl ByteClassifier) -> Option<usize> {
        if let Some(after) = self.shuffled.scan(self.text, start, &mut self.cells, mark) {
            return line_end(self.text.as_bytes(), after);
        }
        self.steady.clear();
        self.shuffled.forget();
        self.cells.iter_mut().for_each(|cell| cell.kind = RawKind::Missing);
        let members_before = self.last_line.len();
        let (end, length, is_as_before) = self.scan_members(start, mark)?;
        let leads = self.last_line.iter().map(|number| self.leads[usize::from(*number)]);
        match (length == self.last_line.len(), is_as_before) {
            (true, true) if leads.clone().all(|lead| lead.bytes.len() <= WIDTH) => self.steady.extend(leads),
            (true, false) if length == members_before => self.shuffled.learn(leads, mark),
            _ => {}
        }
        self.last_line.truncate(length);
        Some(end)
    }

    /// Returns the line's end, how many members it has, and whether their leads start the last line too.
    #[inline(always)]
    fn scan_members(&mut self, mut at: usize, mark: impl ByteClassifier) -> Option<(usize, usize, bool)> {
        let (bytes, mut index, mut is_as_before) = (self.text.as_bytes(), 0, true);
        loop {
            if index > 0 && byte(bytes, at) == b'}' {
                return Some((line_end(bytes, at + 1)?, index, is_as_before));
            }
            let hash = bytes_at(bytes, at).map_or(0, |window| hash(window, MULTIPLIER, mark));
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
        self.leads.push(Prefix::new(written, slot, index == 0));
        Some(self.leads.len() as u16 - 1)
    }
}

/// The line at this place, whatever its leads. It is scanned apart, which keeps the usual line's code small.
struct AnyLine<'s, 'a> {
    scanner: &'s mut Scanner<'a>,
    start: usize,
}

impl Scan for AnyLine<'_, '_> {
    type Output = Option<usize>;

    #[inline(always)]
    fn run(self, mark: impl ByteClassifier) -> Option<usize> {
        self.scanner.scan_any(self.start, mark)
    }
}

/// The end of the line, if only spaces lie between `at` and it.
#[inline]
fn line_end(bytes: &[u8], at: usize) -> Option<usize> {
    Some(skip_space(bytes, at)).filter(|end| byte(bytes, *end) == b'\n')
}
