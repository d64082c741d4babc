use std::collections::BTreeMap;

use async_trait::async_trait;
use keyweir_state::Timestamp;
use serde::de::DeserializeOwned;

use super::client::{Address, Client};
use super::cursor::{self, Detail};
use super::errors::replaced;
use super::reader::ShardReader;
use super::shards::{self, Shard};
use crate::message::{MessageFormat, Start, clock};
use crate::{ConnectorError, ConnectorErrorKind, Decode, Source, Split, SplitReader, SplitStatus, format, stored};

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

    /// Lets signed requests go to an `http://` endpoint off loopback, where anyone on the way can read their token.
    pub fn allow_cleartext(mut self) -> Self {
        self.address.allows_cleartext = true;
        self
    }

    /// Signs with this access key.
    pub fn credentials(mut self, access_key_id: impl Into<String>, secret_access_key: impl Into<String>) -> Self {
        self.address.set_credentials(access_key_id.into(), secret_access_key.into());
        self
    }

    /// Where a new job starts, by the records' arrival times. It is the oldest record unless it is set.
    pub fn start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Goes on, with a warning, where retention has removed records that the job hasn't read, and with a stream
    /// that was deleted and made again. Otherwise the job fails.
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
    /// When the stream was created. `last` is the newest of the job's splits.
    async fn creation(&self, client: &Client, last: Option<&Detail>) -> Result<Timestamp, ConnectorError> {
        let created = client.summary().await?.created;
        match last {
            Some(last) if last.created != created && !self.skips_gaps => {
                Err(replaced(&client.place, last.created, created))
            }
            _ => Ok(created),
        }
    }
}

fn newest(known: &[SplitStatus]) -> Result<Option<Detail>, ConnectorError> {
    known.iter().max_by_key(|status| status.split.rank).map(|status| Detail::decode(&status.split.detail)).transpose()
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

    fn is_partitioned(&self) -> bool {
        true
    }

    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError> {
        let client = self.address.client().await?;
        let last = newest(known)?;
        let created = match (self.creation(&client, last.as_ref()).await, &last) {
            // An account has few summaries a second, and each reader checks its own stream too.
            (Err(error), Some(last)) if error.kind() == ConnectorErrorKind::Transient => last.created,
            (created, _) => created?,
        };
        let since = match (last, self.start) {
            (Some(last), _) => last.since,
            (None, Start::Earliest) => None,
            (None, Start::Latest) => Some(clock()),
            (None, Start::At(time)) => Some(time),
        };
        // A stream that was made again numbers its shards from 0, so their ranks follow those of the old one's.
        let (mut has_ended, mut first_rank) = (BTreeMap::new(), 0);
        for status in known {
            match Detail::decode(&status.split.detail)? {
                detail if detail.created == created => drop(has_ended.insert(detail.shard, status.finished)),
                _ => first_rank = first_rank.max(status.split.rank + 1),
            }
        }
        let listed = client.shards().await?;
        let readable = shards::readable(&listed, &has_ended).map_err(|shard| {
            ConnectorError::transient(format_args!("{} doesn't list the children of {shard} yet", client.place))
        })?;
        let split = |shard: &Shard| {
            let name = format!("{}/{}", self.address.stream, shard.id);
            let rank = shard.number().and_then(|number| number.checked_add(first_rank));
            let rank = rank.ok_or_else(|| ConnectorError::failed(format_args!("the shard {name} has no number")))?;
            let detail = Detail { shard: shard.id.clone(), created, since, found: Some(clock()) };
            Ok(Split { detail: stored::encode(&detail), ..Split::new(rank, name) })
        };
        readable.into_iter().map(split).collect()
    }

    async fn obsolete(&self, known: &[SplitStatus]) -> Vec<u32> {
        let listing = async { self.address.client().await?.shards().await };
        let (Ok(Some(last)), Ok(listed)) = (newest(known), listing.await) else { return Vec::new() };
        // The shards of an earlier stream of this name are kept, since the ranks of this one's follow theirs.
        let has_expired = |it: Detail| it.created == last.created && shards::has_expired(&listed, &it.shard);
        let finished = known.iter().filter(|status| status.finished).map(|status| &status.split);
        finished.filter(|split| Detail::decode(&split.detail).is_ok_and(has_expired)).map(|split| split.rank).collect()
    }

    async fn verify(&self, known: &[SplitStatus]) -> Result<(), ConnectorError> {
        self.format.check()?;
        self.creation(&*self.address.client().await?, newest(known)?.as_ref()).await.map(drop)
    }

    fn restore(&self, _: &Split, records: &[u8]) -> Result<Box<dyn Decode<T>>, ConnectorError> {
        self.format.restore(records)
    }

    async fn open(&self, split: &Split, cursor: Option<&[u8]>) -> Result<Box<dyn SplitReader<T>>, ConnectorError> {
        let (detail, cursor) = (Detail::decode(&split.detail)?, cursor.map(cursor::decode).transpose()?);
        let client = self.address.client().await?;
        Ok(Box::new(ShardReader::new(client, detail, cursor.unwrap_or_default(), self.format.clone(), self.skips_gaps)))
    }
}
