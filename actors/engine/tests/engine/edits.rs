//! Edits of queries, whose state could be taken for another's. The simulator makes the plainer edits, at random.

use keyweir::{Error, ErrorKind, Job, Node, Update};
use tempfile::TempDir;

use crate::until;

struct Edited {
    job: Job,
    folder: TempDir,
}

/// Stages between an inbox `e` and a file. A reference table `r` is there if they use it.
fn file(stages: &str) -> String {
    let reference = if stages.contains("JOIN r") { ", { type = 'file', name = 'r', path = 'r.csv' }" } else { "" };
    format!(
        "name = 'j'\nkey_groups = 2\nstage = [{stages}]\n\
         source = [{{ type = 'http', name = 'e', time = 't', time_unit = 's', lag = '0s', idle = '1h' }}{reference}]\n\
         sink = [{{ type = 'file', path = 'out.jsonl', time_format = 'unix_ms' }}]"
    )
}

fn sql(query: &str) -> String {
    format!("{{ type = 'sql', name = 'q', query = \"{query}\" }}")
}

fn updating(query: &str) -> String {
    sql(query).replace("name = 'q'", "name = 'q', emit = 'now'")
}

impl Edited {
    async fn start(stages: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("r.csv"), "k,a,b\n1,10,100\n").unwrap();
        let node = Node::builder().in_memory().files(folder.path()).open().await.unwrap();
        Self { job: node.submit_file(&file(stages)).await.unwrap().job, folder }
    }

    /// Each event is its second and `v`. It has the key 1, and a `w` of a hundred times `v`.
    async fn send(&self, events: &[(u32, i64)]) {
        let line = |(t, v): &(u32, i64)| format!("{{\"t\": {t}, \"k\": 1, \"v\": {v}, \"w\": {}}}\n", v * 100);
        self.job.send(&events.iter().map(line).collect::<String>(), None).await.unwrap();
    }

    async fn update(&self, stages: &str, dropped: &[&str]) -> Result<(), Error> {
        self.job
            .update_with(&file(stages), &dropped.iter().copied().fold(Update::new(), Update::drop_state))
            .await
            .map(drop)
    }

    #[track_caller]
    fn refused(outcome: Result<(), Error>, words: &str) {
        let error = outcome.unwrap_err();
        assert!(error.kind() == ErrorKind::Conflict && error.to_string().contains(words), "{error}");
    }

    /// Waits for as many results as are `expected`, each of which has the values of one, less its time.
    async fn expect(&self, expected: &[&str]) {
        let read = || std::fs::read_to_string(self.folder.path().join("out.jsonl")).unwrap_or_default();
        until(async || read().matches('\n').count() >= expected.len()).await;
        let values = |line: &str| {
            let members = line.trim_matches(['{', '}']).split(',').filter(|member| !member.starts_with("\"_time"));
            members.filter_map(|member| Some(member.split_once(':')?.1.trim_matches('"'))).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(read().lines().map(values).collect::<Vec<_>>(), expected);
    }
}

#[tokio::test]
async fn a_new_frame_is_null_until_it_is_whole() {
    let query = |more: &str| {
        sql(&format!("SELECT sum(v) OVER (o ROWS 1 PRECEDING) AS a{more} FROM e WINDOW o AS (ORDER BY t)"))
    };
    let edited = Edited::start(&query("")).await;
    edited.send(&[(1, 1), (2, 2), (3, 3)]).await;
    edited.expect(&["1", "3"]).await;
    let more = ", count(*) OVER (o ROWS 2 PRECEDING) AS n, sum(w) OVER (o RANGE INTERVAL 2 SECONDS PRECEDING) AS s, sum(w) OVER o AS total";
    edited.update(&query(more), &[]).await.unwrap();
    edited.send(&[(4, 4), (5, 5), (6, 6), (7, 0)]).await;
    edited.expect(&["1", "3", "5 null null null", "7 null null 400", "9 3 null 900", "11 3 1500 1500"]).await;
}

#[tokio::test]
async fn similar_steps_keep_their_own_state_or_are_refused() {
    let union = |branches: &[(&str, &str)]| {
        let branch = |(value, test): &(&str, &str)| {
            format!("SELECT {value} AS x FROM TUMBLE(e, t, INTERVAL 10 SECONDS) WHERE {test} GROUP BY window_end")
        };
        sql(&branches.iter().map(branch).collect::<Vec<_>>().join(" UNION ALL "))
    };
    let edited = Edited::start(&union(&[("sum(v)", "v > 0"), ("sum(w)", "v > 0")])).await;
    edited.send(&[(1, 1)]).await;
    Edited::refused(
        edited.update(&union(&[("sum(v)", "v > 9"), ("sum(v)", "v >= 1"), ("sum(w)", "v > 0")]), &[]).await,
        "alike",
    );
    edited.update(&union(&[("sum(w)", "v > 0"), ("sum(v)", "v > 0")]), &[]).await.unwrap();
    edited.send(&[(2, 2), (20, 0)]).await;
    edited.expect(&["3", "300"]).await;
}

#[tokio::test]
async fn a_join_whose_sides_change_places_is_refused() {
    let (a, b) = ("(SELECT * FROM e WHERE v < 5) a", "(SELECT * FROM e WHERE v >= 5) b");
    let join = |left, right| sql(&format!("SELECT a.v, b.w FROM {left} JOIN {right} ON a.k = b.k"));
    Edited::refused(Edited::start(&join(a, b)).await.update(&join(b, a), &[]).await, "changed places");
}

#[tokio::test]
async fn a_reference_table_is_read_again_for_other_columns_or_rows() {
    let join = |column, test| sql(&format!("SELECT e.v, r.{column} FROM e JOIN r ON e.k = r.k WHERE r.a > {test}"));
    let edited = Edited::start(&join("a", 0)).await;
    edited.send(&[(1, 1), (2, 2)]).await;
    for query in [join("b", 0), join("a", 1)] {
        Edited::refused(edited.update(&query, &[]).await, "--drop-state q --drop-state r");
    }
    edited.update(&join("b", 0), &["q", "r"]).await.unwrap();
    edited.send(&[(3, 3), (4, 4)]).await;
    let read = || std::fs::read_to_string(edited.folder.path().join("out.jsonl")).unwrap_or_default();
    until(async || read().contains(r#"{"v":3,"b":100}"#)).await;
}

#[tokio::test]
async fn an_updating_answer_is_corrected_or_its_edit_refused() {
    let stages = |before: &str, after: &str| {
        let query = updating("SELECT sum(x) AS a, sum(y) AS b FROM m GROUP BY k");
        format!("{{ type = 'map', name = 'm', select = 'k, {before}' }}, {query}{after}")
    };
    let edited = Edited::start(&stages("v AS x, w AS y", "")).await;
    edited.send(&[(1, 1)]).await;
    edited.expect(&["insert 1 100"]).await;
    let filtered = stages("v AS x, w AS y", ", { type = 'filter', where = 'a > 5' }");
    Edited::refused(edited.update(&filtered, &[]).await, "inside the query");
    edited.update(&stages("w AS x, v AS y", ""), &[]).await.unwrap();
    edited.expect(&["insert 1 100", "delete 1 100", "insert 100 1"]).await;
}

#[tokio::test]
async fn a_stage_that_is_named_is_dropped_once() {
    let stage = |name| format!("{{ type = 'running', name = 'q', order = 'arrival', select = 'sum(v) AS {name}' }}");
    let edited = Edited::start(&stage("a")).await;
    for (second, v) in [(1, 1), (2, 10), (3, 100)] {
        edited.send(&[(second, v)]).await;
        edited.update(&stage("b"), &["q"]).await.unwrap();
    }
    edited.expect(&["1000 1", "2000 10", "3000 110"]).await;
}

#[tokio::test]
async fn a_job_that_states_no_key_groups_keeps_those_that_it_has() {
    let stated = file("{ type = 'running', name = 'sums', key = 'k', select = 'sum(v) AS total' }");
    let unstated = stated.replace("key_groups = 2\n", "");
    let folder = tempfile::tempdir().unwrap();
    let open = async || Node::builder().in_memory().files(folder.path()).open().await.unwrap();
    let node = open().await;
    let job = node.submit_file(&stated).await.unwrap().job;
    let groups = job.groups().unwrap().len();
    job.update_with(&unstated.replace("AS total", "AS whole"), &Update::new()).await.unwrap();
    assert_eq!(job.groups().unwrap().len(), groups);
    node.stop().await;

    std::fs::remove_file(folder.path().join("out.jsonl")).ok();
    assert_eq!(open().await.submit_file(&unstated).await.unwrap().job.groups().unwrap().len(), groups - 2 + 16);
}

#[tokio::test]
async fn an_edit_is_netted_with_the_changes_of_its_tick() {
    let ticking = |select: &str, tick: &str| {
        sql(&format!("SELECT k, {select} FROM e GROUP BY k"))
            .replace("name = 'q'", &format!("name = 'q', emit = '{tick}'"))
    };
    let edited = Edited::start(&ticking("sum(v) AS s", "10s")).await;
    edited.send(&[(1, 1), (11, 2)]).await;
    edited.expect(&["insert 1 1"]).await;
    edited.update(&ticking("sum(v) * 10 AS s", "10s"), &[]).await.unwrap();
    edited.send(&[(12, 3), (21, 4)]).await;
    edited.expect(&["insert 1 1", "delete 1 1", "insert 1 60"]).await;
    edited.update(&ticking("sum(v) AS s", "10s"), &[]).await.unwrap();
    edited.send(&[(31, 0)]).await;
    edited.expect(&["insert 1 1", "delete 1 1", "insert 1 60", "delete 1 60", "insert 1 10"]).await;

    let edited = Edited::start(&ticking("sum(v) AS s", "10s")).await;
    edited.send(&[(1, 1)]).await;
    edited.update(&ticking("sum(v) AS s", "30s"), &[]).await.unwrap();
    edited.send(&[(11, 2), (21, 3), (31, 0)]).await;
    edited.expect(&["insert 1 6"]).await;
}

#[tokio::test]
async fn a_field_that_is_newly_named_is_found_in_the_whole_records_of_older_rows() {
    let top = |more: &str, test: &str| {
        updating(&format!("SELECT *{more} FROM e QUALIFY row_number() OVER (PARTITION BY k ORDER BY v) <= 2{test}"))
            .replace("'now'", "'10s'")
    };
    let edited = Edited::start(&top("", "")).await;
    edited.send(&[(1, 1), (11, 2)]).await;
    let mut expected = vec!["insert 1000 1 1 100"];
    edited.expect(&expected).await;
    edited.update(&top("", " AND w > 0"), &[]).await.unwrap();
    edited.send(&[(21, 9)]).await;
    expected.push("insert 11000 1 2 200");
    edited.expect(&expected).await;
    edited.update(&top(", w + 1 AS x, t AS u", " AND w > 0"), &[]).await.unwrap();
    edited.send(&[(31, 9)]).await;
    expected.extend(["delete 1000 1 1 100", "delete 11000 1 2 200"]);
    expected.extend(["insert 1000 1 1 100 101 1000", "insert 11000 1 2 200 201 11000"]);
    edited.expect(&expected).await;

    let join = |select: &str| {
        let (a, b) = ("(SELECT * FROM e WHERE v < 5) a", "(SELECT * FROM e WHERE v >= 5) b");
        sql(&format!("SELECT {select} FROM {a} JOIN {b} ON a.k = b.k"))
    };
    let edited = Edited::start(&join("b.v AS x, a.*")).await;
    edited.send(&[(1, 1), (2, 5), (3, 6)]).await;
    edited.expect(&["5 1000 1 1 100"]).await;
    edited.update(&join("b.v AS x, a.w"), &[]).await.unwrap();
    edited.send(&[(4, 9)]).await;
    edited.expect(&["5 1000 1 1 100", "6 100"]).await;
}
