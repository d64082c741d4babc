//! Sources and sinks whose servers are wrong, down or slow.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use keyweir::{
    Chunk, ConnectorError, Decode, ErrorKind, Guarantee, Job, JobStatus, Node, Opened, Origin, Output, Pipeline, Read,
    Records, Sink, SinkWriter, Source, Split, SplitReader, SplitStatus, Takeover, async_trait,
};

use crate::until;

const CHUNK_BYTES: usize = 1 << 20;
const RETRY_AFTER: Duration = Duration::from_millis(50);

/// As a source it has the numbers up to `last`, one a chunk. As a sink it keeps what it is sent.
#[derive(Default)]
struct Server {
    is_down: AtomicBool,
    is_frozen: AtomicBool,
    last: AtomicU64,
    read: AtomicU64,
    committed: AtomicU64,
    written: Mutex<Vec<u64>>,
    refusals: Mutex<Vec<Instant>>,
}

#[derive(Clone, Default)]
struct Client(Arc<Server>, u64);

impl Client {
    async fn call(&self) -> Result<(), ConnectorError> {
        while self.0.is_frozen.load(SeqCst) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        if !self.0.is_down.load(SeqCst) {
            return Ok(());
        }
        self.0.refusals.lock().unwrap().push(Instant::now());
        Err(ConnectorError::transient("the server is down").retry_after(RETRY_AFTER))
    }

    async fn has_written(&self, last: u64) {
        until(async || self.0.written.lock().unwrap().len() as u64 >= last).await;
        assert_eq!(*self.0.written.lock().unwrap(), Vec::from_iter(1..=last));
    }
}

#[async_trait]
impl Source for Client {
    type Event = u64;

    fn describe(&self) -> String {
        "numbers".into()
    }

    fn is_finite(&self) -> bool {
        false
    }

    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError> {
        Ok(known.is_empty().then(|| Split::new(0, "numbers")).into_iter().collect())
    }

    async fn verify(&self, _: &[SplitStatus]) -> Result<(), ConnectorError> {
        self.call().await
    }

    async fn open(&self, _: &Split, cursor: Option<&[u8]>) -> Result<Box<dyn SplitReader<u64>>, ConnectorError> {
        Ok(Box::new(Self(self.0.clone(), cursor.map_or(0, number))))
    }
}

fn number(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(bytes.try_into().unwrap())
}

#[async_trait]
impl SplitReader<u64> for Client {
    async fn read(&mut self, _: Option<&[u8]>) -> Result<Read<u64>, ConnectorError> {
        self.call().await?;
        if self.1 == self.0.last.load(SeqCst) {
            return Ok(Read::CaughtUp);
        }
        self.1 += 1;
        let (server, next) = (self.0.clone(), self.1);
        server.read.store(next, SeqCst);
        let chunk = Chunk::new(self.clone(), next.to_le_bytes().to_vec(), CHUNK_BYTES);
        Ok(Read::Chunk(chunk.on_commit(move || server.committed.store(next, SeqCst))))
    }
}

impl Decode<u64> for Client {
    fn decode(&self, out: &mut dyn Records<u64>) {
        out.event(&Origin::new(self.1, b""), self.1);
    }
}

#[async_trait]
impl Sink<u64> for Client {
    fn describe(&self) -> String {
        "numbers".into()
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::AtLeastOnce
    }

    fn encode(&self, number: &u64, out: &mut Vec<u8>) -> Result<(), String> {
        out.extend(number.to_le_bytes());
        Ok(())
    }

    async fn verify(&self, _: Option<&[u8]>) -> Result<(), ConnectorError> {
        self.call().await
    }

    async fn open(&self, _: Takeover) -> Result<Opened, ConnectorError> {
        Ok(Opened::new(self.clone()))
    }
}

#[async_trait]
impl SinkWriter for Client {
    async fn write(&mut self, results: &[Output<'_>], _: &[u8]) -> Result<Vec<u8>, ConnectorError> {
        self.call().await?;
        self.0.written.lock().unwrap().extend(results.iter().map(|result| number(result.bytes)));
        Ok(Vec::new())
    }
}

fn copy(source: &Client, sink: &Client) -> Pipeline {
    let pipeline = Pipeline::new("copy");
    pipeline.read(source.clone()).arrival_time().write(sink.clone());
    pipeline
}

async fn problems(job: &Job) -> Vec<String> {
    let stages = job.metrics().await.unwrap().into_iter();
    stages.filter_map(|stage| Some(format!("{}: {}", stage.stage.name, stage.problem?))).collect()
}

#[tokio::test]
async fn a_new_job_whose_server_is_not_there_is_refused_but_an_old_one_waits_for_it() {
    let (folder, source, sink) = (tempfile::tempdir().unwrap(), Client::default(), Client::default());
    let node = Node::open(folder.path()).await.unwrap();
    for (name, client) in [("source 1", &source), ("sink 1", &sink)] {
        client.0.is_down.store(true, SeqCst);
        let error = node.submit(copy(&source, &sink)).await.unwrap_err();
        assert_eq!(error.to_string(), format!("{name} can't start: the server is down"));
        assert_eq!((error.kind(), node.jobs().len()), (ErrorKind::Unavailable, 0));
        client.0.is_down.store(false, SeqCst);
    }
    source.0.last.store(3, SeqCst);
    node.submit(copy(&source, &sink)).await.unwrap();
    sink.has_written(3).await;
    node.stop().await;

    [&source, &sink].into_iter().for_each(|client| client.0.is_down.store(true, SeqCst));
    let job = Node::open(folder.path()).await.unwrap().submit(copy(&source, &sink)).await.unwrap();
    until(async || problems(&job).await == ["source 1: the server is down"]).await;
    // The problem passes though the source has nothing new.
    [&source, &sink].into_iter().for_each(|client| client.0.is_down.store(false, SeqCst));
    until(async || problems(&job).await.is_empty()).await;
    source.0.last.store(5, SeqCst);
    sink.has_written(5).await;
    assert_eq!(source.0.committed.load(SeqCst), 5);
}

#[tokio::test]
async fn a_sink_that_is_down_says_so_and_holds_its_source_back_until_it_returns() {
    let (source, sink) = (Client::default(), Client::default());
    let job = Node::temporary().await.unwrap().submit(copy(&source, &sink)).await.unwrap();
    sink.0.is_down.store(true, SeqCst);
    source.0.last.store(200, SeqCst);
    until(async || job.metrics().await.unwrap()[0].blocked_groups == 1).await;
    until(async || sink.0.refusals.lock().unwrap().len() >= 5).await;
    // Opening it again works each time, which must not hide that writing doesn't.
    assert_eq!(
        (problems(&job).await, job.status()),
        (vec!["sink 1: the server is down".to_owned()], JobStatus::Running)
    );
    assert!(source.0.read.load(SeqCst) <= 50, "48 MiB are read ahead");
    assert!(sink.0.refusals.lock().unwrap().windows(2).all(|pair| pair[1] - pair[0] >= RETRY_AFTER));

    sink.0.is_down.store(false, SeqCst);
    sink.has_written(200).await;
    until(async || problems(&job).await.is_empty()).await;
}

#[tokio::test]
async fn a_server_that_gives_no_answer_is_named_and_waited_for() {
    let (source, sink) = (Client::default(), Client::default());
    let job = Node::temporary().await.unwrap().submit(copy(&source, &sink)).await.unwrap();
    sink.0.is_frozen.store(true, SeqCst);
    source.0.last.store(1, SeqCst);
    until(async || source.0.committed.load(SeqCst) == 1).await;
    source.0.is_frozen.store(true, SeqCst);
    until(async || problems(&job).await.iter().filter(|problem| problem.contains("its server is slow")).count() == 2)
        .await;
    [&source, &sink].into_iter().for_each(|client| client.0.is_frozen.store(false, SeqCst));
    sink.has_written(1).await;
    until(async || problems(&job).await.is_empty()).await;
}
