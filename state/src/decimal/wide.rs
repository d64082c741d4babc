//! Exact decimals of any length. They allocate, so they are for what 256 bits can't hold.

use std::ops::{Add, Mul, Neg};

use ethnum::{I256, U256};
use num_bigint::{BigInt, BigUint, Sign};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::rounding::Unrounded;
use super::{MAX_DIGITS, MAX_SCALE};

#[derive(Clone, Debug, Default)]
pub(super) struct Wide {
    mantissa: BigInt,
    scale: u32,
}

/// The first digits of a quotient.
struct Quotient {
    digits: BigUint,
    /// It is even, so that a root can be taken.
    scale: i64,
    is_exact: bool,
}

impl Wide {
    pub fn new(mantissa: I256, scale: u32) -> Self {
        Self { mantissa: BigInt::from_signed_bytes_le(&mantissa.to_le_bytes()), scale }
    }

    pub fn is_zero(&self) -> bool {
        self.mantissa.sign() == Sign::NoSign
    }

    pub fn is_negative(&self) -> bool {
        self.mantissa.sign() == Sign::Minus
    }

    pub fn bits(&self) -> u64 {
        self.mantissa.bits()
    }

    /// The quotient. `divisor` must not be 0.
    pub fn over(&self, divisor: &Self) -> Unrounded {
        let Quotient { digits, scale, is_exact } = self.divide(divisor, MAX_DIGITS + 1);
        let is_negative = self.mantissa.sign() * divisor.mantissa.sign() == Sign::Minus;
        Unrounded { is_negative, digits: narrow(&digits), scale, is_exact }
    }

    /// The square root of the quotient's size. `divisor` must not be 0.
    pub fn root_over(&self, divisor: &Self) -> Unrounded {
        let Quotient { digits, scale, is_exact } = self.divide(divisor, 2 * (MAX_DIGITS + 1));
        let root = digits.sqrt();
        let is_exact = is_exact && &root * &root == digits;
        Unrounded { is_negative: false, digits: narrow(&root), scale: scale / 2, is_exact }
    }

    /// Gives `least` digits, and at most four more.
    fn divide(&self, divisor: &Self, least: u32) -> Quotient {
        let leading_zeros = ((divisor.bits() as i64 - self.bits() as i64 + 1) * 30_103).div_euclid(100_000) + 1;
        let own_scale = i64::from(self.scale) - i64::from(divisor.scale);
        let scale = (own_scale + leading_zeros + i64::from(least) + 1) & !1;
        let dividend = self.mantissa.magnitude() * power_of_ten(scale - own_scale);
        let divisor = divisor.mantissa.magnitude() * power_of_ten(own_scale - scale);
        let digits = &dividend / &divisor;
        Quotient { is_exact: &digits * divisor == dividend, digits, scale }
    }

    fn mantissa_at(self, scale: u32) -> BigInt {
        self.mantissa * BigInt::from(power_of_ten((scale - self.scale).into()))
    }
}

/// It is 1 if `zeros` is negative.
fn power_of_ten(zeros: i64) -> BigUint {
    BigUint::from(10_u8).pow(u32::try_from(zeros).unwrap_or(0))
}

fn narrow(digits: &BigUint) -> U256 {
    digits.iter_u64_digits().rev().fold(U256::ZERO, |high, word| high << 64 | U256::from(word))
}

impl From<u64> for Wide {
    fn from(number: u64) -> Self {
        Self { mantissa: number.into(), scale: 0 }
    }
}

impl Add for Wide {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let scale = self.scale.max(other.scale);
        Self { mantissa: self.mantissa_at(scale) + other.mantissa_at(scale), scale }
    }
}

impl Mul for &Wide {
    type Output = Wide;

    fn mul(self, other: Self) -> Wide {
        Wide { mantissa: &self.mantissa * &other.mantissa, scale: self.scale + other.scale }
    }
}

impl Neg for Wide {
    type Output = Self;

    fn neg(self) -> Self {
        Self { mantissa: -self.mantissa, ..self }
    }
}

impl Serialize for Wide {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.mantissa.to_signed_bytes_le(), self.scale).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Wide {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (bytes, scale) = <(Vec<u8>, u32)>::deserialize(deserializer)?;
        if scale > 2 * MAX_SCALE {
            return Err(de::Error::custom("a total has more places than any product"));
        }
        Ok(Self { mantissa: BigInt::from_signed_bytes_le(&bytes), scale })
    }
}
