//! How a source's primary has another node read one of its splits.

use bytes::Bytes;
use keyweir_connectors::Split;
use keyweir_state::Timestamp;
use serde::{Deserialize, Serialize};

use crate::dataflow::{ChunkContext, Decoded};

/// Asks for one chunk, decoded. It is safe to repeat, since a chunk is held until it is known to be committed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadOrder {
    /// Names the reader, which its first order opens.
    pub reader: u64,
    /// What the reader is opened with. It is left out once that has given a chunk.
    pub opening: Option<Opening>,
    /// Chunks are numbered from 0. It is the next, or one that is to be decoded again.
    pub chunk: u64,
    /// How many of its chunks are committed.
    pub committed: u64,
    pub judging: Judging,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opening {
    /// The [cut](keyweir_plan::Plan::cut) of the plan that the primary runs, and the latest version that it knows of.
    pub cut: u32,
    pub plan_version: u32,
    pub split: Split,
    pub cursor: Option<Vec<u8>>,
}

/// The parts of a [`ChunkContext`] that differ from chunk to chunk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Judging {
    pub latest: Timestamp,
    pub told: Timestamp,
    pub raised: Vec<(usize, Timestamp)>,
    pub folds: bool,
}

impl From<&ChunkContext> for Judging {
    fn from(context: &ChunkContext) -> Self {
        Self { latest: context.latest, told: context.told, raised: context.raised.clone(), folds: context.folds }
    }
}

/// See [`AnyChunk`](crate::dataflow::AnyChunk).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DecodedChunk {
    pub cursor: Vec<u8>,
    pub bytes: usize,
    pub progress: u64,
    pub logged: Option<Bytes>,
    /// The clock that it is judged by.
    pub clock: Timestamp,
    pub decoded: Decoded,
}
