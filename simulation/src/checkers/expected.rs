//! What a job must give.

use std::collections::BTreeMap;

#[derive(Default)]
pub struct Expected {
    pub sinks: Vec<ExpectedSink>,
    /// How many records it reads.
    pub read: u64,
    pub rejects: Vec<String>,
    pub table: ExpectedTable,
}

/// What one sink must hold.
#[derive(Default)]
pub struct ExpectedSink {
    pub lines: Vec<String>,
    pub is_ordered: bool,
    pub doubts: Doubts,
}

/// The keys whose results depend on timing.
pub type Doubts = BTreeMap<String, Doubt>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// The order in which a `running` stage takes the events. Each still gives one result, and the last has the totals.
    Order,
    /// Which results there are.
    Results,
}

#[derive(Default)]
pub enum ExpectedTable {
    #[default]
    None,
    /// Each key and its row, after a space.
    Rows(Vec<String>),
    /// Each key's last result in the sink with this index.
    LastOfSink(usize),
}
