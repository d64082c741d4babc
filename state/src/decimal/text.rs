//! Decimals from text, and to text.

use std::fmt;
use std::str::FromStr;

use ethnum::U256;

use super::{Decimal, MAX_DIGITS, MAX_SCALE, Unrounded};
use crate::digits;

/// Why text is not a [`Decimal`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecimalError {
    /// It doesn't spell a finite number.
    #[error("not a number")]
    Invalid,
    /// Its whole part has more digits than a [`Decimal`] holds.
    #[error("overflow: a number has at most 38 digits before its point")]
    Overflow,
}

/// This many digits always fit in an `i64`.
const SMALL_DIGITS: usize = 18;

impl Decimal {
    /// Reads a number such as `-12.5`, `.5` or `1.2e-7`, with no spaces around it.
    #[inline(always)]
    pub fn parse_bytes(bytes: &[u8]) -> Result<Self, DecimalError> {
        match Self::parse_usual(bytes) {
            Some(number) => Ok(number),
            None => parse_signed(bytes),
        }
    }

    /// The usual case: a few digits, perhaps with a point. Anything else is `None`.
    #[doc(hidden)]
    #[inline(always)]
    pub fn parse_usual(bytes: &[u8]) -> Option<Self> {
        let (mantissa, scale) = if bytes.len() <= 8 { parse_word(bytes)? } else { parse_short(bytes)? };
        Some(Self::from_parts(mantissa.into(), scale))
    }

    /// Calls `read` with the plain text, which is made on the stack.
    #[inline]
    pub(super) fn with_text<R>(self, read: impl FnOnce(&str) -> R) -> R {
        if let Some(whole) = self.small().filter(|_| self.scale == 0) {
            return read(itoa::Buffer::new().format(whole));
        }
        // Room for a sign, a zero, the point and every decimal place.
        let mut buffer = [b'0'; MAX_SCALE as usize + 3];
        let end = buffer.len();
        let mut start = end;
        let mut large = self.mantissa().unsigned_abs();
        while large > u128::from(u64::MAX) {
            start -= 1;
            buffer[start] += (large % 10) as u8;
            large /= 10;
        }
        let mut small = large as u64;
        while small > 0 {
            start -= 1;
            buffer[start] += (small % 10) as u8;
            small /= 10;
        }
        let fraction = end - self.scale;
        start = start.min(fraction - 1);
        if fraction < end {
            buffer.copy_within(start..fraction, start - 1);
            buffer[fraction - 1] = b'.';
            start -= 1;
        }
        if self.is_negative() {
            start -= 1;
            buffer[start] = b'-';
        }
        read(str::from_utf8(&buffer[start..]).expect("digits are ASCII"))
    }
}

#[inline]
fn split_sign(bytes: &[u8]) -> (bool, &[u8]) {
    match bytes {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, bytes),
    }
}

#[inline(never)]
fn parse_signed(bytes: &[u8]) -> Result<Decimal, DecimalError> {
    let (is_negative, unsigned) = split_sign(bytes);
    let number = Decimal::parse_usual(unsigned).map_or_else(|| parse_any(unsigned), Ok)?;
    Ok(if is_negative { -number } else { number })
}

/// The mantissa and the scale of up to eight bytes, with no loop whose end the processor must guess.
#[inline(always)]
fn parse_word(bytes: &[u8]) -> Option<(u64, u8)> {
    let length = bytes.len();
    let text = match (bytes.first_chunk(), bytes.last_chunk()) {
        (Some(first), Some(last)) => {
            u64::from(u32::from_le_bytes(*first)) | u64::from(u32::from_le_bytes(*last)) << (8 * (length - 4))
        }
        _ if length == 0 => return None,
        _ => [0, length / 2, length - 1].into_iter().fold(0, |text, at| text | u64::from(bytes[at]) << (8 * at)),
    };
    // The last digit goes to the highest byte, and zeros come before the first.
    let values = digits::values(text) << (64 - 8 * length);
    let others = digits::others(values);
    if others == 0 {
        return Some((digits::eight(values), 0));
    }
    let point = others.trailing_zeros() - 7;
    if !others.is_power_of_two() || (values >> point) as u8 != b'.' ^ b'0' || length == 1 {
        return None;
    }
    let values = values & (u64::MAX << 8) << point | (values & ((1 << point) - 1)) << 8;
    let places = 7 - point / 8;
    let zeros = (values.swap_bytes().trailing_zeros() / 8).min(places);
    Some((digits::eight(values << (8 * zeros)), (places - zeros) as u8))
}

/// The same for a longer number that fits the machine's own arithmetic.
#[inline]
fn parse_short(bytes: &[u8]) -> Option<(u64, u8)> {
    if bytes.len() > SMALL_DIGITS {
        return None;
    }
    let mut mantissa = 0;
    let mut rest = bytes;
    while let [digit @ b'0'..=b'9', tail @ ..] = rest {
        mantissa = mantissa * 10 + u64::from(digit - b'0');
        rest = tail;
    }
    let mut fraction = match rest {
        [] => return Some((mantissa, 0)),
        [b'.', fraction @ ..] => fraction,
        _ => return None,
    };
    while let [head @ .., b'0'] = fraction {
        fraction = head;
    }
    for byte in fraction {
        let digit = byte.wrapping_sub(b'0');
        if digit > 9 {
            return None;
        }
        mantissa = mantissa * 10 + u64::from(digit);
    }
    Some((mantissa, fraction.len() as u8))
}

#[inline(never)]
fn parse_any(bytes: &[u8]) -> Result<Decimal, DecimalError> {
    let (number, exponent) = match bytes.iter().position(|byte| matches!(byte, b'e' | b'E')) {
        Some(mark) => (&bytes[..mark], parse_exponent(&bytes[mark + 1..])?),
        None => (bytes, 0),
    };
    let (whole, fraction) = match number.iter().position(|byte| *byte == b'.') {
        Some(point) => (&number[..point], &number[point + 1..]),
        None => (number, &[][..]),
    };
    let digits = || whole.iter().chain(fraction);
    let length = whole.len() + fraction.len();
    if length == 0 || !digits().all(u8::is_ascii_digit) {
        return Err(DecimalError::Invalid);
    }
    let leading_zeros = digits().take_while(|digit| **digit == b'0').count();
    if leading_zeros == length {
        return Ok(Decimal::ZERO);
    }
    let trailing_zeros = digits().rev().take_while(|digit| **digit == b'0').count();
    let significant = length - leading_zeros - trailing_zeros;
    let scale = fraction.len() as i64 - trailing_zeros as i64 - exponent;
    let mut rest = digits().skip(leading_zeros).take(significant).map(|digit| digit - b'0');
    let mantissa = rest.by_ref().take(MAX_DIGITS as usize).fold(0, |mantissa, digit| mantissa * 10 + i128::from(digit));
    let number = match (rest.next(), u32::try_from(scale)) {
        (None, Ok(scale)) => Decimal::new(mantissa, scale),
        (next, _) => {
            let surplus = significant.saturating_sub(MAX_DIGITS as usize) as i64;
            let digits = U256::new(mantissa.unsigned_abs()) * 10 + u128::from(next.unwrap_or(0));
            Unrounded { is_negative: false, digits, scale: scale - surplus + 1, is_exact: surplus <= 1 }.to_decimal()
        }
    };
    number.ok_or(DecimalError::Overflow)
}

fn parse_exponent(bytes: &[u8]) -> Result<i64, DecimalError> {
    let (is_negative, digits) = split_sign(bytes);
    if digits.is_empty() || !digits.iter().all(u8::is_ascii_digit) {
        return Err(DecimalError::Invalid);
    }
    // The cap is far beyond any number's range, and keeps the arithmetic on the scale from overflowing.
    let size = digits.iter().fold(0_i64, |size, digit| (size * 10 + i64::from(digit - b'0')).min(1 << 48));
    Ok(if is_negative { -size } else { size })
}

impl FromStr for Decimal {
    type Err = DecimalError;

    #[inline]
    fn from_str(text: &str) -> Result<Self, DecimalError> {
        Self::parse_bytes(text.as_bytes())
    }
}

/// Plain text, with no exponent and no trailing zeros. A precision, as in `{:.2}`, rounds or pads to that many places.
impl fmt::Display for Decimal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(places) = formatter.precision() else {
            return self.abs().with_text(|digits| formatter.pad_integral(!self.is_negative(), "", digits));
        };
        let rounded = self.round(u32::try_from(places).unwrap_or(u32::MAX));
        let point = if rounded.scale == 0 && places > 0 { "." } else { "" };
        let zeros = "0".repeat(places - rounded.scale);
        formatter.pad_integral(!rounded.is_negative(), "", &format!("{}{point}{zeros}", rounded.abs()))
    }
}

impl fmt::Debug for Decimal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_readings_agree_with_the_general_one() {
        let mut random = fastrand::Rng::with_seed(4);
        let mut numbers = 0;
        for _ in 0..200_000 {
            let byte = |random: &mut fastrand::Rng| match random.u8(..40) {
                0 => random.u8(..),
                1..4 => b'.',
                4..16 => b'0',
                _ => random.u8(b'0'..=b'9'),
            };
            let bytes: Vec<u8> = (0..random.usize(..20)).map(|_| byte(&mut random)).collect();
            let is_usual =
                bytes.len() <= SMALL_DIGITS && bytes.iter().all(|byte| *byte == b'.' || byte.is_ascii_digit());
            let expected = parse_any(&bytes).ok().filter(|_| is_usual);
            assert_eq!(Decimal::parse_usual(&bytes), expected, "{bytes:?}");
            numbers += usize::from(expected.is_some());
        }
        assert!(numbers > 100_000);
    }
}
