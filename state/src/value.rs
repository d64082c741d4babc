//! The values of job files, whose records have no Rust type.

use std::cell::Cell;
use std::fmt;

use compact_str::CompactString;
use serde::de::{self, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Blob, Decimal, Timestamp, json};

/// A field of a record, or what an expression gives.
///
/// In a human-readable serde format it is plain JSON. `==` and `<` here compare structure, so that values can be kept
/// in sets; SQL's comparisons are the expressions' business.
// The tag fills its word, for the reason that a decimal's scale does.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u64)]
pub enum Value {
    /// Missing or unknown.
    #[default]
    Null,
    /// True or false.
    Bool(bool),
    /// An exact number.
    Number(Decimal),
    /// Text, which needs no allocation up to 24 bytes.
    Text(CompactString),
    /// An instant.
    Time(Timestamp),
    /// A JSON array.
    List(Box<[Value]>),
    /// A JSON object, with its fields in their order.
    Object(Box<[(CompactString, Value)]>),
    /// Bytes, which JSON and keys hold as their text.
    Bytes(Blob),
}

/// The variants in the order of their tags, which are part of the stored format.
const VARIANTS: &[&str] = &["Null", "Bool", "Number", "Text", "Time", "List", "Object", "Bytes"];

impl Value {
    /// Whether it is NULL.
    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Becomes a copy of `other`. That is quick if both are numbers, both text or both times.
    #[inline(always)]
    pub fn set(&mut self, other: &Self) {
        match (self, other) {
            (Self::Number(own), Self::Number(number)) => *own = *number,
            (Self::Text(own), Self::Text(text)) => own.clone_from(text),
            (Self::Time(own), Self::Time(time)) => *own = *time,
            (own, _) => *own = other.clone(),
        }
    }

    /// The field `name` of an object. Of two with that name, the last counts, as in most JSON readers.
    pub fn field(&self, name: &str) -> Option<&Value> {
        let Self::Object(fields) = self else { return None };
        fields.iter().rev().find(|(field, _)| field == name).map(|(_, value)| value)
    }

    /// The field at a dotted `path`. A field whose own name has the dots comes first.
    pub fn reach(&self, path: &str) -> Option<&Value> {
        let inside = |(dot, _)| self.field(&path[..dot])?.reach(&path[dot + 1..]);
        self.field(path).or_else(|| path.match_indices('.').find_map(inside))
    }

    /// The value as JSON, with numbers exact and times in RFC 3339.
    pub fn to_json(&self) -> String {
        json::to_string(self).expect("the names of a value's fields are text")
    }
}

/// Text, times and bytes without quotes, and everything else as JSON. This is also a value's text as a key.
impl fmt::Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => formatter.write_str(text),
            Self::Time(time) => write!(formatter, "{time}"),
            Self::Number(number) => write!(formatter, "{number}"),
            Self::Bytes(bytes) => write!(formatter, "{bytes}"),
            other => formatter.write_str(&other.to_json()),
        }
    }
}

impl From<bool> for Value {
    #[inline]
    fn from(value: bool) -> Self {
        Self::Bool(value)
    }
}

impl From<Decimal> for Value {
    #[inline]
    fn from(number: Decimal) -> Self {
        Self::Number(number)
    }
}

impl From<i64> for Value {
    #[inline]
    fn from(number: i64) -> Self {
        Self::Number(number.into())
    }
}

impl From<&str> for Value {
    #[inline]
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl From<Timestamp> for Value {
    #[inline]
    fn from(time: Timestamp) -> Self {
        Self::Time(time)
    }
}

impl From<Vec<u8>> for Value {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes.into())
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    #[inline]
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl Serialize for Value {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            return match self {
                Self::Null => serializer.serialize_none(),
                Self::Bool(value) => serializer.serialize_bool(*value),
                Self::Number(number) => number.serialize(serializer),
                Self::Text(text) => serializer.serialize_str(text),
                Self::Time(time) => time.serialize(serializer),
                Self::List(items) => serializer.collect_seq(items),
                Self::Object(fields) => serializer.collect_map(fields.iter().map(|(name, value)| (name, value))),
                Self::Bytes(bytes) => serializer.serialize_str(&bytes.to_string()),
            };
        }
        match self {
            Self::Null => serializer.serialize_unit_variant("Value", 0, VARIANTS[0]),
            Self::Bool(value) => serializer.serialize_newtype_variant("Value", 1, VARIANTS[1], value),
            Self::Number(number) => serializer.serialize_newtype_variant("Value", 2, VARIANTS[2], number),
            Self::Text(text) => serializer.serialize_newtype_variant("Value", 3, VARIANTS[3], text),
            Self::Time(time) => serializer.serialize_newtype_variant("Value", 4, VARIANTS[4], time),
            Self::List(items) => serializer.serialize_newtype_variant("Value", 5, VARIANTS[5], items),
            Self::Object(fields) => serializer.serialize_newtype_variant("Value", 6, VARIANTS[6], fields),
            Self::Bytes(bytes) => serializer.serialize_newtype_variant("Value", 7, VARIANTS[7], bytes),
        }
    }
}

impl<'de> Deserialize<'de> for Value {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            return deserializer.deserialize_any(ValueVisitor);
        }
        deserializer.deserialize_enum("Value", VARIANTS, ValueVisitor)
    }
}

/// Reads what is inside a stored list or object. Two bytes make a level, so a short message could overflow the stack.
fn nested<T, E: de::Error>(read: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    /// A record's own levels, and one for each stage of a job.
    const MAX_DEPTH: u32 = 384;
    thread_local!(static DEPTH: Cell<u32> = const { Cell::new(0) });

    let depth = DEPTH.replace(DEPTH.get() + 1);
    let inside = if depth < MAX_DEPTH { read() } else { Err(E::custom("a value is nested too deeply")) };
    DEPTH.set(depth);
    inside
}

struct ValueVisitor;

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    #[inline]
    fn visit_enum<A: EnumAccess<'de>>(self, access: A) -> Result<Value, A::Error> {
        let (tag, variant) = access.variant::<u32>()?;
        match tag {
            0 => variant.unit_variant().map(|()| Value::Null),
            1 => variant.newtype_variant().map(Value::Bool),
            2 => variant.newtype_variant().map(Value::Number),
            3 => variant.newtype_variant().map(Value::Text),
            4 => variant.newtype_variant().map(Value::Time),
            5 => nested(|| variant.newtype_variant()).map(Value::List),
            6 => nested(|| variant.newtype_variant()).map(Value::Object),
            7 => variant.newtype_variant().map(Value::Bytes),
            _ => Err(de::Error::custom("an unknown kind of value")),
        }
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        Value::deserialize(deserializer)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(Value::Number(number.into()))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Value, E> {
        number.to_string().parse().map(Value::Number).map_err(E::custom)
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| access.next_element().transpose()).collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| access.next_entry().transpose()).collect::<Result<_, _>>().map(Value::Object)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Row, codec};

    const JSON: &str = r#"{"id":9007199254740993,"note":"a \"b\"\n","tags":[true,null,-1.5],"who":{}}"#;

    #[test]
    fn json_comes_back_as_it_was_written() {
        assert_eq!(serde_json::from_str::<Value>(JSON).unwrap().to_json(), JSON);
    }

    #[test]
    fn every_kind_of_value_can_be_stored() {
        let row: Row =
            [serde_json::from_str(JSON).unwrap(), Timestamp::from_millis(-5).into(), Value::Null, vec![0, 255].into()]
                .into_iter()
                .cycle()
                .take(6)
                .collect();
        assert_eq!(codec::decode::<Row>(&codec::encode(&row)).unwrap(), row);
    }

    #[test]
    fn stored_values_nest_only_so_far() {
        let lists = |depth| codec::decode::<Value>(&[[5, 1].repeat(depth), vec![0]].concat());
        assert!(lists(1_000_000).is_err() && lists(384).is_ok());
    }

    #[test]
    fn the_tags_are_part_of_the_stored_format() {
        let row: Row = [Value::Null, true.into(), "a".into(), vec![9].into()].into_iter().collect();
        assert_eq!(codec::encode(&row), [4, 0, 1, 1, 3, 1, b'a', 7, 1, 9]);
    }
}
