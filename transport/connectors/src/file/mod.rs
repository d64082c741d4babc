//! Files as a source and as a sink.

mod arrivals;
mod cutter;
mod decoding;
mod detection;
mod follow;
mod input;
mod json_array;
#[cfg(test)]
mod layout_tests;
mod paths;
mod reader;
mod rolling;
mod rotation;
mod selection;
mod sink;
mod source;
mod stream;
#[cfg(test)]
mod tests;
mod text;

pub use detection::FileLayout;
pub use paths::IntoPaths;
pub use selection::{SourceBuilder, source};
pub use sink::{FileSink, sink};
pub use source::FileSource;

pub use crate::location::{Location, S3};
