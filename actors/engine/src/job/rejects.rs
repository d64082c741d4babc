//! The rejects that a job keeps in its state.

use keyweir_protocol::machine::{KeptPage, StoredReject};
use keyweir_protocol::tally::WholeReject;
use keyweir_state::{GroupId, Key, Timestamp};

use super::Job;
use crate::runtime::group::{Reply, Request};
use crate::runtime::records::JobRecord;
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
            let stage = rejected.stage.clone().unwrap_or_else(|| job.stage_name(producer).to_owned());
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

impl Job {
    /// Up to `limit` of its rejects and late records, at most 10,000, whose numbers are above `after`. It keeps them for
    /// a week, or until they have 1 GiB, with as many copies as the rest of its state.
    ///
    /// ```
    /// # use keyweir::{Node, Pipeline, Reject, memory};
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let pipeline = Pipeline::new("numbers");
    /// let texts = pipeline.read(memory::source(["1", "x"].map(String::from))).arrival_time();
    /// texts.try_map(|text| text.parse::<u8>().map_err(Reject::new)).write(memory::sink());
    /// let job = Node::temporary().await?.submit(pipeline).await?;
    /// job.finished().await?;
    ///
    /// let page = job.rejects(None, 100).await?;
    /// assert_eq!(page.rejects[0].rejected.cause, "invalid digit found in string");
    /// # Ok(()) }
    /// ```
    pub async fn rejects(&self, after: Option<u64>, limit: usize) -> Result<RejectPage, Error> {
        let (job, limit) = (self.running()?, RejectPage::check_limit(limit)?);
        let group = GroupId { job: job.id, stage: job.plan.rejects(), index: 0 };
        match self.node.core().ask(group, Request::Rejects { after: after.unwrap_or(0), limit }).await? {
            Reply::Rejects(page) => Ok(RejectPage::of(&self.record, page)),
            _ => Err(Error::unavailable("a read got another request's answer; try again")),
        }
    }
}
