//! Turns the JSON that a broker's sink would write into Avro or Protobuf. That is done as it is written, so that no result
//! in the job's log depends on a schema, and a schema can be mended while results wait.

use async_trait::async_trait;
use keyweir_state::Key;

use super::Schemas;
use super::definition::Codec;
use crate::format::{excerpt, json_value};
use crate::message::{pack, unpack};
use crate::{ConnectorError, Guarantee, Opened, Output, Sink, SinkWriter, Takeover};

impl Schemas {
    /// Has `messages`, a Kafka, Kinesis or NATS sink of JSON, write this format. A registry knows it by `subject`.
    pub fn sink<T>(self, messages: impl Sink<T>, subject: impl Into<String>) -> SchemaSink<T> {
        SchemaSink { schemas: self, messages: Box::new(messages), subject: subject.into(), skips_refused: false }
    }
}

/// See [`Schemas::sink`]. A result that doesn't fit the schema stops the job, which goes on once the schema is mended.
#[must_use]
pub struct SchemaSink<T> {
    schemas: Schemas,
    messages: Box<dyn Sink<T>>,
    subject: String,
    skips_refused: bool,
}

impl<T> SchemaSink<T> {
    /// Leaves such a result out, with a warning.
    pub fn skip_refused(self) -> Self {
        Self { skips_refused: true, ..self }
    }

    /// The schema's id, if there is a registry, and its codec.
    async fn codec(&self) -> Result<(Option<u32>, Box<dyn Codec>), ConnectorError> {
        let (schemas, language) = (&self.schemas, self.schemas.language);
        let (id, definition) = match (schemas.load()?, &schemas.registry) {
            (Some(own), Some(registry)) => (Some(registry.register(language, &self.subject, &own).await?), own),
            (None, Some(registry)) => registry.latest(language, &self.subject).await.map(|(id, it)| (Some(id), it))?,
            (own, None) => (None, own.unwrap_or_default()),
        };
        let wrong = |cause| ConnectorError::invalid(format!("the schema of `{}` is wrong: {cause}", self.subject));
        Ok((id, schemas.compile(&definition, None).map_err(wrong)?))
    }
}

#[async_trait]
impl<T: 'static> Sink<T> for SchemaSink<T> {
    fn describe(&self) -> String {
        format!("{}, turned into {}", self.messages.describe(), self.schemas.language.name)
    }

    fn guarantee(&self) -> Guarantee {
        self.messages.guarantee()
    }

    fn caveat(&self) -> Option<&'static str> {
        self.messages.caveat()
    }

    fn writers(&self) -> u32 {
        self.messages.writers()
    }

    fn key(&self, result: &T) -> Key {
        self.messages.key(result)
    }

    fn encode(&self, result: &T, out: &mut Vec<u8>) -> Result<(), String> {
        self.messages.encode(result, out)
    }

    fn encode_deletion(&self, result: &T, out: &mut Vec<u8>) -> Result<(), String> {
        self.messages.encode_deletion(result, out)
    }

    async fn verify(&self, committed: Option<&[u8]>) -> Result<(), ConnectorError> {
        match (self.schemas.load()?, &self.schemas.registry) {
            (Some(_), Some(registry)) => registry.reach().await?,
            _ => drop(self.codec().await?),
        }
        self.messages.verify(committed).await
    }

    async fn open(&self, takeover: Takeover) -> Result<Opened, ConnectorError> {
        let ((id, codec), skips_refused) = (self.codec().await?, self.skips_refused);
        let opened = self.messages.open(takeover).await?;
        Ok(Opened { writer: Box::new(Writer { messages: opened.writer, id, codec, skips_refused }), ..opened })
    }
}

struct Writer {
    messages: Box<dyn SinkWriter>,
    id: Option<u32>,
    codec: Box<dyn Codec>,
    skips_refused: bool,
}

impl Writer {
    /// The bytes of each result that is written, after its index.
    fn translate(&self, results: &[Output<'_>]) -> Result<Vec<(usize, Vec<u8>)>, ConnectorError> {
        let (encode, mut translated) = (self.codec.encoder().map_err(ConnectorError::invalid)?, Vec::new());
        for (index, result) in results.iter().enumerate() {
            // A deletion has no payload.
            let Ok((key, json)) = unpack(result.bytes) else {
                translated.push((index, result.bytes.to_vec()));
                continue;
            };
            let (mut bytes, json) = (Vec::new(), String::from_utf8_lossy(json));
            pack(key, &mut bytes).map_err(ConnectorError::failed)?;
            bytes.extend(self.id.iter().flat_map(|id| [0].into_iter().chain(id.to_be_bytes())));
            let Err(cause) = json_value(&json).and_then(|value| encode(&value, &mut bytes)) else {
                translated.push((index, bytes));
                continue;
            };
            let problem = format!("the result {} doesn't fit the schema: {cause}", excerpt(&json, 200));
            if !self.skips_refused {
                return Err(ConnectorError::failed(format!(
                    "{problem}; mend the schema and resume the job, or set `skip_refused`"
                )));
            }
            tracing::warn!("{problem}; it is skipped");
        }
        Ok(translated)
    }
}

#[async_trait]
impl SinkWriter for Writer {
    fn batch_limit(&self) -> usize {
        self.messages.batch_limit()
    }

    async fn write(&mut self, results: &[Output<'_>], marks: &[u8]) -> Result<Vec<u8>, ConnectorError> {
        let translated = self.translate(results)?;
        let results: Vec<_> = translated.iter().map(|(index, bytes)| Output { bytes, ..results[*index] }).collect();
        self.messages.write(&results, marks).await
    }

    fn is_holding(&self) -> bool {
        self.messages.is_holding()
    }

    async fn deliver(&mut self) -> Result<Vec<u8>, ConnectorError> {
        self.messages.deliver().await
    }

    async fn finish(&mut self) -> Result<Option<Vec<u8>>, ConnectorError> {
        self.messages.finish().await
    }
}
