//! What must hold in every run. Each file is one checker, but `expected`, which `results` compares with.

pub mod acknowledged;
pub mod agreement;
pub mod bounds;
pub mod enough_disks;
pub mod expected;
pub mod fresh_reads;
pub mod one_primary;
pub mod recovery;
pub mod results;
pub mod versions;

use keyweir_state::GroupId;

/// Something that must not have happened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// The checker that saw it.
    pub checker: &'static str,
    /// What it saw.
    pub message: String,
}

/// The checkers that watch a run as it goes.
#[derive(Default)]
pub struct Checkers {
    pub one_primary: one_primary::OnePrimary,
    pub agreement: agreement::Agreement,
    pub acknowledged: acknowledged::Acknowledged,
    pub enough_disks: enough_disks::EnoughDisks,
    pub bounds: bounds::Bounds,
    pub fresh_reads: fresh_reads::FreshReads,
    pub versions: versions::VersionRules,
}

/// What messages call a group.
pub fn group_name(group: GroupId) -> String {
    format!("group {}/{}", group.stage.0, group.index)
}
