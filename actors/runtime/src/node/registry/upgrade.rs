//! The cluster's version, which is on the roster.
//!
//! A node lists the versions that it speaks there before it opens its gate, and an upgrade is a compare-and-set of the
//! same key. So either the upgrade sees a node that was rolled back, or that node sees the upgrade and doesn't start.

use std::collections::BTreeSet;
use std::time::Duration;

use keyweir_protocol::assignment::Revisioned;
use keyweir_protocol::bugs::Bug;
use keyweir_state::version::Version;

use crate::node::{Core, PATIENCE};
use crate::records::{RegistryKey, Roster, RosterNode, View, decode_record, registry_error};
use crate::{Error, ErrorKind};

const RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// What an upgrade of a cluster did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterUpgrade {
    /// The version that the cluster had.
    pub from: u8,
    /// The one that it has now. It is the same if no node speaks a later one.
    pub to: u8,
}

/// The latest version that any member speaks, unless some don't. A living node counts before it is on the roster.
fn next_version(view: &View, roster: &Roster) -> Result<Version, Error> {
    let listed = roster.nodes.iter().map(|(store, node)| (*store, node.speaks));
    let members = listed.chain(view.members.alive.iter().map(|(store, info)| (*store, info.speaks)));
    let next = members.clone().map(|(_, speaks)| speaks.newest).fold(roster.cluster_version, Version::max);
    let name = |(store, _)| view.name(store) + if view.members.is_dead(store) { " (dead)" } else { "" };
    let unable: BTreeSet<_> = members.filter(|(_, speaks)| speaks.check(next).is_err()).map(name).collect();
    if unable.is_empty() || next == roster.cluster_version || Bug::UpgradeWithoutEveryMember.is_planted() {
        return Ok(next);
    }
    let names = Vec::from_iter(unable).join(", ");
    let message = format!(
        "the cluster can't be upgraded to version {next}, which {names} can't speak; start every node with the new \
         release, and try again"
    );
    Err(Error::new(ErrorKind::Conflict, message))
}

impl Core {
    /// The version that this node writes, which is the cluster's as far as it knows.
    pub fn version(&self) -> Version {
        self.store.codec().writes()
    }

    /// How the roster should list this node.
    pub fn roster_node(&self) -> RosterNode {
        RosterNode { name: self.settings.name.clone(), speaks: self.settings.versions }
    }

    /// Follows an upgrade that a value of the registry shows, or refuses it if this node can't.
    pub(super) fn follow_upgrade(&self, key: &str, value: &[u8]) -> Result<(), Error> {
        let shown = match RegistryKey::of(key) {
            Some(RegistryKey::Roster) => Version::of(value).max(Some(decode_record::<Roster>(value)?.cluster_version)),
            Some(_) => Version::of(value),
            None => None,
        };
        shown.map_or(Ok(()), |version| self.store.codec().follow(version)).map_err(registry_error)
    }

    /// Raises the cluster's version to the latest that its members speak, unless some don't.
    pub async fn upgrade_cluster(&self) -> Result<ClusterUpgrade, Error> {
        let from = self.version();
        if !self.is_alone {
            let silence =
                || Error::unavailable("this node doesn't hear the cluster, or the registry doesn't answer; try again");
            self.within(PATIENCE, self.raise_version()).await.ok_or_else(silence)??;
            // The registry may lose the upgrade, so this node's store must have it first.
            self.committer.commit(Vec::new()).await.map_err(|error| self.store_error(&error))?;
        }
        Ok(ClusterUpgrade { from: from.0, to: self.version().0 })
    }

    async fn raise_version(&self) -> Result<(), Error> {
        loop {
            let trusted =
                |view: &View| view.roster.clone().filter(|_| view.members.is_settled && view.awaited.is_none());
            let Revisioned { revision, value: known } = self.until(trusted).await?;
            let cluster_version = next_version(&self.view(), &known)?;
            if cluster_version == known.cluster_version {
                return Ok(());
            }
            let next = Roster { version: known.version + 1, cluster_version, ..Roster::clone(&known) };
            self.try_set(&RegistryKey::Roster, revision, &next).await;
            self.sleep(RETRY_INTERVAL).await;
        }
    }
}
