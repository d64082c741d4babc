//! Reads one stored column as values.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use compact_str::CompactString;
use keyweir_state::{Decimal, Value};
use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::{AsBytes, DataType, Int96};
use parquet::errors::ParquetError;
use parquet::schema::types::ColumnDescriptor;

use crate::binary;

/// What a column's numbers or bytes stand for.
#[derive(Clone, Copy)]
enum Meaning {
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
    fn of(column: &ColumnDescriptor, spells_local_times: bool) -> Self {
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

    #[inline(always)]
    fn of_integer(self, number: i64, unsigned: u64) -> Value {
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
    fn of_bytes(self, bytes: &[u8]) -> Value {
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
fn of_int96(time: &Int96) -> Value {
    let micros = time.to_micros();
    if micros.checked_mul(1000).is_some() { binary::instant(time.to_nanos(), 1) } else { binary::instant(micros, 1000) }
}

/// Some rows of a column. Each entry has a value, which is NULL unless it is defined all the way down.
#[derive(Default)]
pub(super) struct Entries {
    pub values: Vec<Value>,
    /// For each entry, how many of the fields above it are there, and which list it goes on. Either may be empty.
    pub definitions: Vec<i16>,
    pub repetitions: Vec<i16>,
    /// The next to be taken.
    pub at: usize,
}

pub(super) struct Leaf {
    reader: ColumnReader,
    meaning: Meaning,
    defined: i16,
    listed: Arc<AtomicI64>,
    /// How many more bytes its values may take.
    room: usize,
}

/// A few bytes can stand for a list of any length, or for a long text any number of times. A chunk is meant to hold a
/// small part of these.
const MOST_LISTED: i64 = 8_000_000;
const MOST_BYTES: usize = 512 << 20;

fn oversize(what: &str) -> ParquetError {
    ParquetError::External(Box::new(std::io::Error::other(format!("a few of its rows hold over {what}"))))
}

/// The pages of a column inside a list. `listed` counts the values of those that the rows in hand have needed.
struct Counted<P> {
    pages: P,
    listed: Arc<AtomicI64>,
}

impl<P: PageReader> Iterator for Counted<P> {
    type Item = Result<Page, ParquetError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl<P: PageReader> PageReader for Counted<P> {
    fn get_next_page(&mut self) -> Result<Option<Page>, ParquetError> {
        let page = self.pages.get_next_page()?;
        let count = page.as_ref().filter(|page| page.is_data_page()).map_or(0, |page| page.num_values().into());
        let is_too_many = self.listed.fetch_add(count, Relaxed).max(0) + count > MOST_LISTED;
        if is_too_many { Err(oversize("8 million items")) } else { Ok(page) }
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>, ParquetError> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<(), ParquetError> {
        self.pages.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool, ParquetError> {
        self.pages.at_record_boundary()
    }
}

/// Has `$body` use the reader of whichever type `$reader` is.
macro_rules! with_reader {
    ($reader:expr, $name:ident => $body:expr, $($variant:ident),*) => {
        match $reader { $(ColumnReader::$variant($name) => $body,)* }
    };
}

impl Leaf {
    pub fn new(pages: impl PageReader + 'static, column: &Arc<ColumnDescriptor>, spells_local_times: bool) -> Self {
        let (meaning, listed) = (Meaning::of(column, spells_local_times), Arc::<AtomicI64>::default());
        let pages: Box<dyn PageReader> = if column.max_rep_level() > 0 {
            Box::new(Counted { pages, listed: listed.clone() })
        } else {
            Box::new(pages)
        };
        Self {
            reader: get_column_reader(column.clone(), pages),
            meaning,
            defined: column.max_def_level(),
            listed,
            room: MOST_BYTES,
        }
    }

    pub fn skip(&mut self, rows: usize) -> Result<(), ParquetError> {
        self.listed.store(i64::MIN, Relaxed);
        let skipped = with_reader!(
            &mut self.reader, it => it.skip_records(rows)?,
            BoolColumnReader, Int32ColumnReader, Int64ColumnReader, Int96ColumnReader, FloatColumnReader,
            DoubleColumnReader, ByteArrayColumnReader, FixedLenByteArrayColumnReader
        );
        all_there(skipped == rows)
    }

    /// Replaces `out` with its next `rows`.
    pub fn read(&mut self, rows: usize, out: &mut Entries) -> Result<(), ParquetError> {
        self.listed.store(0, Relaxed);
        let (meaning, wanted) = (self.meaning, (rows, self.defined, &mut self.room));
        match &mut self.reader {
            ColumnReader::BoolColumnReader(it) => read(it, wanted, out, |truth| (*truth).into()),
            ColumnReader::Int32ColumnReader(it) => {
                read(it, wanted, out, |number| meaning.of_integer((*number).into(), number.cast_unsigned().into()))
            }
            ColumnReader::Int64ColumnReader(it) => {
                read(it, wanted, out, |number| meaning.of_integer(*number, number.cast_unsigned()))
            }
            ColumnReader::Int96ColumnReader(it) => read(it, wanted, out, of_int96),
            ColumnReader::FloatColumnReader(it) => read(it, wanted, out, |float| binary::single(*float)),
            ColumnReader::DoubleColumnReader(it) => read(it, wanted, out, |float| binary::double(*float)),
            ColumnReader::ByteArrayColumnReader(it) => read(it, wanted, out, |bytes| meaning.of_bytes(bytes.data())),
            ColumnReader::FixedLenByteArrayColumnReader(it) => {
                read(it, wanted, out, |bytes| meaning.of_bytes(bytes.data()))
            }
        }
    }
}

pub(super) fn all_there(is_so: bool) -> Result<(), ParquetError> {
    is_so.then_some(()).ok_or_else(|| ParquetError::General("a column has other rows than its footer says".to_owned()))
}

#[inline(never)]
fn read<T: DataType>(
    reader: &mut ColumnReaderImpl<T>,
    (rows, defined, room): (usize, i16, &mut usize),
    out: &mut Entries,
    convert: impl Fn(&T::T) -> Value,
) -> Result<(), ParquetError> {
    let Entries { values, definitions, repetitions, at } = out;
    let mut stored = Vec::with_capacity(rows);
    values.clear();
    definitions.clear();
    repetitions.clear();
    *at = 0;
    let (found, _, entries) = reader.read_records(rows, Some(definitions), Some(repetitions), &mut stored)?;
    *room = room.checked_sub(stored.iter().map(|it| it.as_bytes().len()).sum()).ok_or_else(|| oversize("512 MiB"))?;
    if stored.len() == entries {
        values.extend(stored.iter().map(convert));
    } else {
        let mut stored = stored.iter().map(convert);
        values
            .extend(definitions.iter().map(|it| if *it == defined { stored.next() } else { None }.unwrap_or_default()));
    }
    all_there(found == rows && values.len() >= rows)
}
