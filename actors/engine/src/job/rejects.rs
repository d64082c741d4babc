use keyweir_runtime::messages::{Reply, Request};
use keyweir_runtime::records::View;
use keyweir_state::GroupId;

use super::Job;
use crate::{Error, ErrorKind, RejectPage};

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
        let (limit, record) = (RejectPage::check_limit(limit)?, self.current());
        // A node that runs alone doesn't start a finished job again if there is nothing in it to read.
        let has_none = |view: &View| view.is_complete(&record) && !view.has_rejects(&record);
        let job = match self.running() {
            Err(error) if error.kind() == ErrorKind::Unavailable && has_none(&self.node.core().view()) => {
                return Ok(RejectPage { rejects: Vec::new(), next: None, kept: 0, aged_out: 0 });
            }
            running => running?,
        };
        let group = GroupId { job: job.id, stage: job.dataflow.rejects(), index: 0 };
        match self.node.core().ask(group, Request::Rejects { after: after.unwrap_or(0), limit }).await? {
            Reply::Rejects(page) => Ok(RejectPage::of(&record, page)),
            _ => Err(Error::unavailable("a read got another request's answer; try again")),
        }
    }
}
