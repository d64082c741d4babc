//! A job whose timers are in processing time. When they fire differs from run to run, but not what they give.

use std::time::Duration;

use keyweir::{Behaviour, Context, Delivery, Reject, Settings, Stream, Timer};

use super::keyed;
use crate::workload::input::Event;
use crate::workload::naive::{ModelRow, Naive};

/// Holds each key's events as they arrive, and passes them on a moment later by the clock, or when the input ends.
struct Delay;

type Held<'a> = Context<'a, Vec<u32>, u32>;

impl Behaviour for Delay {
    type Event = u32;
    type State = Vec<u32>;
    type Output = u32;

    fn settings(&self) -> Settings {
        Settings::new().delivery(Delivery::Arrival)
    }

    fn on_event(&self, id: u32, context: &mut Held<'_>) -> Result<(), Reject> {
        if context.state().is_empty() {
            context.set_clock_timer(context.now().saturating_add(Duration::from_millis(300)));
        }
        context.state().push(id);
        Ok(())
    }

    fn on_timer(&self, _: Timer, context: &mut Held<'_>) -> Result<(), Reject> {
        self.on_end(context)
    }

    fn on_end(&self, context: &mut Held<'_>) -> Result<(), Reject> {
        context.take_state().into_iter().flatten().for_each(|id| context.emit(id));
        Ok(())
    }
}

pub fn build(events: Stream<Event>) -> Stream<String> {
    keyed(events).map(|event| event.id).process("delay", Delay).map(|id| id.to_string())
}

pub fn expect(naive: &mut Naive) -> Vec<ModelRow> {
    naive.input.iter().map(|row| row.result(row.event.id.to_string())).collect()
}
