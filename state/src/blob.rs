//! Bytes as a value, and their text, which is DuckDB's for a `BLOB`.

use std::fmt::{self, Write};
use std::ops::Deref;

use serde::{Deserialize, Serialize};

/// Any bytes. As text they are printable ASCII, with `\xE9` for any other byte, a quote or a backslash.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Blob(Box<[u8]>);

impl Blob {
    /// The bytes that `text` spells, unless it isn't ASCII or has a backslash that starts no `\xHH`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut pieces = text.is_ascii().then(|| text.split('\\'))?;
        let mut bytes = Vec::from(pieces.next()?);
        for piece in pieces {
            let (digits, plain) = piece.strip_prefix('x')?.split_at_checked(2)?;
            bytes.extend(hex::decode(digits).ok()?);
            bytes.extend(plain.bytes());
        }
        Some(bytes.into())
    }
}

impl fmt::Display for Blob {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().try_for_each(|&byte| match byte {
            b' '..=b'~' if !matches!(byte, b'\\' | b'\'' | b'"') => formatter.write_char(byte.into()),
            _ => write!(formatter, "\\x{byte:02X}"),
        })
    }
}

impl Deref for Blob {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl From<Vec<u8>> for Blob {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_comes_back_from_its_text_and_no_other_text_is_read() {
        let all = Blob::from(Vec::from_iter(0..=u8::MAX));
        assert_eq!(Blob::parse(&all.to_string()), Some(all));
        assert_eq!(Blob::from(b"\xAAb'\"\\ ~\x7F".to_vec()).to_string(), r"\xAAb\x27\x22\x5C ~\x7F");
        assert_eq!(["é", r"\q", r"a\", r"\xA", r"\x+1", r"\xG0"].map(Blob::parse), [const { None }; 6]);
    }
}
