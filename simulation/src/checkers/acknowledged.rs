//! Nothing acknowledged is lost. A group acknowledges input, and sends results, as soon as its primary applies an
//! entry, so every later primary must have that entry.

use std::collections::BTreeMap;

use keyweir_state::GroupId;

use super::{Violation, group_name};

#[derive(Default)]
pub struct Acknowledged {
    /// The highest index that each epoch's primary applied.
    highest: BTreeMap<GroupId, BTreeMap<u64, u64>>,
}

impl Acknowledged {
    pub fn committed(&mut self, group: GroupId, index: u64, epoch: u64) {
        let highest = self.highest.entry(group).or_default().entry(epoch).or_default();
        *highest = index.max(*highest);
    }

    /// A copy whose log ends at `last_index` has become the primary of `epoch`.
    pub fn promoted(&self, group: GroupId, machine: usize, last_index: u64, epoch: u64) -> Result<(), Violation> {
        let earlier = self.highest.get(&group).into_iter().flat_map(|epochs| epochs.range(..epoch));
        let highest = earlier.map(|(_, index)| *index).max().unwrap_or(0);
        if last_index >= highest {
            return Ok(());
        }
        let message = format!(
            "n{machine} took over {} with {last_index} entries, but {highest} were acknowledged",
            group_name(group)
        );
        Err(Violation { checker: "nothing acknowledged is lost", message })
    }
}
