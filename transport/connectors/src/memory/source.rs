use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use keyweir_state::codec;

use crate::{Chunk, ConnectorError, Decode, Origin, Read, Records, Source, Split, SplitReader, SplitStatus};

/// A source of these events, in one split.
pub fn source<T>(events: impl IntoIterator<Item = T>) -> MemorySource<T> {
    splits([events])
}

/// A source with a split for each list of events.
pub fn splits<T>(lists: impl IntoIterator<Item = impl IntoIterator<Item = T>>) -> MemorySource<T> {
    MemorySource { lists: lists.into_iter().map(|list| list.into_iter().collect()).collect(), chunk_size: 1024 }
}

/// A finite source, made by [`source()`] or [`splits`]. An event's position is its number in its list, from 1.
#[derive(Clone, Debug)]
pub struct MemorySource<T> {
    lists: Vec<Arc<[T]>>,
    chunk_size: usize,
}

impl<T> MemorySource<T> {
    /// How many events are read at a time. It never changes a result, which a test can check by varying it.
    pub fn chunk_size(self, events: usize) -> Self {
        Self { chunk_size: events.max(1), ..self }
    }
}

fn different_lists() -> ConnectorError {
    ConnectorError::invalid("the lists of events are not those that this job began with; use a new state folder")
}

/// A cursor is the number of events that have been read.
fn decode_cursor(cursor: &[u8], events: usize) -> Result<usize, ConnectorError> {
    codec::decode(cursor).ok().filter(|&read| read <= events).ok_or_else(different_lists)
}

#[async_trait]
impl<T: Clone + Send + Sync + 'static> Source for MemorySource<T> {
    type Event = T;

    fn describe(&self) -> String {
        "lists in memory".to_owned()
    }

    fn is_finite(&self) -> bool {
        true
    }

    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError> {
        let new = (0..).zip(&self.lists).filter(|(rank, _)| known.iter().all(|status| status.split.rank != *rank));
        Ok(new
            .map(|(rank, list)| Split {
                size: Some(list.len() as u64),
                ..Split::new(rank, format!("list {}", rank + 1))
            })
            .collect())
    }

    async fn verify(&self, known: &[SplitStatus]) -> Result<(), ConnectorError> {
        let size = |split: &Split| self.lists.get(split.rank as usize).map(|list| list.len() as u64);
        let is_same = known.len() == self.lists.len() && known.iter().all(|it| size(&it.split) == it.split.size);
        if known.is_empty() || is_same { Ok(()) } else { Err(different_lists()) }
    }

    async fn open(&self, split: &Split, cursor: Option<&[u8]>) -> Result<Box<dyn SplitReader<T>>, ConnectorError> {
        let list = Arc::clone(self.lists.get(split.rank as usize).ok_or_else(different_lists)?);
        let read = cursor.map_or(Ok(0), |cursor| decode_cursor(cursor, list.len()))?;
        Ok(Box::new(ListReader { list, read, chunk_size: self.chunk_size }))
    }
}

struct ListReader<T> {
    list: Arc<[T]>,
    read: usize,
    chunk_size: usize,
}

#[async_trait]
impl<T: Clone + Send + Sync + 'static> SplitReader<T> for ListReader<T> {
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<Read<T>, ConnectorError> {
        let end = match repeat {
            Some(cursor) => decode_cursor(cursor, self.list.len())?,
            None if self.read == self.list.len() => return Ok(Read::End),
            None => self.list.len().min(self.read.saturating_add(self.chunk_size)),
        };
        let range = std::mem::replace(&mut self.read, end)..end;
        let bytes = range.len() * size_of::<T>();
        let mut chunk = Chunk::new(MemoryChunk { list: Arc::clone(&self.list), range }, codec::encode(&end), bytes);
        chunk.progress = end as u64;
        Ok(Read::Chunk(chunk))
    }
}

struct MemoryChunk<T> {
    list: Arc<[T]>,
    range: Range<usize>,
}

impl<T: Clone + Send + Sync + 'static> Decode<T> for MemoryChunk<T> {
    fn decode(&self, out: &mut dyn Records<T>) {
        for index in self.range.clone() {
            out.event(&Origin::new(index as u64 + 1, b""), self.list[index].clone());
        }
    }
}
