use std::sync::Arc;
use std::time::Duration;

use keyweir_runtime::records::JobRecord;

use crate::{InProcessCluster, JobStatus, Node};

const JOB: &str = "name = 'j'\ncopies = 1\n[[source]]\ntype = 'http'\n[[sink]]\ntype = 'table'\nname = 't'\nkey = 'k'";

async fn until(holds: impl Fn() -> bool) {
    let waiting = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), waiting).await.expect("it comes to hold");
}

fn has_no_records(node: &Node) -> bool {
    let known = keyweir_runtime::lock(&node.core().gate).known();
    let view = node.core().view();
    known.iter().all(|change| !change.key.starts_with("group."))
        && view.assignments.is_empty()
        && view.placements.is_empty()
        && view.jobs["j"].value.file.is_none()
}

async fn run_and_cancel_twice(node: &Node) {
    for _ in 0..2 {
        let job = node.submit_file(JOB).await.unwrap().job;
        job.send("{\"k\": 1}", None).await.unwrap();
        until(|| job.status() == JobStatus::Running).await;
        let running = Arc::downgrade(&node.core().job(job.current().id).unwrap());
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

#[tokio::test]
async fn a_node_runs_the_stored_plan_and_never_reads_the_text_again() {
    let folder = tempfile::tempdir().unwrap();
    let node = Node::open(folder.path()).await.unwrap();
    node.submit_file(JOB).await.unwrap();
    let garble = |record: Option<&JobRecord>| {
        let garbled = record.map(|record| JobRecord { file: Some("no TOML".to_owned()), ..record.clone() });
        Ok(garbled.filter(|garbled| Some(garbled) != record))
    };
    node.core().change_job("j", garble).await.unwrap();
    node.stop().await;

    let job = Node::open(folder.path()).await.unwrap().job("j").unwrap();
    job.send("{\"k\": 1}", None).await.unwrap();
    assert_eq!(job.plan().operators.iter().map(|it| it.id.as_str()).collect::<Vec<_>>(), ["source/http/1", "sink/t"]);
}
