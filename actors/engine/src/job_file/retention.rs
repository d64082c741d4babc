//! The keys `history` and `snapshot`.

use super::error::{Fault, Faults};
use super::section::Section;
use crate::{JobFile, Pipeline, SnapshotPolicy};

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

pub(super) fn read(top: &Section<'_>, mut pipeline: Pipeline) -> Result<Pipeline, Faults> {
    if let Some(length) = top.duration("history")? {
        pipeline = pipeline.history(length);
    }
    Ok(pipeline.snapshot(policy(top)?))
}

impl JobFile {
    /// The snapshot policy of a job file that has been checked.
    pub(crate) fn snapshot_policy(text: &str) -> SnapshotPolicy {
        super::change::parse(text).ok().and_then(|document| policy(&Section::top(&document)).ok()).unwrap_or_default()
    }
}

fn policy(top: &Section<'_>) -> Result<SnapshotPolicy, Faults> {
    let Some(section) = top.table("snapshot", "{ interval = \"1m\" }")? else { return Ok(SnapshotPolicy::new()) };
    section.allow_only(SNAPSHOT_KEYS, |_| None)?;
    let mut policy = SnapshotPolicy::new().time_zone(section.parsed("time_zone")?.unwrap_or_default());
    if let Some(entries) = section.count("entries", 1..=u32::MAX)? {
        policy = policy.entries(entries.value.into());
    }
    if let Some(bytes) = bytes(&section)? {
        policy = policy.bytes(bytes);
    }
    if let Some(interval) = section.duration("interval")? {
        policy = policy.interval(interval);
    }
    if let Some(schedule) = section.text("cron")? {
        policy = policy.cron(&schedule);
        policy.0.check().map_err(|mistake| schedule.fault(mistake))?;
    }
    Ok(if section.flag("on_rule")? { policy.on_rule() } else { policy })
}

/// A number, or text such as `"4MiB"`.
fn bytes(section: &Section<'_>) -> Result<Option<u64>, Fault> {
    let Ok(Some(text)) = section.text("bytes") else {
        return Ok(section.count("bytes", 1..=u32::MAX)?.map(|bytes| bytes.value.into()));
    };
    let (number, unit) = text.split_at(text.find(|next: char| !next.is_ascii_digit()).unwrap_or(text.len()));
    let unit = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()));
    let bytes = unit.and_then(|(_, size)| number.parse::<u64>().ok()?.checked_mul(*size)).filter(|bytes| *bytes > 0);
    let wrong = || text.fault(format_args!("`{}` is not a size above 0", text.value));
    bytes.map(Some).ok_or_else(|| wrong().hint("write one such as \"512KiB\" or \"4MB\""))
}
