//! AMQP's decimals, which are IEEE 754's with a binary coefficient.

/// One of the three widths.
pub(super) struct Width {
    bits: u32,
    exponent_bits: u32,
    bias: i32,
    digits: u32,
}

pub(super) const DECIMAL_32: Width = Width { bits: 32, exponent_bits: 8, bias: 101, digits: 7 };
pub(super) const DECIMAL_64: Width = Width { bits: 64, exponent_bits: 10, bias: 398, digits: 16 };
pub(super) const DECIMAL_128: Width = Width { bits: 128, exponent_bits: 14, bias: 6176, digits: 34 };

impl Width {
    /// The number in these big-endian bytes, such as `-1250e-2`. Infinity and NaN are spelt as a float's are.
    pub fn spell(&self, bytes: &[u8]) -> String {
        let word = bytes.iter().fold(0, |word, byte| word << 8 | u128::from(*byte));
        let field = |start: u32, count: u32| word >> start & ((1 << count) - 1);
        let sign = if field(self.bits - 1, 1) == 1 { "-" } else { "" };
        let low_bits = self.bits - 1 - self.exponent_bits;
        let (exponent, coefficient) = match field(self.bits - 6, 5) {
            0b11111 => return "NaN".to_owned(),
            0b11110 => return format!("{sign}inf"),
            // The exponent comes two bits later, and the coefficient starts with 100.
            0b11000.. => (field(low_bits - 2, self.exponent_bits), 1 << low_bits | field(0, low_bits - 2)),
            _ => (field(low_bits, self.exponent_bits), field(0, low_bits)),
        };
        // The standard reads a coefficient with too many digits as zero.
        let coefficient = if coefficient < 10_u128.pow(self.digits) { coefficient } else { 0 };
        format!("{sign}{coefficient}e{}", exponent as i32 - self.bias)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_width_and_form_is_read() {
        let words = [0x3280_0001_u32, 0xB180_04E2, 0x77F8_967F, 0x6CBF_FFFF, 0xF800_0000, 0x7C00_0000];
        let spelt = words.map(|word| DECIMAL_32.spell(&word.to_be_bytes()));
        assert_eq!(spelt, ["1e0", "-1250e-2", "9999999e90", "0e0", "-inf", "NaN"]);
        let spelt =
            [0x31C0_0000_0000_0001_u64, 0x77FB_86F2_6FC0_FFFF].map(|word| DECIMAL_64.spell(&word.to_be_bytes()));
        assert_eq!(spelt, ["1e0", "9999999999999999e369"]);
        let largest = 0x5FFF_ED09_BEAD_87C0_378D_8E63_FFFF_FFFF_u128.to_be_bytes();
        assert_eq!(DECIMAL_128.spell(&largest), "9".repeat(34) + "e6111");
    }
}
