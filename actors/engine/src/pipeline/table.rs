use std::marker::PhantomData;

use keyweir_behaviours::{Behaviour, Context, Delivery, Reject, Settings, showing};
use keyweir_connectors::format::to_json;
use keyweir_state::codec::{self, Data};
use keyweir_state::{Place, Value};

use super::Keyed;

/// A key's latest event, and its place.
pub(crate) type TableState<T> = Option<(Place, T)>;

impl<T: Data> Keyed<T> {
    /// Ends the stream in a table of each key's latest event, which can be read while the job runs. The latest is the
    /// last in the order of event time, whenever it arrives.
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
        drop(self.stage(name, Latest(PhantomData), Some(render::<T>)));
    }
}

fn render<T: Data>(state: &[u8]) -> Result<String, String> {
    let state: TableState<T> = codec::decode(state).map_err(|error| error.to_string())?;
    to_json(&state.map(|(_, row)| row))
}

struct Latest<T>(PhantomData<fn() -> T>);

impl<T: Data> Behaviour for Latest<T> {
    type Event = T;
    type State = TableState<T>;
    type Output = ();

    fn settings(&self) -> Settings {
        Settings::new().description("a table").delivery(Delivery::Arrival).without_on_end()
    }

    fn on_event(&self, event: T, context: &mut Context<'_, Self::State, ()>) -> Result<(), Reject> {
        let place = context.place().clone();
        let row = context.state();
        if row.as_ref().is_none_or(|(latest, _)| *latest <= place) {
            *row = Some((place, event));
        }
        Ok(())
    }

    fn show_state(&self, _: &[i64], context: &mut Context<'_, Self::State, ()>) -> Value {
        let Some(Some((place, row))) = context.peek_state() else { return Value::Null };
        showing::object([("time", place.time.into()), ("row", showing::shown(row))])
    }
}
