//! Writes any serde value as JSON. It differs from `serde_json` in knowing Keyweir's numbers and times.

use std::io::Write;

use keyweir_state::{Decimal, Timestamp};
use serde::Serialize;
use serde::ser::{self, Error as _};
use serde_json::Error;

/// Adds `value` to `out`, with times as Unix milliseconds if `unix_ms` is set.
pub(in crate::format) fn write<T: Serialize + ?Sized>(value: &T, unix_ms: bool, out: &mut Vec<u8>) -> Done {
    value.serialize(&mut Serializer { out, unix_ms, next_text: Text::Quoted })
}

type Done = Result<(), Error>;

/// How the next value is written. Numbers and times arrive inside a newtype that names them.
#[derive(Clone, Copy)]
enum Text {
    Quoted,
    Bare,
    UnixMillis,
}

struct Serializer<'a> {
    out: &'a mut Vec<u8>,
    unix_ms: bool,
    next_text: Text,
}

impl<'a> Serializer<'a> {
    fn plain<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        serde_json::to_writer(&mut *self.out, value)
    }

    fn open_variant(&mut self, variant: &str) -> Done {
        self.out.push(b'{');
        self.plain(variant)?;
        self.out.push(b':');
        Ok(())
    }

    fn open<'s>(&'s mut self, bracket: u8, close: &'static str) -> Result<Compound<'s, 'a>, Error> {
        self.out.push(bracket);
        Ok(Compound { serializer: self, is_empty: true, close })
    }
}

macro_rules! as_serde_json_does {
    ($($method:ident: $kind:ty),*) => {
        $(fn $method(self, value: $kind) -> Done {
            self.plain(&value)
        })*
    };
}

impl<'s, 'a> ser::Serializer for &'s mut Serializer<'a> {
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
        serialize_bool: bool, serialize_char: char, serialize_bytes: &[u8], serialize_f32: f32, serialize_f64: f64,
        serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i128: i128,
        serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64, serialize_u128: u128
    );

    fn is_human_readable(&self) -> bool {
        !matches!(self.next_text, Text::UnixMillis)
    }

    fn serialize_i64(self, value: i64) -> Done {
        match std::mem::replace(&mut self.next_text, Text::Quoted) {
            Text::UnixMillis => self.plain(&Timestamp::from_nanos(value).as_millis()),
            _ => self.plain(&value),
        }
    }

    fn serialize_str(self, text: &str) -> Done {
        match std::mem::replace(&mut self.next_text, Text::Quoted) {
            Text::Bare => self.out.write_all(text.as_bytes()).map_err(Error::io),
            _ => self.plain(text),
        }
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
        self.plain(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &'static str, value: &T) -> Done {
        if name == Decimal::SERDE_NAME {
            self.next_text = Text::Bare;
        } else if self.unix_ms && name == Timestamp::SERDE_NAME {
            self.next_text = Text::UnixMillis;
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
struct Compound<'s, 'a> {
    serializer: &'s mut Serializer<'a>,
    is_empty: bool,
    close: &'static str,
}

impl Compound<'_, '_> {
    fn item<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        if !std::mem::take(&mut self.is_empty) {
            self.serializer.out.push(b',');
        }
        value.serialize(&mut *self.serializer)
    }

    fn after_colon<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        self.serializer.out.push(b':');
        value.serialize(&mut *self.serializer)
    }

    fn close(self) -> Done {
        self.serializer.out.extend_from_slice(self.close.as_bytes());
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
        let start = self.serializer.out.len() + usize::from(!self.is_empty);
        self.item(key)?;
        let out = &mut *self.serializer.out;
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
