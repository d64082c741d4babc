//! What the connectors of message brokers share: one message is one record, or one result.

mod batch;
mod format;
mod keyed;
mod line;
mod start;
#[cfg(test)]
mod tests;

pub use batch::Messages;
pub use format::MessageFormat;
pub use keyed::{pack, pack_checked, unpack};
pub use start::Start;

use compact_str::{CompactString, format_compact};
use keyweir_state::{Timestamp, Value};
use serde::{Deserialize, Serialize, Serializer};

/// The field that holds all of a message's headers. Each one is also a field of its own, as `_headers.NAME`.
const HEADERS: &str = "_headers";
/// The field that holds the broker's time for a message.
const TIME: &str = "_time";

/// A message as a broker gave it: a payload, and attributes such as its key and headers.
///
/// A job reads an attribute as a field whose name starts with an underscore: `_key`, `_time`, `_headers.group`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    position: u64,
    #[serde(serialize_with = "as_bytes")]
    payload: Vec<u8>,
    time: Option<Timestamp>,
    attributes: Vec<(CompactString, Value)>,
}

impl Message {
    /// A message with no attributes. `position` rises with each message of a split.
    pub fn new(position: u64, payload: impl Into<Vec<u8>>) -> Self {
        Self { position, payload: payload.into(), time: None, attributes: Vec::new() }
    }

    /// Sets the broker's time, which is the field `_time`, and the source's own time unless the format gives one.
    pub fn at(self, time: impl Into<Option<Timestamp>>) -> Self {
        Self { time: time.into(), ..self }
    }

    /// Adds the attribute `name`, which starts with an underscore. Of two with one name, the last counts.
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.attributes.push((name.into(), value.into()));
        self
    }

    /// Adds a header, which is the field `_headers.NAME`.
    pub fn with_header(self, name: &str, value: impl Into<Value>) -> Self {
        self.with(&format_compact!("{HEADERS}.{name}"), value)
    }

    /// The same message with another body.
    pub fn with_payload(&self, payload: impl Into<Vec<u8>>) -> Self {
        Self { payload: payload.into(), attributes: self.attributes.clone(), ..*self }
    }

    /// Where it stands in its split: an offset, or a sequence number.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Its body.
    pub fn payload(&self) -> &[u8] {
        &self.payload
    }

    /// The broker's time for it.
    pub fn time(&self) -> Option<Timestamp> {
        self.time
    }

    /// An attribute such as `_key` or `_headers.group` as text, or `None` if it is absent or null.
    pub fn attribute(&self, name: &str) -> Option<String> {
        self.value(name).filter(|value| !value.is_null()).map(|value| value.to_string())
    }

    /// About how much memory it holds.
    pub fn size(&self) -> usize {
        let text = |value: &Value| if let Value::Text(text) = value { text.len() } else { 0 };
        let attributes =
            self.attributes.iter().map(|pair @ (name, value)| size_of_val(pair) + name.len() + text(value));
        size_of::<Self>() + self.payload.len() + attributes.sum::<usize>()
    }

    fn value(&self, name: &str) -> Option<Value> {
        match name {
            TIME => self.time.map(Value::Time),
            HEADERS => Some(Value::Object(self.headers().collect())),
            _ => self.attributes.iter().rfind(|(known, _)| known == name).map(|(_, value)| value.clone()),
        }
    }

    fn headers(&self) -> impl Iterator<Item = (CompactString, Value)> {
        let named = |name: &str| Some(name.strip_prefix(HEADERS)?.strip_prefix('.')?.into());
        self.attributes.iter().filter_map(move |(name, value)| Some((named(name)?, value.clone())))
    }
}

/// Stores the same as a list of bytes would, but not one byte at a time.
pub(crate) fn as_bytes<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

/// A key or a header as a field: its text, or `0x` and hexadecimal digits if it isn't UTF-8, so that two different
/// binary keys stay two keys.
pub fn text_of(bytes: &[u8]) -> Value {
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => hexadecimal("0x", bytes).into(),
    }
}

/// The time on this machine.
#[cfg(any(feature = "amqp", feature = "kinesis", feature = "websocket"))]
pub(crate) fn clock() -> Timestamp {
    Timestamp::from_millis(jiff::Timestamp::now().as_millisecond())
}

/// `prefix`, then two digits for each byte.
pub(crate) fn hexadecimal(prefix: &str, bytes: &[u8]) -> String {
    bytes.iter().fold(prefix.to_owned(), |text, byte| text + &format_compact!("{byte:02x}"))
}
