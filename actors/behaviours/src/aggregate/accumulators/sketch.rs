//! A count of distinct values in fixed memory: HyperLogLog.
//!
//! Libraries' sketches keep a running estimate, or pass through sparser forms, so their answer depends on the order of the
//! values and on where they were cut. This one's depends on its registers alone.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The standard error is 1.04 over the root of the number of registers, which is 1.6%.
const INDEX_BITS: u32 = 12;
const REGISTERS: f64 = (1 << INDEX_BITS) as f64;

/// For each register that isn't 0, the most leading zeros that a hash has had, plus one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct DistinctSketch(BTreeMap<u16, u8>);

impl DistinctSketch {
    pub fn add(&mut self, text: &str) {
        let hash = xxhash_rust::xxh3::xxh3_64(text.as_bytes());
        self.raise((hash >> (64 - INDEX_BITS)) as u16, (hash << INDEX_BITS).leading_zeros() as u8 + 1);
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(index, zeros)| self.raise(*index, *zeros));
    }

    fn raise(&mut self, index: u16, zeros: u8) {
        let register = self.0.entry(index).or_default();
        *register = zeros.max(*register);
    }

    /// Ertl's estimator, which needs no tables and no logarithm, and so is the same on every machine.
    pub fn estimate(&self) -> u64 {
        let filled: f64 = self.0.values().map(|zeros| 1.0 / (1_u128 << zeros) as f64).sum();
        let mut power = 1.0 - self.0.len() as f64 / REGISTERS;
        let (mut empty, mut weight) = (power, 1.0);
        while power > 0.0 && power < 1.0 {
            power *= power;
            (empty, weight) = (empty + power * weight, weight * 2.0);
        }
        (REGISTERS * REGISTERS / (2.0 * std::f64::consts::LN_2) / (REGISTERS * empty + filled)).round() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_is_near_at_every_size_however_the_values_were_cut() {
        for count in [1, 7, 100, 3_000, 12_000, 200_000_u64] {
            let [mut whole, mut odd, mut even] = [(); 3].map(|()| DistinctSketch::default());
            for value in 0..count {
                whole.add(&value.to_string());
                if value % 2 == 1 { &mut odd } else { &mut even }.add(&value.to_string());
            }
            odd.merge(&even);
            assert_eq!(whole.estimate(), odd.estimate());
            assert!(whole.estimate().abs_diff(count) <= count / 20, "{} for {count}", whole.estimate());
        }
    }
}
