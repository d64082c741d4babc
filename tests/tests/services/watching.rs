//! What a node shows of a running job: a table's changes, and what a stage waits for.

use std::io::{BufRead, BufReader};

use keyweir_tests::{NodeProcess, PATIENCE, wait_for};
use serde_json::json;

use crate::commands::expect;
use crate::http::assert_problem;

/// Each event of a table's stream, as its type and data, and its id.
fn follow(node: &NodeProcess, after: &str) -> impl Iterator<Item = (String, String)> + use<> {
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).timeout_global(Some(PATIENCE)).build().into();
    let response =
        agent.get(format!("{}/api/tables/top/changes", node.api.url())).header("Last-Event-ID", after).call();
    let mut lines = BufReader::new(response.unwrap().into_body().into_reader()).lines().map(Result::unwrap);
    std::iter::from_fn(move || {
        let (mut event, mut id) = (String::new(), String::new());
        for line in lines.by_ref() {
            match line.split_once(": ") {
                Some(("id", value)) => id = value.to_owned(),
                Some((_, value)) => event += value,
                None if !event.is_empty() => return Some((event, id)),
                None => {}
            }
        }
        None
    })
}

#[test]
fn a_tables_changes_are_pushed_and_resume_after_a_restart() {
    let mut node = NodeProcess::start(&[], &[]);
    let job = "name = 'top'\nkey_groups = 1\nsource = [{ type = 'http', name = 'a' }]\n\
               stage = [{ type = 'sql', name = 'sums', emit = 'now', query = 'SELECT k, sum(v) AS v FROM a GROUP BY k HAVING sum(v) > 0' }]\n\
               sink = [{ type = 'table', name = 'top', key = 'k' }]";
    node.api.submit(job).json().unwrap();
    let send = |node: &NodeProcess, k: &str, v: i32| {
        node.api.send("top", &format!("{k}{v}"), &json!({ "k": k, "v": v }).to_string()).json().unwrap()
    };
    let mut events = follow(&node, "");
    send(&node, "a", 1);
    assert_eq!(events.next().unwrap().0, r#"{"k":"a","v":1}"#);
    send(&node, "b", 1);
    assert_eq!(events.next().unwrap().0, r#"{"k":"b","v":1}"#);
    send(&node, "a", -1);
    let (deleted, id) = events.next().unwrap();
    assert_eq!(deleted, r#"delete{"key":"a"}"#);

    node.restart();
    // A group keeps its changes only once it has been asked for them.
    assert_eq!(follow(&node, "").next().unwrap().0, r#"{"k":"b","v":1}"#);
    send(&node, "changes", 2);
    assert_eq!(follow(&node, &id).next().unwrap().0, r#"{"k":"changes","v":2}"#);
    assert_eq!(node.api.get("/api/tables/top/%63hanges").json().unwrap()["v"], 2);
    assert_problem(&node.api.call("GET", "/api/tables/top/changes", &[("Last-Event-ID", "7")], ""), 400, "id");
    for path in ["/api/tables/top?limt=1", "/api/tables/top/a?limit=1", "/api/pipelines?all", "/metrics?name=x"] {
        assert_problem(&node.api.get(path), 400, "not a parameter");
    }
}

#[test]
fn a_stage_names_the_source_and_the_split_that_it_waits_for() {
    let node = NodeProcess::start(&["--files", "files"], &[]);
    for (name, text) in [("fast", "{\"t\": 50}\n{\"t\": 60}\n"), ("slow", "{\"t\": 10}\n")] {
        std::fs::write(node.path(&format!("files/{name}.jsonl")), text).unwrap();
    }
    let job = |name: &str, source: &str| {
        format!(
            "name = '{name}'\nsource = [{{ name = 'feed', {source}, time = 't', time_unit = 's', lag = '1h', idle = '1h' }}]\n\
             stage = [{{ type = 'running', name = 'counts', select = 'count(*) AS n' }}]\n\
             sink = [{{ type = 'file', path = '{name}.out', format = 'jsonl' }}]"
        )
    };
    node.api.submit(&job("files", "type = 'file', path = '*.jsonl', follow = true")).json().unwrap();
    node.api.submit(&job("silent", "type = 'http'")).json().unwrap();
    wait_for("the events to wait", || {
        let metrics = &node.api.get("/api/pipelines/files").json()?["metrics"];
        let waiting = &metrics["stages"][1]["waiting_for"];
        let is_right = waiting["source"] == "feed"
            && waiting["events"] == 3
            && waiting["split"].to_string().contains("slow.jsonl");
        let is_used =
            ["cpu_seconds", "memory_bytes", "disk_bytes"].iter().all(|figure| metrics[figure].as_f64() > Some(0.0));
        (is_right && is_used).then_some(()).ok_or(metrics.to_string())
    });
    expect(&node, "job show files", 0, "slow.jsonl; 3 events wait");
    wait_for("a stage with no watermark to have no lag", || {
        let text = node.api.get("/metrics").text;
        let lags: Vec<_> =
            text.lines().filter(|line| line.starts_with("keyweir_watermark_lag") && line.contains("silent")).collect();
        assert!(lags.iter().all(|line| line.ends_with("NaN")), "{lags:?}");
        (!lags.is_empty()).then_some(()).ok_or("it is not there")
    });
}
