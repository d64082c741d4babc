//! What a node refuses: other sites, callers without its token, and files outside its folder.

use std::fs;

use keyweir_tests::{NodeProcess, keyweir, totals_job};

use crate::http::{assert_problem, wait_for_status};
use crate::nats_security::make_certificate;

const TOML: (&str, &str) = ("Content-Type", "application/toml");

fn copying(name: &str, from: &str, to: &str) -> String {
    format!(
        "name = {name:?}\nsource = [{{ type = 'file', path = {from:?} }}]\nsink = [{{ type = 'file', path = {to:?} }}]"
    )
}

#[test]
fn a_page_from_another_site_cannot_drive_a_node() {
    let (node, file) = (NodeProcess::start(&[], &[]), totals_job("key_groups = 1"));
    let submit = |headers: &[_]| node.api.call("POST", "/api/pipelines", headers, &file);
    assert_problem(&submit(&[TOML, ("Host", "site.test")]), 403, "site.test");
    assert_problem(&node.api.call("GET", "/api/pipelines", &[("Host", "site.test")], ""), 403, "site.test");
    for origin in ["http://site.test", "null", "http://127.0.0.1:1"] {
        assert_problem(&submit(&[TOML, ("Origin", origin)]), 403, origin);
    }
    for media_type in ["text/plain", "application/x-www-form-urlencoded", "text/plain; application/toml"] {
        assert_problem(&submit(&[("Content-Type", media_type)]), 415, "application/toml");
    }
    assert_problem(&submit(&[]), 415, "application/toml");
    assert_eq!(node.api.get("/api/pipelines").text, "[]");

    assert_eq!(submit(&[TOML, ("Origin", node.api.url())]).status, 201);
    let post = |route, header| node.api.call("POST", &format!("/api/pipelines/totals/{route}"), &[header], "{}");
    assert_problem(&post("suspend", ("Origin", "http://site.test")), 403, "site.test");
    assert_problem(&post("events", ("Content-Type", "text/plain")), 415, "application/x-ndjson");
}

#[test]
fn a_token_guards_everything_but_probes_and_the_description() {
    let node = NodeProcess::start(&["--log", "trace"], &[("KEYWEIR_TOKEN", "hunter2")]);
    for path in ["/api/pipelines", "/api/cluster", "/api/tables/any", "/metrics"] {
        assert_problem(&node.api.get(path), 401, "Bearer");
        for wrong in ["Bearer hunter", "Bearer hunter22", "Basic hunter2", "hunter2", "Bearer "] {
            assert_problem(&node.api.call("GET", path, &[("Authorization", wrong)], ""), 401, "Bearer");
        }
    }
    for path in ["/healthz", "/readyz", "/api-docs", "/swagger-ui/index.html"] {
        assert_eq!(node.api.get(path).status, 200, "{path}");
    }
    let headers = [("Authorization", "Bearer hunter2"), ("Host", "node.test")];
    assert_eq!(node.api.call("GET", "/api/pipelines", &headers, "").status, 200);

    let (status, output) = node.command(&["job", "list"]);
    assert!(status == 1 && output.contains("KEYWEIR_TOKEN"), "{output}");
    fs::write(node.path("token"), "hunter2\n").unwrap();
    assert_eq!(node.command(&["job", "list", "--json", "--token-file", "token"]), (0, "[]\n".to_owned()));
    assert!(!node.process.output().contains("hunter2"));
}

#[cfg(unix)]
#[test]
fn a_job_has_only_the_files_that_its_node_gives_it() {
    let node = NodeProcess::start(&["--files", "files"], &[]);
    fs::write(node.path("files/in.jsonl"), "{\"n\":1}\n").unwrap();
    fs::write(node.path("private.jsonl"), "{\"n\":2}\n").unwrap();
    for (link, target) in [("link.jsonl", "private.jsonl"), ("up", ""), ("dangling.jsonl", "made.jsonl")] {
        std::os::unix::fs::symlink(node.path(target), node.path("files").join(link)).unwrap();
    }
    let absolute = node.path("private.jsonl").display().to_string();
    for outside in ["../private.jsonl", &absolute, "link.jsonl", "up/private.jsonl", "l*.jsonl", "*/private.jsonl", "-"]
    {
        assert_problem(&node.api.submit(&copying("read", outside, "out.jsonl")), 400, "--files");
    }
    for outside in ["../made.jsonl", &absolute, "link.jsonl", "up/made.jsonl", "dangling.jsonl"] {
        assert_problem(&node.api.submit(&copying("write", "in.jsonl", outside)), 400, "--files");
        let rejects = format!("rejects = {outside:?}\n{}", copying("rejects", "in.jsonl", "out.jsonl"));
        assert_problem(&node.api.submit(&rejects), 400, "--files");
    }
    assert!(!node.path("made.jsonl").exists());

    let inside = copying("inside", "in.jsonl", "out.jsonl");
    assert_eq!(node.api.submit(&inside).status, 201);
    assert_eq!(wait_for_status(&node, "inside", "COMPLETED")["metrics"]["events_out"], 1);
    assert_eq!(fs::read_to_string(node.path("files/out.jsonl")).unwrap(), "{\"n\":1}\n");
    assert_problem(&node.api.send("inside", "key", "{}"), 409, "http");
    assert_problem(&NodeProcess::start(&[], &[]).api.submit(&inside), 400, "--files");
}

#[test]
fn a_job_may_not_write_the_file_of_another_that_is_running() {
    let node = NodeProcess::start(&["--files", "files"], &[]);
    let job = |name| format!("name = '{name}'\n[[source]]\ntype = 'http'\n[[sink]]\ntype = 'file'\npath = 'out.jsonl'");
    assert_eq!(node.api.submit(&job("first")).status, 201);
    assert_problem(&node.api.submit(&job("second")), 409, "`first`");
    assert_eq!(node.api.call("DELETE", "/api/pipelines/first", &[], "").status, 204);
    assert_eq!(node.api.submit(&job("second")).status, 201);
}

#[test]
fn the_read_token_only_reads_and_the_events_token_only_posts_events() {
    let mut node =
        NodeProcess::start(&["--token", "admin", "--read-token", "read"], &[("KEYWEIR_EVENTS_TOKEN", "events")]);
    let call = |token: &str, method, path: &str, body: &str| {
        let media_type = ("Content-Type", if path.ends_with("events") { "application/x-ndjson" } else { TOML.1 });
        node.api.call(method, path, &[("Authorization", &format!("Bearer {token}")), media_type], body).status
    };
    let file = totals_job("key_groups = 1");
    assert_eq!(call("admin", "POST", "/api/pipelines", &file), 201);
    let with_login = "name = 'hook'\nsource = [{ type = 'http' }]\nsink = [{ type = 'http', url = 'http://127.0.0.1:PORT/?key=hunter2' }]";
    assert_eq!(call("admin", "POST", "/api/pipelines", &with_login.replace("PORT", &node.port().to_string())), 201);
    for (method, path, body, statuses) in [
        ("GET", "/metrics", "", [200, 403]),
        ("GET", "/api/tables/totals", "", [200, 403]),
        ("GET", "/api/pipelines/totals/file", "", [200, 403]),
        ("GET", "/api/pipelines/hook/file", "", [403, 403]),
        ("GET", "/api/pipelines/hook/export", "", [403, 403]),
        ("POST", "/api/pipelines/totals/events", "{}", [403, 200]),
        ("POST", "/api/pipelines", &file, [403, 403]),
        ("PUT", "/api/pipelines/totals", &file, [403, 403]),
        ("DELETE", "/api/pipelines/events", "", [403, 403]),
        ("POST", "/api/pipelines/events/suspend", "", [403, 403]),
        ("POST", "/api/import", "", [403, 403]),
        ("POST", "/api/cluster/upgrade", "", [403, 403]),
    ] {
        assert_eq!(["read", "events"].map(|token| call(token, method, path, body)), statuses, "{method} {path}");
    }
    let without_login =
        "name = 'hook'\nsource = [{ type = 'http' }]\nsink = [{ type = 'table', name = 't', key = 'k' }]";
    assert_eq!(call("admin", "PUT", "/api/pipelines/hook", without_login), 200);
    assert_eq!(node.command(&["job", "export", "hook", "hook.backup", "--token", "read"]).0, 0);
    assert!(!String::from_utf8_lossy(&fs::read(node.path("hook.backup")).unwrap()).contains("hunter2"));
    node.process.wait_for_output("job `totals` was submitted role=admin");
}

#[test]
#[ignore = "needs openssl: run tests/with-services"]
fn the_api_is_served_over_tls_and_takes_a_new_certificate_at_sighup() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str| folder.path().join(name).display().to_string();
    for (name, authority) in [("old", None), ("new", None), ("node", Some("old"))] {
        make_certificate(folder.path(), name, authority);
    }
    let mut node = NodeProcess::start(&["--tls-cert", &file("node.pem"), "--tls-key", &file("node.key")], &[]);
    let url = node.api.url().replace("http:", "https:");
    let lists = |authority| {
        keyweir().args(["job", "list", "--url", &url, "--tls-ca", &file(authority)]).output().unwrap().status.success()
    };
    assert_eq!((["old.pem", "new.pem"].map(lists), node.api.get("/healthz").status), ([true, false], 0));

    fs::copy(file("new.key"), file("node.key")).unwrap();
    node.process.signal("HUP");
    node.process.wait_for_output("goes on with the certificate that it had");
    assert!(lists("old.pem"));
    make_certificate(folder.path(), "node", Some("new"));
    node.process.signal("HUP");
    node.process.wait_for_output("the certificate was read again");
    assert_eq!(["old.pem", "new.pem"].map(lists), [false, true]);
}
