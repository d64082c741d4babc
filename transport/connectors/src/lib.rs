//! Keyweir's sources, sinks and formats.
//!
//! This crate is a part of `keyweir`, which is the only supported API. It exports `file`, `format` and the module of
//! each connector whole, so what only the engine needs lies outside those.

#[cfg(feature = "amqp")]
pub mod amqp;
mod blocking;
pub mod checks;
mod error;
#[cfg(feature = "file")]
pub mod file;
pub mod format;
mod handover;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "kafka")]
pub mod kafka;
#[cfg(feature = "kinesis")]
pub mod kinesis;
#[cfg(feature = "kinesis")]
pub mod kinesis_endpoint;
pub mod kinesis_flow;
mod lines;
pub mod log;
pub mod memory;
pub mod message;
#[cfg(feature = "nats")]
pub mod nats;
pub mod pace;
#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(any(feature = "amqp", feature = "http", feature = "postgres"))]
mod remote;
pub mod route;
mod sink;
mod source;
pub mod stdout;
pub mod stored;
#[cfg(test)]
mod testing;

pub use error::{ConnectorError, ConnectorErrorKind};
pub use format::rows::{RowFormat, rows};
pub use format::text::tidy_lines;
pub use handover::Handover;
pub use sink::{Guarantee, Opened, Output, Refusal, ResultId, Sink, SinkWriter, Takeover};
pub use source::{
    Chunk, Decode, MissingFields, Origin, Read, Records, RepeatedHour, Source, Split, SplitReader, SplitStatus, Wait,
};
