//! Spans and zones are stored as people write them.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Span, TimeZone};

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse_signed(&String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

impl Serialize for TimeZone {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for TimeZone {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::codec;

    #[test]
    fn spans_and_zones_come_back_as_they_were() {
        let odd = [Duration::from_nanos(90_000_000_001), Duration::MAX].map(Span::from);
        let written = ["0s", "24h", "1d", "7d", "1w", "3mo", "-5h30m"].map(|text| Span::parse_signed(text).unwrap());
        for span in written.into_iter().chain(odd) {
            assert_eq!(codec::decode::<Span>(&codec::encode(&span)).ok(), Some(span));
        }
        for zone in ["UTC", "Asia/Kolkata", "+05:30"].map(|text| text.parse::<TimeZone>().unwrap()) {
            assert_eq!(codec::decode::<TimeZone>(&codec::encode(&zone)).ok(), Some(zone));
        }
    }
}
