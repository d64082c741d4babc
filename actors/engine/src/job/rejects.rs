use keyweir_runtime::messages::{Reply, Request};
use keyweir_state::GroupId;

use super::Job;
use crate::{Error, RejectPage};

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
        let group = GroupId { job: job.id, stage: job.dataflow.rejects(), index: 0 };
        match self.node.core().ask(group, Request::Rejects { after: after.unwrap_or(0), limit }).await? {
            Reply::Rejects(page) => Ok(RejectPage::of(&self.current(), page)),
            _ => Err(Error::unavailable("a read got another request's answer; try again")),
        }
    }
}
