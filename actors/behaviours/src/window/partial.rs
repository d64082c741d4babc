use keyweir_state::{Key, Timestamp, Value};
use serde::{Deserialize, Serialize};

use super::Windowed;
use crate::{Aggregate, Reject, display};

/// The accumulator of a part of a window. If combining fails, the cause is kept, and is reported for each window that
/// holds this part and for no other.
#[derive(Serialize, Deserialize)]
pub(super) enum Partial<A> {
    Sound(A),
    Failed(String),
}

impl<A: Default> Default for Partial<A> {
    fn default() -> Self {
        Self::Sound(A::default())
    }
}

impl<A> Partial<A> {
    pub(super) fn combine<E>(&mut self, other: &Self, aggregate: &impl Aggregate<E, Accumulator = A>) {
        let Self::Sound(accumulator) = self else { return };
        let outcome = match other {
            Self::Sound(other) => aggregate.combine(accumulator, other).map_err(|reject| reject.to_string()),
            Self::Failed(cause) => Err(cause.clone()),
        };
        if let Err(cause) = outcome {
            *self = Self::Failed(cause);
        }
    }

    pub(super) fn accumulator(&mut self) -> Result<&mut A, Reject> {
        match self {
            Self::Sound(accumulator) => Ok(accumulator),
            Self::Failed(cause) => Err(Reject::new(cause)),
        }
    }

    /// An open window of which this is the whole, for people.
    pub(super) fn show<E>(
        &self,
        aggregate: &impl Aggregate<E, Accumulator = A>,
        key: &Key,
        (start, end): (Timestamp, Timestamp),
    ) -> ((Timestamp, Timestamp), Value) {
        match self {
            Self::Sound(accumulator) => ((start, end), aggregate.show(accumulator, key, &[start, end])),
            Self::Failed(cause) => ((start, end), display::failure(cause)),
        }
    }

    /// The result of a window of which this is the whole.
    pub(super) fn finish<E, G: Aggregate<E, Accumulator = A>>(
        mut self,
        aggregate: &G,
        key: &Key,
        (start, end): (Timestamp, Timestamp),
    ) -> Result<Windowed<G::Output>, Reject> {
        match self.accumulator().and_then(|accumulator| aggregate.finish(accumulator)) {
            Ok(value) => Ok(Windowed { key: key.clone(), start, end, value }),
            Err(cause) => Err(Reject::lost_result(format_args!("{cause} (in the window from {start} to {end})"))),
        }
    }
}
