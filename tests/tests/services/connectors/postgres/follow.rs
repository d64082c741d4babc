//! A followed query, while others write.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use keyweir::{Read, Source, Split, postgres};
use keyweir_tests::{PostgresServer, wait_for};

use super::{Case, case};
use crate::connectors::suite::{Event, Job, SourceCase, refuses_source};

/// A connection whose transaction can stay open.
struct Writer(Child);

impl Writer {
    fn connect(server: &PostgresServer) -> Self {
        Self(server.psql(&[]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    fn run(&mut self, sql: &str) {
        writeln!(self.0.stdin.as_ref().unwrap(), "{sql};\n\\echo done").unwrap();
        assert!(BufReader::new(self.0.stdout.as_mut().unwrap()).lines().any(|line| line.unwrap() == "done"));
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.0.stdin = None;
        let _ = self.0.wait();
    }
}

/// A job that follows `events` by `key`, as a user who may only read that.
fn follow(key: &str) -> (Case<false>, Job) {
    let case = Case::<false>::on(PostgresServer::start(None));
    let password = PostgresServer::PASSWORD;
    case.server.sql(&format!("CREATE USER bob PASSWORD '{password}'; CREATE SEQUENCE ids"));
    case.server.sql("GRANT SELECT ON events TO bob; ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO bob");
    let job = Job::reading(&case.source().replace("ann@", "bob@").replace("key = 'seq'", &format!("key = {key}")));
    (case, job)
}

fn insert(seq: impl std::fmt::Display) -> String {
    format!("INSERT INTO events (key, seq, note) VALUES ('k', {seq}, 'n')")
}

fn events(count: u64) -> Vec<Event> {
    (1..=count).map(|seq| Event { key: "k".into(), seq, note: "n".into() }).collect()
}

#[track_caller]
fn wait_for_problem(job: &Job, words: &str) {
    wait_for(words, || job.problem().filter(|it| it.contains(words)).ok_or_else(|| format!("{:?}", job.written())));
}

#[test]
#[ignore = "needs PostgreSQL: run tests/with-services"]
fn no_row_is_missed_whatever_the_order_of_commits() {
    let (case, job) = follow("'seq'");
    // It has written nothing yet, so no snapshot shows it.
    let mut slow = Writer::connect(&case.server);
    slow.run("BEGIN");
    case.server.sql(&insert(2));
    wait_for_problem(&job, "the open transaction of process");
    slow.run(&format!("{}; PREPARE TRANSACTION 'late'", insert(1)));
    wait_for_problem(&job, "the prepared transaction 'late'");
    // One that began later holds nothing back.
    slow.run("BEGIN");
    case.server.sql("COMMIT PREPARED 'late'");
    job.wait_for_written(&events(2));
    slow.run("SELECT setval('ids', 2); COMMIT");

    let insert = insert("nextval('ids')");
    let work = format!(
        "DO $$ BEGIN FOR n IN 1..250 LOOP {insert}; PERFORM pg_sleep(random() / 100); COMMIT; END LOOP; END $$"
    );
    let writers = [(); 8].map(|()| case.server.psql(&[&work]).spawn().unwrap());
    assert!(writers.map(|mut writer| writer.wait().unwrap().success()).iter().all(|it| *it));
    job.wait_for_written(&events(2002));
}

#[test]
#[ignore = "needs PostgreSQL: run tests/with-services"]
fn a_row_that_no_page_would_give_stops_the_job_until_it_is_mended_or_skipped() {
    let (case, mut job) = follow("['seq', 'key']");
    case.server.sql(&[1, 2, 3].map(insert).join(";"));
    job.wait_for_written(&events(3));
    let faults = [
        ("NULL, 'k'", "is null in some row"),
        ("2, NULL", "is null in some row"),
        ("2, 'k'", "is `2, k` in two rows"),
        ("0, 'k'", "1 row that was never read"),
    ];
    for (seq, (key, words)) in (4..).zip(faults) {
        case.server.sql(&format!("INSERT INTO events (seq, key, note) VALUES ({key}, 'wrong')"));
        let error = job.wait_for_failure();
        assert!(error.contains(words), "{error}");
        case.server.sql(&format!("UPDATE events SET seq = {seq}, key = 'k', note = 'n' WHERE note = 'wrong'"));
        job.resume();
        job.wait_for_written(&events(seq));
    }

    // Neither deleting rows nor rewriting the table is a gap.
    case.server.sql("DELETE FROM events WHERE seq < 3");
    case.server.sql("VACUUM FULL events");
    case.server.sql(&insert(8));
    job.wait_for_written(&events(8));

    job.node.process.kill();
    case.server
        .sql(&format!("DROP TABLE events; CREATE TABLE events (key text, seq bigint, note text); {}", insert(1)));
    job.node.restart();
    let error = job.wait_for_failure();
    assert!(error.contains("1 row that was never read behind the key `8, k`"), "{error}");
    job.resume_with("follow = ", "skip_gaps = true");
    case.server.sql(&insert(9));
    job.wait_for_written(&events(9));
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/with-services"]
async fn a_page_that_format_1_logged_is_repeated_and_read_on_from() {
    let case = case();
    case.server.sql(&[1, 2].map(insert).join(";"));
    let source =
        postgres::source(case.database(), "SELECT seq FROM events", ["seq"]).follow().rows::<serde_json::Value>();
    let (mut reader, old) =
        (source.open(&Split::new(0, "query"), None).await.unwrap(), b"\0\0\x01\x011\x01\x09{\"seq\":1}");
    let cursor = |read| if let Ok(Read::Chunk(chunk)) = read { chunk.cursor } else { panic!("no chunk") };
    assert_eq!(cursor(reader.read(Some(old)).await), old);
    assert!(cursor(reader.read(None).await).starts_with(b"\0\x01\x01\x012\x01\x09{\"seq\":2}"));
}

#[test]
#[ignore = "needs PostgreSQL: run tests/with-services"]
fn a_standby_is_not_followed() {
    let mut case = Case::<false>::on(PostgresServer::start(None));
    case.server.sql(&format!("COPY (SELECT) TO '{}/standby.signal'", case.server.sql("SHOW data_directory")));
    case.server.restart();
    refuses_source(&case.source(), "follow the primary");
}
