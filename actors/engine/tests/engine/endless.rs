//! Input that doesn't end, with a user's own source, sink and format.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use keyweir::format::{Block, Decoder, Format, Head};
use keyweir::window::Tumbling;
use keyweir::{
    Behaviour, Chunk, ConnectorError, Context, Decode, Delivery, ErrorKind, Guarantee, JobStatus, Node, Opened, Origin,
    Output, Pipeline, Read, Records, Reject, Settings, Sink, SinkWriter, Source, Split, SplitReader, SplitStatus,
    Takeover, Timer, Timestamp, aggregate, async_trait, memory,
};

use crate::until;

/// Splits of times in seconds, which the test adds to while the job runs.
#[derive(Clone)]
struct Feed(Arc<Mutex<Vec<Vec<i64>>>>);

struct FeedReader(Feed, usize, u8);
struct Seconds(u8, Vec<i64>);

#[async_trait]
impl Source for Feed {
    type Event = ();

    fn describe(&self) -> String {
        "a feed".into()
    }

    fn is_finite(&self) -> bool {
        false
    }

    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError> {
        Ok((known.len()..self.0.lock().unwrap().len())
            .map(|rank| Split::new(rank as u32, format!("feed {rank}")))
            .collect())
    }

    async fn open(&self, split: &Split, cursor: Option<&[u8]>) -> Result<Box<dyn SplitReader<()>>, ConnectorError> {
        Ok(Box::new(FeedReader(self.clone(), split.rank as usize, cursor.map_or(0, |cursor| cursor[0]))))
    }
}

#[async_trait]
impl SplitReader<()> for FeedReader {
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<Read<()>, ConnectorError> {
        let split = &self.0.0.lock().unwrap()[self.1];
        let end = repeat.map_or(split.len() as u8, |cursor| cursor[0]);
        let start = std::mem::replace(&mut self.2, end);
        let seconds = Seconds(start, split[start.into()..end.into()].to_vec());
        Ok(if start == end { Read::CaughtUp } else { Read::Chunk(Chunk::new(seconds, vec![end], 8)) })
    }
}

impl Decode<()> for Seconds {
    fn decode(&self, out: &mut dyn Records<()>) {
        for (position, second) in (u64::from(self.0)..).zip(&self.1) {
            out.event(&Origin::new(position, b"").at(Timestamp::from_seconds(*second)), ());
        }
    }
}

fn counts(
    feed: &Feed,
    window: Tumbling,
    configure: fn(keyweir::Input<()>) -> keyweir::Input<()>,
) -> (Pipeline, memory::MemorySink<u64>) {
    let (pipeline, sink) = (Pipeline::new("counts"), memory::sink());
    let events = configure(pipeline.read(feed.clone()).idle(Duration::from_millis(10))).source_time(Duration::ZERO);
    events.unkeyed().window(window).aggregate("n", aggregate::count()).map(|it| it.value).write(sink.clone());
    (pipeline, sink)
}

#[tokio::test]
async fn an_idle_split_holds_nothing_back_and_what_it_then_sends_behind_the_watermark_is_late() {
    let feed = Feed(Arc::new(Mutex::new(vec![vec![10, 20, 70], vec![]])));
    let (pipeline, sink) = counts(&feed, Tumbling::minutes(1), |input| input);
    let job = Node::temporary().await.unwrap().submit(pipeline).await.unwrap();
    until(async || sink.results() == [2]).await;
    feed.0.lock().unwrap()[1].extend([30, 31, 32, 80, 130]);
    until(async || sink.results() == [2, 2]).await;
    let summary = job.progress().await;
    let positions: Vec<_> = summary.first_rejects.iter().map(|reject| reject.position.as_str()).collect();
    assert_eq!((summary.late, positions), (3, vec!["feed 1:0", "feed 1:1", "feed 1:2"]));
}

#[tokio::test]
async fn time_follows_the_clock_on_a_quiet_stream_if_asked_to() {
    let (pipeline, sink) =
        counts(&Feed(Arc::new(Mutex::new(vec![vec![10, 10]]))), Tumbling::seconds(1), |it| it.advance_when_idle());
    let _job = Node::temporary().await.unwrap().submit(pipeline).await.unwrap();
    until(async || sink.results() == [2]).await;
}

#[tokio::test]
async fn an_endless_source_needs_a_lag() {
    let pipeline = Pipeline::new("no lag");
    pipeline.read(Feed(Arc::default())).source_time(None).write(memory::sink());
    let error = pipeline.check().unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("needs a lag"), "{error}");
}

/// Each line is a word.
struct Words;

impl Format for Words {
    type Event = String;

    fn describe(&self) -> String {
        "words".into()
    }

    fn decoder(&self, _: &Head<'_>) -> Result<Box<dyn Decoder<String>>, ConnectorError> {
        Ok(Box::new(Self))
    }
}

impl Decoder<String> for Words {
    fn decode(&self, block: &Block<'_>, out: &mut dyn Records<String>) {
        block.lines().for_each(|(number, line)| out.event(&Origin::new(number, line.as_bytes()), line.to_owned()));
    }
}

/// Says each key back, a moment after its event, by the clock.
struct Echo;

impl Behaviour for Echo {
    type Event = String;
    type State = ();
    type Output = String;

    fn settings(&self) -> Settings {
        Settings::new().delivery(Delivery::Arrival)
    }

    fn on_event(&self, _: String, context: &mut Context<'_, (), String>) -> Result<(), Reject> {
        context.set_clock_timer(context.now().saturating_add(Duration::from_millis(30)));
        Ok(())
    }

    fn on_timer(&self, timer: Timer, context: &mut Context<'_, (), String>) -> Result<(), Reject> {
        context.emit(format!("{} {}", context.key(), timer.is_clock() && context.now() >= timer.time()));
        Ok(())
    }
}

/// Fails its first two writes.
#[derive(Clone, Default)]
struct Shaky(Arc<Mutex<(u32, Vec<String>)>>);

#[async_trait]
impl Sink<String> for Shaky {
    fn describe(&self) -> String {
        "shaky".into()
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::AtLeastOnce
    }

    fn encode(&self, line: &String, out: &mut Vec<u8>) -> Result<(), String> {
        out.extend(line.as_bytes());
        Ok(())
    }

    async fn open(&self, _: Takeover) -> Result<Opened, ConnectorError> {
        Ok(Opened::new(self.clone()))
    }
}

#[async_trait]
impl SinkWriter for Shaky {
    async fn write(&mut self, results: &[Output<'_>], _: &[u8]) -> Result<Vec<u8>, ConnectorError> {
        let (writes, lines) = &mut *self.0.lock().unwrap();
        *writes += 1;
        if *writes <= 2 {
            return Err(ConnectorError::transient("not yet"));
        }
        lines.extend(results.iter().map(|result| String::from_utf8(result.bytes.to_vec()).unwrap()));
        Ok(Vec::new())
    }
}

#[tokio::test]
async fn a_clock_timer_fires_with_no_further_input_and_a_failing_sink_is_tried_again() {
    let (pipeline, sink) = (Pipeline::new("echo").key_groups(2), Shaky::default());
    pipeline.inbox(Words).arrival_time().key_by(|word| word).process("echo", Echo).write(sink.clone());
    let job = Node::temporary().await.unwrap().submit(pipeline).await.unwrap();
    job.send("hello", None).await.unwrap();
    until(async || sink.0.lock().unwrap().1 == ["hello true"]).await;
}

#[tokio::test]
async fn a_job_keeps_its_suspension_and_its_idempotency_keys_across_a_restart_but_not_across_a_cancellation() {
    let folder = tempfile::tempdir().unwrap();
    let pipeline = || {
        let pipeline = Pipeline::new("words").key_groups(2);
        pipeline.inbox(Words).arrival_time().key_by(|word| word).table("words");
        pipeline
    };
    let node = Node::open(folder.path()).await.unwrap();
    let job = node.submit(pipeline()).await.unwrap();
    job.send("a\nb", Some("first")).await.unwrap();
    job.suspend().await.unwrap();
    node.stop().await;

    let node = Node::open(folder.path()).await.unwrap();
    let job = node.submit(pipeline()).await.unwrap();
    assert_eq!(job.status(), JobStatus::Suspended);
    assert_eq!(job.send("c", None).await.unwrap_err().kind(), ErrorKind::Unavailable);
    job.resume().await.unwrap();
    job.send("a\nb", Some("first")).await.unwrap();
    assert_eq!(job.send("other", Some("first")).await.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(job.progress().await.read, 2);

    job.cancel().await.unwrap();
    let again = node.submit(pipeline()).await.unwrap();
    again.send("other", Some("first")).await.unwrap();
    let table = again.table("words").unwrap();
    until(async || table.page::<String>(None, 10).await.unwrap().rows == [("other".into(), "other".to_owned())]).await;
    assert_eq!(job.status(), JobStatus::Cancelled);
}
