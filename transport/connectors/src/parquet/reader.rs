//! Cuts a file into chunks of rows. The reader only fetches the columns in use; they are unpacked on any core.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use keyweir_state::{Value, object};
use parquet::file::metadata::ParquetMetaData;
use serde::{Deserialize, Serialize};

use super::ParquetFile;
use super::footer::{Stored, guarded};
use super::rows::RowReader;
use super::tree::{Field, Projection};
use crate::format::values::ValueRows;
use crate::format::{Block, Decoder};
use crate::input_errors::{changed, describe_error, unreadable};
use crate::{Chunk, ConnectorError, Decode, Origin, Read, Records, SplitReader, blocking, stored};

/// A row group is cut into chunks of at most this many values, and about this many bytes once it is unpacked.
const CHUNK_VALUES: u64 = 1 << 20;
const CHUNK_BYTES: u64 = 16 << 20;
/// Smaller groups are joined up to this, since a chunk costs much the same to fold and to commit whatever its size.
const LEAST_BYTES: u64 = 6 << 20;

/// So many rows stay in the processor's cache between being unpacked and being used.
const BATCH_ROWS: usize = 512;

#[derive(Serialize, Deserialize)]
struct Cursor {
    /// How many rows have been read.
    rows: u64,
    /// See [`ParquetFile::checksum`].
    checksum: u32,
}

impl ParquetFile {
    /// How many rows come before `cursor`, which must be of this very file.
    pub fn rows_before(&self, name: &str, cursor: &[u8]) -> Result<u64, ConnectorError> {
        let Cursor { rows, checksum } = stored::decode(cursor, "a position in a Parquet file")?;
        (checksum == self.checksum).then_some(rows).ok_or_else(|| changed(name, "its footer is different"))
    }
}

/// What every chunk of a file is decoded with.
struct Reading<T> {
    name: String,
    metadata: Arc<ParquetMetaData>,
    projection: Projection,
    /// What the projection's fields are called.
    names: Vec<String>,
    decoder: Box<dyn Decoder<T>>,
}

pub(crate) struct ParquetReader<T> {
    file: Arc<ParquetFile>,
    reading: Arc<Reading<T>>,
    rows: u64,
    /// The row group that is being read, its first row, and its columns once they are fetched.
    group: usize,
    group_start: u64,
    stored: Option<Vec<Arc<Stored>>>,
}

impl<T: 'static> ParquetReader<T> {
    /// `fields` are those that `decoder` reads, if it takes text. With none it is given every field.
    pub fn new(
        name: &str,
        file: ParquetFile,
        decoder: Box<dyn Decoder<T>>,
        fields: Vec<String>,
        cursor: Option<&[u8]>,
    ) -> Result<Self, ConnectorError> {
        let (names, spells_local_times) = match decoder.of_values() {
            Some(decoder) => (decoder.fields().to_vec(), decoder.has_zone()),
            None => (if fields.is_empty() { vec![String::new()] } else { fields }, true),
        };
        let projection = Projection::new(&file, &names, spells_local_times);
        let rows = cursor.map_or(Ok(0), |cursor| file.rows_before(name, cursor))?;
        let reading = Reading { name: name.to_owned(), metadata: file.metadata.clone(), projection, names, decoder };
        Ok(Self { file: Arc::new(file), reading: Arc::new(reading), rows, group: 0, group_start: 0, stored: None })
    }

    fn group_end(&self) -> u64 {
        self.group_start + self.file.metadata.row_group(self.group).num_rows() as u64
    }

    /// How many of the group's rows make a chunk.
    fn chunk_rows(&self, stored: &[Arc<Stored>]) -> u64 {
        let (group, leaves) = (self.file.metadata.row_group(self.group), &self.reading.projection.leaves);
        let values =
            leaves.iter().map(|leaf| group.column(*leaf).num_values().unsigned_abs()).fold(0, u64::saturating_add);
        let (rows, bytes) =
            (group.num_rows() as u64, stored.iter().map(|it| it.unpacked_bytes).fold(0, u64::saturating_add));
        rows.div_ceil(values.max(rows.saturating_mul(4)).div_ceil(CHUNK_VALUES).max(bytes.div_ceil(CHUNK_BYTES)))
    }

    /// The next rows of one group, up to `goal` if there is one, and about what their records take.
    async fn next_slice(&mut self, goal: Option<u64>) -> Result<(Slice<T>, u64), ConnectorError> {
        while self.rows >= self.group_end() {
            (self.group_start, self.group, self.stored) = (self.group_end(), self.group + 1, None);
        }
        let (file, reading, group) = (self.file.clone(), self.reading.clone(), self.group);
        let fetch = move || file.fetch(group, &reading.projection.leaves).map_err(|it| unreadable(&reading.name, &it));
        let stored = if let Some(stored) = self.stored.take() { stored } else { blocking::run(fetch).await? };
        let end = goal.unwrap_or_else(|| self.rows + self.chunk_rows(&stored)).min(self.group_end());
        let rows = std::mem::replace(&mut self.rows, end)..end;
        let (count, group_rows) = (end - rows.start, self.group_end() - self.group_start);
        let share = stored.iter().map(|it| it.unpacked_bytes / (group_rows / count)).fold(0, u64::saturating_add);
        let bytes = share.min(CHUNK_BYTES).max(count * 4 * stored.len().max(4) as u64);
        self.stored = Some(stored.clone());
        Ok((
            Slice { reading: self.reading.clone(), group, skipped: rows.start - self.group_start, rows, stored },
            bytes,
        ))
    }
}

#[async_trait]
impl<T: 'static> SplitReader<T> for ParquetReader<T> {
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<Read<T>, ConnectorError> {
        if self.rows >= self.file.rows() {
            return Ok(Read::End);
        }
        let goal = repeat.map(|cursor| self.file.rows_before(&self.reading.name, cursor)).transpose()?;
        let (mut slices, mut bytes) = (Vec::new(), 0);
        while self.rows < self.file.rows() && goal.map_or(bytes < LEAST_BYTES, |goal| self.rows < goal) {
            let (slice, more) = self.next_slice(goal).await?;
            slices.push(slice);
            bytes += more;
        }
        let cursor = stored::encode(&Cursor { rows: self.rows, checksum: self.file.checksum });
        let mut chunk = Chunk::new(Slices(slices), cursor, bytes as usize);
        chunk.progress = (u128::from(self.file.size) * u128::from(self.rows) / u128::from(self.file.rows())) as u64;
        Ok(Read::Chunk(chunk))
    }
}

/// Some rows of one row group.
struct Slice<T> {
    reading: Arc<Reading<T>>,
    group: usize,
    /// How many of the group's rows come before them, and which of the file's they are.
    skipped: u64,
    rows: Range<u64>,
    stored: Vec<Arc<Stored>>,
}

impl<T: 'static> Slice<T> {
    fn try_decode(&self, out: &mut dyn Records<T>) -> io::Result<()> {
        let Reading { metadata, projection, decoder, .. } = &*self.reading;
        let stored = |leaf| self.stored[projection.leaves.partition_point(|other| *other < leaf)].clone();
        let mut reader =
            guarded(|| RowReader::new(projection, metadata.row_group(self.group), stored, self.skipped as usize))?;
        for start in self.rows.clone().step_by(BATCH_ROWS) {
            let count = BATCH_ROWS.min((self.rows.end - start) as usize);
            let reader = &mut reader;
            let rows = ValueRows { columns: guarded(move || reader.next(count))?, count, first: start + 1 };
            match decoder.of_values() {
                Some(decoder) => decoder.decode_values(&rows, out),
                None => decoder.decode(&Block::new(&self.json_lines(&rows), rows.first), out),
            }
        }
        Ok(())
    }

    fn json_lines(&self, rows: &ValueRows<'_>) -> String {
        let Reading { names, projection, .. } = &*self.reading;
        let fields = || {
            names.iter().zip(rows.columns).zip(&projection.fields).filter(|(_, field)| !matches!(field, Field::Absent))
        };
        let record = |row: usize| -> Value {
            if names[0].is_empty() {
                return rows.columns[0][row].clone();
            }
            object(fields().map(|((name, column), _)| (name, column[row].clone())))
        };
        (0..rows.count).map(|row| record(row).to_json() + "\n").collect()
    }
}

struct Slices<T>(Vec<Slice<T>>);

impl<T: 'static> Decode<T> for Slices<T> {
    fn decode(&self, out: &mut dyn Records<T>) {
        if let Some((slice, error)) = self.0.iter().find_map(|slice| Some((slice, slice.try_decode(out).err()?))) {
            out.fail(&Origin::new(slice.rows.end, b""), &describe_error(&slice.reading.name, &error));
        }
    }
}
