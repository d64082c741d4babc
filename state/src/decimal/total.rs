//! Exact sums.

use std::fmt;

use ethnum::I256;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::rounding::{Unrounded, power_of_ten};
use super::wide::Wide;
use super::{Decimal, SHORT_POWERS, widen};
use crate::redo;

/// Keeps [`Total::top`] above 0 at any scale.
const TOP_OFFSET: u32 = 2048;
/// In the stored `top`, it says that a spilled part follows.
const HAS_SPILLED: u32 = 1 << 31;

/// The exact sum of any decimals, or of their products. It is rounded only when it is read, so the result doesn't depend
/// on the order or the grouping of its terms.
#[derive(Clone, Debug, Default)]
pub struct Total {
    mantissa: I256,
    scale: u32,
    /// [`TOP_OFFSET`] plus a power of two that every term is below, or 0 if all were 0. Format 1 refused a sum by it.
    top: u32,
    /// The rest of the sum, once its terms have been too far apart in size for 256 bits.
    spilled: Option<Box<Wide>>,
}

#[inline(always)]
fn bits(number: i128) -> u32 {
    u128::BITS - number.unsigned_abs().leading_zeros()
}

#[inline(always)]
fn top(bits: u32, scale: u32) -> u32 {
    // A decimal place is between 3.321 and 3.323 bits.
    if bits == 0 { 0 } else { TOP_OFFSET + bits - scale * 3401 / 1024 }
}

impl From<Decimal> for Total {
    #[inline]
    fn from(number: Decimal) -> Self {
        let (mantissa, scale) = (number.mantissa(), number.scale());
        Self { mantissa: I256::new(mantissa), scale, top: top(bits(mantissa), scale), spilled: None }
    }
}

impl Total {
    /// The exact product.
    #[inline(always)]
    pub fn product(left: Decimal, right: Decimal) -> Self {
        let mantissa = match (left.small(), right.small()) {
            (Some(left), Some(right)) => I256::new(i128::from(left) * i128::from(right)),
            _ => I256::new(left.mantissa()) * I256::new(right.mantissa()),
        };
        let bits = match mantissa == I256::ZERO {
            true => 0,
            false => bits(left.mantissa()) + bits(right.mantissa()),
        };
        let scale = left.scale() + right.scale();
        Self { mantissa, scale, top: top(bits, scale), spilled: None }
    }

    /// Adds a number.
    #[inline(always)]
    pub fn add_number(&mut self, number: &Decimal) {
        if number.high == 0 && self.add_short(number.low, number.scale) {
            self.top = self.top.max(top(u64::BITS - number.low.leading_zeros(), number.scale as u32));
        } else {
            self.add_any_number(number);
        }
    }

    /// Adds the exact product of two numbers.
    #[inline(always)]
    pub fn add_product(&mut self, left: Decimal, right: Decimal) {
        let Self { mantissa, scale, top, .. } = Self::product(left, right);
        self.add_term(mantissa, scale, top);
    }

    /// Adds the terms of another total.
    #[inline]
    pub fn add(&mut self, other: &Self) {
        self.add_term(other.mantissa, other.scale, other.top);
        if let Some(spilled) = &other.spilled {
            self.spill(Wide::clone(spilled));
        }
    }

    #[inline(always)]
    fn add_term(&mut self, mantissa: I256, scale: u32, top: u32) {
        self.top = self.top.max(top);
        let (high, low) = mantissa.into_words();
        if high | low >> 64 != 0 || !self.add_short(low as u64, scale as usize) {
            self.add_long(mantissa, scale);
        }
    }

    /// The usual case: the total is not negative, it is so short that the sum stays in its lower half, and the term is
    /// no finer. Says whether it was that.
    #[inline(always)]
    fn add_short(&mut self, mantissa: u64, scale: usize) -> bool {
        let (high, low) = self.mantissa.into_words();
        if high | low >> 126 == 0
            && let Some(power) = SHORT_POWERS.get((self.scale as usize).wrapping_sub(scale))
        {
            *self.mantissa.low_mut() = low + (u128::from(mantissa) * u128::from(*power)) as i128;
            return true;
        }
        false
    }

    #[inline(never)]
    fn add_any_number(&mut self, number: &Decimal) {
        self.top = self.top.max(top(bits(number.mantissa()), number.scale()));
        self.add_long(I256::new(number.mantissa()), number.scale());
    }

    #[inline(never)]
    fn add_long(&mut self, mantissa: I256, scale: u32) {
        let finer = self.scale.max(scale);
        let aligned = append_zeros(self.mantissa, finer - self.scale).zip(append_zeros(mantissa, finer - scale));
        (self.mantissa, self.scale) = match aligned.and_then(|(total, term)| total.checked_add(term)) {
            Some(sum) => (sum, finer),
            // The terms to come are likelier to be like this one than like all those before.
            None => {
                self.spill(Wide::new(self.mantissa, self.scale));
                (mantissa, scale)
            }
        };
    }

    #[cold]
    fn spill(&mut self, part: Wide) {
        let spilled = self.spilled.get_or_insert_default();
        **spilled = std::mem::take(&mut **spilled) + part;
    }

    fn to_wide(&self) -> Wide {
        self.spilled.iter().fold(Wide::new(self.mantissa, self.scale), |sum, spilled| sum + Wide::clone(spilled))
    }

    /// Whether it is 0.
    #[inline]
    pub fn is_zero(&self) -> bool {
        if self.spilled.is_some() { self.to_wide().is_zero() } else { self.mantissa == I256::ZERO }
    }

    /// The nearest decimal, or `None` if its whole part has more than 38 digits.
    pub fn to_decimal(&self) -> Option<Decimal> {
        if self.spilled.is_some() {
            return self.to_wide().over(&1.into()).to_decimal();
        }
        if let Some(mantissa) = narrow(self.mantissa) {
            return Decimal::new(mantissa, self.scale);
        }
        let (is_negative, digits) = (self.mantissa.is_negative(), self.mantissa.unsigned_abs());
        Unrounded { is_negative, digits, scale: self.scale.into(), is_exact: true }.to_decimal()
    }

    /// The quotient, as [`Decimal::checked_div`] gives it.
    pub fn checked_div(&self, divisor: &Self) -> Option<Decimal> {
        if divisor.is_zero() {
            return None;
        }
        self.short_quotient(divisor).unwrap_or_else(|| self.to_wide().over(&divisor.to_wide())).to_quotient()
    }

    /// The quotient, if it can be found without allocating.
    fn short_quotient(&self, divisor: &Self) -> Option<Unrounded> {
        if self.spilled.is_some() || divisor.spilled.is_some() {
            return None;
        }
        let quotient = Unrounded::quotient(self.mantissa.unsigned_abs(), divisor.mantissa.unsigned_abs())?;
        let is_negative = self.mantissa.is_negative() != divisor.mantissa.is_negative();
        let scale = quotient.scale + i64::from(self.scale) - i64::from(divisor.scale);
        Some(Unrounded { is_negative, scale, ..quotient })
    }

    /// `count` squared times the covariance of two series, from their sums and the sum of their products. The textbook
    /// formula loses nothing to cancellation here, since every step of it is exact.
    fn co_moment(count: u64, [left, right, products]: [&Self; 3]) -> Wide {
        &products.to_wide() * &count.into() + -(&left.to_wide() * &right.to_wide())
    }

    /// The covariance of `count` pairs, from the sums of each side and of their products, rounded like a quotient.
    /// `degrees` is `count` for a population and one less for a sample, and must not be 0. It is `None` on overflow.
    pub fn covariance(count: u64, degrees: u64, sums: [&Self; 3]) -> Option<Decimal> {
        Self::co_moment(count, sums).over(&(&Wide::from(count) * &degrees.into())).to_quotient()
    }

    /// The standard deviation of `count` numbers, as for [`Total::covariance`].
    pub fn deviation(count: u64, degrees: u64, sum: &Self, squares: &Self) -> Option<Decimal> {
        if redo::is_format_1() && (&squares.to_wide() * &count.into()).bits() >= I256::BITS.into() {
            return None;
        }
        Self::co_moment(count, [sum, sum, squares]).root_over(&(&Wide::from(count) * &degrees.into())).to_quotient()
    }

    /// Pearson's correlation of `count` pairs. It is `None` if either side never varies.
    pub fn correlation(count: u64, [x, y, xx, yy, xy]: &[Self; 5]) -> Option<Decimal> {
        let spreads = &Self::co_moment(count, [x, x, xx]) * &Self::co_moment(count, [y, y, yy]);
        let moment = Self::co_moment(count, [x, y, xy]);
        let size = (!spreads.is_zero()).then(|| (&moment * &moment).root_over(&spreads).to_quotient())??;
        Some(if moment.is_negative() { -size } else { size })
    }

    /// Whether this sum of `count` terms must be refused, as it was by the format 1 whose work is being redone. That
    /// gave no sum that might have passed 252 bits in some order of its terms.
    #[inline]
    pub fn overflows_in_redo(&self, count: u64) -> bool {
        let growth = (u64::from(self.scale) * 3403).div_ceil(1024) + u64::from(u64::BITS - count.leading_zeros());
        let is_too_long = self.top != 0 && u64::from(self.top) + growth > u64::from(TOP_OFFSET + 252);
        (is_too_long || self.spilled.is_some()) && redo::is_format_1()
    }
}

#[inline(always)]
fn narrow(mantissa: I256) -> Option<i128> {
    let (high, low) = mantissa.into_words();
    (high == low >> 127).then_some(low)
}

#[inline]
fn append_zeros(mantissa: I256, zeros: u32) -> Option<I256> {
    if zeros == 0 || mantissa == I256::ZERO {
        return Some(mantissa);
    }
    if let Some(widened) = narrow(mantissa).and_then(|mantissa| widen(mantissa.try_into().ok()?, zeros)) {
        return Some(I256::new(widened));
    }
    let size = I256::try_from(mantissa.unsigned_abs().checked_mul(power_of_ten(zeros)?)?).ok()?;
    Some(if mantissa.is_negative() { -size } else { size })
}

/// The remainder of numbers that are large, or far apart in scale.
pub(super) fn remainder(dividend: Decimal, divisor: Decimal) -> Option<Decimal> {
    if divisor.is_zero() {
        return None;
    }
    if dividend.abs() < divisor.abs() {
        return Some(dividend);
    }
    // The divisor is the smaller, so it has at most 38 digits at either scale.
    let scale = dividend.scale().max(divisor.scale());
    let modulus = append_zeros(I256::new(divisor.mantissa()), scale - divisor.scale())?;
    let mut rest = I256::new(dividend.mantissa()) % modulus;
    for _ in dividend.scale()..scale {
        rest = rest * 10 % modulus;
    }
    Decimal::new(narrow(rest)?, scale)
}

impl Serialize for Total {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // The upper half is stored as its difference from the lower half's sign, which is nearly always one zero byte.
        let (high, low) = self.mantissa.into_words();
        let head = |top| (low, high ^ (low >> 127), self.scale, top);
        match &self.spilled {
            None => (head(self.top),).serialize(serializer),
            Some(spilled) => (head(self.top | HAS_SPILLED), spilled).serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Total {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_tuple(2, Stored)
    }
}

struct Stored;

impl<'de> Visitor<'de> for Stored {
    type Value = Total;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a stored total")
    }

    #[inline]
    fn visit_seq<A: SeqAccess<'de>>(self, mut parts: A) -> Result<Total, A::Error> {
        let (low, high, scale, top): (i128, i128, u32, u32) =
            parts.next_element()?.ok_or_else(|| de::Error::invalid_length(0, &self))?;
        let spilled = match top & HAS_SPILLED {
            0 => None,
            _ => Some(parts.next_element()?.ok_or_else(|| de::Error::invalid_length(1, &self))?),
        };
        Ok(Total { mantissa: I256::from_words(high ^ (low >> 127), low), scale, top: top & !HAS_SPILLED, spilled })
    }
}
