//! Chooses the thread on which a chunk is decoded.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use keyweir_state::redo;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::Core;
use crate::Error;
use crate::dataflow::{AnyChunk, ChunkContext, ChunkRecords, Decoded};

/// A smaller chunk is parsed among the actors, which is quicker than waking another thread.
pub const SMALL_CHUNK_BYTES: usize = 256 << 10;

pub type DecodingTask = JoinHandle<Result<Decoded, Error>>;

impl Core {
    /// Decodes a chunk, by the rules of format 1 if that cut it, and adds the time that this takes to `cpu_nanos`.
    pub(crate) fn start_decoding(
        &self,
        chunk: Arc<AnyChunk>,
        context: ChunkContext,
        is_format_1: bool,
        cpu_nanos: Arc<AtomicU64>,
    ) -> DecodingTask {
        let is_long = chunk.bytes >= SMALL_CHUNK_BYTES && matches!(chunk.records, ChunkRecords::Here(_));
        let host = self.host.clone();
        let decoding = async move {
            let records = match &chunk.records {
                ChunkRecords::Here(records) => records,
                ChunkRecords::Remote(records) => return records.decode(&context).await,
            };
            let started_at = host.thread_time();
            let decoded = redo::scope(is_format_1, || records.decode(chunk.bytes, &context));
            cpu_nanos.fetch_add(host.thread_time().saturating_sub(started_at).as_nanos() as u64, Relaxed);
            decoded
        };
        self.host.parser_runtime().filter(|_| is_long).unwrap_or_else(Handle::current).spawn(decoding)
    }
}
