//! The accumulator of every aggregate that picks one event.

use serde::{Deserialize, Serialize};

/// Which event is picked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pick {
    /// That of least rank. The earliest wins a tie, so with no ranks it is the first.
    Least,
    /// That of greatest rank. The earliest wins a tie.
    Greatest,
    /// That of the latest place.
    Latest,
    /// The one that was added last, whatever its place.
    Newest,
}

impl Pick {
    /// Whether each event displaces all that came before it.
    pub fn is_of_latest(self) -> bool {
        matches!(self, Self::Latest | Self::Newest)
    }

    /// Whether an event of `rank` at `place` displaces the one that is held.
    #[inline(always)]
    pub fn prefers<R: Ord, P: Ord>(self, rank: &R, place: &P, held_rank: &R, held_place: &P) -> bool {
        match self {
            Self::Least => rank.cmp(held_rank).then_with(|| place.cmp(held_place)).is_lt(),
            Self::Greatest => held_rank.cmp(rank).then_with(|| place.cmp(held_place)).is_lt(),
            Self::Latest => place > held_place,
            Self::Newest => true,
        }
    }
}

/// The event that is picked so far. A part that its aggregate doesn't need is `()`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Picked<R, P, V> {
    pub rank: R,
    pub place: P,
    pub value: V,
}

impl<R: Ord + Clone, P: Ord + Clone, V: Clone> Picked<R, P, V> {
    /// `value` is worked out only if the event is picked.
    #[inline(always)]
    pub fn add(&mut self, pick: Pick, rank: R, place: &P, value: impl FnOnce() -> V) {
        if pick.prefers(&rank, place, &self.rank, &self.place) {
            (self.rank, self.value) = (rank, value());
            self.place.clone_from(place);
        }
    }

    pub fn merge(&mut self, pick: Pick, other: &Self) {
        if pick.prefers(&other.rank, &other.place, &self.rank, &self.place) {
            self.clone_from(other);
        }
    }
}
