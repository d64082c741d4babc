//! The program's log as a sink.

use async_trait::async_trait;
use serde::Serialize;

use crate::format::{Encoding, Syntax};
use crate::{ConnectorError, Guarantee, Opened, Output, Sink, SinkWriter, Takeover};

/// Logs each result as JSON through `tracing`, at the level `INFO` and with the target `keyweir::results`. `label` tells
/// this sink's results from another's.
pub fn sink(label: impl Into<String>) -> LogSink {
    LogSink { label: label.into() }
}

/// A sink of any serde type, made by [`sink()`].
#[derive(Clone, Debug)]
#[must_use]
pub struct LogSink {
    label: String,
}

#[async_trait]
impl<T: Serialize> Sink<T> for LogSink {
    fn describe(&self) -> String {
        format!("log {}", self.label)
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::AtLeastOnce
    }

    fn encode(&self, result: &T, out: &mut Vec<u8>) -> Result<(), String> {
        Encoding::new(Syntax::JsonLines).encode(result, out)
    }

    async fn open(&self, _: Takeover) -> Result<Opened, ConnectorError> {
        Ok(Opened::new(self.clone()))
    }
}

#[async_trait]
impl SinkWriter for LogSink {
    async fn write(&mut self, results: &[Output<'_>], _marks: &[u8]) -> Result<Vec<u8>, ConnectorError> {
        for result in results {
            let json = String::from_utf8_lossy(result.bytes);
            tracing::info!(target: "keyweir::results", sink = self.label, id = %result.id, "{}", json.trim_end());
        }
        Ok(Vec::new())
    }
}
