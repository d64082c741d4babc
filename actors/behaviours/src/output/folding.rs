//! Folds a chunk's events before they are sent to a keyed stage.
//!
//! A window needs only the aggregate of its events. So where a chunk has many of one key and one window, the source folds
//! them into one *partial* aggregate, on the core that parsed them, and only that is logged and mirrored. A parcel means
//! the same to its group with partials or without, so a chunk that is read again need not be folded the same way.

use std::any::Any;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hashbrown::HashTable;
use keyweir_state::{Key, Place, Timestamp, codec};

use super::keyed_edge::consumer;
use super::{Emit, KEY_BYTES, KeyedEdge, Packer};
use crate::Behaviour;

/// After this many keys, a chunk goes on being folded only if one in [`KEYS_PER_REPEAT`] has come again. That holds up
/// to about 30,000 keys, above which even a long file's chunk gains little.
const TRIAL_KEYS: usize = 4096;
const KEYS_PER_REPEAT: usize = 16;
/// A chunk is dense if it has more than this many repeats for each partial.
const DENSE_EVENTS: usize = 8;

impl<B: Behaviour> KeyedEdge<B> {
    /// Says whether it took the event.
    #[inline(always)]
    pub(crate) fn fold(&self, key: &Key, event: &B::Event, emit: &mut Emit<'_>) -> bool {
        let Packer { folds: Some(folds), least_deadline, .. } = &mut *emit.packer else { return false };
        let Some(fold) = folds.of(self).filter(|fold| !fold.has_given_up) else { return false };
        let time = emit.place.time;
        let Some((start, deadline)) = fold.stretch(&self.behaviour, time) else { return false };
        let deadline = deadline.unwrap_or_else(|| self.behaviour.deadline(time));
        if deadline < emit.watermark {
            return false;
        }
        let Fold { partials, firsts, hasher, .. } = fold;
        let name = Name::new(key, start, hasher);
        let is_own =
            |partial: &Partial<_>| partial.name == name && (name.is_whole() || has_key(firsts, partial.number, key));
        let Some(partial) = partials.find_mut(name.hash(hasher), is_own) else {
            return fold.add_partial(name, key) && self.fold_again(key, event, emit);
        };
        if self.behaviour.fold(&mut partial.state, event, &emit.place).is_err() {
            return false;
        }
        if partial.events == 0 {
            firsts[partial.number as usize].1.clone_from(&emit.place);
        }
        partial.events += 1;
        emit.place.ordinal += 1;
        *least_deadline = deadline.min(*least_deadline);
        true
    }

    #[inline(never)]
    fn fold_again(&self, key: &Key, event: &B::Event, emit: &mut Emit<'_>) -> bool {
        self.fold(key, event, emit)
    }
}

#[inline(never)]
fn has_key(firsts: &[(Key, Place)], number: u32, key: &Key) -> bool {
    firsts[number as usize].0 == *key
}

/// What is being folded of one chunk, for each stage that it goes to.
#[derive(Default)]
pub struct Folds {
    /// By the index of the stage's first group.
    stages: Vec<(usize, Box<dyn AnyFold>)>,
}

impl Folds {
    #[inline]
    fn of<B: Behaviour>(&mut self, edge: &KeyedEdge<B>) -> Option<&mut Fold<B>> {
        let at = self.stages.iter().position(|(first, _)| *first == edge.groups.0).unwrap_or_else(|| self.add(edge));
        (&mut *self.stages[at].1 as &mut dyn Any).downcast_mut()
    }

    #[cold]
    fn add<B: Behaviour>(&mut self, edge: &KeyedEdge<B>) -> usize {
        let nowhere = || Stretch { times: Timestamp::MAX..Timestamp::MIN, deadline: None };
        let fold = Fold::<B> {
            groups: edge.groups,
            takes_firsts: edge.was_dense.load(Relaxed),
            was_dense: edge.was_dense.clone(),
            stretches: [nowhere(), nowhere()],
            partials: HashTable::new(),
            firsts: Vec::new(),
            hasher: foldhash::fast::RandomState::default(),
            has_given_up: false,
        };
        self.stages.push((edge.groups.0, Box::new(fold)));
        self.stages.len() - 1
    }

    pub(crate) fn pack(self, packer: &mut Packer) {
        self.stages.into_iter().for_each(|(_, fold)| fold.pack(packer));
    }
}

trait AnyFold: Any + Send {
    fn pack(self: Box<Self>, packer: &mut Packer);
}

/// Times whose events may share a partial, and their deadline if they all have the same.
struct Stretch {
    times: Range<Timestamp>,
    deadline: Option<Timestamp>,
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

    #[inline(always)]
    fn new(key: &Key, start: Timestamp, hasher: &impl BuildHasher) -> Self {
        #[inline(always)]
        fn word<const N: usize>(bytes: &[u8], at: usize) -> u64 {
            let mut word = [0; 8];
            word[..N].copy_from_slice(&bytes[at..][..N]);
            u64::from_le_bytes(word)
        }

        let bytes = key.as_str().as_bytes();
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

struct Partial<S> {
    name: Name,
    events: u32,
    /// How many partials came before it.
    number: u32,
    state: S,
}

struct Fold<B: Behaviour> {
    groups: (usize, u32),
    /// The last two that were looked up. Events that are out of order go back and forth over an edge between two.
    stretches: [Stretch; 2],
    partials: HashTable<Partial<B::State>>,
    /// Each partial's key and the place of its first event, by its number. They lie apart so that more partials fit
    /// in the cache.
    firsts: Vec<(Key, Place)>,
    hasher: foldhash::fast::RandomState,
    has_given_up: bool,
    /// Whether a partial's first event is folded too, and where the next chunk learns if its own are.
    takes_firsts: bool,
    was_dense: Arc<AtomicBool>,
}

impl<B: Behaviour> Fold<B> {
    /// The start and the deadline of the stretch that holds `time`.
    #[inline]
    fn stretch(&mut self, behaviour: &B, time: Timestamp) -> Option<(Timestamp, Option<Timestamp>)> {
        let stretch = &self.stretches[usize::from(time < self.stretches[0].times.start)];
        if stretch.times.contains(&time) {
            return Some((stretch.times.start, stretch.deadline));
        }
        self.look_up(behaviour, time)
    }

    #[inline(never)]
    fn look_up(&mut self, behaviour: &B, time: Timestamp) -> Option<(Timestamp, Option<Timestamp>)> {
        let Some(times) = behaviour.fold_range(time).filter(|times| times.contains(&time)) else {
            self.has_given_up = self.partials.is_empty();
            return None;
        };
        let (start, last) = (times.start, times.end.saturating_add_nanos(-1));
        let deadline = Some(behaviour.deadline(start)).filter(|first| *first == behaviour.deadline(last));
        self.stretches[1] = Stretch { times, deadline };
        if start > self.stretches[0].times.start || self.stretches[0].times.is_empty() {
            self.stretches.swap(0, 1);
        }
        Some((start, deadline))
    }

    /// Says whether the event in hand is to go into the new partial.
    #[inline(never)]
    fn add_partial(&mut self, name: Name, key: &Key) -> bool {
        if key.as_str().len() > KEY_BYTES {
            return false;
        }
        let Self { partials, firsts, hasher, .. } = self;
        let partial = Partial { name, events: 0, number: firsts.len() as u32, state: B::State::default() };
        partials.insert_unique(name.hash(hasher), partial, |partial| partial.name.hash(hasher));
        firsts.push((key.clone(), Place::default()));
        if partials.len() == TRIAL_KEYS {
            self.has_given_up = self.repeats() * KEYS_PER_REPEAT < TRIAL_KEYS;
        }
        self.takes_firsts
    }

    /// How many events were not the first of their partials.
    fn repeats(&self) -> usize {
        self.partials.iter().map(|partial| partial.events.saturating_sub(self.takes_firsts.into()) as usize).sum()
    }
}

impl<B: Behaviour> AnyFold for Fold<B> {
    fn pack(self: Box<Self>, packer: &mut Packer) {
        self.was_dense.store(self.repeats() > self.partials.len() * DENSE_EVENTS, Relaxed);
        let mut partials: Vec<_> = self.partials.iter().filter(|partial| partial.events > 0).collect();
        // Nothing that is written may depend on the hasher's seed.
        partials.sort_unstable_by_key(|partial| partial.number);
        for Partial { events, number, state, .. } in partials {
            let (key, place) = &self.firsts[*number as usize];
            let writer = packer.writer(consumer(self.groups, key));
            let packed = writer.push_partial(key.as_str(), place, *events, |out| codec::append(state, out));
            packer.has_unpacked_partial |= packed.is_err();
        }
    }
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
        let names: Vec<_> = texts.map(|text| (Name::new(&Key::new(&text), Timestamp::MIN, &hasher), text)).collect();
        for (name, text) in &names {
            assert_eq!(name.is_whole(), text.len() < 16);
            assert_eq!(names.iter().filter(|(other, _)| other == name).count(), 1, "{text:?}");
        }
    }
}
