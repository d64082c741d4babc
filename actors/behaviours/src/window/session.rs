//! Sessions, at a constant cost for each event however many are open and in whatever order events come.
//!
//! Time is cut into buckets one gap long. A bucket's events are less than a gap apart, so they share a session, and an
//! event needs only its own bucket. A bucket has one timer, which isn't moved as events come. When it fires, the bucket
//! joins the next one, or waits a little longer, or is the end of its session.

use std::marker::PhantomData;
use std::ops::Range;

use keyweir_state::codec::Data;
use keyweir_state::{Place, Span, Timestamp, Value};
use serde::{Deserialize, Serialize};

use super::partial::Partial;
use super::{Window, Windowed, check_positive, last_instant, settings};
use crate::{Aggregate, Behaviour, Context, Reject, Settings, Timer, display};

/// Windows that last as long as a key's events keep coming. A session ends at its last event plus the gap, so events
/// exactly one gap apart are in different sessions.
///
/// An event is late if its time is below the watermark.
///
/// ```
/// # use keyweir_behaviours::{aggregate::count, harness::Harness, window::*};
/// # use keyweir_state::{Span, Timestamp};
/// let mut harness = Harness::new(Session::with_gap(Span::seconds(10)).aggregate(count()));
/// for second in [0, 16, 8, 26] {
///     harness.event("ada", Timestamp::from_seconds(second), ());
/// }
/// let visits: Vec<_> = harness.end().outputs().iter().map(|visit| (visit.end.as_seconds(), visit.value)).collect();
/// assert_eq!(visits, [(26, 3), (36, 1)]);
/// ```
#[derive(Clone, Debug)]
pub struct Session {
    gap: Span,
}

impl Session {
    /// Sessions that end after this long with no event. It must be above 0. A day is 24 hours here.
    pub fn with_gap(gap: impl Into<Span>) -> Self {
        Self { gap: gap.into() }
    }
}

impl Window for Session {
    fn aggregate<E: Data, A: Aggregate<E>>(
        self,
        aggregate: A,
    ) -> impl Behaviour<Event = E, Output = Windowed<A::Output>> + 'static {
        let gap_nanos = self.gap.to_duration().as_nanos().try_into().unwrap_or(i64::MAX);
        SessionBehaviour { gap: self.gap, gap_nanos, aggregate, event: PhantomData }
    }
}

struct SessionBehaviour<E, A> {
    gap: Span,
    gap_nanos: i64,
    aggregate: A,
    event: PhantomData<fn(E)>,
}

/// The events of one bucket, and of the earlier buckets that have joined it.
#[derive(Serialize, Deserialize)]
struct Bucket<A> {
    start: Timestamp,
    /// The latest event's time plus the gap.
    end: Timestamp,
    events: Partial<A>,
}

impl<E: Data, A: Aggregate<E>> Behaviour for SessionBehaviour<E, A> {
    type Event = E;
    type State = Option<Bucket<A::Accumulator>>;
    type Output = Windowed<A::Output>;

    fn settings(&self) -> Settings {
        let gap = Span::from(self.gap.to_duration());
        settings(format!("session gap={gap}: {}", self.aggregate.description())).chain_timers_after_end()
    }

    fn check(&self) -> Result<(), String> {
        check_positive("gap", self.gap)
    }

    #[inline]
    fn on_event(&self, event: E, context: &mut Context<'_, Self::State, Self::Output>) -> Result<(), Reject> {
        let place = context.place;
        let slot = self.likely_slot(place.time);
        let state = context.state_at(slot);
        if state.is_some() {
            return self.fold(state, &event, place);
        }
        let outcome = self.fold(state, &event, place);
        match state.as_ref().map(|bucket| bucket.end) {
            Some(end) => context.set_timer(last_instant(end)),
            None => drop(context.take_at(slot)),
        }
        outcome
    }

    #[inline]
    fn likely_slot(&self, time: Timestamp) -> i64 {
        time.as_nanos().div_euclid(self.gap_nanos)
    }

    fn fold_range(&self, time: Timestamp) -> Option<Range<Timestamp>> {
        let start = time.as_nanos().checked_sub(time.as_nanos().rem_euclid(self.gap_nanos))?;
        let end = start.checked_add(self.gap_nanos).filter(|end| end.checked_add(self.gap_nanos).is_some())?;
        self.aggregate.folds().then_some(Timestamp::from_nanos(start)..Timestamp::from_nanos(end))
    }

    #[inline]
    fn fold(&self, partial: &mut Self::State, event: &E, place: &Place) -> Result<(), Reject> {
        let time = place.time;
        let Some(end) = time.as_nanos().checked_add(self.gap_nanos).map(Timestamp::from_nanos) else {
            return Err(Reject::new(format_args!("a session at {time} would end after the last time that is kept")));
        };
        if let Some(bucket) = partial {
            self.aggregate.add(bucket.events.accumulator()?, event, place)?;
            (bucket.start, bucket.end) = (bucket.start.min(time), bucket.end.max(end));
            return Ok(());
        }
        let mut accumulator = Default::default();
        self.aggregate.add(&mut accumulator, event, place)?;
        *partial = Some(Bucket { start: time, end, events: Partial::Sound(accumulator) });
        Ok(())
    }

    fn on_partial(
        &self,
        partial: Self::State,
        context: &mut Context<'_, Self::State, Self::Output>,
    ) -> Result<(), Reject> {
        let Some(partial) = partial else { return Ok(()) };
        let due = last_instant(partial.end);
        match context.state_at(self.likely_slot(partial.start)) {
            Some(bucket) => {
                bucket.events.combine(&partial.events, &self.aggregate);
                (bucket.start, bucket.end) = (bucket.start.min(partial.start), bucket.end.max(partial.end));
            }
            state => {
                *state = Some(partial);
                context.set_timer(due);
            }
        }
        Ok(())
    }

    fn on_timer(&self, timer: Timer, context: &mut Context<'_, Self::State, Self::Output>) -> Result<(), Reject> {
        // The timer is a gap after one of the bucket's events, so the watermark has passed the whole bucket.
        let slot = (timer.time().as_nanos() - (self.gap_nanos - 1)).div_euclid(self.gap_nanos);
        let Some(Some(Bucket { end, .. })) = context.peek_at(slot) else { return Ok(()) };
        let end = *end;
        let joins_next = matches!(context.peek_at(slot + 1), Some(Some(next)) if next.start < end);
        if !joins_next && timer.time() < last_instant(end) {
            context.set_timer(last_instant(end));
            return Ok(());
        }
        let Some(mut bucket) = context.take_at(slot).flatten() else { return Ok(()) };
        if joins_next && let Some(next) = context.state_at(slot + 1) {
            // The earlier part may be far the larger, so it is the one that is kept.
            bucket.events.combine(&next.events, &self.aggregate);
            *next = Bucket { end: next.end, ..bucket };
            return Ok(());
        }
        context.emit(bucket.events.finish(&self.aggregate, context.key(), (bucket.start, end))?);
        Ok(())
    }

    fn show_state(&self, slots: &[i64], context: &mut Context<'_, Self::State, Self::Output>) -> Value {
        let mut sessions: Vec<Bucket<_>> = Vec::new();
        for bucket in slots.iter().filter_map(|slot| context.take_at(*slot).flatten()) {
            match sessions.last_mut().filter(|last| bucket.start < last.end) {
                Some(last) => {
                    last.events.combine(&bucket.events, &self.aggregate);
                    last.end = bucket.end;
                }
                None => sessions.push(bucket),
            }
        }
        display::windows(sessions.iter().map(|it| it.events.show(&self.aggregate, context.key, (it.start, it.end))))
    }

    fn show_event(&self, event: &E) -> Value {
        self.aggregate.show_event(event).unwrap_or_else(|| display::to_value(event))
    }
}
