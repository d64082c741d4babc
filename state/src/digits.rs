//! Decimal digits, eight at a time. The first digit is a word's lowest byte.

const ONES: u64 = 0x0101_0101_0101_0101;

/// Each byte of text as the value of a digit, which is above 9 if it is no digit.
#[inline(always)]
pub fn values(text: u64) -> u64 {
    text ^ (ONES * b'0' as u64)
}

/// Sets the high bit of each value that is above 9. After a byte that isn't ASCII, the next may be set wrongly.
#[inline(always)]
pub fn others(values: u64) -> u64 {
    (values.wrapping_add(ONES * (0x80 - 10)) | values) & (ONES * 0x80)
}

/// The number that eight values make.
#[inline(always)]
pub fn eight(values: u64) -> u64 {
    let pairs = (values.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    fours.wrapping_mul(10_000 << 32 | 1) >> 32
}

/// The value of 1 to 19 digits.
#[inline(always)]
pub fn whole_number(digits: &[u8]) -> Option<u64> {
    const POWERS: [u64; 9] = [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];

    let (Some(first), Some(last), 9..=16) = (digits.first_chunk(), digits.last_chunk(), digits.len()) else {
        let is_number = (1..=19).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit);
        return is_number.then(|| digits.iter().fold(0, |number, digit| number * 10 + u64::from(digit - b'0')));
    };
    let rest = digits.len() - 8;
    let (first, last) = (values(u64::from_le_bytes(*first)), values(u64::from_le_bytes(*last)));
    if others(first) | others(last) != 0 {
        return None;
    }
    Some(eight(first) * POWERS[rest] + eight(last & u64::MAX << (64 - 8 * rest)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn whole_numbers_agree_with_the_standard_library() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..20_000 {
            let character =
                |random: &mut fastrand::Rng| if random.u8(..30) == 0 { random.char(','..) } else { random.digit(10) };
            let text: String = (0..random.usize(..22)).map(|_| character(&mut random)).collect();
            assert_eq!(super::whole_number(text.as_bytes()), text.parse().ok().filter(|_| text.len() < 20), "{text}");
        }
    }
}
