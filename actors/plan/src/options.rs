//! What a job says of itself as a whole.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::settings::{Located, Section};
use crate::{Snapshots, SpannedErrors};

/// More groups than this make every watermark expensive, and gain nothing on a few hundred nodes.
const MAX_KEY_GROUPS: u32 = 4096;

/// A job's own settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Options {
    /// How many groups each keyed stage has.
    pub key_groups: u32,
    /// Whether that is only the default, and gives way to the number that a stored job has.
    #[serde(skip)]
    pub follows_stored_groups: bool,
    /// How many copies each group has.
    pub copies: Copies,
    /// Whether its first reject fails it.
    pub is_strict: bool,
    /// Whether an event that always panics is a reject. Otherwise it fails the job.
    pub rejects_panics: bool,
    /// Whether rejects are kept in its state. They are, unless nobody could ever read them there.
    pub keeps_rejects: bool,
    /// Whether every source and sink must be exactly once.
    pub needs_exactly_once: bool,
    /// How long each key's past is kept, if it is.
    pub history: Option<Duration>,
    /// When its groups take snapshots.
    pub snapshots: Snapshots,
    /// Its `backup`.
    pub backups: Option<Backups>,
}

/// When a job is backed up, and where.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Backups {
    /// The time from one to the next.
    pub every: Duration,
    /// The folder, as the job file wrote it.
    pub to: Located<String>,
    /// How many of the latest are kept.
    pub keep: u32,
}

impl Backups {
    /// Reads the `backup` of a job file, if it has one.
    fn read(top: &Section<'_>) -> Result<Option<Self>, SpannedErrors> {
        let Some(section) = top.table("backup", "{ every = \"1h\", to = \"backups\" }")? else { return Ok(None) };
        section.allow_only(&["every", "to", "keep"], |_| None)?;
        let every = section.require("every", "\"1h\"", Section::positive_span)?;
        if every.to_duration() < Duration::from_secs(1) {
            return Err(every
                .flaw("backups must be at least a second apart")
                .hint("write a time such as \"1h\"")
                .into());
        }
        Ok(Some(Self {
            every: every.to_duration(),
            to: section.require("to", "\"backups\", a folder", Section::text)?,
            keep: section.count("keep", 1..=100_000)?.map_or(7, |keep| keep.value),
        }))
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            key_groups: 16,
            follows_stored_groups: true,
            copies: Copies::default(),
            is_strict: false,
            rejects_panics: false,
            keeps_rejects: true,
            needs_exactly_once: false,
            history: None,
            snapshots: Snapshots::default(),
            backups: None,
        }
    }
}

impl Options {
    pub(crate) fn read(top: &Section<'_>) -> Result<Self, SpannedErrors> {
        let (usual, key_groups) = (Self::default(), top.count("key_groups", 1..=MAX_KEY_GROUPS)?);
        Ok(Self {
            history: top.duration("history")?,
            snapshots: Snapshots::read(top)?,
            backups: Backups::read(top)?,
            follows_stored_groups: key_groups.is_none(),
            key_groups: key_groups.map_or(usual.key_groups, |groups| groups.value),
            copies: Copies::read(top)?,
            is_strict: top.flag("strict")?,
            needs_exactly_once: top.choice("guarantee", &["exactly-once", "at-least-once"])? == Some("exactly-once"),
            ..usual
        })
    }

    /// Fixes the number of key groups. Unless it was stated, it is that of the `stored` job, if there is one.
    pub fn settle_groups(&mut self, stored: Option<&Self>) {
        if std::mem::take(&mut self.follows_stored_groups) {
            self.key_groups = stored.map_or(self.key_groups, |stored| stored.key_groups);
        }
    }

    /// Says what is wrong with them.
    pub fn check(&self) -> Result<(), String> {
        let (key_groups, copies, min_copies) = (self.key_groups, self.copies.wanted, self.copies.least());
        if !(1..=MAX_KEY_GROUPS).contains(&key_groups) {
            Err(format!("key_groups is {key_groups}, and must be from 1 to {MAX_KEY_GROUPS}"))
        } else if copies == 0 {
            Err("copies is 0, and must be at least 1".to_owned())
        } else if min_copies < 1 || min_copies > copies {
            Err(format!("min_copies is {min_copies}, and must be from 1 to copies, which is {copies}"))
        } else if self.history.is_some_and(|length| length.is_zero()) {
            Err("its `history` must be above 0; leave it out to keep none".to_owned())
        } else {
            self.snapshots.check()
        }
    }
}

/// How many copies a cluster keeps of each group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Copies {
    /// As far as there are nodes.
    pub wanted: u32,
    /// The job's `min_copies`, if it states one.
    pub stated_least: Option<u32>,
}

impl Default for Copies {
    fn default() -> Self {
        Self { wanted: 3, stated_least: None }
    }
}

impl Copies {
    fn read(top: &Section<'_>) -> Result<Self, SpannedErrors> {
        let wanted = top.count("copies", 1..=16)?.map_or(Self::default().wanted, |wanted| wanted.value);
        match top.count("min_copies", 1..=16)? {
            Some(least) if least.value > wanted => {
                let problem = format!("`min_copies` is above `copies`, which is {wanted}");
                Err(least.flaw(problem).hint("lower it, or raise `copies`").into())
            }
            least => Ok(Self { wanted, stated_least: least.map(|least| least.value) }),
        }
    }

    /// How few may commit. Unless a job asks for it, nothing is acknowledged from one disk.
    pub fn least(self) -> u32 {
        self.stated_least.unwrap_or(self.wanted.min(2))
    }
}

/// The tuning that decides where a group cuts its results into parcels. Consumers drop repeats by parcel, so a job keeps
/// the sizes that it began with, whatever a later release's are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sizes {
    /// A group fires no timers while its unacknowledged results have this many bytes.
    pub outbox_bytes: usize,
    /// What a stage's groups share instead, if that gives each more.
    pub stage_outbox_bytes: usize,
    /// A parcel ends once it has this many.
    pub parcel_bytes: usize,
    /// The most timers that one log entry fires.
    pub steps_per_entry: u32,
}

impl Sizes {
    /// The size of each outbox of a stage that has so many `groups`.
    pub fn outbox_bytes_among(self, groups: u32) -> usize {
        self.outbox_bytes.max(self.stage_outbox_bytes / groups.max(4) as usize)
    }
}
