use std::time::Duration;

/// Sizes and times that change how fast a job runs, and never its results. The simulator shrinks them to reach rare
/// paths with little input.
#[derive(Clone, Debug)]
pub struct Tuning {
    /// A node that is silent for this long is taken to be dead.
    pub failure_timeout: Duration,
    /// How long a message goes unanswered before its sender asks again.
    pub resend_after: Duration,
    /// The least time between two watermarks that a group sends to another with no records.
    pub watermark_interval: Duration,
    /// The credit of an edge: the bytes that a producer may have unacknowledged at one consumer, or else one batch.
    pub edge_bytes: usize,
    /// A group stops firing timers, and taking input, once its outbox holds this much.
    pub outbox_bytes: usize,
    /// Where a stage has few groups, they share this much instead, and none has more than a quarter.
    pub stage_outbox_bytes: usize,
    /// A group's parcel is closed once it holds this much.
    pub parcel_bytes: usize,
    /// The input that a source may have read, but its consumers not yet acknowledged.
    pub read_ahead_bytes: usize,
    /// The most that a sink's writer gets at once.
    pub write_bytes: usize,
    /// The log that a primary may have on its way to one replica.
    pub replica_bytes: usize,
    /// The most rows in one chunk of a seed.
    pub seed_rows: usize,
    /// A group takes a snapshot when its log has this many bytes, if that is cheap.
    pub snapshot_bytes: u64,
    /// A group takes a snapshot when its log has this many entries, if that is cheap.
    pub snapshot_entries: usize,
    /// Snapshots of more rows than this take turns, so that no commit has several.
    pub large_snapshot_rows: usize,
    /// A large snapshot that can wait rewrites about this much of its group's rows in each commit.
    pub merge_bytes: usize,
    /// A node's log is trimmed to this, whatever the snapshots cost. It bounds what a restart replays.
    pub log_bytes: u64,
    /// The most timers that one log entry fires.
    pub steps_per_entry: u32,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            // Leaves half of the three seconds in which a dead node's keys must be served again.
            failure_timeout: Duration::from_millis(1500),
            // Far above a commit's few milliseconds, so that it rarely fires without a loss.
            resend_after: Duration::from_millis(200),
            // Two stages of 16 groups have 256 edges, and each watermark on one is a log entry.
            watermark_interval: Duration::from_millis(50),
            // Several commits' worth for a group that gets most of a source's records.
            edge_bytes: 4 << 20,
            // Small enough to be saved whole in each snapshot.
            outbox_bytes: 256 << 10,
            // Keeps a stage at work while a sink syncs its last results.
            stage_outbox_bytes: 16 << 20,
            parcel_bytes: 64 << 10,
            // Keeps every core parsing through two slow commits, at a gigabyte a second.
            read_ahead_bytes: 48 << 20,
            // A write ends when its slowest shard has its records, so a short one leaves a stream's other shards idle.
            write_bytes: 8 << 20,
            replica_bytes: 4 << 20,
            seed_rows: 4096,
            snapshot_bytes: 512 << 10,
            snapshot_entries: 4096,
            large_snapshot_rows: 2048,
            // A few milliseconds.
            merge_bytes: 512 << 10,
            // About a second of replay.
            log_bytes: 192 << 20,
            // A few milliseconds of work, after which the actor reads its mailbox again.
            steps_per_entry: 16_384,
        }
    }
}

impl Tuning {
    /// A copy on a living node that makes no progress for this long is given up. It is long because a large snapshot
    /// can hold up a disk for seconds.
    pub fn stall_timeout(&self) -> Duration {
        self.failure_timeout * 6
    }
}
