//! Nothing of the next version is written or sent before the cluster is upgraded, the upgrade waits for every member, and
//! no node applies what it can't read.

use std::collections::BTreeMap;

use keyweir_state::StoreId;
use keyweir_state::version::{Version, Versions};

use super::Violation;

#[derive(Default)]
pub struct VersionRules {
    /// The latest version that any process on each store has spoken.
    newest_spoken: BTreeMap<StoreId, Version>,
    /// Whether the registry has ever named the next version as the cluster's.
    pub is_upgraded: bool,
    /// Whether an operator has been told so, after which it must hold whatever the registry loses.
    pub is_confirmed: bool,
}

fn violation(message: String) -> Result<(), Violation> {
    Err(Violation { checker: "versions", message })
}

impl VersionRules {
    pub fn started(&mut self, store: StoreId, speaks: Versions) {
        let newest = self.newest_spoken.entry(store).or_default();
        *newest = speaks.newest.max(*newest);
    }

    /// Whether some node could write the next version, and must not.
    pub fn is_mixed(&self) -> bool {
        !self.is_upgraded && self.newest_spoken.values().any(|newest| *newest == Version::NEXT)
    }

    /// A node has stored or sent `what`.
    pub fn written(&self, what: &str, version: Option<Version>) -> Result<(), Violation> {
        match version {
            Some(Version::NEXT) if !self.is_upgraded => violation(format!("{what} of the next version came too early")),
            _ => Ok(()),
        }
    }

    pub fn applied(&self, machine: usize, speaks: Versions, entry: &[u8]) -> Result<(), Violation> {
        match Version::of(entry) {
            Some(version) if version > speaks.newest => {
                violation(format!("n{machine} speaks {speaks}, and applied an entry of version {version}"))
            }
            version => self.written("an entry", version),
        }
    }

    /// The registry has a new roster. A member that was being rolled back just then may be left behind.
    pub fn listed(&mut self, version: Version, mut members: impl Iterator<Item = StoreId>) -> Result<(), Violation> {
        if version != Version::NEXT || std::mem::replace(&mut self.is_upgraded, true) {
            return Ok(());
        }
        match members.find(|store| self.newest_spoken[store] < version) {
            Some(store) => violation(format!("the cluster was upgraded, though its member {store} never could be")),
            None => Ok(()),
        }
    }
}
