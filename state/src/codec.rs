//! The one binary encoding of everything that is stored or sent.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::StoreError;

/// A value that can be stored and sent between nodes: any owned serde type.
///
/// The encoding is postcard, which doesn't describe itself. So `#[serde(flatten)]`, `#[serde(untagged)]`,
/// `skip_serializing_if` and `serde_json::Value` don't work in state, or in events that reach a stage with state.
/// Nor may anything depend on what the encoding loses, such as a field with `#[serde(skip)]`.
pub trait Data: Serialize + DeserializeOwned + Send + 'static {}

impl<T: Serialize + DeserializeOwned + Send + 'static> Data for T {}

/// A value could not be turned into bytes, or back.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "`{kind}` can't be stored or read back ({cause}); its serde form must be fixed, with no flatten, untagged or skipped fields"
)]
pub struct CodecError {
    kind: &'static str,
    cause: postcard::Error,
}

impl CodecError {
    #[cold]
    fn of<T: ?Sized>(cause: postcard::Error) -> Self {
        Self { kind: std::any::type_name::<T>(), cause }
    }
}

struct Appender<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Appender<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline(always)]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        // Most are a number's few bytes, for which a call to copy them costs more than the copy.
        match *bytes {
            [a] => self.0.push(a),
            [a, b] => self.0.extend_from_slice(&[a, b]),
            [a, b, c] => self.0.extend_from_slice(&[a, b, c]),
            [a, b, c, d] => self.0.extend_from_slice(&[a, b, c, d]),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Adds the encoding of `value` to `out`.
#[inline]
pub fn append<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> Result<(), CodecError> {
    postcard::serialize_with_flavor(value, Appender(out)).map_err(CodecError::of::<T>)
}

/// How long the encoding of `value` is, or 0 if it has none.
pub(crate) fn length<T: Serialize>(value: &T) -> usize {
    postcard::serialize_with_flavor(value, postcard::ser_flavors::Size::default()).unwrap_or(0)
}

/// Encodes one of Keyweir's own types, all of which have a fixed serde form.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut out = Vec::new();
    append(value, &mut out).expect("Keyweir's own types always encode");
    out
}

/// Decodes the value at the start of `bytes`.
#[inline]
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, CodecError> {
    postcard::from_bytes(bytes).map_err(CodecError::of::<T>)
}

/// Decodes one of our own types from bytes that passed their checksum.
pub fn decode_stored<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, StoreError> {
    decode(bytes).map_err(|_| StoreError::Damaged(format!("a `{}` is unreadable", std::any::type_name::<T>())))
}

/// Decodes the value at the start of `bytes`, and returns what follows it too.
#[inline]
pub fn take<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<(T, &'a [u8]), CodecError> {
    postcard::take_from_bytes(bytes).map_err(CodecError::of::<T>)
}

/// Reads the value at the start of `bytes`, and gives the rest too.
pub fn decode_start<'a, T: serde::Deserialize<'a>>(bytes: &'a [u8]) -> Result<(T, &'a [u8]), postcard::Error> {
    postcard::take_from_bytes(bytes)
}
