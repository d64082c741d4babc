//! From the arrival of the event that closes a window until the window's result has been read from a file sink's file.
//!
//! Events are due on a fixed schedule, and a result's latency counts from when its closing event was due. So a stall
//! counts against every result behind it. All nodes are in this process, and share one clock.

use std::fs::File;
use std::io::{Read as _, Seek, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::ensure;
use keyweir::aggregate::{count, ohlc};
use keyweir::window::Tumbling;
use keyweir::{
    Chunk, ConnectorError, Decode, NatsOptions, Node, Origin, Pipeline, Read, Records, SnapshotPolicy, Source, Split,
    SplitReader, SplitStatus, Timestamp, async_trait, file,
};
use keyweir_tests::NatsServer;
use serde::de::IgnoredAny;

use crate::contest::percentile;
use crate::{Settings, Targets};

/// 100,000 events a second.
const NANOS_APART: u64 = 10_000;
const POLL: Duration = Duration::from_micros(250);
const SYMBOLS: u64 = 100;
const WINDOW: Duration = Duration::from_millis(10);
/// The time that a job is given to start, the first part of its input, which isn't measured, and the part that is.
const STARTING: Duration = Duration::from_secs(3);
const WARMING: Duration = Duration::from_secs(2);
const MEASURED: Duration = Duration::from_secs(20);
/// The last second isn't measured either, since the end of the input closes every window of every stage.
const WHOLE: Duration = Duration::from_secs(WARMING.as_secs() + MEASURED.as_secs() + 1);
const NODES: usize = 3;
const STATE_KEYS: u64 = 5_000_000;
/// The time that each copy is given to take in one of those.
const FILLING_PER_KEY: Duration = Duration::from_micros(4);
/// Every copy takes two snapshots while it is measured.
const SNAPSHOTS_APART: Duration = Duration::from_secs(10);
const EVENTS: u64 = WHOLE.as_nanos() as u64 / NANOS_APART;

#[tokio::main(flavor = "current_thread")]
pub async fn measure(settings: &Settings, targets: &mut Targets) -> anyhow::Result<()> {
    println!("\nlatency: 100,000 events a second of {SYMBOLS} symbols, in windows of {WINDOW:?}, for {MEASURED:?}");
    let (mut disk, mut alone, mut mirrored) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..settings.rounds {
        disk.push(sync_times(&settings.folder)?);
        alone.push(run(1, 0, &settings.folder).await?);
        mirrored.push(run(NODES, 0, &settings.folder).await?);
    }
    report("the disk's sync", &mut disk);
    let ([alone, _], [p99, p9999]) = (report("one node", &mut alone), report("three copies", &mut mirrored));
    targets.at_most("the worst run's p99 in ms with one node", alone, 3.0);
    targets.at_most("the worst run's p99 in ms with three copies", p99, 10.0);
    targets.at_most("the worst run's p99.99 in ms with three copies", p9999, 25.0);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
pub async fn measure_with_state(settings: &Settings, targets: &mut Targets) -> anyhow::Result<()> {
    println!("\nlatency, while each event also counts for one of {STATE_KEYS} keys");
    for (name, size) in [("one node", 1), ("three copies", NODES)] {
        let mut runs = Vec::new();
        for _ in 0..settings.rounds {
            runs.push(run(size, STATE_KEYS, &settings.folder).await?);
        }
        let [_, p9999] = report(name, &mut runs);
        targets.at_most(&format!("the worst run's p99.99 in ms with {name}"), p9999, 50.0);
    }
    Ok(())
}

/// Prints each percentile's median over the runs, and each run's p99. Returns the worst p99 and p99.99.
fn report(name: &str, runs: &mut [Vec<f64>]) -> [f64; 2] {
    let mut of_each = |percent| runs.iter_mut().map(|times_ms| percentile(times_ms, percent)).collect::<Vec<_>>();
    let [p50, p99, p9999] = [50.0, 99.0, 99.99].map(|percent| percentile(&mut of_each(percent), 50.0));
    println!("  {name:16} p50 {p50:6.2} ms, p99 {p99:6.2} ms, p99.99 {p9999:6.2} ms   {:.2?}", of_each(99.0));
    [99.0, 99.99].map(|percent| percentile(&mut of_each(percent), 100.0))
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

/// With `state_keys`, that many events come first, all at once, to give a second stage its keys.
async fn run(size: usize, state_keys: u64, folder: &Path) -> anyhow::Result<Vec<f64>> {
    let (folder, nats, mut nodes) = (tempfile::tempdir_in(folder)?, NatsServer::start(""), Vec::new());
    for number in 0..size {
        let node = Node::builder().name(format!("n{number}")).state(folder.path().join(number.to_string()));
        nodes.push(if size > 1 { node.nats(NatsOptions::new(nats.url())) } else { node }.open().await?);
    }
    let start = Instant::now() + STARTING + FILLING_PER_KEY * state_keys as u32 * size as u32;
    let (results, mut jobs) = (folder.path().join("results.jsonl"), Vec::new());
    File::create(&results)?;
    let is_complete = Arc::new(AtomicBool::new(false));
    let (path, flag) = (results.clone(), is_complete.clone());
    let reader = std::thread::spawn(move || follow(&path, &flag));
    for node in &nodes {
        let snapshots =
            if state_keys > 0 { SnapshotPolicy::new().interval(SNAPSHOTS_APART) } else { Default::default() };
        let pipeline = Pipeline::new("latency").snapshot(snapshots);
        let time = move |number: &u64| Timestamp::from_nanos((number.saturating_sub(state_keys) * NANOS_APART) as i64);
        let mut events = pipeline.read(Schedule { start, first: state_keys, next: 0 }).event_time(time, Duration::ZERO);
        if state_keys > 0 {
            // The factor is a prime, so the first events are of each key once.
            let keyed = events.branch().key_with(move |number| number * 2_654_435_761 % state_keys);
            let counts = keyed.window(Tumbling::minutes(60)).aggregate("state", count());
            counts.filter(|counted| counted.value > 2).write(file::sink(folder.path().join("unused.jsonl")));
        }
        events
            .filter(move |number| *number >= state_keys)
            .key_with(|number| number % SYMBOLS)
            .window(Tumbling::new(WINDOW))
            .aggregate("windows", (ohlc(|number: &u64| number % 997), count()))
            .map(|result| (result.end.as_nanos(), result.value))
            .write(file::sink(&results));
        jobs.push(node.submit(pipeline).await?);
    }
    jobs[0].finished().await?;
    for node in nodes {
        node.stop().await;
    }
    is_complete.store(true, Ordering::Release);
    let (text, lengths) = reader.join().expect("the reader doesn't panic")?;
    let (mut written, mut length) = (Vec::new(), 0);
    for line in text.split_inclusive(|byte| *byte == b'\n') {
        length += line.len();
        let (end, (_, count)): (u64, (IgnoredAny, u64)) = serde_json::from_slice(line)?;
        let (_, at) = lengths[lengths.partition_point(|(read, _)| *read < length)];
        written.push((at, Duration::from_nanos(end), count));
    }
    let windows = (WHOLE.as_nanos() / WINDOW.as_nanos()) as u64;
    ensure!(written.len() as u64 == windows * SYMBOLS, "there are {} results", written.len());
    ensure!(written.iter().all(|(.., count)| count * windows * SYMBOLS == EVENTS), "a window has the wrong count");
    let measured = written.iter().filter(|(_, end, _)| *end > WARMING && *end <= WARMING + MEASURED);
    Ok(measured.map(|(at, end, _)| at.duration_since(start + *end).as_secs_f64() * 1000.0).collect())
}

/// A source whose events are their own numbers. It is endless as far as the engine can tell, until it has given them all.
#[derive(Clone, Copy)]
struct Schedule {
    start: Instant,
    /// The event that is due at the start. Those before it are there from the first.
    first: u64,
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
        if self.next == self.first + EVENTS {
            return Ok(Read::End);
        }
        let due = match self.next.checked_sub(self.first) {
            Some(next) => {
                tokio::time::sleep_until((self.start + Duration::from_nanos(next * NANOS_APART)).into()).await;
                self.first + EVENTS.min(self.start.elapsed().as_nanos() as u64 / NANOS_APART + 1)
            }
            None => self.first.min(self.next + 50_000),
        };
        let end = repeat.map_or(due, number_in);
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

type Lengths = Vec<(usize, Instant)>;

/// Reads a file as it grows, until `is_complete`. Returns its text, and when each length of it had been read.
fn follow(path: &Path, is_complete: &AtomicBool) -> std::io::Result<(Vec<u8>, Lengths)> {
    let (mut file, mut text, mut lengths) = (File::open(path)?, Vec::new(), Vec::new());
    loop {
        let is_last = is_complete.load(Ordering::Acquire);
        if file.read_to_end(&mut text)? > 0 {
            lengths.push((text.len(), Instant::now()));
        }
        if is_last {
            return Ok((text, lengths));
        }
        std::thread::sleep(POLL);
    }
}
