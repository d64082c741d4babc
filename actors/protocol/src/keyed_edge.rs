//! The producer's end of an edge into a keyed stage.
//!
//! A window needs only the aggregate of its events. So where a chunk has many of one key and one window, the source folds
//! them into one *part*, on the core that parsed them, and only that is logged and mirrored. A parcel means the same to
//! its group with parts or without, so a chunk that is read again need not be folded the same way.

use std::any::Any;
use std::hash::{BuildHasher, Hasher};
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashTable;
use keyweir_behaviours::{Behaviour, Delivery};
use keyweir_state::{Key, Place, Timestamp, codec};

use crate::emit::{Emit, Packer};

/// After this many keys, a chunk goes on being folded only if one in [`KEYS_PER_REPEAT`] has come again. That holds up
/// to about 30,000 keys, above which even a long file's chunk gains little.
const TRIAL_KEYS: usize = 4096;
const KEYS_PER_REPEAT: usize = 16;

/// Packs each event for its key's group.
pub struct KeyedEdge<B> {
    /// The stage's name.
    pub name: String,
    /// Its behaviour.
    pub behaviour: Arc<B>,
    /// When that sees an event.
    pub delivery: Delivery,
    /// The index of its first group among the producer's consumers, and how many it has.
    pub groups: (usize, u32),
    /// Whether the stage's watermark can never be above this producer's. An event that is late for its group must be
    /// rejected by itself, so only then may events be folded.
    pub bounds_watermark: bool,
}

impl<B: Behaviour> KeyedEdge<B> {
    /// The stage's rule of lateness is applied here, where the record's own watermark and its text are still at hand.
    #[inline]
    pub fn take(&self, key: &Key, event: &B::Event, emit: &mut Emit<'_>) {
        if self.bounds_watermark && !emit.packer.is_halted() && self.fold(key, event, emit) {
            return;
        }
        self.send(key, event, emit);
    }

    #[inline(never)]
    fn send(&self, key: &Key, event: &B::Event, emit: &mut Emit<'_>) {
        let is_never_late = self.delivery == Delivery::Arrival;
        let deadline = if is_never_late { Timestamp::MAX } else { self.behaviour.deadline(emit.place.time) };
        if emit.is_in_time(&self.name, deadline) {
            let write = |out: &mut _| codec::append(event, out).map_err(|error| error.to_string());
            emit.send(consumer(self.groups, key), key.as_str(), write);
        }
    }

    /// Says whether it took the event. The first of each key and stretch is not, since it may be the only one.
    #[inline]
    fn fold(&self, key: &Key, event: &B::Event, emit: &mut Emit<'_>) -> bool {
        let Packer { folds: Some(folds), least_deadline, .. } = &mut *emit.packer else { return false };
        let Some(fold) = folds.of::<B>(self.groups).filter(|fold| !fold.has_given_up) else { return false };
        let time = emit.place.time;
        let Some((start, deadline)) = fold.stretch(&self.behaviour, time) else { return false };
        let deadline = deadline.unwrap_or_else(|| self.behaviour.deadline(time));
        if deadline < emit.watermark || key.as_str().len() > crate::emit::KEY_BYTES {
            return false;
        }
        let hash = hash(&fold.hasher, key, start);
        let Some(part) = fold.parts.find_mut(hash, |part| part.start == start && part.key == *key) else {
            fold.add_part(hash, key, start);
            return false;
        };
        if self.behaviour.fold(&mut part.state, event, &emit.place).is_err() {
            return false;
        }
        if part.events == 0 {
            fold.places[part.number as usize].clone_from(&emit.place);
        }
        part.events += 1;
        emit.place.ordinal += 1;
        *least_deadline = deadline.min(*least_deadline);
        folds.has_parts = true;
        true
    }
}

#[inline]
fn consumer((first, groups): (usize, u32), key: &Key) -> usize {
    first + key.group(groups) as usize
}

/// What is being folded of one chunk, for each stage that it goes to.
#[derive(Default)]
pub struct Folds {
    /// By the index of the stage's first group.
    stages: Vec<(usize, Box<dyn AnyFold>)>,
    has_parts: bool,
}

impl Folds {
    /// Whether any event has been folded.
    pub fn has_parts(&self) -> bool {
        self.has_parts
    }

    #[inline]
    fn of<B: Behaviour>(&mut self, groups: (usize, u32)) -> Option<&mut Fold<B>> {
        let at = self.stages.iter().position(|(first, _)| *first == groups.0).unwrap_or_else(|| self.add::<B>(groups));
        (&mut *self.stages[at].1 as &mut dyn Any).downcast_mut()
    }

    #[cold]
    fn add<B: Behaviour>(&mut self, groups: (usize, u32)) -> usize {
        let nowhere = || Stretch { times: Timestamp::MAX..Timestamp::MIN, deadline: None };
        let fold = Fold::<B> {
            groups,
            stretches: [nowhere(), nowhere()],
            parts: HashTable::new(),
            places: Vec::new(),
            hasher: foldhash::fast::RandomState::default(),
            has_given_up: false,
        };
        self.stages.push((groups.0, Box::new(fold)));
        self.stages.len() - 1
    }

    pub(crate) fn pack(self, packer: &mut Packer) {
        self.stages.into_iter().for_each(|(_, fold)| fold.pack(packer));
    }
}

trait AnyFold: Any + Send {
    fn pack(self: Box<Self>, packer: &mut Packer);
}

/// Times whose events may share a part, and their deadline if they all have the same.
struct Stretch {
    times: Range<Timestamp>,
    deadline: Option<Timestamp>,
}

struct Part<S> {
    key: Key,
    start: Timestamp,
    events: u32,
    /// How many parts came before it.
    number: u32,
    state: S,
}

struct Fold<B: Behaviour> {
    groups: (usize, u32),
    /// The last two that were looked up. Events that are out of order go back and forth over an edge between two.
    stretches: [Stretch; 2],
    parts: HashTable<Part<B::State>>,
    /// The place of each part's first event, by its number. They lie apart so that more parts fit in the cache.
    places: Vec<Place>,
    hasher: foldhash::fast::RandomState,
    has_given_up: bool,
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
            self.has_given_up = self.parts.is_empty();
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

    #[inline(never)]
    fn add_part(&mut self, hash_of_new: u64, key: &Key, start: Timestamp) {
        let Self { parts, places, hasher, .. } = self;
        let part = Part { key: key.clone(), start, events: 0, number: places.len() as u32, state: B::State::default() };
        parts.insert_unique(hash_of_new, part, |part| hash(hasher, &part.key, part.start));
        places.push(Place::default());
        if parts.len() == TRIAL_KEYS {
            let repeats: usize = parts.iter().map(|part| part.events as usize).sum();
            self.has_given_up = repeats * KEYS_PER_REPEAT < TRIAL_KEYS;
        }
    }
}

#[inline(always)]
fn hash(hasher: &impl BuildHasher, key: &Key, start: Timestamp) -> u64 {
    let mut hasher = hasher.build_hasher();
    hasher.write(key.as_str().as_bytes());
    hasher.write_i64(start.as_nanos());
    hasher.finish()
}

impl<B: Behaviour> AnyFold for Fold<B> {
    fn pack(self: Box<Self>, packer: &mut Packer) {
        let mut parts: Vec<_> = self.parts.iter().filter(|part| part.events > 0).collect();
        // Nothing that is written may depend on the hasher's seed.
        parts.sort_unstable_by_key(|part| part.number);
        for Part { key, events, number, state, .. } in parts {
            let (writer, place) = (packer.writer(consumer(self.groups, key)), &self.places[*number as usize]);
            let packed = writer.push_part(key.as_str(), place, *events, |out| codec::append(state, out));
            packer.has_unpacked_part |= packed.is_err();
        }
    }
}
