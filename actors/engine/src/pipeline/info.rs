use keyweir_connectors::Guarantee;
use keyweir_runtime::Dataflow;
use keyweir_runtime::dataflow::{CompiledStage, StageCode};

/// What a part of a job is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StageKind {
    /// A source, with the stateless stages after it.
    Source,
    /// A stage with state.
    Stage,
    /// A table.
    Table,
    /// A sink.
    Sink,
    /// The sink of the job's rejects.
    Rejects,
}

/// A source, a stage with state, or a sink.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StageInfo {
    /// A stage's own name, or `source 1`, `sink 1` and so on.
    pub name: String,
    /// What it is.
    pub kind: StageKind,
    /// What it promises, if it is a sink.
    pub guarantee: Option<Guarantee>,
    /// Its settings, in a line.
    pub description: String,
    /// The names of those that send to it.
    pub inputs: Vec<String>,
    /// How many groups it has.
    pub groups: u32,
}

impl StageInfo {
    pub(crate) fn of(dataflow: &Dataflow) -> Vec<Self> {
        let info = |(id, stage): (_, &CompiledStage)| Self {
            name: stage.name.clone(),
            kind: match &stage.kind {
                StageCode::Source { .. } => StageKind::Source,
                StageCode::Stage { table: None, .. } => StageKind::Stage,
                StageCode::Stage { .. } => StageKind::Table,
                StageCode::Sink { .. } if dataflow.is_rejects(id) => StageKind::Rejects,
                StageCode::Sink { .. } => StageKind::Sink,
            },
            guarantee: if let StageCode::Sink { sink, .. } = &stage.kind { Some(sink.guarantee()) } else { None },
            description: stage.description.clone(),
            inputs: stage.inputs.iter().map(|input| dataflow.stage(*input).name.clone()).collect(),
            groups: stage.groups,
        };
        dataflow.stages().map(info).collect()
    }
}
