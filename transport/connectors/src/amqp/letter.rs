//! What the log keeps of a message.

use fe2o3_amqp::types::messaging::{self, AmqpValue, Body, MessageId};
use fe2o3_amqp::types::primitives::Value as Amqp;
use keyweir_state::{Decimal, Timestamp, Value, codec};
use serde::{Deserialize, Serialize};

use crate::format::text::MARK;
use crate::message::{Message, MessageFormat, text_of};

/// A message goes whole into one entry of the log.
const MOST_BYTES: usize = 4 << 20;
/// How much of a message that is too large its reject quotes.
const EXCERPT_BYTES: usize = 1024;

/// A message that has no position yet.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Letter {
    pub payload: Vec<u8>,
    time: Option<Timestamp>,
    group: Option<String>,
    headers: Vec<(String, Value)>,
    /// Why it is rejected, whatever the format.
    pub fault: Option<String>,
}

impl Letter {
    pub fn unreadable(cause: impl std::fmt::Display) -> Self {
        Self { fault: Some(format!("the message is not valid AMQP: {cause}")), ..Self::default() }
    }

    /// The letter, and what tells a redelivery of it. That covers the body too: a sender that uses an id again, as when
    /// it restarts a counter, must not lose the message.
    pub fn new<T: Send + 'static>(
        message: messaging::Message<Body<Amqp>>,
        format: &MessageFormat<T>,
    ) -> (Self, Option<u128>) {
        let is_bytes = matches!(message.body, Body::Data(_) | Body::Value(AmqpValue(Amqp::Binary(_))));
        let (properties, mut payload) = (message.properties.unwrap_or_default(), payload(message.body));
        let id = properties.message_id.map(spelt);
        let identity = id.as_ref().map(|id| xxhash_rust::xxh3::xxh3_128(&codec::encode(&(id, &payload))));
        // A stated encoding is that of bytes messages. The others are UTF-8, and a mark says so.
        if !is_bytes && !format.reads_utf_8() {
            payload.splice(..0, MARK.bytes());
        }
        let time = properties.creation_time.map(|time| time.milliseconds()).filter(|millis| *millis != 0);
        let mut letter = Self { payload, time: time.map(Timestamp::from_millis), ..Self::default() };
        if format.reads_attributes() {
            let own = message.application_properties.into_iter().flat_map(|properties| properties.0);
            letter.headers.extend(own.map(|(name, simple)| (name, value(simple.into()))));
            // Senders that aren't JMS clients often give the group as a property.
            let named = letter.headers.iter().find(|(name, group)| name == "JMSXGroupID" && !group.is_null());
            letter.group = properties.group_id.or(named.map(|(_, group)| group.to_string()));
            let of_jms = [
                ("JMSMessageID", id),
                ("JMSXGroupID", letter.group.clone().map(Value::from)),
                ("JMSXGroupSeq", properties.group_sequence.map(|number| i64::from(number as i32).into())),
                ("JMSCorrelationID", properties.correlation_id.map(spelt)),
                ("JMSType", properties.subject.map(Value::from)),
            ];
            letter.headers.extend(of_jms.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
        }
        if letter.size() > MOST_BYTES {
            let fault = format!("the message has {} bytes, and the limit is {MOST_BYTES}", letter.size());
            letter.payload.truncate(EXCERPT_BYTES);
            letter = Self { payload: letter.payload.clone(), fault: Some(fault), ..Self::default() };
        }
        (letter, identity)
    }

    pub fn size(&self) -> usize {
        self.payload.len() + codec::encode(&self.headers).len()
    }

    pub fn into_message(self, position: u64) -> Message {
        let message = Message::new(position, self.payload).at(self.time).with("_key", self.group);
        self.headers.into_iter().fold(message, |message, (name, value)| message.with_header(&name, value))
    }
}

/// A text or bytes message as it is, and a map or stream message as JSON.
fn payload(body: Body<Amqp>) -> Vec<u8> {
    match body {
        Body::Data(parts) => parts.into_iter().flat_map(|part| part.0.into_vec()).collect(),
        Body::Value(AmqpValue(Amqp::String(text))) => text.into_bytes(),
        Body::Value(AmqpValue(Amqp::Binary(bytes))) => bytes.into_vec(),
        Body::Value(AmqpValue(Amqp::Null)) | Body::Empty => Vec::new(),
        Body::Value(AmqpValue(other)) => value(other).to_json().into_bytes(),
        Body::Sequence(parts) => list(parts.into_iter().flat_map(|part| part.0)).to_json().into_bytes(),
    }
}

fn spelt(id: MessageId) -> Value {
    value(match id {
        MessageId::Ulong(number) => Amqp::Ulong(number),
        MessageId::Uuid(uuid) => Amqp::Uuid(uuid),
        MessageId::Binary(bytes) => Amqp::Binary(bytes),
        MessageId::String(text) => Amqp::String(text),
    })
}

fn list(items: impl IntoIterator<Item = Amqp>) -> Value {
    Value::List(items.into_iter().map(value).collect())
}

/// A float goes by its shortest spelling, so that 0.1 stays 0.1. One that no decimal holds stays text.
fn number(text: String) -> Value {
    text.parse::<Decimal>().map_or_else(|_| text.into(), Value::Number)
}

fn value(amqp: Amqp) -> Value {
    match amqp {
        Amqp::Null => Value::Null,
        Amqp::Bool(flag) => flag.into(),
        Amqp::Ubyte(whole) => i64::from(whole).into(),
        Amqp::Ushort(whole) => i64::from(whole).into(),
        Amqp::Uint(whole) => i64::from(whole).into(),
        Amqp::Ulong(whole) => number(whole.to_string()),
        Amqp::Byte(whole) => i64::from(whole).into(),
        Amqp::Short(whole) => i64::from(whole).into(),
        Amqp::Int(whole) => i64::from(whole).into(),
        Amqp::Long(whole) => whole.into(),
        Amqp::Float(float) => number(float.to_string()),
        Amqp::Double(float) => number(float.to_string()),
        // JMS has no such types.
        Amqp::Decimal32(bits) => text_of(&bits.into_inner()),
        Amqp::Decimal64(bits) => text_of(&bits.into_inner()),
        Amqp::Decimal128(bits) => text_of(&bits.into_inner()),
        Amqp::Char(character) => character.to_string().into(),
        Amqp::Timestamp(time) => Timestamp::from_millis(time.milliseconds()).into(),
        Amqp::Uuid(uuid) => format!("{uuid:x}").into(),
        Amqp::Binary(bytes) => text_of(&bytes),
        Amqp::String(text) => text.into(),
        Amqp::Symbol(symbol) => symbol.into_inner().into(),
        Amqp::List(items) => list(items),
        Amqp::Array(items) => list(items),
        Amqp::Map(fields) => Value::Object(
            fields.into_iter().map(|(name, item)| (value(name).to_string().into(), value(item))).collect(),
        ),
        Amqp::Described(described) => value(described.value),
    }
}
