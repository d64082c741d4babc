//! No read is stale: a count that only rises is never read as lower than a read that had already ended found it.

use std::collections::BTreeMap;

use super::Violation;

#[derive(Default)]
pub struct FreshReads {
    highest: BTreeMap<u32, u64>,
}

impl FreshReads {
    /// The least that a read of `key` that begins now may find.
    pub fn least(&self, key: u32) -> u64 {
        self.highest.get(&key).copied().unwrap_or(0)
    }

    /// A read on `machine`, which began when the least was `least`, has found `count`.
    pub fn read(&mut self, key: u32, least: u64, count: u64, machine: usize) -> Result<(), Violation> {
        self.highest.insert(key, count.max(self.least(key)));
        if count >= least {
            return Ok(());
        }
        let message = format!("n{machine} read {count} for key {key}, after another read had found {least}");
        Err(Violation { checker: "reads are fresh", message })
    }
}
