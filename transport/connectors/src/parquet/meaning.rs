//! The values that a column's numbers or bytes stand for.

use compact_str::CompactString;
use keyweir_state::{Decimal, Value};
use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::data_type::Int96;
use parquet::schema::types::ColumnDescriptor;

use crate::binary;

#[derive(Clone, Copy)]
pub(super) enum Meaning {
    Plain,
    Unsigned,
    Decimal(u32),
    Date,
    /// Each of these has the nanoseconds in its unit.
    Clock(i64),
    Instant(i64),
    LocalTime(i64),
    Text,
    Uuid,
    Half,
}

impl Meaning {
    pub fn of(column: &ColumnDescriptor, spells_local_times: bool) -> Self {
        use ConvertedType as Old;
        let nanos = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => 1_000_000,
            TimeUnit::MICROS => 1_000,
            TimeUnit::NANOS => 1,
        };
        match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Timestamp(it)), _) if spells_local_times && !it.is_adjusted_to_u_t_c => {
                Self::LocalTime(nanos(&it.unit))
            }
            (Some(LogicalType::Timestamp(it)), _) => Self::Instant(nanos(&it.unit)),
            (Some(LogicalType::Time(it)), _) => Self::Clock(nanos(&it.unit)),
            (Some(LogicalType::Uuid), _) => Self::Uuid,
            (Some(LogicalType::Float16), _) => Self::Half,
            (_, Old::TIMESTAMP_MILLIS) => Self::Instant(1_000_000),
            (_, Old::TIMESTAMP_MICROS) => Self::Instant(1_000),
            (_, Old::TIME_MILLIS) => Self::Clock(1_000_000),
            (_, Old::TIME_MICROS) => Self::Clock(1_000),
            (_, Old::DATE) => Self::Date,
            (_, Old::DECIMAL) => Self::Decimal(column.type_scale().unsigned_abs()),
            (_, Old::UTF8 | Old::ENUM | Old::JSON) => Self::Text,
            (_, Old::UINT_8 | Old::UINT_16 | Old::UINT_32 | Old::UINT_64) => Self::Unsigned,
            _ => Self::Plain,
        }
    }

    /// The decimal places of an integer, if it stands for a number with a sign.
    pub fn scale(self) -> Option<u8> {
        match self {
            Self::Plain => Some(0),
            Self::Decimal(scale) => scale.try_into().ok(),
            _ => None,
        }
    }

    pub fn of_integer(self, number: i64, unsigned: u64) -> Value {
        match self {
            Self::Unsigned => Value::Number(unsigned.into()),
            Self::Decimal(scale) => Decimal::new(number.into(), scale).into(),
            Self::Date => binary::day(number as i32),
            Self::Clock(unit) => binary::clock(number, unit),
            Self::Instant(unit) => binary::instant(number, unit),
            Self::LocalTime(unit) => binary::local_time(number, unit),
            _ => number.into(),
        }
    }

    #[inline(always)]
    pub fn of_bytes(self, bytes: &[u8]) -> Value {
        match (self, bytes) {
            (Self::Text, _) => CompactString::from_utf8(bytes).map_or_else(|_| bytes.to_vec().into(), Value::Text),
            (Self::Decimal(scale), _) => binary::decimal(bytes, scale),
            (Self::Uuid, _) if bytes.len() == 16 => {
                let parts = [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| crate::message::hexadecimal("", &bytes[part]));
                parts.join("-").into()
            }
            (Self::Half, &[low, high]) => binary::single(half::f16::from_le_bytes([low, high]).to_f32()),
            _ => bytes.to_vec().into(),
        }
    }
}

/// The time that Impala, Hive and Spark write.
pub(super) fn of_int96(time: &Int96) -> Value {
    let micros = time.to_micros();
    if micros.checked_mul(1000).is_some() { binary::instant(time.to_nanos(), 1) } else { binary::instant(micros, 1000) }
}
