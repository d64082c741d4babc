//! NATS JetStream, as a source that goes by stream sequence and as a sink whose messages have ids.
//!
//! Both take the server as a URL such as `nats://host:4222`, or as `NatsOptions` with a login and TLS.

mod consumer;
mod cursor;
mod gap;
mod reader;
mod server;
mod sink;
mod source;
mod stream;
pub(crate) mod subject;

pub use sink::{NatsSink, sink};
pub use source::{NatsSource, SourceBuilder, source};

pub use crate::message::Start;
