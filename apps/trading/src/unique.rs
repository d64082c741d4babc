//! Counts a repeated trade once.

use keyweir::{Aggregate, Behaviour, Context, Delivery, Grid, Key, Place, Reject, Settings, Timer, Timestamp};
use serde::{Deserialize, Serialize};

use crate::trade::Deal;

/// Of the trades with one symbol and id in one candle, passes on the earliest when the candle closes. Until then an
/// earlier one may still come.
pub(crate) struct Earliest {
    pub grid: Grid,
}

/// A trade that was held back, and where it stood among all trades.
#[derive(Serialize, Deserialize)]
pub(crate) struct Held {
    pub deal: Deal,
    place: Place,
}

impl Behaviour for Earliest {
    type Event = Deal;
    type State = Option<Held>;
    type Output = (Key, Held);

    fn settings(&self) -> Settings {
        Settings::new().description("earliest of a candle").delivery(Delivery::AnyOrder).without_on_end()
    }

    fn deadline(&self, time: Timestamp) -> Timestamp {
        self.grid.window(time).1.saturating_add_nanos(-1)
    }

    fn keeping_utc_windows(&self, until: Timestamp) -> Option<Self> {
        self.grid.in_utc_until(until).map(|grid| Self { grid })
    }

    fn on_event(&self, deal: Deal, context: &mut Context<'_, Option<Held>, (Key, Held)>) -> Result<(), Reject> {
        let (due, place) = (self.deadline(context.time()), context.place().clone());
        let held = context.state_at(due.as_nanos());
        let is_repeat = held.is_some();
        if held.as_ref().is_none_or(|held| place < held.place) {
            *held = Some(Held { deal, place });
        }
        if is_repeat {
            context.leave_out()
        } else {
            context.set_timer(due)
        }
        Ok(())
    }

    fn on_timer(&self, timer: Timer, context: &mut Context<'_, Option<Held>, (Key, Held)>) -> Result<(), Reject> {
        if let Some(held) = context.take_at(timer.time().as_nanos()).flatten() {
            let symbol = context.key().parts().next().unwrap_or_default();
            context.emit((Key::new(&symbol), held));
        }
        Ok(())
    }
}

/// Aggregates held trades in the order in which they were made. They all arrive with their candle's last instant.
pub(crate) struct InOwnOrder<A>(pub A);

impl<A: Aggregate<Deal>> Aggregate<Held> for InOwnOrder<A> {
    type Accumulator = A::Accumulator;
    type Prepared = A::Prepared;
    type Output = A::Output;

    fn description(&self) -> String {
        format!("{} of unique trades", self.0.description())
    }

    fn prepare(&self, accumulator: &A::Accumulator, held: &Held) -> Result<A::Prepared, Reject> {
        self.0.prepare(accumulator, &held.deal)
    }

    fn accumulate(&self, accumulator: &mut A::Accumulator, prepared: A::Prepared, held: &Held, _: &Place) {
        self.0.accumulate(accumulator, prepared, &held.deal, &held.place);
    }

    fn combine(&self, accumulator: &mut A::Accumulator, other: &A::Accumulator) -> Result<(), Reject> {
        self.0.combine(accumulator, other)
    }

    fn finish(&self, accumulator: &A::Accumulator) -> Result<A::Output, Reject> {
        self.0.finish(accumulator)
    }
}
