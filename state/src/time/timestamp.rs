use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::TimeError;
use super::unix::{OUT_OF_RANGE, nanos_per_unit};
use crate::Decimal;

/// An instant, as nanoseconds since 1970-01-01T00:00:00Z. It covers the years 1678 to 2261.
///
/// In text formats it is written as RFC 3339, and read from that or from Unix time, whose size tells its unit.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    /// The earliest instant.
    pub const MIN: Self = Self(i64::MIN);
    /// The latest instant.
    pub const MAX: Self = Self(i64::MAX);
    /// The newtype that wraps an instant's text, by which Keyweir's own formats know it for a time.
    pub const SERDE_NAME: &'static str = "$keyweir::Timestamp";

    /// The instant this many nanoseconds after the Unix epoch.
    #[inline]
    pub const fn from_nanos(nanos: i64) -> Self {
        Self(nanos)
    }

    /// The instant this many microseconds after the Unix epoch, or the nearest one in range.
    #[inline]
    pub const fn from_micros(micros: i64) -> Self {
        Self(micros.saturating_mul(1_000))
    }

    /// The instant this many milliseconds after the Unix epoch, or the nearest one in range.
    #[inline]
    pub const fn from_millis(millis: i64) -> Self {
        Self(millis.saturating_mul(1_000_000))
    }

    /// The instant this many seconds after the Unix epoch, or the nearest one in range.
    #[inline]
    pub const fn from_seconds(seconds: i64) -> Self {
        Self(seconds.saturating_mul(1_000_000_000))
    }

    /// Nanoseconds since the Unix epoch.
    #[inline]
    pub const fn as_nanos(self) -> i64 {
        self.0
    }

    /// Milliseconds since the Unix epoch, rounded down.
    #[inline]
    pub const fn as_millis(self) -> i64 {
        self.0.div_euclid(1_000_000)
    }

    /// Seconds since the Unix epoch, rounded down.
    #[inline]
    pub const fn as_seconds(self) -> i64 {
        self.0.div_euclid(1_000_000_000)
    }

    /// This instant moved by `nanos`, stopping at the ends of the range.
    #[inline]
    pub const fn saturating_add_nanos(self, nanos: i64) -> Self {
        Self(self.0.saturating_add(nanos))
    }

    /// The instant `duration` later, if it is in range.
    #[inline]
    pub fn checked_add(self, duration: Duration) -> Option<Self> {
        self.0.checked_add_unsigned(duration.as_nanos().try_into().ok()?).map(Self)
    }

    /// The instant `duration` earlier, if it is in range.
    #[inline]
    pub fn checked_sub(self, duration: Duration) -> Option<Self> {
        self.0.checked_sub_unsigned(duration.as_nanos().try_into().ok()?).map(Self)
    }

    /// The instant `duration` later, or the latest one.
    #[inline]
    pub fn saturating_add(self, duration: Duration) -> Self {
        self.checked_add(duration).unwrap_or(Self::MAX)
    }

    /// The instant `duration` earlier, or the earliest one.
    #[inline]
    pub fn saturating_sub(self, duration: Duration) -> Self {
        self.checked_sub(duration).unwrap_or(Self::MIN)
    }

    /// How long after `earlier` this instant is, or zero if it isn't after it.
    #[inline]
    pub fn saturating_duration_since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.max(earlier.0).abs_diff(earlier.0))
    }

    /// The same instant for calendar arithmetic.
    pub fn as_jiff(self) -> jiff::Timestamp {
        jiff::Timestamp::from_nanosecond(self.0.into()).expect("jiff's range is the wider")
    }

    fn from_unix(number: Decimal) -> Result<Self, TimeError> {
        let error = |problem| TimeError::new(&number.to_string(), problem);
        let unit = nanos_per_unit(number.trunc().mantissa().abs())
            .ok_or_else(|| error("is too small to tell its unit; read it as a number, and convert that"))?;
        let nanos = number.checked_mul(unit.into()).and_then(|nanos| nanos.floor().mantissa().try_into().ok());
        nanos.map(Self).ok_or_else(|| error(OUT_OF_RANGE))
    }
}

/// The same instant, or the nearest one in range.
///
/// ```
/// # use keyweir_state::Timestamp;
/// # use std::time::{Duration, UNIX_EPOCH};
/// assert_eq!(Timestamp::from(UNIX_EPOCH - Duration::from_secs(5)), Timestamp::from_seconds(-5));
/// ```
impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        match time.duration_since(SystemTime::UNIX_EPOCH) {
            Ok(after) => Self(0).saturating_add(after),
            Err(before) => Self(0).saturating_sub(before.duration()),
        }
    }
}

/// RFC 3339, in UTC.
impl fmt::Display for Timestamp {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.as_jiff(), formatter)
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// RFC 3339, with any offset.
impl FromStr for Timestamp {
    type Err = TimeError;

    fn from_str(text: &str) -> Result<Self, TimeError> {
        let instant: jiff::Timestamp =
            text.parse().map_err(|_| TimeError::new(text, "is not a time; write it like 2024-03-01T09:30:00Z"))?;
        instant.as_nanosecond().try_into().map(Self).map_err(|_| TimeError::new(text, OUT_OF_RANGE))
    }
}

impl Serialize for Timestamp {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !serializer.is_human_readable() {
            return serializer.serialize_i64(self.0);
        }
        serializer.serialize_newtype_struct(Self::SERDE_NAME, &Spelt(*self))
    }
}

/// A format that wants Unix time says, for this one value, that it isn't for people.
struct Spelt(Timestamp);

impl Serialize for Spelt {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => serializer.serialize_str(&compact_str::format_compact!("{}", self.0)),
            false => serializer.serialize_i64(self.0.0),
        }
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return i64::deserialize(deserializer).map(Self);
        }
        deserializer.deserialize_newtype_struct(Self::SERDE_NAME, Readable)
    }
}

struct Readable;

/// The smallest Unix time that is taken for nanoseconds.
const LEAST_NANOS: i64 = 100_000_000_000_000_000;

impl<'de> Visitor<'de> for Readable {
    type Value = Timestamp;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a time, as RFC 3339 text or Unix time")
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, deserializer: D) -> Result<Timestamp, D::Error> {
        deserializer.deserialize_any(self)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Timestamp, E> {
        text.parse().map_or_else(|_| text.parse(), Timestamp::from_unix).map_err(E::custom)
    }

    #[inline]
    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Timestamp, E> {
        if value >= LEAST_NANOS {
            return Ok(Timestamp(value));
        }
        Timestamp::from_unix(value.into()).map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Timestamp, E> {
        Timestamp::from_unix(value.into()).map_err(E::custom)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Timestamp, E> {
        self.visit_str(&value.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_formats_take_rfc_3339_and_unix_time_in_any_unit() {
        let time = Timestamp::from_millis(1_700_000_000_250);
        assert_eq!(serde_json::to_string(&time).unwrap(), r#""2023-11-14T22:13:20.25Z""#);
        for json in [r#""2023-11-14T23:13:20.250+01:00""#, "1700000000.25", "1700000000250", r#""1700000000250000""#] {
            assert_eq!(serde_json::from_str::<Timestamp>(json).unwrap(), time, "{json}");
        }
        for json in ["12", r#""3000-01-01T00:00:00Z""#, r#""soon""#, "99999999999"] {
            assert!(serde_json::from_str::<Timestamp>(json).is_err(), "{json}");
        }
    }

    #[test]
    fn arithmetic_stops_at_the_ends_of_the_range() {
        assert_eq!(Timestamp::MIN.checked_add(Duration::from_nanos(u64::MAX)), Some(Timestamp::MAX));
        assert_eq!(Timestamp::default().saturating_sub(Duration::MAX), Timestamp::MIN);
        assert_eq!(Timestamp::from_nanos(-1).as_millis(), -1);
    }
}
