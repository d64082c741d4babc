//! What the engine runs: a graph of sources, stages and sinks with their types erased. Producers come before their
//! consumers, sources first, and the rejects sink last.

mod chunk;
mod sink;
mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use keyweir_behaviours::output::{FusedOperator, Packing};
use keyweir_behaviours::runner::Untimed;
use keyweir_connectors::format::TextEncoding;
use keyweir_connectors::location::Location;
use keyweir_plan::Plan;
use keyweir_plan::operators::Role;
use keyweir_protocol::edge::{FrontierInterest, Peer, Peers};
use keyweir_protocol::machine::{AnyStageMachine, Machine, SinkMachine, SourceMachine, StageSetup, WatermarkPolicy};
use keyweir_protocol::tally::Rejected;
use keyweir_state::keyed::{Rows, StateError};
use keyweir_state::{Key, StageId, Timestamp};

pub use chunk::{ATTEMPTS, AnyChunk, ChunkContext, ChunkRecords, Decoded, OnCommit, RemoteRecords, Stamp};
pub use sink::{AnySink, Discard, ErasedSink};
pub use source::{AnyReader, AnySource, ErasedSource, ReadOutcome};

use crate::Error;

/// Restores one group of a stage.
pub type Restore = Box<dyn Fn(StageSetup, Arc<dyn Rows>) -> Result<Box<dyn AnyStageMachine>, StateError> + Send + Sync>;
/// Turns a table's stored state into the JSON of its row.
pub type Render = fn(&[u8]) -> Result<String, String>;

/// Compiles other versions of a job's plan, with the files and the secrets that its program gave it.
pub type Recompile = Arc<dyn Fn(&Plan) -> Result<Dataflow, Error> + Send + Sync>;

/// Says why a stage can't change to the rules of this encoded [`Revision`](keyweir_plan::Revision).
pub type CheckRevision = Box<dyn Fn(&[u8]) -> Result<(), String> + Send + Sync>;

/// For a stage of windows: the time that a watermark must next pass for it to have any result.
pub type Closing = Arc<dyn Fn(Timestamp) -> Timestamp + Send + Sync>;

pub enum StageCode {
    Source { source: Arc<dyn AnySource>, timing: WatermarkPolicy, is_inbox: bool },
    Stage { restore: Restore, table: Option<Render>, check_revision: Option<CheckRevision>, closing: Option<Closing> },
    Sink { sink: Arc<dyn AnySink>, is_ordered: bool },
}

pub struct CompiledStage {
    pub id: StageId,
    pub name: String,
    /// What must be the same for stored state to be used.
    pub description: String,
    pub groups: u32,
    pub kind: StageCode,
    pub inputs: Vec<StageId>,
    /// The inputs that have no event time, if others have.
    pub untimed: BTreeMap<StageId, Untimed>,
    pub outputs: Vec<(StageId, FrontierInterest)>,
    /// Sends a producer's rejects to the rejects sink, which is its last consumer.
    pub reject: FusedOperator<Rejected>,
}

impl CompiledStage {
    /// Whether it works only on the node that was given the job.
    pub fn is_local(&self) -> bool {
        match &self.kind {
            StageCode::Source { source, .. } => source.is_local(),
            StageCode::Stage { .. } => false,
            StageCode::Sink { sink, .. } => sink.is_local(),
        }
    }

    pub fn is_inbox(&self) -> bool {
        matches!(self.kind, StageCode::Source { is_inbox: true, .. })
    }

    /// What messages call it.
    pub fn label(&self) -> String {
        match self.kind {
            StageCode::Stage { .. } => format!("stage `{}`", self.name),
            _ => self.name.clone(),
        }
    }
}

/// A plan, compiled.
pub struct Dataflow {
    pub plan: Plan,
    /// Each after all that it reads.
    pub stages: Vec<CompiledStage>,
    /// The folder of the plan's backups.
    pub backups: Option<Location>,
    /// It is there if a program has loaded the job's file.
    pub recompile: Option<Recompile>,
    pub inbox_encoding: TextEncoding,
    /// Why it can't be a new job. One that an earlier release stored goes on.
    pub refusal: Option<Error>,
}

impl Dataflow {
    pub fn find_stage(&self, id: StageId) -> Option<&CompiledStage> {
        let in_order = self.stages.get(usize::from(id.0)).filter(|stage| stage.id == id);
        in_order.or_else(|| self.stages.iter().find(|stage| stage.id == id))
    }

    pub fn stage(&self, id: StageId) -> &CompiledStage {
        self.find_stage(id).expect("it is one of the plan's stages")
    }

    pub fn stages(&self) -> impl DoubleEndedIterator<Item = (StageId, &CompiledStage)> {
        self.stages.iter().map(|stage| (stage.id, stage))
    }

    /// The rejects sink.
    pub fn rejects(&self) -> StageId {
        self.stages[self.stages.len() - 1].id
    }

    pub fn is_rejects(&self, id: StageId) -> bool {
        id == self.rejects()
    }

    /// Whether any of its sources is.
    pub fn is_endless(&self) -> bool {
        self.stages.iter().any(|stage| matches!(&stage.kind, StageCode::Source { source, .. } if !source.is_finite()))
    }

    /// That of each stage that reads `source`, or none unless they are all windows.
    pub fn closings_after(&self, source: StageId) -> Vec<Closing> {
        let closing =
            |id| if let StageCode::Stage { closing, .. } = &self.stage(id).kind { closing.clone() } else { None };
        let readers = self.stage(source).outputs.iter().map(|(id, _)| *id).filter(|id| !self.is_rejects(*id));
        readers.map(closing).collect::<Option<_>>().unwrap_or_default()
    }

    /// The stages after `source` whose watermark follows more than one timed input.
    pub fn merges_after(&self, source: StageId) -> impl Iterator<Item = StageId> {
        let mut followers = BTreeSet::new();
        for (id, stage) in self.stages() {
            if id == source || followers.contains(&id) {
                followers.extend(
                    stage.outputs.iter().filter(|(_, wants)| *wants != FrontierInterest::End).map(|(id, _)| *id),
                );
            }
        }
        let is_merge = |stage: &CompiledStage| {
            matches!(stage.kind, StageCode::Stage { .. }) && stage.inputs.len() - stage.untimed.len() > 1
        };
        followers.into_iter().filter(move |id| is_merge(self.stage(*id)))
    }

    fn peers(&self, stages: impl Iterator<Item = StageId>) -> Peers {
        Peers::new(stages.map(|id| (id, self.stage(id).groups)).collect())
    }

    pub fn producers(&self, id: StageId) -> Peers {
        self.peers(self.stage(id).inputs.iter().copied())
    }

    pub fn consumers(&self, id: StageId) -> Peers {
        self.peers(self.stage(id).outputs.iter().map(|(id, _)| *id))
    }

    /// Each consumer of a stage in order, with the frontiers that it wants.
    pub fn lanes(&self, id: StageId) -> impl Iterator<Item = (Peer, FrontierInterest)> {
        let groups = |&(id, wants): &(StageId, FrontierInterest)| {
            (0..self.stage(id).groups).map(move |group| (Peer { stage: id, group }, wants))
        };
        self.stage(id).outputs.iter().flat_map(groups)
    }

    pub fn packing(&self, id: StageId) -> Packing {
        let (consumers, reject) = (self.consumers(id).count(), self.stage(id).reject.clone());
        Packing {
            consumers,
            reject,
            keeps_rejects: self.plan.options.keeps_rejects,
            is_strict: self.plan.options.is_strict,
        }
    }

    /// What the source `id` judges a chunk by, for no split in particular.
    pub fn chunk_context(&self, id: StageId, timing: &WatermarkPolicy) -> ChunkContext {
        ChunkContext {
            packing: self.packing(id),
            stream: 0,
            split: Key::default(),
            timing: timing.clone(),
            rejects_panics: self.plan.options.rejects_panics,
            // A history lists each event.
            folds: self.plan.options.history.is_none(),
            latest: Timestamp::MIN,
            clock: Timestamp::MIN,
            told: Timestamp::MIN,
            raised: Vec::new(),
            resumes_after: None,
            packed_per_kib: Arc::default(),
        }
    }

    /// The state of one of a stage's groups, as of the snapshot in `rows`.
    pub fn restore(&self, id: StageId, rows: Arc<dyn Rows>) -> Result<Machine, StateError> {
        let stage = self.stage(id);
        Ok(match &stage.kind {
            StageCode::Source { .. } => Machine::Source(Box::new(SourceMachine::restore(rows)?)),
            StageCode::Sink { .. } => Machine::Sink(Box::new(SinkMachine::restore(rows)?)),
            StageCode::Stage { restore, table, .. } => {
                let sources = (0..).map(StageId).zip(&self.plan.stages);
                let setup = StageSetup {
                    id,
                    name: Key::new(&stage.name),
                    stream: self.plan.stages[usize::from(id.0)].origin.first.unwrap_or(id).stream(0),
                    sources: sources.filter(|(_, stage)| stage.role == Role::Source).map(|(id, _)| id).collect(),
                    follows_time: stage
                        .inputs
                        .iter()
                        .all(|it| !self.stage(*it).outputs.contains(&(id, FrontierInterest::End))),
                    producers: self.producers(id),
                    untimed: stage.untimed.clone(),
                    reads_only_windows: false,
                    is_table: table.is_some(),
                    packing: self.packing(id),
                    outbox_bytes: self.plan.sizes.outbox_bytes_among(stage.groups),
                    parcel_bytes: self.plan.sizes.parcel_bytes,
                    steps_per_entry: self.plan.sizes.steps_per_entry,
                    history: self.plan.options.history,
                };
                Machine::Stage(restore(setup, rows)?)
            }
        })
    }
}
