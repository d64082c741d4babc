//! Makes a built-in [`Aggregate`] over a program's own events from an accumulator.

use std::marker::PhantomData;

use keyweir_state::codec::Data;
use keyweir_state::{Key, Place, Timestamp, Value, redo};
use serde::Serialize;

use super::Aggregate;
use crate::{Reject, display};

/// How an accumulator's size goes with its events.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Size {
    /// It is about that of one event, so producers fold events into it.
    Small,
    Bounded,
    Growing,
}

pub(super) fn typed<E, A: Data + Default, O: Serialize + Send + 'static>(
    description: impl Into<String>,
    size: Size,
    add: impl Fn(&mut A, &E, &Place) + Send + Sync + 'static,
    merge: impl Fn(&mut A, &A) + Send + Sync + 'static,
    finish: impl Fn(&A) -> Result<O, Reject> + Send + Sync + 'static,
) -> impl Aggregate<E, Output = O> {
    TypedAggregate { description: description.into(), size, add, merge, finish, accumulator: PhantomData }
}

struct TypedAggregate<A, Add, Merge, Finish> {
    description: String,
    size: Size,
    add: Add,
    merge: Merge,
    finish: Finish,
    accumulator: PhantomData<fn() -> A>,
}

impl<E, A, O, Add, Merge, Finish> Aggregate<E> for TypedAggregate<A, Add, Merge, Finish>
where
    A: Data + Default,
    O: Serialize + Send + 'static,
    Add: Fn(&mut A, &E, &Place) + Send + Sync + 'static,
    Merge: Fn(&mut A, &A) + Send + Sync + 'static,
    Finish: Fn(&A) -> Result<O, Reject> + Send + Sync + 'static,
{
    type Accumulator = A;
    type Prepared = ();
    type Output = O;

    fn description(&self) -> String {
        self.description.clone()
    }

    fn grows(&self) -> bool {
        self.size == Size::Growing
    }

    fn folds(&self) -> bool {
        self.size == Size::Small
    }

    #[inline]
    fn prepare(&self, _: &A, _: &E) -> Result<(), Reject> {
        Ok(())
    }

    #[inline]
    fn accumulate(&self, accumulator: &mut A, (): (), event: &E, place: &Place) {
        (self.add)(accumulator, event, place);
    }

    fn combine(&self, accumulator: &mut A, other: &A) -> Result<(), Reject> {
        (self.merge)(accumulator, other);
        Ok(())
    }

    fn finish(&self, accumulator: &A) -> Result<O, Reject> {
        (self.finish)(accumulator).map_err(|cause| {
            match redo::is_format_1() && cause.to_string().starts_with("overflow") {
                true => cause.with_cause(format_args!(
                    "overflow: `{}` needs more than 38 digits; round or scale its numbers",
                    self.description
                )),
                false => cause,
            }
        })
    }

    fn show(&self, accumulator: &A, _: &Key, _: &[Timestamp]) -> Value {
        display::outcome((self.finish)(accumulator))
    }
}
