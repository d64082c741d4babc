//! Finds the job or the table that a request names.

use std::time::Duration;

use axum::http::StatusCode;
use keyweir::{ErrorKind, Job, JobStatus, Table};
use tokio::time::{Instant, sleep};

use super::Service;
use super::problem::Problem;

/// A client may submit a job at one node and use it at the next, a moment before that one hears of it.
const NEWS_DELAY: Duration = Duration::from_millis(500);

impl Service {
    pub(super) async fn job(&self, id: &str) -> Result<Job, Problem> {
        Ok(self.look(|| self.node.job(id), is_missing).await?)
    }

    /// A job that can still be acted on. Trying again would never help with a cancelled one.
    pub(super) async fn live_job(&self, id: &str) -> Result<Job, Problem> {
        let is_cancelled = |job: &Job| job.status() == JobStatus::Cancelled;
        let job = self
            .look(|| self.node.job(id), |found| is_missing(found) || found.as_ref().is_ok_and(is_cancelled))
            .await?;
        if is_cancelled(&job) {
            let detail = format!("job `{}` was cancelled; submit it again to start afresh", job.name());
            return Err(Problem::new(StatusCode::CONFLICT, detail));
        }
        Ok(job)
    }

    pub(super) async fn table(&self, name: &str) -> Result<Table, Problem> {
        Ok(self.look(|| self.node.table(name), is_missing).await?)
    }

    async fn look<T>(&self, find: impl Fn() -> T, may_be_stale: impl Fn(&T) -> bool) -> T {
        let mut found = find();
        if may_be_stale(&found) && self.node.cluster().nodes.len() > 1 {
            let deadline = Instant::now() + NEWS_DELAY;
            while may_be_stale(&found) && Instant::now() < deadline {
                sleep(Duration::from_millis(10)).await;
                found = find();
            }
        }
        found
    }
}

fn is_missing<T>(found: &Result<T, keyweir::Error>) -> bool {
    found.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)
}
