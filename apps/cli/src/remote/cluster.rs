//! `keyweir cluster`.

use anyhow::{bail, ensure};
use hyper::Method;

use super::client::{Client, Target, segment};
use crate::columns::table;
use crate::exit::Usage;
use crate::http::views::{ClusterView, JobView, LossView, NodeView, RestoredView, UpgradeView};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the nodes and their copies, and exit with 1 if a job waits or a group is lost
    Status,
    /// Move every group off a node, and wait until it can be stopped with no failover
    Drain {
        /// The node's name
        node: String,
    },
    /// Even out the groups among the nodes, in a cluster with manual rebalancing
    Rebalance,
    /// Raise the cluster's version, once every node runs the new release. After that none can be rolled back
    Upgrade,
    /// Let a job's groups that have no living in-sync copy go on, and lose what only those copies had
    AcceptLoss {
        /// The job's name or id
        job: String,
        /// Confirm that the missing nodes will never come back with their disks
        #[arg(long)]
        yes: bool,
    },
    /// Restore the registry without the nodes that it waits for. The nodes do that themselves once all are there
    RestoreRegistry {
        /// Confirm that the missing nodes will never come back with their disks
        #[arg(long)]
        yes: bool,
    },
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let client = Client::new(arguments.target)?;
    match arguments.action {
        Action::Status => {
            let answer = client.call(Method::GET, "/api/cluster").await?;
            client.print(&answer, status)?;
            verdict(&answer.parse()?)
        }
        Action::Drain { node } => {
            let answer = client.call(Method::POST, &format!("/api/cluster/nodes/{}/drain", segment(&node))).await?;
            client.print(&answer, |_: ClusterView| format!("node `{node}` is drained, and can be stopped"))
        }
        Action::Rebalance => {
            let answer = client.call(Method::POST, "/api/cluster/rebalance").await?;
            client.print(&answer, |_: ClusterView| "rebalancing; `keyweir cluster status` shows what is moving".into())
        }
        Action::Upgrade => {
            let answer = client.call(Method::POST, "/api/cluster/upgrade").await?;
            client.print(&answer, |UpgradeView { from, to }| match from == to {
                true => format!("the cluster has version {to}, and no node speaks a later one; nothing was changed"),
                false => format!("the cluster was upgraded from version {from} to {to}"),
            })
        }
        Action::AcceptLoss { job, yes: false } => Err(Usage::error(format!(
            "this makes the results of job `{job}` inexact for good; if no missing node can be started again with its \
             disk, repeat the command with --yes"
        ))),
        Action::AcceptLoss { job, yes: true } => {
            let answer = client.call(Method::POST, &format!("/api/pipelines/{}/accept-loss", segment(&job))).await?;
            client.print(&answer, |loss: LossView| match loss.groups {
                0 => format!("every group of job `{job}` has a living in-sync copy; nothing was changed"),
                groups => format!("{groups} groups of job `{job}` go on from a stale copy, or from nothing"),
            })
        }
        Action::RestoreRegistry { yes: false } => Err(Usage::error(
            "the nodes restore the registry themselves once all are running; if a missing one can't be started again \
             with its disk, repeat the command with --yes",
        )),
        Action::RestoreRegistry { yes: true } => {
            let answer = client.call(Method::POST, "/api/cluster/restore-registry").await?;
            client.print(&answer, |restored: RestoredView| match &restored.without[..] {
                [] => "the registry waits for no node; nothing was changed".to_owned(),
                names => {
                    format!("the registry was restored without {}; see `keyweir cluster status`", names.join(", "))
                }
            })
        }
    }
}

fn status(cluster: ClusterView) -> String {
    let row = |node: NodeView| {
        let state = match (node.alive, node.draining) {
            (false, _) => "dead",
            (true, true) => "draining",
            (true, false) => "alive",
        };
        let versions: Vec<_> = node.versions.iter().map(u32::to_string).collect();
        [node.name, state.to_owned(), node.primaries.to_string(), node.replicas.to_string(), versions.join(", ")]
    };
    let ClusterView { version, nodes, under_replicated, unavailable, lost, moving, ready, awaited, troubled_jobs } =
        cluster;
    let can_upgrade = nodes.iter().all(|node| node.versions.last() > Some(&version.into()));
    let hint =
        if can_upgrade && ready { "; every node speaks a later one, so see `keyweir cluster upgrade`" } else { "" };
    let mut text = table(["NODE", "STATE", "PRIMARIES", "REPLICAS", "VERSIONS"], nodes.into_iter().map(row));
    text += &format!("\n\nversion: {version}{hint}");
    text += &format!("\ngroups: {under_replicated} short of copies, {unavailable} unavailable, {moving} moving");
    if !awaited.is_empty() {
        text += &format!("\nthe registry may have lost writes, and waits for {}", awaited.join(", "));
    } else if !ready {
        text += "\nthis node has just started, or has lost its link to NATS, so this may be out of date";
    } else if lost > 0 {
        text += &format!(
            "\n{lost} groups have no living in-sync copy: start a missing node, or see `keyweir cluster accept-loss`"
        );
    }
    for JobView { name, status, error, obstacle, inexact, .. } in troubled_jobs {
        text.extend(obstacle.and(error).map(|error| format!("\njob `{name}` is {status}: {error}")));
        text.extend(inexact.iter().map(|reason| format!("\njob `{name}` is inexact: {reason}")));
    }
    text
}

fn verdict(cluster: &ClusterView) -> anyhow::Result<()> {
    ensure!(
        cluster.awaited.is_empty(),
        "the registry waits for nodes; start them, or see `keyweir cluster restore-registry`"
    );
    if let Some(job) = cluster.troubled_jobs.iter().find(|job| job.obstacle.is_some()) {
        bail!("job `{}` can't go on", job.name);
    }
    ensure!(cluster.lost == 0, "some groups have no living in-sync copy");
    Ok(())
}
