//! Sliding windows, by slices.
//!
//! Every start and every end of a window cuts time, and what lies between two cuts is a slice. An event is added to its
//! one slice, which is kept in the slot that its start names. A slice is complete when its first window closes, and then
//! joins the key's [`SliceQueue`], where it stays until its last window has closed.

mod cuts;
mod queue;

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use keyweir_state::codec::Data;
use keyweir_state::{Grid, Place, Span, TimeZone, Timestamp, Value};

use self::cuts::Cuts;
use self::queue::{Slice, SliceQueue, SlidingState};
use super::{Window, Windowed, check_positive, grid, last_instant, settings};
use crate::{Aggregate, Behaviour, Context, Reject, Settings, Timer, display};

/// A single event gives this many results, so more is taken for a mistake in the units.
const MAX_WINDOWS_PER_EVENT: u128 = 1_000_000;
/// Of a key's open windows, a person is shown this many, from the one that closes first.
const MAX_WINDOWS_SHOWN: usize = 1000;

/// Windows of one size that start once in each `slide`, aligned to the epoch plus an offset.
///
/// The size need not be a multiple of the slide, and may be at most 1,000,000 of them. An event costs the same however
/// many windows hold it. It is late if the earliest of them ends at or before the watermark. If the slide is longer than
/// the size, events between windows are left out.
///
/// ```
/// # use keyweir_behaviours::{aggregate::count, harness::Harness, window::*};
/// # use keyweir_state::{Span, Timestamp};
/// let mut harness = Harness::new(Sliding::new(Span::seconds(20), Span::seconds(10)).aggregate(count()));
/// harness.event("door", Timestamp::from_seconds(1), ()).event("door", Timestamp::from_seconds(11), ());
/// let counts: Vec<_> = harness.end().outputs().iter().map(|window| (window.start.as_seconds(), window.value)).collect();
/// assert_eq!(counts, [(-10, 1), (0, 2), (10, 1)]);
/// ```
#[derive(Clone, Debug)]
pub struct Sliding {
    size: Span,
    slide: Span,
    offset: Span,
    zone: TimeZone,
}

impl Sliding {
    /// Windows of `size`, one starting every `slide`. Both must be above 0.
    pub fn new(size: impl Into<Span>, slide: impl Into<Span>) -> Self {
        Self { size: size.into(), slide: slide.into(), offset: Span::ZERO, zone: TimeZone::UTC }
    }

    /// Shifts every window. The offset may be negative. It is on the zone's clock.
    pub fn offset(self, offset: impl Into<Span>) -> Self {
        Self { offset: offset.into(), ..self }
    }

    /// The zone whose clock and calendar the windows follow, in place of UTC. They start where
    /// [tumbling windows](super::Tumbling::time_zone) of the size of `slide` would.
    pub fn time_zone(self, zone: TimeZone) -> Self {
        Self { zone, ..self }
    }
}

impl Sliding {
    fn cuts(&self) -> Cuts {
        // A calendar length from an hourly start would put windows' ends out of order when the clocks go back.
        let size = if self.slide.is_calendar() { self.size } else { self.size.to_duration().into() };
        Cuts::new(size, || grid(self.slide, self.offset, &self.zone))
    }

    /// What gives the start and the end of each window that holds a time.
    pub fn bounds(&self) -> impl Fn(Timestamp) -> Result<Vec<Range<Timestamp>>, Reject> + Send + Sync + use<> {
        let cuts = self.cuts();
        move |time| {
            cuts.windows(time)
                .map(|(first, last)| (first..=last).map(|it| cuts.starts.start(it)..cuts.end(it)).collect())
        }
    }
}

impl Window for Sliding {
    fn aggregate<E: Data, A: Aggregate<E>>(
        self,
        aggregate: A,
    ) -> impl Behaviour<Event = E, Output = Windowed<A::Output>> + 'static {
        let cuts = self.cuts();
        SlidingBehaviour {
            utc_cuts: cuts.on(Grid::in_utc),
            cuts,
            window: self,
            aggregate: Arc::new(aggregate),
            event: PhantomData,
        }
    }
}

struct SlidingBehaviour<E, A> {
    window: Sliding,
    cuts: Cuts,
    /// See [`Behaviour::keeping_utc_windows`]. A part must fit a slice of either.
    utc_cuts: Option<Cuts>,
    aggregate: Arc<A>,
    event: PhantomData<fn(E)>,
}

type StageContext<'a, E, A> =
    Context<'a, SlidingState<<A as Aggregate<E>>::Accumulator>, Windowed<<A as Aggregate<E>>::Output>>;

/// The slot of the slice that starts at `start`. The lowest slot holds the queue.
fn slot(start: Timestamp) -> i64 {
    start.as_nanos().max(i64::MIN + 1)
}

impl<E: Data, A: Aggregate<E>> SlidingBehaviour<E, A> {
    /// Queues the slices whose first window is `window`.
    fn admit(&self, window: i64, queue: &mut SliceQueue<A::Accumulator>, context: &mut StageContext<'_, E, A>) {
        let (mut cut, end) = (self.cuts.end(window - 1).max(self.cuts.starts.start(window)), self.cuts.end(window));
        while cut < end {
            queue.push(slot(cut), &*self.aggregate, context);
            cut = self.cuts.starts.window(cut).1;
        }
    }
}

impl<E: Data, A: Aggregate<E>> Behaviour for SlidingBehaviour<E, A> {
    type Event = E;
    type State = SlidingState<A::Accumulator>;
    type Output = Windowed<A::Output>;

    fn settings(&self) -> Settings {
        let (Sliding { size, slide, offset, zone }, aggregate) = (&self.window, self.aggregate.description());
        let layout = if self.aggregate.grows() { " in plain slices" } else { "" };
        settings(format!("sliding size={size} slide={slide} offset={offset} time_zone={zone}: {aggregate}{layout}"))
            .chain_timers_after_end()
    }

    fn check(&self) -> Result<(), String> {
        let Sliding { size, slide, .. } = self.window;
        check_positive("size", size)?;
        check_positive("slide", slide)?;
        if size.is_months() && !slide.is_calendar() {
            return Err(format!("a window of `{size}` must slide by days, weeks or months, but `slide` is `{slide}`"));
        }
        let windows = size.to_duration().as_nanos().div_ceil(slide.to_duration().as_nanos());
        if windows > MAX_WINDOWS_PER_EVENT {
            return Err(format!(
                "with a `size` of `{size}` and a `slide` of `{slide}`, each event is in {windows} windows, and the most \
                 is {MAX_WINDOWS_PER_EVENT}; use a longer `slide`"
            ));
        }
        Ok(())
    }

    #[inline]
    fn deadline(&self, time: Timestamp) -> Timestamp {
        match self.cuts.first_window(time) {
            Some(window) if window <= self.cuts.starts.index(time) => last_instant(self.cuts.end(window)),
            _ => Timestamp::MAX,
        }
    }

    #[inline]
    fn on_event(&self, event: E, context: &mut StageContext<'_, E, A>) -> Result<(), Reject> {
        let (place, time) = (context.place, context.time());
        let (first_window, last_window) = self.cuts.windows(time)?;
        if first_window > last_window {
            context.leave_out();
            return Ok(());
        }
        let slot = slot(self.cuts.slice_start(time, first_window));
        let state = context.state_at(slot);
        if let SlidingState::Slice(_) = state {
            return self.fold(state, &event, place);
        }
        let outcome = self.fold(state, &event, place);
        match outcome {
            Ok(()) => context.set_timer(last_instant(self.cuts.end(first_window))),
            Err(_) => drop(context.take_at(slot)),
        }
        outcome
    }

    #[inline]
    fn likely_slot(&self, time: Timestamp) -> i64 {
        slot(self.cuts.starts.window(time).0)
    }

    fn earliest_timer(&self, watermark: Timestamp) -> Timestamp {
        self.cuts.first_window(watermark).map_or(watermark, |window| last_instant(self.cuts.end(window)))
    }

    fn keeping_utc_windows(&self, until: Timestamp) -> Option<Self> {
        let (cuts, window) = (self.cuts.on(|grid| grid.in_utc_until(until))?, self.window.clone());
        Some(Self { window, cuts, utc_cuts: None, aggregate: self.aggregate.clone(), event: PhantomData })
    }

    fn fold_range(&self, time: Timestamp) -> Option<Range<Timestamp>> {
        let slice = self.aggregate.folds().then(|| self.cuts.slice(time))??;
        let Some(utc_cuts) = &self.utc_cuts else { return Some(slice) };
        utc_cuts.slice(time).map(|utc| slice.start.max(utc.start)..slice.end.min(utc.end))
    }

    #[inline]
    fn fold(&self, partial: &mut Self::State, event: &E, place: &Place) -> Result<(), Reject> {
        if let SlidingState::Slice(slice) = partial {
            return self.aggregate.add(slice.events.accumulator()?, event, place);
        }
        let mut accumulator = Default::default();
        self.aggregate.add(&mut accumulator, event, place)?;
        *partial = SlidingState::Slice(Slice::new(accumulator, self.cuts.starts.index(place.time)));
        Ok(())
    }

    fn on_partial(&self, partial: Self::State, context: &mut StageContext<'_, E, A>) -> Result<(), Reject> {
        let time = context.time();
        let (first_window, last_window) = self.cuts.windows(time)?;
        let SlidingState::Slice(partial) = partial else { return Ok(()) };
        match context.state_at(slot(self.cuts.slice_start(time, first_window))) {
            SlidingState::Slice(slice) => slice.events.combine(&partial.events, &*self.aggregate),
            state => {
                // The producer may number windows otherwise.
                *state = SlidingState::Slice(partial.ending_with(last_window));
                context.set_timer(last_instant(self.cuts.end(first_window)));
            }
        }
        Ok(())
    }

    fn on_timer(&self, timer: Timer, context: &mut StageContext<'_, E, A>) -> Result<(), Reject> {
        let Some(mut window) = self.cuts.first_window(timer.time()) else { return Ok(()) };
        let end = self.cuts.end(window);
        let mut queue = SliceQueue::take(context);
        self.admit(window, &mut queue, context);
        let mut outcome = Ok(());
        // Windows can share an end: a month from 29, 30 or 31 January is the last of February.
        while !queue.is_empty() && self.cuts.end(window) == end {
            let bounds = (self.cuts.starts.start(window), end);
            match queue.total(&*self.aggregate, context).finish(&*self.aggregate, context.key(), bounds) {
                Ok(result) => context.emit(result),
                Err(reject) => outcome = outcome.and(Err(reject)),
            }
            queue.close(window, &*self.aggregate, context);
            window += 1;
        }
        if !queue.is_empty() {
            context.set_timer(last_instant(self.cuts.end(window)));
            *context.state() = SlidingState::Queue(queue);
        }
        outcome
    }

    /// Closes the windows one after another, as their timers will.
    fn show_state(&self, slots: &[i64], context: &mut StageContext<'_, E, A>) -> Value {
        let (mut queue, mut open) = (SliceQueue::take(context), Vec::new());
        let (mut slots, mut next) =
            (slots.iter().copied(), self.cuts.first_window(context.time().saturating_add_nanos(1)));
        while open.len() < MAX_WINDOWS_SHOWN {
            if queue.is_empty() {
                let slice = slots.find(|slot| context.peek_at(*slot).is_some());
                next = slice.and_then(|slot| self.cuts.first_window(Timestamp::from_nanos(slot)));
            }
            let Some(window) = next else { break };
            self.admit(window, &mut queue, context);
            let bounds = (self.cuts.starts.start(window), self.cuts.end(window));
            open.push(queue.total(&*self.aggregate, context).show(&*self.aggregate, context.key, bounds));
            queue.close(window, &*self.aggregate, context);
            next = Some(window + 1);
        }
        display::windows(open)
    }

    fn show_event(&self, event: &E) -> Value {
        self.aggregate.show_event(event).unwrap_or_else(|| display::to_value(event))
    }
}
