//! The one place where a result that has too many digits is rounded.

use ethnum::U256;

use super::{Decimal, MAX_DIGITS, MAX_SCALE, POWERS_OF_TEN};
use crate::redo;

/// Every number of this many digits fits in 255 bits.
const LONG_DIGITS: u32 = 76;
/// What a quotient that doesn't end keeps. With 19, the product of any two is still exact.
const QUOTIENT_DIGITS: u32 = 19;

/// A result that is yet to be rounded: all its digits, or more of the first than a [`Decimal`] holds.
#[derive(Clone, Copy)]
pub(super) struct Unrounded {
    pub is_negative: bool,
    pub digits: U256,
    pub scale: i64,
    /// Whether only zeros follow `digits`.
    pub is_exact: bool,
}

impl Unrounded {
    /// Long division of two whole numbers, or `None` if the divisor is too long for it.
    pub fn quotient(dividend: U256, divisor: U256) -> Option<Self> {
        let (mut digits, mut rest) = dividend.div_rem(divisor);
        let mut zeros = 0;
        while rest != U256::ZERO && digit_count(digits) <= MAX_DIGITS {
            let step = (MAX_DIGITS + 1 - digit_count(digits)).min(LONG_DIGITS.saturating_sub(digit_count(rest))).max(1);
            let power = power_of_ten(step)?;
            let (more, left) = rest.checked_mul(power)?.div_rem(divisor);
            (digits, rest) = (digits * power + more, left);
            zeros += step;
        }
        Some(Self { is_negative: false, digits, scale: zeros.into(), is_exact: rest == U256::ZERO })
    }

    /// The nearest decimal, or `None` if its whole part is too long. Format 1 rounded only quotients.
    pub fn to_decimal(self) -> Option<Decimal> {
        self.exactly().or_else(|| self.rounded(MAX_DIGITS).filter(|_| !redo::is_format_1()))
    }

    /// The same for a quotient or a root, which keeps fewer digits unless it is exact.
    pub fn to_quotient(self) -> Option<Decimal> {
        self.exactly().or_else(|| self.rounded(QUOTIENT_DIGITS))
    }

    fn exactly(self) -> Option<Decimal> {
        let Self { is_negative, mut digits, mut scale, is_exact: true } = self else { return None };
        if digits == U256::ZERO {
            return Some(Decimal::ZERO);
        }
        if scale < 0 {
            digits = digits.checked_mul(power_of_ten(u32::try_from(-scale).ok()?)?)?;
            scale = 0;
        }
        for zeros in [16, 4, 1] {
            let unit = power_of_ten(zeros)?;
            while scale >= zeros.into() && digits > u128::from(u64::MAX) && digits % unit == 0 {
                digits /= unit;
                scale -= i64::from(zeros);
            }
        }
        let mantissa = i128::try_from(digits).ok()?;
        Decimal::exact(if is_negative { -mantissa } else { mantissa }, u32::try_from(scale).ok()?)
    }

    /// Rounds the fraction, half to even, until `significant` digits are left and no more places than a decimal has.
    fn rounded(self, significant: u32) -> Option<Decimal> {
        let surplus_digits = i64::from(digit_count(self.digits)) - i64::from(significant);
        let surplus_places = if redo::is_format_1() { 0 } else { self.scale - i64::from(MAX_SCALE) };
        let dropped = Some(surplus_digits.max(surplus_places).min(self.scale)).filter(|dropped| *dropped > 0)?;
        let Some(unit) = u32::try_from(dropped).ok().and_then(power_of_ten) else { return Some(Decimal::ZERO) };
        let (kept, rest) = self.digits.div_rem(unit);
        let half = unit >> 1;
        let goes_up = rest > half || (rest == half && (!self.is_exact || kept & 1 == 1));
        Self { digits: kept + u128::from(goes_up), scale: self.scale - dropped, is_exact: true, ..self }.exactly()
    }
}

/// `None` if it has more than 256 bits.
pub(super) fn power_of_ten(zeros: u32) -> Option<U256> {
    let first = zeros.min(MAX_DIGITS);
    match POWERS_OF_TEN.get((zeros - first) as usize) {
        Some(second) => Some(U256::new(POWERS_OF_TEN[first as usize].unsigned_abs()) * second.unsigned_abs()),
        None => U256::new(10).checked_pow(zeros),
    }
}

fn digit_count(number: U256) -> u32 {
    // 1233 / 4096 is just under log10(2), so this is the count or one less.
    let estimate = ((256 - number.leading_zeros()) * 1233) >> 12;
    estimate + u32::from(power_of_ten(estimate).is_some_and(|limit| number >= limit))
}
