//! Has each split of a partitioned source read and parsed by one of the nodes that run its job.
//!
//! The source's primary still puts all chunks in one order and logs their cuts, so it makes no difference to the results
//! who reads what. The other end is in [`node`](crate::node).

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use keyweir_connectors::{ConnectorError, Split, Wait};
use keyweir_state::{GroupId, StoreId, Timestamp};
use tokio::sync::watch;

use crate::dataflow::{
    AnyChunk, AnyReader, AnySource, ChunkContext, ChunkRecords, Decoded, ReadOutcome, RemoteRecords,
};
use crate::messages::{DecodedChunk, Judging, Opening, Packet, ReadOrder, Reply, Request, ToGroup};
use crate::node::Core;
use crate::records::View;
use crate::sync::lock;
use crate::{Error, ErrorKind};

/// An order is sent again after this long, and a node that doesn't answer that as soon is given up.
const REMINDER_AFTER: Duration = Duration::from_secs(1);
/// After another node has failed at a split, the primary reads it for a time that doubles from the first to the second.
const SHORTEST_REST: Duration = Duration::from_secs(2);
const LONGEST_REST: Duration = Duration::from_mins(5);

/// Reads one split, here or through another node, and moves as nodes come and go.
pub(super) struct SpreadReader {
    pub core: Arc<Core>,
    pub source: Arc<dyn AnySource>,
    pub group: GroupId,
    /// Its cursor is where the last chunk ended.
    pub opening: Opening,
    /// For the next chunk. Its latest time may be too early, as that of any chunk may.
    pub judging: Judging,
    pub state: SpreadState,
}

#[derive(Default)]
pub(super) struct SpreadState {
    reader: Option<Reader>,
    /// How many chunks that has given, and how many of those are committed.
    chunks: u64,
    committed: Arc<watch::Sender<u64>>,
    failures: u32,
    stays_until: Duration,
}

impl SpreadState {
    /// That of a split which may be `open` here already.
    pub fn new(open: Option<Box<dyn AnyReader>>) -> Self {
        Self { reader: open.map(Reader::Local), ..Self::default() }
    }
}

enum Reader {
    Local(Box<dyn AnyReader>),
    Remote(Arc<RemoteReader>),
}

/// The node that is to read a split. The nodes take turns, starting with this one.
fn choose(core: &Core, view: &View, group: GroupId, split: &Split) -> StoreId {
    let able = view.members.alive.iter().filter(|(_, info)| info.jobs.contains(&group.job) && !info.is_draining);
    let others = able.map(|(store, _)| *store).filter(|store| *store != core.me());
    let stores: Vec<_> = [core.me()].into_iter().chain(others).collect();
    stores[split.rank as usize % stores.len()]
}

impl SpreadReader {
    /// Opens a reader on the node that has `store`, unless it has one there.
    async fn move_to(&mut self, store: StoreId) -> Result<(), ConnectorError> {
        let (core, state) = (&self.core, &mut self.state);
        match &state.reader {
            Some(Reader::Local(_)) if store == core.me() => return Ok(()),
            Some(Reader::Remote(remote)) if store == remote.store => return Ok(()),
            _ => {}
        }
        // A connector takes the cursor that it is opened with to be committed.
        let _ = state.committed.subscribe().wait_for(|committed| *committed == state.chunks).await;
        (state.reader, state.chunks, state.committed) = Default::default();
        state.reader = Some(if store == core.me() {
            Reader::Local(self.source.open(&self.opening.split, self.opening.cursor.as_deref()).await?)
        } else {
            self.opening.plan_version = core.view().job(self.group.job).map_or(0, |job| job.plan.version);
            let (number, committed) = (core.random(), state.committed.clone());
            Reader::Remote(Arc::new(RemoteReader { core: core.clone(), store, group: self.group, number, committed }))
        });
        Ok(())
    }

    async fn read_through(&mut self, remote: Arc<RemoteReader>) -> Result<ReadOutcome, Error> {
        let (number, opening) = (self.state.chunks, (self.state.chunks == 0).then(|| self.opening.clone()));
        let Some(chunk) = remote.ask(opening, number, self.judging.clone()).await? else {
            return Ok(ReadOutcome::CaughtUp);
        };
        let DecodedChunk { cursor, bytes, progress, logged, clock, decoded } = *chunk;
        (self.judging.latest, self.state.failures) = (decoded.latest, 0);
        let records = HeldRecords { reader: remote, number, clock, decoded: Mutex::new(Some(decoded)) };
        let records = ChunkRecords::Remote(Box::new(records));
        Ok(ReadOutcome::Chunk(AnyChunk { cursor, bytes, progress, logged, on_commit: None, records }))
    }

    /// Takes the split back for a while. It may have records, so it must not go idle meanwhile.
    fn fall_back(&mut self, error: &Error) -> ReadOutcome {
        tracing::debug!(split = self.opening.split.name, "it is read by its source's primary: {error}");
        let rest = SHORTEST_REST.saturating_mul(1 << self.state.failures.min(10)).min(LONGEST_REST);
        (self.state.failures, self.state.stays_until) = (self.state.failures + 1, self.core.host.now() + rest);
        ReadOutcome::Wait(Wait { is_caught_up: false, until: Box::pin(async {}) })
    }
}

#[async_trait]
impl AnyReader for SpreadReader {
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<ReadOutcome, ConnectorError> {
        let (core, is_resting) = (&self.core, self.core.host.now() < self.state.stays_until);
        let store = if is_resting { core.me() } else { choose(core, &core.view(), self.group, &self.opening.split) };
        self.move_to(store).await?;
        let mut found = match self.state.reader.as_mut().expect("it has just been opened") {
            Reader::Local(reader) => reader.read(repeat).await?,
            Reader::Remote(remote) => {
                let remote = remote.clone();
                self.read_through(remote).await.unwrap_or_else(|error| self.fall_back(&error))
            }
        };
        if let ReadOutcome::Chunk(chunk) = &mut found {
            (self.opening.cursor, self.state.chunks) = (Some(chunk.cursor.clone()), self.state.chunks + 1);
            let (tell, committed) = (chunk.on_commit.take(), self.state.committed.clone());
            chunk.on_commit = Some(Box::new(move || {
                tell.into_iter().for_each(|tell| tell());
                committed.send_modify(|committed| *committed += 1);
            }));
        }
        Ok(found)
    }
}

/// A reader on another node. It is closed when this is dropped.
struct RemoteReader {
    core: Arc<Core>,
    store: StoreId,
    group: GroupId,
    number: u64,
    committed: Arc<watch::Sender<u64>>,
}

impl RemoteReader {
    async fn ask(
        &self,
        opening: Option<Opening>,
        chunk: u64,
        judging: Judging,
    ) -> Result<Option<Box<DecodedChunk>>, Error> {
        let Self { core, store, group, number: reader, .. } = self;
        let order = ReadOrder { reader: *reader, opening, chunk, committed: 0, judging };
        let request = || Request::Read(Box::new(ReadOrder { committed: *self.committed.borrow(), ..order.clone() }));
        let is_final = |answer: &Result<_, Error>| !matches!(answer, Err(error) if error.kind() == ErrorKind::Busy);
        let first = async { Some(core.ask_and_wait(*store, *group, request()).await).filter(is_final) };
        let reminders = async {
            loop {
                core.sleep(REMINDER_AFTER).await;
                let answer = core.ask_node(*store, *group, request(), REMINDER_AFTER).await;
                if is_final(&answer) {
                    return answer;
                }
            }
        };
        let answer = tokio::select! {
            biased;
            Some(answer) = first => answer,
            answer = reminders => answer,
            _ = core.until(|view| view.members.is_dead(*store).then_some(())) => Err(lost()),
        };
        if let Reply::Read(chunk) = answer? { Ok(chunk) } else { Err(lost()) }
    }
}

fn lost() -> Error {
    Error::unavailable("the node that was reading a split doesn't answer")
}

impl Drop for RemoteReader {
    fn drop(&mut self) {
        let request = ToGroup::Request((self.core.me(), 0), Request::StopReading(self.number));
        self.core.send(self.store, Packet::Group(self.group, request));
    }
}

struct HeldRecords {
    reader: Arc<RemoteReader>,
    number: u64,
    clock: Timestamp,
    /// What they became when they were read, which is what the first decoding wants.
    decoded: Mutex<Option<Decoded>>,
}

#[async_trait]
impl RemoteRecords for HeldRecords {
    fn clock(&self) -> Timestamp {
        self.clock
    }

    async fn decode(&self, context: &ChunkContext) -> Result<Decoded, Error> {
        if let Some(decoded) = lock(&self.decoded).take() {
            return Ok(decoded);
        }
        let chunk = self.reader.ask(None, self.number, Judging::from(context)).await?;
        chunk.map(|chunk| chunk.decoded).ok_or_else(lost)
    }
}
