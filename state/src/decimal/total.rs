//! Wide intermediate results.

use ethnum::{I256, U256};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Decimal, MAX_DIGITS, POWERS_OF_TEN, SHORT_POWERS, widen};

/// Every number of this many digits fits in 255 bits.
const WIDE_DIGITS: u32 = 76;
/// What an inexact result keeps. With 19, the product of any two quotients still fits in a [`Decimal`].
const ROUNDED_DIGITS: u32 = 19;

/// Keeps [`Total::top`] above 0 at any scale.
const TOP_OFFSET: u32 = 2048;
/// A number of this many bits has at most [`WIDE_DIGITS`].
const WIDE_BITS: u32 = 252;

/// An exact sum of decimals, or of their products, with 76 digits.
///
/// A sum that is too long for a [`Decimal`] on its way may fit in the end. Whether even 76 digits are enough can depend
/// on the order of the terms, so ask [`Total::fits_in_any_order`] before using it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Total {
    mantissa: I256,
    scale: u32,
    /// [`TOP_OFFSET`] plus a power of two that every term is below, or 0 if all were 0.
    top: u32,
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
        Self { mantissa: I256::new(mantissa), scale, top: top(bits(mantissa), scale) }
    }
}

impl Total {
    /// The exact product, which always fits.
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
        Self { mantissa, scale, top: top(bits, scale) }
    }

    /// Whether no order or grouping of its `count` terms could have overflowed. That depends on the terms alone.
    #[inline]
    pub fn fits_in_any_order(&self, count: u64) -> bool {
        let growth = (u64::from(self.scale) * 3403).div_ceil(1024) + u64::from(u64::BITS - count.leading_zeros());
        self.top == 0 || u64::from(self.top) + growth <= u64::from(TOP_OFFSET + WIDE_BITS)
    }

    /// Whether it is 0.
    #[inline]
    pub fn is_zero(self) -> bool {
        self.mantissa == I256::ZERO
    }

    /// The exact sum, or `None` on overflow.
    #[inline(always)]
    pub fn checked_add(self, other: Self) -> Option<Self> {
        let mantissa = match self.add_short_term(other) {
            Some(mantissa) => I256::new(mantissa),
            None => return self.add_wide(other),
        };
        Some(Self { mantissa, scale: self.scale, top: self.top.max(other.top) })
    }

    /// Adds `term` in place, and says whether the sum fits. If not, nothing changes.
    #[inline(always)]
    pub fn try_add(&mut self, term: &Self) -> bool {
        let ((high, low), (term_high, term_low)) = (self.mantissa.into_words(), term.mantissa.into_words());
        // Neither is negative, and both are so short that the sum stays in the lower half.
        if high | term_high | low >> 126 | term_low >> 64 == 0
            && let Some(power) = SHORT_POWERS.get(self.scale.wrapping_sub(term.scale) as usize)
        {
            *self.mantissa.low_mut() = low + (u128::from(term_low as u64) * u128::from(*power)) as i128;
            self.top = self.top.max(term.top);
            return true;
        }
        self.add_any(*term)
    }

    /// As [`Total::try_add`], and quicker.
    #[inline(always)]
    pub fn try_add_number(&mut self, number: &Decimal) -> bool {
        let (high, low) = self.mantissa.into_words();
        if high | low >> 126 == 0
            && number.high == 0
            && let Some(power) = SHORT_POWERS.get((self.scale as usize).wrapping_sub(number.scale))
        {
            *self.mantissa.low_mut() = low + (u128::from(number.low) * u128::from(*power)) as i128;
            self.top = self.top.max(top(u64::BITS - number.low.leading_zeros(), number.scale as u32));
            return true;
        }
        self.add_any_number(number)
    }

    #[inline(never)]
    fn add_any_number(&mut self, number: &Decimal) -> bool {
        self.try_add(&(*number).into())
    }

    #[inline(never)]
    fn add_any(&mut self, term: Self) -> bool {
        self.checked_add(term).map(|sum| *self = sum).is_some()
    }

    /// The mantissa of the sum in the usual case, where the term is short and no finer than the total.
    #[inline(always)]
    fn add_short_term(self, term: Self) -> Option<i128> {
        let short = i64::try_from(term.narrow_mantissa()?).ok()?;
        self.narrow_mantissa()?.checked_add(widen(short, self.scale.checked_sub(term.scale)?)?)
    }

    #[inline(always)]
    fn narrow_mantissa(self) -> Option<i128> {
        let (high, low) = self.mantissa.into_words();
        (high == low >> 127).then_some(low)
    }

    #[inline(never)]
    fn add_wide(self, other: Self) -> Option<Self> {
        let scale = self.scale.max(other.scale);
        let mantissa = self.mantissa_at(scale)?.checked_add(other.mantissa_at(scale)?)?;
        Some(Self { mantissa, scale, top: self.top.max(other.top) })
    }

    #[inline]
    fn mantissa_at(self, scale: u32) -> Option<I256> {
        if scale == self.scale {
            return Some(self.mantissa);
        }
        if let Some(Ok(small)) = self.narrow_mantissa().map(i64::try_from)
            && let Some(mantissa) = widen(small, scale - self.scale)
        {
            return Some(I256::new(mantissa));
        }
        append_zeros(self.mantissa, scale - self.scale)
    }

    /// The same number, or `None` if it has too many digits.
    pub fn to_decimal(self) -> Option<Decimal> {
        narrow(self.mantissa.is_negative(), self.mantissa.unsigned_abs(), self.scale.into())
    }

    /// The quotient, as [`Decimal::checked_div`] gives it.
    pub fn checked_div(self, divisor: Self) -> Option<Decimal> {
        if divisor.is_zero() {
            return None;
        }
        let is_negative = self.mantissa.is_negative() != divisor.mantissa.is_negative();
        let (quotient, zeros, is_exact) =
            divide(self.mantissa.unsigned_abs(), divisor.mantissa.unsigned_abs(), MAX_DIGITS + 1)?;
        let scale = i64::from(self.scale) - i64::from(divisor.scale) + i64::from(zeros);
        exact_or_rounded(is_negative, quotient, scale, is_exact)
    }

    /// The standard deviation of a sample of `count` numbers, rounded like a quotient. It is `None` on overflow, and for
    /// fewer than two numbers.
    pub fn sample_deviation(count: u64, sum: Self, sum_of_squares: Self) -> Option<Decimal> {
        if count < 2 {
            return None;
        }
        // The textbook formula loses nothing to cancellation here, since every step of it is exact.
        let scaled = Self { mantissa: sum_of_squares.mantissa.checked_mul(count.into())?, ..sum_of_squares };
        let spread = scaled.checked_add(Self {
            mantissa: -sum.mantissa.checked_mul(sum.mantissa)?,
            scale: sum.scale * 2,
            top: 0,
        })?;
        let pairs = U256::from(count) * U256::from(count - 1);
        let (mut variance, zeros, mut is_exact) = divide(spread.mantissa.unsigned_abs(), pairs, WIDE_DIGITS - 2)?;
        // A division that ended early leaves too few digits to take a root of.
        let padding = (WIDE_DIGITS - 2).saturating_sub(digit_count(variance));
        variance *= power_of_ten(padding)?;
        let mut scale = spread.scale + zeros + padding;
        if scale % 2 == 1 {
            is_exact &= variance % 10 == 0;
            variance /= 10;
            scale -= 1;
        }
        let root = square_root(variance);
        exact_or_rounded(false, root, (scale / 2).into(), is_exact && root * root == variance)
    }
}

fn power_of_ten(zeros: u32) -> Option<U256> {
    let first = zeros.min(MAX_DIGITS);
    let second = POWERS_OF_TEN.get((zeros - first) as usize)?;
    Some(U256::new(POWERS_OF_TEN[first as usize].unsigned_abs()) * U256::new(second.unsigned_abs()))
}

fn append_zeros(mantissa: I256, zeros: u32) -> Option<I256> {
    if mantissa == I256::ZERO {
        return Some(mantissa);
    }
    let size = I256::try_from(mantissa.unsigned_abs().checked_mul(power_of_ten(zeros)?)?).ok()?;
    Some(if mantissa.is_negative() { -size } else { size })
}

fn digit_count(number: U256) -> u32 {
    // 1233 / 4096 is just under log10(2), so this is the count or one less.
    let estimate = ((256 - number.leading_zeros()) * 1233) >> 12;
    let limit = power_of_ten(estimate).unwrap_or_else(|| U256::new(10).pow(WIDE_DIGITS + 1));
    estimate + u32::from(number >= limit)
}

/// Long division to at least `digits` digits, unless it ends sooner. Returns the quotient, how many zeros were added to
/// the dividend, and whether nothing remains.
fn divide(dividend: U256, divisor: U256, digits: u32) -> Option<(U256, u32, bool)> {
    let (mut quotient, mut rest) = dividend.div_rem(divisor);
    let mut zeros = 0;
    while rest != U256::ZERO && digit_count(quotient) < digits {
        let step = (digits - digit_count(quotient)).min(WIDE_DIGITS.saturating_sub(digit_count(rest))).max(1);
        let power = power_of_ten(step)?;
        let (more, left) = rest.checked_mul(power)?.div_rem(divisor);
        (quotient, rest) = (quotient * power + more, left);
        zeros += step;
    }
    Some((quotient, zeros, rest == U256::ZERO))
}

fn square_root(number: U256) -> U256 {
    if number == U256::ZERO {
        return number;
    }
    let mut root = U256::ONE << (256 - number.leading_zeros()).div_ceil(2);
    loop {
        let next = (root + number / root) >> 1;
        if next >= root {
            return root;
        }
        root = next;
    }
}

/// Makes a decimal of a result that was cut off after `size`, unless it `is_exact`.
fn exact_or_rounded(is_negative: bool, size: U256, scale: i64, is_exact: bool) -> Option<Decimal> {
    if is_exact && let Some(number) = narrow(is_negative, size, scale) {
        return Some(number);
    }
    let dropped = i64::from(digit_count(size).saturating_sub(ROUNDED_DIGITS)).min(scale);
    let unit = power_of_ten(u32::try_from(dropped).ok().filter(|dropped| *dropped > 0)?)?;
    let (kept, rest) = size.div_rem(unit);
    let half = unit >> 1;
    let goes_up = rest > half || (rest == half && (!is_exact || kept & 1 == 1));
    narrow(is_negative, kept + u128::from(goes_up), scale - dropped)
}

fn narrow(is_negative: bool, mut size: U256, mut scale: i64) -> Option<Decimal> {
    if size == U256::ZERO {
        return Some(Decimal::ZERO);
    }
    if scale < 0 {
        size = size.checked_mul(power_of_ten(u32::try_from(-scale).ok()?)?)?;
        scale = 0;
    }
    for zeros in [16, 4, 1] {
        let unit = power_of_ten(zeros)?;
        while scale >= zeros.into() && size > u128::from(u64::MAX) && size % unit == 0 {
            size /= unit;
            scale -= i64::from(zeros);
        }
    }
    let mantissa = i128::try_from(size).ok()?;
    Decimal::new(if is_negative { -mantissa } else { mantissa }, u32::try_from(scale).ok()?)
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
    let modulus = Total::from(divisor).mantissa_at(scale)?;
    let mut rest = I256::new(dividend.mantissa()) % modulus;
    for _ in dividend.scale()..scale {
        rest = rest * 10 % modulus;
    }
    Total { mantissa: rest, scale, top: 0 }.to_decimal()
}

impl Serialize for Total {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // The upper half is stored as its difference from the lower half's sign, which is nearly always one zero byte.
        let (high, low) = self.mantissa.into_words();
        (low, high ^ (low >> 127), self.scale, self.top).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Total {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (low, high, scale, top) = <(i128, i128, u32, u32)>::deserialize(deserializer)?;
        Ok(Self { mantissa: I256::from_words(high ^ (low >> 127), low), scale, top })
    }
}
