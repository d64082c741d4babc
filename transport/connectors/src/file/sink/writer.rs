//! Turns results into rows, and has them written on a thread that may wait for the disk.

use async_trait::async_trait;

use super::output::OutputFile;
use crate::format::LineWriter;
use crate::{ConnectorError, Output, Refusal, SinkWriter, blocking};

pub(super) struct FileWriter {
    name: String,
    lines: LineWriter,
    /// It goes to a blocking thread for each write, and is gone after an error.
    output: Option<OutputFile>,
}

impl FileWriter {
    pub fn new(name: String, output: OutputFile) -> Self {
        Self { name, lines: output.line_writer(), output: Some(output) }
    }

    /// Gives the state to commit after `work`.
    async fn with_output(
        &mut self,
        work: impl FnOnce(&mut OutputFile) -> Result<(), ConnectorError> + Send + 'static,
    ) -> Result<Vec<u8>, ConnectorError> {
        let mut output =
            self.output.take().ok_or_else(|| ConnectorError::failed(format!("writing {} has failed", self.name)))?;
        output.state.written.columns = self.lines.learnt();
        let output = blocking::run(move || work(&mut output).map(|()| output)).await?;
        Ok(self.output.insert(output).state.encode())
    }
}

#[async_trait]
impl SinkWriter for FileWriter {
    fn screen(&self, results: &[&[u8]]) -> Vec<Refusal> {
        self.lines.screen(results)
    }

    async fn write(&mut self, results: &[Output<'_>], _marks: &[u8]) -> Result<Vec<u8>, ConnectorError> {
        let mut rows = Vec::with_capacity(results.iter().map(|result| result.bytes.len()).sum());
        for result in results {
            let done = self.lines.write_without_header(result.bytes, &mut rows);
            done.map_err(|cause| ConnectorError::failed(format!("can't write {}: {cause}", self.name)))?;
        }
        self.with_output(move |output| output.write(rows)).await
    }

    fn is_holding(&self) -> bool {
        self.output.as_ref().is_some_and(|output| !output.state.held.is_empty())
    }

    async fn deliver(&mut self) -> Result<Vec<u8>, ConnectorError> {
        self.with_output(OutputFile::write_held).await
    }

    async fn finish(&mut self) -> Result<Option<Vec<u8>>, ConnectorError> {
        self.with_output(OutputFile::finish).await.map(Some)
    }
}
