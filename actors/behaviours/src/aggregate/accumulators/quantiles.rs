//! Quantiles, exact and in fixed memory.

use std::collections::BTreeMap;

use keyweir_state::Decimal;
use serde::{Deserialize, Serialize};

use super::overflow;
use crate::Reject;

/// An approximate quantile rounds each number to this many digits, which moves it by at most 0.5%.
const SIGNIFICANT_DIGITS: u32 = 3;

/// The value at `fraction` of the way through `count` sorted numbers, between the two nearest. `nth` counts from 0.
pub(crate) fn quantile(
    count: u64,
    fraction: Decimal,
    mut nth: impl FnMut(u64) -> Decimal,
) -> Result<Option<Decimal>, Reject> {
    let Some(last) = count.checked_sub(1) else { return Ok(None) };
    let mut between = || {
        let place = fraction.checked_mul(last.into())?;
        let index = u64::try_from(place.floor().to_i128()?).ok()?;
        let (low, high) = (nth(index), nth(last.min(index + 1)));
        low.checked_add(high.checked_sub(low)?.checked_mul(place.checked_sub(place.floor())?)?)
    };
    between().map(Some).ok_or_else(|| overflow("a quantile"))
}

/// How often each number has come.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Histogram {
    fraction: Decimal,
    counts: BTreeMap<Decimal, u64>,
}

impl Histogram {
    pub fn new(fraction: Decimal) -> Self {
        Self { fraction, counts: BTreeMap::new() }
    }

    /// The number that stands for `number` in an approximate quantile. There are 900 for each power of ten.
    pub fn bucket(number: Decimal) -> Decimal {
        let digits = number.mantissa().unsigned_abs().checked_ilog10().map_or(1, |log| log + 1);
        let unit = 10_i128.pow(digits.saturating_sub(SIGNIFICANT_DIGITS));
        let mantissa = number.mantissa();
        let [nearest, inwards] = [mantissa + mantissa.signum() * (unit / 2), mantissa].map(|it| it / unit * unit);
        Decimal::new(nearest, number.scale()).or_else(|| Decimal::new(inwards, number.scale())).unwrap_or(number)
    }

    pub fn add(&mut self, number: Decimal) {
        *self.counts.entry(number).or_default() += 1;
    }

    pub fn merge(&mut self, other: &Self) {
        other.counts.iter().for_each(|(number, count)| *self.counts.entry(*number).or_default() += count);
    }

    /// How many different numbers it holds.
    pub fn len(&self) -> usize {
        self.counts.len()
    }

    pub fn quantile(&self) -> Result<Option<Decimal>, Reject> {
        quantile(self.counts.values().sum(), self.fraction, |index| {
            let mut passed = 0;
            let found = self.counts.iter().find(|(_, count)| {
                passed += **count;
                passed > index
            });
            found.map(|(number, _)| *number).unwrap_or_default()
        })
    }
}
