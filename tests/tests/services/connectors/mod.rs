//! Every source and sink against its real server. `suite` is what they all go through, and each other file has one
//! server's part in it, and the tests of what only that connector does.

mod amqp;
mod files;
pub mod http;
mod kafka;
mod kinesis;
mod nats;
mod postgres;
mod program;
mod suite;
mod websocket;
