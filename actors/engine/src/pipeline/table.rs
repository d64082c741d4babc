use std::time::Duration;

use keyweir_behaviours::runner::FIRST_PROMPT;
use keyweir_behaviours::{Behaviour, Context, Delivery, Reject, Settings, Timer, display};
use keyweir_protocol::bugs::Bug;
use keyweir_state::codec::{self, Data};
use keyweir_state::{Place, Span, Value, redo};

use super::Keyed;
use super::draft::{DraftRole, lock};
use super::stream::Tap;
use crate::tables::TableState;

impl<T: Data> Keyed<T> {
    /// Ends the stream in a table of each key's latest event, which can be read while the job runs. The latest is the
    /// last in the order of event time, whenever it arrives. Of a stage's results, it is the last that the stage gave.
    ///
    /// ```
    /// use keyweir::{Node, Pipeline, memory};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let pipeline = Pipeline::new("prices");
    /// let prices = pipeline.read(memory::source([("ETH", 7), ("BTC", 5), ("ETH", 8)])).arrival_time();
    /// prices.key_by(|(symbol, _)| symbol).map(|(_, price)| price).table("last");
    ///
    /// let job = Node::temporary().await?.submit(pipeline).await?;
    /// job.finished().await?;
    /// assert_eq!(job.table("last")?.get::<i32>("ETH").await?, Some(8));
    /// # Ok(()) }
    /// ```
    pub fn table(self, name: &str) {
        self.latest(name, None, Some);
    }

    /// As [`Keyed::table`], but a row is removed once the watermark is `ttl` past its time. That bounds a table whose
    /// keys never repeat, such as one of windows.
    ///
    /// ```
    /// use std::time::Duration;
    /// use keyweir::{Node, Pipeline, Timestamp, memory};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let pipeline = Pipeline::new("visits");
    /// let visits = pipeline.read(memory::source([("ada", 0), ("bob", 10), ("ada", 50), ("cy", 100)]));
    /// let visits = visits.event_time(|(_, second)| Timestamp::from_seconds(*second), Duration::ZERO);
    /// visits.key_by(|(user, _)| user).map(|(_, second)| second).expiring_table("recent", Duration::from_secs(60));
    ///
    /// let job = Node::temporary().await?.submit(pipeline).await?;
    /// job.finished().await?;
    /// let rows = job.table("recent")?.page::<i64>(None, 10).await?.rows;
    /// assert_eq!(rows.iter().map(|(user, _)| user.as_str()).collect::<Vec<_>>(), ["ada", "cy"]);
    /// # Ok(()) }
    /// ```
    pub fn expiring_table(self, name: &str, ttl: Duration) {
        self.latest(name, Some(ttl), Some);
    }

    /// A table in which an event that has no `row` deletes its key's.
    pub(crate) fn latest<R: Data>(self, name: &str, ttl: Option<Duration>, row: fn(T) -> Option<R>) {
        let is_stage = |tap: &&Tap<_>| lock(&self.pairs.draft).nodes[tap.producer].role == DraftRole::Stage;
        let stages: Vec<_> = self.pairs.taps.iter().filter(is_stage).map(|tap| tap.is_prompt).collect();
        let (takes_results, are_by_arrival) = (!stages.is_empty(), stages.iter().all(|is_prompt| *is_prompt));
        let table = self.stage(name, Latest { ttl, takes_results, are_by_arrival, row }, Some(render::<R>));
        // Other tables are spared their producers' watermarks.
        lock(&table.draft).nodes[table.taps[0].producer].follows_time |= ttl.is_some();
    }
}

fn render<T: Data>(state: &[u8]) -> Result<String, String> {
    let state: TableState<T> = codec::decode(state).map_err(|error| error.to_string())?;
    keyweir_state::json::to_string(&state.map(|(.., row)| row)).map_err(|error| error.to_string())
}

/// A deletion is numbered as any change is, for those who follow the table.
fn delete<R: Data>(context: &mut Context<'_, TableState<R>, ()>) {
    if context.take_state().flatten().is_some() && !redo::is_format_1() {
        context.number_change();
    }
}

struct Latest<T, R> {
    ttl: Option<Duration>,
    /// Whether a stage with state sends to it.
    takes_results: bool,
    /// Whether all such stages take their events as they arrive.
    are_by_arrival: bool,
    row: fn(T) -> Option<R>,
}

impl<T, R> Latest<T, R> {
    /// Whether the event at `new` replaces the row from `old`, which arrived before it.
    ///
    /// A result that didn't wait for the watermark has its event's time, which may be earlier than that of the result
    /// before it. It still sums up more of its key's events, and they arrive in the order in which they were given.
    /// The result after it may have waited, and so have a lower position at the same time.
    fn replaces(&self, new: &Place, old: &Place) -> bool {
        let is_one_stage = self.takes_results && new.stream == old.stream;
        let has_prompt = new.position.max(old.position) >= FIRST_PROMPT;
        let goes_by_arrival =
            if new.key == old.key { has_prompt } else { self.are_by_arrival && new.position >= FIRST_PROMPT };
        let goes_by_time = || redo::is_format_1() || Bug::TableKeepsLatestTime.is_planted();
        new >= old || is_one_stage && goes_by_arrival && !goes_by_time()
    }
}

impl<T: Data, R: Data> Behaviour for Latest<T, R> {
    type Event = T;
    type State = TableState<R>;
    type Output = ();

    fn settings(&self) -> Settings {
        let ttl = self.ttl.map(|ttl| format!(" whose rows last {}", Span::from(ttl))).unwrap_or_default();
        Settings::new()
            .description(format!("a table{ttl}"))
            .delivery(Delivery::Arrival)
            .without_on_end()
            .numbering_changes()
    }

    fn check(&self) -> Result<(), String> {
        if self.ttl == Some(Duration::ZERO) { Err("a row's life must be above 0".to_owned()) } else { Ok(()) }
    }

    fn on_event(&self, event: T, context: &mut Context<'_, Self::State, ()>) -> Result<(), Reject> {
        let place = context.place().clone();
        if context.state().as_ref().is_some_and(|(old, ..)| !self.replaces(&place, old)) {
            return Ok(());
        }
        if let (Some(ttl), Some((earlier, ..))) = (self.ttl, context.state()) {
            let due = earlier.time.saturating_add(ttl);
            context.cancel_timer(due);
        }
        let Some(row) = (self.row)(event) else {
            delete(context);
            return Ok(());
        };
        self.ttl.into_iter().for_each(|ttl| context.set_timer(place.time.saturating_add(ttl)));
        *context.state() = Some((place, context.number_change(), row));
        Ok(())
    }

    fn on_timer(&self, timer: Timer, context: &mut Context<'_, Self::State, ()>) -> Result<(), Reject> {
        if !timer.is_after_end() {
            delete(context);
        }
        Ok(())
    }

    fn show_state(&self, _: &[i64], context: &mut Context<'_, Self::State, ()>) -> Value {
        let Some(Some((place, _, row))) = context.peek_state() else { return Value::Null };
        display::object([("time", place.time.into()), ("row", display::to_value(row))])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_that_waited_replaces_a_prompt_one_of_the_same_time() {
        let table = Latest::<u8, u8> { ttl: None, takes_results: true, are_by_arrival: false, row: Some };
        let at = |position| Place { position, ..Place::default() };
        assert!(table.replaces(&at(0), &at(FIRST_PROMPT)));
        assert!(!table.replaces(&at(0), &at(1)), "a source's records go by their places");
    }
}
