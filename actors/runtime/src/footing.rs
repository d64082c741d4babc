//! Which of its job's plans a group's snapshot was made under, and how its log is replayed from there.

use std::sync::Arc;

use keyweir_plan::Plan;
use keyweir_protocol::entry::Entry;
use keyweir_protocol::machine::{ApplyError, Machine};
use keyweir_state::keyed::{Changes, RowPrefix, Rows, StateError};
use keyweir_state::store::FrozenGroup;
use keyweir_state::{StageId, codec};
use serde::{Deserialize, Serialize};

/// As often as an actor tries an entry before it fails the job.
const PANICS_TO_FAIL: usize = 3;
const ROW: &[u8] = &[RowPrefix::Footing as u8];

/// What a snapshot rests on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Footing {
    /// See [`Plan::cut`].
    pub cut: u32,
    /// Whether the group is still being given its rows.
    pub is_loading: bool,
}

impl Footing {
    /// That of a group which runs `plan`.
    pub fn on(plan: &Plan) -> Self {
        Self { cut: plan.cut, is_loading: false }
    }

    /// That of the snapshot in `rows`, given the latest `plan` of its job.
    pub fn of(rows: &dyn Rows, plan: &Plan, stage: StageId) -> Result<Self, StateError> {
        let origin = plan.stages.get(usize::from(stage.0)).map(|stage| stage.origin).unwrap_or_default();
        let first = Self { cut: origin.since, is_loading: origin.is_loaded };
        Ok(rows.get(ROW)?.map_or(Ok(first), |row| codec::decode_stored(&row))?)
    }

    pub(crate) fn save(self, changes: &mut Changes) {
        changes.set(ROW, &codec::encode(&self));
    }
}

/// Restores a group from its snapshot.
pub type FromRows<'a> = dyn Fn(Arc<dyn Rows>) -> Result<Machine, StateError> + 'a;

/// A group after its whole log, or just before an entry that makes the job fail.
pub fn replay(group: &FrozenGroup, from_rows: &FromRows<'_>) -> Result<Machine, StateError> {
    let mut skips = Vec::new();
    for entry in group.entries() {
        skips.extend(Entry::skip(&entry?.1)?);
    }
    let (mut last, mut panics) = (u64::MAX, Vec::new());
    'again: loop {
        let mut machine = from_rows(group.rows())?;
        for entry in group.entries() {
            let (index, bytes) = entry?;
            if index > last {
                break;
            }
            let skips: Vec<_> = skips.iter().filter(|skip| skip.index == index).cloned().collect();
            match machine.apply(index, Entry::decode(&bytes)?, &skips) {
                Ok(()) => {}
                Err(ApplyError::State(error)) => return Err(error),
                Err(ApplyError::Panic(_)) => {
                    // An entry that panics only once has been applied, and its input acknowledged.
                    panics.push(index);
                    if panics.ends_with(&[index; PANICS_TO_FAIL]) {
                        last = index - 1;
                    }
                    continue 'again;
                }
            }
        }
        return Ok(machine);
    }
}
