//! Wraps a connector, so that no secret gets into its description, its splits' names, its notes or its errors.

use async_trait::async_trait;
use keyweir_connectors::{
    ConnectorError, Decode, Guarantee, MissingFields, Opened, Origin, Output, Read, Records, Refusal, Sink, SinkWriter,
    Source, Split, SplitReader, SplitStatus, Takeover, Visibility,
};
use keyweir_state::{Key, PlainField, Row, Timestamp};

use super::secrets::Secrets;

pub(crate) struct Redacted<Inner: ?Sized> {
    inner: Box<Inner>,
    secrets: Secrets,
}

impl<Inner: ?Sized> Redacted<Inner> {
    pub fn new(inner: Box<Inner>, secrets: &Secrets) -> Self {
        Self { inner, secrets: secrets.clone() }
    }

    fn cleared<T>(&self, result: Result<T, ConnectorError>) -> Result<T, ConnectorError> {
        result.map_err(|error| self.secrets.conceal_error(error))
    }

    fn revealed(&self, known: &[SplitStatus]) -> Vec<SplitStatus> {
        let mut known = known.to_vec();
        known.iter_mut().for_each(|status| status.split.name = self.secrets.reveal(&status.split.name));
        known
    }
}

#[async_trait]
impl Source for Redacted<dyn Source<Event = Row>> {
    type Event = Row;

    fn describe(&self) -> String {
        self.secrets.conceal_name(&self.inner.describe())
    }

    fn is_finite(&self) -> bool {
        self.inner.is_finite()
    }

    fn is_partitioned(&self) -> bool {
        self.inner.is_partitioned()
    }

    fn consumes(&self) -> bool {
        self.inner.consumes()
    }

    fn may_end(&self) -> bool {
        self.inner.may_end()
    }

    fn is_local(&self) -> bool {
        self.inner.is_local()
    }

    fn guarantee(&self) -> Guarantee {
        self.inner.guarantee()
    }

    fn caveat(&self) -> Option<&'static str> {
        self.inner.caveat()
    }

    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError> {
        let mut splits = self.cleared(self.inner.splits(&self.revealed(known)).await)?;
        splits.iter_mut().for_each(|split| split.name = self.secrets.conceal_name(&split.name));
        Ok(splits)
    }

    async fn obsolete(&self, known: &[SplitStatus]) -> Vec<u32> {
        self.inner.obsolete(&self.revealed(known)).await
    }

    async fn verify(&self, known: &[SplitStatus]) -> Result<(), ConnectorError> {
        self.cleared(self.inner.verify(&self.revealed(known)).await)
    }

    async fn open(&self, split: &Split, cursor: Option<&[u8]>) -> Result<Box<dyn SplitReader<Row>>, ConnectorError> {
        let mut split = split.clone();
        split.name = self.secrets.reveal(&split.name);
        let reader = self.cleared(self.inner.open(&split, cursor).await)?;
        Ok(if self.secrets.is_empty() { reader } else { Box::new(Redacted::new(reader, &self.secrets)) })
    }

    async fn release(&self) -> Result<(), ConnectorError> {
        self.cleared(self.inner.release().await)
    }

    fn restore(&self, split: &Split, records: &[u8]) -> Result<Box<dyn Decode<Row>>, ConnectorError> {
        let mut split = split.clone();
        split.name = self.secrets.reveal(&split.name);
        let records = self.cleared(self.inner.restore(&split, records))?;
        Ok(if self.secrets.is_empty() { records } else { Box::new(Redacted::new(records, &self.secrets)) })
    }
}

#[async_trait]
impl SplitReader<Row> for Redacted<dyn SplitReader<Row>> {
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<Read<Row>, ConnectorError> {
        let read = self.inner.read(repeat).await;
        Ok(match self.cleared(read)? {
            Read::Chunk(mut chunk) => {
                chunk.records = Box::new(Redacted::new(chunk.records, &self.secrets));
                Read::Chunk(chunk)
            }
            other => other,
        })
    }
}

impl Decode<Row> for Redacted<dyn Decode<Row>> {
    fn decode(&self, out: &mut dyn Records<Row>) {
        self.inner.decode(&mut ConcealedRecords { out, secrets: &self.secrets });
    }
}

struct ConcealedRecords<'a> {
    out: &'a mut dyn Records<Row>,
    secrets: &'a Secrets,
}

impl Records<Row> for ConcealedRecords<'_> {
    #[inline]
    fn event(&mut self, origin: &Origin<'_>, event: Row) {
        self.out.event(origin, event);
    }

    fn takes_plain(&self) -> bool {
        self.out.takes_plain()
    }

    fn plain(&mut self, position: u64, time: Timestamp, fields: &[PlainField<'_>]) -> bool {
        self.out.plain(position, time, fields)
    }

    fn untimed(&mut self, origin: &Origin<'_>, event: Row, cause: &str) {
        self.out.untimed(origin, event, &self.secrets.conceal(cause));
    }

    fn missing_fields(&mut self, missing: &MissingFields) {
        let concealed = missing.iter().map(|(field, warning)| (field.clone(), self.secrets.conceal(warning)));
        self.out.missing_fields(&concealed.collect());
    }

    fn reject(&mut self, origin: &Origin<'_>, cause: &str) {
        self.out.reject(origin, &self.secrets.conceal(cause));
    }

    fn leave_out(&mut self, origin: &Origin<'_>) {
        self.out.leave_out(origin);
    }

    fn fail(&mut self, origin: &Origin<'_>, cause: &str) {
        self.out.fail(origin, &self.secrets.conceal(cause));
    }

    fn gap(&mut self, from: Timestamp, to: Timestamp, cause: &str) {
        self.out.gap(from, to, &self.secrets.conceal(cause));
    }

    fn note(&mut self, text: &str) {
        self.out.note(&self.secrets.conceal(text));
    }
}

#[async_trait]
impl<T: 'static> Sink<T> for Redacted<dyn Sink<T>> {
    fn describe(&self) -> String {
        self.secrets.conceal_name(&self.inner.describe())
    }

    fn guarantee(&self) -> Guarantee {
        self.inner.guarantee()
    }

    fn is_local(&self) -> bool {
        self.inner.is_local()
    }

    fn caveat(&self) -> Option<&'static str> {
        self.inner.caveat()
    }

    fn visibility(&self) -> Visibility {
        self.inner.visibility()
    }

    fn writers(&self) -> u32 {
        self.inner.writers()
    }

    fn key(&self, result: &T) -> Key {
        self.inner.key(result)
    }

    fn encode(&self, result: &T, out: &mut Vec<u8>) -> Result<(), String> {
        self.inner.encode(result, out).map_err(|cause| self.secrets.conceal(&cause))
    }

    fn encode_deletion(&self, result: &T, out: &mut Vec<u8>) -> Result<(), String> {
        self.inner.encode_deletion(result, out).map_err(|cause| self.secrets.conceal(&cause))
    }

    async fn verify(&self, committed: Option<&[u8]>) -> Result<(), ConnectorError> {
        self.cleared(self.inner.verify(committed).await)
    }

    async fn release(&self) -> Result<(), ConnectorError> {
        self.cleared(self.inner.release().await)
    }

    async fn would_remove(&self, committed: Option<&[u8]>) -> Result<Option<String>, ConnectorError> {
        self.cleared(self.inner.would_remove(committed).await)
    }

    async fn open(&self, takeover: Takeover) -> Result<Opened, ConnectorError> {
        let mut opened = self.cleared(self.inner.open(takeover).await)?;
        opened.writer = Box::new(Redacted::new(opened.writer, &self.secrets));
        opened.advice = opened.advice.map(|advice| self.secrets.conceal(&advice));
        Ok(opened)
    }
}

#[async_trait]
impl SinkWriter for Redacted<dyn SinkWriter> {
    fn batch_limit(&self) -> usize {
        self.inner.batch_limit()
    }

    fn screen(&self, results: &[&[u8]]) -> Vec<Refusal> {
        let mut refusals = self.inner.screen(results);
        refusals.iter_mut().for_each(|refusal| refusal.cause = self.secrets.conceal(&refusal.cause));
        refusals
    }

    async fn write(&mut self, results: &[Output<'_>], marks: &[u8]) -> Result<Vec<u8>, ConnectorError> {
        let written = self.inner.write(results, marks).await;
        self.cleared(written)
    }

    fn is_holding(&self) -> bool {
        self.inner.is_holding()
    }

    async fn deliver(&mut self) -> Result<Vec<u8>, ConnectorError> {
        let delivered = self.inner.deliver().await;
        self.cleared(delivered)
    }

    fn awaits(&self) -> Option<Timestamp> {
        self.inner.awaits()
    }

    async fn advance(&mut self, watermark: Timestamp) -> Result<Vec<u8>, ConnectorError> {
        let advanced = self.inner.advance(watermark).await;
        self.cleared(advanced)
    }

    async fn finish(&mut self) -> Result<Option<Vec<u8>>, ConnectorError> {
        let finished = self.inner.finish().await;
        self.cleared(finished)
    }
}
