//! No two primaries commit different entries at one index, and no epoch has two primaries.

use std::collections::BTreeMap;

use keyweir_state::GroupId;

use super::{Violation, group_name};

#[derive(Default)]
pub struct OnePrimary {
    groups: BTreeMap<GroupId, Commits>,
}

#[derive(Default)]
struct Commits {
    /// What was first committed at each index.
    entries: BTreeMap<u64, Committed>,
    /// The machine that was primary in each epoch.
    primaries: BTreeMap<u64, usize>,
}

struct Committed {
    /// The hash of the entry.
    entry: u64,
    epoch: u64,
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
        let Commits { entries, primaries } = self.groups.entry(group).or_default();
        let primary = *primaries.entry(epoch).or_insert(machine);
        if primary != machine {
            return violation(format!(
                "n{primary} and n{machine} were both primary of {} in epoch {epoch}",
                group_name(group)
            ));
        }
        match entries.entry(index).or_insert(Committed { entry, epoch }) {
            first if first.entry == entry => Ok(()),
            Committed { epoch: other, .. } => violation(format!(
                "epochs {other} and {epoch} committed different entries {index} of {}",
                group_name(group)
            )),
        }
    }
}
