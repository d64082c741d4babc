//! Copies agree: each applies the same entry at an index, and has made the same results by then.

use std::collections::BTreeMap;

use keyweir_state::GroupId;

use super::{Violation, group_name};

#[derive(Default)]
pub struct Agreement {
    /// For each group and index, what the first copy to get there applied.
    applied: BTreeMap<GroupId, BTreeMap<u64, Applied>>,
}

struct Applied {
    /// The hash of the entry.
    entry: u64,
    /// The hash of the results up to it.
    digest: u64,
    machine: usize,
}

impl Agreement {
    pub fn applied(
        &mut self,
        group: GroupId,
        index: u64,
        entry: u64,
        digest: u64,
        machine: usize,
    ) -> Result<(), Violation> {
        let first = self.applied.entry(group).or_default().entry(index).or_insert(Applied { entry, digest, machine });
        let how = match (first.entry == entry, first.digest == digest) {
            (true, true) => return Ok(()),
            (true, false) => "got different results from",
            (false, _) => "applied different entries as",
        };
        let message = format!("n{} and n{machine} {how} entry {index} of {}", first.machine, group_name(group));
        Err(Violation { checker: "copies agree", message })
    }
}
