//! A group's state, as a function of its committed log. Primary, replica and recovery all apply entries here.

mod inputs;
mod kept;
mod outbox;
mod recent;
mod regrouping;
pub(crate) mod sink;
pub(crate) mod source;
mod split_times;
pub(crate) mod stage;
mod switching;
#[cfg(test)]
mod tests;
mod watermarks;

use std::collections::BTreeMap;

use keyweir_behaviours::runner::Visits;
use keyweir_state::keyed::{Changes, RowPrefix, Rows, StateError};
use keyweir_state::{StageId, StoreError, codec, redo};
use serde::de::DeserializeOwned;

pub use kept::{KeptPage, KeptRejects, StoredReject};
pub use outbox::Outbox;
pub use recent::Changed;
pub use regrouping::Regrouping;
pub use sink::SinkMachine;
pub use source::{PendingCut, SourceMachine, SplitState, UnfinishedCut};
pub use stage::{AnyStageMachine, StageMachine, StageSetup};
pub(crate) use switching::Switching;
pub use watermarks::{WatermarkPolicy, Watermarks};

use crate::activity::Activity;
use crate::entry::{Entry, EntryBody, Skip};
use crate::tally::Tally;

/// The key of the row that has all of a group's state that is bounded.
pub const HEADER_ROW: &[u8] = &[RowPrefix::Header as u8];

/// Why an entry could not be applied. The machine is then half changed, and must be rebuilt.
#[derive(Debug)]
pub enum ApplyError {
    /// State could not be read or written.
    State(StateError),
    /// The job's own code panicked.
    Panic(PanickedStep),
}

/// A call that made the job's own code panic.
#[derive(Clone, Debug)]
pub struct PanickedStep {
    /// The entry and the step, with the cause that a reject of it would have.
    pub skip: Skip,
    /// Where the event came from.
    pub position: String,
}

/// What a group's state costs.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// How many rows a snapshot would write.
    pub dirty_rows: usize,
    /// An estimate of the memory held.
    pub memory_bytes: usize,
}

impl<E: Into<StateError>> From<E> for ApplyError {
    fn from(error: E) -> Self {
        Self::State(error.into())
    }
}

/// The state of one group.
pub enum Machine {
    /// A source's decisions.
    Source(Box<SourceMachine>),
    /// A key group.
    Stage(Box<dyn AnyStageMachine>),
    /// How far a sink's writer has come.
    Sink(Box<SinkMachine>),
    /// A group that has yet to begin. It has the rows that it was given since its last snapshot.
    Loading(Changes),
}

/// What a group must know to go on from a cut. Every parcel from before that has been acknowledged, so each edge starts
/// afresh.
pub struct Beginning {
    /// Its consumers that were there before, by the numbers that they had.
    pub consumers: BTreeMap<StageId, StageId>,
    /// What a stage does for each key.
    pub visits: Visits,
    /// Whether the job is strict. Earlier rejects must not stop it.
    pub is_strict: bool,
    /// Whether a sink has another destination.
    pub has_moved: bool,
}

impl Beginning {
    fn forgive(&self, tally: &mut Tally) {
        tally.examples.retain(|_| !self.is_strict);
    }
}

impl Machine {
    /// Makes a group that was restored under a new plan, from the state that it had at the cut, ready to go on.
    pub fn begin(&mut self, beginning: &Beginning) {
        match self {
            Self::Source(source) => source.begin(beginning),
            Self::Stage(stage) => stage.begin(beginning),
            Self::Sink(sink) => sink.begin(beginning),
            Self::Loading(_) => {}
        }
    }

    /// Applies the committed entry at `index`, rejecting the steps that `skips` name.
    pub fn apply(&mut self, index: u64, entry: Entry, skips: &[Skip]) -> Result<(), ApplyError> {
        match self {
            Self::Source(source) => Ok(source.apply(entry)?),
            Self::Stage(stage) => redo::scope(entry.is_format_1, || stage.apply(index, entry, skips)),
            Self::Sink(sink) => Ok(sink.apply(entry)?),
            Self::Loading(rows) => {
                if let EntryBody::Load(loaded) = entry.body {
                    loaded.iter().for_each(|(key, value)| rows.set(key, value));
                }
                Ok(())
            }
        }
    }

    /// Adds what changed since the last snapshot to `changes`.
    pub fn save(&mut self, changes: &mut Changes) -> Result<(), StateError> {
        let header = match self {
            Self::Source(source) => source.save(changes)?,
            Self::Stage(stage) => stage.save(changes)?,
            Self::Sink(sink) => sink.save(changes)?,
            Self::Loading(rows) => {
                *changes = std::mem::take(rows);
                return Ok(());
            }
        };
        changes.set(HEADER_ROW, &header);
        Ok(())
    }

    /// Gives up memory until about `budget` bytes are held. Every snapshot so far must be durable.
    pub fn shrink(&mut self, budget: usize) {
        match self {
            Self::Source(source) => source.shrink(budget),
            Self::Stage(stage) => stage.shrink(budget),
            Self::Sink(sink) => sink.kept.rejects.shrink(budget),
            Self::Loading(_) => {}
        }
    }

    /// What its state costs.
    pub fn footprint(&self) -> Footprint {
        match self {
            Self::Source(source) => source.footprint(),
            Self::Stage(stage) => stage.footprint(),
            Self::Sink(sink) => {
                Footprint { dirty_rows: sink.kept.rejects.dirty(), memory_bytes: sink.kept.rejects.memory_bytes() }
            }
            Self::Loading(rows) => Footprint { dirty_rows: rows.size().0, memory_bytes: rows.size().1 },
        }
    }

    /// A running hash of its results. Copies that have applied the same entries must have the same.
    pub fn digest(&self) -> u64 {
        match self {
            Self::Source(source) => source.frontier().stamp,
            Self::Stage(stage) => stage.outbox().digest(),
            Self::Sink(sink) => sink.written.marks.written + sink.kept.count(),
            Self::Loading(_) => 0,
        }
    }

    /// What it has done lately.
    pub fn activity(&self) -> Activity {
        match self {
            Self::Source(source) => source.activity.clone(),
            Self::Stage(stage) => stage.activity().clone(),
            Self::Sink(sink) => sink.activity.clone(),
            Self::Loading(_) => Activity::default(),
        }
    }

    /// What it has done.
    pub fn tally(&self) -> Tally {
        match self {
            Self::Source(source) => source.tally().clone(),
            Self::Stage(stage) => stage.tally().clone(),
            Self::Sink(sink) => Tally { written: sink.results(), ..sink.refused().clone() },
            Self::Loading(_) => Tally::default(),
        }
    }
}

/// The header of a snapshot, or the default if the group has none yet.
fn load_header<T: DeserializeOwned + Default>(rows: &dyn Rows) -> Result<T, StateError> {
    Ok(rows.get(HEADER_ROW)?.map_or_else(|| Ok(T::default()), |bytes| codec::decode_stored(&bytes))?)
}

fn misplaced(what: &str) -> StoreError {
    StoreError::Damaged(format!("the log has {what}"))
}
