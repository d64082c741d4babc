//! No two primaries commit different entries at one index, and no epoch has two primaries.

use std::collections::BTreeMap;

use keyweir_state::GroupId;

use super::{Violation, name};

#[derive(Default)]
pub struct OnePrimary {
    /// The hash of each committed entry, and the epoch that first committed it.
    entries: BTreeMap<(GroupId, u64), (u64, u64)>,
    primaries: BTreeMap<(GroupId, u64), usize>,
}

impl OnePrimary {
    pub fn committed(
        &mut self,
        group: GroupId,
        index: u64,
        entry: u64,
        epoch: u64,
        machine: usize,
    ) -> Result<(), Violation> {
        let violation = |message| Err(Violation { checker: "one primary", message });
        let primary = *self.primaries.entry((group, epoch)).or_insert(machine);
        if primary != machine {
            return violation(format!(
                "n{primary} and n{machine} were both primary of {} in epoch {epoch}",
                name(group)
            ));
        }
        match *self.entries.entry((group, index)).or_insert((entry, epoch)) {
            (first, _) if first == entry => Ok(()),
            (_, other) => {
                violation(format!("epochs {other} and {epoch} committed different entries {index} of {}", name(group)))
            }
        }
    }
}
