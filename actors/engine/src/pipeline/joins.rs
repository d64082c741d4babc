//! Typed joins. Each is a query over its events' keys, times and encoded bytes.

use std::time::Duration;

use keyweir_behaviours::{Reject, display};
use keyweir_state::codec::{self, Data};
use keyweir_state::{Timestamp, Value};

use super::draft::lock;
use super::{Keyed, Sql, Stream};

impl<L: Data> Keyed<L> {
    /// Pairs each event with every one of its key in `right` that is from `before` earlier to `after` later, both ends
    /// included. An event is kept only for as long as it can match.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// // The harness gives its events a second apart.
    /// let pairs = keyweir::harness::run([1, -1, -2, -3], |mut all| {
    ///     let (orders, payments) = (all.branch().filter(|it| *it > 0).unkeyed(), all.filter(|it| *it < 0).unkeyed());
    ///     orders.interval_join("paid", payments, Duration::ZERO, Duration::from_secs(2))
    /// });
    /// assert_eq!(pairs.await?, [(1, -1), (1, -2)]);
    /// # Ok(()) }
    /// ```
    pub fn interval_join<R: Data>(
        self,
        name: &str,
        right: Keyed<R>,
        before: Duration,
        after: Duration,
    ) -> Stream<(L, R)> {
        let [before, after] = [before, after].map(|it| format!("INTERVAL '{} nanoseconds'", it.as_nanos()));
        let join = format!("JOIN r ON l.k = r.k AND r.t BETWEEN l.t - {before} AND l.t + {after}");
        self.join(name, right, &join).flat_map(|(left, right)| right.map(|right| (left, right)))
    }

    /// Pairs each event with the latest of its key in `right` that is no later, if there is one.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let pairs = keyweir::harness::run([1, -5, -6, 2], |mut all| {
    ///     let (trades, quotes) = (all.branch().filter(|it| *it > 0).unkeyed(), all.filter(|it| *it < 0).unkeyed());
    ///     trades.as_of_join("quoted", quotes)
    /// });
    /// assert_eq!(pairs.await?, [(1, None), (2, Some(-6))]);
    /// # Ok(()) }
    /// ```
    pub fn as_of_join<R: Data>(self, name: &str, right: Keyed<R>) -> Stream<(L, Option<R>)> {
        self.join(name, right, "ASOF LEFT JOIN r ON l.k = r.k AND l.t >= r.t")
    }

    /// Pairs each event with every row of its key in `reference`, or with none. That must be finite and have no event
    /// time, and is read whole before the first event.
    ///
    /// ```
    /// use keyweir::{Node, Pipeline, Timestamp, memory};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let (pipeline, results) = (Pipeline::new("lots"), memory::sink());
    /// let trades = pipeline.read(memory::source([("ETH", 1), ("XRP", 2)]));
    /// let trades = trades.event_time(|it| Timestamp::from_seconds(it.1), None).key_by(|it| it.0).map(|it| it.1);
    /// let lots = pipeline.read(memory::source([("ETH", 10)])).arrival_time().key_by(|it| it.0).map(|it| it.1);
    /// trades.reference_join("sized", lots).write(results.clone());
    /// Node::temporary().await?.submit(pipeline).await?.finished().await?;
    /// assert_eq!(results.results(), [(1, Some(10)), (2, None)]);
    /// # Ok(()) }
    /// ```
    pub fn reference_join<R: Data>(self, name: &str, reference: Keyed<R>) -> Stream<(L, Option<R>)> {
        if reference.pairs.taps.iter().any(|tap| tap.is_timed || tap.is_endless) {
            let mistake = format!("the reference of `{name}` must end and have no event time; use `as_of_join`");
            lock(&self.pairs.draft).mistakes.push(mistake);
        }
        self.join(name, reference, "LEFT JOIN r ON l.k = r.k")
    }

    fn join<R: Data>(self, name: &str, right: Keyed<R>, join: &str) -> Stream<(L, Option<R>)> {
        let draft = self.pairs.draft.clone();
        let query = Sql::new(name, &format!("SELECT l.event AS l, r.event AS r FROM l {join}"));
        let rows = query.records("l", self.records(), Some("t")).records("r", right.records(), Some("t")).rows();
        let rows = rows.unwrap_or_else(|error| {
            lock(&draft).mistakes.push(format!("the streams of `{name}` can't be joined so: {error}"));
            Stream { draft, taps: Vec::new() }
        });
        rows.try_map(|row| Ok((event(&row, "l")?.ok_or_else(|| Reject::new("it has no event"))?, event(&row, "r")?)))
    }

    fn records(self) -> Stream<Value> {
        self.pairs.map_with_time(|(key, event), time| {
            let time = Some(time).filter(|time| *time > Timestamp::MIN);
            let (key, event) = (key.as_str().as_bytes().to_vec(), codec::encode(&event));
            display::object([("k", key.into()), ("t", time.into()), ("event", event.into())])
        })
    }
}

fn event<T: Data>(row: &Value, side: &str) -> Result<Option<T>, Reject> {
    let Some(Value::Bytes(bytes)) = row.field(side) else { return Ok(None) };
    codec::decode(bytes.as_ref()).map(Some).map_err(Reject::new)
}
