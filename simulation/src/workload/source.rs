use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use keyweir::format::{Block, Decoder, Format, Head};
use keyweir::{Chunk, ConnectorError, Decode, Read, Records, Source, Split, SplitReader, SplitStatus, async_trait};

use super::input::{Feed, FeedSplit, Input, Record};
use super::pace::Pace;
use super::{CHUNK_RECORDS, ConnectorFaults, RECORD_BYTES};
use crate::world::{World, lock};

/// How long a reader that has nothing waits before it looks again.
const POLL: Duration = Duration::from_millis(100);
/// How many records a format is shown, to learn a split's layout from.
const HEAD_RECORDS: usize = 4;

/// The far end of one source.
#[derive(Clone)]
pub struct Upstream {
    pub world: World,
    pub input: Arc<Input>,
    /// Which of the input's sources it is.
    pub feed: usize,
    pub pace: Arc<Mutex<Pace>>,
    pub connector_faults: Arc<ConnectorFaults>,
}

impl Upstream {
    fn feed(&self) -> &Feed {
        &self.input.feeds[self.feed]
    }

    fn has_begun(&self, record: &Record) -> bool {
        lock(&self.pace).has_begun(&self.input, record.act, self.world.now())
    }

    fn lines<'a>(&self, records: impl IntoIterator<Item = &'a Record>) -> String {
        records.into_iter().map(|record| self.feed().text(record) + "\n").collect()
    }
}

/// Gives records as they become available, in chunks that are cut differently each time.
pub struct SimulatedSource<F> {
    pub upstream: Upstream,
    pub format: F,
}

fn position(cursor: &[u8]) -> usize {
    usize::from_le_bytes(cursor.try_into().expect("a cursor comes back as it was given"))
}

/// Whether the server removes the chunk that ends at `end` once it has been read, so that its records must be logged.
/// Both kinds follow each other in every split.
fn is_removed(end: usize) -> bool {
    end.is_multiple_of(2)
}

impl<F: Format> SimulatedSource<F> {
    fn reader(&self, split: &Split, next: usize) -> Result<SimulatedReader<F::Event>, ConnectorError> {
        let (upstream, rank) = (self.upstream.clone(), split.rank as usize);
        let sound = upstream.feed().splits[rank].records.iter().filter(|record| !record.is_malformed);
        let header = upstream.feed().header().map(|header| format!("{header}\n")).unwrap_or_default();
        let head = header + &upstream.lines(sound.take(HEAD_RECORDS));
        let decoder = self.format.decoder(&Head::new(&split.name, &head, false))?.into();
        let reader = SimulatedReader { upstream, rank, decoder, next };
        // A cursor that the engine hands back is committed, though the reader that gave it may never have heard so.
        reader.on_commit(next)();
        Ok(reader)
    }
}

#[async_trait]
impl<F: Format> Source for SimulatedSource<F> {
    type Event = F::Event;

    fn describe(&self) -> String {
        format!("simulated {}", self.format.describe())
    }

    fn is_finite(&self) -> bool {
        !self.upstream.feed().is_endless
    }

    fn is_partitioned(&self) -> bool {
        true
    }

    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError> {
        let feed = self.upstream.feed();
        let find = |rank| known.iter().find(|status| status.split.rank == rank);
        let is_new = |(rank, split): &(u32, &FeedSplit)| {
            let has_ended = |parent| find(parent).is_some_and(|status| status.finished);
            let is_there = !split.is_listed_late || self.upstream.has_begun(&split.records[0]);
            !has_started(feed, known, *rank) && split.parent.is_none_or(has_ended) && is_there
        };
        let new = (0..).zip(&feed.splits).filter(is_new);
        let splits: Vec<_> = new.map(|(rank, _)| Split::new(rank, feed.split_name(rank as usize))).collect();
        if !known.is_empty() && !splits.is_empty() {
            self.upstream.world.state().reach("split appeared");
        }
        Ok(splits)
    }

    /// A split is known to have been read by its children, so it need not be kept once they have all started.
    async fn obsolete(&self, known: &[SplitStatus]) -> Vec<u32> {
        let feed = self.upstream.feed();
        let is_obsolete = |rank: &u32| {
            children(feed, *rank).next().is_some() && children(feed, *rank).all(|child| has_started(feed, known, child))
        };
        let obsolete: Vec<_> = known.iter().map(|status| status.split.rank).filter(is_obsolete).collect();
        if !obsolete.is_empty() {
            self.upstream.world.state().reach("split pruned");
        }
        obsolete
    }

    async fn open(&self, split: &Split, at: Option<&[u8]>) -> Result<Box<dyn SplitReader<F::Event>>, ConnectorError> {
        Ok(Box::new(self.reader(split, at.map_or(0, position))?))
    }

    fn restore(&self, split: &Split, records: &[u8]) -> Result<Box<dyn Decode<F::Event>>, ConnectorError> {
        self.upstream.world.state().reach("chunk restored from the log");
        let (end, text) = records.split_at(size_of::<usize>());
        let (start, text) = text.split_at(size_of::<usize>());
        let text = String::from_utf8(text.to_vec()).expect("records come back as they were given");
        Ok(Box::new(self.reader(split, position(end))?.lines(position(start), text)))
    }
}

fn children(feed: &Feed, parent: u32) -> impl Iterator<Item = u32> {
    (0..).zip(&feed.splits).filter(move |(_, split)| split.parent == Some(parent)).map(|(rank, _)| rank)
}

fn has_started(feed: &Feed, known: &[SplitStatus], rank: u32) -> bool {
    known.iter().any(|status| status.split.rank == rank) || children(feed, rank).any(|it| has_started(feed, known, it))
}

struct SimulatedReader<T> {
    upstream: Upstream,
    rank: usize,
    decoder: Arc<dyn Decoder<T>>,
    next: usize,
}

impl<T> SimulatedReader<T> {
    fn split(&self) -> &FeedSplit {
        &self.upstream.feed().splits[self.rank]
    }

    fn lines(&self, start: usize, text: String) -> Lines<T> {
        let (decoder, connector_faults) = (self.decoder.clone(), self.upstream.connector_faults.clone());
        Lines { decoder, first_line: self.upstream.feed().line_number(start), text, connector_faults }
    }

    /// What to do once the records before `end` are committed.
    fn on_commit(&self, end: usize) -> impl FnOnce() + Send + Sync + use<T> {
        let (Upstream { world, input, feed, pace, .. }, rank) = (self.upstream.clone(), self.rank);
        move || lock(&pace).commit(&input, feed, rank, end, world.now())
    }

    /// Waits for the next chunk, which lies within one act, and gives its end. It gives `None` while the split is silent.
    async fn next_end(&self) -> Option<usize> {
        let (world, rest) = (&self.upstream.world, &self.split().records[self.next..]);
        let first = rest.first()?;
        while !self.upstream.has_begun(first) {
            if first.follows_silence {
                world.state().reach("split was silent");
                return None;
            }
            world.sleep(POLL).await;
        }
        let most = world.state().random.usize(1..=CHUNK_RECORDS);
        let count = rest.iter().take(most).take_while(|record| record.act == first.act).count();
        world.sleep(rest[count - 1].available_at.saturating_sub(world.now())).await;
        if first.follows_silence {
            world.state().reach("record followed a silence");
        }
        Some(self.next + count)
    }
}

#[async_trait]
impl<T: 'static> SplitReader<T> for SimulatedReader<T> {
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<Read<T>, ConnectorError> {
        let Upstream { world, connector_faults, .. } = &self.upstream;
        if world.state().chance(connector_faults.failing_sources.load(Relaxed)) {
            world.state().reach("source failed");
            return Err(ConnectorError::transient("the source is failing"));
        }
        let end = match repeat {
            Some(cursor) if is_removed(position(cursor)) => {
                return Err(ConnectorError::failed("a chunk whose records were logged was asked for again"));
            }
            Some(cursor) => {
                world.state().reach("chunk read again");
                self.on_commit(position(cursor))();
                position(cursor)
            }
            None if self.split().ends && self.next == self.split().records.len() => {
                if self.upstream.feed().is_endless {
                    world.state().reach("split of an endless source ended");
                }
                return Ok(Read::End);
            }
            None => {
                let Some(end) = self.next_end().await else {
                    world.sleep(POLL).await;
                    return Ok(Read::CaughtUp);
                };
                end
            }
        };
        let range = std::mem::replace(&mut self.next, end)..end;
        let text = self.upstream.lines(&self.split().records[range.clone()]);
        let records = [&end.to_le_bytes()[..], &range.start.to_le_bytes(), text.as_bytes()].concat();
        let chunk = Chunk::new(self.lines(range.start, text), end.to_le_bytes().to_vec(), range.len() * RECORD_BYTES);
        let chunk = if is_removed(end) { chunk.logged(records) } else { chunk };
        Ok(Read::Chunk(chunk.on_commit(self.on_commit(end))))
    }
}

struct Lines<T> {
    decoder: Arc<dyn Decoder<T>>,
    first_line: u64,
    text: String,
    connector_faults: Arc<ConnectorFaults>,
}

impl<T: 'static> Decode<T> for Lines<T> {
    fn decode(&self, out: &mut dyn Records<T>) {
        self.decoder.decode(&Block::new(&self.text, self.first_line), out);
        self.connector_faults.may_panic();
    }
}
