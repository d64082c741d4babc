use serde::{Deserialize, Serialize};

/// How many copies a cluster keeps of each group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Copies {
    /// As far as there are nodes.
    pub wanted: u32,
    /// The job's `min_copies`, if it states one.
    pub stated_least: Option<u32>,
}

impl Default for Copies {
    fn default() -> Self {
        Self { wanted: 3, stated_least: None }
    }
}

impl Copies {
    /// How few may commit. Unless a job asks for it, nothing is acknowledged from one disk.
    pub fn least(self) -> u32 {
        self.stated_least.unwrap_or(self.wanted.min(2))
    }
}
