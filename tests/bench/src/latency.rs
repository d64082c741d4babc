//! From the arrival of the event that closes a window until the window's result is in its sink.
//!
//! Events are due on a fixed schedule, and a result's latency counts from when its closing event was due. So a stall
//! counts against every result behind it. All nodes are in this process, and share one clock.

use std::io::{Seek, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::ensure;
use keyweir::aggregate::{count, ohlc};
use keyweir::window::{Tumbling, Windowed};
use keyweir::{
    Chunk, ConnectorError, Decode, Guarantee, NatsOptions, Node, Opened, Origin, Output, Pipeline, Read, Records, Sink,
    SinkWriter, Source, Split, SplitReader, SplitStatus, Takeover, Timestamp, async_trait,
};
use keyweir_tests::NatsServer;

use crate::contest::percentile;
use crate::{Settings, Targets};

/// 100,000 events a second.
const NANOS_APART: u64 = 10_000;
const SYMBOLS: u64 = 100;
const WINDOW: Duration = Duration::from_millis(10);
/// The time that a job is given to start, the first part of its input, which isn't measured, and the whole.
const STARTING: Duration = Duration::from_secs(3);
const WARMING: Duration = Duration::from_secs(2);
const WHOLE: Duration = Duration::from_secs(22);
const EVENTS: u64 = WHOLE.as_nanos() as u64 / NANOS_APART;

#[tokio::main(flavor = "current_thread")]
pub async fn measure(settings: &Settings, targets: &mut Targets) -> anyhow::Result<()> {
    println!(
        "\nlatency: 100,000 events a second of {SYMBOLS} symbols, in windows of {WINDOW:?}, for {:?}",
        WHOLE - WARMING
    );
    let nats = NatsServer::start("");
    for (name, nodes, most_ms) in [("one node", 1, 10.0), ("two copies", 2, 30.0)] {
        report("the disk's sync", &mut sync_times(&settings.folder)?);
        let p99 = report(name, &mut run(nodes, &nats, &settings.folder).await?);
        targets.at_most(&format!("p99 in ms with {name}"), p99, most_ms);
    }
    Ok(())
}

fn report(name: &str, times_ms: &mut [f64]) -> f64 {
    let [p50, p99, p9999] = [50.0, 99.0, 99.99].map(|percent| percentile(times_ms, percent));
    println!("  {name:16} p50 {p50:6.2} ms, p99 {p99:6.2} ms, p99.99 {p9999:6.2} ms");
    p99
}

/// How long it takes to write a page and sync it.
fn sync_times(folder: &Path) -> anyhow::Result<Vec<f64>> {
    let mut file = tempfile::tempfile_in(folder)?;
    let sync = |_| {
        let started = Instant::now();
        file.rewind()?;
        file.write_all(&[1; 4096])?;
        file.sync_data()?;
        Ok(started.elapsed().as_secs_f64() * 1000.0)
    };
    (0..2000).map(sync).skip(1).collect()
}

async fn run(size: usize, nats: &NatsServer, folder: &Path) -> anyhow::Result<Vec<f64>> {
    let (folder, mut nodes) = (tempfile::tempdir_in(folder)?, Vec::new());
    for number in 0..size {
        let node = Node::builder().name(format!("n{number}")).state(folder.path().join(number.to_string()));
        nodes.push(if size > 1 { node.nats(NatsOptions::new(nats.url())) } else { node }.open().await?);
    }
    let (start, written, mut jobs) = (Instant::now() + STARTING, Written::default(), Vec::new());
    for node in &nodes {
        let pipeline = Pipeline::new("latency").min_copies(size as u32);
        pipeline
            .read(Schedule { start, next: 0 })
            .event_time(|number| Timestamp::from_nanos((number * NANOS_APART) as i64), Duration::ZERO)
            .key_with(|number| number % SYMBOLS)
            .window(Tumbling::new(WINDOW))
            .aggregate("windows", (ohlc(|number: &u64| number % 997), count()))
            .write(written.clone());
        jobs.push(node.submit(pipeline).await?);
    }
    jobs[0].finished().await?;
    for node in nodes {
        node.stop().await;
    }
    let written = written.0.lock().expect("nothing panics while it holds the lock");
    let windows = (WHOLE.as_nanos() / WINDOW.as_nanos()) as u64;
    ensure!(written.len() as u64 == windows * SYMBOLS, "there are {} results", written.len());
    ensure!(written.iter().all(|(.., count)| count * windows * SYMBOLS == EVENTS), "a window has the wrong count");
    let measured = written.iter().filter(|(_, end, _)| *end > WARMING);
    Ok(measured.map(|(at, end, _)| at.duration_since(start + *end).as_secs_f64() * 1000.0).collect())
}

/// A source whose events are their own numbers. It is endless as far as the engine can tell, until it has given them all.
#[derive(Clone, Copy)]
struct Schedule {
    start: Instant,
    next: u64,
}

fn number_in(cursor: &[u8]) -> u64 {
    u64::from_le_bytes(cursor.try_into().expect("a cursor is a number"))
}

#[async_trait]
impl Source for Schedule {
    type Event = u64;

    fn describe(&self) -> String {
        "a schedule".to_owned()
    }

    fn is_finite(&self) -> bool {
        false
    }

    fn may_end(&self) -> bool {
        true
    }

    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError> {
        Ok(known.is_empty().then(|| Split::new(0, "schedule")).into_iter().collect())
    }

    async fn open(&self, _: &Split, cursor: Option<&[u8]>) -> Result<Box<dyn SplitReader<u64>>, ConnectorError> {
        Ok(Box::new(Self { next: cursor.map_or(0, number_in), ..*self }))
    }
}

#[async_trait]
impl SplitReader<u64> for Schedule {
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<Read<u64>, ConnectorError> {
        if self.next == EVENTS {
            return Ok(Read::End);
        }
        tokio::time::sleep_until((self.start + Duration::from_nanos(self.next * NANOS_APART)).into()).await;
        let due = self.start.elapsed().as_nanos() as u64 / NANOS_APART + 1;
        let end = repeat.map_or(due.min(EVENTS), number_in);
        let numbers = std::mem::replace(&mut self.next, end)..end;
        // What as many trades would take as JSON.
        let bytes = (numbers.end - numbers.start) as usize * 88;
        Ok(Read::Chunk(Chunk::new(Numbers(numbers), end.to_le_bytes().into(), bytes)))
    }
}

struct Numbers(Range<u64>);

impl Decode<u64> for Numbers {
    fn decode(&self, out: &mut dyn Records<u64>) {
        self.0.clone().for_each(|number| out.event(&Origin::new(number, b""), number));
    }
}

/// When each result was written, its window's end, and its count.
#[derive(Clone, Default)]
struct Written(Arc<Mutex<Vec<(Instant, Duration, u64)>>>);

#[async_trait]
impl<Prices> Sink<Windowed<(Prices, u64)>> for Written {
    fn describe(&self) -> String {
        "times of writing".to_owned()
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::AtLeastOnce
    }

    fn encode(&self, result: &Windowed<(Prices, u64)>, out: &mut Vec<u8>) -> Result<(), String> {
        out.extend([result.end.as_nanos() as u64, result.value.1].map(u64::to_le_bytes).as_flattened());
        Ok(())
    }

    async fn open(&self, _: Takeover) -> Result<Opened, ConnectorError> {
        Ok(Opened::new(self.clone()))
    }
}

#[async_trait]
impl SinkWriter for Written {
    async fn write(&mut self, results: &[Output<'_>], _: &[u8]) -> Result<Vec<u8>, ConnectorError> {
        let mut written = self.0.lock().expect("nothing panics while it holds the lock");
        for (end, count) in results.iter().map(|result| result.bytes.split_at(8)) {
            written.push((Instant::now(), Duration::from_nanos(number_in(end)), number_in(count)));
        }
        Ok(Vec::new())
    }
}
