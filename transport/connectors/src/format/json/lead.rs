//! What stands before a value on a line, such as `,"price":`.

use crate::format::vectors::{ByteBlock, ByteClassifier, Class, WIDTH, bytes_at};

/// The slot of a key that nobody wants.
pub(super) const UNWANTED: usize = usize::MAX;
/// Ten leads share a place in a table of this many once in 20 files.
pub(super) const HASHES: usize = 1 << 10;
pub(super) const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
/// How many of a lead's bytes can count for its hash.
const HASHED_BYTES: usize = 16;

/// What stood between the previous value, or the start of the line, and a value.
#[derive(Clone, Copy)]
pub(super) struct Prefix<'a> {
    pub bytes: &'a [u8],
    /// The start of `bytes`, and a bit for each of those that counts.
    prefix: ByteBlock,
    mask: u32,
    /// The cell that its value goes to.
    pub slot: usize,
    pub starts_line: bool,
}

impl<'a> Prefix<'a> {
    pub fn new(bytes: &'a [u8], slot: usize, starts_line: bool) -> Self {
        let (length, mut prefix) = (bytes.len().min(WIDTH), [0; WIDTH]);
        prefix[..length].copy_from_slice(&bytes[..length]);
        Self { bytes, prefix, mask: ((1_u64 << length) - 1) as u32, slot, starts_line }
    }

    #[inline(always)]
    pub fn starts(&self, window: &ByteBlock, mark: impl ByteClassifier) -> bool {
        !mark(window, Class::SameAs(&self.prefix)) & self.mask == 0
    }

    #[inline(always)]
    pub fn is_at(&self, bytes: &[u8], at: usize, mark: impl ByteClassifier) -> bool {
        bytes_at(bytes, at).is_some_and(|window| self.starts(window, mark))
            && (self.bytes.len() <= WIDTH || bytes[at..].starts_with(self.bytes))
    }

    #[inline(always)]
    pub fn hash(&self, multiplier: u64, mark: impl ByteClassifier) -> usize {
        hash(&self.prefix, multiplier, mark)
    }
}

/// A hash, below [`HASHES`], of the lead that starts `window`: of its bytes before the first colon.
#[inline(always)]
pub(super) fn hash(window: &ByteBlock, multiplier: u64, mark: impl ByteClassifier) -> usize {
    const KEPT: [u128; HASHED_BYTES + 1] = {
        let (mut masks, mut length) = ([0; HASHED_BYTES + 1], 1);
        while length <= HASHED_BYTES {
            masks[length] = masks[length - 1] << 8 | 0xff;
            length += 1;
        }
        masks
    };

    let length = (mark(window, Class::Either(b':', b':')) | 1 << HASHED_BYTES).trailing_zeros() as usize;
    let kept = u128::from_le_bytes(window.as_chunks().0[0]) & KEPT[length];
    ((kept as u64 ^ ((kept >> 64) as u64).rotate_left(29)).wrapping_mul(multiplier) >> (64 - HASHES.ilog2())) as usize
}
