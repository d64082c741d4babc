//! Gives serde one value of a record, from CSV or JSON. No number passes through a float unless a float is asked for.

use std::fmt::Display;
use std::sync::Mutex;

use compact_str::{CompactString, ToCompactString};
use keyweir_state::{Decimal, Timestamp};
use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{self, Deserializer, IntoDeserializer, Visitor};

use super::cell::{RawField, RawKind};
use super::numbers::NumberStyle;
use super::time::TimeParser;
use super::{Column, excerpt, json, quote};
use crate::RepeatedHour;

/// The name under which a type asks `serde_json` for a value's own text, as `Decimal` does.
const RAW_JSON: &str = "$serde_json::private::RawValue";

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("{0} is missing")]
    MissingField(&'static str),
    #[error("{0}")]
    Other(String),
}

impl de::Error for Error {
    fn custom<T: Display>(message: T) -> Self {
        Self::Other(excerpt(&message.to_string(), 400))
    }

    fn missing_field(field: &'static str) -> Self {
        Self::MissingField(field)
    }
}

/// How times are read.
#[derive(Clone, Copy)]
pub(super) struct Times<'a> {
    pub parser: &'a TimeParser,
    /// Where to collect their texts, in place of reading them.
    pub seen: Option<&'a Mutex<Vec<String>>>,
    /// Where to note that one of them comes twice.
    pub repeated_hour: &'a std::cell::Cell<Option<RepeatedHour>>,
}

#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    cell: RawField<'a>,
    /// What errors call it. A value inside another has no name.
    name: &'a str,
    style: NumberStyle,
    times: Times<'a>,
}

impl<'a> Field<'a> {
    pub fn new(cell: RawField<'a>, times: Times<'a>) -> Self {
        Self { cell, name: "", style: NumberStyle::PLAIN, times }
    }

    #[inline]
    pub fn of_column(cell: RawField<'a>, column: &'a Column, times: Times<'a>) -> Self {
        Self { cell, name: &column.name, style: column.numbers.style, times }
    }

    #[cold]
    fn fault(&self, problem: impl Display) -> Error {
        let message = match self.cell.is_absent() {
            true if self.name.is_empty() => "a value is missing".to_owned(),
            true => format!("{} is missing", self.name),
            false => format!("{} {} {problem}", self.name, quote(&self.cell.text())),
        };
        Error::Other(message.trim_start().to_owned())
    }

    #[inline(always)]
    fn named<T>(&self, result: Result<T, Error>) -> Result<T, Error> {
        #[cold]
        fn after(name: &str, error: Error) -> Error {
            if name.is_empty() { error } else { Error::Other(format!("{name}: {error}")) }
        }

        result.map_err(|error| after(self.name, error))
    }

    #[inline]
    fn decimal(&self) -> Result<Decimal, Error> {
        self.style.parse(&self.cell.text()).map_err(|fault| self.fault(fault))
    }

    #[inline(never)]
    fn plain_number(self) -> Result<CompactString, Error> {
        Ok(self.decimal()?.to_compact_string())
    }

    #[inline(always)]
    fn time(&self) -> Result<Timestamp, Error> {
        match self.times.parser.unix_time(self.cell.raw) {
            Some(time) if self.times.seen.is_none() && !self.cell.is_absent() => Ok(time),
            _ => self.spelt_time(),
        }
    }

    #[inline(never)]
    fn spelt_time(&self) -> Result<Timestamp, Error> {
        let text = self.cell.text();
        let Some(seen) = self.times.seen else {
            let located = self.times.parser.parse(&text).map_err(|problem| self.fault(problem))?;
            return Ok(located.noting(self.times.repeated_hour));
        };
        seen.lock().expect("nothing panics while it holds the lock").push(text.into_owned());
        Ok(Timestamp::default())
    }

    fn entries(self) -> MapDeserializer<'a, impl Iterator<Item = (Self, Self)>, Error> {
        let field = move |cell| Self::new(cell, self.times);
        MapDeserializer::new(json::entries(self.cell.raw).map(move |(key, value)| (field(key), field(value))))
    }

    /// Visits a number for a type that doesn't say what it wants. One that a float can't hold goes as text.
    fn visit_number<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let raw = self.cell.raw;
        if let Ok(number) = raw.parse() {
            return visitor.visit_u64(number);
        }
        if let Ok(number) = raw.parse() {
            return visitor.visit_i64(number);
        }
        let is_exact = |float: &f64| raw.parse::<Decimal>().ok() == format!("{float:e}").parse().ok();
        match raw.parse::<f64>().ok().filter(|float| float.is_finite() && is_exact(float)) {
            Some(float) => visitor.visit_f64(float),
            None => visitor.visit_str(raw),
        }
    }
}

impl<'a> IntoDeserializer<'a, Error> for Field<'a> {
    type Deserializer = Self;

    #[inline]
    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! integers {
    ($($method:ident $visit:ident $kind:ty),*) => {
        $(#[inline]
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
            if let Ok(number) = self.cell.text().parse::<$kind>() {
                return self.named(visitor.$visit(number));
            }
            let number = self.decimal()?;
            let whole = number.to_i128().filter(|_| number.floor() == number).and_then(|whole| whole.try_into().ok());
            self.named(visitor.$visit(whole.ok_or_else(|| self.fault(concat!("doesn't fit ", stringify!($kind))))?))
        })*
    };
}

impl<'a> Deserializer<'a> for Field<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let RawField { raw, kind } = self.cell;
        self.named(match kind {
            RawKind::Missing | RawKind::Null => visitor.visit_unit(),
            RawKind::Bool => visitor.visit_bool(raw == "true"),
            RawKind::Number => self.visit_number(visitor),
            RawKind::Plain if json::is_number(raw) => self.visit_number(visitor),
            RawKind::Plain if matches!(raw, "true" | "false") => visitor.visit_bool(raw == "true"),
            RawKind::Nested if raw.starts_with('{') => self.entries().deserialize_any(visitor),
            RawKind::Nested => {
                SeqDeserializer::new(json::items(raw).map(|item| Self::new(item, self.times))).deserialize_any(visitor)
            }
            _ => visitor.visit_str(&self.cell.text()),
        })
    }

    integers!(
        deserialize_i8 visit_i8 i8, deserialize_i16 visit_i16 i16, deserialize_i32 visit_i32 i32,
        deserialize_i64 visit_i64 i64, deserialize_i128 visit_i128 i128, deserialize_u8 visit_u8 u8,
        deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32, deserialize_u64 visit_u64 u64,
        deserialize_u128 visit_u128 u128
    );

    fn deserialize_f32<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_f64(visitor)
    }

    #[inline]
    fn deserialize_f64<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let plain =
            self.cell.text().parse::<f64>().ok().filter(|float| self.style.has_decimal_point() && float.is_finite());
        self.named(visitor.visit_f64(plain.map_or_else(|| self.decimal().map(Decimal::to_f64), Ok)?))
    }

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let text = self.cell.text();
        let is_any_of = |spellings: [&str; 3]| spellings.iter().any(|spelling| text.eq_ignore_ascii_case(spelling));
        match (is_any_of(["true", "1", "yes"]), is_any_of(["false", "0", "no"])) {
            (false, false) => Err(self.fault("is neither true nor false")),
            (value, _) => visitor.visit_bool(value),
        }
    }

    #[inline(always)]
    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.cell.kind {
            // An empty CSV cell is empty text to a type that can't be absent, but JSON's `null` is not.
            RawKind::Null if !self.cell.raw.is_empty() => Err(self.fault("")),
            RawKind::Nested | RawKind::Missing => Err(self.fault("is not text")),
            _ => self.named(visitor.visit_str(&self.cell.text())),
        }
    }

    #[inline(always)]
    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_char<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.cell.is_absent() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    #[inline(always)]
    fn deserialize_newtype_struct<V: Visitor<'a>>(self, name: &'static str, visitor: V) -> Result<V::Value, Error> {
        if name == Timestamp::SERDE_NAME {
            // The smallest count that a `Timestamp` takes for nanoseconds; an earlier time must go as text.
            const LEAST_NANOS: i64 = 100_000_000_000_000_000;
            let time = self.time()?;
            return match time.as_nanos() {
                nanos @ LEAST_NANOS.. => visitor.visit_i64(nanos),
                _ => visitor.visit_str(&time.to_compact_string()),
            };
        }
        if name != RAW_JSON {
            return visitor.visit_newtype_struct(self);
        }
        if self.cell.kind == RawKind::Number || self.style.has_decimal_point() && json::is_number(self.cell.raw) {
            return self.named(visitor.visit_str(self.cell.raw));
        }
        visitor.visit_str(&self.plain_number()?)
    }

    fn deserialize_enum<V: Visitor<'a>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        self.named(match self.cell.kind {
            RawKind::Nested => visitor.visit_enum(MapAccessDeserializer::new(self.entries())),
            _ => visitor.visit_enum(self.cell.text().as_ref().into_deserializer()),
        })
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        bytes byte_buf unit unit_struct seq tuple tuple_struct map struct identifier
    }
}
