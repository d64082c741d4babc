//! When a job's groups fold their logs into snapshots.

use std::time::Duration;

use croner::Cron;
use keyweir_state::{TimeZone, Timestamp};
use serde::{Deserialize, Serialize};

use crate::settings::Section;
use crate::{SpannedError, SpannedErrors};

const SNAPSHOT_KEYS: &[&str] = &["entries", "bytes", "interval", "cron", "time_zone", "on_rule"];
const UNITS: [(&str, u64); 7] = [
    ("B", 1),
    ("kB", 1000),
    ("MB", 1_000_000),
    ("GB", 1_000_000_000),
    ("KiB", 1 << 10),
    ("MiB", 1 << 20),
    ("GiB", 1 << 30),
];

/// The triggers of a snapshot. Any one is enough.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshots {
    /// The log has this many entries.
    pub entries: Option<u64>,
    /// The log has this many bytes.
    pub bytes: Option<u64>,
    /// This long has passed since the first entry that the last snapshot lacks.
    pub interval: Option<Duration>,
    /// A time of this cron schedule has come.
    pub cron: Option<String>,
    /// The zone of the schedule.
    pub zone: TimeZone,
    /// A rule has fired in the group.
    pub follows_rules: bool,
}

impl Snapshots {
    pub(crate) fn read(top: &Section<'_>) -> Result<Self, SpannedErrors> {
        let Some(section) = top.table("snapshot", "{ interval = \"1m\" }")? else { return Ok(Self::default()) };
        section.allow_only(SNAPSHOT_KEYS, |_| None)?;
        let schedule = section.text("cron")?;
        let snapshots = Self {
            entries: section.count("entries", 1..=u32::MAX)?.map(|entries| entries.value.into()),
            bytes: bytes(&section)?,
            interval: section.duration("interval")?,
            cron: schedule.as_deref().cloned(),
            zone: section.parsed("time_zone")?.unwrap_or_default(),
            follows_rules: section.flag("on_rule")?,
        };
        schedule.map_or(Ok(()), |schedule| snapshots.check().map_err(|mistake| schedule.flaw(mistake)))?;
        Ok(snapshots)
    }

    /// Says what is wrong with them.
    pub fn check(&self) -> Result<(), String> {
        if self.entries == Some(0) || self.bytes == Some(0) {
            return Err("a snapshot's `entries` and `bytes` must be above 0".to_owned());
        }
        if self.interval == Some(Duration::ZERO) {
            return Err("a snapshot's `interval` must be above 0".to_owned());
        }
        let Some(schedule) = &self.cron else { return Ok(()) };
        if let Err(cause) = schedule.parse::<Cron>() {
            return Err(format!("`{schedule}` is not a cron schedule ({cause}); write one such as \"0 3 * * *\""));
        }
        let first = self.until_scheduled(Timestamp::from_seconds(0));
        first.map(drop).ok_or_else(|| format!("the cron schedule `{schedule}` never comes; check its day and month"))
    }

    /// Whether a log of this size is due, or `None` if the default decides.
    pub fn is_full(&self, entries: usize, bytes: u64) -> Option<bool> {
        let limits = [(self.entries, entries as u64), (self.bytes, bytes)];
        limits.into_iter().filter_map(|(limit, size)| Some(size >= limit?)).max()
    }

    /// How long an entry that is applied at `clock` may go without a snapshot, if there is a limit.
    pub fn patience(&self, clock: impl FnOnce() -> Timestamp) -> Option<Duration> {
        let scheduled = self.cron.as_ref().and_then(|_| self.until_scheduled(clock()));
        self.interval.into_iter().chain(scheduled).min()
    }

    fn until_scheduled(&self, clock: Timestamp) -> Option<Duration> {
        // A schedule goes by whole seconds.
        let second =
            Timestamp::from_seconds(clock.as_seconds()).as_jiff().to_zoned_datetime(self.zone.as_jiff().clone());
        let next = self.cron.as_ref()?.parse::<Cron>().ok()?.find_next_occurrence(&second, false).ok()?;
        next.timestamp().duration_since(clock.as_jiff()).try_into().ok()
    }
}

/// A number, or text such as `"4MiB"`.
fn bytes(section: &Section<'_>) -> Result<Option<u64>, SpannedError> {
    let Ok(Some(text)) = section.text("bytes") else {
        return Ok(section.count("bytes", 1..=u32::MAX)?.map(|bytes| bytes.value.into()));
    };
    let (number, unit) = text.split_at(text.find(|next: char| !next.is_ascii_digit()).unwrap_or(text.len()));
    let unit = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()));
    let bytes = unit.and_then(|(_, size)| number.parse::<u64>().ok()?.checked_mul(*size)).filter(|bytes| *bytes > 0);
    let wrong = || text.flaw(format_args!("`{}` is not a size above 0", text.value));
    bytes.map(Some).ok_or_else(|| wrong().hint("write one such as \"512KiB\" or \"4MB\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cron(schedule: &str) -> Snapshots {
        Snapshots { cron: Some(schedule.to_owned()), ..Snapshots::default() }
    }

    #[test]
    fn the_nearer_of_the_interval_and_the_schedule_decides() {
        let clock = || "2026-03-01T01:59:58.250Z".parse().unwrap();
        let nightly = cron("0 3 * * *");
        assert_eq!(nightly.patience(clock), Some(Duration::from_millis(3_601_750)));
        let berlin = Snapshots { zone: "Europe/Berlin".parse().unwrap(), ..nightly.clone() };
        assert_eq!(berlin.patience(clock), Some(Duration::from_millis(1750)));
        let interval = Some(Duration::from_secs(9));
        assert_eq!(Snapshots { interval, ..nightly }.patience(clock), interval);
        assert_eq!(cron("* * * * * *").patience(clock), Some(Duration::from_millis(750)));
        assert_eq!(Snapshots { entries: Some(5), ..Snapshots::default() }.patience(clock), None);
    }

    #[test]
    fn wrong_triggers_say_what_is_wrong() {
        let mistake = |snapshots: Snapshots| snapshots.check().unwrap_err();
        assert!(mistake(cron("nightly")).contains("`nightly` is not a cron schedule"));
        assert!(mistake(cron("0 0 30 2 *")).contains("never comes"));
        assert!(mistake(Snapshots { entries: Some(0), ..Snapshots::default() }).contains("above 0"));
        assert!(mistake(Snapshots { interval: Some(Duration::ZERO), ..Snapshots::default() }).contains("above 0"));
    }
}
