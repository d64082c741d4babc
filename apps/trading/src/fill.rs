//! Puts empty candles into the gaps between a symbol's trades.

use keyweir::{Behaviour, Context, Delivery, Grid, Reject, Settings, Timer, Timestamp};
use serde::{Deserialize, Serialize};

use crate::candle::Candle;

/// A longer gap comes from a wrong time or interval, and filling it could fill the disk.
const MAX_EMPTY_CANDLES: i64 = 10_000_000;

/// Holds every candle until the input ends, since only then is it known whether a quiet symbol trades again. Each is
/// then emitted by a timer at its own time, which keeps empty and full candles in one order.
pub(crate) struct Fill {
    pub grid: Grid,
    /// With this it holds nothing back. A gap's timers are then set in the past, and fire before the candle that ends it.
    pub follows: bool,
}

/// A symbol's state is `Latest`, or `Passed` if it follows, and it has a `Due` in the slot of each timer's time.
#[derive(Default, Serialize, Deserialize)]
pub(crate) enum Slot {
    #[default]
    Vacant,
    /// When the latest candle is due.
    Latest(Timestamp),
    /// A candle, which empty ones follow up to `fill_until`.
    Due { candle: Box<Candle>, fill_until: Timestamp },
    /// The latest candle, and when it was due.
    Passed(Box<Candle>, Timestamp),
}

fn schedule(candle: Candle, fill_until: Timestamp, context: &mut Context<'_, Slot, Candle>) -> Timestamp {
    let due = candle.window_end.saturating_add_nanos(-1);
    *context.state_at(due.as_nanos()) = Slot::Due { candle: Box::new(candle), fill_until };
    context.set_timer(due);
    due
}

impl Fill {
    /// It ends by `limit`, since candles that format 1 opened are off the zone's grid.
    fn empty_after(&self, candle: &Candle, limit: Timestamp) -> Candle {
        candle.empty_until(self.grid.window(candle.window_end).1.min(limit))
    }
}

impl Behaviour for Fill {
    type Event = Candle;
    type State = Slot;
    type Output = Candle;

    fn settings(&self) -> Settings {
        let settings = Settings::new().description("fill").delivery(Delivery::AnyOrder);
        let settings =
            if self.follows { settings.description("fill as candles come") } else { settings.wait_for_end() };
        settings.chain_timers_after_end().without_on_end()
    }

    fn on_event(&self, candle: Candle, context: &mut Context<'_, Slot, Candle>) -> Result<(), Reject> {
        // One key group makes all of a symbol's candles, so they arrive in order.
        let start = candle.window_start;
        let kept = self.follows.then(|| Box::new(candle.clone()));
        let due = schedule(candle, start, context);
        let latest = kept.map_or(Slot::Latest(due), |kept| Slot::Passed(kept, due));
        let (passed, previous) = match std::mem::replace(context.state(), latest) {
            Slot::Latest(previous) => (None, previous),
            Slot::Passed(candle, previous) => (Some(candle), previous),
            Slot::Vacant | Slot::Due { .. } => return Ok(()),
        };
        let gap = self.grid.index(start) - self.grid.index(previous) - 1;
        if gap > MAX_EMPTY_CANDLES {
            return Err(Reject::new(format_args!(
                "the gap before {start} is left unfilled: it is {gap} candles long, and the limit is {MAX_EMPTY_CANDLES}"
            )));
        }
        if start <= previous.saturating_add_nanos(1) {
            return Ok(());
        }
        if let Some(passed) = passed {
            schedule(self.empty_after(&passed, start), start, context);
        } else if let Slot::Due { fill_until, .. } = context.state_at(previous.as_nanos()) {
            *fill_until = start;
        }
        Ok(())
    }

    fn on_timer(&self, timer: Timer, context: &mut Context<'_, Slot, Candle>) -> Result<(), Reject> {
        let Some(Slot::Due { candle, fill_until }) = context.take_at(timer.time().as_nanos()) else { return Ok(()) };
        if candle.window_end < fill_until {
            schedule(self.empty_after(&candle, fill_until), fill_until, context);
        }
        context.emit(*candle);
        Ok(())
    }
}
