use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use keyweir::{
    ConnectorError, Guarantee, Key, Opened, Output, ResultId, Sink, SinkWriter, Takeover, Timestamp, async_trait,
};
use keyweir_connectors::{Refusal, Visibility};
use keyweir_state::codec;
use keyweir_state::version::Version;
use serde::{Deserialize, Serialize};

use super::input::MS;
use super::{ConnectorFaults, REFUSED};
use crate::checkers::results::SinkContents;
use crate::world::{World, lock};

/// How a destination keeps its promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// It fences old writers, and stores marks with the results.
    Transactional,
    /// It takes whatever it is sent, and its reader drops repeats by their ids.
    AtLeastOnce,
    /// It is on one node, and is cut back to its committed length.
    File,
}

#[derive(Default)]
struct Stored {
    lines: Vec<Line>,
    /// A result that came behind the watermark, though none may.
    straggler: Option<String>,
    writers: BTreeMap<u32, Fence>,
}

struct Line {
    id: ResultId,
    text: String,
    /// The end of its period, in a destination that rolls.
    due: Timestamp,
    /// It is hidden until then.
    is_shown: bool,
}

/// A file sink that shows each period's results only once it is told that the watermark has passed that.
#[derive(Clone, Copy)]
pub struct Rolling {
    /// Whether no result may come for a period that it has been told of.
    pub is_punctual: bool,
}

const PERIOD: i64 = 1500 * MS;

/// What a transactional destination keeps of a writer's last takeover.
#[derive(Default)]
struct Fence {
    epoch: u64,
    /// Counts the takeovers.
    turn: u64,
    marks: Option<Vec<u8>>,
}

/// The far end of a sink, which outlives every node.
#[derive(Clone)]
pub struct Destination {
    pub style: Style,
    pub writers: u32,
    /// Whether its writers refuse some results, as that of a CSV file does one with no column.
    pub is_fussy: bool,
    pub rolling: Option<Rolling>,
    stored: Arc<Mutex<Stored>>,
}

impl Destination {
    pub(super) fn new(style: Style, writers: u32) -> Self {
        Self { style, writers, is_fussy: false, rolling: None, stored: Arc::default() }
    }

    pub(super) fn refuses(&self, line: &[u8]) -> bool {
        self.is_fussy && xxhash_rust::xxh3::xxh3_64(line).is_multiple_of(16)
    }

    /// Has it take the writers of another job, whose epochs start again.
    pub(super) fn forget_writers(&self) {
        lock(&self.stored).writers.clear();
    }

    pub fn contents(&self) -> SinkContents {
        SinkContents { lines: self.lines(), writers: self.writers }
    }

    /// What its reader sees.
    fn lines(&self) -> Result<Vec<String>, String> {
        let (stored, mut seen, mut lines) = (lock(&self.stored), BTreeMap::new(), Vec::new());
        if let Some(line) = &stored.straggler {
            return Err(format!("{line:?} came after its period was closed"));
        }
        for Line { id, text: line, .. } in stored.lines.iter().filter(|line| line.is_shown) {
            match seen.insert(id, line).filter(|_| self.style == Style::AtLeastOnce) {
                Some(first) if first != line => return Err(format!("{first:?} and {line:?} have the same id")),
                Some(_) => {}
                None => lines.push(line.clone()),
            }
        }
        Ok(lines)
    }
}

type Encode<T> = dyn Fn(&T, &mut Vec<u8>) -> Result<(), String> + Send + Sync;

pub struct SimulatedSink<T> {
    world: World,
    destination: Destination,
    connector_faults: Arc<ConnectorFaults>,
    encode: Box<Encode<T>>,
}

impl<T> SimulatedSink<T> {
    pub fn new(
        world: &World,
        destination: &Destination,
        connector_faults: &Arc<ConnectorFaults>,
        encode: impl Fn(&T, &mut Vec<u8>) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        let (world, destination, connector_faults) = (world.clone(), destination.clone(), connector_faults.clone());
        Self { world, destination, connector_faults, encode: Box::new(encode) }
    }
}

fn fenced() -> ConnectorError {
    ConnectorError::transient("a later writer has taken over")
}

#[async_trait]
impl<T: 'static> Sink<T> for SimulatedSink<T> {
    fn describe(&self) -> String {
        format!("{:?}", self.destination.style)
    }

    fn guarantee(&self) -> Guarantee {
        if self.destination.style == Style::AtLeastOnce { Guarantee::AtLeastOnce } else { Guarantee::ExactlyOnce }
    }

    fn is_local(&self) -> bool {
        self.destination.style == Style::File
    }

    fn visibility(&self) -> Visibility {
        if self.destination.rolling.is_some() { Visibility::ByWatermark } else { Visibility::AtOnce }
    }

    fn writers(&self) -> u32 {
        self.destination.writers
    }

    fn key(&self, result: &T) -> Key {
        let mut line = Vec::new();
        self.encode(result, &mut line).map_or_else(|_| Key::default(), |()| Key::new(&String::from_utf8_lossy(&line)))
    }

    fn encode(&self, result: &T, out: &mut Vec<u8>) -> Result<(), String> {
        (self.encode)(result, out)
    }

    async fn open(&self, takeover: Takeover) -> Result<Opened, ConnectorError> {
        let (world, destination, connector_faults) =
            (self.world.clone(), self.destination.clone(), self.connector_faults.clone());
        let mut writer = SimulatedWriter {
            world,
            destination,
            connector_faults,
            index: takeover.writer,
            turn: 0,
            progress: Progress::default(),
        };
        writer.dawdle().await?;
        let mut stored = lock(&self.destination.stored);
        match self.destination.style {
            Style::AtLeastOnce => {}
            Style::File => {
                writer.progress = takeover.committed.and_then(|state| codec::decode(&state).ok()).unwrap_or_default();
                if self.destination.rolling.is_some()
                    && stored.lines.iter().skip(writer.progress.length).any(|line| line.is_shown)
                {
                    return Err(ConnectorError::failed("a period was closed before its results were committed"));
                }
                stored.lines.truncate(writer.progress.length);
            }
            Style::Transactional => {
                let Fence { epoch, turn, marks } = stored.writers.entry(takeover.writer).or_default();
                if takeover.epoch < *epoch {
                    return Err(fenced());
                }
                (*epoch, *turn, writer.turn) = (takeover.epoch, *turn + 1, *turn + 1);
                return Ok(Opened::with_marks(writer, marks.clone()));
            }
        }
        Ok(Opened::new(writer))
    }
}

struct SimulatedWriter {
    world: World,
    destination: Destination,
    connector_faults: Arc<ConnectorFaults>,
    index: u32,
    turn: u64,
    progress: Progress,
}

/// What a file's writer commits.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Progress {
    length: usize,
    /// The last watermark that it was told, and whether it has yet to show what that passed.
    told: Option<Timestamp>,
    is_closing: bool,
    awaited: Option<Timestamp>,
}

impl SimulatedWriter {
    /// Takes a while, and may fail.
    async fn dawdle(&self) -> Result<(), ConnectorError> {
        let delay =
            self.world.state().micros(100, 2000 + 1000 * u64::from(self.connector_faults.sink_millis.load(Relaxed)));
        self.world.sleep(delay).await;
        let mut state = self.world.state();
        if state.chance(self.connector_faults.failing_sinks.load(Relaxed)) {
            state.reach("sink failed");
            return Err(ConnectorError::transient("the sink is failing"));
        }
        Ok(())
    }
}

#[async_trait]
impl SinkWriter for SimulatedWriter {
    fn screen(&self, results: &[&[u8]]) -> Vec<Refusal> {
        let refused = (0..results.len()).filter(|index| self.destination.refuses(results[*index]));
        let refusals: Vec<_> =
            refused.map(|index| Refusal { index, cause: REFUSED.to_owned(), record: None }).collect();
        refusals.iter().for_each(|_| self.world.state().reach("result refused by a writer"));
        refusals
    }

    async fn write(&mut self, results: &[Output<'_>], marks: &[u8]) -> Result<Vec<u8>, ConnectorError> {
        self.dawdle().await?;
        self.world.state().check_written("a sink's marks", Version::of(marks));
        let length = {
            let mut stored = lock(&self.destination.stored);
            if self.destination.style == Style::Transactional {
                let Some(fence) = stored.writers.get_mut(&self.index).filter(|fence| fence.turn == self.turn) else {
                    self.world.state().reach("old writer fenced");
                    return Err(fenced());
                };
                fence.marks = Some(marks.to_vec());
            }
            let (rolling, Progress { told, awaited, .. }) = (self.destination.rolling, &mut self.progress);
            for result in results {
                let text = String::from_utf8_lossy(result.bytes).into_owned();
                let due = Timestamp::from_nanos((result.time.as_nanos().div_euclid(PERIOD) + 1).saturating_mul(PERIOD));
                if rolling.is_some_and(|it| it.is_punctual) && Some(due) <= *told {
                    stored.straggler = Some(text.clone());
                }
                *awaited = rolling.map(|_| awaited.map_or(due, |other| other.min(due)));
                stored.lines.push(Line { id: result.id, text, due, is_shown: rolling.is_none() });
            }
            stored.lines.len()
        };
        // The write has happened, but its writer may die, or hear of a failure, before it knows that.
        self.dawdle().await?;
        self.progress.length = length;
        Ok(codec::encode(&self.progress))
    }

    fn awaits(&self) -> Option<Timestamp> {
        self.progress.awaited
    }

    async fn advance(&mut self, watermark: Timestamp) -> Result<Vec<u8>, ConnectorError> {
        self.dawdle().await?;
        (self.progress.told, self.progress.is_closing) = (self.progress.told.max(Some(watermark)), true);
        Ok(codec::encode(&self.progress))
    }

    fn is_holding(&self) -> bool {
        self.progress.is_closing
    }

    async fn deliver(&mut self) -> Result<Vec<u8>, ConnectorError> {
        self.world.state().reach("period closed");
        {
            let lines = &mut lock(&self.destination.stored).lines;
            lines.iter_mut().for_each(|line| line.is_shown |= Some(line.due) <= self.progress.told);
            self.progress.awaited = lines.iter().filter(|line| !line.is_shown).map(|line| line.due).min();
        }
        self.dawdle().await?;
        self.progress.is_closing = false;
        Ok(codec::encode(&self.progress))
    }
}
