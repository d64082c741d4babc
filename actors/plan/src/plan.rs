use std::collections::{BTreeMap, BTreeSet};

use keyweir_behaviours::runner::Visits;
use keyweir_state::{StageId, codec};
use serde::{Deserialize, Serialize};

use crate::operators::{Operator, OperatorId, OperatorKind, Role, RuleSet, Timing};
use crate::settings::SettingsTable;
use crate::{Options, Sizes};

/// All that decides a job's results. It is stored with the job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The job's name.
    pub name: String,
    /// Its own settings.
    pub options: Options,
    /// What it does: the sources, then the stages, each after all that it reads, then the sinks.
    pub operators: Vec<Operator>,
    /// The keys `rejects` and `replace_rejects` of its job file.
    pub rejects_file: SettingsTable,
    /// What its program says of the code that a plan can't see into.
    pub notes: Vec<Note>,
    /// Whatever else its program stores with it. It is never compared.
    pub recipe: Option<String>,
    /// The text of its job file, if a program loaded that. A node has that of a file which it was sent in the job's record.
    pub text: Option<String>,
    /// Where its state is, by [`StageId`]. The engine fills them in as it compiles the operators.
    pub stages: Vec<Stage>,
    /// The node that takes the job first gives them.
    pub sizes: Sizes,
    /// How often it has changed. Each group takes a new version at a point in its log.
    pub version: u32,
    /// The last version that was made at a cut, as any is that changes more than rules.
    pub cut: u32,
    /// The sinks that keep their [ordering stage](Stage::order_of), even with one input, since results may wait there.
    pub ordered_sinks: BTreeSet<String>,
    /// The rules in force, of the stages that no longer have their first ones.
    pub revisions: BTreeMap<StageId, Revision>,
}

/// A line that must be the same for stored state to be used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    /// What it is about.
    pub label: String,
    /// What it says.
    pub text: String,
}

/// The groups that hold one operator's state, with the operators that are fused into them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    /// What metrics call it: "source 1", "sink 2", "rejects", or the name of an operator with state.
    pub name: String,
    /// Its role. A table has state, so it is a stage.
    pub role: Role,
    /// How many groups it has.
    pub groups: u32,
    /// The names of the stages that send to it.
    pub inputs: Vec<String>,
    /// What its connector or its behaviour says of the settings that its stored state depends on.
    pub description: String,
    /// A source's, with the defaults filled in.
    pub timing: Option<Timing>,
    /// Where its state comes from.
    pub origin: StageOrigin,
}

/// How a stage came by its state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StageOrigin {
    /// The [`Plan::cut`] at which its groups were made.
    pub since: u32,
    /// Whether they were given rows before they began.
    pub is_loaded: bool,
    /// The stage that those come from, if the last cut has dealt its keys out again.
    pub heir_of: Option<StageId>,
    /// The first stage to have had its keys, if that is another. Its results keep that one's places, and so their ids.
    pub first: Option<StageId>,
    /// What the last cut has it do for each key.
    pub visits: Visits,
}

impl Stage {
    /// Whether a change has removed it. Its number is never used again.
    pub fn is_retired(&self) -> bool {
        self.groups == 0
    }

    /// The name of the sink that every job has, and every other stage sends to.
    pub const REJECTS: &str = "rejects";

    /// The name of the stage that sorts the results of several, for the sink with this one.
    pub fn order_of(sink: &str) -> String {
        format!("order of {sink}")
    }

    /// What messages call it.
    pub fn label(&self) -> String {
        if self.role == Role::Stage { format!("stage `{}`", self.name) } else { self.name.clone() }
    }
}

/// A stage's later rules.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Revision {
    /// A job file's.
    Rules(RuleSet),
    /// Text that the job's program makes them from.
    Text(String),
}

impl Revision {
    /// What a group logs of it.
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Rules(rules) => codec::encode(rules),
            Self::Text(text) => text.clone().into_bytes(),
        }
    }
}

impl Plan {
    /// The operator with this id.
    pub fn operator(&self, id: &OperatorId) -> Option<&Operator> {
        self.operators.iter().find(|operator| operator.id == *id)
    }

    /// The stage with this name.
    pub fn stage(&self, name: &str) -> Option<(StageId, &Stage)> {
        self.live_stages().find(|(_, stage)| stage.name == name)
    }

    /// Its stages, but for those that are retired.
    pub fn live_stages(&self) -> impl Iterator<Item = (StageId, &Stage)> {
        (0..).map(StageId).zip(&self.stages).filter(|(_, stage)| !stage.is_retired())
    }

    /// The stage of its rejects sink.
    pub fn rejects(&self) -> StageId {
        self.stage(Stage::REJECTS).map_or_else(StageId::default, |(id, _)| id)
    }

    /// Whether the [`Place::stream`](keyweir_state::Place::stream) is that of a stage's results, and not a split's records.
    pub fn is_of_results(&self, stream: u64) -> bool {
        self.stages.get(usize::from(StageId::of_stream(stream).0)).is_some_and(|stage| stage.role != Role::Source)
    }

    /// The numbers of the stages with these `names`. Until its first cut they are in order.
    pub fn numbers_of<'a>(&self, names: impl Iterator<Item = &'a str>) -> Option<Vec<StageId>> {
        let number = |(turn, name)| if self.cut == 0 { Some(StageId(turn)) } else { Some(self.stage(name)?.0) };
        (0..).zip(names).map(number).collect()
    }

    /// The labels of the operators that `operator` reads.
    pub fn inputs_of(&self, operator: &Operator) -> String {
        let labels = operator.inputs.iter().filter_map(|id| Some(self.operator(id)?.label.as_str()));
        labels.collect::<Vec<_>>().join(" and ")
    }

    /// Whether it has a job file's operators, which are all that it takes to run it.
    pub fn is_of_job_file(&self) -> bool {
        self.operators.iter().any(|operator| *operator.kind != OperatorKind::Opaque)
    }

    /// Takes the stages that it was compiled to. Those that a program added become opaque operators.
    pub fn set_stages(&mut self, stages: Vec<Stage>) {
        self.operators.retain(|operator| *operator.kind != OperatorKind::Opaque);
        let is_helper =
            |name: &str| name == Stage::REJECTS || stages.iter().any(|it| Stage::order_of(&it.name) == name);
        for stage in stages.iter().filter(|stage| !is_helper(&stage.name)) {
            if self.operators.iter().any(|operator| operator.has_stage(&stage.name)) {
                continue;
            }
            let sorter = stages.iter().find(|other| other.name == Stage::order_of(&stage.name));
            let id_of = |name| Some(self.operators.iter().find(|it| it.stage.as_ref() == Some(name))?.id.clone());
            let name = (stage.role == Role::Stage).then_some(stage.name.as_str());
            let taken: Vec<_> = self.operators.iter().map(|operator| &operator.id).collect();
            self.operators.push(Operator {
                id: OperatorId::new(stage.role, name, OperatorKind::Opaque.type_name(), &taken),
                name: stage.name.clone(),
                label: stage.label(),
                role: stage.role,
                kind: OperatorKind::Opaque.into(),
                inputs: sorter.unwrap_or(stage).inputs.iter().filter_map(id_of).collect(),
                input: Default::default(),
                output: Default::default(),
                stage: Some(stage.name.clone()),
            });
        }
        let numbers = self.numbers_of(stages.iter().map(|stage| stage.name.as_str())).unwrap_or_default();
        self.stages.truncate(if self.cut == 0 { stages.len() } else { usize::MAX });
        for (StageId(number), stage) in numbers.into_iter().zip(stages) {
            match self.stages.get_mut(usize::from(number)) {
                Some(known) => *known = Stage { origin: known.origin, ..stage },
                None => self.stages.push(stage),
            }
        }
    }

    /// Goes on where the `stored` plan is, from which it must have [no change](Plan::change_from).
    pub fn continue_from(&mut self, stored: &Self) {
        (self.sizes, self.version, self.revisions) = (stored.sizes, stored.version, stored.revisions.clone());
        self.stages.iter_mut().zip(&stored.stages).for_each(|(stage, stored)| stage.origin = stored.origin);
    }
}
