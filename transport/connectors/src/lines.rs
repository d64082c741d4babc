//! The writer that pipes, devices and standard output share.

use async_trait::async_trait;
use keyweir_state::codec;
use serde::{Deserialize, Serialize};

use crate::format::LineWriter;
use crate::{ConnectorError, Output, Refusal, SinkWriter, blocking};

/// What a destination holds. Only a regular file has a length and a checksum.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct WrittenText {
    pub length: u64,
    /// The CRC-32 of those bytes, by which a replaced file is known.
    pub checksum: u32,
    /// The CSV columns, if the first result gave them.
    pub columns: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize)]
enum Committed {
    V1(WrittenText),
}

impl WrittenText {
    pub fn from_committed(committed: Option<&[u8]>) -> Result<Self, ConnectorError> {
        let Some(committed) = committed else { return Ok(Self::default()) };
        let Committed::V1(written) = codec::decode(committed).map_err(|_| unreadable_state())?;
        Ok(written)
    }
}

pub(crate) fn unreadable_state() -> ConnectorError {
    ConnectorError::invalid("the state describes an output that this version can't read; use a newer one")
}

/// Writes some bytes.
pub(crate) type Destination = Box<dyn FnMut(&[u8]) -> std::io::Result<()> + Send>;

pub(crate) struct TextWriter {
    name: String,
    /// It goes to a blocking thread for each write, and is gone after an error.
    destination: Option<Destination>,
    lines: LineWriter,
    pending: Vec<u8>,
}

impl TextWriter {
    /// A writer that starts with the header.
    pub fn new(name: String, destination: Destination, lines: LineWriter) -> Self {
        let mut pending = Vec::new();
        lines.write_header(&mut pending);
        Self { name, destination: Some(destination), lines, pending }
    }

    async fn flush(&mut self) -> Result<Vec<u8>, ConnectorError> {
        if !self.pending.is_empty() {
            let (name, bytes) = (self.name.clone(), std::mem::take(&mut self.pending));
            let mut destination =
                self.destination.take().ok_or_else(|| ConnectorError::failed(format!("writing {name} has failed")))?;
            let write = move || destination(&bytes).map(|()| destination).map_err(|error| write_error(&name, &error));
            self.destination = Some(blocking::run(write).await?);
        }
        Ok(codec::encode(&Committed::V1(WrittenText { columns: self.lines.learnt(), ..WrittenText::default() })))
    }
}

#[async_trait]
impl SinkWriter for TextWriter {
    fn screen(&self, results: &[&[u8]]) -> Vec<Refusal> {
        self.lines.screen(results)
    }

    async fn write(&mut self, results: &[Output<'_>], _marks: &[u8]) -> Result<Vec<u8>, ConnectorError> {
        self.pending.reserve(results.iter().map(|result| result.bytes.len()).sum());
        for result in results {
            let done = self.lines.write(result.bytes, &mut self.pending);
            done.map_err(|cause| ConnectorError::failed(format!("can't write {}: {cause}", self.name)))?;
        }
        self.flush().await
    }

    async fn finish(&mut self) -> Result<Option<Vec<u8>>, ConnectorError> {
        self.flush().await.map(Some)
    }
}

pub(crate) fn write_error(name: &str, error: &std::io::Error) -> ConnectorError {
    use std::io::ErrorKind::{BrokenPipe, FileTooLarge, QuotaExceeded, StorageFull};

    match error.kind() {
        BrokenPipe => ConnectorError::closed(format!("{name} was closed")),
        StorageFull | QuotaExceeded | FileTooLarge => ConnectorError::failed(format!(
            "there is no room to write {name}: {error}; make room, and run the same command again"
        )),
        _ => ConnectorError::failed(format!("can't write {name}: {error}")),
    }
}
