use std::collections::BTreeMap;

use async_trait::async_trait;
use keyweir_state::Timestamp;
use serde::de::DeserializeOwned;

use super::client::Address;
use super::cursor::{self, Detail};
use super::reader::{ShardReader, clock};
use super::shards::{self, Shard};
use crate::message::{MessageFormat, Start};
use crate::{ConnectorError, Source, Split, SplitReader, SplitStatus, format, stored};

/// Reads `stream` for ever, each record exactly once, with a split for each shard.
///
/// A record's partition key, arrival time, shard and sequence number are the attributes `_key`, `_time`, `_shard` and
/// `_sequence`.
///
/// ```
/// # use keyweir_connectors::kinesis::{self, Start};
/// #[derive(serde::Deserialize)]
/// struct Reading { sensor: String, degrees: i32 }
///
/// let source = kinesis::source("readings").region("eu-west-1").start(Start::Latest).json::<Reading>();
/// ```
pub fn source(stream: impl Into<String>) -> SourceBuilder {
    SourceBuilder { address: Address::new(stream.into()), start: Start::Earliest, skips_gaps: false }
}

/// A Kinesis source that has no format yet. See [`source`].
#[derive(Clone)]
#[must_use]
pub struct SourceBuilder {
    address: Address,
    start: Start,
    skips_gaps: bool,
}

impl SourceBuilder {
    /// The stream's region, such as `eu-west-1`.
    pub fn region(mut self, region: impl Into<String>) -> Self {
        self.address.region = Some(region.into());
        self
    }

    /// The URL to call in place of the region's own.
    pub fn endpoint(mut self, url: impl Into<String>) -> Self {
        self.address.endpoint = Some(url.into());
        self
    }

    /// Signs with this access key.
    pub fn credentials(mut self, access_key_id: impl Into<String>, secret_access_key: impl Into<String>) -> Self {
        self.address.credentials = Some((access_key_id.into(), secret_access_key.into()));
        self
    }

    /// Where a new job starts, by the records' arrival times. It is the oldest record unless it is set.
    pub fn start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Goes on, with a warning, where retention has removed records that the job hasn't read. Otherwise the job fails.
    pub fn skip_gaps(self) -> Self {
        Self { skips_gaps: true, ..self }
    }

    /// Reads each record's data as JSON.
    pub fn json<T: DeserializeOwned + Send + 'static>(self) -> KinesisSource<T> {
        self.format(MessageFormat::json(format::json::<T>()))
    }

    /// Reads each record with `format`.
    pub fn format<T>(self, format: MessageFormat<T>) -> KinesisSource<T> {
        KinesisSource { address: self.address, start: self.start, skips_gaps: self.skips_gaps, format }
    }
}

/// Reads a Kinesis stream. See [`source`].
pub struct KinesisSource<T> {
    address: Address,
    start: Start,
    skips_gaps: bool,
    format: MessageFormat<T>,
}

impl<T> KinesisSource<T> {
    fn split(&self, shard: &Shard, created: Timestamp, since: Option<Timestamp>) -> Result<Split, ConnectorError> {
        let name = format!("{}/{}", self.address.stream, shard.id);
        let rank =
            shard.number().ok_or_else(|| ConnectorError::failed(format_args!("the shard {name} has no number")))?;
        Ok(Split {
            detail: stored::encode(&Detail { shard: shard.id.clone(), created, since }),
            ..Split::new(rank, name)
        })
    }
}

fn detail(status: &SplitStatus) -> Result<Detail, ConnectorError> {
    cursor::decode(&status.split.detail)
}

#[async_trait]
impl<T: Send + 'static> Source for KinesisSource<T> {
    type Event = T;

    fn describe(&self) -> String {
        format!("kinesis {} from {} as {}", self.address.stream, self.start, self.format.describe())
    }

    fn is_finite(&self) -> bool {
        false
    }

    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError> {
        let client = self.address.client().await?;
        let (created, since) = match (known.first().map(detail).transpose()?, self.start) {
            (Some(first), _) => (first.created, first.since),
            (None, Start::Earliest) => (client.summary().await?.created, None),
            (None, Start::Latest) => (client.summary().await?.created, Some(clock())),
            (None, Start::At(time)) => (client.summary().await?.created, Some(time)),
        };
        let has_ended = known.iter().map(|status| Ok((detail(status)?.shard, status.finished)));
        let has_ended = has_ended.collect::<Result<BTreeMap<_, _>, ConnectorError>>()?;
        let listed = client.shards().await?;
        let readable = shards::readable(&listed, &has_ended).map_err(|shard| {
            ConnectorError::transient(format_args!("{} doesn't list the children of {shard} yet", client.place))
        })?;
        readable.into_iter().map(|shard| self.split(shard, created, since)).collect()
    }

    async fn verify(&self, known: &[SplitStatus]) -> Result<(), ConnectorError> {
        self.format.check()?;
        let client = self.address.client().await?;
        let created = client.summary().await?.created;
        match known.first().map(detail).transpose()? {
            Some(first) if first.created != created => Err(ConnectorError::invalid(format_args!(
                "{} was created at {created}, but the job was reading one created at {}; start a new job",
                client.place, first.created
            ))),
            _ => Ok(()),
        }
    }

    async fn open(&self, split: &Split, cursor: Option<&[u8]>) -> Result<Box<dyn SplitReader<T>>, ConnectorError> {
        let (detail, cursor) = (cursor::decode(&split.detail)?, cursor.map(cursor::decode).transpose()?);
        let client = self.address.client().await?;
        Ok(Box::new(ShardReader::new(client, detail, cursor.unwrap_or_default(), self.format.clone(), self.skips_gaps)))
    }
}
