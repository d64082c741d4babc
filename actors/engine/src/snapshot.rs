//! When a job's groups fold their logs into snapshots.

use std::time::Duration;

use keyweir_plan::Snapshots;
use keyweir_state::TimeZone;

/// When a job's groups take snapshots, for [`Pipeline::snapshot`](crate::Pipeline::snapshot).
///
/// Each copy of each group judges for itself, and takes one when any of these triggers holds and it has something new
/// to save. A policy changes how long a restart takes and how much is written, and never a result or what is durable.
/// Whatever it says, a node takes the snapshots that keep its memory and its log within their bounds.
///
/// ```
/// # use std::time::Duration;
/// # use keyweir::{Pipeline, SnapshotPolicy};
/// let policy = SnapshotPolicy::new().entries(1000).interval(Duration::from_secs(30)).cron("0 3 * * *");
/// let pipeline = Pipeline::new("rewards").snapshot(policy);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "a policy does nothing until it is given to `Pipeline::snapshot`"]
pub struct SnapshotPolicy(pub(crate) Snapshots);

impl SnapshotPolicy {
    /// The default: once a group's log has 512 KiB, 4,096 entries, or its share of 2 s of work to replay, if a snapshot
    /// is then cheap beside what it saves.
    pub fn new() -> Self {
        Self::default()
    }

    /// Once a group's log has this many entries, in place of the default. An entry is a batch of events, a watermark or
    /// an acknowledgement.
    pub fn entries(self, entries: u64) -> Self {
        Self(Snapshots { entries: Some(entries), ..self.0 })
    }

    /// Once a group's log has this many bytes, in place of the default.
    pub fn bytes(self, bytes: u64) -> Self {
        Self(Snapshots { bytes: Some(bytes), ..self.0 })
    }

    /// Also this long after the first entry that the last snapshot lacks.
    pub fn interval(self, interval: Duration) -> Self {
        Self(Snapshots { interval: Some(interval), ..self.0 })
    }

    /// Also at the times of a cron schedule: five fields from the minute, or six from the second. A wrong one refuses
    /// the job.
    pub fn cron(self, schedule: &str) -> Self {
        Self(Snapshots { cron: Some(schedule.to_owned()), ..self.0 })
    }

    /// The zone of the cron schedule, in place of UTC.
    pub fn time_zone(self, zone: TimeZone) -> Self {
        Self(Snapshots { zone, ..self.0 })
    }

    /// Also whenever a rule has fired, in the key group where it did.
    pub fn on_rule(self) -> Self {
        Self(Snapshots { follows_rules: true, ..self.0 })
    }
}
