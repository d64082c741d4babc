//! A file's description, and the bytes of the columns that are in use.

use std::io::{self, Read, Seek, SeekFrom};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use compact_str::CompactString;
use keyweir_state::Value;
use parquet::column::page::PageReader;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use super::rows::RowReader;
use super::tree::Projection;
use crate::format::excerpt;
use crate::location::Contents;

const MOST_FOOTER_BYTES: u64 = 64 << 20;
const MOST_DEPTH: usize = 100;
/// What the columns in use may take of one row group, as they are stored. They are held in memory.
const MOST_GROUP_BYTES: u64 = 1 << 30;

/// A head has this many rows, or about this many bytes of them.
const HEAD_ROWS: usize = 200;
const HEAD_BYTES: usize = 256 << 10;

pub(super) fn damaged(how: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, excerpt(&how.to_string(), 300))
}

/// The `parquet` crate panics at some damage.
pub(super) fn guarded<T>(work: impl FnOnce() -> Result<T, ParquetError>) -> io::Result<T> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Err(ParquetError::External(error))) => Err(error.downcast().map_or_else(damaged, |error| *error)),
        Ok(outcome) => outcome.map_err(damaged),
        Err(_) => Err(damaged("a page is not as Parquet has them")),
    }
}

/// The fields that a path such as `symbol=BTC/0.parquet` gives each row. Hive, Spark and DuckDB leave them out of the file.
fn partitions(path: &str) -> Vec<(CompactString, Value)> {
    let value = |text: &str| match text.parse::<i64>() {
        Ok(number) if number.to_string() == text => number.into(),
        _ if ["NULL", "__HIVE_DEFAULT_PARTITION__"].contains(&text) => Value::Null,
        _ => percent_encoding::percent_decode_str(text).decode_utf8_lossy().as_ref().into(),
    };
    let folders = path.rsplit(std::path::is_separator).skip(1).filter_map(|folder| folder.split_once('='));
    let mut fields = Vec::new();
    for (name, text) in folders.filter(|(name, _)| !name.is_empty()) {
        if fields.iter().all(|(known, _)| known != name) {
            fields.insert(0, (CompactString::from(name), value(text)));
        }
    }
    fields
}

pub(crate) struct ParquetFile {
    contents: Shared,
    pub(super) metadata: Arc<ParquetMetaData>,
    /// Of the footer, which has the size and the statistics of every column.
    pub(super) checksum: u32,
    pub(super) size: u64,
    pub(super) partitions: Vec<(CompactString, Value)>,
}

impl ParquetFile {
    pub fn open(mut contents: Box<dyn Contents>, path: &str) -> io::Result<Self> {
        let size = contents.seek(SeekFrom::End(0))?;
        let contents = Shared { contents: Arc::new(contents.into()), position: 0, size };
        let end = contents.part(size.saturating_sub(8), 8)?;
        let length = match end[..] {
            [a, b, c, d, b'P', b'A', b'R', b'1'] => u64::from(u32::from_le_bytes([a, b, c, d])),
            _ => return Err(damaged("it doesn't end as Parquet does")),
        };
        if length > MOST_FOOTER_BYTES.min(size - 8) {
            return Err(damaged(format_args!("its footer claims {length} bytes, and the limit is 64 MiB")));
        }
        let footer = contents.part(size - 8 - length, length)?;
        if super::depth::of_schema(&footer).ok_or_else(|| damaged("its footer is malformed"))? > MOST_DEPTH {
            return Err(io::Error::other(format!("its fields are nested more than {MOST_DEPTH} deep")));
        }
        let metadata = Arc::new(guarded(|| ParquetMetaDataReader::decode_metadata(&footer))?);
        let is_inside = |column: &ColumnChunkMetaData| {
            let start = column.dictionary_page_offset().unwrap_or(column.data_page_offset());
            let range = u64::try_from(start).ok().zip(u64::try_from(column.compressed_size()).ok());
            column.file_path().is_none() && range.is_some_and(|(start, length)| start + length <= size)
        };
        let rows = metadata.row_groups().iter().try_fold(0i64, |rows, group| {
            rows.checked_add(group.num_rows())
                .filter(|_| group.num_rows() >= 0 && group.columns().iter().all(is_inside))
        });
        if rows != Some(metadata.file_metadata().num_rows()) {
            return Err(damaged("its footer describes rows that it doesn't have"));
        }
        Ok(Self { contents, metadata, checksum: crc32fast::hash(&footer), size, partitions: partitions(path) })
    }

    pub(super) fn rows(&self) -> u64 {
        self.metadata.file_metadata().num_rows() as u64
    }

    /// Its first rows as JSON Lines, and whether those are all.
    pub fn head(&self) -> io::Result<(Vec<u8>, bool)> {
        let (projection, mut text, mut count) = (Projection::new(self, &[String::new()], true), Vec::new(), 0);
        if let Some(group) = self.metadata.row_groups().iter().find(|group| group.num_rows() > 0) {
            let contents = Arc::new(self.contents.clone());
            let mut reader = guarded(|| RowReader::new(&projection, group, |_| contents.clone(), 0))?;
            while count < HEAD_ROWS.min(group.num_rows() as usize) && text.len() < HEAD_BYTES {
                text.extend(guarded(|| Ok(reader.next(1)?[0][0].to_json() + "\n"))?.bytes());
                count += 1;
            }
        }
        Ok((text, count as u64 == self.rows()))
    }

    /// The stored bytes of these columns of a row group.
    pub(super) fn fetch(&self, group: usize, leaves: &[usize]) -> io::Result<Vec<Arc<Stored>>> {
        let ranges = leaves.iter().map(|leaf| self.metadata.row_group(group).column(*leaf).byte_range());
        if ranges.clone().map(|(_, length)| length).sum::<u64>() > MOST_GROUP_BYTES {
            return Err(io::Error::other("the columns in use take over 1 GiB of one row group; write smaller groups"));
        }
        let fetch = |(leaf, (start, length)): (&usize, _)| {
            let stored = Stored { start, bytes: self.contents.part(start, length)?, unpacked_bytes: 0 };
            let unpacked_bytes = guarded(|| stored.measure(self.metadata.row_group(group).column(*leaf)))?;
            Ok(Arc::new(Stored { unpacked_bytes, ..stored }))
        };
        leaves.iter().zip(ranges).map(fetch).collect()
    }
}

/// A file that several readers use, each from its own position.
#[derive(Clone)]
struct Shared {
    contents: Arc<std::sync::Mutex<Box<dyn Contents>>>,
    position: u64,
    size: u64,
}

impl Shared {
    fn part(&self, position: u64, length: u64) -> io::Result<Bytes> {
        if position.saturating_add(length) > self.size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut bytes = vec![0; length as usize];
        Self { position, ..self.clone() }.read_exact(&mut bytes).map(|()| bytes.into())
    }
}

impl Read for Shared {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut contents = self.contents.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        contents.seek(SeekFrom::Start(self.position))?;
        contents.read(buffer).inspect(|length| self.position += *length as u64)
    }
}

impl Length for Shared {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Shared {
    type T = io::BufReader<Self>;

    fn get_read(&self, position: u64) -> Result<Self::T, ParquetError> {
        Ok(io::BufReader::new(Self { position, ..self.clone() }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self.part(start, length as u64)?)
    }
}

/// One column of one row group, in memory.
#[derive(Clone)]
pub(super) struct Stored {
    /// Its place in the file.
    start: u64,
    pub bytes: Bytes,
    /// About what its values take.
    pub unpacked_bytes: u64,
}

impl Stored {
    /// Few writers say what a column takes once its dictionary's texts are put in.
    fn measure(&self, column: &ColumnChunkMetaData) -> Result<u64, ParquetError> {
        let mut repeated = column.unencoded_byte_array_data_bytes().unwrap_or(0).unsigned_abs();
        if repeated == 0 && column.column_type() == parquet::basic::Type::BYTE_ARRAY {
            let mut pages = SerializedPageReader::new(Arc::new(self.clone()), column, 0, None)?;
            if pages.peek_next_page()?.is_some_and(|page| page.is_dict)
                && let Some(page) = pages.get_next_page()?
            {
                let mean = page.buffer().len() as u64 / u64::from(page.num_values().max(1));
                repeated = mean.saturating_mul(column.num_values().unsigned_abs());
            }
        }
        Ok(repeated.max(column.uncompressed_size().unsigned_abs()))
    }
}

impl Length for Stored {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for Stored {
    type T = <Bytes as ChunkReader>::T;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.bytes.get_read(start.wrapping_sub(self.start))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.bytes.get_bytes(start.wrapping_sub(self.start), length)
    }
}
