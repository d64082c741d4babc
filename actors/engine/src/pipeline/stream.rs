use std::collections::BTreeSet;
use std::sync::Arc;

use keyweir_behaviours::Reject;
use keyweir_behaviours::output::{Emit, FusedOperator};
use keyweir_state::{AsKey, Key, Timestamp};

use super::Keyed;
use super::draft::{DraftIndex, Shared, Socket, Wire, lock};
use super::plain::PlainTap;

/// The point in one producer's fused stages where a stream has come to.
pub(super) struct Tap<T> {
    pub producer: DraftIndex,
    /// Whether an endless source lies behind it.
    pub is_endless: bool,
    /// Whether a source with event time lies behind it.
    pub is_timed: bool,
    /// Whether its events come at once, and not in the order of the watermark.
    pub is_prompt: bool,
    pub plain: Option<PlainTap>,
    pub attach: Box<dyn FnOnce(Wire<T>) + Send>,
}

/// Events of type `T`, each with a time.
#[must_use = "a stream does nothing until it reaches a sink or a table"]
pub struct Stream<T> {
    pub(super) draft: Shared,
    pub(super) taps: Vec<Tap<T>>,
}

impl<T: Send + 'static> Stream<T> {
    /// Fuses a stateless stage into each producer.
    pub(super) fn then<U: 'static>(
        self,
        stage: impl Fn(T, &mut Emit<'_>, &FusedOperator<U>) + Send + Sync + 'static,
    ) -> Stream<U> {
        let stage = Arc::new(stage);
        let fuse = |Tap { producer, is_endless, is_timed, is_prompt, attach, .. }: Tap<T>| {
            let stage = stage.clone();
            let attach = Box::new(move |next: Wire<U>| {
                attach(Arc::new(move |wiring| {
                    let (stage, next) = (stage.clone(), next(wiring));
                    Arc::new(move |event, emit| stage(event, emit, &next))
                }));
            });
            Tap { producer, is_endless, is_timed, is_prompt, plain: None, attach }
        };
        Stream { taps: self.taps.into_iter().map(fuse).collect(), draft: self.draft }
    }

    pub(super) fn producers(&self) -> BTreeSet<DraftIndex> {
        self.taps.iter().map(|tap| tap.producer).collect()
    }

    pub(super) fn end_with(self, wire: Wire<T>) {
        self.taps.into_iter().for_each(|tap| (tap.attach)(wire.clone()));
    }

    /// Changes each event.
    ///
    /// ```
    /// # use keyweir::harness::run;
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// assert_eq!(run([1, 2], |numbers| numbers.map(|n| n * 10)).await?, [10, 20]);
    /// # Ok(()) }
    /// ```
    pub fn map<U: Send + 'static>(self, change: impl Fn(T) -> U + Send + Sync + 'static) -> Stream<U> {
        self.then(move |event, emit, next| next(change(event), emit))
    }

    /// Changes each event, given its time too.
    ///
    /// ```
    /// # use keyweir::harness::run;
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let stamped = run(['a', 'b'], |letters| letters.map_with_time(|letter, time| (letter, time.as_millis())));
    /// assert_eq!(stamped.await?, [('a', 0), ('b', 1000)]);
    /// # Ok(()) }
    /// ```
    pub fn map_with_time<U: Send + 'static>(
        self,
        change: impl Fn(T, Timestamp) -> U + Send + Sync + 'static,
    ) -> Stream<U> {
        self.then(move |event, emit, next| match emit.packer.is_trial {
            true => emit.reject(&Reject::new("the record has no time")),
            false => next(change(event, emit.place.time), emit),
        })
    }

    /// Changes each event. An error rejects it.
    ///
    /// ```
    /// # use keyweir::{Reject, harness::run};
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let numbers = run(["1", "x", "3"], |texts| texts.try_map(|text| text.parse::<u8>().map_err(Reject::new)));
    /// assert_eq!(numbers.await?, [1, 3]);
    /// # Ok(()) }
    /// ```
    pub fn try_map<U: Send + 'static>(
        self,
        change: impl Fn(T) -> Result<U, Reject> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.then(move |event, emit, next| match change(event) {
            Ok(changed) => next(changed, emit),
            Err(reject) => emit.reject(&reject),
        })
    }

    /// Keeps the events for which `keep` holds. The others are counted as left out.
    ///
    /// ```
    /// # use keyweir::harness::run;
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// assert_eq!(run([1, 2, 3, 4], |numbers| numbers.filter(|n| n % 2 == 0)).await?, [2, 4]);
    /// # Ok(()) }
    /// ```
    pub fn filter(self, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.try_filter(move |event| Ok(keep(event)))
    }

    /// As [`Stream::filter`], but an error rejects the event.
    ///
    /// ```
    /// # use keyweir::{Reject, harness::run};
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let is_big = |text: &&str| Ok(text.parse::<u8>().map_err(Reject::new)? > 5);
    /// assert_eq!(run(["9", "x", "3"], |texts| texts.try_filter(is_big).map(String::from)).await?, ["9"]);
    /// # Ok(()) }
    /// ```
    pub fn try_filter(self, keep: impl Fn(&T) -> Result<bool, Reject> + Send + Sync + 'static) -> Self {
        self.then(move |event, emit, next| match keep(&event) {
            Ok(true) => next(event, emit),
            Ok(false) => emit.leave_out(),
            Err(reject) => emit.reject(&reject),
        })
    }

    /// Makes any number of events from each, all with its time.
    ///
    /// ```
    /// # use keyweir::harness::run;
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// assert_eq!(run(["ab", "", "c"], |texts| texts.flat_map(str::chars)).await?, ['a', 'b', 'c']);
    /// # Ok(()) }
    /// ```
    pub fn flat_map<I>(self, expand: impl Fn(T) -> I + Send + Sync + 'static) -> Stream<I::Item>
    where
        I: IntoIterator<Item: Send + 'static>,
    {
        self.then(move |event, emit, next| expand(event).into_iter().for_each(|made| next(made, emit)))
    }

    /// The events of both streams, which must be of one pipeline.
    ///
    /// ```
    /// # use keyweir::harness::run;
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let signed = run([1, 2, 3], |mut numbers| {
    ///     let even = numbers.branch().filter(|n| n % 2 == 0);
    ///     even.merge(numbers.filter(|n| n % 2 == 1).map(|n| -n))
    /// });
    /// assert_eq!(signed.await?, [-1, 2, -3]);
    /// # Ok(()) }
    /// ```
    pub fn merge(mut self, other: Self) -> Self {
        if Arc::ptr_eq(&self.draft, &other.draft) {
            self.taps.extend(other.taps);
        } else {
            lock(&self.draft).mistakes.push("it merges a stream of another pipeline".to_owned());
        }
        self
    }

    /// A second stream of the same events, for another stage or sink.
    ///
    /// ```
    /// # use keyweir::harness::run;
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let both = run([1, 2], |mut numbers| {
    ///     let negated = numbers.branch().map(|n| -n);
    ///     numbers.merge(negated)
    /// });
    /// assert_eq!(both.await?, [1, -1, 2, -2]);
    /// # Ok(()) }
    /// ```
    pub fn branch(&mut self) -> Self
    where
        T: Clone,
    {
        let fork = |tap: &mut Tap<T>| {
            let ((first, attach_first), (second, attach)) = (Socket::<T>::new(), Socket::new());
            std::mem::replace(&mut tap.attach, attach_first)(Arc::new(move |wiring| {
                let (first, second) = (first.step(wiring), second.step(wiring));
                Arc::new(move |event: T, emit| {
                    first(event.clone(), emit);
                    second(event, emit);
                })
            }));
            tap.plain = None;
            Tap { attach, plain: None, ..*tap }
        };
        Self { draft: self.draft.clone(), taps: self.taps.iter_mut().map(fork).collect() }
    }

    /// Groups events by one of their fields, for a stage with state.
    ///
    /// ```
    /// # use keyweir::{aggregate, harness::run, window::Tumbling};
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let counts = run([('a', 1), ('b', 2), ('a', 3)], |pairs| {
    ///     let counts = pairs.key_by(|pair| &pair.0).window(Tumbling::minutes(1)).aggregate("n", aggregate::count());
    ///     counts.map(|window| format!("{} {}", window.key, window.value))
    /// });
    /// assert_eq!(counts.await?, ["a 2", "b 1"]);
    /// # Ok(()) }
    /// ```
    pub fn key_by<K: AsKey + ?Sized>(self, key: impl Fn(&T) -> &K + Send + Sync + 'static) -> Keyed<T> {
        self.try_key_with(move |event| Ok(key(event).as_key()))
    }

    /// As [`Stream::key_by`], with a key that is computed, such as a tuple of fields.
    ///
    /// ```
    /// # use keyweir::{aggregate::count, harness::run};
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let counts = run([1, 2, 3], |numbers| numbers.key_with(|n| n % 2).running("n", count()).map(|it| it.value));
    /// assert_eq!(counts.await?, [1, 1, 2]);
    /// # Ok(()) }
    /// ```
    pub fn key_with<K: AsKey>(self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Keyed<T> {
        self.try_key_with(move |event| Ok(key(event)))
    }

    /// As [`Stream::key_with`], but an error rejects the event.
    ///
    /// ```
    /// # use keyweir::{Reject, harness::run};
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let domain = |address: &String| Ok(address.split_once('@').ok_or(Reject::new("no @"))?.1.to_owned());
    /// let addresses = ["ada@x", "bob", "cy@x"].map(String::from);
    /// assert_eq!(run(addresses, |all| all.try_key_with(domain).distinct("domains", None)).await?, ["ada@x"]);
    /// # Ok(()) }
    /// ```
    pub fn try_key_with<K: AsKey>(self, key: impl Fn(&T) -> Result<K, Reject> + Send + Sync + 'static) -> Keyed<T> {
        let pairs = self.then(move |event, emit, next: &FusedOperator<(Key, T)>| match key(&event) {
            Ok(key) => next((key.as_key(), event), emit),
            Err(reject) => emit.reject(&reject),
        });
        Keyed { pairs, is_global: false }
    }

    /// [`Stream::try_key_with`] and then [`Keyed::try_map`], in one step.
    pub(crate) fn try_key_and_map<U: Send + 'static>(
        self,
        key: impl Fn(&T) -> Result<Key, Reject> + Send + Sync + 'static,
        change: impl Fn(T) -> Result<U, Reject> + Send + Sync + 'static,
    ) -> Keyed<U> {
        let pairs = self.then(move |event, emit, next: &FusedOperator<(Key, U)>| {
            let reject = match key(&event) {
                Ok(key) => match change(event) {
                    Ok(changed) => return next((key, changed), emit),
                    Err(reject) => reject,
                },
                Err(reject) => reject,
            };
            emit.reject(&reject);
        });
        Keyed { pairs, is_global: false }
    }

    /// As [`Stream::key_by`], for events that know their own key by implementing [`AsKey`].
    ///
    /// ```
    /// # use keyweir::harness::run;
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// assert_eq!(run([7, 8, 7], |ids| ids.keyed().distinct("ids", None)).await?, [7, 8]);
    /// # Ok(()) }
    /// ```
    pub fn keyed(self) -> Keyed<T>
    where
        T: AsKey,
    {
        self.key_by(|event| event)
    }

    /// Gives every event the one empty key, for a stage with state over the whole stream.
    ///
    /// ```
    /// # use keyweir::{aggregate::count, harness::run};
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// assert_eq!(run([7, 8, 7], |ids| ids.unkeyed().running("all", count()).map(|it| it.value)).await?, [1, 2, 3]);
    /// # Ok(()) }
    /// ```
    pub fn unkeyed(self) -> Keyed<T> {
        Keyed { is_global: true, ..self.key_with(|_| ()) }
    }
}
