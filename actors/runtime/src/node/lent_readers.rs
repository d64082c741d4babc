//! The splits that this node reads and parses for sources whose primaries are on other nodes.
//!
//! Nothing here is stored, or decides anything. Whatever goes wrong, the primary reads the split itself from its last cut.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use keyweir_state::{GroupId, StoreId, Timestamp};
use tokio::sync::OwnedMutexGuard;
use tokio::task::JoinSet;

use super::Core;
use crate::dataflow::{AnyChunk, AnyReader, AnySource, ChunkContext, OnCommit, ReadOutcome, StageCode};
use crate::messages::{Answer, DecodedChunk, Judging, Opening, Packet, ReadOrder, Reply};
use crate::sync::lock;
use crate::{Error, ErrorKind};

/// A reader that gets no order for so long is closed. Its primary has gone, or has long been held up by its consumers.
const LIFE: Duration = Duration::from_mins(1);

/// By their numbers.
#[derive(Default)]
pub struct LentReaders(BTreeMap<u64, Loan>);

struct Loan {
    used_at: Duration,
    reader: Arc<LentReader>,
    /// The orders that are being carried out. They end with the loan.
    tasks: JoinSet<()>,
}

struct LentReader {
    source: Arc<dyn AnySource>,
    opening: Opening,
    context: ChunkContext,
    cpu_nanos: Arc<AtomicU64>,
    chunks: metrics::Counter,
    /// It is locked while the next chunk is read and decoded.
    place: Arc<tokio::sync::Mutex<Place>>,
    /// The chunks that are not known to be committed, by their numbers.
    held: Mutex<BTreeMap<u64, HeldChunk>>,
}

/// How far a reader has come.
#[derive(Default)]
struct Place {
    open: Option<Box<dyn AnyReader>>,
    chunks: u64,
    has_stopped: bool,
}

struct HeldChunk {
    chunk: Arc<AnyChunk>,
    clock: Timestamp,
    on_commit: Option<OnCommit>,
}

impl LentReaders {
    pub fn close(&mut self, reader: u64) {
        self.0.remove(&reader);
    }

    pub fn expire(&mut self, now: Duration) {
        self.0.retain(|_, loan| now < loan.used_at + LIFE);
    }
}

fn no_reader() -> Error {
    Error::unavailable("the node that was reading a split no longer is")
}

impl LentReader {
    fn new(core: &Arc<Core>, group: GroupId, opening: Opening) -> Result<Self, Error> {
        let record = core.view().job(group.job).filter(|it| it.plan.version == opening.plan_version).cloned();
        let (job, record) = core.job(group.job).zip(record).ok_or_else(no_reader)?;
        let slot = job
            .slot(group)
            .filter(|_| [job.dataflow.plan.cut, record.plan.cut] == [opening.cut; 2])
            .ok_or_else(no_reader)?;
        let is_switched = record.file.is_some() && record.plan.has_other_connectors(&job.dataflow.plan);
        let switched = is_switched.then(|| core.compiler.compile(core, &record)).transpose()?;
        let dataflow = switched.as_ref().unwrap_or(&job.dataflow);
        let Some(StageCode::Source { source, timing, .. }) = dataflow.find_stage(group.stage).map(|it| &it.kind) else {
            return Err(no_reader());
        };
        let context = dataflow.chunk_context(group.stage, timing);
        let context = context.of_split(group.stage, &opening.split, Timestamp::MIN, Timestamp::MIN);
        let (source, cpu_nanos, (place, held)) = (source.clone(), slot.cpu_nanos.clone(), Default::default());
        let chunks = metrics::counter!("keyweir_chunks_read_for_primary_total", "job" => record.name.clone());
        Ok(Self { source, opening, context, cpu_nanos, chunks, place, held })
    }

    /// Reads the next chunk, and says whether there was one. The end of the split is left for the primary to find.
    async fn read_on(&self, core: &Core, place: &mut Place) -> Result<bool, Error> {
        let Opening { split, cursor, .. } = &self.opening;
        if std::mem::replace(&mut place.has_stopped, true) {
            return Err(no_reader());
        }
        let reader = match &mut place.open {
            Some(reader) => reader,
            closed => closed.insert(self.source.open(split, cursor.as_deref()).await?),
        };
        let chunk = loop {
            match reader.read(None).await? {
                ReadOutcome::Chunk(chunk) => break Some(chunk),
                ReadOutcome::CaughtUp => break None,
                ReadOutcome::Wait(wait) if wait.is_caught_up => break (wait.until.await, None).1,
                ReadOutcome::Wait(wait) => wait.until.await,
                ReadOutcome::End | ReadOutcome::Handover(_) => return Err(no_reader()),
            }
        };
        place.has_stopped = false;
        let Some(mut chunk) = chunk else { return Ok(false) };
        let (on_commit, clock) = (chunk.on_commit.take(), core.host.clock());
        lock(&self.held).insert(place.chunks, HeldChunk { chunk: Arc::new(chunk), clock, on_commit });
        place.chunks += 1;
        self.chunks.increment(1);
        core.observer.iter().for_each(|observer| observer.read_for_primary());
        Ok(true)
    }

    /// Lets go of the first chunks, which are `committed`, and tells the connector.
    fn release(&self, committed: u64) {
        let released: Vec<_> = lock(&self.held).extract_if(..committed, |_, _| true).collect();
        released.into_iter().filter_map(|(_, held)| held.on_commit).for_each(|tell| tell());
    }

    /// It is given its `place` unless the chunk has been read already.
    async fn carry_out(&self, core: &Core, order: ReadOrder, mut place: Option<OwnedMutexGuard<Place>>) -> Answer {
        if let Some(place) = place.as_mut().filter(|place| place.chunks == order.chunk)
            && !self.read_on(core, place).await?
        {
            return Ok(Reply::Read(None));
        }
        let held = lock(&self.held).get(&order.chunk).map(|held| (held.chunk.clone(), held.clock));
        let ((chunk, clock), Judging { latest, told, raised, folds }) = (held.ok_or_else(no_reader)?, order.judging);
        let context = ChunkContext { clock, latest, told, raised, folds, ..self.context.clone() };
        let decoding = core.start_decoding(chunk.clone(), context, false, self.cpu_nanos.clone());
        let decoded = decoding.await.map_err(|_| Error::stopped())??;
        let (cursor, logged, AnyChunk { bytes, progress, .. }) = (chunk.cursor.clone(), chunk.logged.clone(), &*chunk);
        let (bytes, progress) = (*bytes, *progress);
        Ok(Reply::Read(Some(Box::new(DecodedChunk { cursor, bytes, progress, logged, clock, decoded }))))
    }
}

impl Core {
    pub(super) fn take_read_order(&self, (store, number): (StoreId, u64), group: GroupId, order: ReadOrder) {
        let Some(core) = self.myself.upgrade() else { return };
        if let Err(error) = core.start_on((store, number), group, order) {
            self.send(store, Packet::Answer(number, Err(error)));
        }
    }

    fn start_on(self: Arc<Self>, asker: (StoreId, u64), group: GroupId, mut order: ReadOrder) -> Result<(), Error> {
        let (id, now) = (order.reader, self.host.now());
        let is_known = lock(&self.lent_readers).0.contains_key(&id);
        if let Some(opening) = order.opening.take().filter(|_| !is_known) {
            let reader = Arc::new(LentReader::new(&self, group, opening)?);
            lock(&self.lent_readers).0.insert(id, Loan { used_at: now, reader, tasks: JoinSet::new() });
        }
        let mut loans = lock(&self.lent_readers);
        let Loan { used_at, reader, tasks } = loans.0.get_mut(&id).ok_or_else(no_reader)?;
        *used_at = now;
        // Also while a read waits, since the connector may give no more until it has heard of the commit.
        reader.release(order.committed);
        let is_read = lock(&reader.held).contains_key(&order.chunk);
        let place = (!is_read).then(|| reader.place.clone().try_lock_owned()).transpose();
        let place = place.map_err(|_| Error::new(ErrorKind::Busy, "the chunk is being read"))?;
        while tasks.try_join_next().is_some() {}
        let (core, reader) = (self.clone(), reader.clone());
        let work = async move {
            let answer = reader.carry_out(&core, order, place).await;
            core.send(asker.0, Packet::Answer(asker.1, answer));
        };
        tasks.spawn_on(work, &self.runtime);
        Ok(())
    }
}
