//! A plan as people and their tools see it. No connector's settings are in that, since they may hold a login.

use keyweir_behaviours::expression::RowLayout;

use crate::operators::{Operator, OperatorKind};
use crate::{Plan, Revision};

/// What a job does, operator by operator.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlanInfo {
    /// How often its rules have changed.
    pub version: u32,
    /// Its sources, stages and sinks, each after all that it reads.
    pub operators: Vec<OperatorInfo>,
}

/// One source, stage or sink of a plan.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OperatorInfo {
    /// Its role and its name, as in `stage/minute`. One with no name goes by its type, as in `source/kafka/1`.
    pub id: String,
    /// Its name, or else its role and number, as in `sink 2`.
    pub name: String,
    /// Its `type` in its job file, or `program` if the builder made it.
    pub type_name: String,
    /// The ids of those that it reads.
    pub inputs: Vec<String>,
    /// Its settings, in a line.
    pub definition: String,
    /// The columns of the rows that it gives, as far as the job names them.
    pub columns: Vec<Column>,
    /// Whether its rows may have other fields too.
    pub has_other_fields: bool,
    /// What metrics call it. It is `None` for one with no state, which runs inside those that it reads.
    pub stage: Option<String>,
    /// What it keeps.
    pub state: Vec<StateInfo>,
}

/// A column of an operator's rows.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Column {
    /// Its name.
    pub name: String,
    /// `truth`, `number`, `text`, `bytes`, `date`, `time`, `interval`, `list`, `object`, or `any`.
    pub type_name: String,
}

/// One thing that an operator keeps.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StateInfo {
    /// Names it within its operator. Renaming or reordering columns doesn't change it.
    pub id: String,
    /// What it is.
    pub meaning: String,
}

impl Plan {
    /// The plan, with the rules that are in force.
    pub fn explain(&self) -> PlanInfo {
        PlanInfo { version: self.version, operators: self.operators.iter().map(|it| self.explain_one(it)).collect() }
    }

    fn explain_one(&self, operator: &Operator) -> OperatorInfo {
        let stage = operator.stage.as_ref().and_then(|name| self.stage(name));
        let kind = match (&*operator.kind, stage.and_then(|(id, _)| self.revisions.get(&id))) {
            (OperatorKind::Rules(rules), Some(Revision::Rules(later))) => OperatorKind::Rules(rules.with(later)),
            (kind, _) => kind.clone(),
        };
        let described = stage.filter(|_| kind == OperatorKind::Opaque || kind.connector().is_some());
        let definition = described.map(|(_, stage)| stage.description.clone()).into_iter().chain([kind.to_string()]);
        let (schema, layout) = (&operator.output, &operator.output.layout);
        let slots = || layout.names().iter().map(String::as_str).filter(|name| *name != RowLayout::WHOLE);
        let names = slots().chain(schema.types().map(|(name, _)| name).filter(|name| layout.slot(name).is_none()));
        let column = |name: &str| Column { name: name.to_owned(), type_name: schema.type_of(name).to_string() };
        let state = kind.logic().map(|logic| logic.state()).unwrap_or_default().into_iter();
        OperatorInfo {
            id: operator.id.to_string(),
            name: operator.name.clone(),
            type_name: kind.type_name().to_owned(),
            inputs: operator.inputs.iter().map(ToString::to_string).collect(),
            definition: definition.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("; "),
            columns: names.map(column).collect(),
            has_other_fields: kind == OperatorKind::Opaque || layout.columns().is_none(),
            stage: operator.stage.clone(),
            state: state.map(|part| StateInfo { id: format!("{:016x}", part.id), meaning: part.meaning }).collect(),
        }
    }
}
