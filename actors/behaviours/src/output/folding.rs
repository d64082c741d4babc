//! Folds a chunk's events before they are sent to a keyed stage.
//!
//! A window needs only the aggregate of its events. So where a chunk has many of one key and one window, the source folds
//! them into one *partial* aggregate, on the core that parsed them, and only that is logged and mirrored. A parcel means
//! the same to its group with partials or without, so a chunk that is read again need not be folded the same way.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use keyweir_state::{Key, Place, codec};

use super::keyed_edge::consumer;
use super::partials::{KeyRef, Partial, Partials};
use super::{Emit, KeyedEdge, Packer};
use crate::Behaviour;

/// A chunk is dense if it has more than this many repeats for each partial.
const DENSE_EVENTS: usize = 8;

impl<B: Behaviour> KeyedEdge<B> {
    /// Says whether it took the event.
    #[inline(always)]
    pub(crate) fn fold(&self, key: &Key, event: &B::Event, emit: &mut Emit<'_>) -> bool {
        let Packer { folds: Some(folds), least_deadline, .. } = &mut *emit.packer else { return false };
        let Some(Fold { partials, firsts, takes_firsts, .. }) = folds.of(self).filter(|it| !it.partials.has_given_up)
        else {
            return false;
        };
        let Some((start, deadline)) = partials.stretch(&*self.behaviour, emit.place.time) else { return false };
        if deadline < emit.watermark {
            return false;
        }
        let key = KeyRef::Text(key.as_str());
        let partial = match partials.find(key, start) {
            Some(partial) => partial,
            None => {
                let Some(partial) = partials.add(key, start, B::State::default()) else { return false };
                firsts.push(Place::default());
                if !*takes_firsts {
                    return false;
                }
                partial
            }
        };
        if self.behaviour.fold(&mut partial.state, event, &emit.place).is_err() {
            return false;
        }
        if partial.events == 0 {
            firsts[partial.number as usize].clone_from(&emit.place);
        }
        partial.events += 1;
        emit.place.ordinal += 1;
        *least_deadline = deadline.min(*least_deadline);
        true
    }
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
        let fold = Fold::<B> {
            groups: edge.groups,
            takes_firsts: edge.was_dense.load(Relaxed),
            was_dense: edge.was_dense.clone(),
            partials: Partials::default(),
            firsts: Vec::new(),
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

struct Fold<B: Behaviour> {
    groups: (usize, u32),
    partials: Partials<B::State>,
    /// The place of each partial's first event, by its number.
    firsts: Vec<Place>,
    /// Whether a partial's first event is folded too, and where the next chunk learns if its own are.
    takes_firsts: bool,
    was_dense: Arc<AtomicBool>,
}

impl<B: Behaviour> AnyFold for Fold<B> {
    fn pack(self: Box<Self>, packer: &mut Packer) {
        self.was_dense.store(self.partials.repeats > self.partials.len() * DENSE_EVENTS, Relaxed);
        for (key, Partial { events, number, state, .. }) in self.partials.in_order() {
            let (writer, place) = (packer.writer(consumer(self.groups, key)), &self.firsts[*number as usize]);
            let packed = writer.push_partial(key.as_str(), place, *events, |out| codec::append(state, out));
            packer.has_unpacked_partial |= packed.is_err();
        }
    }
}
