use std::sync::Arc;

use keyweir_bus::Versioned;
use keyweir_protocol::assignment::Revisioned;
use keyweir_state::StoreId;

use super::SupervisorState;
use crate::Error;
use crate::records::{KnownNode, RegistryKey, Roster, RosterNode, View, decode_record};

/// Takes the roster into the view, and from it the names of nodes that have not been heard from.
pub(super) fn take(view: &mut View, entry: &Versioned) -> Result<(), Error> {
    if view.roster.as_ref().is_none_or(|known| known.revision < entry.revision) {
        let roster: Roster = decode_record(&entry.value)?;
        for (store, RosterNode { name, speaks }) in &roster.nodes {
            view.nodes.entry(*store).or_insert_with(|| KnownNode {
                name: name.clone(),
                speaks: *speaks,
                is_draining: false,
            });
        }
        view.roster = Some(Revisioned { revision: entry.revision, value: Arc::new(roster) });
    }
    Ok(())
}

/// Any node may have started a group that has no assignment here, since the view may be behind.
fn has_a_part(view: &View, store: StoreId) -> bool {
    view.live_jobs().flat_map(|job| job.group_ids()).any(|group| {
        view.assignment(group).is_none_or(|it| it.ticket(store).is_some()) || view.targets(group).contains(&store)
    })
}

impl SupervisorState {
    /// Each node keeps itself, and an upgrade that it knows of, on the roster.
    /// The one with the lowest id also takes off the dead that have no part in a job.
    pub(super) fn review_roster(&self) {
        let followed = self.core.followed();
        let (core, view) = (self.core.clone(), self.core.view());
        let Some(Revisioned { revision, value: known }) = view.roster.clone() else { return };
        let mut nodes = known.nodes.clone();
        if view.members.alive.keys().next() == Some(&core.me()) {
            nodes.retain(|store, _| !view.members.is_dead(*store) || has_a_part(&view, *store));
            // A heartbeat may be from before its node was rolled back, so it replaces nothing.
            for (store, info) in &view.members.alive {
                nodes.entry(*store).or_insert_with(|| RosterNode { name: info.name.clone(), speaks: info.speaks });
            }
        }
        nodes.insert(core.me(), core.roster_node());
        let cluster_version = known.cluster_version.max(core.version());
        if nodes != known.nodes || cluster_version != known.cluster_version {
            let next = Roster { version: known.version + 1, cluster_version, nodes, ..Roster::clone(&known) };
            let removes = known.nodes.keys().any(|store| !next.nodes.contains_key(store));
            tokio::spawn(async move {
                // What this node hasn't heard of the registry may be the very part that a dead one has.
                if !removes || core.registry.revision().await.is_ok_and(|latest| latest <= followed) {
                    core.try_set(&RegistryKey::Roster, revision, &next).await;
                }
            });
        }
    }
}
