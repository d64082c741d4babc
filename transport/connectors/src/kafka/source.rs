//! The source: one split for each partition.

use std::sync::Arc;

use async_trait::async_trait;
use rdkafka::Offset;
use serde::de::DeserializeOwned;

use super::client::{self, ANSWER_TIME};
use super::gap::Gap;
use super::position::{Bookmark, Detail, TopicIdentity};
use super::reader::{PartitionReader, Task};
use super::session::{KafkaSession, Sessions};
use super::topic::Topic;
use crate::format;
use crate::message::{MessageFormat, Start};
use crate::{ConnectorError, Decode, Source, Split, SplitReader, SplitStatus};

/// Reads the committed records of `topic`. `brokers` is `host:port`, or several with commas between.
///
/// Besides its payload's fields, a record has `_key`, `_time`, `_partition`, `_offset` and `_headers.NAME`.
pub fn source(brokers: impl Into<String>, topic: impl Into<String>) -> SourceBuilder {
    SourceBuilder { topic: Topic::new(brokers.into(), topic.into()), options: SourceOptions::default() }
}

#[derive(Clone, Copy, Default)]
struct SourceOptions {
    start: Start,
    stops_at_end: bool,
    skips_gaps: bool,
}

/// A topic that needs a format to become a source.
#[derive(Clone)]
#[must_use]
pub struct SourceBuilder {
    topic: Topic,
    options: SourceOptions,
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

    /// Goes on with a warning where records have expired or are damaged, and reads a topic that was made again from its
    /// start. Each of those otherwise stops the job.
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
    options: SourceOptions,
    format: MessageFormat<T>,
}

#[async_trait]
impl<T: Send + 'static> Source for KafkaSource<T> {
    type Event = T;

    /// The brokers are left to `verify`, which knows a cluster that has moved from another one.
    fn describe(&self) -> String {
        let (name, SourceOptions { start, stops_at_end, .. }) = (&self.sessions.topic.name, self.options);
        let stop = if stops_at_end { " to its end" } else { "" };
        format!("the Kafka topic {name} from {start}{stop} as {}", self.format.describe())
    }

    fn is_finite(&self) -> bool {
        self.options.stops_at_end
    }

    fn is_partitioned(&self) -> bool {
        true
    }

    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError> {
        let (known, options) = (known.to_vec(), self.options);
        self.sessions.with(None, move |session| new_splits(session, &known, options)).await
    }

    async fn verify(&self, known: &[SplitStatus]) -> Result<(), ConnectorError> {
        self.format.check()?;
        let (known, skips_gaps) = (known.to_vec(), self.options.skips_gaps);
        self.sessions.with(None, move |session| verify(session, &known, skips_gaps)).await
    }

    async fn open(&self, split: &Split, cursor: Option<&[u8]>) -> Result<Box<dyn SplitReader<T>>, ConnectorError> {
        let (sessions, format, skips_gaps) = (self.sessions.clone(), self.format.clone(), self.options.skips_gaps);
        let task = Arc::new(Task { sessions, split: split.clone(), format, skips_gaps });
        let reader = PartitionReader::open(task, Bookmark::of(split, cursor)?).await?;
        if cursor.is_some() {
            reader.show();
        }
        Ok(Box::new(reader))
    }

    fn restore(&self, _: &Split, records: &[u8]) -> Result<Box<dyn Decode<T>>, ConnectorError> {
        self.format.restore(records)
    }
}

/// A split of the job's.
struct Known<'a> {
    status: &'a SplitStatus,
    bookmark: Bookmark,
}

impl<'a> Known<'a> {
    fn all(known: &'a [SplitStatus]) -> Result<Vec<Self>, ConnectorError> {
        let read = |status: &'a SplitStatus| {
            Bookmark::of(&status.split, status.cursor.as_deref()).map(|bookmark| Self { status, bookmark })
        };
        known.iter().map(read).collect()
    }

    /// The last split that has read `partition` of this very topic. One that lacks the topic's id is taken to have,
    /// unless another has followed it.
    fn last_of<'k>(known: &'k [Self], partition: i32, topic: &TopicIdentity) -> Option<&'k Self> {
        let newest_first = known.iter().rev().filter(|it| it.bookmark.detail.partition == partition);
        let is_of_topic = |age: usize, identity: &TopicIdentity| {
            identity.change(topic).is_none() && (age == 0 || identity.topic.is_some())
        };
        (0..).zip(newest_first).find(|(age, it)| is_of_topic(*age, &it.bookmark.detail.identity)).map(|(_, it)| it)
    }
}

fn new_splits(
    session: &KafkaSession,
    known: &[SplitStatus],
    options: SourceOptions,
) -> Result<Vec<Split>, ConnectorError> {
    let details = match known {
        [] => first_partitions(session, options)?,
        _ if options.stops_at_end => Vec::new(),
        _ => later_partitions(session, &Known::all(known)?, options.skips_gaps)?,
    };
    let split = |(rank, detail): (u32, Detail)| {
        let split = Split::new(rank, format!("{}-{}", session.topic().name, detail.partition));
        Split { size: detail.end.map(|end| (end - detail.start) as u64), detail: detail.to_bytes(), ..split }
    };
    Ok((known.len() as u32..).zip(details).map(split).collect())
}

/// Settles what `start` and `stop_at_end` mean now.
fn first_partitions(session: &KafkaSession, options: SourceOptions) -> Result<Vec<Detail>, ConnectorError> {
    let survey = session.survey(|_| true)?;
    let starts = match options.start {
        Start::Earliest => survey.held.values().map(|held| Some(held.start)).collect(),
        Start::Latest => vec![None; survey.held.len()],
        Start::At(time) => {
            let first_millisecond = time.saturating_add_nanos(999_999).as_millis().max(0);
            let partitions: Vec<i32> = survey.held.keys().copied().collect();
            client::offsets(&session.consumer, &partitions, Offset::Offset(first_millisecond), ANSWER_TIME)?
        }
    };
    let details = survey.held.into_iter().zip(starts).map(|((partition, held), start)| Detail {
        identity: survey.identity.clone(),
        partition,
        start: start.unwrap_or(held.end).min(held.end),
        end: options.stops_at_end.then_some(held.end),
        is_last: partition + 1 == survey.partitions,
    });
    Ok(details.collect())
}

/// The partitions that no split is reading: those that were added, those of a topic that was made again, and those
/// whose split ended because they had become shorter.
fn later_partitions(
    session: &KafkaSession,
    known: &[Known<'_>],
    skips_gaps: bool,
) -> Result<Vec<Detail>, ConnectorError> {
    let survey = session.survey(|_| false)?;
    for Known { status, bookmark } in known.iter().filter(|it| !skips_gaps && !it.status.finished) {
        if let Some(change) = bookmark.detail.identity.change(&survey.identity) {
            return Err(Gap::Replaced(change).stop(&status.split.name));
        }
    }
    let mut details = Vec::new();
    for partition in 0..survey.partitions {
        let start = match Known::last_of(known, partition, &survey.identity) {
            None => 0,
            Some(last) if last.status.finished => {
                session.held(&[partition])?.iter().fold(last.bookmark.position.next, |next, held| next.min(held.end))
            }
            Some(_) => continue,
        };
        details.push(Detail { identity: survey.identity.clone(), partition, start, end: None, is_last: false });
    }
    Ok(details)
}

fn verify(session: &KafkaSession, known: &[SplitStatus], skips_gaps: bool) -> Result<(), ConnectorError> {
    let mut checked = Known::all(known)?;
    checked.retain(|it| !skips_gaps && !it.status.finished);
    let survey = session.survey(|partition| checked.iter().any(|it| it.bookmark.detail.partition == partition))?;
    let stop = |it: &Known<'_>| Gap::all(&it.bookmark, &survey).first().map(|gap| gap.stop(&it.status.split.name));
    checked.iter().find_map(stop).map_or(Ok(()), Err)
}
