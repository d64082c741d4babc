//! Reads one stored column as values.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use keyweir_state::{Decimal, Value};
use parquet::basic::{Encoding, Type as Physical};
use parquet::column::page::{Page, PageReader};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::{AsBytes, DataType};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::{ColumnDescriptor, Type};

use super::meaning::{Meaning, of_int96};
use super::pages::Pages;
use crate::binary;

/// A few bytes can stand for a long text any number of times. A chunk is meant to hold a small part of this.
const MOST_BYTES: usize = 512 << 20;

/// A dictionary of up to so many entries is turned into values once, and not at each use.
const MOST_ENTRIES: u32 = 1 << 17;

/// The encodings of a page whose values are places in the dictionary.
pub(super) const INDEXES: [Encoding; 2] = [Encoding::RLE_DICTIONARY, Encoding::PLAIN_DICTIONARY];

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
    /// If it is there, the reader gives places in it.
    dictionary: Option<Vec<Value>>,
    /// Whether a copy of one of those takes memory of its own.
    has_long_entries: bool,
    defined: i16,
    /// See [`Pages::listed`].
    listed: Arc<AtomicI64>,
    /// How many more bytes its values may take.
    room: usize,
}

pub(super) fn oversize(what: &str) -> ParquetError {
    ParquetError::External(Box::new(std::io::Error::other(format!("a few of its rows hold over {what}"))))
}

fn heap_bytes(value: &Value) -> usize {
    match value {
        Value::Text(text) if text.is_heap_allocated() => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        _ => 0,
    }
}

/// A writer may give up its dictionary in the middle of a column.
fn has_only_indexes(column: &ColumnChunkMetaData) -> bool {
    match column.page_encoding_stats_mask() {
        Some(of_data) => of_data.encodings().all(|it| INDEXES.contains(&it)),
        None => column.encodings().all(|it| INDEXES.contains(&it) || it == Encoding::RLE),
    }
}

/// Has `$body` use the reader of whichever type `$reader` is.
macro_rules! with_reader {
    ($reader:expr, $name:ident => $body:expr, $($variant:ident),*) => {
        match $reader { $(ColumnReader::$variant($name) => $body,)* }
    };
}

impl Leaf {
    pub fn new(
        mut pages: impl PageReader + 'static,
        column: &ColumnChunkMetaData,
        spells_local_times: bool,
    ) -> Result<Self, ParquetError> {
        let own = column.column_descr_ptr();
        let meaning = Meaning::of(&own, spells_local_times);
        let is_indexed = has_only_indexes(column) && pages.peek_next_page()?.is_some_and(|page| page.is_dict);
        let first = if is_indexed { pages.get_next_page()? } else { None };
        let mut pages = Pages { first, rest: Some(Box::new(pages)), ..Pages::default() };
        let Some(Page::DictionaryPage { buf, num_values, encoding, .. }) =
            pages.first.take_if(|it| it.num_values() <= MOST_ENTRIES)
        else {
            return Ok(Self::of_pages(pages, own, meaning));
        };
        // The dictionary is read as a column of its own, and one of the numbers from 0 takes its place.
        let (levels, mut entries) = (Encoding::RLE, Entries::default());
        let first = Page::DataPage {
            buf,
            num_values,
            encoding: Encoding::PLAIN,
            def_level_encoding: levels,
            rep_level_encoding: levels,
            statistics: None,
        };
        let flat = ColumnDescriptor::new(own.self_type_ptr(), 0, 0, own.path().clone());
        Self::of_pages(Pages { first: Some(first), ..Pages::default() }, flat.into(), meaning)
            .read(num_values as usize, &mut entries)?;
        let buf = (0..num_values).flat_map(u32::to_le_bytes).collect::<Vec<_>>().into();
        (pages.first, pages.is_indexed) =
            (Some(Page::DictionaryPage { buf, num_values, encoding, is_sorted: false }), true);
        let index = Type::primitive_type_builder(own.name(), Physical::INT32).build()?;
        let indexes = ColumnDescriptor::new(index.into(), own.max_def_level(), own.max_rep_level(), own.path().clone());
        let has_long_entries = entries.values.iter().any(|entry| heap_bytes(entry) > 0);
        Ok(Self {
            dictionary: Some(entries.values),
            has_long_entries,
            ..Self::of_pages(pages, indexes.into(), meaning)
        })
    }

    fn of_pages(pages: Pages, column: Arc<ColumnDescriptor>, meaning: Meaning) -> Self {
        let (defined, listed) = (column.max_def_level(), Arc::<AtomicI64>::default());
        let pages = Pages { listed: (column.max_rep_level() > 0).then(|| listed.clone()), ..pages };
        Self {
            reader: get_column_reader(column, Box::new(pages)),
            meaning,
            dictionary: None,
            has_long_entries: false,
            defined,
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
        let Self { meaning, room, .. } = self;
        let (meaning, mut batch) = (*meaning, Batch { rows, defined: self.defined, room, out });
        match (&mut self.reader, &self.dictionary) {
            (ColumnReader::Int32ColumnReader(it), Some(entries)) => {
                let weigh = |index: &i32| if self.has_long_entries { heap_bytes(&entries[*index as usize]) } else { 0 };
                batch.read_with(
                    it,
                    weigh,
                    #[inline(always)]
                    |index, slot| slot.set(&entries[*index as usize]),
                )
            }
            (ColumnReader::Int32ColumnReader(it), _) if let Some(scale) = meaning.scale() => {
                batch.read_numbers(it, scale)
            }
            (ColumnReader::Int64ColumnReader(it), _) if let Some(scale) = meaning.scale() => {
                batch.read_numbers(it, scale)
            }
            (ColumnReader::Int64ColumnReader(it), _) if let Meaning::Instant(unit) = meaning => batch.read(
                it,
                #[inline(always)]
                |count| binary::instant(*count, unit),
            ),
            (ColumnReader::Int64ColumnReader(it), _) => {
                batch.read(it, |number| meaning.of_integer(*number, number.cast_unsigned()))
            }
            (ColumnReader::Int32ColumnReader(it), _) => {
                batch.read(it, |number| meaning.of_integer((*number).into(), number.cast_unsigned().into()))
            }
            (ColumnReader::BoolColumnReader(it), _) => batch.read(it, |truth| (*truth).into()),
            (ColumnReader::Int96ColumnReader(it), _) => batch.read(it, of_int96),
            (ColumnReader::FloatColumnReader(it), _) => batch.read(it, |float| binary::single(*float)),
            (ColumnReader::DoubleColumnReader(it), _) => batch.read(it, |float| binary::double(*float)),
            (ColumnReader::ByteArrayColumnReader(it), _) => batch.read(it, |bytes| meaning.of_bytes(bytes.data())),
            (ColumnReader::FixedLenByteArrayColumnReader(it), _) => {
                batch.read(it, |bytes| meaning.of_bytes(bytes.data()))
            }
        }
    }
}

pub(super) fn all_there(is_so: bool) -> Result<(), ParquetError> {
    is_so.then_some(()).ok_or_else(|| ParquetError::General("a column has other rows than its footer says".to_owned()))
}

struct Batch<'a> {
    rows: usize,
    defined: i16,
    room: &'a mut usize,
    out: &'a mut Entries,
}

impl Batch<'_> {
    #[inline(always)]
    fn read<T: DataType>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        convert: impl Fn(&T::T) -> Value,
    ) -> Result<(), ParquetError> {
        self.read_with(
            reader,
            |it| it.as_bytes().len(),
            #[inline(always)]
            |stored, slot| match (slot, convert(stored)) {
                (Value::Number(slot), Value::Number(number)) => *slot = number,
                (Value::Time(slot), Value::Time(time)) => *slot = time,
                (slot, value) => *slot = value,
            },
        )
    }

    /// No whole [`Value`] is made on the way, since copying one just after its parts were written stalls the processor.
    fn read_numbers<T: DataType<T: Copy + Into<i64>>>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        scale: u8,
    ) -> Result<(), ParquetError> {
        self.read_with(
            reader,
            |_| 0,
            #[inline(always)]
            |digits, slot| match (slot, Decimal::new(i128::from((*digits).into()), scale.into())) {
                (Value::Number(slot), Some(number)) => *slot = number,
                (slot, number) => *slot = number.into(),
            },
        )
    }

    /// Each value is written over one of the last batch, which is most likely of its kind.
    #[inline(never)]
    fn read_with<T: DataType>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        weigh: impl Fn(&T::T) -> usize,
        write: impl Fn(&T::T, &mut Value),
    ) -> Result<(), ParquetError> {
        let (Entries { values, definitions, repetitions, at }, mut stored) =
            (&mut *self.out, Vec::with_capacity(self.rows));
        definitions.clear();
        repetitions.clear();
        *at = 0;
        let (found, _, entries) = reader.read_records(self.rows, Some(definitions), Some(repetitions), &mut stored)?;
        *self.room = self.room.checked_sub(stored.iter().map(weigh).sum()).ok_or_else(|| oversize("512 MiB"))?;
        values.resize(entries, Value::Null);
        if stored.len() == entries {
            stored.iter().zip(values).for_each(|(stored, slot)| write(stored, slot));
        } else {
            let mut stored = stored.iter();
            for (level, slot) in definitions.iter().zip(values) {
                match if *level == self.defined { stored.next() } else { None } {
                    Some(stored) => write(stored, slot),
                    None => *slot = Value::Null,
                }
            }
        }
        all_there(found == self.rows && entries >= self.rows)
    }
}
