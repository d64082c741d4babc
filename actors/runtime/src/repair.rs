//! Replaces a damaged store, once other nodes are known to have all that it had.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use keyweir_protocol::assignment::{Assignment, Member};
use keyweir_state::store;
use keyweir_state::version::Codec;
use keyweir_state::{JobId, StoreError, StoreId};

use crate::environment::Cluster;
use crate::messages::Packet;
use crate::network::unbundle;
use crate::node::registry::Snapshot;
use crate::settings::NodeSettings;
use crate::sync::lock;
use crate::{Error, ErrorKind};

/// The jobs of each node whose heartbeat has been heard.
type PeerJobs = BTreeMap<StoreId, Vec<JobId>>;

enum RepairVerdict {
    Replace,
    Wait(String),
    Keep(String),
}

/// Sets the damaged store aside, once each of its groups has an in-sync copy on a node that is running. It waits for such
/// a node, and leaves the store as it is if that was a group's only in-sync copy.
pub async fn set_aside(settings: &NodeSettings, folder: &Path, damage: &str, cluster: Cluster) -> Result<(), Error> {
    let (place, heard) = (&settings.place, Arc::new(Mutex::new(PeerJobs::new())));
    let (hearing, codec) = (heard.clone(), Codec::new(settings.versions));
    cluster.bus.listen(Box::new(move |bundle| {
        _ = unbundle(&codec, &bundle, |packet| {
            if let Packet::Heartbeat(store, info, _) = packet {
                lock(&hearing).insert(store, info.jobs);
            }
        });
    }));
    let mut last_reason = None;
    loop {
        tokio::time::sleep(settings.tuning.failure_timeout / 2).await;
        let snapshot = Snapshot::read(&*cluster.registry).await;
        let heard = std::mem::take(&mut *lock(&heard));
        let reason = match snapshot.and_then(|snapshot| judge(&snapshot, &settings.name, &heard)) {
            Ok(RepairVerdict::Replace) => break,
            Ok(RepairVerdict::Keep(job)) => {
                let message = format!(
                    "{place} is damaged ({damage}), and has the only in-sync copy of some groups of job `{job}`, so it is \
                     left as it is. Put a backup in place of `store.redb`, and delete `DAMAGED` if it is there; or start \
                     the node on an empty folder, and see `keyweir cluster accept-loss`"
                );
                return Err(Error::new(ErrorKind::State, message));
            }
            Ok(RepairVerdict::Wait(reason)) => reason,
            Err(error) if error.kind() == ErrorKind::Unavailable => error.to_string(),
            Err(error) => return Err(error),
        };
        if last_reason.replace(reason.clone()).as_ref() != Some(&reason) {
            tracing::warn!("{place} is damaged ({damage}), and its repair waits, since {reason}");
        }
    }
    let Some(kept) = store::set_aside(folder).map_err(|error| settings.store_error(&error))? else {
        let cause = format!("{damage}, as three stores before it were, so check the disk");
        return Err(settings.store_error(&StoreError::Damaged(cause)));
    };
    let kept = kept.display();
    tracing::warn!("{place} is damaged ({damage}), and is repaired from the other copies; the old store is `{kept}`");
    Ok(())
}

/// The damaged store may not even give its id, so it is known by its node's name.
fn judge(snapshot: &Snapshot, name: &str, heard: &PeerJobs) -> Result<RepairVerdict, Error> {
    let (jobs, roster) = (snapshot.live_jobs()?, snapshot.roster()?.unwrap_or_default());
    if jobs.is_empty() && !roster.nodes.values().any(|listed| listed.name == name) && heard.is_empty() {
        return Ok(RepairVerdict::Wait("neither the registry nor any other node knows of this one".to_owned()));
    }
    let is_mine = |copy: &Member| roster.nodes.get(&copy.store).is_some_and(|listed| listed.name == name);
    let may_be_mine = |copy: &Member| is_mine(copy) || !roster.nodes.contains_key(&copy.store);
    let mut verdict = RepairVerdict::Replace;
    for job in jobs {
        let is_running = |copy: &Member| heard.get(&copy.store).is_some_and(|jobs| jobs.contains(&job.id));
        for (_, Assignment { in_sync, .. }) in snapshot.assignments(&job)? {
            if in_sync.iter().any(is_running) || !in_sync.iter().any(may_be_mine) {
                continue;
            }
            if in_sync.iter().all(is_mine) {
                return Ok(RepairVerdict::Keep(job.name));
            }
            verdict = RepairVerdict::Wait(format!("no node with another copy of job `{}` is running", job.name));
        }
    }
    Ok(verdict)
}
