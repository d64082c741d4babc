//! Decimals as other systems store them: floats, and digits in two's complement.

use num_bigint::BigInt;

use super::Decimal;

impl Decimal {
    /// The shortest decimal that reads back as `value`. It is `None` for one that isn't finite, or is too large.
    #[inline]
    pub fn from_f64(value: f64) -> Option<Self> {
        // No two numbers of 15 digits have the same double. So one that reads back is the shortest, with zeros at its end.
        for (scale, power) in [(2, 1e2), (4, 1e4), (8, 1e8)] {
            let digits = (value * power + 0.5f64.copysign(value)) as i64;
            if digits.unsigned_abs() < 1_000_000_000_000_000 && digits as f64 / power == value {
                return Some(Self::from_small(digits, scale));
            }
        }
        compact_str::format_compact!("{value:e}").parse().ok()
    }

    /// The number whose digits are `bytes`, the highest first, with `scale` places. It is `None` on overflow.
    #[inline]
    pub fn from_be_bytes(bytes: &[u8], scale: u32) -> Option<Self> {
        match bytes.len() {
            0..=16 => {
                let sign = -i128::from(bytes.first().is_some_and(|first| *first > 127));
                Self::new(bytes.iter().fold(sign, |digits, byte| digits << 8 | i128::from(*byte)), scale)
            }
            17..=256 => format!("{}e-{scale}", BigInt::from_signed_bytes_be(bytes)).parse().ok(),
            _ => None,
        }
    }

    /// Its digits with `scale` places, the highest first, in `width` bytes or else the fewest. It is `None` if it has more
    /// places, or needs more bytes.
    pub fn to_be_bytes(self, scale: u32, width: Option<usize>) -> Option<Vec<u8>> {
        let digits = BigInt::from(self.mantissa()) * BigInt::from(10).pow(scale.checked_sub(self.scale())?);
        let bytes = digits.to_signed_bytes_be();
        let mut padded =
            vec![if self.is_negative() { 0xff } else { 0 }; width.map_or(Some(0), |it| it.checked_sub(bytes.len()))?];
        padded.extend(bytes);
        Some(padded)
    }

    /// How many digits come before the decimal point.
    pub fn whole_digits(self) -> u32 {
        self.mantissa().unsigned_abs().checked_ilog10().map_or(0, |log| (log + 1).saturating_sub(self.scale()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_double_is_its_shortest_decimal() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let digits = random.i64(..) >> random.u32(0..63);
            let float: f64 = format!("{digits}e-{}", random.u32(0..20)).parse().unwrap();
            assert_eq!(Decimal::from_f64(float), format!("{float:e}").parse().ok(), "{float:e}");
        }
        assert_eq!([f64::NAN, f64::INFINITY, 1e300].map(Decimal::from_f64), [None; 3]);
    }

    #[test]
    fn digits_come_back_from_their_bytes() {
        for text in ["0", "-1.28", "1.28", "-99999999999999999999999999999999999999", "0.000001"] {
            let number: Decimal = text.parse().unwrap();
            for width in [None, Some(32)] {
                assert_eq!(Decimal::from_be_bytes(&number.to_be_bytes(30, width).unwrap(), 30), Some(number));
            }
        }
        let number: Decimal = "1.28".parse().unwrap();
        assert_eq!((number.to_be_bytes(1, None), number.to_be_bytes(2, Some(1))), (None, None));
    }
}
