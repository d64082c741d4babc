//! Keyweir's sources, sinks and formats.
//!
//! This crate is a part of `keyweir`, which is the only supported API.

mod error;
mod sink;
mod source;

pub use error::{ConnectorError, ConnectorErrorKind};
pub use sink::{Guarantee, Opened, Output, ResultId, Sink, SinkWriter, Takeover};
pub use source::{Chunk, Decode, Origin, Read, Records, Source, Split, SplitReader, SplitStatus};
