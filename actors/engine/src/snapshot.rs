//! When a job's groups fold their logs into snapshots.

use std::time::Duration;

use croner::Cron;
use keyweir_state::{TimeZone, Timestamp};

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
pub struct SnapshotPolicy {
    entries: Option<u64>,
    bytes: Option<u64>,
    interval: Option<Duration>,
    /// The schedule, or what is wrong with it.
    cron: Option<Result<Cron, String>>,
    zone: TimeZone,
    pub(crate) follows_rules: bool,
}

impl SnapshotPolicy {
    /// The default: once a group's log has 512 KiB, 4,096 entries, or its share of 2 s of work to replay, if a snapshot
    /// is then cheap beside what it saves.
    pub fn new() -> Self {
        Self::default()
    }

    /// Once a group's log has this many entries, in place of the default. An entry is a batch of events, a watermark or
    /// an acknowledgement.
    pub fn entries(self, entries: u64) -> Self {
        Self { entries: Some(entries), ..self }
    }

    /// Once a group's log has this many bytes, in place of the default.
    pub fn bytes(self, bytes: u64) -> Self {
        Self { bytes: Some(bytes), ..self }
    }

    /// Also this long after the first entry that the last snapshot lacks.
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval: Some(interval), ..self }
    }

    /// Also at the times of a cron schedule: five fields from the minute, or six from the second. A wrong one refuses
    /// the job.
    pub fn cron(self, schedule: &str) -> Self {
        let wrong = |cause| format!("`{schedule}` is not a cron schedule ({cause}); write one such as \"0 3 * * *\"");
        Self { cron: Some(schedule.parse().map_err(wrong)), ..self }
    }

    /// The zone of the cron schedule, in place of UTC.
    pub fn time_zone(self, zone: TimeZone) -> Self {
        Self { zone, ..self }
    }

    /// Also whenever a rule has fired, in the key group where it did.
    pub fn on_rule(self) -> Self {
        Self { follows_rules: true, ..self }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        if self.entries == Some(0) || self.bytes == Some(0) {
            return Err("a snapshot's `entries` and `bytes` must be above 0".to_owned());
        }
        if self.interval == Some(Duration::ZERO) {
            return Err("a snapshot's `interval` must be above 0".to_owned());
        }
        match &self.cron {
            Some(Err(mistake)) => Err(mistake.clone()),
            Some(Ok(cron)) if self.until_scheduled(Timestamp::from_seconds(0)).is_none() => {
                Err(format!("the cron schedule `{cron}` never comes; check its day and month"))
            }
            _ => Ok(()),
        }
    }

    /// Whether a log of this size is due, or `None` if the default decides.
    pub(crate) fn is_full(&self, entries: usize, bytes: u64) -> Option<bool> {
        let limits = [(self.entries, entries as u64), (self.bytes, bytes)];
        limits.into_iter().filter_map(|(limit, size)| Some(size >= limit?)).max()
    }

    /// How long an entry that is applied at `clock` may go without a snapshot, if there is a limit.
    pub(crate) fn patience(&self, clock: impl FnOnce() -> Timestamp) -> Option<Duration> {
        let scheduled = self.cron.as_ref().and_then(|_| self.until_scheduled(clock()));
        self.interval.into_iter().chain(scheduled).min()
    }

    fn until_scheduled(&self, clock: Timestamp) -> Option<Duration> {
        // A schedule goes by whole seconds.
        let second =
            Timestamp::from_seconds(clock.as_seconds()).as_jiff().to_zoned_datetime(self.zone.as_jiff().clone());
        let next = self.cron.as_ref()?.as_ref().ok()?.find_next_occurrence(&second, false).ok()?;
        next.timestamp().duration_since(clock.as_jiff()).try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearer_of_the_interval_and_the_schedule_decides() {
        let clock = || "2026-03-01T01:59:58.250Z".parse().unwrap();
        let nightly = SnapshotPolicy::new().cron("0 3 * * *");
        assert_eq!(nightly.patience(clock), Some(Duration::from_millis(3_601_750)));
        let berlin = nightly.clone().time_zone("Europe/Berlin".parse().unwrap());
        assert_eq!(berlin.patience(clock), Some(Duration::from_millis(1750)));
        assert_eq!(nightly.interval(Duration::from_secs(9)).patience(clock), Some(Duration::from_secs(9)));
        assert_eq!(SnapshotPolicy::new().cron("* * * * * *").patience(clock), Some(Duration::from_millis(750)));
        assert_eq!(SnapshotPolicy::new().entries(5).patience(clock), None);
    }

    #[test]
    fn a_wrong_policy_says_what_is_wrong() {
        let mistake = |policy: SnapshotPolicy| policy.check().unwrap_err();
        assert!(mistake(SnapshotPolicy::new().cron("nightly")).contains("`nightly` is not a cron schedule"));
        assert!(mistake(SnapshotPolicy::new().cron("0 0 30 2 *")).contains("never comes"));
        assert!(mistake(SnapshotPolicy::new().entries(0)).contains("above 0"));
        assert!(mistake(SnapshotPolicy::new().interval(Duration::ZERO)).contains("above 0"));
    }
}
