//! Amazon Kinesis Data Streams.
//!
//! A stream is given by its name or its ARN. The region and the credentials are found as Amazon's own tools find them,
//! unless they are set.

mod aggregated;
mod client;
mod cursor;
mod errors;
mod reader;
mod shards;
mod sink;
mod source;
mod writer;

pub use sink::{KinesisSink, encoded, pairs, sink, try_encoded};
pub use source::{KinesisSource, SourceBuilder, source};

pub use crate::message::Start;
