//! Shorthands for the ready-made behaviours. For their further settings, give one to [`Keyed::process`].

use std::time::Duration;

use keyweir_behaviours::Aggregate;
use keyweir_behaviours::builtin::{Distinct, Reorder, Running, StatefulMap, Update};
use keyweir_behaviours::window::{Window, Windowed};
use keyweir_state::Key;
use keyweir_state::codec::Data;

use super::{Keyed, Stream};

/// A [`Keyed`] stream divided into windows, ready for an aggregate.
#[must_use = "windows do nothing until they are aggregated"]
pub struct Windows<T, W> {
    events: Keyed<T>,
    window: W,
}

impl<T: Data, W: Window> Windows<T, W> {
    /// Gives one result for each window that has events. Its state is stored under `name`.
    ///
    /// ```
    /// use keyweir::aggregate::{count, max};
    /// use keyweir::{harness::run, window::Tumbling};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let peaks = run([3, 9, 4, 1, 5], |loads| {
    ///     let windows = loads.unkeyed().window(Tumbling::seconds(3));
    ///     windows.aggregate("peaks", (count(), max(|load: &u32| *load))).map(|window| window.value)
    /// });
    /// assert_eq!(peaks.await?, [(3, 9), (2, 5)]);
    /// # Ok(()) }
    /// ```
    pub fn aggregate<A: Aggregate<T>>(self, name: &str, aggregate: A) -> Stream<Windowed<A::Output>> {
        self.events.process(name, self.window.aggregate(aggregate))
    }
}

impl<T: Data> Keyed<T> {
    /// Divides each key's events into [windows](crate::window).
    ///
    /// ```
    /// use keyweir::{Span, aggregate::list, harness::run, window::Sliding};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let pairs = run([1, 2, 3], |numbers| {
    ///     let windows = numbers.unkeyed().window(Sliding::new(Span::seconds(2), Span::seconds(1)));
    ///     windows.aggregate("pairs", list(|number: &u32| *number)).map(|window| window.value)
    /// });
    /// assert_eq!(pairs.await?, [vec![1], vec![1, 2], vec![2, 3], vec![3]]);
    /// # Ok(()) }
    /// ```
    pub fn window<W: Window>(self, window: W) -> Windows<T, W> {
        Windows { events: self, window }
    }

    /// For each event, the aggregate of its key's events so far. [`Running`] also has expiry and arrival order.
    ///
    /// ```
    /// use keyweir::{aggregate::count, harness::run};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let visits = run(['a', 'b', 'a'], |users| {
    ///     users.keyed().running("visits", count()).map(|update| format!("{} {}", update.key, update.value))
    /// });
    /// assert_eq!(visits.await?, ["a 1", "b 1", "a 2"]);
    /// # Ok(()) }
    /// ```
    pub fn running<A: Aggregate<T>>(self, name: &str, aggregate: A) -> Stream<Update<A::Output>> {
        self.process(name, Running::new(aggregate))
    }

    /// Passes an event unless one with its key passed less than `within` before, or with `None`, ever.
    ///
    /// ```
    /// use std::time::Duration;
    /// use keyweir::harness::run;
    ///
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let orders = run([7, 7, 8, 7], |orders| orders.keyed().distinct("orders", Duration::from_secs(3)));
    /// assert_eq!(orders.await?, [7, 8, 7]);
    /// # Ok(()) }
    /// ```
    pub fn distinct(self, name: &str, within: impl Into<Option<Duration>>) -> Stream<T> {
        self.process(name, Distinct::within(within))
    }

    /// Maps each event with the help of a state for its key, which starts at its default. `None` leaves the event out.
    /// [`StatefulMap`] also has expiry and arrival order.
    ///
    /// ```
    /// use keyweir::harness::run;
    ///
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let changes = run([100, 104, 101], |prices| {
    ///     prices.unkeyed().stateful_map("change", |_, last: &mut Option<i32>, price| Some(price - last.replace(price)?))
    /// });
    /// assert_eq!(changes.await?, [4, -3]);
    /// # Ok(()) }
    /// ```
    pub fn stateful_map<S: Data + Default, U: Send + 'static>(
        self,
        name: &str,
        map: impl Fn(&Key, &mut S, T) -> Option<U> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.process(name, StatefulMap::new(map))
    }

    /// Puts each key's events in the order of a sequence number, and waits at most `max_wait` of event time for a gap to
    /// fill. See [`Reorder`].
    ///
    /// ```
    /// use std::time::Duration;
    /// use keyweir::harness::run;
    ///
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let ordered = run([2, 1, 5, 3], |feed| feed.unkeyed().reorder("feed", |number| *number, Duration::from_secs(5)));
    /// assert_eq!(ordered.await?, [1, 2, 3, 5]);
    /// # Ok(()) }
    /// ```
    pub fn reorder(
        self,
        name: &str,
        sequence: impl Fn(&T) -> u64 + Send + Sync + 'static,
        max_wait: Duration,
    ) -> Stream<T> {
        self.process(name, Reorder::new(sequence, max_wait))
    }
}
