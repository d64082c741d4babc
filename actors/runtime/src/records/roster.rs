use std::collections::{BTreeMap, BTreeSet};

use keyweir_state::StoreId;
use keyweir_state::version::{Version, Versions};
use serde::{Deserialize, Serialize};

/// More than a NATS cluster has servers.
const MOST_SESSIONS: usize = 16;

/// The registry's record of the cluster itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    /// Tells this cluster from any other. A registry that is restored keeps it.
    pub cluster: String,
    /// The version that every node writes. It never falls.
    pub cluster_version: Version,
    /// Rises with each roll call that ends.
    pub roll_calls: u64,
    /// Rises with each other change.
    pub version: u64,
    /// The cluster's members: the living nodes, and dead ones that still hold a copy.
    pub nodes: BTreeMap<StoreId, RosterNode>,
    /// The sessions in which the registry may be trusted.
    pub sessions: Vec<String>,
    /// Set by the first node that finds writes missing, until the roll call ends.
    pub is_restoring: bool,
}

/// What a member last said of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RosterNode {
    pub name: String,
    pub speaks: Versions,
}

/// Who has not answered a roll call.
#[derive(Debug)]
pub struct Attendance {
    /// The stores that may know what the others don't.
    pub silent: BTreeSet<StoreId>,
    /// The names of those that may yet answer, since no node has taken the name.
    pub absent: BTreeSet<String>,
    expected: usize,
}

impl Roster {
    pub fn is_trusted_in(&self, session: &str) -> bool {
        !self.is_restoring && self.sessions.iter().any(|listed| listed == session)
    }

    pub fn trust(&mut self, session: String) {
        if !self.sessions.contains(&session) {
            self.sessions.insert(0, session);
            self.sessions.truncate(MOST_SESSIONS);
        }
    }

    pub fn is_later_than(&self, other: &Self) -> bool {
        (self.roll_calls, self.version) > (other.roll_calls, other.version)
    }

    /// Compares the nodes that are `present` with the roster's, and with any other `holders` of copies.
    pub fn attendance(
        &self,
        holders: impl Iterator<Item = StoreId>,
        present: &BTreeMap<StoreId, String>,
    ) -> Attendance {
        let name = |store: &StoreId| self.nodes.get(store).map_or_else(|| store.to_string(), |node| node.name.clone());
        let expected: BTreeSet<_> = self.nodes.keys().copied().chain(holders).collect();
        let silent: BTreeSet<_> = expected.iter().copied().filter(|store| !present.contains_key(store)).collect();
        let absent = silent.iter().map(name).filter(|name| !present.values().any(|taken| taken == name)).collect();
        Attendance { silent, absent, expected: expected.iter().map(name).collect::<BTreeSet<_>>().len() }
    }
}

impl Attendance {
    /// Whether somebody who is present would know, if a lost write had let anything be committed on `min_copies` nodes.
    /// The majority stands against nodes that joined during the lost writes, of which the roster knows nothing.
    pub fn has_witness(&self, min_copies: u32) -> bool {
        self.absent.len() < min_copies as usize && self.absent.len() * 2 < self.expected
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(nodes: &[(u64, &str)]) -> BTreeMap<StoreId, String> {
        nodes.iter().map(|(store, name)| (StoreId(*store), (*name).to_owned())).collect()
    }

    #[test]
    fn a_witness_takes_a_majority_and_fewer_absent_than_may_commit() {
        let listed = |(store, name)| (store, RosterNode { name, speaks: Versions::RELEASE });
        let nodes = named(&[(1, "a"), (2, "b"), (3, "c")]).into_iter().map(listed).collect();
        let roster = Roster { nodes, ..Roster::default() };
        let attendance = |present: &[(u64, &str)]| roster.attendance([StoreId(1)].into_iter(), &named(present));
        let two = attendance(&[(1, "a"), (2, "b")]);
        assert!(two.has_witness(2) && !two.has_witness(1));
        assert!(!attendance(&[(1, "a"), (4, "new"), (5, "newer")]).has_witness(3));

        let wiped = attendance(&[(1, "a"), (2, "b"), (4, "c")]);
        assert_eq!((wiped.silent, wiped.absent), ([StoreId(3)].into(), [].into()));
    }
}
