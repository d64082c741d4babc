//! Wrong settings, TLS and secrets.

use keyweir::postgres::{self, Database};
use keyweir::{Sink, Source};
use keyweir_tests::{NodeProcess, PostgresServer, free_port, wait_for};
use serde_json::Value;
use tempfile::TempDir;

use super::{Case, case};
use crate::connectors::suite::{SinkCase, SourceCase, refuses_sink, refuses_source};
use crate::http::assert_problem;
use crate::nats_security::make_certificate;

#[test]
#[ignore = "needs PostgreSQL: run tests/with-services"]
fn wrong_settings_are_clear_errors() {
    let case = case();
    let (source, sink) = (case.source(), case.sink());
    for (right, wrong, words) in [
        (format!(":{}", case.link.port()).as_str(), format!(":{}", free_port()).as_str(), "Connection refused"),
        (PostgresServer::PASSWORD, "wrong", "password authentication failed"),
        ("/postgres'", "/shop'", "database \"shop\" does not exist"),
        ("/postgres'", "/postgres?sslmode=require'", "does not support TLS"),
        ("postgres://", "mysql://", "doesn't start with postgres://"),
    ] {
        refuses_source(&source.replace(right, wrong), words);
        refuses_sink(&sink.replace(right, wrong), words);
    }
    refuses_source(&source.replace("FROM events", "FROM evens"), "\"evens\" does not exist");
    refuses_source(&source.replace("'seq'", "'id'"), "query.id does not exist");
    refuses_sink(&sink.replace("'events'", "'Events'"), "no such table");
    refuses_sink(&format!("{sink}\nkey = 'seq'"), "no unique or exclusion constraint");

    case.server.sql(&format!("CREATE USER bob PASSWORD '{}'", PostgresServer::PASSWORD));
    case.server.sql("REVOKE CREATE ON SCHEMA public FROM PUBLIC; CREATE TABLE narrow (key text, seq int)");
    refuses_sink(&sink.replace("'events'", "'narrow'"), "no column for the field `note`");
    refuses_source(&source.replace("ann@", "bob@"), "permission denied");
    refuses_sink(&sink.replace("ann@", "bob@"), "permission denied");
    case.server.sql("GRANT INSERT ON events TO bob");
    refuses_sink(&sink.replace("ann@", "bob@"), "permission denied for table keyweir_marks");
    case.server.sql("DROP TABLE keyweir_marks");
    refuses_sink(&sink.replace("ann@", "bob@"), "may not create");

    case.link.cut();
    refuses_sink(&sink, "no answer");
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/with-services"]
async fn certificates_are_checked_when_that_is_asked_for() {
    let folder = TempDir::new().unwrap();
    for (name, authority) in [("ca", None), ("stranger", None), ("server", Some("ca"))] {
        make_certificate(folder.path(), name, authority);
    }
    let file = |name: &str| folder.path().join(name);
    let case: Case = Case::on(PostgresServer::start(Some([&file("server.pem"), &file("server.key")])));
    let with_mode =
        |mode: &str| Database::new(format!("{}?sslmode={mode}", case.url())).password(PostgresServer::PASSWORD);

    for database in [case.database(), with_mode("require"), with_mode("verify-full").tls_ca_file(file("ca.pem"))] {
        let source = postgres::source(database, "SELECT * FROM pg_stat_ssl WHERE pid = pg_backend_pid()", ["pid"]);
        assert_eq!(super::source::read_all(source).await.unwrap()[0]["ssl"], true);
    }
    for (database, words) in [
        (with_mode("verify-full"), "invalid peer certificate"),
        (with_mode("disable").tls_ca_file(file("stranger.pem")), "invalid peer certificate"),
        (case.database().tls_ca_file(file("missing.pem")), "missing.pem"),
    ] {
        let error = Sink::<Value>::verify(&postgres::sink(database, "events"), None).await.unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
#[ignore = "needs PostgreSQL: run tests/with-services"]
fn pgsslmode_keeps_the_password_from_a_server_that_declines_tls() {
    let case = case();
    let job = format!("name = 'j'\n[[source]]\ntype = 'http'\n[[sink]]\n{}", case.sink());
    let reply = NodeProcess::start(&[], &[("PGSSLMODE", "verify-full")]).api.submit(&job);
    assert!(reply.text.contains("does not support TLS"), "{}", reply.text);
}

#[test]
#[ignore = "needs PostgreSQL: run tests/with-services"]
fn a_secret_url_is_never_stored_or_shown() {
    let mut case = case();
    let url = case.url().replace("ann@", "ann:hunter%402%2F%3F@");
    let source = postgres::source(url.as_str(), "SELECT 1", ["id"]);
    assert!(!format!("{source:?} {}", source.clone().rows::<Value>().describe()).contains("hunter"));

    let mut node = NodeProcess::start(&["--bind-secrets", "DB=127.0.0.1"], &[("KEYWEIR_SECRET_DB", &url)]);
    let query =
        "type = 'postgres'\nurl = '${KEYWEIR_SECRET_DB}'\nquery = \"SELECT '${KEYWEIR_SECRET_DB}' a\"\nkey = 'a'";
    let telling = format!("name = 'j'\n[[source]]\n{query}\n[[sink]]\ntype = 'table'\nname = 't'\nkey = 'a'");
    assert_problem(&node.api.submit(&telling), 400, "only in a login");

    let sink = "type = 'postgres'\nurl = '${KEYWEIR_SECRET_DB}'\ntable = 'events'";
    node.api.submit(&format!("name = 'j'\n[[source]]\ntype = 'http'\n[[sink]]\n{sink}")).json().unwrap();
    case.server.crash();
    node.api.send("j", "1", "{\"seq\": 1}").json().unwrap();
    let status = wait_for("a problem that names the secret", || {
        let status = node.api.get("/api/pipelines/j").text;
        if status.contains("`events` at ${KEYWEIR_SECRET_DB}") { Ok(status) } else { Err(status) }
    });
    node.process.kill();
    let stored = node.path("state").read_dir().unwrap().flat_map(|file| std::fs::read(file.unwrap().path()).unwrap());
    let everything = status + &node.process.output() + &String::from_utf8_lossy(&stored.collect::<Vec<_>>());
    assert!(!everything.contains("hunter") && !everything.contains(&format!("127.0.0.1:{}", case.link.port())));
}
