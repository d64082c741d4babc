//! A file's description, and the bytes of the columns that are in use.

use std::io::{self, Read, Seek, SeekFrom};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};

use super::rows::RowReader;
use super::tree::Projection;
use crate::format::excerpt;
use crate::location::Contents;

const MOST_FOOTER_BYTES: u64 = 64 << 20;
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

pub(crate) struct ParquetFile {
    contents: Shared,
    pub(super) metadata: Arc<ParquetMetaData>,
    /// Of the footer, which has the size and the statistics of every column.
    pub(super) checksum: u32,
    pub(super) size: u64,
}

impl ParquetFile {
    pub fn open(mut contents: Box<dyn Contents>) -> io::Result<Self> {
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
        Ok(Self { contents, metadata, checksum: crc32fast::hash(&footer), size })
    }

    pub(super) fn rows(&self) -> u64 {
        self.metadata.file_metadata().num_rows() as u64
    }

    /// Its first rows as JSON Lines, and whether those are all.
    pub fn head(&self) -> io::Result<(Vec<u8>, bool)> {
        let (projection, mut text, mut count) =
            (Projection::new(&self.metadata, &[String::new()], true)?, Vec::new(), 0);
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
        ranges
            .map(|(start, length)| Ok(Arc::new(Stored { start, bytes: self.contents.part(start, length)? })))
            .collect()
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
pub(super) struct Stored {
    /// Its place in the file.
    start: u64,
    pub bytes: Bytes,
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
