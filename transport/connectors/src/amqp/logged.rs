//! What the log keeps of a message.

use std::collections::BTreeMap;

use fe2o3_amqp::types::messaging::{self, AmqpValue, Body, MessageId};
use fe2o3_amqp::types::primitives::Value as Amqp;
use keyweir_state::{Decimal, Timestamp, Value, codec};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::decimal::{DECIMAL_32, DECIMAL_64, DECIMAL_128};
use crate::format::text::MARK;
use crate::message::{Message, MessageFormat, text_of};

/// A message goes whole into one entry of the log.
const MOST_BYTES: usize = 4 << 20;
/// How much of a message that is too large its reject quotes.
const EXCERPT_BYTES: usize = 1024;
/// The properties that a broker sets anew at each delivery.
const OF_DELIVERY: [&str; 5] =
    ["JMSXDeliveryCount", "JMSXGroupFirstForConsumer", "JMSXRcvTimestamp", "x-acquired-count", "x-delivery-count"];

/// What tells a redelivery of a message that has an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct MessageIdentity {
    /// It covers all that a job can read: a sender that uses an id again, as when it restarts a counter, must not lose
    /// the message.
    pub whole: u128,
    /// What format 1 knew it by.
    pub of_id_and_body: u128,
}

/// A message that has no position yet.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct LoggedMessage {
    pub payload: Vec<u8>,
    time: Option<Timestamp>,
    group: Option<String>,
    headers: Vec<(String, Value)>,
    /// Why it is rejected, whatever the format.
    pub fault: Option<String>,
}

impl LoggedMessage {
    pub fn unreadable(cause: impl std::fmt::Display) -> Self {
        Self { fault: Some(format!("the message is not valid AMQP: {cause}")), ..Self::default() }
    }

    pub fn new<T: Send + 'static>(
        message: messaging::Message<Body<Amqp>>,
        format: &MessageFormat<T>,
    ) -> (Self, Option<MessageIdentity>) {
        let is_bytes = matches!(message.body, Body::Data(_) | Body::Value(AmqpValue(Amqp::Binary(_))));
        let (properties, payload) = (message.properties.unwrap_or_default(), payload(message.body));
        let id = properties.message_id.map(spelt);
        let time = properties.creation_time.map(|time| time.milliseconds()).filter(|millis| *millis != 0);
        let own = message.application_properties.into_iter().flat_map(|properties| properties.0);
        let mut headers: Vec<_> = own.map(|(name, simple)| (name, value(simple.into()))).collect();
        // Senders that aren't JMS clients often give the group as a property.
        let named = headers.iter().find(|(name, group)| name == "JMSXGroupID" && !group.is_null());
        let group = properties.group_id.or(named.map(|(_, group)| group.to_string()));
        let of_jms = [
            ("JMSMessageID", id.clone()),
            ("JMSXGroupID", group.clone().map(Value::from)),
            ("JMSXGroupSeq", properties.group_sequence.map(|number| i64::from(number as i32).into())),
            ("JMSCorrelationID", properties.correlation_id.map(spelt)),
            ("JMSType", properties.subject.map(Value::from)),
        ];
        headers.extend(of_jms.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
        let mut logged = Self { payload, time: time.map(Timestamp::from_millis), group, headers, fault: None };
        let identity = id.map(|id| logged.identity(&id));
        // A stated encoding is that of bytes messages. The others are UTF-8, and a mark says so.
        if !is_bytes && !format.reads_utf_8() {
            logged.payload.splice(..0, MARK.bytes());
        }
        if !format.reads_attributes() {
            (logged.group, logged.headers) = Default::default();
        }
        if logged.size() > MOST_BYTES {
            let fault = format!("the message has {} bytes, and the limit is {MOST_BYTES}", logged.size());
            logged.payload.truncate(EXCERPT_BYTES);
            logged = Self { payload: logged.payload.clone(), fault: Some(fault), ..Self::default() };
        }
        (logged, identity)
    }

    /// A broker needn't keep the order of the properties.
    fn identity(&self, id: &Value) -> MessageIdentity {
        let lasting = self.headers.iter().filter(|(name, _)| !OF_DELIVERY.contains(&name.as_str()));
        let headers: BTreeMap<_, _> = lasting.map(|(name, value)| (name, value.to_json())).collect();
        let of_id_and_body = xxh3_128(&codec::encode(&(id, &self.payload)));
        MessageIdentity { whole: xxh3_128(&codec::encode(&(of_id_and_body, self.time, headers))), of_id_and_body }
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
        Amqp::Decimal32(bits) => number(DECIMAL_32.spell(bits.as_inner())),
        Amqp::Decimal64(bits) => number(DECIMAL_64.spell(bits.as_inner())),
        Amqp::Decimal128(bits) => number(DECIMAL_128.spell(bits.as_inner())),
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

#[cfg(test)]
mod tests {
    use fe2o3_amqp::types::messaging::{ApplicationProperties, Properties};

    use super::*;

    fn identity(id: impl Into<MessageId>, own: &[(&str, i32)]) -> MessageIdentity {
        let own = own.iter().fold(ApplicationProperties::builder(), |own, (name, value)| own.insert(*name, *value));
        let message = messaging::Message::builder().properties(Properties::builder().message_id(id).build());
        let message = message.application_properties(own.build()).body(Body::Value(AmqpValue("{}".into())));
        LoggedMessage::new(message.build(), &MessageFormat::json(crate::format::json::<u8>())).1.unwrap()
    }

    #[test]
    fn a_redelivery_has_the_same_identity_and_format_1s_is_still_known() {
        let first = identity(7_u64, &[("a", 1), ("b", 2)]);
        assert_eq!(identity(7_u64, &[("JMSXDeliveryCount", 2), ("b", 2), ("a", 1)]), first);
        assert_ne!(identity(7_u64, &[("a", 1), ("b", 3)]).whole, first.whole);
        assert_eq!(first.of_id_and_body, xxh3_128(b"\x02\xc0\x03\x02{}"));
        assert_eq!(identity("x".to_owned(), &[]).of_id_and_body, xxh3_128(b"\x03\x01x\x02{}"));
    }
}
