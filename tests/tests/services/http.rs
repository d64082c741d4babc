//! The HTTP API of a node that runs alone: its routes and limits.

use std::io::Write;
use std::net::TcpStream;

use keyweir_tests::{NodeProcess, Reply, Totals, totals_job, wait_for};
use serde_json::{Value, json};

#[track_caller]
pub fn assert_problem(reply: &Reply, status: u16, words: &str) {
    assert_eq!(reply.status, status, "{}", reply.text);
    assert_eq!(reply.headers["content-type"], "application/problem+json");
    let problem: Value = serde_json::from_str(&reply.text).unwrap();
    assert!(problem["status"] == status && problem["detail"].as_str().unwrap().contains(words), "{problem}");
}

#[track_caller]
pub fn wait_for_status(node: &NodeProcess, job: &str, status: &str) -> Value {
    wait_for(status, || {
        let job = node.api.get(&format!("/api/pipelines/{job}")).json()?;
        if job["status"] == status { Ok(job) } else { Err(job.to_string()) }
    })
}

fn node_with_totals() -> NodeProcess {
    let node = NodeProcess::start(&[], &[]);
    assert_eq!(node.api.submit(&totals_job("key_groups = 4")).status, 201);
    node
}

#[test]
fn a_plan_shows_each_operator_under_its_own_name_with_its_columns_and_its_state() {
    let node = NodeProcess::start(&[], &[]);
    let file = "name = 'j'\nsource = [{ type = 'http', name = 'plays' }]\nsink = [{ type = 'table', name = 't', key = 'k' }]\n\
        stage = [{ type = 'running', name = 'totals', key = 'k', order = 'arrival', select = 'sum(v) AS total' }]";
    node.api.submit(file).json().unwrap();
    let plan = node.api.get("/api/pipelines/j/plan").json().unwrap();
    let (source, stage) = (&plan["operators"][0], &plan["operators"][1]);
    assert_eq!([&source["name"], &source["stage"], &stage["inputs"][0]], ["plays", "source 1", "source/plays"]);
    assert_eq!(stage["columns"][2], json!({"name": "total", "type": "number"}));
    assert_eq!(stage["state"][0]["meaning"], "sum of `v`, by `k`, order arrival");
    assert_eq!(node.api.call("DELETE", "/api/pipelines/j", &[], "").status, 204);
    assert_problem(&node.api.get("/api/pipelines/j/plan"), 409, "cancelled");
}

#[test]
fn a_job_is_submitted_once_and_keeps_its_status_across_restarts() {
    let (mut node, file) = (node_with_totals(), totals_job("key_groups = 4"));
    let again = node.api.submit(&file);
    assert_eq!(again.status, 200);
    let id = again.json().unwrap()["id"].as_str().unwrap().to_owned();
    assert_problem(&node.api.submit(&totals_job("key_groups = 5")), 409, "totals");
    assert_problem(&node.api.submit(&totals_job("key_grops = 5")), 400, "key_groups");
    let listed = node.api.get("/api/pipelines").json().unwrap();
    assert!(listed.as_array().unwrap().len() == 1 && listed[0]["id"] == id && listed[0]["submission_time"].is_string());

    let (mut totals, mut lines) = (Totals::default(), String::new());
    totals.record("ann", 5, &mut lines);
    assert_eq!(node.api.send("totals", "first", &lines).status, 200);
    assert_eq!(node.api.post(&format!("/api/pipelines/{id}/suspend")).json().unwrap()["status"], "SUSPENDED");
    node.restart();
    wait_for_status(&node, &id, "SUSPENDED");
    assert_problem(&node.api.send("totals", "second", &lines), 503, "resume");
    assert_eq!(node.api.post("/api/pipelines/totals/resume").status, 200);
    node.process.signal("TERM");
    assert!(node.process.wait().success());
    node.restart();
    wait_for_status(&node, "totals", "RUNNING");
    totals.wait_until_exact(&node.api, "after two restarts");

    assert_eq!(node.api.call("DELETE", "/api/pipelines/totals", &[], "").status, 204);
    wait_for_status(&node, "totals", "CANCELLED");
    assert_problem(&node.api.post("/api/pipelines/totals/resume"), 409, "cancelled");
    assert_problem(&node.api.send("totals", "third", &lines), 409, "cancelled");
    assert_problem(&node.api.get("/api/tables/totals"), 404, "totals");
    assert_ne!(node.api.submit(&file).json().unwrap()["id"], id);
    assert_eq!(node.api.rows("totals", 10), Ok(Vec::new()), "a new life inherits nothing");
}

#[test]
fn events_count_once_and_bad_ones_are_rejected() {
    let mut node = node_with_totals();
    let (mut totals, mut lines) = (Totals::default(), "not json\n\n{\"amount\": 1}\n".to_owned());
    (0..25).for_each(|account| totals.record(&format!("a{account}"), account, &mut lines));
    assert_eq!(node.api.send("totals", "key", &lines).json(), Ok(json!({ "lines": 27 })));
    node.restart();
    assert_eq!(node.api.send("totals", "key", &lines).status, 200);
    assert_problem(&node.api.send("totals", "key", "{}"), 422, "idempotency key");
    assert_eq!(node.api.send("totals", "empty", "").status, 200);

    // With no key, the same events twice are twice as many.
    let mut line = String::new();
    for _ in 0..2 {
        line.clear();
        totals.record("a1", 100, &mut line);
        let headers = [("Content-Type", "application/x-ndjson; charset=utf-8")];
        assert_eq!(node.api.call("POST", "/api/pipelines/totals/events", &headers, line.trim()).status, 200);
    }
    totals.wait_until_exact(&node.api, "after repeats");
    let metrics = &node.api.get("/api/pipelines/totals").json().unwrap()["metrics"];
    assert!(metrics["events_in"] == 29 && metrics["rejected"] == 2, "{metrics}");
    assert_eq!(metrics["first_rejects"][0]["record"], "not json");
    for name in ["events_in_total", "rejects_total", "watermark_lag_seconds", "commit_seconds_count", "failovers_total"]
    {
        wait_for(name, || node.api.metric(&format!("keyweir_{name}")).ok_or("it is missing"));
    }

    let all = node.api.rows("totals", 1000).unwrap();
    assert_eq!([1, 7, 25].map(|limit| node.api.rows("totals", limit).unwrap()), [(); 3].map(|()| all.clone()));
    assert_eq!(node.api.get("/api/tables/totals?limit=20").json().unwrap()["rows"].as_array().unwrap()[..], all[..20]);
    assert_eq!(node.api.get("/api/tables/totals/a1").json().unwrap()["total"], 201);
    assert_problem(&node.api.get("/api/tables/totals/nobody"), 404, "nobody");
}

#[test]
fn any_key_can_be_read_and_numbers_keep_their_digits() {
    let node = NodeProcess::start(&["--storage", "memory"], &[]);
    let file = r#"name = "keys"
        key_groups = 2
        source = [{ type = "http" }]
        sink = [{ type = "table", name = "one", key = "a" }, { type = "table", name = "two", key = ["a", "b"] }]"#;
    assert_eq!(node.api.submit(file).status, 201);
    let rows = [r#"{"a":"BTC/USD","b":"é ?","n":12345678901234567890.5}"#, r#"{"a":"","b":7,"n":0.1}"#];
    assert_eq!(node.api.send("keys", "key", &rows.join("\n")).status, 200);
    for (path, row) in [
        ("one/BTC/USD", 0),
        ("one/BTC%2FUSD", 0),
        ("two/BTC%2FUSD/%C3%A9%20%3F", 0),
        ("one/", 1),
        ("two//7", 1),
        ("two/%2F7", 1),
    ] {
        wait_for(path, || {
            let text = node.api.get(&format!("/api/tables/{path}")).text;
            if text == rows[row] { Ok(()) } else { Err(text) }
        });
    }
    assert!(!node.path("state").exists());
}

#[test]
fn limits_and_mistakes_are_problems_that_say_what_to_do() {
    let node = node_with_totals();
    let api = &node.api;
    assert_problem(&api.submit(&"#".repeat((128 << 10) + 1)), 413, "131072");
    assert_problem(&api.send("totals", "large", &" ".repeat((4 << 20) + 1)), 413, "4194304");
    assert_eq!(api.send("totals", "large", &" ".repeat(4 << 20)).status, 200);
    assert_problem(&api.send("totals", &"k".repeat(256), "{}"), 400, "255");
    assert_problem(&api.get("/api/tables/totals?limit=10001"), 413, "10000");
    assert_problem(&api.get("/api/tables/totals?limit=0"), 400, "limit");
    assert_problem(&api.get("/api/tables/totals?limit=many"), 400, "limit");
    assert_problem(&api.get("/api/pipelines/totals/history?limit=10001"), 413, "limit");
    assert_problem(&api.get("/api/pipelines/nothing"), 404, "nothing");
    assert_problem(&api.send("nothing", "key", "{}"), 404, "nothing");
    assert_problem(&api.get("/api/nothing"), 404, "/api-docs");
    assert_problem(&api.call("PATCH", "/api/pipelines/totals", &[], ""), 405, "method");
    assert_problem(&api.post("/api/cluster/nodes/nobody/drain"), 404, "nobody");
    assert_problem(&api.post("/api/cluster/nodes/local/drain"), 409, "no other node");
}

#[test]
fn a_node_that_holds_too_many_bodies_asks_for_patience() {
    let (node, most_of_a_body) = (node_with_totals(), vec![b' '; (4 << 20) - 1]);
    let stall = || {
        let mut sender = TcpStream::connect(("127.0.0.1", node.port())).unwrap();
        let headers = "Host: localhost\r\nContent-Type: application/x-ndjson\r\nContent-Length: 4194304";
        write!(sender, "POST /api/pipelines/totals/events HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
        sender.write_all(&most_of_a_body).unwrap();
        sender
    };
    let (mut stalled, body) = (Vec::from([(); 31].map(|()| stall())), " ".repeat(1000));
    let refused = wait_for("a refusal", || {
        stalled.push(stall());
        Some(node.api.send("totals", "key", &body)).filter(|reply| reply.status != 200).ok_or("it was taken")
    });
    assert_problem(&refused, 429, "try again");
    assert_eq!(refused.headers["retry-after"], "1");
    drop(stalled);
    wait_for("room", || node.api.send("totals", "key", &body).json());
}

#[cfg(unix)]
#[test]
fn a_job_whose_sink_is_stuck_asks_for_patience() {
    let node = NodeProcess::start(&["--files", "files"], &[]);
    let pipe = node.path("files/pipe.jsonl");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let _never_read = std::fs::File::options().read(true).write(true).open(&pipe).unwrap();
    let file = "name = 'stuck'\nsource = [{ type = 'http' }]\nsink = [{ type = 'file', path = 'pipe.jsonl' }]";
    assert_eq!(node.api.submit(file).status, 201);
    let lines = format!("{{\"text\": \"{}\"}}\n", "x".repeat(4000)).repeat(1000);
    let send = |number: u32| node.api.send("stuck", &number.to_string(), &lines);
    // The request that meets the full job is left in doubt. The next is refused outright.
    let first_in_doubt = (0..64).find(|number| send(*number).status != 200).expect("the job holds any amount");
    assert_problem(&send(first_in_doubt + 1), 429, "behind");
}

#[test]
fn the_node_describes_itself() {
    let node = node_with_totals();
    node.wait_until_ready();
    for path in ["/", "/healthz", "/swagger-ui.html", "/swagger-ui/index.html", "/swagger-ui/swagger-ui-bundle.js"] {
        assert_eq!(node.api.get(path).status, 200, "{path}");
    }
    assert!(node.api.get("/swagger-ui/swagger-initializer.js").text.contains("'/api-docs'"));
    let cluster = node.api.get("/api/cluster").json().unwrap();
    assert!(cluster["under_replicated"] == 0 && cluster["nodes"][0]["alive"] == true, "{cluster}");

    let description = node.api.get("/api-docs").json().unwrap();
    let paths = description["paths"].as_object().unwrap();
    assert_eq!(paths.len(), 27);
    for (path, methods) in paths {
        for method in methods.as_object().unwrap().keys() {
            let reply = node.api.call(&method.to_uppercase(), &path.replace(['{', '}'], ""), &[], "");
            assert!(reply.status != 0 && !reply.text.contains("see /api-docs"), "{method} {path} isn't served");
        }
    }
    for reference in description.to_string().split("#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(description["components"]["schemas"][name].is_object(), "{name} isn't described");
    }
}

#[test]
fn a_node_states_its_versions_and_has_nothing_to_upgrade_to() {
    let node = node_with_totals();
    let cluster = node.api.get("/api/cluster").json().unwrap();
    assert!(cluster["version"] == 2 && cluster["nodes"][0]["versions"] == serde_json::json!([2]), "{cluster}");
    for (action, words) in [("status", "VERSIONS"), ("status", "version: 2\n"), ("upgrade", "nothing was changed")] {
        let (status, text) = node.command(&["cluster", action]);
        assert!(status == 0 && text.contains(words), "{text}");
    }
}

#[test]
fn the_metrics_count_what_a_job_does() {
    let node = node_with_totals();
    assert_eq!(node.api.send("totals", "key", "{\"account\":\"ann\",\"amount\":1}\nbroken\n").status, 200);
    for (name, least) in [
        ("events_in_total", 2.0),
        ("rejects_total", 1.0),
        ("commit_seconds_count", 1.0),
        ("state_memory_bytes", 1.0),
        ("cpu_microseconds_total", 1.0),
        ("replica_lag_entries", 0.0),
        ("groups_short_of_copies", 0.0),
    ] {
        wait_for(name, || {
            let value = node.api.metric(&format!("keyweir_{name}"));
            (value >= Some(least)).then_some(()).ok_or(format!("{value:?}"))
        });
    }
}
