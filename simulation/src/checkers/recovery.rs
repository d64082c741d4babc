//! Once the faults stop, the job finishes and every group regains its copies, within a bounded time.

use std::collections::BTreeMap;
use std::time::Duration;

use keyweir_protocol::assignment::Assignment;
use keyweir_state::{GroupId, StoreId};

use super::{Violation, group_name};

/// Several times the longest chain of time-outs: a stalled copy, a grace period, a back-off and a seed.
pub const LIMIT: Duration = Duration::from_secs(60);

/// Says which group is not yet on `copies` of the `living` stores, and on those alone.
pub fn check_copies(
    assignments: &BTreeMap<GroupId, Assignment>,
    living: &[StoreId],
    copies: usize,
) -> Result<(), String> {
    let is_whole = |it: &Assignment| {
        it.joining.is_empty()
            && it.in_sync.len() == copies.min(living.len())
            && it.members().all(|copy| living.contains(&copy.store))
    };
    match assignments.iter().find(|(_, assignment)| !is_whole(assignment)) {
        Some((group, assignment)) => Err(format!("{} has not regained its copies: {assignment:?}", group_name(*group))),
        None if assignments.is_empty() => Err("no group has started".to_owned()),
        None => Ok(()),
    }
}

pub fn too_slow(what: &str) -> Violation {
    Violation { checker: "recovery", message: format!("{} s after the last fault, {what}", LIMIT.as_secs()) }
}
