//! Unix times whose unit is not given.

/// Follows a time that a [`Timestamp`](super::Timestamp) can't hold, in a message.
pub const OUT_OF_RANGE: &str = "is outside the years 1678 to 2261";

/// The nanoseconds in the unit that puts a time of this size after 1973, unless it is too small for that.
#[inline]
pub fn nanos_per_unit(whole: i128) -> Option<i64> {
    match whole {
        ..100_000_000 => None,
        100_000_000..100_000_000_000 => Some(1_000_000_000),
        100_000_000_000..100_000_000_000_000 => Some(1_000_000),
        100_000_000_000_000..100_000_000_000_000_000 => Some(1_000),
        _ => Some(1),
    }
}
