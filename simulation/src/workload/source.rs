use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use keyweir::{
    Chunk, ConnectorError, Decode, Origin, Read, Records, Source, Split, SplitReader, SplitStatus, async_trait,
};

use super::input::{Event, Record};
use super::{CHUNK_RECORDS, Troubles};
use crate::world::World;

/// What a record counts for against the read-ahead.
const RECORD_BYTES: usize = 40;

/// Gives records as they become available, in chunks that are cut differently each time.
pub struct SimulatedSource {
    pub world: World,
    pub splits: Vec<Arc<[Record]>>,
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
        Ok((known.len()..self.splits.len()).map(|rank| Split::new(rank as u32, format!("s{rank}"))).collect())
    }

    async fn open(&self, split: &Split, cursor: Option<&[u8]>) -> Result<Box<dyn SplitReader<Event>>, ConnectorError> {
        let (world, troubles, records) =
            (self.world.clone(), self.troubles.clone(), self.splits[split.rank as usize].clone());
        Ok(Box::new(Reader { world, troubles, records, next: cursor.map_or(0, position), is_endless: self.is_endless }))
    }
}

struct Reader {
    world: World,
    troubles: Arc<Troubles>,
    records: Arc<[Record]>,
    next: usize,
    is_endless: bool,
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
                position(cursor)
            }
            None if self.next < self.records.len() => {
                let end = self.records.len().min(self.next + self.world.state().random.usize(1..=CHUNK_RECORDS));
                self.world.sleep(self.records[end - 1].available_at.saturating_sub(self.world.now())).await;
                end
            }
            None if self.is_endless => {
                self.world.sleep(Duration::from_secs(1)).await;
                return Ok(Read::CaughtUp);
            }
            None => return Ok(Read::End),
        };
        let range = std::mem::replace(&mut self.next, end)..end;
        let bytes = range.len() * RECORD_BYTES;
        Ok(Read::Chunk(Chunk::new(Slice(self.records.clone(), range), end.to_le_bytes().to_vec(), bytes)))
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
