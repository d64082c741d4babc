//! A source, whatever its events are.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use keyweir_behaviours::output::{FusedOperator, Shortcut};
use keyweir_connectors::{ConnectorError, Read, Source, Split, SplitReader, SplitStatus};

use super::chunk::{AnyChunk, ChunkRecords, Fused, Stamp};

/// A [`Source`] and what follows it, whatever its events are.
#[async_trait]
pub trait AnySource: Send + Sync {
    fn is_finite(&self) -> bool;
    fn may_end(&self) -> bool;
    fn consumes(&self) -> bool;
    fn is_local(&self) -> bool;
    fn is_partitioned(&self) -> bool;
    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError>;
    async fn obsolete(&self, known: &[SplitStatus]) -> Vec<u32>;
    async fn verify(&self, known: &[SplitStatus]) -> Result<(), ConnectorError>;
    async fn open(&self, split: &Split, cursor: Option<&[u8]>) -> Result<Box<dyn AnyReader>, ConnectorError>;
    async fn release(&self) -> Result<(), ConnectorError>;
    /// A chunk of the records that were logged, with no cursor.
    fn restore(&self, split: &Split, records: &[u8]) -> Result<AnyChunk, ConnectorError>;
}

/// What a reader found.
pub enum ReadOutcome {
    Chunk(AnyChunk),
    Handover(keyweir_connectors::Handover),
    CaughtUp,
    Wait(keyweir_connectors::Wait),
    End,
}

#[async_trait]
pub trait AnyReader: Send {
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<ReadOutcome, ConnectorError>;
}

pub struct ErasedSource<T> {
    source: Box<dyn Source<Event = T>>,
    fused: Arc<Fused<T>>,
}

impl<T> ErasedSource<T> {
    pub fn new(
        source: Box<dyn Source<Event = T>>,
        stamp: Stamp<T>,
        next: FusedOperator<T>,
        shortcut: Option<Shortcut>,
    ) -> Self {
        Self { source, fused: Arc::new(Fused { stamp, next, shortcut }) }
    }
}

#[async_trait]
impl<T: Send + 'static> AnySource for ErasedSource<T> {
    fn is_finite(&self) -> bool {
        self.source.is_finite()
    }

    fn is_partitioned(&self) -> bool {
        self.source.is_partitioned()
    }

    fn consumes(&self) -> bool {
        self.source.consumes()
    }

    fn may_end(&self) -> bool {
        self.source.may_end()
    }

    fn is_local(&self) -> bool {
        self.source.is_local()
    }

    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError> {
        self.source.splits(known).await
    }

    async fn obsolete(&self, known: &[SplitStatus]) -> Vec<u32> {
        self.source.obsolete(known).await
    }

    async fn verify(&self, known: &[SplitStatus]) -> Result<(), ConnectorError> {
        self.source.verify(known).await
    }

    async fn open(&self, split: &Split, cursor: Option<&[u8]>) -> Result<Box<dyn AnyReader>, ConnectorError> {
        Ok(Box::new(ErasedReader(self.source.open(split, cursor).await?, self.fused.clone())))
    }

    async fn release(&self) -> Result<(), ConnectorError> {
        self.source.release().await
    }

    fn restore(&self, split: &Split, records: &[u8]) -> Result<AnyChunk, ConnectorError> {
        let (bytes, records) =
            (records.len(), ChunkRecords::Here(self.fused.over(self.source.restore(split, records)?)));
        Ok(AnyChunk { cursor: Vec::new(), bytes, progress: 0, logged: None, on_commit: None, records })
    }
}

struct ErasedReader<T>(Box<dyn SplitReader<T>>, Arc<Fused<T>>);

#[async_trait]
impl<T: Send + 'static> AnyReader for ErasedReader<T> {
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<ReadOutcome, ConnectorError> {
        let chunk = match self.0.read(repeat).await? {
            Read::Chunk(chunk) => chunk,
            Read::Wait(wait) => return Ok(ReadOutcome::Wait(wait)),
            Read::Handover(handover) => return Ok(ReadOutcome::Handover(handover)),
            Read::End => return Ok(ReadOutcome::End),
            _ => return Ok(ReadOutcome::CaughtUp),
        };
        Ok(ReadOutcome::Chunk(AnyChunk {
            cursor: chunk.cursor,
            bytes: chunk.bytes,
            progress: chunk.progress,
            logged: chunk.logged.map(Bytes::from),
            on_commit: chunk.on_commit,
            records: ChunkRecords::Here(self.1.over(chunk.records)),
        }))
    }
}
