//! The rejects that a job keeps in its state.

use keyweir_protocol::machine::{KeptPage, StoredReject};
use keyweir_protocol::tally::WholeReject;
use keyweir_runtime::records::JobRecord;
use keyweir_state::{Key, Timestamp};

use crate::{Error, Rejected};

/// The most rejects in a page.
const MAX_PAGE_REJECTS: usize = 10_000;

/// A reject or a late record, as its job keeps it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeptReject {
    /// Its turn among the job's rejects, from 1.
    pub number: u64,
    /// Its cause, its position and the whole record.
    pub rejected: Rejected,
    /// The stage that rejected it. For one with no state, it is the source or the stage with state before that.
    pub stage: String,
    /// Its key, if it had come as far as a stage with state.
    pub key: Option<Key>,
    /// Its event time, if that could be read.
    pub time: Option<Timestamp>,
    /// The watermark that it met, if there was one.
    pub watermark: Option<Timestamp>,
    /// The time of day at which it was kept.
    pub kept_at: Timestamp,
}

/// Some of a job's rejects, oldest first.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RejectPage {
    /// The rejects. There are fewer than were asked for if they are large.
    pub rejects: Vec<KeptReject>,
    /// What to pass as `after` for the next page, if there is one.
    pub next: Option<u64>,
    /// How many the job keeps now.
    pub kept: u64,
    /// How many it has dropped, since they were a week old or all together had 1 GiB.
    pub aged_out: u64,
}

impl RejectPage {
    pub(crate) fn check_limit(limit: usize) -> Result<u32, Error> {
        if !(1..=MAX_PAGE_REJECTS).contains(&limit) {
            return Err(Error::invalid(format!("a page's limit is {limit}, and must be from 1 to {MAX_PAGE_REJECTS}")));
        }
        Ok(limit as u32)
    }

    pub(crate) fn of(job: &JobRecord, KeptPage { kept, first, rejects }: KeptPage) -> Self {
        let end = first + rejects.len() as u64;
        let public = |(number, StoredReject { producer, kept_at, reject, .. })| {
            let WholeReject { rejected, key, time, watermark } = reject;
            let stage = rejected.stage.clone().or_else(|| Some(job.stage(producer)?.name.clone())).unwrap_or_default();
            KeptReject { number, rejected, stage, key, time, watermark, kept_at }
        };
        Self {
            rejects: (first..).zip(rejects).map(public).collect(),
            next: (end < kept.end).then(|| end - 1),
            kept: kept.end - kept.start,
            aged_out: kept.start - 1,
        }
    }
}
