//! Finds the wanted fields of one JSON object after another.
//!
//! The lines of a file nearly always have the same keys in the same order. So the scanner remembers what stood before
//! each value on the last line, such as `,"price":`, and passes it with one comparison when it is there again. Where it
//! isn't, the key is parsed in full, and remembered in its turn.

use super::syntax::{byte, key, skip_space, value};
use crate::format::cell::{Cell, Kind};

/// The slot of a key that nobody wants.
const UNWANTED: usize = usize::MAX;

/// What stood between the previous value, or the start of the line, and a value.
#[derive(Clone, Copy)]
struct Lead<'a> {
    bytes: &'a [u8],
    /// The first sixteen of `bytes`, and which of the sixteen count.
    prefix: u128,
    mask: u128,
    slot: usize,
}

impl<'a> Lead<'a> {
    fn new(bytes: &'a [u8], slot: usize) -> Self {
        let length = bytes.len().min(16);
        let mut prefix = [0; 16];
        prefix[..length].copy_from_slice(&bytes[..length]);
        Self { bytes, prefix: u128::from_le_bytes(prefix), mask: u128::MAX >> (128 - 8 * length), slot }
    }

    #[inline(always)]
    fn is_at(&self, bytes: &[u8], at: usize) -> bool {
        let Some(sixteen) = bytes.get(at..at + 16) else { return false };
        u128::from_le_bytes(sixteen.try_into().expect("sixteen bytes")) & self.mask == self.prefix
            && (self.bytes.len() <= 16 || bytes[at..].starts_with(self.bytes))
    }
}

/// Scans the lines of one text.
pub(in crate::format) struct Scanner<'a> {
    text: &'a str,
    keys: &'a [String],
    leads: Vec<Lead<'a>>,
    /// The value of each of `keys` on the line last scanned. Of two with one key, the last counts.
    pub cells: Vec<Cell<'a>>,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str, keys: &'a [String]) -> Self {
        Self { text, keys, leads: Vec::new(), cells: vec![Cell::default(); keys.len()] }
    }

    /// Scans the line that starts at `at`, and returns the place of its end, or `None` if it isn't one JSON object.
    #[inline]
    pub fn scan(&mut self, mut at: usize) -> Option<usize> {
        let bytes = self.text.as_bytes();
        for cell in &mut self.cells {
            cell.kind = Kind::Missing;
        }
        let mut index = 0;
        loop {
            let (length, slot) = match self.leads.get(index) {
                Some(lead) if lead.is_at(bytes, at) => (lead.bytes.len(), lead.slot),
                _ => {
                    let mut mark = skip_space(bytes, at);
                    let opens = index == 0 && byte(bytes, mark) == b'{';
                    let next = if opens { skip_space(bytes, mark + 1) } else { mark };
                    if (opens || index > 0) && byte(bytes, next) == b'}' {
                        mark = skip_space(bytes, next + 1);
                        return (byte(bytes, mark) == b'\n').then_some(mark);
                    }
                    if !opens && (index == 0 || byte(bytes, mark) != b',') {
                        return None;
                    }
                    self.learn(index, at, mark + 1)?
                }
            };
            let found = value(bytes, at + length, 1)?;
            if let Some(cell) = self.cells.get_mut(slot) {
                *cell = found.cell(self.text);
            }
            at = found.next;
            index += 1;
        }
    }

    /// Parses the key at `key_at`, and remembers the lead that runs from `start` to its value.
    #[inline(never)]
    fn learn(&mut self, index: usize, start: usize, key_at: usize) -> Option<(usize, usize)> {
        /// Bounds the memory that one very wide record can take.
        const MAX_LEADS: usize = 4096;

        let bytes = self.text.as_bytes();
        let key = key(bytes, key_at)?;
        let name = key.cell(self.text).text();
        let slot = self.keys.iter().position(|wanted| *wanted == name).unwrap_or(UNWANTED);
        let lead = Lead::new(&bytes[start..key.next], slot);
        if let Some(known) = self.leads.get_mut(index) {
            *known = lead;
        } else if index < MAX_LEADS {
            self.leads.push(lead);
        }
        Some((lead.bytes.len(), slot))
    }
}
