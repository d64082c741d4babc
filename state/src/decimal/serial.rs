//! Decimals through serde: compact in storage, and exact in text formats.

use std::fmt;

use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Decimal, DecimalError};

/// The stored form starts with one integer: the scale in this many low bits, and the zigzag mantissa above them.
const SCALE_BITS: u32 = 5;
/// In the place of the scale, it says that the true scale and mantissa follow.
const LONG_FORM: u64 = (1 << SCALE_BITS) - 1;
/// Asking `serde_json` for a newtype of this name gives a value's own text, where it would otherwise round a number to
/// an `f64`. Other formats treat it as any newtype.
const RAW_JSON: &str = "$serde_json::private::RawValue";

impl Decimal {
    /// The newtype that wraps a decimal's text, by which Keyweir's own formats know to write it as a bare number.
    pub const SERDE_NAME: &'static str = "$keyweir::Decimal";
}

impl Serialize for Decimal {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            return self.with_text(|text| serializer.serialize_newtype_struct(Self::SERDE_NAME, text));
        }
        let scale = u64::from(self.scale());
        match self.small().map(|mantissa| ((mantissa << 1) ^ (mantissa >> 63)) as u64) {
            Some(zigzag) if zigzag.leading_zeros() >= SCALE_BITS && scale < LONG_FORM => {
                ((zigzag << SCALE_BITS) | scale,).serialize(serializer)
            }
            _ => (LONG_FORM, (self.scale as u8, self.mantissa())).serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Decimal {
    #[inline(always)]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            return deserializer.deserialize_newtype_struct(RAW_JSON, Readable);
        }
        deserializer.deserialize_tuple(2, Stored)
    }
}

struct Stored;

impl<'de> Visitor<'de> for Stored {
    type Value = Decimal;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a stored decimal")
    }

    #[inline]
    fn visit_seq<A: SeqAccess<'de>>(self, mut parts: A) -> Result<Decimal, A::Error> {
        let head: u64 = parts.next_element()?.ok_or_else(|| de::Error::invalid_length(0, &self))?;
        if head & LONG_FORM != LONG_FORM {
            let zigzag = (head >> SCALE_BITS) as i64;
            return Ok(Decimal::from_parts(((zigzag >> 1) ^ -(zigzag & 1)).into(), (head & LONG_FORM) as u8));
        }
        let (scale, mantissa): (u8, i128) = parts.next_element()?.ok_or_else(|| de::Error::invalid_length(1, &self))?;
        Decimal::new(mantissa, scale.into()).ok_or_else(|| de::Error::custom(DecimalError::Overflow))
    }
}

struct Readable;

impl<'de> Visitor<'de> for Readable {
    type Value = Decimal;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a number, or text that spells one")
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, deserializer: D) -> Result<Decimal, D::Error> {
        deserializer.deserialize_any(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut raw: A) -> Result<Decimal, A::Error> {
        match raw.next_key::<compact_str::CompactString>()? {
            Some(name) if name == RAW_JSON => {
                let json: compact_str::CompactString = raw.next_value()?;
                self.visit_str(json.trim_matches('"'))
            }
            _ => Err(de::Error::invalid_type(de::Unexpected::Map, &self)),
        }
    }

    #[inline(always)]
    fn visit_str<E: de::Error>(self, text: &str) -> Result<Decimal, E> {
        Decimal::parse_usual(text.as_bytes()).map_or_else(|| self.visit_bytes(text.as_bytes()), Ok)
    }

    #[inline(never)]
    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Decimal, E> {
        Decimal::parse_bytes(bytes.trim_ascii())
            .map_err(|error| E::custom(format_args!("`{}`: {error}", String::from_utf8_lossy(bytes))))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Decimal, E> {
        Ok(value.into())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Decimal, E> {
        Ok(value.into())
    }

    fn visit_i128<E: de::Error>(self, value: i128) -> Result<Decimal, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_u128<E: de::Error>(self, value: u128) -> Result<Decimal, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Decimal, E> {
        self.visit_str(&compact_str::format_compact!("{value:e}"))
    }
}
