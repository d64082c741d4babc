//! The JSON that the API answers with, and that `keyweir job` and `keyweir cluster` read.

use keyweir::{
    ClusterStatus, GroupCopies, Job, JobVersion, Node, NodeStatus, RecentReject, Rejected, StageKind, StageMetrics,
    Summary, WaitingFor,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A job.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct JobView {
    /// Names this life of the job. One that is cancelled and submitted again has another.
    pub id: String,
    pub name: String,
    /// STARTING, RUNNING, WAITING, SUSPENDED, COMPLETED, FAILED or CANCELLED.
    pub status: String,
    #[schema(format = DateTime)]
    pub submission_time: String,
    /// Why it failed, or what it waits for and what to do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// What keeps it from working: too_few_copies, lost_groups, cannot_run_here or unchecked_registry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
    /// Why its results are not exact. Absent if they are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inexact: Vec<String>,
    /// What it is doing to get to its next version. Absent unless a change or an import is under way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changing: Option<String>,
    /// Its first version and its last hundred, the oldest first.
    #[serde(default)]
    pub versions: Vec<VersionView>,
    /// Only when one job is asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics: Option<MetricsView>,
}

impl From<&Job> for JobView {
    fn from(job: &Job) -> Self {
        let obstacle = job.obstacle();
        Self {
            id: job.id(),
            name: job.name().to_owned(),
            status: job.status().to_string(),
            submission_time: job.submitted_at().to_string(),
            error: job.error().map(|error| error.to_string()).or(obstacle.as_ref().map(ToString::to_string)),
            obstacle: obstacle.map(|obstacle| obstacle.code().to_owned()),
            inexact: job.inexact().iter().map(ToString::to_string).collect(),
            changing: job.changing().map(str::to_owned),
            versions: job.versions().into_iter().map(VersionView::from).collect(),
            metrics: None,
        }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct VersionView {
    pub version: u32,
    /// When it took effect.
    #[schema(format = DateTime)]
    pub since: String,
    /// What changed.
    pub summary: String,
}

impl From<JobVersion> for VersionView {
    fn from(it: JobVersion) -> Self {
        Self { version: it.version, since: it.since.to_string(), summary: it.summary }
    }
}

/// What a job has done, over the whole cluster. A crash doesn't change these counts.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct MetricsView {
    #[serde(flatten)]
    pub counts: Counts,
    pub stages: Vec<StageView>,
    /// The sum of its stages' snapshots. Unlike the counts, it starts again with a node.
    pub snapshots: u64,
    /// The time that its groups' primaries have worked. It starts again when one restarts or moves.
    #[serde(default)]
    pub cpu_seconds: f64,
    /// What one copy of its state takes in memory.
    #[serde(default)]
    pub memory_bytes: u64,
    /// What one copy of its state and its logs takes on disk.
    #[serde(default)]
    pub disk_bytes: u64,
    /// The first few rejects of each stage.
    pub first_rejects: Vec<RejectView>,
    /// Some of the latest rejects of each stage, the newest first.
    #[serde(default)]
    pub recent_rejects: Vec<RecentRejectView>,
    /// What the sources want the user to know.
    pub notes: Vec<String>,
    /// How many times a feed that can't be read again was not heard.
    #[serde(default)]
    pub gap_count: u64,
    /// The latest thousand of those for each source, in order.
    #[serde(default)]
    pub gaps: Vec<GapView>,
}

/// A time in which a feed was not heard. What it sent then is lost.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct GapView {
    pub source: String,
    pub from: String,
    pub to: String,
    pub cause: String,
}

impl GapView {
    fn all(stage: &StageMetrics) -> impl Iterator<Item = Self> {
        stage.summary.gaps.iter().map(|gap| Self {
            source: stage.stage.name.clone(),
            from: gap.from.to_string(),
            to: gap.to.to_string(),
            cause: gap.cause.clone(),
        })
    }
}

impl From<&[StageMetrics]> for MetricsView {
    fn from(stages: &[StageMetrics]) -> Self {
        let summaries = || stages.iter().map(|stage| &stage.summary);
        let mut recent: Vec<_> = stages.iter().flat_map(|stage| &stage.recent_rejects).collect();
        recent.sort_by_key(|recent| recent.time);
        let timed = |it: &RecentReject| RecentRejectView { time: it.time.to_string(), reject: (&it.rejected).into() };
        Self {
            recent_rejects: recent.into_iter().rev().map(timed).collect(),
            counts: Counts::of(summaries()),
            stages: stages.iter().map(StageView::from).collect(),
            snapshots: stages.iter().map(|stage| stage.snapshots).sum(),
            cpu_seconds: stages.iter().map(|stage| stage.cpu_time).sum::<std::time::Duration>().as_secs_f64(),
            memory_bytes: stages.iter().map(|stage| stage.memory_bytes).sum(),
            disk_bytes: stages.iter().map(|stage| stage.disk_bytes).sum(),
            first_rejects: summaries().flat_map(|summary| &summary.first_rejects).map(RejectView::from).collect(),
            notes: summaries().flat_map(|summary| summary.notes.clone()).collect(),
            gap_count: summaries().map(|summary| summary.gap_count).sum(),
            gaps: stages.iter().flat_map(GapView::all).collect(),
        }
    }
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Counts {
    /// Records read from sources.
    pub events_in: u64,
    /// Results written to sinks.
    pub events_out: u64,
    /// Events that a filter dropped on purpose.
    pub left_out: u64,
    /// Events that came too late for a stage.
    pub late: u64,
    /// Other records that couldn't be used.
    pub rejected: u64,
    /// Those of the rejects that stand for a result which couldn't be given.
    pub lost_results: u64,
    /// Events that a stage applied after later ones.
    pub out_of_order: u64,
}

impl Counts {
    fn of<'a>(summaries: impl IntoIterator<Item = &'a Summary>) -> Self {
        summaries.into_iter().fold(Self::default(), |sum, summary| Self {
            events_in: sum.events_in + summary.read,
            events_out: sum.events_out + summary.written,
            left_out: sum.left_out + summary.left_out,
            late: sum.late + summary.late,
            rejected: sum.rejected + summary.rejected,
            lost_results: sum.lost_results + summary.lost_results,
            out_of_order: sum.out_of_order + summary.out_of_order,
        })
    }
}

/// A source, a stage with state, or a sink.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct StageView {
    pub name: String,
    /// source, stage, table, sink or rejects.
    pub kind: String,
    /// The names of those that send to it.
    pub inputs: Vec<String>,
    #[serde(flatten)]
    pub counts: Counts,
    /// Events that a stage or a table has taken. It is for rates, and starts again when a copy restarts or moves.
    #[serde(default)]
    pub taken: u64,
    /// The lowest of its groups' watermarks.
    pub watermark: Option<String>,
    /// What holds that back. Null for a source, a table or a sink, and once the input has ended.
    pub waiting_for: Option<WaitingView>,
    pub memory_bytes: u64,
    #[serde(default)]
    pub disk_bytes: u64,
    #[serde(default)]
    pub cpu_seconds: f64,
    /// Snapshots that its groups have taken, since their primaries' nodes started.
    pub snapshots: u64,
    pub groups: u32,
    /// Groups that wait for their consumers.
    pub blocked_groups: u32,
    /// Groups that didn't answer, and are missing from the counts.
    pub silent_groups: u32,
    /// Why it isn't working.
    pub problem: Option<String>,
}

impl From<&StageMetrics> for StageView {
    fn from(metrics: &StageMetrics) -> Self {
        let kind = match metrics.stage.kind {
            StageKind::Source => "source",
            StageKind::Table => "table",
            StageKind::Sink => "sink",
            StageKind::Rejects => "rejects",
            _ => "stage",
        };
        Self {
            name: metrics.stage.name.clone(),
            kind: kind.to_owned(),
            inputs: metrics.stage.inputs.clone(),
            counts: Counts::of([&metrics.summary]),
            taken: metrics.taken,
            watermark: metrics.watermark.map(|time| time.to_string()),
            waiting_for: metrics.waiting_for.clone().map(|WaitingFor { source, split, events, .. }| WaitingView {
                source,
                split,
                events,
            }),
            memory_bytes: metrics.memory_bytes,
            disk_bytes: metrics.disk_bytes,
            cpu_seconds: metrics.cpu_time.as_secs_f64(),
            snapshots: metrics.snapshots,
            groups: metrics.stage.groups,
            blocked_groups: metrics.blocked_groups,
            silent_groups: metrics.silent_groups,
            problem: metrics.problem.clone(),
        }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct WaitingView {
    /// The source that is furthest behind.
    pub source: String,
    /// Its slowest file, partition or shard, if it has any.
    pub split: Option<String>,
    /// The events that wait in the stage for the watermark.
    pub events: u64,
}

/// A record that couldn't be used.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct RejectView {
    pub cause: String,
    pub position: String,
    pub record: String,
}

impl From<&Rejected> for RejectView {
    fn from(reject: &Rejected) -> Self {
        Self { cause: reject.cause.clone(), position: reject.position.clone(), record: reject.record.clone() }
    }
}

/// A reject, and when it happened.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct RecentRejectView {
    #[schema(format = DateTime)]
    pub time: String,
    #[serde(flatten)]
    pub reject: RejectView,
}

/// The nodes that hold one group.
#[derive(Serialize, ToSchema)]
pub struct GroupView {
    pub stage: String,
    pub index: u32,
    /// Rises with each new primary.
    pub epoch: u64,
    /// A dead node stays the primary until another takes over.
    pub primary: Option<String>,
    /// The other in-sync copies.
    pub replicas: Vec<String>,
    /// The copies that are catching up.
    pub joining: Vec<String>,
}

impl From<GroupCopies> for GroupView {
    fn from(copies: GroupCopies) -> Self {
        let GroupCopies { stage, index, epoch, primary, replicas, joining, .. } = copies;
        Self { stage, index, epoch, primary, replicas, joining }
    }
}

/// The cluster, as one node sees it.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct ClusterView {
    /// The version of the stored format and the protocol that the nodes write.
    pub version: u8,
    pub nodes: Vec<NodeView>,
    /// Groups that are short of copies.
    pub under_replicated: usize,
    /// Groups with no living primary, or too few copies to commit.
    pub unavailable: usize,
    /// Groups with no living in-sync copy.
    pub lost: usize,
    /// Groups that are not yet where they are placed.
    pub moving: usize,
    /// Whether this node hears the cluster well enough to judge the rest.
    pub ready: bool,
    /// The nodes that the registry waits for, since it may have lost writes.
    pub awaited: Vec<String>,
    /// The jobs that have an obstacle, or are inexact.
    pub troubled_jobs: Vec<JobView>,
}

impl From<&Node> for ClusterView {
    fn from(node: &Node) -> Self {
        let ClusterStatus { version, nodes, under_replicated, unavailable, lost, moving, is_ready, awaited, .. } =
            node.cluster();
        let is_troubled = |job: &JobView| job.obstacle.is_some() || !job.inexact.is_empty();
        let troubled_jobs = node.jobs().iter().map(JobView::from).filter(is_troubled).collect();
        let nodes = nodes.into_iter().map(NodeView::from).collect();
        Self { version, nodes, under_replicated, unavailable, lost, moving, ready: is_ready, awaited, troubled_jobs }
    }
}

/// A member of the cluster.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct NodeView {
    pub name: String,
    pub alive: bool,
    pub draining: bool,
    /// Groups that it is the primary of.
    pub primaries: usize,
    /// Other in-sync copies that it holds.
    pub replicas: usize,
    /// The versions that it speaks, oldest first. Empty if it has never said.
    pub versions: Vec<u32>,
}

impl From<NodeStatus> for NodeView {
    fn from(status: NodeStatus) -> Self {
        let NodeStatus { name, is_alive, is_draining, primaries, replicas, versions, .. } = status;
        let versions = versions.into_iter().flatten().map(u32::from).collect();
        Self { name, alive: is_alive, draining: is_draining, primaries, replicas, versions }
    }
}

/// What an upgrade did.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct UpgradeView {
    /// The version that the cluster had.
    pub from: u8,
    /// The one that it has now. It is the same if no node speaks a later one.
    pub to: u8,
}

/// What accepting a loss did.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct LossView {
    /// Groups that now go on from a stale copy, or from nothing.
    pub groups: usize,
}

/// What restoring the registry did.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct RestoredView {
    /// The nodes that were given up.
    pub without: Vec<String>,
}
