use std::fmt;
use std::str::FromStr;

use compact_str::CompactString;

use super::TimeError;

/// A time zone: `UTC`, a name such as `America/New_York`, or an offset such as `+05:30`.
///
/// The rules come from a database inside the program, so every node of a cluster agrees on them.
#[derive(Clone, PartialEq, Eq)]
pub struct TimeZone {
    name: CompactString,
    rules: jiff::tz::TimeZone,
}

impl TimeZone {
    /// Coordinated Universal Time, the default.
    pub const UTC: Self = Self { name: CompactString::const_new("UTC"), rules: jiff::tz::TimeZone::UTC };

    /// The zone's rules.
    pub fn as_jiff(&self) -> &jiff::tz::TimeZone {
        &self.rules
    }
}

impl Default for TimeZone {
    fn default() -> Self {
        Self::UTC
    }
}

impl FromStr for TimeZone {
    type Err = TimeError;

    fn from_str(text: &str) -> Result<Self, TimeError> {
        if text.eq_ignore_ascii_case("UTC") || text.eq_ignore_ascii_case("Z") {
            return Ok(Self::UTC);
        }
        let rules = if text.starts_with(['+', '-']) {
            jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(text)
        } else {
            jiff::tz::TimeZoneDatabase::bundled().get(text)
        };
        let rules = rules.ok().filter(|rules| !rules.is_unknown()).ok_or_else(|| {
            TimeError::new(text, "is not a time zone; use a name like America/New_York, an offset like +05:30, or UTC")
        })?;
        Ok(Self { name: rules.iana_name().unwrap_or(text).into(), rules })
    }
}

impl fmt::Display for TimeZone {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.name)
    }
}

impl fmt::Debug for TimeZone {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_offsets_are_zones() {
        for (text, name) in [("europe/moscow", "Europe/Moscow"), ("+05:30", "+05:30"), ("utc", "UTC")] {
            assert_eq!(text.parse::<TimeZone>().unwrap().to_string(), name);
        }
        assert!("Mars/Olympus".parse::<TimeZone>().unwrap_err().to_string().contains("`Mars/Olympus`"));
    }
}
