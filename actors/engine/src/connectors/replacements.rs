//! Connectors that a program puts in place of those that a job file names.

use keyweir_connectors::format::Encoding;
use keyweir_connectors::{RowFormat, Sink, Source};
use keyweir_state::{Row, Value};

use super::{sink, source};

/// What a job file's first sources read, and where its first sinks write, whatever their `type`. It is for
/// [`JobFile::parse_with`](crate::JobFile::parse_with), as when a test feeds a real job file with made-up records.
#[derive(Default)]
pub struct Connectors {
    pub(super) sources: Vec<source::MakeSource>,
    pub(super) sinks: Vec<sink::MakeSink>,
}

impl Connectors {
    /// Replaces the next source. It must decode its records with the format that it is given, which knows the fields
    /// that the job reads.
    pub fn source<S: Source<Event = Row>>(mut self, connect: impl Fn(RowFormat) -> S + 'static) -> Self {
        self.sources.push(Box::new(move |format| Box::new(connect(format))));
        self
    }

    /// Replaces the next sink that isn't a table.
    pub fn sink<S: Sink<Value>>(mut self, connect: impl Fn(Encoding) -> S + 'static) -> Self {
        self.sinks.push(Box::new(move |results| Box::new(connect(results.encoding))));
        self
    }
}
