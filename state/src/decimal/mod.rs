//! Exact decimal numbers.

mod binary;
mod rounding;
mod serial;
mod text;
mod total;
mod wide;

#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::ops::Neg;

use rounding::Unrounded;
pub use text::DecimalError;
pub use total::Total;

/// The most significant digits that a [`Decimal`] holds: every number of 38 digits fits in an `i128`.
const MAX_DIGITS: u32 = 38;
const MAX_SCALE: u32 = u8::MAX as u32;

const POWERS_OF_TEN: [i128; MAX_DIGITS as usize + 1] = {
    let mut powers = [1; MAX_DIGITS as usize + 1];
    let mut index = 1;
    while index < powers.len() {
        powers[index] = powers[index - 1] * 10;
        index += 1;
    }
    powers
};

/// An exact decimal number of up to 38 significant digits and 255 decimal places.
///
/// Only a whole part of more than 38 digits overflows. A fraction with too many digits is rounded, half to even.
// The mantissa is kept in halves because an `i128` would align the whole to 32 bytes. A fraction never ends in a zero,
// so equal numbers have equal fields. The scale fits in a byte, but fills its word: a load that spans a byte which was
// just stored, and its padding, stalls the processor.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Decimal {
    low: u64,
    high: i64,
    scale: usize,
}

impl Decimal {
    /// The number 0.
    pub const ZERO: Self = Self::from_parts(0, 0);
    /// The number 1.
    pub const ONE: Self = Self::from_parts(1, 0);

    #[inline]
    const fn from_parts(mantissa: i128, scale: u8) -> Self {
        Self { low: mantissa as u64, high: (mantissa >> 64) as i64, scale: scale as usize }
    }

    /// `mantissa` divided by ten to the power of `scale`, or `None` on overflow.
    #[inline]
    pub fn new(mantissa: i128, scale: u32) -> Option<Self> {
        match (i64::try_from(mantissa), u8::try_from(scale)) {
            (Ok(mantissa), Ok(scale)) => Some(Self::from_small(mantissa, scale)),
            _ => Self::exact(mantissa, scale).or_else(|| Self::rounded(mantissa, scale)),
        }
    }

    #[inline]
    fn from_small(mut mantissa: i64, mut scale: u8) -> Self {
        while scale > 0 && mantissa % 10 == 0 {
            mantissa /= 10;
            scale -= 1;
        }
        Self::from_parts(mantissa.into(), scale)
    }

    #[cold]
    fn rounded(mantissa: i128, scale: u32) -> Option<Self> {
        let digits = mantissa.unsigned_abs().into();
        Unrounded { is_negative: mantissa < 0, digits, scale: scale.into(), is_exact: true }.to_decimal()
    }

    /// `None` if it would have to be rounded.
    fn exact(mut mantissa: i128, mut scale: u32) -> Option<Self> {
        if mantissa == 0 {
            return Some(Self::ZERO);
        }
        while scale > 0 && mantissa % 10 == 0 {
            mantissa /= 10;
            scale -= 1;
        }
        let fits = mantissa.unsigned_abs() < POWERS_OF_TEN[MAX_DIGITS as usize].unsigned_abs();
        Some(Self::from_parts(mantissa, u8::try_from(scale).ok()?)).filter(|_| fits)
    }

    /// The digits, without the decimal point.
    #[inline]
    pub const fn mantissa(self) -> i128 {
        ((self.high as i128) << 64) | self.low as i128
    }

    /// How many digits follow the decimal point. Trailing zeros are not kept, so `1.50` has a scale of 1.
    #[inline]
    pub const fn scale(self) -> u32 {
        self.scale as u32
    }

    /// The mantissa, if it fits the machine's own arithmetic.
    #[inline]
    fn small(self) -> Option<i64> {
        (self.high == (self.low as i64) >> 63).then_some(self.low as i64)
    }

    /// Its digits with `scale` places. It is `None` if it has more places, or many fewer, or the digits don't fit.
    #[inline(always)]
    pub fn short_digits(self, scale: u32) -> Option<i64> {
        self.small()?.checked_mul(*SHORT_POWERS.get((scale as usize).wrapping_sub(self.scale))? as i64)
    }

    /// Both mantissas at the larger of the two scales, if that is cheap. Their sum can't overflow.
    #[inline(always)]
    fn aligned(self, other: Self) -> Option<(i128, i128, u32)> {
        let scale = self.scale().max(other.scale());
        Some((widen(self.small()?, scale - self.scale())?, widen(other.small()?, scale - other.scale())?, scale))
    }

    /// Whether it is 0.
    #[inline]
    pub const fn is_zero(self) -> bool {
        self.mantissa() == 0
    }

    /// Whether it is above 0.
    #[inline]
    pub const fn is_positive(self) -> bool {
        self.mantissa() > 0
    }

    /// Whether it is below 0.
    #[inline]
    pub const fn is_negative(self) -> bool {
        self.high < 0
    }

    /// The number without its sign.
    #[inline]
    pub const fn abs(self) -> Self {
        Self::from_parts(self.mantissa().abs(), self.scale as u8)
    }

    /// The sum, or `None` on overflow.
    #[inline]
    pub fn checked_add(self, other: Self) -> Option<Self> {
        match self.aligned(other) {
            Some((left, right, scale)) => Self::new(left + right, scale),
            None => {
                let mut total = Total::from(self);
                total.add_number(&other);
                total.to_decimal()
            }
        }
    }

    /// The difference, or `None` on overflow.
    #[inline]
    pub fn checked_sub(self, other: Self) -> Option<Self> {
        self.checked_add(-other)
    }

    /// The product, or `None` on overflow.
    #[inline]
    pub fn checked_mul(self, other: Self) -> Option<Self> {
        match (self.small(), other.small()) {
            (Some(left), Some(right)) => Self::new(i128::from(left) * i128::from(right), self.scale() + other.scale()),
            _ => Total::product(self, other).to_decimal(),
        }
    }

    /// The quotient, or `None` on overflow or if `other` is 0.
    ///
    /// It is exact if it fits. Otherwise it is rounded, half to even, to 19 significant digits, or to a whole number if
    /// that keeps more.
    pub fn checked_div(self, other: Self) -> Option<Self> {
        Total::from(self).checked_div(&other.into())
    }

    /// The exact remainder, which has the sign of `self`, or `None` if `other` is 0.
    pub fn checked_rem(self, other: Self) -> Option<Self> {
        match self.aligned(other) {
            Some((left, right, scale)) => Self::new(left.checked_rem(right)?, scale),
            None => total::remainder(self, other),
        }
    }

    /// Rounded to `places` decimal places, with halves going away from zero as in SQL.
    pub fn round(self, places: u32) -> Self {
        self.shorten(places, |rest, unit| if rest.abs() >= unit / 2 { rest.signum() } else { 0 })
    }

    /// The greatest whole number that is not above it.
    pub fn floor(self) -> Self {
        self.shorten(0, |rest, _| rest.signum().min(0))
    }

    /// The least whole number that is not below it.
    pub fn ceil(self) -> Self {
        self.shorten(0, |rest, _| rest.signum().max(0))
    }

    /// Its whole part.
    pub fn trunc(self) -> Self {
        self.shorten(0, |_, _| 0)
    }

    /// Cuts to `places`, and adds what `carry` makes of the part cut off and the worth of the last digit kept.
    fn shorten(self, places: u32, carry: impl Fn(i128, i128) -> i128) -> Self {
        if self.scale() <= places {
            return self;
        }
        let (kept, carried) = match POWERS_OF_TEN.get((self.scale() - places) as usize) {
            Some(&unit) => (self.mantissa() / unit, carry(self.mantissa() % unit, unit)),
            None => (0, carry(self.mantissa().signum(), i128::MAX)),
        };
        Self::new(kept + carried, places).expect("a digit was cut off, which leaves room for the carry")
    }

    /// The number as an integer, or `None` if it has a fraction.
    #[inline]
    pub fn to_i128(self) -> Option<i128> {
        (self.scale == 0).then_some(self.mantissa())
    }

    /// The nearest `f64`.
    pub fn to_f64(self) -> f64 {
        // Both operands are exact here, so the one rounding is the division's.
        if self.mantissa().unsigned_abs() < 1 << f64::MANTISSA_DIGITS && self.scale <= 22 {
            return self.mantissa() as f64 / POWERS_OF_TEN[self.scale] as f64;
        }
        self.with_text(|text| text.parse().expect("plain decimal text is a float"))
    }
}

/// `mantissa` with `zeros` more zeros, if one 64-bit multiplication does it.
#[inline]
fn widen(mantissa: i64, zeros: u32) -> Option<i128> {
    (zeros <= 18).then(|| i128::from(mantissa) * i128::from(POWERS_OF_TEN[zeros as usize] as i64))
}

/// Ten to the power of each number of places that the quickest arithmetic takes.
const SHORT_POWERS: [u64; 16] = {
    let (mut powers, mut index) = ([1; 16], 0);
    while index < powers.len() {
        powers[index] = POWERS_OF_TEN[index] as u64;
        index += 1;
    }
    powers
};

impl Decimal {
    /// Two numbers that compare as these do, if both are short and not negative. Each is given the other's places too,
    /// which needs no choice between them.
    #[inline(always)]
    fn comparable(&self, other: &Self) -> Option<(u128, u128)> {
        if self.high | other.high != 0 || self.scale | other.scale >= SHORT_POWERS.len() {
            return None;
        }
        let widened = |low: u64, zeros: usize| u128::from(low) * u128::from(SHORT_POWERS[zeros % SHORT_POWERS.len()]);
        Some((widened(self.low, other.scale), widened(other.low, self.scale)))
    }
}

impl Ord for Decimal {
    #[inline(always)]
    fn cmp(&self, other: &Self) -> Ordering {
        match self.comparable(other) {
            Some((left, right)) => left.cmp(&right),
            None => compare_any(self, other),
        }
    }
}

#[inline(never)]
fn compare_any(left: &Decimal, right: &Decimal) -> Ordering {
    match left.aligned(*right) {
        Some((left, right, _)) => left.cmp(&right),
        None if left.scale < right.scale => compare_with_finer(*left, *right),
        None => compare_with_finer(*right, *left).reverse(),
    }
}

fn compare_with_finer(coarse: Decimal, fine: Decimal) -> Ordering {
    let power = POWERS_OF_TEN.get(fine.scale - coarse.scale);
    match power.and_then(|power| coarse.mantissa().checked_mul(*power)) {
        Some(mantissa) => mantissa.cmp(&fine.mantissa()),
        None if coarse.is_zero() => 0.cmp(&fine.mantissa()),
        None => coarse.mantissa().cmp(&0),
    }
}

impl PartialOrd for Decimal {
    #[inline(always)]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }

    #[inline(always)]
    fn lt(&self, other: &Self) -> bool {
        match self.comparable(other) {
            Some((left, right)) => left < right,
            None => compare_any(self, other).is_lt(),
        }
    }

    #[inline(always)]
    fn gt(&self, other: &Self) -> bool {
        other.lt(self)
    }
}

impl Neg for Decimal {
    type Output = Self;

    #[inline]
    fn neg(self) -> Self {
        Self::from_parts(-self.mantissa(), self.scale as u8)
    }
}

macro_rules! from_integers {
    ($($kind:ty)*) => {$(
        impl From<$kind> for Decimal {
            #[inline]
            fn from(value: $kind) -> Self {
                Self::from_parts(value as i128, 0)
            }
        }
    )*};
}
from_integers!(i8 i16 i32 i64 isize u8 u16 u32 u64 usize);
