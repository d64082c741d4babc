//! Serde into a [`Value`]. `serde_json` would quote decimals, sort fields, and refuse a map whose keys aren't text.

use std::fmt::Display;

use serde::Serialize;
use serde::ser::{self, Serializer};

use crate::{Decimal, Timestamp, Value};

/// An object with these fields. A name that is used again gets a number, so that no reader of the JSON loses a field.
pub fn object<Name: AsRef<str>>(fields: impl IntoIterator<Item = (Name, Value)>) -> Value {
    let mut uses = std::collections::BTreeMap::<String, u32>::new();
    let field = |(name, value): (Name, Value)| {
        let (name, uses) = (name.as_ref(), uses.entry(name.as_ref().to_owned()).or_default());
        *uses += 1;
        (if *uses == 1 { name.into() } else { format!("{name} #{uses}").into() }, value)
    };
    Value::Object(fields.into_iter().map(field).collect())
}

impl Value {
    /// The human-readable serde form of `value`, with exact numbers, and times as times.
    pub fn of<T: Serialize + ?Sized>(value: &T) -> Result<Self, String> {
        value.serialize(ToValue).map_err(|Unshowable(cause)| cause)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Unshowable(String);

impl ser::Error for Unshowable {
    fn custom<T: Display>(message: T) -> Self {
        Self(message.to_string())
    }
}

type Serialized<T = Value> = Result<T, Unshowable>;

struct ToValue;

/// A number that no decimal can hold stays text.
fn number(number: impl Display) -> Value {
    let text = number.to_string();
    text.parse().map_or_else(|_| text.into(), Value::Number)
}

/// A list or an object under construction, and the variant that it belongs to.
#[derive(Default)]
struct PartialValue {
    variant: Option<&'static str>,
    names: Vec<String>,
    values: Vec<Value>,
}

impl PartialValue {
    fn of(variant: &'static str) -> Serialized<Self> {
        Ok(Self { variant: Some(variant), ..Self::default() })
    }

    fn push<T: Serialize + ?Sized>(&mut self, value: &T) -> Serialized<()> {
        self.values.push(value.serialize(ToValue)?);
        Ok(())
    }

    fn finish(self, is_list: bool) -> Serialized {
        let Self { variant, names, values } = self;
        let value = if is_list { Value::List(values.into()) } else { object(names.into_iter().zip(values)) };
        Ok(variant.into_iter().fold(value, |value, variant| object([(variant, value)])))
    }
}

macro_rules! numbers {
    ($($method:ident $kind:ty),*) => {$(
        fn $method(self, value: $kind) -> Serialized {
            Ok(number(value))
        }
    )*};
}

impl Serializer for ToValue {
    type Ok = Value;
    type Error = Unshowable;
    type SerializeSeq = PartialValue;
    type SerializeTuple = PartialValue;
    type SerializeTupleStruct = PartialValue;
    type SerializeTupleVariant = PartialValue;
    type SerializeMap = PartialValue;
    type SerializeStruct = PartialValue;
    type SerializeStructVariant = PartialValue;

    numbers!(serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64, serialize_i128 i128);
    numbers!(serialize_u8 u8, serialize_u16 u16, serialize_u32 u32, serialize_u64 u64, serialize_u128 u128);
    numbers!(serialize_f32 f32, serialize_f64 f64);

    fn serialize_bool(self, value: bool) -> Serialized {
        Ok(value.into())
    }

    fn serialize_char(self, value: char) -> Serialized {
        Ok(value.to_string().into())
    }

    fn serialize_str(self, value: &str) -> Serialized {
        Ok(value.into())
    }

    fn serialize_bytes(self, value: &[u8]) -> Serialized {
        self.collect_seq(value)
    }

    fn serialize_none(self) -> Serialized {
        Ok(Value::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Serialized {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Serialized {
        Ok(Value::Null)
    }

    fn serialize_unit_struct(self, name: &'static str) -> Serialized {
        Ok(name.into())
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Serialized {
        Ok(variant.into())
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &'static str, value: &T) -> Serialized {
        value.serialize(self).map(|value| match name {
            Decimal::SERDE_NAME => number(value),
            Timestamp::SERDE_NAME => value.to_string().parse().map_or(value, Value::Time),
            _ => value,
        })
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Serialized {
        Ok(object([(variant, value.serialize(self)?)]))
    }

    fn serialize_seq(self, _: Option<usize>) -> Serialized<PartialValue> {
        Ok(PartialValue::default())
    }

    fn serialize_tuple(self, _: usize) -> Serialized<PartialValue> {
        Ok(PartialValue::default())
    }

    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Serialized<PartialValue> {
        Ok(PartialValue::default())
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Serialized<PartialValue> {
        PartialValue::of(variant)
    }

    fn serialize_map(self, _: Option<usize>) -> Serialized<PartialValue> {
        Ok(PartialValue::default())
    }

    fn serialize_struct(self, _: &'static str, _: usize) -> Serialized<PartialValue> {
        Ok(PartialValue::default())
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Serialized<PartialValue> {
        PartialValue::of(variant)
    }
}

macro_rules! lists {
    ($($kind:ident $method:ident),*) => {$(
        impl ser::$kind for PartialValue {
            type Ok = Value;
            type Error = Unshowable;

            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Serialized<()> {
                self.push(value)
            }

            fn end(self) -> Serialized {
                self.finish(true)
            }
        }
    )*};
}
lists!(SerializeSeq serialize_element, SerializeTuple serialize_element);
lists!(SerializeTupleStruct serialize_field, SerializeTupleVariant serialize_field);

macro_rules! structs {
    ($($kind:ident),*) => {$(
        impl ser::$kind for PartialValue {
            type Ok = Value;
            type Error = Unshowable;

            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Serialized<()> {
                self.names.push(name.to_owned());
                self.push(value)
            }

            fn end(self) -> Serialized {
                self.finish(false)
            }
        }
    )*};
}
structs!(SerializeStruct, SerializeStructVariant);

impl ser::SerializeMap for PartialValue {
    type Ok = Value;
    type Error = Unshowable;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Serialized<()> {
        self.names.push(key.serialize(ToValue)?.to_string());
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Serialized<()> {
        self.push(value)
    }

    fn end(self) -> Serialized {
        self.finish(false)
    }
}
