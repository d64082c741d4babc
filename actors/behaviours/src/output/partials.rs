//! Finds the partial aggregate of an event's key and time, among those of one chunk.

use std::hash::BuildHasher;
use std::ops::Range;

use hashbrown::HashTable;
use keyweir_state::{AsKey, Key, Timestamp};

use super::KEY_BYTES;
use crate::Behaviour;

/// After this many keys, a chunk goes on being folded only if one in [`KEYS_PER_REPEAT`] has come again. That holds up
/// to about 30,000 keys, above which even a long file's chunk gains little.
const TRIAL_KEYS: usize = 4096;
const KEYS_PER_REPEAT: usize = 16;

/// What folding needs of a [`Behaviour`]'s windows.
pub(crate) trait Stretches {
    fn times_around(&self, time: Timestamp) -> Option<Range<Timestamp>>;
    fn deadline_of(&self, time: Timestamp) -> Timestamp;
}

impl<B: Behaviour> Stretches for B {
    fn times_around(&self, time: Timestamp) -> Option<Range<Timestamp>> {
        self.fold_range(time)
    }

    #[inline]
    fn deadline_of(&self, time: Timestamp) -> Timestamp {
        self.deadline(time)
    }
}

/// Times whose events may share a partial, and their deadline if they all have the same.
struct Stretch {
    times: Range<Timestamp>,
    deadline: Option<Timestamp>,
}

/// A key that need not be made until it is new.
#[derive(Clone, Copy)]
pub(crate) enum KeyRef<'a> {
    Text(&'a str),
    Number(i64),
}

/// A key and the start of a stretch, in three words that are quick to hash and to compare.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Name {
    /// A short key's bytes, or a longer one's hash. The highest byte of the second is the length, or [`Name::LONG`].
    key: (u64, u64),
    start: Timestamp,
}

impl Name {
    const LONG: u64 = u64::MAX;
    /// In place of a length, it marks a key that is a whole number.
    const NUMBER: u64 = 16 << 56;

    #[inline(always)]
    fn new(key: &str, start: Timestamp, hasher: &impl BuildHasher) -> Self {
        #[inline(always)]
        fn word<const N: usize>(bytes: &[u8], at: usize) -> u64 {
            let mut word = [0; 8];
            word[..N].copy_from_slice(&bytes[at..][..N]);
            u64::from_le_bytes(word)
        }

        let bytes = key.as_bytes();
        let (low, high) = match bytes.len() {
            length @ 4..=8 => (word::<4>(bytes, 0) | word::<4>(bytes, length - 4) << 32, 0),
            length @ 9..=15 => (word::<8>(bytes, 0), word::<8>(bytes, length - 8) >> 8),
            0..=3 => (bytes.iter().fold(0, |word, byte| word << 8 | u64::from(*byte)), 0),
            _ => return Self { key: (hasher.hash_one(bytes), Self::LONG), start },
        };
        Self { key: (low, high | (bytes.len() as u64) << 56), start }
    }

    /// Whether no other key has it.
    #[inline(always)]
    fn is_whole(&self) -> bool {
        self.key.1 != Self::LONG
    }

    #[inline(always)]
    fn hash(&self, hasher: &impl BuildHasher) -> u64 {
        hasher.hash_one((self.key.0, self.key.1 ^ self.start.as_nanos() as u64))
    }
}

pub(super) struct Partial<S> {
    name: Name,
    pub events: u32,
    /// How many partials came before it.
    pub number: u32,
    pub state: S,
}

pub(super) struct Partials<S> {
    /// The last two that were looked up. Events that are out of order go back and forth over an edge between two.
    stretches: [Stretch; 2],
    table: HashTable<Partial<S>>,
    /// Each partial's key, by its number. They lie apart so that more partials fit in the cache.
    keys: Vec<Key>,
    hasher: foldhash::fast::RandomState,
    /// How many events have found a partial that was there.
    pub repeats: usize,
    /// Whether folding has turned out to gain nothing.
    pub has_given_up: bool,
}

impl<S> Default for Partials<S> {
    fn default() -> Self {
        let nowhere = || Stretch { times: Timestamp::MAX..Timestamp::MIN, deadline: None };
        Self {
            stretches: [nowhere(), nowhere()],
            table: HashTable::new(),
            keys: Vec::new(),
            hasher: foldhash::fast::RandomState::default(),
            repeats: 0,
            has_given_up: false,
        }
    }
}

impl<S> Partials<S> {
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// The start of the stretch that holds `time`, and that time's deadline.
    #[inline(always)]
    pub fn stretch(&mut self, windows: &(impl Stretches + ?Sized), time: Timestamp) -> Option<(Timestamp, Timestamp)> {
        let Stretch { times, deadline } = &self.stretches[usize::from(time < self.stretches[0].times.start)];
        let (start, deadline) =
            if times.contains(&time) { (times.start, *deadline) } else { self.look_up(windows, time)? };
        Some((start, deadline.unwrap_or_else(|| windows.deadline_of(time))))
    }

    #[inline(never)]
    fn look_up(
        &mut self,
        windows: &(impl Stretches + ?Sized),
        time: Timestamp,
    ) -> Option<(Timestamp, Option<Timestamp>)> {
        let Some(times) = windows.times_around(time).filter(|times| times.contains(&time)) else {
            self.has_given_up = self.keys.is_empty();
            return None;
        };
        let (start, last) = (times.start, times.end.saturating_add_nanos(-1));
        let deadline = Some(windows.deadline_of(start)).filter(|first| *first == windows.deadline_of(last));
        self.stretches[1] = Stretch { times, deadline };
        if start > self.stretches[0].times.start || self.stretches[0].times.is_empty() {
            self.stretches.swap(0, 1);
        }
        Some((start, deadline))
    }

    #[inline(always)]
    fn name(&self, key: KeyRef<'_>, start: Timestamp) -> Name {
        match key {
            KeyRef::Text(text) => Name::new(text, start, &self.hasher),
            KeyRef::Number(number) => Name { key: (number as u64, Name::NUMBER), start },
        }
    }

    /// The partial of `key` in the stretch from `start`.
    #[inline(always)]
    pub fn find(&mut self, key: KeyRef<'_>, start: Timestamp) -> Option<&mut Partial<S>> {
        let name = self.name(key, start);
        let is_own = |it: &Partial<S>| it.name == name && (name.is_whole() || is_key(&self.keys, it.number, key));
        let partial = self.table.find_mut(name.hash(&self.hasher), is_own)?;
        self.repeats += 1;
        Some(partial)
    }

    /// Adds one that [`Partials::find`] didn't find, unless its key is too long.
    #[inline(never)]
    pub fn add(&mut self, key: KeyRef<'_>, start: Timestamp, state: S) -> Option<&mut Partial<S>> {
        let partial = Partial { name: self.name(key, start), events: 0, number: self.keys.len() as u32, state };
        self.keys.push(match key {
            KeyRef::Text(text) if text.len() > KEY_BYTES => return None,
            KeyRef::Text(text) => Key::new(text),
            KeyRef::Number(number) => number.as_key(),
        });
        if self.keys.len() == TRIAL_KEYS {
            self.has_given_up = self.repeats * KEYS_PER_REPEAT < TRIAL_KEYS;
        }
        let hash = |partial: &Partial<S>| partial.name.hash(&self.hasher);
        Some(self.table.insert_unique(hash(&partial), partial, hash).into_mut())
    }

    /// Those that have events, in the order in which they were added: nothing may depend on the hasher's seed.
    pub fn in_order(&self) -> impl Iterator<Item = (&Key, &Partial<S>)> {
        let mut partials: Vec<_> = self.table.iter().filter(|partial| partial.events > 0).collect();
        partials.sort_unstable_by_key(|partial| partial.number);
        partials.into_iter().map(|partial| (&self.keys[partial.number as usize], partial))
    }
}

#[inline(never)]
fn is_key(keys: &[Key], number: u32, key: KeyRef<'_>) -> bool {
    matches!(key, KeyRef::Text(text) if keys[number as usize] == text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_differ_in_their_length_or_in_one_byte_have_different_names() {
        let hasher = foldhash::fast::RandomState::default();
        let texts = (0..20).flat_map(|length| {
            (0..=length).map(move |odd| (0..length).map(|at| if at == odd { 'x' } else { '\0' }).collect::<String>())
        });
        let names: Vec<_> = texts.map(|text| (Name::new(&text, Timestamp::MIN, &hasher), text)).collect();
        for (name, text) in &names {
            assert_eq!(name.is_whole(), text.len() < 16);
            assert_eq!(names.iter().filter(|(other, _)| other == name).count(), 1, "{text:?}");
        }
    }
}
