use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use keyweir_state::codec::Data;
use keyweir_state::{Grid, Place, Span, TimeZone, Timestamp, Value};

use super::partial::Partial;
use super::{Window, Windowed, check_positive, grid, last_instant, settings};
use crate::{Aggregate, Behaviour, Context, Reject, Settings, Timer, display};

/// Windows of one size, end to end, aligned to the epoch plus an offset.
///
/// An event is late if its window ends at or before the watermark.
///
/// ```
/// # use keyweir_behaviours::{aggregate::count, harness::Harness, window::*};
/// # use keyweir_state::Timestamp;
/// let mut harness = Harness::new(Tumbling::minutes(1).aggregate(count()));
/// for second in [5, 70, 59] {
///     harness.event("door", Timestamp::from_seconds(second), ());
/// }
/// let counts: Vec<_> = harness.end().outputs().iter().map(|window| (window.start.as_seconds(), window.value)).collect();
/// assert_eq!(counts, [(0, 2), (60, 1)]);
/// ```
#[derive(Clone, Debug)]
pub struct Tumbling {
    size: Span,
    offset: Span,
    zone: TimeZone,
}

impl Tumbling {
    /// Windows of this size, which must be above 0.
    pub fn new(size: impl Into<Span>) -> Self {
        Self { size: size.into(), offset: Span::ZERO, zone: TimeZone::UTC }
    }

    /// Windows of this many seconds.
    pub fn seconds(count: u32) -> Self {
        Self::new(Span::seconds(count))
    }

    /// Windows of this many minutes.
    pub fn minutes(count: u32) -> Self {
        Self::new(Span::minutes(count))
    }

    /// Windows of this many hours.
    pub fn hours(count: u32) -> Self {
        Self::new(Span::hours(count))
    }

    /// Windows of this many calendar days.
    pub fn days(count: u32) -> Self {
        Self::new(Span::days(count))
    }

    /// Shifts every window. The offset may be negative. It is on the zone's clock.
    pub fn offset(self, offset: impl Into<Span>) -> Self {
        Self { offset: offset.into(), ..self }
    }

    /// The zone whose clock and calendar the windows follow, in place of UTC. A change of the clock lengthens or shortens
    /// one, but at sizes up to an hour, the hour that comes twice has its windows twice.
    pub fn time_zone(self, zone: TimeZone) -> Self {
        Self { zone, ..self }
    }
}

impl Window for Tumbling {
    fn aggregate<E: Data, A: Aggregate<E>>(
        self,
        aggregate: A,
    ) -> impl Behaviour<Event = E, Output = Windowed<A::Output>> + 'static {
        let grid = grid(self.size, self.offset, &self.zone);
        TumblingBehaviour {
            utc_grid: grid.in_utc(),
            grid,
            window: self,
            aggregate: Arc::new(aggregate),
            event: PhantomData,
        }
    }
}

/// Keeps each open window's accumulator in the slot that its timer's time names.
struct TumblingBehaviour<E, A> {
    window: Tumbling,
    grid: Grid,
    /// See [`Behaviour::keeping_utc_windows`]. A part must fit a window of either grid.
    utc_grid: Option<Grid>,
    aggregate: Arc<A>,
    event: PhantomData<fn(E)>,
}

impl<E: Data, A: Aggregate<E>> Behaviour for TumblingBehaviour<E, A> {
    type Event = E;
    type State = Option<A::Accumulator>;
    type Output = Windowed<A::Output>;

    fn settings(&self) -> Settings {
        let Tumbling { size, offset, zone } = &self.window;
        settings(format!("tumbling size={size} offset={offset} time_zone={zone}: {}", self.aggregate.description()))
    }

    fn check(&self) -> Result<(), String> {
        check_positive("size", self.window.size)
    }

    #[inline]
    fn deadline(&self, time: Timestamp) -> Timestamp {
        last_instant(self.grid.window(time).1)
    }

    #[inline]
    fn on_event(&self, event: E, context: &mut Context<'_, Self::State, Self::Output>) -> Result<(), Reject> {
        let place = context.place;
        let due = self.deadline(place.time);
        let state = context.state_at(due.as_nanos());
        if let Some(accumulator) = state {
            return self.aggregate.add(accumulator, &event, place);
        }
        let outcome = self.aggregate.add(state.insert(Default::default()), &event, place);
        match outcome {
            Ok(()) => context.set_timer(due),
            Err(_) => drop(context.take_at(due.as_nanos())),
        }
        outcome
    }

    #[inline]
    fn likely_slot(&self, time: Timestamp) -> i64 {
        self.deadline(time).as_nanos()
    }

    fn earliest_timer(&self, watermark: Timestamp) -> Timestamp {
        self.deadline(watermark)
    }

    fn keeping_utc_windows(&self, until: Timestamp) -> Option<Self> {
        let (grid, window, aggregate) = (self.grid.in_utc_until(until)?, self.window.clone(), self.aggregate.clone());
        Some(Self { window, grid, utc_grid: None, aggregate, event: PhantomData })
    }

    fn fold_range(&self, time: Timestamp) -> Option<Range<Timestamp>> {
        let (start, end) = self.aggregate.folds().then(|| self.grid.window(time))?;
        let (utc_start, utc_end) = self.utc_grid.as_ref().map_or((start, end), |grid| grid.window(time));
        Some(start.max(utc_start)..end.min(utc_end))
    }

    #[inline]
    fn fold(&self, partial: &mut Self::State, event: &E, place: &Place) -> Result<(), Reject> {
        self.aggregate.add(partial.get_or_insert_default(), event, place)
    }

    fn on_partial(
        &self,
        partial: Self::State,
        context: &mut Context<'_, Self::State, Self::Output>,
    ) -> Result<(), Reject> {
        let (Some(partial), due) = (partial, self.deadline(context.time())) else { return Ok(()) };
        match context.state_at(due.as_nanos()) {
            Some(accumulator) => return self.aggregate.combine(accumulator, &partial),
            state => *state = Some(partial),
        }
        context.set_timer(due);
        Ok(())
    }

    fn on_timer(&self, timer: Timer, context: &mut Context<'_, Self::State, Self::Output>) -> Result<(), Reject> {
        let Some(accumulator) = context.take_at(timer.time().as_nanos()).flatten() else { return Ok(()) };
        let bounds = self.grid.window(timer.time());
        context.emit(Partial::Sound(accumulator).finish(&*self.aggregate, context.key(), bounds)?);
        Ok(())
    }

    fn show_state(&self, slots: &[i64], context: &mut Context<'_, Self::State, Self::Output>) -> Value {
        let key = context.key;
        display::windows(slots.iter().filter_map(|slot| {
            let (start, end) = self.grid.window(Timestamp::from_nanos(*slot));
            Some(((start, end), self.aggregate.show(context.peek_at(*slot)?.as_ref()?, key, &[start, end])))
        }))
    }

    fn show_event(&self, event: &E) -> Value {
        self.aggregate.show_event(event).unwrap_or_else(|| display::to_value(event))
    }
}
