//! Finds what holds a stage's watermark back.

use std::collections::BTreeSet;

use keyweir_runtime::Dataflow;
use keyweir_runtime::dataflow::StageCode;
use keyweir_runtime::messages::GroupStatus;
use keyweir_state::{GroupId, StageId, Timestamp};

use super::WaitingFor;

/// The sources behind a stage, each with whether the stage or one before it has it as a table without time.
fn sources_of(dataflow: &Dataflow, id: StageId) -> BTreeSet<(StageId, bool)> {
    let mut behind = BTreeSet::from([(id, false)]);
    for (id, stage) in dataflow.stages().rev() {
        for is_untimed in [false, true].into_iter().filter(|it| behind.contains(&(id, *it))).collect::<Vec<_>>() {
            behind.extend(stage.inputs.iter().map(|input| (*input, is_untimed || stage.untimed.contains_key(input))));
        }
    }
    behind.retain(|(id, _)| matches!(dataflow.stage(*id).kind, StageCode::Source { .. }));
    behind
}

pub(super) fn waiting_for(
    dataflow: &Dataflow,
    id: StageId,
    statuses: &[(GroupId, Option<GroupStatus>)],
) -> Option<WaitingFor> {
    let heard = |id| statuses.iter().filter(move |(group, _)| group.stage == id).filter_map(|(_, it)| it.as_ref());
    let StageCode::Stage { table: None, .. } = dataflow.stage(id).kind else { return None };
    let holder = |(id, is_untimed): (StageId, bool)| {
        let StageCode::Source { source, .. } = &dataflow.stage(id).kind else { return None };
        let status = heard(id).next().filter(|status| !status.has_ended && (!is_untimed || source.is_finite()))?;
        Some((status.watermark.filter(|_| !is_untimed).unwrap_or(Timestamp::MIN), id, status.slowest_split.clone()))
    };
    let (_, source, split) = sources_of(dataflow, id).into_iter().filter_map(holder).min()?;
    let stage = &dataflow.stage(source).name;
    let source = dataflow.plan.operators.iter().find(|it| it.has_stage(stage)).map_or(stage, |it| &it.name).clone();
    Some(WaitingFor { source, split, events: heard(id).map(|status| status.waiting_events).sum() })
}
