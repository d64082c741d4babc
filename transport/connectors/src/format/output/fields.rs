//! Takes a result of any serde type apart into the cells of a row.

use keyweir_state::json::{Compound, Error, JsonWriter};
use serde::ser::{self, Serializer};
use serde::{Deserialize, Serialize};

/// The top level of a result: the fields of a struct or a map, the items of a list, or one plain value.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Fields {
    /// Every name and value, one after another.
    text: String,
    segments: Vec<Segment>,
    /// Whether a name comes before each value.
    pub are_named: bool,
}

/// A name or a value, which lasts until the next one starts.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Segment {
    start: usize,
    is_text: bool,
}

/// What goes into one cell. NULL is empty, and a nested value is JSON.
#[derive(Clone, Copy, Default)]
pub(super) struct FieldText<'a> {
    pub text: &'a str,
    /// Whether it is text, and so could be taken for a formula.
    pub is_text: bool,
}

impl<'a> FieldText<'a> {
    pub fn text(text: &'a str) -> Self {
        Self { text, is_text: true }
    }
}

impl Fields {
    pub fn of<T: Serialize + ?Sized>(result: &T, unix_ms: bool) -> Result<Self, Error> {
        let mut text = Vec::with_capacity(256);
        let mut fields = FieldWriter {
            writer: JsonWriter::new(&mut text, unix_ms),
            segments: Vec::with_capacity(32),
            top_level: TopLevel::Plain,
        };
        result.serialize(&mut fields)?;
        if fields.top_level == TopLevel::Plain {
            fields.push(result)?;
        }
        let (segments, are_named) = (fields.segments, fields.top_level == TopLevel::Named);
        Ok(Self { text: String::from_utf8(text).map_err(ser::Error::custom)?, segments, are_named })
    }

    pub fn push(&mut self, content: FieldText<'_>) {
        self.segments.push(Segment { start: self.text.len(), is_text: content.is_text });
        self.text += content.text;
    }

    fn segment(&self, index: usize) -> FieldText<'_> {
        let Segment { start, is_text } = self.segments[index];
        let end = self.segments.get(index + 1).map_or(self.text.len(), |next| next.start);
        FieldText { text: self.text.get(start..end).unwrap_or_default(), is_text }
    }

    /// There are none unless they [are named](Self::are_named).
    pub fn names(&self) -> impl Iterator<Item = &str> {
        (0..if self.are_named { self.segments.len() } else { 0 }).step_by(2).map(|index| self.segment(index).text)
    }

    pub fn values(&self) -> impl Iterator<Item = FieldText<'_>> {
        let first = usize::from(self.are_named);
        (first..self.segments.len()).step_by(first + 1).map(|index| self.segment(index))
    }

    /// The named fields as a JSON object, for a reject.
    pub fn to_json(&self) -> String {
        let quoted = |text: &str| keyweir_state::Value::from(text).to_json();
        let member = |(name, value): (&str, FieldText<'_>)| match value {
            FieldText { text, is_text: true } => format!("{}:{}", quoted(name), quoted(text)),
            FieldText { text: "", .. } => format!("{}:null", quoted(name)),
            FieldText { text, .. } => format!("{}:{text}", quoted(name)),
        };
        format!("{{{}}}", self.names().zip(self.values()).map(member).collect::<Vec<_>>().join(","))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum TopLevel {
    Plain,
    List,
    Named,
}

/// Writes the parts of a list, a struct or a map. For a plain value it does nothing.
struct FieldWriter<'a> {
    writer: JsonWriter<'a>,
    segments: Vec<Segment>,
    top_level: TopLevel,
}

type Done = Result<(), Error>;

impl<'a> FieldWriter<'a> {
    fn push<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        let start = self.writer.position();
        let is_text = self.writer.write_unquoted(value)?;
        self.segments.push(Segment { start, is_text });
        Ok(())
    }

    fn begin(&mut self, top_level: TopLevel) -> Result<&mut Self, Error> {
        self.top_level = top_level;
        Ok(self)
    }

    /// A variant with several values is one field, which holds what is written next.
    fn begin_variant(&mut self, variant: &str) -> Result<&mut JsonWriter<'a>, Error> {
        self.begin(TopLevel::Named)?.push(variant)?;
        self.segments.push(Segment { start: self.writer.position(), is_text: false });
        Ok(&mut self.writer)
    }
}

macro_rules! plain_values {
    ($($method:ident($($kind:ty),*)),*) => {
        $(fn $method(self, $(_: $kind),*) -> Done {
            Ok(())
        })*
    };
}

impl<'s, 'a> Serializer for &'s mut FieldWriter<'a> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Compound<'s, 'a>;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Compound<'s, 'a>;

    plain_values! {
        serialize_i8(i8), serialize_i16(i16), serialize_i32(i32), serialize_i64(i64), serialize_i128(i128),
        serialize_u8(u8), serialize_u16(u16), serialize_u32(u32), serialize_u64(u64), serialize_u128(u128),
        serialize_f32(f32), serialize_f64(f64), serialize_bool(bool), serialize_char(char), serialize_str(&str),
        serialize_none(), serialize_unit(), serialize_unit_struct(&str), serialize_unit_variant(&str, u32, &str)
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Done {
        self.collect_seq(bytes)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Done {
        value.serialize(self)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Done {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(self, _: &str, _: u32, variant: &str, value: &T) -> Done {
        self.collect_map([(variant, value)])
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self, Error> {
        self.begin(TopLevel::List)
    }

    fn serialize_tuple(self, _: usize) -> Result<Self, Error> {
        self.begin(TopLevel::List)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Self, Error> {
        self.begin(TopLevel::List)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self, Error> {
        self.begin(TopLevel::Named)
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Self, Error> {
        self.begin(TopLevel::Named)
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<Compound<'s, 'a>, Error> {
        self.begin_variant(variant)?.serialize_seq(None)
    }

    fn serialize_struct_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<Compound<'s, 'a>, Error> {
        self.begin_variant(variant)?.serialize_map(None)
    }
}

/// Each method pushes its arguments, in their order.
macro_rules! compounds {
    ($($kind:ident { $($method:ident($($name:ident)?)),* })*) => {
        $(impl ser::$kind for &mut FieldWriter<'_> {
            type Ok = ();
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> Done {
                $(self.push($name)?;)?
                self.push(value)
            })*

            fn end(self) -> Done {
                Ok(())
            }
        })*
    };
}

compounds! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeMap { serialize_key(), serialize_value() }
    SerializeStruct { serialize_field(name) }
}
