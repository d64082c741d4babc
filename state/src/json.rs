//! Writes any serde value as JSON. It differs from `serde_json` in knowing Keyweir's numbers and times.

use serde::Serialize;
use serde::ser::{self, Error as _};
pub use serde_json::Error;

use crate::{Decimal, Timestamp};

/// `value` as JSON, with numbers exact and times in RFC 3339.
pub fn to_string<T: Serialize + ?Sized>(value: &T) -> Result<String, Error> {
    let mut out = Vec::new();
    JsonWriter::new(&mut out, false).write(value)?;
    String::from_utf8(out).map_err(Error::custom)
}

type Done = Result<(), Error>;

/// How the next value is written. Numbers and times arrive inside a newtype that names them.
#[derive(Clone, Copy)]
enum Next {
    Quoted,
    Bare,
    UnixMillis,
    /// Text has no quotes and no escapes.
    Unquoted,
    /// None: such text has just been written.
    AfterUnquoted,
}

/// Adds JSON to a buffer.
pub struct JsonWriter<'a> {
    out: &'a mut Vec<u8>,
    unix_ms: bool,
    next: Next,
}

impl<'a> JsonWriter<'a> {
    /// A writer that adds to `out`, with times as Unix milliseconds if `unix_ms` is set.
    pub fn new(out: &'a mut Vec<u8>, unix_ms: bool) -> Self {
        Self { out, unix_ms, next: Next::Quoted }
    }

    /// Adds `value`.
    pub fn write<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        value.serialize(self)
    }

    /// Adds `value` as a table's cell shows it: text as it is, null as nothing, and anything else as JSON. Says whether it
    /// was text.
    pub fn write_unquoted<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<bool, Error> {
        let start = self.out.len();
        self.next = Next::Unquoted;
        self.write(value)?;
        let is_text = matches!(std::mem::replace(&mut self.next, Next::Quoted), Next::AfterUnquoted);
        if !is_text && self.out[start..] == *b"null" {
            self.out.truncate(start);
        }
        Ok(is_text)
    }

    /// The length of the buffer.
    #[inline]
    pub fn position(&self) -> usize {
        self.out.len()
    }

    fn plain<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        serde_json::to_writer(&mut *self.out, value)
    }

    #[inline]
    fn open_variant(&mut self, variant: &str) -> Done {
        self.next = Next::Quoted;
        self.out.push(b'{');
        self.plain(variant)?;
        self.out.push(b':');
        Ok(())
    }

    #[inline]
    fn open<'s>(&'s mut self, bracket: u8, close: &'static str) -> Result<Compound<'s, 'a>, Error> {
        self.next = Next::Quoted;
        self.out.push(bracket);
        Ok(Compound { writer: self, is_empty: true, close })
    }
}

macro_rules! as_serde_json_does {
    ($($method:ident: $kind:ty),*) => {
        $(fn $method(self, value: $kind) -> Done {
            self.plain(&value)
        })*
    };
}

impl<'s, 'a> ser::Serializer for &'s mut JsonWriter<'a> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Compound<'s, 'a>;
    type SerializeTuple = Compound<'s, 'a>;
    type SerializeTupleStruct = Compound<'s, 'a>;
    type SerializeTupleVariant = Compound<'s, 'a>;
    type SerializeMap = Compound<'s, 'a>;
    type SerializeStruct = Compound<'s, 'a>;
    type SerializeStructVariant = Compound<'s, 'a>;

    as_serde_json_does!(
        serialize_bool: bool, serialize_bytes: &[u8], serialize_f32: f32, serialize_f64: f64,
        serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i128: i128,
        serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64, serialize_u128: u128
    );

    #[inline]
    fn is_human_readable(&self) -> bool {
        !matches!(self.next, Next::UnixMillis)
    }

    #[inline]
    fn serialize_i64(self, value: i64) -> Done {
        match std::mem::replace(&mut self.next, Next::Quoted) {
            Next::UnixMillis => self.plain(&Timestamp::from_nanos(value).as_millis()),
            _ => self.plain(&value),
        }
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Done {
        match std::mem::replace(&mut self.next, Next::Quoted) {
            Next::Bare => {}
            Next::Unquoted => self.next = Next::AfterUnquoted,
            // With no early exit, this looks at many bytes at once.
            _ if text.bytes().fold(false, |has, byte| has | (byte < b' ') | (byte == b'"') | (byte == b'\\')) => {
                return self.plain(text);
            }
            _ => {
                self.out.reserve(text.len() + 2);
                self.out.push(b'"');
                self.out.extend_from_slice(text.as_bytes());
                self.out.push(b'"');
                return Ok(());
            }
        }
        self.out.extend_from_slice(text.as_bytes());
        Ok(())
    }

    fn serialize_char(self, character: char) -> Done {
        self.serialize_str(character.encode_utf8(&mut [0; 4]))
    }

    fn serialize_none(self) -> Done {
        self.plain(&())
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Done {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Done {
        self.plain(&())
    }

    fn serialize_unit_struct(self, _: &'static str) -> Done {
        self.plain(&())
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Done {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &'static str, value: &T) -> Done {
        if name == Decimal::SERDE_NAME {
            self.next = Next::Bare;
        } else if self.unix_ms && name == Timestamp::SERDE_NAME {
            self.next = Next::UnixMillis;
        }
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(self, _: &str, _: u32, variant: &str, value: &T) -> Done {
        self.open_variant(variant)?;
        value.serialize(&mut *self)?;
        self.out.push(b'}');
        Ok(())
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Compound<'s, 'a>, Error> {
        self.open(b'[', "]")
    }

    fn serialize_tuple(self, _: usize) -> Result<Compound<'s, 'a>, Error> {
        self.open(b'[', "]")
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Compound<'s, 'a>, Error> {
        self.open(b'[', "]")
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<Compound<'s, 'a>, Error> {
        self.open_variant(variant)?;
        self.open(b'[', "]}")
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Compound<'s, 'a>, Error> {
        self.open(b'{', "}")
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Compound<'s, 'a>, Error> {
        self.open(b'{', "}")
    }

    fn serialize_struct_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<Compound<'s, 'a>, Error> {
        self.open_variant(variant)?;
        self.open(b'{', "}}")
    }
}

/// An object or an array that is being written.
pub struct Compound<'s, 'a> {
    writer: &'s mut JsonWriter<'a>,
    is_empty: bool,
    close: &'static str,
}

impl Compound<'_, '_> {
    fn item<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        if !std::mem::take(&mut self.is_empty) {
            self.writer.out.push(b',');
        }
        value.serialize(&mut *self.writer)
    }

    fn after_colon<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        self.writer.out.push(b':');
        value.serialize(&mut *self.writer)
    }

    #[inline]
    fn close(self) -> Done {
        self.writer.out.extend_from_slice(self.close.as_bytes());
        Ok(())
    }
}

macro_rules! arrays {
    ($($kind:ident: $method:ident),*) => {
        $(impl ser::$kind for Compound<'_, '_> {
            type Ok = ();
            type Error = Error;

            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
                self.item(value)
            }

            fn end(self) -> Done {
                self.close()
            }
        })*
    };
}

arrays!(
    SerializeSeq: serialize_element, SerializeTuple: serialize_element,
    SerializeTupleStruct: serialize_field, SerializeTupleVariant: serialize_field
);

macro_rules! structs {
    ($($kind:ident),*) => {
        $(impl ser::$kind for Compound<'_, '_> {
            type Ok = ();
            type Error = Error;

            fn serialize_field<T: Serialize + ?Sized>(&mut self, key: &'static str, value: &T) -> Done {
                self.item(key)?;
                self.after_colon(value)
            }

            fn end(self) -> Done {
                self.close()
            }
        })*
    };
}

structs!(SerializeStruct, SerializeStructVariant);

impl ser::SerializeMap for Compound<'_, '_> {
    type Ok = ();
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Done {
        let start = self.writer.out.len() + usize::from(!self.is_empty);
        self.item(key)?;
        let out = &mut *self.writer.out;
        match out[start] {
            b'"' => {}
            b'{' | b'[' => return Err(Error::custom("the key of a map must be text or a number")),
            _ => {
                out.insert(start, b'"');
                out.push(b'"');
            }
        }
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        self.after_colon(value)
    }

    fn end(self) -> Done {
        self.close()
    }
}
