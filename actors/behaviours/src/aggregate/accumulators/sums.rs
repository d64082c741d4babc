//! Accumulators that count and add. They are exact, so any event can be retracted.

use keyweir_state::{Decimal, Total, redo};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Reject;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Count(pub u64);

impl Count {
    #[inline]
    pub fn add(&mut self) {
        self.0 += 1;
    }

    pub fn merge(&mut self, other: &Self) {
        self.0 += other.0;
    }

    pub fn retract(&mut self) {
        self.0 -= 1;
    }

    pub fn get(&self) -> u64 {
        self.0
    }
}

/// How many events there are, and `N` exact totals over them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound = "[Total; N]: Serialize + DeserializeOwned")]
pub(crate) struct Totals<const N: usize> {
    count: u64,
    totals: [Total; N],
    /// Whether format 1 dropped a term, since it kept only 76 digits.
    is_lost: bool,
}

impl<const N: usize> Default for Totals<N> {
    fn default() -> Self {
        Self { count: 0, totals: std::array::from_fn(|_| Total::default()), is_lost: false }
    }
}

impl<const N: usize> Totals<N> {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost
    }

    pub fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.is_lost |= other.is_lost;
        self.totals.iter_mut().zip(&other.totals).for_each(|(total, more)| total.add(more));
    }

    /// Counts out an event whose terms have been subtracted. After the last, the totals are short again.
    fn count_out(&mut self) {
        self.count -= 1;
        if self.is_empty() {
            *self = Self::default();
        }
    }

    fn result<T>(&self, name: &str, read: impl FnOnce(&[Total; N]) -> Option<T>) -> Result<T, Reject> {
        if self.is_lost && !redo::is_format_1() {
            return Err(Reject::lost_result(format_args!("overflow: `{name}` lost a term before the upgrade")));
        }
        let is_refused = self.is_lost || self.totals.iter().any(|total| total.overflows_in_redo(self.count));
        read(&self.totals).filter(|_| !is_refused).ok_or_else(|| overflow(format_args!("`{name}`")))
    }
}

#[cold]
pub(crate) fn overflow(what: impl std::fmt::Display) -> Reject {
    // A cause's length decides where a parcel of rejects is cut.
    if redo::is_format_1() {
        return Reject::lost_result("overflow: the result is too large to be held exactly");
    }
    Reject::lost_result(format_args!("overflow: {what} has more than 38 digits before its point"))
}

/// Serves the mean too.
pub(crate) type Sum = Totals<1>;

impl Sum {
    /// That of `count` numbers which add up to `total`.
    pub fn of(count: u64, total: Decimal) -> Self {
        Self { count, totals: [total.into()], is_lost: false }
    }

    #[inline(always)]
    pub fn add(&mut self, number: &Decimal) {
        self.count += 1;
        self.totals[0].add_number(number);
    }

    pub fn retract(&mut self, number: Decimal) {
        self.totals[0].add_number(&-number);
        self.count_out();
    }

    pub fn total(&self) -> Result<Decimal, Reject> {
        self.result("sum", |[sum]| sum.to_decimal())
    }

    pub fn average(&self) -> Result<Decimal, Reject> {
        self.result("average", |[sum]| sum.checked_div(&Decimal::from(self.count).into()))
    }
}

/// The numbers, and their squares.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Deviation(pub Totals<2>);

impl Deviation {
    #[inline]
    pub fn add(&mut self, number: Decimal) {
        let Totals { count, totals: [sum, squares], .. } = &mut self.0;
        *count += 1;
        sum.add_number(&number);
        squares.add_product(number, number);
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.merge(&other.0);
    }

    pub fn retract(&mut self, number: Decimal) {
        let [sum, squares] = &mut self.0.totals;
        sum.add_number(&-number);
        squares.add_product(-number, number);
        self.0.count_out();
    }

    /// The standard deviation of a sample, which takes two numbers.
    pub fn of_sample(&self) -> Result<Option<Decimal>, Reject> {
        self.deviation(Scope::Sample)
    }

    pub fn deviation(&self, scope: Scope) -> Result<Option<Decimal>, Reject> {
        let Some(degrees) = scope.degrees(self.0.count) else { return Ok(None) };
        self.0
            .result("standard deviation", |[sum, squares]| Total::deviation(self.0.count, degrees, sum, squares))
            .map(Some)
    }

    pub fn variance(&self, scope: Scope) -> Result<Option<Decimal>, Reject> {
        let Some(degrees) = scope.degrees(self.0.count) else { return Ok(None) };
        self.0
            .result("variance", |[sum, squares]| Total::covariance(self.0.count, degrees, [sum, sum, squares]))
            .map(Some)
    }
}

/// What the events of a statistic stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    /// They are some of many.
    Sample,
    /// They are all that there are.
    Population,
}

impl Scope {
    /// It is `None` if there are too few events.
    fn degrees(self, count: u64) -> Option<u64> {
        count.checked_sub(u64::from(self == Self::Sample)).filter(|degrees| *degrees > 0)
    }
}

/// Two numbers for each event, their squares, and their product.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Pairs(Totals<5>);

impl Pairs {
    pub fn add(&mut self, x: Decimal, y: Decimal) {
        self.0.count += 1;
        self.add_terms(x, y, |it| it);
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.merge(&other.0);
    }

    pub fn retract(&mut self, x: Decimal, y: Decimal) {
        self.add_terms(x, y, |it| -it);
        self.0.count_out();
    }

    fn add_terms(&mut self, x: Decimal, y: Decimal, signed: fn(Decimal) -> Decimal) {
        let factors = [(x, Decimal::ONE), (y, Decimal::ONE), (x, x), (y, y), (x, y)];
        self.0.totals.iter_mut().zip(factors).for_each(|(total, (left, right))| total.add_product(signed(left), right));
    }

    pub fn covariance(&self, scope: Scope) -> Result<Option<Decimal>, Reject> {
        let Some(degrees) = scope.degrees(self.0.count) else { return Ok(None) };
        self.0.result("covariance", |[x, y, _, _, xy]| Total::covariance(self.0.count, degrees, [x, y, xy])).map(Some)
    }

    pub fn correlation(&self) -> Option<Decimal> {
        Total::correlation(self.0.count, &self.0.totals)
    }
}

/// The numbers times their weights, and the weights.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct WeightedAverage(Totals<2>);

impl WeightedAverage {
    #[inline(always)]
    pub fn add(&mut self, number: Decimal, weight: Decimal) {
        let Totals { count, totals: [weighted, weights], .. } = &mut self.0;
        *count += 1;
        weighted.add_product(number, weight);
        weights.add_number(&weight);
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.merge(&other.0);
    }

    /// `None` if the weights add up to 0.
    pub fn get(&self) -> Result<Option<Decimal>, Reject> {
        self.0.result("weighted average", |[weighted, weights]| match weights.is_zero() {
            true => Some(None),
            false => weighted.checked_div(weights).map(Some),
        })
    }
}

/// The form in which `select` lists and rules store [`Totals`]: each total with the count, and absent if it is lost.
pub(crate) mod per_total {
    use serde::{Deserializer, Serializer};

    use super::*;

    type Stored<T, const N: usize> = [(u64, Option<T>); N];

    pub fn serialize<S: Serializer, const N: usize>(totals: &Totals<N>, serializer: S) -> Result<S::Ok, S::Error>
    where
        for<'a> Stored<&'a Total, N>: Serialize,
    {
        totals.totals.each_ref().map(|total| (totals.count, (!totals.is_lost).then_some(total))).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, const N: usize>(deserializer: D) -> Result<Totals<N>, D::Error>
    where
        Stored<Total, N>: Deserialize<'de>,
    {
        let stored = Stored::<Total, N>::deserialize(deserializer)?;
        let (count, is_lost) = (stored[0].0, stored.iter().any(|(_, total)| total.is_none()));
        Ok(Totals { count, totals: stored.map(|(_, total)| total.unwrap_or_default()), is_lost })
    }

    pub mod of_deviation {
        use super::*;

        pub fn serialize<S: Serializer>(deviation: &Deviation, serializer: S) -> Result<S::Ok, S::Error> {
            super::serialize(&deviation.0, serializer)
        }

        pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Box<Deviation>, D::Error> {
            super::deserialize(deserializer).map(|totals| Box::new(Deviation(totals)))
        }
    }
}
