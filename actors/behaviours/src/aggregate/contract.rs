use keyweir_state::codec::Data;
use keyweir_state::{Key, Place, Timestamp, Value};

use crate::{Reject, display};

/// Folds events of type `E` into one result. A tuple of aggregates is an aggregate.
///
/// Windows take events as they arrive, and combine accumulators in any grouping, so the result must depend on neither.
/// Where order matters, go by each event's [`Place`].
///
/// An event is taken in two steps, so that one that is rejected changes nothing, even in a tuple: `prepare` may fail but
/// only reads, and `accumulate` writes but can't fail.
pub trait Aggregate<E>: Send + Sync + 'static {
    /// What is kept of the events so far. Its default stands for no events.
    type Accumulator: Data + Default;
    /// What `prepare` works out for `accumulate`.
    type Prepared;
    /// The result.
    type Output: Send + 'static;

    /// Names whatever gives the accumulator its meaning. State that was stored under another description is refused.
    fn description(&self) -> String;

    /// Whether the accumulator grows with the events, as a list does. Sliding windows then keep no combined copies of
    /// it, which saves memory and costs time.
    fn grows(&self) -> bool {
        false
    }

    /// Whether a source may accumulate a window's events before it sends them, which is much faster for busy keys. The
    /// aggregate must then refuse no event, combine without fail, and give just the same result however its events
    /// are grouped, since that depends on where the input was cut.
    fn folds(&self) -> bool {
        false
    }

    /// Works out what `event` adds, or why it can't be used.
    fn prepare(&self, accumulator: &Self::Accumulator, event: &E) -> Result<Self::Prepared, Reject>;

    /// Adds an event, with what `prepare` has just made of it and of this same accumulator.
    fn accumulate(&self, accumulator: &mut Self::Accumulator, prepared: Self::Prepared, event: &E, place: &Place);

    /// Adds the events of `other`. Either may be empty. After an error, `accumulator` is thrown away.
    fn combine(&self, accumulator: &mut Self::Accumulator, other: &Self::Accumulator) -> Result<(), Reject>;

    /// The result for at least one event. An error is reported as a reject, in place of the result.
    fn finish(&self, accumulator: &Self::Accumulator) -> Result<Self::Output, Reject>;

    /// Prepares an event and accumulates it.
    #[inline]
    fn add(&self, accumulator: &mut Self::Accumulator, event: &E, place: &Place) -> Result<(), Reject> {
        let prepared = self.prepare(accumulator, event)?;
        self.accumulate(accumulator, prepared, event, place);
        Ok(())
    }

    /// What the events so far make, for people who inspect a key. `times` are a window's bounds, or the time of a
    /// running result.
    fn show(&self, accumulator: &Self::Accumulator, _key: &Key, _times: &[Timestamp]) -> Value {
        display::to_value(accumulator)
    }

    /// An event, as a reject or a key's history shows it, if its serde form doesn't name its fields.
    fn show_event(&self, _event: &E) -> Option<Value> {
        None
    }
}

macro_rules! tuples {
    ($(($($kind:ident $index:tt),*))*) => {$(
        impl<Event, $($kind: Aggregate<Event>),*> Aggregate<Event> for ($($kind,)*) {
            type Accumulator = ($($kind::Accumulator,)*);
            type Prepared = ($($kind::Prepared,)*);
            type Output = ($($kind::Output,)*);

            fn description(&self) -> String {
                format!("({})", [$(self.$index.description()),*].join(", "))
            }

            fn grows(&self) -> bool {
                $(self.$index.grows())||*
            }

            fn folds(&self) -> bool {
                $(self.$index.folds())&&*
            }

            #[inline]
            fn prepare(&self, accumulator: &Self::Accumulator, event: &Event) -> Result<Self::Prepared, Reject> {
                Ok(($(self.$index.prepare(&accumulator.$index, event)?,)*))
            }

            #[inline]
            fn accumulate(&self, into: &mut Self::Accumulator, prepared: Self::Prepared, event: &Event, place: &Place) {
                $(self.$index.accumulate(&mut into.$index, prepared.$index, event, place);)*
            }

            fn combine(&self, accumulator: &mut Self::Accumulator, other: &Self::Accumulator) -> Result<(), Reject> {
                $(self.$index.combine(&mut accumulator.$index, &other.$index)?;)*
                Ok(())
            }

            fn finish(&self, accumulator: &Self::Accumulator) -> Result<Self::Output, Reject> {
                Ok(($(self.$index.finish(&accumulator.$index)?,)*))
            }

            fn show(&self, accumulator: &Self::Accumulator, key: &Key, times: &[Timestamp]) -> Value {
                display::object([$((self.$index.description(), self.$index.show(&accumulator.$index, key, times))),*])
            }
        }
    )*};
}
tuples! {
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}
