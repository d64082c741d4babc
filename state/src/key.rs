use std::fmt;
use std::hash::{Hash, Hasher};

use compact_str::{CompactString, ToCompactString};
use serde::{Deserialize, Serialize};

/// Stands between the parts of a key. It sorts below every character, so keys sort part by part.
const SEPARATOR: char = '\0';
/// Comes before `1` to stand for [`SEPARATOR`] inside a part, and before `2` to stand for itself.
const ESCAPE: char = '\u{1}';

/// What events are grouped by. Keys are compared as text, so `7` and `"7"` are one key.
#[derive(Clone, Default, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Key(CompactString);

impl Key {
    /// The least key that is above this one.
    pub fn successor(&self) -> Self {
        Self::new(&format!("{self}\0"))
    }

    /// A key with this text.
    #[inline]
    pub fn new(text: &str) -> Self {
        Self(CompactString::new(text))
    }

    /// A key made of several fields. [`Key::parts`] gives them back.
    pub fn from_parts<S: AsRef<str>>(parts: impl IntoIterator<Item = S>) -> Self {
        let mut text = CompactString::default();
        for (index, part) in parts.into_iter().enumerate() {
            if index > 0 {
                text.push(SEPARATOR);
            }
            let part = part.as_ref();
            if part.bytes().all(|byte| byte > ESCAPE as u8) {
                text.push_str(part);
            } else {
                text.push_str(&part.replace(ESCAPE, "\u{1}2").replace(SEPARATOR, "\u{1}1"));
            }
        }
        Self(text)
    }

    /// The fields of a key that was made from a tuple or by [`Key::from_parts`].
    pub fn parts(&self) -> impl Iterator<Item = String> {
        self.0.split(SEPARATOR).map(|part| part.replace("\u{1}1", "\0").replace("\u{1}2", "\u{1}"))
    }

    /// The key's text.
    #[inline]
    pub fn as_str(&self) -> &str {
        &self.0
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Which of `groups` key groups holds this key. The hash is part of the stored format.
    #[inline]
    pub fn group(&self, groups: u32) -> u32 {
        let hash = xxhash_rust::xxh3::xxh3_64(self.0.as_bytes()) >> 32;
        ((hash * u64::from(groups)) >> 32) as u32
    }
}

/// Most keys are short, and a call to compare them would cost more than the comparison.
impl PartialEq for Key {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        #[inline(always)]
        fn ends<const N: usize>(bytes: &[u8]) -> Option<(&[u8; N], &[u8; N])> {
            bytes.first_chunk().zip(bytes.last_chunk())
        }

        let (left, right) = (self.0.as_bytes(), other.0.as_bytes());
        match left.len() {
            length if length != right.len() => false,
            4..=8 => ends::<4>(left) == ends::<4>(right),
            9..=16 => ends::<8>(left) == ends::<8>(right),
            _ => left == right,
        }
    }
}

impl Hash for Key {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_str().hash(state);
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl From<&str> for Key {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

/// Quicker than [`Key::new`], since short text is copied whole.
impl From<&CompactString> for Key {
    #[inline]
    fn from(text: &CompactString) -> Self {
        Self(text.clone())
    }
}

impl PartialEq<&str> for Key {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

/// A value that can serve as a key: text, an integer, a boolean, or a tuple of those.
pub trait AsKey {
    /// The value as a key.
    fn as_key(&self) -> Key;
}

impl AsKey for Key {
    #[inline]
    fn as_key(&self) -> Key {
        self.clone()
    }
}

impl AsKey for str {
    #[inline]
    fn as_key(&self) -> Key {
        Key::new(self)
    }
}

impl AsKey for String {
    #[inline]
    fn as_key(&self) -> Key {
        Key::new(self)
    }
}

impl AsKey for () {
    fn as_key(&self) -> Key {
        Key::default()
    }
}

impl<K: AsKey + ?Sized> AsKey for &K {
    #[inline]
    fn as_key(&self) -> Key {
        K::as_key(self)
    }
}

macro_rules! displayed_keys {
    ($($kind:ty)*) => {$(
        impl AsKey for $kind {
            #[inline]
            fn as_key(&self) -> Key {
                Key(self.to_compact_string())
            }
        }
    )*};
}
displayed_keys!(bool char u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);

macro_rules! tuple_keys {
    ($(($($kind:ident $index:tt),*))*) => {$(
        impl<$($kind: AsKey),*> AsKey for ($($kind,)*) {
            fn as_key(&self) -> Key {
                Key::from_parts([$(self.$index.as_key().0),*])
            }
        }
    )*};
}
tuple_keys!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_come_back_whatever_they_hold() {
        let parts = ["a\0b", "", "\u{1}1", "\u{1}\0"];
        assert_eq!(Key::from_parts(parts).parts().collect::<Vec<_>>(), parts);
    }

    #[test]
    fn keys_that_differ_anywhere_are_not_equal() {
        for length in 0..30 {
            let key =
                |changed| Key::new(&(0..length).map(|at| if at == changed { 'b' } else { 'a' }).collect::<String>());
            assert!((0..=length).all(|changed| (key(changed) == key(length)) == (changed == length)));
            assert_ne!(key(length), Key::new(&"a".repeat(length + 1)));
        }
    }

    #[test]
    fn keys_sort_part_by_part() {
        assert!(("a", "z").as_key() < ("ab", "a").as_key());
        assert_eq!(7.as_key(), "7".as_key());
    }

    #[test]
    fn the_hash_is_part_of_the_stored_format() {
        // The published XXH3 hash of no bytes is 0x2D06800538D394C2.
        assert_eq!(Key::new("").group(1 << 16), 0x2D06);
    }
}
