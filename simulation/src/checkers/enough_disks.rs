//! No entry is committed, and so acknowledged, until it is on as many disks as the job asks for: two, by default.

use std::collections::BTreeMap;

use keyweir_state::GroupId;

use super::{Violation, group_name};

#[derive(Default)]
pub struct EnoughDisks {
    least: usize,
    /// The highest index of each group that each machine has made durable.
    durable: BTreeMap<GroupId, BTreeMap<usize, u64>>,
}

impl EnoughDisks {
    pub fn new(least: u32) -> Self {
        Self { least: least as usize, ..Self::default() }
    }

    pub fn stored(&mut self, group: GroupId, index: u64, machine: usize) {
        let highest = self.durable.entry(group).or_default().entry(machine).or_default();
        *highest = index.max(*highest);
    }

    pub fn committed(&self, group: GroupId, index: u64) -> Result<(), Violation> {
        let disks =
            self.durable.get(&group).map_or(0, |machines| machines.values().filter(|last| **last >= index).count());
        if disks >= self.least {
            return Ok(());
        }
        let message =
            format!("entry {index} of {} was committed on {disks} of {} disks", group_name(group), self.least);
        Err(Violation { checker: "enough disks", message })
    }
}
