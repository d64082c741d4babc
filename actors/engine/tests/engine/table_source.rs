//! One job reads another's table.

use keyweir::{ErrorKind, Job, Node, Pipeline, format, memory};
use serde::{Deserialize, Serialize};

use crate::until;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Score {
    player: u32,
    points: u32,
    #[serde(default)]
    remark: String,
}

async fn writer(node: &Node, groups: u32) -> Job {
    let pipeline = Pipeline::new("writer").key_groups(groups);
    pipeline.inbox(format::json::<Score>()).arrival_time().key_with(|score| score.player).table("scores");
    node.submit(pipeline).await.unwrap()
}

fn reader(seen: &memory::MemorySink<(u32, u32)>) -> Pipeline {
    let pipeline = Pipeline::new("reader");
    let scores = pipeline.read_table("scores", format::json::<Score>()).arrival_time();
    scores.map(|score| (score.player, score.points)).write(seen.clone());
    pipeline
}

/// Sends scores, and waits until the table has the last.
async fn send(job: &Job, scores: &[(u32, u32)], remark: &str) {
    let line = |(player, points): &_| format!("{{\"player\":{player},\"points\":{points},\"remark\":\"{remark}\"}}\n");
    job.send(&scores.iter().map(line).collect::<String>(), None).await.unwrap();
    let (table, (player, points)) = (job.table("scores").unwrap(), scores[scores.len() - 1]);
    until(async || table.get::<Score>(player).await.unwrap().is_some_and(|score| score.points == points)).await;
}

async fn has_seen(seen: &memory::MemorySink<(u32, u32)>, expected: &[(u32, u32)]) {
    until(async || seen.results().len() >= expected.len()).await;
    assert_eq!(seen.results(), expected);
}

#[tokio::test]
async fn it_gets_the_rows_then_every_change_and_after_a_restart_only_what_it_missed() {
    let (folder, seen) = (tempfile::tempdir().unwrap(), memory::sink());
    let node = Node::open(folder.path()).await.unwrap();
    let job = writer(&node, 1).await;
    send(&job, &[(1, 1), (2, 1), (3, 1), (1, 2)], "").await;
    node.submit(reader(&seen)).await.unwrap();
    let mut expected = vec![(2, 1), (3, 1), (1, 2)];
    has_seen(&seen, &expected).await;
    let changes = [(1, 3), (1, 4), (4, 1), (1, 5)];
    send(&job, &changes, "").await;
    expected.extend(changes);
    has_seen(&seen, &expected).await;
    node.stop().await;

    let node = Node::open(folder.path()).await.unwrap();
    send(&writer(&node, 1).await, &[(3, 2), (5, 1), (3, 3)], "").await;
    node.submit(reader(&seen)).await.unwrap();
    expected.extend([(5, 1), (3, 3)]);
    has_seen(&seen, &expected).await;
}

#[tokio::test]
async fn a_group_that_takes_several_passes_comes_whole_and_in_order() {
    let (node, seen) = (Node::temporary().await.unwrap(), memory::sink());
    let job = writer(&node, 1).await;
    let scores: Vec<_> = (0..1200).map(|player| (player * 7 % 1200, 1)).collect();
    for some in scores.chunks(400) {
        send(&job, some, &"x".repeat(4000)).await;
    }
    node.submit(reader(&seen)).await.unwrap();
    has_seen(&seen, &scores).await;
}

#[tokio::test]
async fn a_missing_table_refuses_a_new_job_and_an_old_one_waits_for_the_next_of_its_name() {
    let (node, seen) = (Node::temporary().await.unwrap(), memory::sink());
    let error = node.submit(reader(&seen)).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("no table \"scores\""), "{error}");

    let first = writer(&node, 4).await;
    let reading = node.submit(reader(&seen)).await.unwrap();
    send(&first, &[(1, 1)], "").await;
    has_seen(&seen, &[(1, 1)]).await;
    first.cancel().await.unwrap();
    until(async || reading.metrics().await.unwrap()[0].problem.as_ref().is_some_and(|it| it.contains("no table")))
        .await;
    send(&writer(&node, 2).await, &[(1, 7)], "").await;
    has_seen(&seen, &[(1, 1), (1, 7)]).await;
}

#[tokio::test]
async fn a_job_file_reads_a_table_with_its_keys() {
    let node = Node::temporary().await.unwrap();
    let job = writer(&node, 4).await;
    send(&job, &[(1, 10), (2, 30)], "").await;
    let text = r#"name = "high"
        key_groups = 2
        source = [{ type = "table", table = "writer.scores" }]
        stage = [{ type = "filter", where = "points > 20" }, { type = "map", select = "_key AS id, points" }]
        sink = [{ type = "table", name = "high", key = "id" }]"#;
    let high = node.submit_file(text).await.unwrap().job.table("high").unwrap();
    send(&job, &[(3, 40)], "").await;
    let rows =
        async || high.page_json(None, 10).await.unwrap().rows.into_iter().map(|(_, row)| row).collect::<Vec<_>>();
    until(async || rows().await.len() == 2).await;
    assert_eq!(rows().await, [r#"{"id":"2","points":30}"#, r#"{"id":"3","points":40}"#]);
}
