//! Keyweir's sources, sinks and formats.
//!
//! This crate is a part of `keyweir`, which is the only supported API.

mod blocking;
mod error;
#[cfg(feature = "file")]
pub mod file;
pub mod format;
mod lines;
pub mod log;
pub mod memory;
mod sink;
mod source;
pub mod stdout;
#[cfg(test)]
mod testing;

pub use error::{ConnectorError, ConnectorErrorKind};
pub use sink::{Guarantee, Opened, Output, ResultId, Sink, SinkWriter, Takeover};
pub use source::{Chunk, Decode, Origin, Read, Records, Source, Split, SplitReader, SplitStatus};
