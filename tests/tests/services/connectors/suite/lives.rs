//! A job in this process that is run again and again on one state folder, while its server changes in between.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use keyweir::memory::{self, MemorySink};
use keyweir::{ConnectorError, Error, Guarantee, Job, Node, Opened, Output, Pipeline, Sink, SinkWriter, Source};
use keyweir::{Takeover, async_trait};
use keyweir_tests::wait_for;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::runtime::Runtime;

/// A record. Its other fields are ignored.
#[derive(Deserialize, Serialize)]
pub struct Numbered {
    n: u64,
}

/// A sink that stops the job at its next write, if it is told to.
#[derive(Clone)]
struct Breakable {
    results: MemorySink<u64>,
    is_broken: Arc<AtomicBool>,
}

#[async_trait]
impl Sink<u64> for Breakable {
    fn describe(&self) -> String {
        self.results.describe()
    }

    fn guarantee(&self) -> Guarantee {
        self.results.guarantee()
    }

    fn encode(&self, result: &u64, out: &mut Vec<u8>) -> Result<(), String> {
        self.results.encode(result, out)
    }

    async fn open(&self, takeover: Takeover) -> Result<Opened, ConnectorError> {
        if self.is_broken.load(SeqCst) { Ok(Opened::new(self.clone())) } else { self.results.open(takeover).await }
    }
}

#[async_trait]
impl SinkWriter for Breakable {
    async fn write(&mut self, _: &[Output<'_>], _: &[u8]) -> Result<Vec<u8>, ConnectorError> {
        Err(ConnectorError::failed("the sink is broken"))
    }
}

/// Copies each record's number to a sink.
pub struct Lives {
    runtime: Runtime,
    folder: TempDir,
    sink: Breakable,
}

impl Lives {
    pub fn new() -> Self {
        let sink = Breakable { results: memory::sink(), is_broken: Arc::default() };
        Self { runtime: Runtime::new().unwrap(), folder: TempDir::new().unwrap(), sink }
    }

    /// Starts or resumes the job, and stops it cleanly once `watch` returns.
    pub fn live<R>(&self, source: impl Source<Event = Numbered>, watch: impl FnOnce(Result<Job, Error>) -> R) -> R {
        let pipeline = Pipeline::new("lives");
        pipeline.read(source).arrival_time().map(|record| record.n).write(self.sink.clone());
        let node = self.runtime.block_on(Node::builder().state(self.folder.path()).threads(2).open()).unwrap();
        let outcome = watch(self.runtime.block_on(node.submit(pipeline)));
        self.runtime.block_on(node.stop());
        outcome
    }

    /// Waits until the sink has had just these numbers, over all lives.
    #[track_caller]
    pub fn wait_for(&self, job: &Job, wanted: impl IntoIterator<Item = u64>) {
        let wanted: Vec<_> = wanted.into_iter().collect();
        wait_for("the numbers", || {
            assert!(job.error().is_none(), "{:?}", job.error());
            let mut found = self.sink.results.results();
            found.sort_unstable();
            (found == wanted).then_some(()).ok_or(format!("{found:?}"))
        });
    }

    /// Runs the job until the sink has had just these numbers.
    #[track_caller]
    pub fn reaches(&self, source: impl Source<Event = Numbered>, wanted: impl IntoIterator<Item = u64>) {
        self.live(source, |job| self.wait_for(&job.unwrap(), wanted));
    }

    /// The job must stop, or be refused, with these words.
    #[track_caller]
    pub fn stops(&self, source: impl Source<Event = Numbered>, words: &str) {
        self.live(source, |job| match job {
            Ok(job) => Self::wait_for_error(&job, words),
            Err(error) => assert!(error.to_string().contains(words), "{error}"),
        });
    }

    #[track_caller]
    pub fn wait_for_error(job: &Job, words: &str) {
        let error = wait_for("the job to stop", || job.error().ok_or("it goes on")).to_string();
        assert!(error.contains(words), "{error}");
    }

    /// Runs the job until its next chunk has reached the sink, which doesn't take it.
    #[track_caller]
    pub fn leaves_a_chunk_under_way(&self, source: impl Source<Event = Numbered>) {
        self.sink.is_broken.store(true, SeqCst);
        self.stops(source, "the sink is broken");
        self.sink.is_broken.store(false, SeqCst);
    }
}
