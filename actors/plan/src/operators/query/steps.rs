//! What a plan stores of a query, and what runs.

use keyweir_behaviours::expression::{Expression, RowLayout, SelectList};
use keyweir_behaviours::query::{AsOfJoin, Changelog, GroupBy, Hold, Join, Over, Rank, Schedule};
use serde::{Deserialize, Serialize};

use crate::operators::{AggregateOperator, Windowing};

/// The field that has a row's event time, while it is read from its table.
pub const STAMP: &str = "$time";
/// The field after that, with the row's place in the input.
pub const PLACE: &str = "$place";

/// What the step that nets an answer's changes keeps.
pub(super) const UNWRITTEN: &str = "the changes that are yet to be written";

/// One operator of a query.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// What it does.
    pub kind: StepKind,
    /// The indexes of the steps that it reads.
    pub inputs: Vec<usize>,
    /// The rows that it gives.
    pub layout: RowLayout,
    /// How it follows time, if it has state.
    pub schedule: Schedule,
    /// The name of the stage that holds that.
    pub stage: Option<String>,
    /// What that is, for how long, and whether its rows are final. It is empty if there is none.
    pub keeps: String,
}

/// What an edited query keeps of its old text, to delete the rows of the old answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EarlierAnswer {
    /// The index of the step that gives those rows again.
    pub step: usize,
    /// Their layout there.
    pub layout: RowLayout,
    /// The filters and projections that made the answer of them, in order.
    pub steps: Vec<Step>,
    /// The index of its columns among the query's earlier ones. Past the last, they are the present ones.
    pub columns: usize,
}

/// What a step does.
// Plans store this by its order, so new kinds go last.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "most hold a type of their own name")]
pub enum StepKind {
    /// Selects from the rows of one of the query's inputs, with [`STAMP`] after their own fields.
    Read {
        table: usize,
        select: SelectList,
        is_changelog: bool,
    },
    Filter(Expression),
    Project(SelectList),
    /// Adds each item of a list to a copy of the row.
    Unnest(Expression),
    /// Adds the start and the end of each window that holds `time` to a copy of the row.
    Assign {
        time: Expression,
        windowing: Windowing,
    },
    Union,
    /// What a window stage does.
    Windows(AggregateOperator),
    GroupBy(GroupBy),
    Join(Box<Join>),
    AsOf(Box<AsOfJoin>),
    Over(Over),
    Rank(Rank),
    Hold(Hold),
    /// It has no stage if the changes that it gets are net already.
    Changelog(Changelog),
}

/// The [`Step::keeps`] of a step that keeps `what`.
pub(super) fn described(what: &str, has_deletions: bool) -> String {
    format!("{what}; its rows {}", if has_deletions { "may change" } else { "are final" })
}

/// The last step with state has the stage's own name, and the others their turn after a slash.
pub(super) fn name_stages(steps: &mut [Step], name: &str) {
    let mut keeping: Vec<_> = steps.iter_mut().filter(|step| !step.keeps.is_empty()).collect();
    keeping.pop().into_iter().for_each(|last| last.stage = Some(name.to_owned()));
    (1..).zip(keeping).for_each(|(turn, step)| step.stage = Some(format!("{name}/{turn}")));
}
