//! An aggregate from three closures.

use std::marker::PhantomData;

use keyweir_state::Place;
use keyweir_state::codec::Data;

use super::Aggregate;
use crate::Reject;

/// Your own aggregate, whose accumulator starts at its default.
///
/// The result must not depend on the order of events, or on how accumulators are combined. To break ties by an event's
/// place, or to reject events, implement [`Aggregate`]. Change `description` when the accumulator changes its meaning,
/// so that old state is refused.
///
/// ```
/// # use keyweir_behaviours::{aggregate::*, harness};
/// let flags = custom(
///     "flags",
///     |seen: &mut u32, flag: &u8| *seen |= 1 << flag,
///     |seen, other| *seen |= other,
///     |seen| seen.count_ones(),
/// );
/// assert_eq!(harness::aggregate(flags, [1, 4, 1]).unwrap(), 2);
/// ```
pub fn custom<E, A: Data + Default, O: Send + 'static>(
    description: &'static str,
    accumulate: impl Fn(&mut A, &E) + Send + Sync + 'static,
    combine: impl Fn(&mut A, &A) + Send + Sync + 'static,
    finish: impl Fn(&A) -> O + Send + Sync + 'static,
) -> impl Aggregate<E, Output = O> {
    Custom { description, accumulate, combine, finish, accumulator: PhantomData }
}

struct Custom<A, Accumulate, Combine, Finish> {
    description: &'static str,
    accumulate: Accumulate,
    combine: Combine,
    finish: Finish,
    accumulator: PhantomData<fn() -> A>,
}

impl<E, A, O, Accumulate, Combine, Finish> Aggregate<E> for Custom<A, Accumulate, Combine, Finish>
where
    A: Data + Default,
    O: Send + 'static,
    Accumulate: Fn(&mut A, &E) + Send + Sync + 'static,
    Combine: Fn(&mut A, &A) + Send + Sync + 'static,
    Finish: Fn(&A) -> O + Send + Sync + 'static,
{
    type Accumulator = A;
    type Prepared = ();
    type Output = O;

    fn description(&self) -> String {
        self.description.into()
    }

    #[inline]
    fn prepare(&self, _: &A, _: &E) -> Result<(), Reject> {
        Ok(())
    }

    #[inline]
    fn accumulate(&self, accumulator: &mut A, (): (), event: &E, _: &Place) {
        (self.accumulate)(accumulator, event);
    }

    fn combine(&self, accumulator: &mut A, other: &A) -> Result<(), Reject> {
        (self.combine)(accumulator, other);
        Ok(())
    }

    fn finish(&self, accumulator: &A) -> Result<O, Reject> {
        Ok((self.finish)(accumulator))
    }
}
