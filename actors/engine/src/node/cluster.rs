//! What an operator sees of a cluster, and can do to it.

use std::ops::RangeInclusive;
use std::time::Duration;

use keyweir_protocol::assignment::Assignment;
use keyweir_protocol::assignment::Revisioned;
use keyweir_runtime::messages::{Packet, Reply, Request};
use keyweir_runtime::records::{JobRecord, RegistryKey, View};
use keyweir_runtime::{PATIENCE, ToSupervisor, lock};
use keyweir_state::{GroupId, StoreId};

use super::Node;
use crate::{ClusterUpgrade, Error, ErrorKind, Job};

/// A cluster, as one node sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterStatus {
    /// The version of the stored format and the protocol that its nodes write, which [`Node::upgrade_cluster`] raises.
    pub version: u8,
    /// The living nodes, and dead ones that still hold a copy, by name.
    pub nodes: Vec<NodeStatus>,
    /// How many groups have fewer living, in-sync copies than their job asks for, as far as there are nodes.
    pub under_replicated: usize,
    /// How many groups have no living primary, or too few copies to commit.
    pub unavailable: usize,
    /// How many of those have no living in-sync copy. They wait for one, or for [`Node::accept_loss`].
    pub lost: usize,
    /// How many groups are not yet where they are placed.
    pub moving: usize,
    /// Whether this node has heard the cluster for long enough to judge who is alive.
    pub is_ready: bool,
    /// The nodes that the registry waits for, since NATS has started again and may have lost writes. Until they are
    /// there, or [`Node::restore_registry`] gives them up, nothing fails over and no job changes.
    pub awaited: Vec<String>,
}

/// One node of a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeStatus {
    /// Its name, or its store's id if it has not been heard from.
    pub name: String,
    /// The versions that it speaks, if it has ever said.
    pub versions: Option<RangeInclusive<u8>>,
    /// Whether it has been heard from lately.
    pub is_alive: bool,
    /// Whether its groups are being moved away.
    pub is_draining: bool,
    /// How many groups it is the primary of.
    pub primaries: usize,
    /// How many other in-sync copies it holds.
    pub replicas: usize,
}

fn groups(view: &View) -> impl Iterator<Item = (&JobRecord, GroupId, Option<&Assignment>)> {
    view.live_jobs().flat_map(move |job| job.group_ids().map(move |group| (&**job, group, view.assignment(group))))
}

/// Whether nothing more can be moved off `store`.
fn is_drained(view: &View, store: StoreId) -> bool {
    groups(view).all(|(job, group, assignment)| {
        let can_move = view.members.alive.values().any(|info| !info.is_draining && info.jobs.contains(&job.id));
        let Some(assignment) = assignment.filter(|it| it.is_in_sync(store) && can_move) else { return true };
        // `min_copies` may keep it in the in-sync set, but the others have all that it has.
        assignment.primary != store && view.targets(group).iter().all(|it| *it != store && assignment.is_in_sync(*it))
    })
}

impl Node {
    /// The node's name.
    pub fn name(&self) -> &str {
        &self.core().settings.name
    }

    /// The cluster, as this node sees it.
    pub fn cluster(&self) -> ClusterStatus {
        let (core, view) = (self.core(), self.core().view());
        let mut nodes = std::collections::BTreeMap::new();
        let mut node = |store: StoreId, primaries, replicas| {
            let info = view.members.alive.get(&store);
            let node = nodes.entry(store).or_insert_with(|| NodeStatus {
                name: view.name(store),
                versions: view.nodes.get(&store).map(|node| node.speaks.oldest.0..=node.speaks.newest.0),
                is_alive: info.is_some(),
                is_draining: info.is_some_and(|info| info.is_draining),
                primaries: 0,
                replicas: 0,
            });
            (node.primaries, node.replicas) = (node.primaries + primaries, node.replicas + replicas);
        };
        // A dead node stays in the list until one of its name is back.
        let is_replaced = |name: &String| view.members.alive.values().any(|info| info.name == *name);
        let dead = view.nodes.iter().filter(|(_, node)| !is_replaced(&node.name)).map(|(store, _)| store);
        view.members.alive.keys().chain(dead).for_each(|store| node(*store, 0, 0));
        let (mut unavailable, mut lost, mut moving) = (0, 0, 0);
        // A node that runs alone doesn't start a finished job again, unless there is something in it to read.
        let is_shelved = |job: &JobRecord| core.is_alone && core.job(job.id).is_none() && view.is_complete(job);
        for (job, group, assignment) in groups(&view).filter(|(job, ..)| !is_shelved(job)) {
            for (assignment, member) in
                assignment.iter().flat_map(|it| it.in_sync.iter().map(move |member| (it, member)))
            {
                let is_primary = member.store == assignment.primary;
                node(member.store, usize::from(is_primary), usize::from(!is_primary));
            }
            let (living, targets) = (core.living_copies(&view, job.id, assignment), view.targets(group));
            let is_led = assignment.is_some_and(|it| core.is_running(&view, it.primary, job.id));
            unavailable += usize::from(!is_led || living < core.min_copies(job) as usize);
            lost += usize::from(assignment.is_some() && living == 0);
            let is_placed = |it: &Assignment| {
                targets.first() == Some(&it.primary) && targets.iter().all(|store| it.is_in_sync(*store))
            };
            moving += usize::from(!assignment.is_some_and(is_placed));
        }
        let mut nodes: Vec<_> = nodes.into_values().collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        let (under_replicated, is_ready) =
            (core.under_replicated(&view), view.members.is_settled && view.halted.is_none());
        ClusterStatus {
            version: core.version().0,
            nodes,
            under_replicated,
            unavailable,
            lost,
            moving,
            is_ready,
            awaited: view.awaited.clone().unwrap_or_default(),
        }
    }

    /// Moves every group off the node with this name, which may be this one, and returns when it can be stopped with no
    /// failover. It takes no more groups until it is restarted. With no other node to take them, they stay.
    pub async fn drain(&self, name: &str) -> Result<(), Error> {
        let core = self.core();
        let found = core.view().members.alive.iter().find(|(_, info)| info.name == name).map(|(store, _)| *store);
        let store = found.or_else(|| (name == self.name()).then(|| core.me()));
        let store =
            store.ok_or_else(|| Error::new(ErrorKind::NotFound, format!("no living node is named {name:?}")))?;
        let is_done = |view: &View| match view.members.alive.get(&store) {
            Some(info) => (info.is_draining && is_drained(view, store)).then_some(()),
            None => view.members.is_dead(store).then_some(()),
        };
        loop {
            core.send(store, Packet::Drain);
            if let Some(done) = core.within(Duration::from_secs(1), core.until(is_done)).await {
                return done;
            }
        }
    }

    /// Starts to even out the groups among the nodes, for a cluster with manual rebalancing.
    pub fn rebalance(&self) {
        self.core().tell(ToSupervisor::Rebalance);
    }

    /// Raises the cluster's [version](ClusterStatus::version) to the latest that its nodes speak, after which none can go
    /// back to an older release. Until every member speaks that, it is refused with their names. A node that runs alone
    /// writes its latest version from the start.
    pub async fn upgrade_cluster(&self) -> Result<ClusterUpgrade, Error> {
        self.core().upgrade_cluster().await
    }

    /// Has the registry restored without the nodes that it [waits for](ClusterStatus::awaited), which must never come
    /// back with their disks, and returns their names. A group that they could have committed to by themselves is then
    /// lost, until [`Node::accept_loss`].
    pub async fn restore_registry(&self) -> Result<Vec<String>, Error> {
        let core = self.core();
        let awaited = core.view().awaited.clone().unwrap_or_default();
        if !awaited.is_empty() {
            lock(&core.roll_call).is_forced = true;
        }
        let trusted = core.within(PATIENCE, core.until(|view| view.awaited.is_none().then_some(()))).await;
        lock(&core.roll_call).is_forced = false;
        trusted.ok_or_else(|| Error::unavailable("the registry is still being checked; try again"))?.map(|()| awaited)
    }

    /// Lets each group of `job` that has no living in-sync copy go on from the best stale copy, or from nothing, and
    /// returns how many there were. What only the lost copies had is lost for good, even if their node comes back,
    /// so the job is [inexact](Job::inexact) from then on.
    pub async fn accept_loss(&self, job: &Job) -> Result<usize, Error> {
        let (core, id) = (self.core(), job.current().id);
        let members = core.view().members.running(id);
        if !members.is_settled || members.alive.is_empty() {
            return Err(Error::unavailable("this node can't yet tell who is alive; try again"));
        }
        let accept = async |group: GroupId| {
            let known = core.view().assignments.get(&group).cloned();
            let Some(Revisioned { revision, value: known }) =
                known.filter(|it| it.value.in_sync.iter().all(|copy| members.is_dead(copy.store)))
            else {
                return Ok(0);
            };
            let length = async |store: StoreId| match core
                .ask_node(store, group, Request::LogLength, Duration::from_secs(1))
                .await
            {
                Ok(Reply::LogLength(length)) => (length, store),
                _ => (0, store),
            };
            let lengths = futures_util::future::join_all(members.alive.keys().map(|store| length(*store))).await;
            let (_, best) = lengths.into_iter().max().expect("a node is alive");
            match core.try_set(&RegistryKey::Group(group), revision, &known.accepting_loss(best)).await.is_written {
                true => Ok(1),
                false => {
                    Err(Error::unavailable("the registry didn't take the change; look at the cluster, and try again"))
                }
            }
        };
        let groups: Vec<_> = job.current().group_ids().collect();
        futures_util::future::join_all(groups.into_iter().map(accept)).await.into_iter().sum()
    }
}
