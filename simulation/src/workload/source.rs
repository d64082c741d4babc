use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use keyweir::{
    Chunk, ConnectorError, Decode, Origin, Read, Records, Source, Split, SplitReader, SplitStatus, async_trait,
};

use super::course::{Course, Gate};
use super::input::{Event, Record};
use super::{CHUNK_RECORDS, Troubles};
use crate::world::World;

/// What a record counts for against the read-ahead.
const RECORD_BYTES: usize = 40;
/// How long a reader that has nothing waits before it looks again.
const PAUSE: Duration = Duration::from_millis(200);

/// Gives records as they become available, in chunks that are cut differently each time.
pub struct SimulatedSource {
    pub world: World,
    pub splits: Vec<Arc<[Record]>>,
    pub courses: Vec<Course>,
    pub is_gate_open: Arc<AtomicBool>,
    pub is_endless: bool,
    pub troubles: Arc<Troubles>,
}

fn position(cursor: &[u8]) -> usize {
    usize::from_le_bytes(cursor.try_into().expect("a cursor comes back as it was given"))
}

#[async_trait]
impl Source for SimulatedSource {
    type Event = Event;

    fn describe(&self) -> String {
        "simulated".to_owned()
    }

    fn is_finite(&self) -> bool {
        !self.is_endless
    }

    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError> {
        let find = |rank| known.iter().find(|status| status.split.rank == rank);
        let is_new = |(rank, course): &(u32, &Course)| {
            let has_ended = |parent| find(parent).is_some_and(|status| status.finished);
            find(*rank).is_none() && course.parent.is_none_or(has_ended) && self.world.now() >= course.listed_at
        };
        let new = (0..).zip(&self.courses).filter(is_new);
        let splits: Vec<_> = new.map(|(rank, _)| Split::new(rank, format!("s{rank}"))).collect();
        if !known.is_empty() && !splits.is_empty() {
            self.world.state().reach("split appeared");
        }
        Ok(splits)
    }

    async fn open(&self, split: &Split, cursor: Option<&[u8]>) -> Result<Box<dyn SplitReader<Event>>, ConnectorError> {
        let reader = Reader {
            world: self.world.clone(),
            troubles: self.troubles.clone(),
            records: self.splits[split.rank as usize].clone(),
            course: self.courses[split.rank as usize].clone(),
            is_gate_open: self.is_gate_open.clone(),
            next: cursor.map_or(0, position),
            is_endless: self.is_endless,
        };
        // A cursor that the engine hands back is committed, though the reader that gave it may never have heard so.
        reader.on_commit(reader.next)();
        Ok(Box::new(reader))
    }
}

struct Reader {
    world: World,
    troubles: Arc<Troubles>,
    records: Arc<[Record]>,
    course: Course,
    is_gate_open: Arc<AtomicBool>,
    next: usize,
    is_endless: bool,
}

impl Reader {
    /// What to do once the records before `end` are committed.
    fn on_commit(&self, end: usize) -> impl FnOnce() + Send + Sync + use<> {
        let opens = matches!(self.course.gate, Gate::OpensWith(index) if index < end);
        let is_gate_open = self.is_gate_open.clone();
        move || _ = is_gate_open.fetch_or(opens, Relaxed)
    }

    /// Waits for the next chunk, and gives its end. It gives `None` while the split is silent.
    async fn next_end(&self) -> Option<usize> {
        let available_at = self.records.get(self.next)?.available_at;
        let last = match self.course.gate {
            Gate::OpensWith(index) | Gate::WaitsAt(index) if self.next < index => index,
            Gate::OpensWith(index) if self.next == index && self.world.now() < available_at => return None,
            Gate::WaitsAt(_) => {
                while !self.is_gate_open.load(Relaxed) {
                    self.world.sleep(PAUSE).await;
                }
                self.records.len()
            }
            _ => self.records.len(),
        };
        let end = last.min(self.next + self.world.state().random.usize(1..=CHUNK_RECORDS));
        self.world.sleep(self.records[end - 1].available_at.saturating_sub(self.world.now())).await;
        Some(end)
    }
}

#[async_trait]
impl SplitReader<Event> for Reader {
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<Read<Event>, ConnectorError> {
        if self.world.state().chance(self.troubles.failing_sources.load(Relaxed)) {
            self.world.state().reach("source failed");
            return Err(ConnectorError::transient("the source is failing"));
        }
        let end = match repeat {
            Some(cursor) => {
                self.world.state().reach("chunk read again");
                self.on_commit(position(cursor))();
                position(cursor)
            }
            None if self.course.ends && self.next == self.records.len() => {
                if self.is_endless {
                    self.world.state().reach("split of an endless source ended");
                }
                return Ok(Read::End);
            }
            None => {
                let Some(end) = self.next_end().await else {
                    if self.next < self.records.len() {
                        self.world.state().reach("split was silent");
                    }
                    self.world.sleep(PAUSE).await;
                    return Ok(Read::CaughtUp);
                };
                end
            }
        };
        let range = std::mem::replace(&mut self.next, end)..end;
        let bytes = range.len() * RECORD_BYTES;
        let chunk = Chunk::new(Slice(self.records.clone(), range), end.to_le_bytes().to_vec(), bytes);
        Ok(Read::Chunk(chunk.on_commit(self.on_commit(end))))
    }
}

struct Slice(Arc<[Record]>, Range<usize>);

impl Decode<Event> for Slice {
    fn decode(&self, out: &mut dyn Records<Event>) {
        for index in self.1.clone() {
            let origin = Origin::new(index as u64 + 1, b"");
            match self.0[index].event.clone() {
                Some(event) => out.event(&origin, event),
                None => out.reject(&origin, "malformed"),
            }
        }
    }
}
