//! One bit for each byte of a text, which says whether it is of some class. With these a scanner finds the end of a
//! value in one step, whatever its length.
//!
//! They are made 32 bytes at a time where the processor has AVX2, which is asked as the program runs, and otherwise by
//! portable code.

const BLOCK_BYTES: usize = 64;
/// A [`Marks::window`] is right for at least this many bytes.
pub(super) const WINDOW_BYTES: usize = 56;

/// Which bytes to mark.
#[derive(Clone, Copy, Debug)]
pub(super) enum Class {
    /// All but the digits.
    NotDigit,
    /// What ends the plain part of a JSON string: a quote, a backslash or a control character.
    EndsString,
    /// What ends a plain CSV cell: this separator, a line feed or a quote.
    EndsCell(u8),
}

impl Class {
    #[inline(always)]
    fn holds(self, byte: u8) -> bool {
        match self {
            Self::NotDigit => !byte.is_ascii_digit(),
            Self::EndsString => (byte == b'"') | (byte == b'\\') | (byte < 0x20),
            Self::EndsCell(separator) => (byte == separator) | (byte == b'\n') | (byte == b'"'),
        }
    }
}

/// The bits of one text. Everything past its end is marked, as line feeds would be.
pub(super) struct Marks(Vec<u8>);

impl Marks {
    pub fn of(text: &[u8], class: Class) -> Self {
        let (blocks, rest) = text.as_chunks();
        let mut words = Vec::with_capacity(blocks.len() + 2);
        if !mark_by_vectors(blocks, class, &mut words) {
            mark_portably(blocks, class, &mut words);
        }
        let last = std::array::from_fn(|at| rest.get(at).copied().unwrap_or(b'\n'));
        mark_portably(&[last, [b'\n'; BLOCK_BYTES]], class, &mut words);
        Self(words.into_flattened())
    }

    /// The bits from `at` on, the first being the lowest.
    #[inline(always)]
    pub fn window(&self, at: usize) -> u64 {
        match self.0.get(at / 8..at / 8 + 8) {
            Some(bytes) => u64::from_le_bytes(bytes.try_into().expect("eight bytes")) >> (at % 8),
            None => {
                std::hint::cold_path();
                u64::MAX
            }
        }
    }

    /// The first place from `at` on that is marked.
    #[inline(always)]
    pub fn next(&self, mut at: usize) -> usize {
        let mut bits = self.window(at);
        while bits == 0 {
            std::hint::cold_path();
            at += WINDOW_BYTES;
            bits = self.window(at);
        }
        at + bits.trailing_zeros() as usize
    }
}

/// Written so that the compiler can use whatever vectors every processor of the target has.
fn mark_portably(blocks: &[[u8; BLOCK_BYTES]], class: Class, words: &mut Vec<[u8; 8]>) {
    #[inline(always)]
    fn mark(blocks: &[[u8; BLOCK_BYTES]], words: &mut Vec<[u8; 8]>, holds: impl Fn(u8) -> bool) {
        words.extend(blocks.iter().map(|block| {
            let flags: [u8; BLOCK_BYTES] = std::array::from_fn(|at| holds(block[at]).into());
            // The product's highest byte gathers the lowest bit of each of eight bytes.
            let gathered = |eight| (u64::from_le_bytes(eight).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
            std::array::from_fn(|at| gathered(flags.as_chunks().0[at]))
        }));
    }

    match class {
        Class::NotDigit => mark(blocks, words, |byte| Class::NotDigit.holds(byte)),
        Class::EndsString => mark(blocks, words, |byte| Class::EndsString.holds(byte)),
        Class::EndsCell(separator) => mark(blocks, words, |byte| Class::EndsCell(separator).holds(byte)),
    }
}

/// Says whether this processor could.
#[cfg(target_arch = "x86_64")]
#[expect(unsafe_code)]
fn mark_by_vectors(blocks: &[[u8; BLOCK_BYTES]], class: Class, words: &mut Vec<[u8; 8]>) -> bool {
    let has_avx2 = is_x86_feature_detected!("avx2");
    if has_avx2 {
        // SAFETY: the function is safe code that needs only AVX2, which this processor has just been found to have.
        unsafe { avx2::mark(blocks, class, words) };
    }
    has_avx2
}

#[cfg(not(target_arch = "x86_64"))]
fn mark_by_vectors(_: &[[u8; BLOCK_BYTES]], _: Class, _: &mut Vec<[u8; 8]>) -> bool {
    false
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::{
        __m256i, _mm256_cmpeq_epi8, _mm256_max_epu8, _mm256_min_epu8, _mm256_movemask_epi8, _mm256_or_si256,
        _mm256_set1_epi8, _mm256_setr_epi64x, _mm256_sub_epi8,
    };

    use super::{BLOCK_BYTES, Class};

    #[target_feature(enable = "avx2")]
    pub(super) fn mark(blocks: &[[u8; BLOCK_BYTES]], class: Class, words: &mut Vec<[u8; 8]>) {
        let all = |byte: u8| _mm256_set1_epi8(byte as i8);
        let is = |bytes, byte| _mm256_cmpeq_epi8(bytes, all(byte));
        let or_quote = |bytes, first, second| _mm256_or_si256(_mm256_or_si256(first, second), is(bytes, b'"'));
        // Pushing each word would make the loop several times as slow.
        let start = words.len();
        words.resize(start + blocks.len(), [0; 8]);
        let words = &mut words[start..];
        match class {
            Class::NotDigit => each(blocks, words, |bytes| {
                let values = _mm256_sub_epi8(bytes, all(b'0'));
                _mm256_cmpeq_epi8(_mm256_max_epu8(values, all(10)), values)
            }),
            Class::EndsString => each(blocks, words, |bytes| {
                or_quote(bytes, is(bytes, b'\\'), _mm256_cmpeq_epi8(_mm256_min_epu8(bytes, all(0x1f)), bytes))
            }),
            Class::EndsCell(separator) => {
                each(blocks, words, |bytes| or_quote(bytes, is(bytes, separator), is(bytes, b'\n')))
            }
        }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn each(blocks: &[[u8; BLOCK_BYTES]], words: &mut [[u8; 8]], test: impl Fn(__m256i) -> __m256i) {
        for (block, word) in blocks.iter().zip(words) {
            let part = |at: usize| i64::from_le_bytes(block.as_chunks().0[at]);
            let half = |at| {
                let bytes = _mm256_setr_epi64x(part(at), part(at + 1), part(at + 2), part(at + 3));
                u64::from(_mm256_movemask_epi8(test(bytes)) as u32)
            };
            *word = (half(0) | half(4) << 32).to_le_bytes();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_mark_just_the_bytes_of_the_class() {
        let mut random = fastrand::Rng::with_seed(6);
        for length in (0..200).chain([20_000]) {
            // Long runs of a digit and of a letter leave whole windows empty.
            let filler = [None, Some(b'7'), Some(b'x')][length % 3];
            let text: Vec<u8> =
                (0..length).map(|_| filler.filter(|_| random.u8(..90) > 0).unwrap_or(random.u8(..))).collect();
            for class in [Class::NotDigit, Class::EndsString, Class::EndsCell(b';')] {
                let (marks, mut portable) = (Marks::of(&text, class), Vec::new());
                mark_portably(text.as_chunks().0, class, &mut portable);
                assert!(marks.0.starts_with(portable.as_flattened()));
                for at in 0..length + 200 {
                    let expected = (at..).find(|at| text.get(*at).is_none_or(|byte| class.holds(*byte)));
                    assert_eq!(Some(marks.next(at)), expected, "{class:?} from {at} of {length}");
                }
            }
        }
    }
}
