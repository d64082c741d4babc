//! Looks at 32 bytes at once, and gives a bit for each, so that a scanner finds the end of a value in one step.
//!
//! Code that does so is compiled twice: for AVX2, and portably. The processor is asked which as the program runs.

pub(super) const WIDTH: usize = 32;

pub(super) type ByteBlock = [u8; WIDTH];

/// The `N` bytes at `at`, unless the text ends before them.
#[inline(always)]
pub(super) fn bytes_at<const N: usize>(text: &[u8], at: usize) -> Option<&[u8; N]> {
    text.get(at..)?.first_chunk()
}

/// Which bytes to mark.
#[derive(Clone, Copy, Debug)]
pub(super) enum Class<'a> {
    /// All but the digits.
    NotDigit,
    /// What ends the plain part of a JSON string: a quote, a backslash or a control character.
    EndsString,
    /// What ends a plain CSV cell: this separator, a line feed or a quote.
    EndsCell(u8),
    /// These two.
    Either(u8, u8),
    /// Those that are the same here.
    SameAs(&'a ByteBlock),
}

/// Marks the bytes of a class. The first byte has the lowest bit.
pub(super) trait ByteClassifier: Fn(&ByteBlock, Class<'_>) -> u32 + Copy {}

impl<F: Fn(&ByteBlock, Class<'_>) -> u32 + Copy> ByteClassifier for F {}

/// Code that marks bytes. It gains from AVX2 only where it is inlined into [`Scan::run`], and that into its caller.
pub(super) trait Scan {
    type Output;

    fn run(self, mark: impl ByteClassifier) -> Self::Output;
}

/// Runs `scan` the quickest way that this processor has.
#[inline(always)]
pub(super) fn run<S: Scan>(scan: S) -> S::Output {
    #[cfg(target_arch = "x86_64")]
    if avx2::is_usable() {
        #[expect(unsafe_code)]
        // SAFETY: the function is safe code that needs only what this processor has just been found to have.
        return unsafe { avx2::run(scan) };
    }
    run_portably(scan)
}

/// Written so that the compiler can use whatever vectors every processor of the target has.
#[inline(never)]
fn run_portably<S: Scan>(scan: S) -> S::Output {
    #[inline(always)]
    fn gather(holds: impl Fn(usize) -> bool) -> u32 {
        let flags: ByteBlock = std::array::from_fn(|at| holds(at).into());
        // The product's highest byte gathers the lowest bit of each of eight bytes.
        let gathered = |eight| (u64::from_le_bytes(eight).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
        u32::from_le_bytes(std::array::from_fn(|at| gathered(flags.as_chunks().0[at])))
    }

    scan.run(
        #[inline(always)]
        |bytes: &ByteBlock, class: Class<'_>| match class {
            Class::NotDigit => gather(|at| !bytes[at].is_ascii_digit()),
            Class::EndsString => gather(|at| (bytes[at] == b'"') | (bytes[at] == b'\\') | (bytes[at] < 0x20)),
            Class::EndsCell(end) => gather(|at| (bytes[at] == end) | (bytes[at] == b'\n') | (bytes[at] == b'"')),
            Class::Either(one, other) => gather(|at| (bytes[at] == one) | (bytes[at] == other)),
            Class::SameAs(other) => gather(|at| bytes[at] == other[at]),
        },
    )
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::{
        __m256i, _mm256_cmpeq_epi8, _mm256_max_epu8, _mm256_min_epu8, _mm256_movemask_epi8, _mm256_or_si256,
        _mm256_set1_epi8, _mm256_setr_epi64x, _mm256_sub_epi8,
    };

    use super::{ByteBlock, Class, Scan};

    #[inline(always)]
    pub(super) fn is_usable() -> bool {
        #[cfg(test)]
        if super::IS_PORTABLE.get() {
            return false;
        }
        is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi1") && is_x86_feature_detected!("bmi2")
    }

    #[target_feature(enable = "avx2,bmi1,bmi2")]
    pub(super) fn run<S: Scan>(scan: S) -> S::Output {
        scan.run(|bytes: &ByteBlock, class: Class<'_>| mark(bytes, class))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn mark(bytes: &ByteBlock, class: Class<'_>) -> u32 {
        let bytes = load(bytes);
        let all = |byte: u8| _mm256_set1_epi8(byte as i8);
        let is = |byte| _mm256_cmpeq_epi8(bytes, all(byte));
        let or_quote = |first, second| _mm256_or_si256(_mm256_or_si256(first, second), is(b'"'));
        _mm256_movemask_epi8(match class {
            Class::NotDigit => {
                let values = _mm256_sub_epi8(bytes, all(b'0'));
                _mm256_cmpeq_epi8(_mm256_max_epu8(values, all(10)), values)
            }
            Class::EndsString => or_quote(is(b'\\'), _mm256_cmpeq_epi8(_mm256_min_epu8(bytes, all(0x1f)), bytes)),
            Class::EndsCell(separator) => or_quote(is(separator), is(b'\n')),
            Class::Either(one, other) => _mm256_or_si256(is(one), is(other)),
            Class::SameAs(other) => _mm256_cmpeq_epi8(bytes, load(other)),
        }) as u32
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn load(bytes: &ByteBlock) -> __m256i {
        let part = |at: usize| i64::from_le_bytes(bytes.as_chunks().0[at]);
        _mm256_setr_epi64x(part(0), part(1), part(2), part(3))
    }
}

#[cfg(test)]
thread_local!(static IS_PORTABLE: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });

/// Runs a test with the portable code, and then with this processor's best.
#[cfg(test)]
pub(super) fn both_ways(mut test: impl FnMut()) {
    for is_portable in [true, false] {
        IS_PORTABLE.set(is_portable);
        test();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Once<'a>(&'a ByteBlock, Class<'a>);

    impl Scan for Once<'_> {
        type Output = u32;

        fn run(self, mark: impl ByteClassifier) -> u32 {
            mark(self.0, self.1)
        }
    }

    #[test]
    fn both_ways_mark_just_the_bytes_of_the_class() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..500 {
            let bytes: ByteBlock = std::array::from_fn(|_| random.u8(..));
            let other = bytes.map(|byte| if random.bool() { byte } else { random.u8(..) });
            let expected = |holds: &dyn Fn(usize) -> bool| (0..WIDTH).filter(|at| holds(*at)).map(|at| 1 << at).sum();
            let classes: [(_, u32); 5] = [
                (Class::NotDigit, expected(&|at| !b"0123456789".contains(&bytes[at]))),
                (Class::EndsString, expected(&|at| matches!(bytes[at], b'"' | b'\\' | 0..32))),
                (Class::EndsCell(b';'), expected(&|at| b";\n\"".contains(&bytes[at]))),
                (Class::Either(b',', b'}'), expected(&|at| b",}".contains(&bytes[at]))),
                (Class::SameAs(&other), expected(&|at| bytes[at] == other[at])),
            ];
            both_ways(|| classes.iter().for_each(|(class, marks)| assert_eq!(run(Once(&bytes, *class)), *marks)));
        }
    }
}
