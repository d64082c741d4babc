//! The calls to one stream. The SDK's types go no further than this.

use std::sync::Arc;
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_kinesis::config::Credentials;
use aws_sdk_kinesis::primitives::{Blob, DateTime};
use aws_sdk_kinesis::types::{PutRecordsRequestEntry, ShardIteratorType, StreamStatus};
use keyweir_state::Timestamp;
use tokio::sync::{Mutex, OnceCell};
use tokio::time::{Instant, timeout};

use super::errors::ServiceError;
use super::shards::Shard;
use crate::ConnectorError;
use crate::aws;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Enough for 10 MiB on a slow link.
const CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// A summary is the first thing asked for, so this is how soon a silent address shows.
const SUMMARY_TIMEOUT: Duration = Duration::from_secs(6);
/// A whole account may ask for only 20 summaries a second, so a node's writers and readers share one for this long.
const SUMMARY_AGE: Duration = Duration::from_secs(3);

/// Where a stream is, and who asks.
#[derive(Clone, Default)]
pub(super) struct Address {
    pub stream: String,
    pub region: Option<String>,
    pub endpoint: Option<String>,
    /// An access key's id, and its secret.
    pub credentials: Option<Credentials>,
    pub allows_cleartext: bool,
    client: OnceCell<Arc<Client>>,
}

impl Address {
    pub fn set_credentials(&mut self, access_key_id: String, secret_access_key: String) {
        self.credentials = Some(Credentials::new(access_key_id, secret_access_key, None, None, "keyweir"));
    }

    pub fn new(stream: String) -> Self {
        Self { stream, ..Self::default() }
    }

    pub async fn client(&self) -> Result<Arc<Client>, ConnectorError> {
        self.client.get_or_try_init(|| self.connect()).await.cloned()
    }

    fn check(&self) -> Result<(), ConnectorError> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
        let name = self.stream.split_once(":stream/").map_or(self.stream.as_str(), |(_, name)| name);
        if !(1..=128).contains(&name.len()) || !name.bytes().all(is_allowed) {
            return Err(ConnectorError::invalid(format_args!(
                "`{}` can't be a Kinesis stream; give its ARN, or its name of 1 to 128 letters, digits, _, . and -",
                self.stream
            )));
        }
        Ok(())
    }

    async fn connect(&self) -> Result<Arc<Client>, ConnectorError> {
        self.check()?;
        let arn = self.stream.starts_with("arn:").then(|| self.stream.clone());
        let region = self.region.as_deref().or(arn.as_deref().and_then(|arn| arn.split(':').nth(3)));
        let shared = aws::load(region, self.credentials.clone()).await;
        let Some(region) = shared.region() else {
            return Err(ConnectorError::invalid(format_args!(
                "the Kinesis stream `{}` has no region; set `region`, or the variable AWS_REGION",
                self.stream
            )));
        };
        let mut place = format!("the Kinesis stream `{}` in {region}", self.stream);
        // The engine retries, and the SDK's own retries would hide throttling from the flow control.
        let timeouts = TimeoutConfig::builder().connect_timeout(CONNECT_TIMEOUT).operation_timeout(CALL_TIMEOUT);
        let mut config = aws_sdk_kinesis::config::Builder::from(&shared)
            .retry_config(RetryConfig::disabled())
            .timeout_config(timeouts.build());
        if let Some(endpoint) = &self.endpoint {
            config = config.endpoint_url(endpoint);
        }
        let url = self.endpoint.clone().or_else(|| aws::from_environment("KINESIS", |name| std::env::var(name).ok()));
        if let Some(endpoint) = url.as_deref().or(shared.endpoint_url()) {
            aws::route(endpoint)?.check(self.allows_cleartext)?;
            place += &format!(" at {endpoint}");
        }
        let (sdk, name) =
            (aws_sdk_kinesis::Client::from_conf(config.build()), arn.is_none().then(|| self.stream.clone()));
        Ok(Arc::new(Client { sdk, name, arn, place, summary: Mutex::default() }))
    }
}

#[derive(Clone, Copy)]
pub(super) struct StreamSummary {
    pub open_shards: u32,
    /// Tells it from an earlier stream of the same name.
    pub created: Timestamp,
    pub retention: Duration,
    pub max_record_bytes: Option<usize>,
}

/// Where in a shard an iterator starts.
pub(super) enum IteratorStart<'a> {
    Oldest,
    Time(Timestamp),
    At(&'a str),
    After(&'a str),
}

pub(super) struct KinesisRecord {
    pub sequence: String,
    pub key: String,
    pub data: Vec<u8>,
    pub arrival: Option<Timestamp>,
}

pub(super) struct RecordsPage {
    pub records: Vec<KinesisRecord>,
    /// `None` once the shard has ended.
    pub next_iterator: Option<String>,
    /// How far the page's end is behind the newest record.
    pub behind: Duration,
}

pub(super) struct Client {
    sdk: aws_sdk_kinesis::Client,
    /// One of these is set.
    name: Option<String>,
    arn: Option<String>,
    /// What messages call the stream.
    pub place: String,
    summary: Mutex<Option<(Instant, StreamSummary)>>,
}

impl Client {
    pub async fn summary(&self) -> Result<StreamSummary, ConnectorError> {
        let silence =
            |_| ConnectorError::transient(format_args!("{} gave no answer in {SUMMARY_TIMEOUT:?}", self.place));
        let shared = async {
            let mut last = self.summary.lock().await;
            match *last {
                Some((at, summary)) if at.elapsed() < SUMMARY_AGE => Ok(summary),
                _ => self.describe().await.inspect(|summary| *last = Some((Instant::now(), *summary))),
            }
        };
        timeout(SUMMARY_TIMEOUT, shared).await.map_err(silence)?
    }

    /// The last summary, however old. It makes no call, and waits for none.
    pub fn last_summary(&self) -> Option<StreamSummary> {
        self.summary.try_lock().ok()?.map(|(_, summary)| summary)
    }

    async fn describe(&self) -> Result<StreamSummary, ConnectorError> {
        let call = self.sdk.describe_stream_summary().set_stream_name(self.name.clone());
        let reply = Box::pin(call.set_stream_arn(self.arn.clone()).send()).await;
        let reply = reply.map_err(|error| ServiceError::new(&self.place, &error))?;
        let summary = reply.stream_description_summary.ok_or_else(|| {
            ConnectorError::invalid(format_args!("{} doesn't answer as Kinesis does; check the endpoint", self.place))
        })?;
        if summary.stream_status == StreamStatus::Creating {
            return Err(ConnectorError::transient(format_args!("{} is still being created", self.place)));
        }
        Ok(StreamSummary {
            open_shards: summary.open_shard_count.unsigned_abs(),
            created: timestamp(summary.stream_creation_timestamp),
            retention: Duration::from_hours(summary.retention_period_hours.unsigned_abs().into()),
            max_record_bytes: summary.max_record_size_in_kib.map(|kib| (kib.unsigned_abs() as usize) << 10),
        })
    }

    /// Every shard that retention hasn't removed, the closed ones too.
    pub async fn shards(&self) -> Result<Vec<Shard>, ConnectorError> {
        let (mut shards, mut token) = (Vec::new(), None);
        loop {
            // Kinesis refuses a name beside a token.
            let call = self.sdk.list_shards().set_stream_name(self.name.clone().filter(|_| token.is_none()));
            let reply = Box::pin(call.set_stream_arn(self.arn.clone()).set_next_token(token).send()).await;
            let reply = reply.map_err(|error| ServiceError::new(&self.place, &error))?;
            shards.extend(reply.shards.into_iter().flatten().map(|shard| Shard {
                id: shard.shard_id,
                parents: shard.parent_shard_id.into_iter().chain(shard.adjacent_parent_shard_id).collect(),
            }));
            token = reply.next_token;
            if token.is_none() {
                return Ok(shards);
            }
        }
    }

    pub async fn iterator(&self, shard: &str, position: IteratorStart<'_>) -> Result<Option<String>, ServiceError> {
        let call = self.sdk.get_shard_iterator().set_stream_name(self.name.clone()).set_stream_arn(self.arn.clone());
        let call = match position {
            IteratorStart::Oldest => call.shard_iterator_type(ShardIteratorType::TrimHorizon),
            IteratorStart::Time(time) => call
                .shard_iterator_type(ShardIteratorType::AtTimestamp)
                .timestamp(DateTime::from_millis(time.as_millis())),
            IteratorStart::At(sequence) => {
                call.shard_iterator_type(ShardIteratorType::AtSequenceNumber).starting_sequence_number(sequence)
            }
            IteratorStart::After(sequence) => {
                call.shard_iterator_type(ShardIteratorType::AfterSequenceNumber).starting_sequence_number(sequence)
            }
        };
        let reply = Box::pin(call.shard_id(shard).send()).await;
        Ok(reply.map_err(|error| ServiceError::new(&self.place, &error))?.shard_iterator)
    }

    pub async fn page(&self, iterator: &str, limit: u16) -> Result<RecordsPage, ServiceError> {
        let call = self.sdk.get_records().set_stream_arn(self.arn.clone()).shard_iterator(iterator).limit(limit.into());
        let reply = Box::pin(call.send()).await.map_err(|error| ServiceError::new(&self.place, &error))?;
        let records = reply.records.into_iter().map(|record| KinesisRecord {
            sequence: record.sequence_number,
            key: record.partition_key.unwrap_or_default(),
            data: record.data.into_inner(),
            arrival: record.approximate_arrival_timestamp.map(timestamp),
        });
        let behind = Duration::from_millis(reply.millis_behind_latest.unwrap_or(0).max(0).unsigned_abs());
        Ok(RecordsPage { records: records.collect(), next_iterator: reply.next_shard_iterator, behind })
    }

    /// Sends pairs of a key and data. Gives, for each, why it was not stored, or `None` if it was.
    pub async fn put(&self, records: &[(&str, &[u8])]) -> Result<Vec<Option<String>>, ConnectorError> {
        let entry = |(key, data): &(&str, &[u8])| {
            PutRecordsRequestEntry::builder().partition_key(*key).data(Blob::new(*data)).build()
        };
        let entries = records.iter().map(entry).collect::<Result<Vec<_>, _>>().map_err(ConnectorError::failed)?;
        let call = self.sdk.put_records().set_stream_name(self.name.clone()).set_stream_arn(self.arn.clone());
        let reply = Box::pin(call.set_records(Some(entries)).send()).await;
        match reply.map_err(|error| ServiceError::new(&self.place, &error)) {
            Ok(reply) if reply.records.len() == records.len() => {
                Ok(reply.records.into_iter().map(|record| record.error_code).collect())
            }
            Ok(_) => Err(ConnectorError::transient(format_args!("{} didn't answer for every record", self.place))),
            Err(refusal) if refusal.is_throttling() => Ok(vec![Some(refusal.code); records.len()]),
            Err(refusal) => Err(refusal.into()),
        }
    }
}

/// Kinesis keeps milliseconds, and sends them as a fraction of a second that is not exact.
fn timestamp(time: DateTime) -> Timestamp {
    Timestamp::from_millis((time.as_secs_f64() * 1e3).round() as i64)
}
