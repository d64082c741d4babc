//! The slices of the window that closes next, totalled in constant time on average.
//!
//! This is the queue of two stacks. Each slice at the front holds the total of itself and the rest of the front, and the
//! back has one running total, so the whole is one combination of the two. When the front runs out, the back becomes it.
//! Slices are linked through their slots, so a snapshot writes only those that changed.

use keyweir_state::codec::Data;
use serde::{Deserialize, Serialize};

use crate::window::partial::Partial;
use crate::{Aggregate, Context};

/// What a slot holds.
#[derive(Default, Serialize, Deserialize)]
pub(super) enum SlidingState<A> {
    #[default]
    Empty,
    Slice(Slice<A>),
    Queue(SliceQueue<A>),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Slice<A> {
    pub(super) events: Partial<A>,
    last_window: i64,
    /// The slot of the slice behind it in the queue.
    next: Option<i64>,
}

impl<A> Slice<A> {
    pub(super) fn new(accumulator: A, last_window: i64) -> Self {
        Self { events: Partial::Sound(accumulator), last_window, next: None }
    }

    pub(super) fn ending_with(self, last_window: i64) -> Self {
        Self { last_window, ..self }
    }
}

/// For an aggregate that [grows](Aggregate::grows), every slice stays at the back, and no total is kept.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct SliceQueue<A> {
    head: Option<i64>,
    tail: Option<i64>,
    first_of_back: Option<i64>,
    back_total: Option<Partial<A>>,
}

fn slice<'a, A: Data, O>(context: &'a mut Context<'_, SlidingState<A>, O>, slot: i64) -> Option<&'a Slice<A>> {
    match context.peek_at(slot) {
        Some(SlidingState::Slice(slice)) => Some(slice),
        _ => None,
    }
}

impl<A: Data + Default> SliceQueue<A> {
    /// Takes the key's queue out of its slot.
    pub(super) fn take<O>(context: &mut Context<'_, SlidingState<A>, O>) -> Self {
        match context.take_state() {
            Some(SlidingState::Queue(queue)) => queue,
            _ => Self::default(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.head.is_none()
    }

    /// Adds the slice in `slot`, if there is one.
    pub(super) fn push<E, O>(
        &mut self,
        slot: i64,
        aggregate: &impl Aggregate<E, Accumulator = A>,
        context: &mut Context<'_, SlidingState<A>, O>,
    ) {
        let Some(pushed) = slice(context, slot) else { return };
        if !aggregate.grows() {
            self.back_total.get_or_insert_default().combine(&pushed.events, aggregate);
        }
        if let Some(tail) = self.tail.replace(slot)
            && let SlidingState::Slice(tail) = context.state_at(tail)
        {
            tail.next = Some(slot);
        }
        self.head.get_or_insert(slot);
        self.first_of_back.get_or_insert(slot);
    }

    /// All the slices combined.
    pub(super) fn total<E, O>(
        &self,
        aggregate: &impl Aggregate<E, Accumulator = A>,
        context: &mut Context<'_, SlidingState<A>, O>,
    ) -> Partial<A> {
        let mut total = Partial::default();
        let mut next = self.head.filter(|_| aggregate.grows() || self.head != self.first_of_back);
        while let Some(slice) = next.and_then(|slot| slice(context, slot)) {
            total.combine(&slice.events, aggregate);
            next = slice.next.filter(|_| aggregate.grows());
        }
        if let Some(back_total) = &self.back_total {
            total.combine(back_total, aggregate);
        }
        total
    }

    /// Removes the slices that no window after `window` holds.
    pub(super) fn close<E, O>(
        &mut self,
        window: i64,
        aggregate: &impl Aggregate<E, Accumulator = A>,
        context: &mut Context<'_, SlidingState<A>, O>,
    ) {
        let mut is_back_cut = false;
        while let Some(slot) = self.head {
            let head = slice(context, slot);
            if head.is_some_and(|head| head.last_window > window) {
                break;
            }
            self.head = head.and_then(|head| head.next);
            is_back_cut |= self.first_of_back == Some(slot);
            context.take_at(slot);
        }
        if is_back_cut && !aggregate.grows() {
            self.turn_over(aggregate, context);
        }
    }

    /// Makes every slice, all of which are at the back, a part of the front.
    fn turn_over<E, O>(
        &mut self,
        aggregate: &impl Aggregate<E, Accumulator = A>,
        context: &mut Context<'_, SlidingState<A>, O>,
    ) {
        let slots: Vec<_> = std::iter::successors(self.head, |slot| slice(context, *slot)?.next).collect();
        for pair in slots.windows(2).rev() {
            let mut state = std::mem::take(context.state_at(pair[0]));
            if let (SlidingState::Slice(earlier), Some(later)) = (&mut state, slice(context, pair[1])) {
                earlier.events.combine(&later.events, aggregate);
            }
            *context.state_at(pair[0]) = state;
        }
        (self.first_of_back, self.back_total) = (None, None);
    }
}
