//! The source: one split for each partition.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;
use serde::de::DeserializeOwned;

use super::client::{self, ANSWER_TIME};
use super::position::Detail;
use super::reader::PartitionReader;
use super::session::{Session, Sessions};
use super::topic::Topic;
use crate::format;
use crate::message::{MessageFormat, Start};
use crate::{ConnectorError, Source, Split, SplitReader, SplitStatus};

/// Reads the committed records of `topic`. `brokers` is `host:port`, or several with commas between.
///
/// Besides its payload's fields, a record has `_key`, `_time`, `_partition`, `_offset` and `_headers.NAME`.
pub fn source(brokers: impl Into<String>, topic: impl Into<String>) -> SourceBuilder {
    SourceBuilder { topic: Topic::new(brokers.into(), topic.into()), options: Options::default() }
}

#[derive(Clone, Copy, Default)]
struct Options {
    start: Start,
    stops_at_end: bool,
    skips_gaps: bool,
}

/// A topic that needs a format to become a source.
#[derive(Clone)]
#[must_use]
pub struct SourceBuilder {
    topic: Topic,
    options: Options,
}

impl SourceBuilder {
    /// Sets where a new job starts in the partitions that the topic has. Those that are added later are read whole.
    pub fn start(mut self, start: Start) -> Self {
        self.options.start = start;
        self
    }

    /// Ends at the records that are committed when the job first starts.
    pub fn stop_at_end(mut self) -> Self {
        self.options.stops_at_end = true;
        self
    }

    /// Goes on with a warning where retention has removed records before they were read, which otherwise stops the job.
    pub fn skip_gaps(mut self) -> Self {
        self.options.skips_gaps = true;
        self
    }

    /// Sets one of librdkafka's properties, such as `security.protocol`. `group.id` names the consumer group to which
    /// offsets are committed for monitoring, which is otherwise `keyweir`.
    pub fn property(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.topic.properties.insert(name.into(), value.into());
        self
    }

    /// Reads each payload with [`format::json`].
    pub fn json<T: DeserializeOwned + Send + 'static>(self) -> KafkaSource<T> {
        self.format(MessageFormat::json(format::json()))
    }

    /// Reads each record with `format`.
    pub fn format<T: Send + 'static>(self, format: MessageFormat<T>) -> KafkaSource<T> {
        KafkaSource { sessions: Sessions::new(self.topic), options: self.options, format }
    }
}

/// A source of a topic's records. A record's position is its offset, and its source time is its Kafka timestamp.
pub struct KafkaSource<T> {
    sessions: Arc<Sessions>,
    options: Options,
    format: MessageFormat<T>,
}

#[async_trait]
impl<T: Send + 'static> Source for KafkaSource<T> {
    type Event = T;

    /// The brokers are left to `verify`, which knows a cluster that has moved from another one.
    fn describe(&self) -> String {
        let (name, Options { start, stops_at_end, .. }) = (&self.sessions.topic.name, self.options);
        let stop = if stops_at_end { " to its end" } else { "" };
        format!("the Kafka topic {name} from {start}{stop} as {}", self.format.describe())
    }

    fn is_finite(&self) -> bool {
        self.options.stops_at_end
    }

    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError> {
        let (known, options) = (known.len() as i32, self.options);
        self.sessions.with(None, move |session| new_splits(session, known, options)).await
    }

    async fn verify(&self, known: &[SplitStatus]) -> Result<(), ConnectorError> {
        self.format.check()?;
        let (known, skips_gaps) = (known.to_vec(), self.options.skips_gaps);
        self.sessions.with(None, move |session| verify(session, &known, skips_gaps)).await
    }

    async fn open(&self, split: &Split, cursor: Option<&[u8]>) -> Result<Box<dyn SplitReader<T>>, ConnectorError> {
        let (partition, split, cursor) = (split.rank as i32, split.clone(), cursor.map(<[u8]>::to_vec));
        let (format, skips_gaps) = (self.format.clone(), self.options.skips_gaps);
        let open =
            move |session: &Arc<Session>| PartitionReader::open(session, &split, cursor.as_deref(), format, skips_gaps);
        Ok(Box::new(self.sessions.with(Some(partition), open).await?))
    }
}

/// The partitions after the first `known`.
fn new_splits(session: &Session, known: i32, options: Options) -> Result<Vec<Split>, ConnectorError> {
    let count = client::count_partitions(&session.consumer)?;
    let partitions: Vec<i32> = (known..count).filter(|_| known == 0 || !options.stops_at_end).collect();
    let held = session.held(&partitions)?;
    let starts = match options.start {
        _ if known > 0 => vec![Some(0); held.len()],
        Start::Earliest => held.iter().map(|held| Some(held.start)).collect(),
        Start::Latest => vec![None; held.len()],
        Start::At(time) => {
            let first_millisecond = time.saturating_add_nanos(999_999).as_millis().max(0);
            client::offsets(&session.consumer, &partitions, Offset::Offset(first_millisecond), ANSWER_TIME)?
        }
    };
    let cluster = session.consumer.client().fetch_cluster_id(ANSWER_TIME);
    let split = |((partition, held), start): ((i32, Range<i64>), Option<i64>)| {
        let (start, end) = (start.unwrap_or(held.end).min(held.end), options.stops_at_end.then_some(held.end));
        let is_from_oldest = options.stops_at_end && options.start == Start::Earliest;
        let detail = Detail { cluster: cluster.clone(), start, is_from_oldest, end, is_last: partition + 1 == count };
        let split = Split::new(partition as u32, format!("{}-{partition}", session.topic().name));
        Split { size: end.map(|end| (end - start) as u64), detail: detail.to_bytes(), ..split }
    };
    Ok(partitions.into_iter().zip(held).zip(starts).map(split).collect())
}

fn verify(session: &Session, known: &[SplitStatus], skips_gaps: bool) -> Result<(), ConnectorError> {
    let count = client::count_partitions(&session.consumer)?;
    let Some(first) = known.first() else { return Ok(()) };
    let clusters = Detail::of(&first.split)?.cluster.zip(session.consumer.client().fetch_cluster_id(ANSWER_TIME));
    let changed = |how: String| {
        let topic = session.topic();
        Err(ConnectorError::invalid(format!("{topic} is not the one that the job has read: {how}")))
    };
    if let Some((before, now)) = clusters.filter(|(before, now)| before != now) {
        return changed(format!("its cluster's id is {now}, and was {before}"));
    }
    if (count as usize) < known.len() {
        return changed(format!("it has {count} partitions, and had {}", known.len()));
    }
    let unfinished: Vec<_> = known.iter().filter(|status| !status.finished).collect();
    let partitions: Vec<i32> = unfinished.iter().map(|status| status.split.rank as i32).collect();
    unfinished.iter().zip(session.held(&partitions)?).try_for_each(|(status, held)| {
        let detail = Detail::of(&status.split)?;
        let position = detail.position(status.cursor.as_deref())?;
        position.check(&status.split.name, &held, skips_gaps || detail.has_not_begun(position))
    })
}
