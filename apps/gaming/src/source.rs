//! The workload as a source, so that no file need hold it.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use keyweir::format::{Block, Decoder, Format, Head};
use keyweir::{
    Chunk, ConnectorError, Connectors, Decode, JobFile, JobFileError, Read, Records, Source, Split, SplitReader,
    SplitStatus, async_trait,
};

use crate::workload::Workload;

/// About as much text as a chunk of a long file.
const CHUNK_EVENTS: u64 = 20_000;
const EVENT_BYTES: usize = 200;

/// The job of `rewards.toml`, reading `workload` in place of its file, and writing in `folder`.
pub fn job(workload: Workload, folder: &Path) -> Result<JobFile, JobFileError> {
    let connectors = Connectors::default().source(move |format| Generated { workload, format });
    JobFile::parse_with(include_str!("../rewards.toml"), folder, connectors)
}

struct Generated<F> {
    workload: Workload,
    format: F,
}

#[async_trait]
impl<F: Format> Source for Generated<F> {
    type Event = F::Event;

    fn describe(&self) -> String {
        format!("{:?} as {}", self.workload, self.format.describe())
    }

    fn is_finite(&self) -> bool {
        true
    }

    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError> {
        Ok(known.is_empty().then(|| Split::new(0, "generated")).into_iter().collect())
    }

    async fn open(&self, _: &Split, cursor: Option<&[u8]>) -> Result<Box<dyn SplitReader<F::Event>>, ConnectorError> {
        let cursor = cursor.map_or(Ok([0; 8]), TryInto::try_into).map_err(ConnectorError::failed)?;
        let decoder = self.format.decoder(&Head::new("generated.jsonl", &self.workload.lines(0..100), false))?;
        Ok(Box::new(Stretch {
            workload: self.workload,
            decoder: decoder.into(),
            positions: 0..u64::from_le_bytes(cursor),
        }))
    }
}

/// Some events, which become text only on the thread that decodes them. As a reader it gives those that follow.
struct Stretch<T> {
    workload: Workload,
    decoder: Arc<dyn Decoder<T>>,
    positions: Range<u64>,
}

#[async_trait]
impl<T: 'static> SplitReader<T> for Stretch<T> {
    /// Chunks are always cut at the same places, so a repeat needs no care.
    async fn read(&mut self, _: Option<&[u8]>) -> Result<Read<T>, ConnectorError> {
        let start = self.positions.end;
        self.positions = start..self.workload.events().min(start + CHUNK_EVENTS);
        if self.positions.is_empty() {
            return Ok(Read::End);
        }
        let records =
            Self { workload: self.workload, decoder: self.decoder.clone(), positions: self.positions.clone() };
        let cursor = self.positions.end.to_le_bytes().to_vec();
        Ok(Read::Chunk(Chunk::new(records, cursor, self.positions.clone().count() * EVENT_BYTES)))
    }
}

impl<T: 'static> Decode<T> for Stretch<T> {
    fn decode(&self, out: &mut dyn Records<T>) {
        self.decoder.decode(&Block::new(&self.workload.lines(self.positions.clone()), self.positions.start + 1), out);
    }
}
