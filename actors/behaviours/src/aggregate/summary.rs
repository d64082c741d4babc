//! The usual aggregates of short numbers, all at once in the machine's own arithmetic.

use std::hint::select_unpredictable;

use keyweir_state::{Decimal, Place, Value};

use super::accumulators::{Count, Picked, Sum};
use super::named::{AggregateKind, AnyAccumulator};

/// Of some numbers, each given as its digits at one scale.
#[derive(Clone, Copy)]
pub(crate) struct Summary {
    first: i64,
    last: i64,
    least: i64,
    most: i64,
    sum: i128,
}

impl Summary {
    pub const EMPTY: Self = Self { first: 0, last: 0, least: i64::MAX, most: i64::MIN, sum: 0 };

    /// Whether it has the result of such an aggregate.
    pub fn serves(kind: AggregateKind) -> bool {
        use AggregateKind::{Average, Count, Events, First, Last, Max, Min, Sum};
        matches!(kind, Events | Count | Sum | Average | Min | Max | First | Last)
    }

    #[inline(always)]
    pub fn add(&mut self, digits: i64, is_first: bool, is_last: bool) {
        self.first = select_unpredictable(is_first, digits, self.first);
        self.last = select_unpredictable(is_last, digits, self.last);
        (self.least, self.most) = (self.least.min(digits), self.most.max(digits));
        self.sum += i128::from(digits);
    }

    pub fn first(&self, scale: u32) -> Value {
        number(self.first.into(), scale).into()
    }

    /// The accumulator that its `count` numbers would have made, whose first and last were at these places.
    pub fn accumulator(
        &self,
        kind: AggregateKind,
        scale: u32,
        count: u64,
        [first, last]: &[Place; 2],
    ) -> AnyAccumulator {
        let value = |digits: i64| Value::Number(number(digits.into(), scale));
        let extreme = |digits| AnyAccumulator::Value(Picked { rank: value(digits), place: (), value: () });
        let placed = |digits, place: &Place| {
            AnyAccumulator::Placed(Picked { rank: (), place: place.clone(), value: value(digits) })
        };
        match kind {
            AggregateKind::Sum | AggregateKind::Average => AnyAccumulator::Sum(Sum::of(count, number(self.sum, scale))),
            AggregateKind::Min => extreme(self.least),
            AggregateKind::Max => extreme(self.most),
            AggregateKind::First => placed(self.first, first),
            AggregateKind::Last => placed(self.last, last),
            _ => AnyAccumulator::Count(Count(count)),
        }
    }
}

fn number(digits: i128, scale: u32) -> Decimal {
    Decimal::new(digits, scale).expect("2^32 numbers of 19 digits add up to fewer than 38")
}
