//! Scans lines that have the same keys, each line in an order of its own.
//!
//! A first pass only finds the commas, and notes by a hash which member lies between each two. A second checks the members
//! in one fixed order, so that the processor can guess what kind of value comes next.

use super::lead::{HASHES, MULTIPLIER, Prefix, UNWANTED, hash};
use super::values::take_after;
use crate::format::cell::RawField;
use crate::format::vectors::{ByteClassifier, Class, WIDTH, bytes_at};

/// A word has a bit for each.
const MAX_MEMBERS: usize = 64;
/// Where learning is in vain, as with commas in every line's values, it is tried only once in this many chances.
const PATIENCE: usize = 16;

struct JsonMember<'a> {
    /// It starts at the key's quote.
    lead: Prefix<'a>,
    /// Where it seems to lie on the line in hand.
    start: usize,
    end: usize,
}

pub(super) struct Shuffled<'a> {
    members: Vec<JsonMember<'a>>,
    /// Numbers of `members`. One that is stale only leads to a check that fails.
    hashed: [u8; HASHES],
    multiplier: u64,
    /// How many more chances to learn it lets pass.
    resting: usize,
}

impl<'a> Shuffled<'a> {
    pub fn new() -> Self {
        Self { members: Vec::new(), hashed: [0; HASHES], multiplier: MULTIPLIER, resting: 0 }
    }

    pub fn forget(&mut self) {
        self.members.clear();
    }

    /// Expects the members of the line that was just scanned, which had these leads.
    #[inline(always)]
    pub fn learn(&mut self, leads: impl ExactSizeIterator<Item = Prefix<'a>>, mark: impl ByteClassifier) {
        if self.resting > 0 || leads.len() > MAX_MEMBERS {
            self.resting = self.resting.saturating_sub(1);
            return;
        }
        self.resting = PATIENCE;
        // If two members had one hash, they are unlikely to have one again.
        self.multiplier = self.multiplier.wrapping_mul(MULTIPLIER);
        for Prefix { bytes, slot, .. } in leads {
            let quote = bytes.iter().position(|byte| *byte == b'"').unwrap_or_default();
            let lead = Prefix::new(&bytes[quote..], slot, false);
            // Of two members with one key the last counts, and this way doesn't know which that is.
            let is_repeated = slot != UNWANTED && self.members.iter().any(|it| it.lead.slot == slot);
            if is_repeated || lead.bytes.len() > WIDTH {
                return self.forget();
            }
            self.hashed[lead.hash(self.multiplier, mark)] = self.members.len() as u8;
            self.members.push(JsonMember { lead, start: 0, end: 0 });
        }
    }

    /// Scans the object at `at` if it has just the expected members, and so sets just the same cells. Returns the place
    /// after it.
    #[inline(always)]
    pub fn scan(
        &mut self,
        text: &'a str,
        mut at: usize,
        cells: &mut [RawField<'a>],
        mark: impl ByteClassifier,
    ) -> Option<usize> {
        let (bytes, members) = (text.as_bytes(), self.members.as_mut_slice());
        let (mut opener, mut seen) = (b'{', 0_u64);
        for _ in 0..members.len() {
            let ahead: &[u8; WIDTH + 2] = bytes_at(bytes, at)?;
            let skipped = 1 + usize::from(ahead[1] == b' ');
            let number = self.hashed[hash(bytes_at(ahead, skipped)?, self.multiplier, mark)];
            let member = members.get_mut(usize::from(number)).filter(|_| ahead[0] == opener)?;
            member.start = at + skipped;
            at += 1;
            let mut ends = mark(bytes_at(ahead, 1)?, Class::Either(b',', b'}'));
            while ends == 0 {
                at += WIDTH;
                ends = mark(bytes_at(bytes, at)?, Class::Either(b',', b'}'));
            }
            at += ends.trailing_zeros() as usize;
            (member.end, opener, seen) = (at, b',', seen | 1_u64.wrapping_shl(number.into()));
        }
        if seen.trailing_ones() as usize != members.len() || members.is_empty() || bytes.get(at) != Some(&b'}') {
            return None;
        }
        for JsonMember { lead, start, end } in &*members {
            if take_after(lead, text, *start, cells, mark)? != *end {
                return None;
            }
        }
        self.resting = 0;
        Some(at + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::vectors::{Scan, both_ways, run};

    /// Scans a line, having learnt the members `a`, `b` and an unwanted `c`.
    struct Once<'a>(&'a str);

    impl Scan for Once<'_> {
        type Output = Option<[String; 2]>;

        fn run(self, mark: impl ByteClassifier) -> Self::Output {
            let (text, mut cells) = (format!("{}\n{}", self.0, " ".repeat(200)), [RawField::default(); 2]);
            let leads = [("{\"a\":", 0), (", \"b\":", 1), (",\"c\":", UNWANTED)];
            let mut shuffled = Shuffled::new();
            shuffled.learn(leads.into_iter().map(|(lead, slot)| Prefix::new(lead.as_bytes(), slot, false)), mark);
            let after = shuffled.scan(&text, 0, &mut cells, mark)?;
            assert_eq!(after, self.0.len());
            Some(cells.map(|cell| cell.raw.to_owned()))
        }
    }

    #[test]
    fn it_takes_each_member_once_in_any_order_and_nothing_else() {
        let long = format!(r#"{{"c":"{}","b":"x","a":1}}"#, "y".repeat(100));
        both_ways(|| {
            for line in [r#"{"a":1,"b":"x","c":-2}"#, r#"{"c":null, "a":1, "b":"x"}"#, &long] {
                assert_eq!(run(Once(line)), Some(["1", "x"].map(String::from)), "{line}");
            }
            for line in [
                r#"{"a":1,"b":2}"#,
                r#"{"a":1,"b":2,"a":3}"#,
                r#"{"a":1,"b":2,"c":3,"c":4}"#,
                r#"{"a":1}"b":2,"c":3}"#,
                r#"{"a":1,"b":2 3,"c":3}"#,
                r#"{"a":"x,"b":2,"c":3}"#,
                r#"{"a":{"x":1,"b":2,"c":3}"#,
                r#","a":1,"b":2,"c":3}"#,
                "{\"a\":1\n,\"b\":2,\"c\":3}",
            ] {
                assert_eq!(run(Once(line)), None, "{line}");
            }
        });
    }
}
