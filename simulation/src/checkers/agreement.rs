//! Copies agree: each applies the same entry at an index, and has made the same results by then.

use std::collections::BTreeMap;

use keyweir_state::GroupId;

use super::{Violation, name};

#[derive(Default)]
pub struct Agreement {
    /// The hash of each entry, the digest after it, and the machine that first applied it.
    applied: BTreeMap<(GroupId, u64), (u64, u64, usize)>,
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
        let (first_entry, first_digest, first) =
            *self.applied.entry((group, index)).or_insert((entry, digest, machine));
        let how = match (first_entry == entry, first_digest == digest) {
            (true, true) => return Ok(()),
            (true, false) => "got different results from",
            (false, _) => "applied different entries as",
        };
        let message = format!("n{first} and n{machine} {how} entry {index} of {}", name(group));
        Err(Violation { checker: "copies agree", message })
    }
}
