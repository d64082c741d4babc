//! Keyweir's sources, sinks and formats.
//!
//! This crate is a part of `keyweir`, which is the only supported API. It exports `file`, `format` and the module of
//! each connector whole, so what only the engine needs lies outside those.

#[cfg(feature = "amqp")]
pub mod amqp;
#[cfg(feature = "aws")]
pub mod aws;
#[cfg(any(feature = "avro", feature = "parquet", feature = "protobuf"))]
#[cfg_attr(not(all(feature = "avro", feature = "parquet")), allow(dead_code, reason = "each format uses a part"))]
mod binary;
mod blocking;
pub mod checks;
mod error;
#[cfg(feature = "file")]
pub mod file;
pub mod format;
mod handover;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "file")]
mod input_errors;
#[cfg(feature = "kafka")]
pub mod kafka;
#[cfg(feature = "kinesis")]
pub mod kinesis;
pub mod kinesis_flow;
mod lines;
#[cfg(feature = "file")]
pub mod location;
pub mod log;
pub mod memory;
pub mod message;
#[cfg(feature = "nats")]
pub mod nats;
pub mod pace;
#[cfg(feature = "parquet")]
mod parquet;
#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(any(feature = "amqp", feature = "http-client", feature = "postgres", feature = "websocket"))]
#[cfg_attr(not(feature = "http"), allow(dead_code, reason = "each connector uses a part"))]
mod remote;
pub mod route;
#[cfg(feature = "schema-registry")]
pub mod schemas;
mod sink;
mod source;
pub mod stdout;
pub mod stored;
#[cfg(test)]
mod testing;
#[cfg(feature = "websocket")]
pub mod websocket;

pub use error::{ConnectorError, ConnectorErrorKind};
pub use format::rows::{RowFormat, rows};
pub use format::text::tidy_lines;
pub use handover::Handover;
pub use sink::{Guarantee, Opened, Output, Refusal, ResultId, Sink, SinkWriter, Takeover, Visibility};
pub use source::{
    Chunk, Decode, MissingFields, Origin, Read, Records, RepeatedHour, Source, Split, SplitReader, SplitStatus, Wait,
};
