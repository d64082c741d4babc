//! The settings of each connector in a job file. To add one, write its file and list it here.

#[cfg(feature = "amqp")]
mod amqp;
mod file;
mod format;
#[cfg(feature = "http")]
mod http;
mod inbox;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "kinesis")]
mod kinesis;
#[cfg(feature = "nats")]
mod nats;
#[cfg(any(feature = "amqp", feature = "kafka", feature = "kinesis", feature = "nats", feature = "websocket"))]
mod payloads;
#[cfg(feature = "postgres")]
mod postgres;
mod promise;
mod reader;
mod replacements;
#[cfg(any(feature = "avro", feature = "protobuf"))]
#[allow(dead_code, reason = "only brokers have it")]
mod schemas;
mod sink;
mod source;
mod stdout;
mod table;
#[cfg(feature = "websocket")]
mod websocket;

use keyweir_plan::SpannedErrors;
use keyweir_plan::settings::Section;

pub(crate) use promise::GuaranteeText;
pub(crate) use reader::JobConnectors;
pub use replacements::Connectors;
pub(crate) use source::InputFiles;

use self::sink::SinkConnector;
use self::source::SourceConnector;
use crate::access::ConnectorContext;

const CONNECTORS: &[ConnectorType] = &[
    file::CONNECTOR,
    inbox::CONNECTOR,
    stdout::CONNECTOR,
    table::CONNECTOR,
    #[cfg(feature = "amqp")]
    amqp::CONNECTOR,
    #[cfg(feature = "http")]
    http::CONNECTOR,
    #[cfg(feature = "kafka")]
    kafka::CONNECTOR,
    #[cfg(feature = "kinesis")]
    kinesis::CONNECTOR,
    #[cfg(feature = "nats")]
    nats::CONNECTOR,
    #[cfg(feature = "postgres")]
    postgres::CONNECTOR,
    #[cfg(feature = "websocket")]
    websocket::CONNECTOR,
];

/// Those that a build has only with the cargo feature of the same name.
const OPTIONAL: &[&str] = &["amqp", "http", "kafka", "kinesis", "nats", "postgres", "websocket"];

/// One `type` of source, of sink, or of both.
struct ConnectorType {
    name: &'static str,
    source: Option<End<SourceConnector>>,
    sink: Option<End<SinkConnector>>,
}

struct End<T> {
    /// Its keys, beyond those that every source or sink has.
    keys: &'static [&'static str],
    read: fn(&Section<'_>, &mut ConnectorContext) -> Result<T, SpannedErrors>,
}
