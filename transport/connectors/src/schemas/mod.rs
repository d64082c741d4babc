//! Avro and Protobuf messages, with a schema file or a Confluent registry. They stand between a broker's source or sink
//! and the JSON that the rest of a job knows.
//!
//! ```
//! # #[cfg(all(feature = "avro", feature = "kafka"))] {
//! # use keyweir_connectors::{format, kafka, message::MessageFormat, schemas};
//! #[derive(serde::Deserialize, serde::Serialize)]
//! struct Visit {
//!     page: String,
//! }
//!
//! let avro = schemas::avro().registry(schemas::Registry::new("http://localhost:8081"));
//! let topic = kafka::source("localhost:9092", "visits").format(MessageFormat::whole());
//! let visits = avro.clone().source(topic, MessageFormat::json(format::json::<Visit>()));
//! let copies = avro.file("visit.avsc").sink(kafka::sink::<Visit>("localhost:9092", "copies"), "copies-value");
//! # }
//! ```

#[cfg(feature = "avro")]
mod avro;
mod coercion;
mod definition;
#[cfg(feature = "protobuf")]
mod protobuf;
mod registry;
mod sink;
mod source;
#[cfg(all(test, feature = "avro", feature = "protobuf"))]
mod tests;

use std::path::PathBuf;

pub use registry::Registry;
pub use sink::SchemaSink;
pub use source::SchemaSource;

use self::definition::{Codec, Definition, Language};
use crate::ConnectorError;

/// Avro's binary encoding.
#[cfg(feature = "avro")]
pub fn avro() -> Schemas {
    Schemas { language: &avro::LANGUAGE, file: None, message: None, registry: None }
}

/// Protocol Buffers.
#[cfg(feature = "protobuf")]
pub fn protobuf() -> Schemas {
    Schemas { language: &protobuf::LANGUAGE, file: None, message: None, registry: None }
}

/// Where the schemas of some messages are. With a registry, each message starts with a zero and its schema's id.
#[derive(Clone)]
#[must_use]
pub struct Schemas {
    language: &'static Language,
    file: Option<PathBuf>,
    message: Option<String>,
    registry: Option<Registry>,
}

impl Schemas {
    /// The schema in this `.avsc` or `.proto` file. With a registry too, a source reads each message as this one, and a
    /// sink registers it.
    pub fn file(self, path: impl Into<PathBuf>) -> Self {
        Self { file: Some(path.into()), ..self }
    }

    /// Which of a `.proto` file's messages is meant. The default is the first.
    pub fn message(self, name: impl Into<String>) -> Self {
        Self { message: Some(name.into()), ..self }
    }

    /// Has a source look up each message's schema there. A sink with no file takes its subject's latest.
    pub fn registry(self, registry: Registry) -> Self {
        Self { registry: Some(registry), ..self }
    }

    /// Fails unless it has a registry or a file, or if the file is no schema.
    pub fn check(&self) -> Result<(), ConnectorError> {
        self.load().map(drop)
    }

    fn load(&self) -> Result<Option<Definition>, ConnectorError> {
        let Some(path) = &self.file else {
            let missing =
                || ConnectorError::invalid(format!("{} needs a `schema` file or a `registry`", self.language.name));
            return self.registry.as_ref().map(|_| None).ok_or_else(missing);
        };
        let definition = (self.language.load)(path).and_then(|it| self.compile(&it, None).map(|_| Some(it)));
        definition.map_err(|cause| ConnectorError::invalid(format!("can't use the schema {}: {cause}", path.display())))
    }

    /// For messages that were written by one schema, and are perhaps read as another.
    fn compile(&self, written: &Definition, read: Option<&Definition>) -> Result<Box<dyn Codec>, String> {
        let (is_framed, message) = (self.registry.is_some(), self.message.as_deref());
        let compiled = (self.language.compile)(definition::Wanted { written, read, message, is_framed });
        compiled.map_err(|cause| crate::format::excerpt(&cause, 300))
    }
}
