//! A job keeps its rejects, whole, in its state.

use keyweir::{Inexact, Job, JobFile, KeptReject, Node, StateFolder, Timestamp};

use crate::live::{Live, START, record, source};
use crate::until;

async fn kept(job: &Job, count: u64) -> Vec<KeptReject> {
    until(async || job.rejects(None, 1).await.unwrap().kept >= count).await;
    let (mut rejects, mut after) = (Vec::new(), None);
    loop {
        let page = job.rejects(after, 2).await.unwrap();
        rejects.extend(page.rejects);
        after = page.next;
        if after.is_none() {
            return rejects;
        }
    }
}

#[tokio::test]
async fn rejects_and_late_records_are_kept_whole_across_a_crash() {
    let text = format!(
        "name = 'sums'\nkey_groups = 2\n{}[[stage]]\ntype = 'running'\nname = 'sums'\nkey = 'k'\nselect = 'sum(v)'\n\
         [[sink]]\ntype = 'table'\nname = 'latest'\nkey = 'k'\n",
        source("1s")
    );
    let (folder, at) = (tempfile::tempdir().unwrap(), |second| Some(Timestamp::from_seconds(START + second)));
    let open = async || {
        let node = Node::open(folder.path()).await.unwrap();
        let job = node.submit(JobFile::parse(&text, ".").unwrap().into_pipeline()).await.unwrap();
        (node, job)
    };
    let long = format!(r#"{{"k":"a","t":{},"v":"x","remark":"{}"}}"#, START + 61, "é".repeat(400_000));
    let (node, job) = open().await;
    job.send(&record("a", 60, 1), None).await.unwrap();
    job.send(&format!("{}{long}\n{{broken\n", record("a", 7, 2)), None).await.unwrap();
    node.crash();
    drop((node, job));
    until(async || StateFolder::open(folder.path()).is_ok()).await;

    let (node, job) = open().await;
    let rejects = kept(&job, 3).await;
    let records: Vec<_> = rejects.iter().map(|it| it.rejected.record.as_str()).collect();
    assert!(records == [record("a", 7, 2).trim(), &long, "{broken"]);
    let facts: Vec<_> = rejects.iter().map(|it| (it.number, it.stage.as_str(), it.time, it.watermark)).collect();
    assert_eq!(facts, [(1, "sums", at(7), at(59)), (2, "source 1", at(61), at(59)), (3, "source 1", None, at(60))]);
    assert_eq!(rejects[0].rejected.cause, "late");

    node.stop().await;
    let stopped = StateFolder::open(folder.path()).unwrap().rejects("sums", Some(2), 10).unwrap();
    assert_eq!((&stopped.rejects[..], stopped.kept, stopped.aged_out), (&rejects[2..], 3, 0));
}

#[tokio::test]
async fn a_record_that_is_rejected_after_a_stage_has_passed_it_on_is_kept_too() {
    let stages = "[[stage]]\ntype = 'distinct'\nname = 'once'\nkey = 'k'\n[[stage]]\ntype = 'map'\nselect = 'k, t, v + 1 AS v'\n";
    let live = Live::start(&[&source("0s"), stages].concat(), &[]).await;
    live.job.send(&(record("a", 1, 0).replace("0}", "\"x\"}") + &record("b", 2, 0)), None).await.unwrap();
    let reject = kept(&live.job, 1).await.remove(0);
    assert_eq!(reject.rejected.record, format!(r#"{{"k":"a","t":{},"v":"x"}}"#, START + 1));
    assert_eq!((reject.stage.as_str(), reject.key.unwrap().as_str()), ("once", "a"));
    assert_eq!(live.job.progress().await.lost_results, 0);
}

#[tokio::test]
async fn a_result_that_cannot_be_given_marks_the_job_as_inexact_and_the_job_goes_on() {
    let sums = "[[stage]]\ntype = 'tumbling'\nname = 'sums'\nkey = 'k'\nsize = '1m'\nselect = 'sum(v) AS v'\n";
    let live = Live::start(&[&source("0s"), sums].concat(), &[]).await;
    let huge = record("a", 1, 0).replace("0}", &format!("{}}}", "9".repeat(38)));
    live.job.send(&format!("{huge}{huge}{{broken\n"), None).await.unwrap();
    kept(&live.job, 1).await;
    assert_eq!(live.job.inexact(), []);

    live.post(&[("b", 2, 5), ("b", 60, 0)]).await;
    assert_eq!(live.results(1).await, ["b,00:00,01:00,5"]);
    until(async || live.job.inexact() == [Inexact::ResultsLost]).await;
    assert_eq!(kept(&live.job, 2).await[1].key.as_ref().unwrap().as_str(), "a");
    assert_eq!(live.job.progress().await.lost_results, 1);
}
