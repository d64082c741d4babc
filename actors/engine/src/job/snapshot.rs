use futures_util::future::{join_all, try_join_all};
use keyweir_runtime::PATIENCE;
use keyweir_runtime::messages::Request;

use super::Job;
use crate::{Error, JobStatus};

impl Job {
    /// Has every group fold its log into a snapshot now, and returns once those of the primaries and of the replicas
    /// that answer are durable. A group with nothing new writes nothing.
    pub async fn snapshot(&self) -> Result<(), Error> {
        let core = self.node.core();
        if let Err(error) = self.running() {
            // A job that had finished before this node started is never replayed, so a snapshot would gain nothing.
            return if self.status() == JobStatus::Completed { Ok(()) } else { Err(error) };
        }
        let snapshot = async |group| {
            core.ask(group, Request::Snapshot).await?;
            let assignment = core.view().assignment(group).cloned().unwrap_or_default();
            let replicas = assignment.in_sync.iter().filter(|member| member.store != assignment.primary);
            join_all(replicas.map(|member| core.ask_node(member.store, group, Request::Snapshot, PATIENCE))).await;
            Ok::<_, Error>(())
        };
        let groups: Vec<_> = self.current().group_ids().collect();
        try_join_all(groups.into_iter().map(snapshot)).await.map(drop)
    }
}
