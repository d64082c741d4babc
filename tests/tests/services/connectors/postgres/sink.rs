//! What only the sink does.

use std::time::Duration;

use keyweir::postgres::{self, PostgresSink};
use keyweir::{ConnectorError, ConnectorErrorKind, Node, Opened, Output, Pipeline, Sink, Summary, Takeover, memory};
use keyweir_tests::wait_for;
use serde_json::{Value, json};

use super::case;
use crate::connectors::suite::{Event, Job, SinkCase, run_updating_query};

async fn write_all(results: Value, sink: PostgresSink) -> Result<Summary, keyweir::Error> {
    let results: Vec<_> = results.as_array().unwrap().iter().map(Value::to_string).collect();
    let pipeline = Pipeline::new("rows");
    pipeline.read(memory::source(results)).arrival_time().map(|text| text.parse::<Value>().unwrap()).write(sink);
    Node::temporary().await?.submit(pipeline).await?.finished().await
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/with-services"]
async fn names_and_values_are_never_sql() {
    let case = case();
    let table = r#""My shop"."t""; DROP TABLE events; --""#;
    case.server.sql(&format!(
        r#"CREATE SCHEMA "My shop"; CREATE TABLE {table} (id int GENERATED ALWAYS AS IDENTITY, "a"") --" text,
           place numeric DEFAULT 7, at timestamptz, tags text[], more jsonb, short varchar(2))"#
    ));
    let sink = postgres::sink(case.database(), r#"My shop.t"; DROP TABLE events; --"#);
    let results = json!([
        {"a\") --": "'); DROP TABLE events; -- \\ é", "place": "0.12345678901234567890123", "at": "2025-03-04T09:00:00Z"},
        {"tags": ["x", "y,z"], "more": {"b": [1]}},
        {"a\") --": "\0"},
        {"place": null},
    ]);
    assert_eq!(write_all(results, sink.clone()).await.unwrap().rejected, 1);
    let expected = "1|'); DROP TABLE events; -- \\ é|0.12345678901234567890123|2025-03-04 09:00:00+00|||\n\
                    2||7||{x,\"y,z\"}|{\"b\": [1]}|\n3||||||";
    assert_eq!(case.server.sql(&format!("SELECT * FROM {table} ORDER BY id")), expected);
    assert_eq!(case.server.sql(r#"SELECT count(*) FROM events, "My shop".keyweir_marks"#), "0");

    let error = write_all(json!([{"short": "abc"}]), sink).await.unwrap_err();
    assert!(error.to_string().contains("too long"), "{error}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/with-services"]
async fn an_upsert_leaves_the_last_result_of_each_key() {
    let case = case();
    case.server.sql("CREATE TABLE totals (shop text, day int, total int, note text, PRIMARY KEY (shop, day))");
    case.server.sql("INSERT INTO totals VALUES ('a', 1, 0, 'kept'), ('c', 1, 9, 'kept')");
    let results = json!([
        {"shop": "a", "day": 1, "total": 1},
        {"shop": "b", "day": 1, "total": 5},
        {"shop": "a", "day": "1", "total": 2},
        {"shop": "a", "total": 3},
        {"shop": "b", "day": 1, "note": "new"},
        {"shop": "c", "day": 1},
    ]);
    let sink = postgres::sink(case.database(), "totals").upsert(["shop", "day"]).marks_table("own marks");
    assert_eq!(write_all(results, sink).await.unwrap().rejected, 1);
    assert_eq!(case.server.sql("SELECT * FROM totals ORDER BY shop"), "a|1|2|kept\nb|1|5|new\nc|1|9|kept");
    assert_eq!(case.server.sql("SELECT count(*) FROM \"own marks\""), "1");
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/with-services"]
async fn a_result_that_the_table_refuses_stops_the_job_unless_it_may_be_skipped() {
    let case = case();
    case.server.sql("CREATE TABLE counts (arrival serial, n int CHECK (n > 0) UNIQUE DEFERRABLE INITIALLY DEFERRED)");
    let results = json!([{"n": 5}, {"n": "five"}, {"n": 2}, {"n": -1}, {"n": 5}, {"n": 9}, {"n": 1}]);
    let sink = postgres::sink(case.database(), "counts");
    let error = write_all(results.clone(), sink.clone()).await.unwrap_err().to_string();
    assert!(error.contains("five") && error.contains("skip_refused"), "{error}");
    case.server.sql("TRUNCATE counts");
    write_all(results, sink.skip_refused()).await.unwrap();
    assert_eq!(case.server.sql("SELECT n FROM counts ORDER BY arrival"), "5\n2\n9\n1");
}

async fn take_over(sink: &PostgresSink, epoch: u64, committed: Option<Vec<u8>>) -> Result<Opened, ConnectorError> {
    let mut takeover = Takeover::default();
    (takeover.id, takeover.epoch, takeover.committed) = ("job.1.0".to_owned(), epoch, committed);
    Sink::<Value>::open(sink, takeover).await
}

async fn write(opened: &mut Opened, seq: u8, note: &str) -> Result<Vec<u8>, ConnectorError> {
    let row = json!({"seq": seq, "note": note}).to_string();
    opened.writer.write(&[Output::new(row.as_bytes(), 0)], &[seq]).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run tests/with-services"]
async fn a_takeover_fences_the_old_writer_even_in_mid_transaction() {
    let mut case = case();
    let sink = postgres::sink(case.database().timeout(Duration::from_secs(600)), "events");
    let mut first = take_over(&sink, 1, None).await.unwrap();
    write(&mut first, 1, "").await.unwrap();
    let mut second = take_over(&sink, 2, None).await.unwrap();
    assert_eq!(second.marks, Some(vec![1]));
    assert!(write(&mut first, 9, "").await.unwrap_err().to_string().contains("taken over"));
    assert!(take_over(&sink, 1, None).await.is_err());

    // The server never learns that this writer is gone, and keeps its locks.
    case.link.cut_after(4 << 10, 0);
    let stuck = tokio::spawn(async move { write(&mut second, 9, &"x".repeat(8 << 10)).await });
    wait_for("the link to be cut", || case.link.is_cut().then_some(()).ok_or("it is whole"));
    assert_eq!(case.is_in_transaction(), Some(true));
    case.link.restore();
    let sink = postgres::sink(case.database(), "events");
    let mut third = take_over(&sink, 3, None).await.unwrap();
    assert_eq!(third.marks, Some(vec![1]));
    let committed = write(&mut third, 2, "").await.unwrap();
    stuck.abort();

    // The server's own default would lose the last commit here.
    case.server.restart();
    assert_eq!(case.server.sql("SELECT seq FROM events ORDER BY seq"), "1\n2");

    case.server.sql("UPDATE keyweir_marks SET writes = 1");
    let error = take_over(&sink, 4, Some(committed.clone())).await.err().unwrap();
    assert_eq!(error.kind(), ConnectorErrorKind::Failed);
    case.server.sql(error.to_string().split_once("after: ").unwrap().1);
    assert!(take_over(&sink, 4, Some(committed)).await.is_ok());
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/with-services"]
async fn a_table_that_a_crash_would_empty_is_refused() {
    let case = case();
    case.server.sql(
        "CREATE UNLOGGED TABLE fast (n int); CREATE VIEW shown AS SELECT * FROM fast; \
         CREATE TABLE parted (n int) PARTITION BY LIST (n); CREATE UNLOGGED TABLE part PARTITION OF parted DEFAULT",
    );
    let sink = |table: &str| postgres::sink(case.database(), table);
    for sink in [sink("fast"), sink("shown"), sink("events").marks_table("fast"), sink("parted")] {
        let error = write_all(json!([{"n": 1}]), sink).await.unwrap_err().to_string();
        assert!(error.contains("is unlogged"), "{error}");
    }
    case.server.sql("ALTER TABLE part SET LOGGED");
    assert_eq!(write_all(json!([{"n": 1}]), sink("parted")).await.unwrap().written, 1);
}

#[test]
#[ignore = "needs PostgreSQL: run tests/with-services"]
fn bad_marks_fail_only_their_job_which_goes_on_once_they_are_cleared() {
    let mut case = case();
    let mut job = Job::writing(&case.sink(), "exactly once");
    let events: Vec<_> = (1..=5).map(|seq| Event::random(seq, &mut fastrand::Rng::with_seed(seq))).collect();
    let changes = [
        "marks = '\\xdeadbeef'",
        "marks = ''",
        "marks = set_byte(marks, 2, get_byte(marks, 2) + 1)",
        "marks = NULL, writes = writes + 1",
    ];
    for (count, change) in (1..).zip(changes.map(Some).into_iter().chain([None])) {
        job.send(&events[count - 1..count]);
        wait_for("the job to commit", || {
            let written = job.node.api.metric("keyweir_events_out_total");
            (written == Some(1.0)).then_some(()).ok_or(format!("{written:?}"))
        });
        assert_eq!(case.results(), events[..count]);
        let Some(change) = change else { break };
        job.node.process.kill();
        case.server.sql(&format!("UPDATE keyweir_marks SET {change}"));
        job.node.restart();
        let error = job.wait_for_failure();
        assert!(error.contains("marks") && !error.contains("folder"), "{error}");
        case.server.sql(error.split_once("after: ").unwrap().1);
        job.resume();
    }
}

#[test]
#[ignore = "needs PostgreSQL: run tests/with-services"]
fn an_updating_answer_replaces_and_deletes_rows() {
    let case = case();
    case.server.sql("CREATE TABLE odd (k text PRIMARY KEY, n int)");
    run_updating_query(&(case.keys() + "table = 'odd'"));
    assert_eq!(case.server.sql("SELECT * FROM odd"), "b|3");
}
