//! A source for JMS queues, over AMQP 1.0.

mod broker;
mod decimal;
mod logged;
mod reader;
mod source;

pub use source::{AmqpSource, SourceBuilder, source};
