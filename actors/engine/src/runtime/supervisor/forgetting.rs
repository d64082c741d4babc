//! Drops what the registry said of jobs that are gone.

use std::collections::BTreeSet;

use keyweir_state::JobId;

use super::State;
use crate::runtime::lock;
use crate::runtime::membership::remove_own_key;
use crate::runtime::records::Subject;

impl State {
    /// Drops the placements and assignments of every job but the live ones. The view must have been up to date with the
    /// registry, since a job's record can come after them: it is reported in the place of its last change.
    pub(super) fn forget_all_but_live(&self) {
        let live: BTreeSet<_> = self.core.view().live_jobs().map(|job| job.id).collect();
        self.forget_records(|job| !live.contains(&job));
    }

    /// The same, at any time. In a cluster, a job is then known to be gone only if its record was cancelled, or is one
    /// of `earlier_lives` and has been replaced.
    pub(super) fn forget_gone(&self, mut earlier_lives: BTreeSet<JobId>) {
        if self.core.is_alone {
            return self.forget_all_but_live();
        }
        let view = self.core.view();
        earlier_lives.extend(view.jobs.values().map(|(_, job)| job.id));
        view.live_jobs().for_each(|job| _ = earlier_lives.remove(&job.id));
        drop(view);
        self.forget_records(|job| earlier_lives.contains(&job));
    }

    fn forget_records(&self, is_gone: impl Fn(JobId) -> bool) {
        let mut view = self.core.view();
        view.refusals.retain(|job, _| !is_gone(*job));
        let mut subjects: Vec<_> =
            view.placements.extract_if(.., |job, _| is_gone(*job)).map(|(job, _)| Subject::Placement(job)).collect();
        subjects
            .extend(view.assignments.extract_if(.., |it, _| is_gone(it.job)).map(|(group, _)| Subject::Group(group)));
        drop(view);
        let keys: Vec<_> = subjects.iter().map(Subject::key).collect();
        lock(&self.core.gate).forget(&keys);
        // A cluster's registry is on its NATS server. That of a node that runs alone is in its memory and its store.
        if self.core.is_alone {
            keys.iter().for_each(|key| self.core.registry.discard(key));
            self.core.write(keys.iter().map(|key| remove_own_key(key)).collect());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use crate::{InProcessCluster, JobStatus, Node};

    const JOB: &str =
        "name = 'j'\ncopies = 1\n[[source]]\ntype = 'http'\n[[sink]]\ntype = 'table'\nname = 't'\nkey = 'k'";

    async fn until(holds: impl Fn() -> bool) {
        let waiting = async {
            while !holds() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), waiting).await.expect("it comes to hold");
    }

    fn has_no_records(node: &Node) -> bool {
        let known = crate::runtime::lock(&node.core().gate).known();
        let view = node.core().view();
        known.iter().all(|change| !change.key.starts_with("group."))
            && view.assignments.is_empty()
            && view.placements.is_empty()
            && view.jobs["j"].1.file.is_none()
    }

    async fn run_and_cancel_twice(node: &Node) {
        for _ in 0..2 {
            let job = node.submit_file(JOB).await.unwrap().job;
            job.send("{\"k\": 1}", None).await.unwrap();
            until(|| job.status() == JobStatus::Running).await;
            let running = Arc::downgrade(&node.core().job(job.record().id).unwrap());
            job.cancel().await.unwrap();
            until(|| running.strong_count() == 0 && has_no_records(node)).await;
        }
    }

    #[tokio::test]
    async fn a_node_that_runs_alone_keeps_only_the_name_of_a_cancelled_job() {
        let node = Node::builder().in_memory().threads(1).open().await.unwrap();
        run_and_cancel_twice(&node).await;
        let core = node.core();
        until(|| core.store.values("registry/").unwrap().len() == 1 && core.store.groups().is_empty()).await;
        assert_eq!(core.registry.changes(0).await.unwrap().len(), 1);
    }

    #[tokio::test]
    async fn a_node_that_joins_a_cluster_keeps_no_records_of_its_cancelled_jobs() {
        let cluster = InProcessCluster::default();
        let open = async |name| Node::builder().name(name).in_memory().threads(1).in_process(&cluster).open().await;
        let first = open("n1").await.unwrap();
        run_and_cancel_twice(&first).await;
        let second = open("n2").await.unwrap();
        until(|| second.job("j").is_ok() && has_no_records(&second)).await;
    }
}
