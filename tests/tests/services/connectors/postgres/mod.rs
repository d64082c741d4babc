//! PostgreSQL's part in the suite.

mod changes;
mod connecting;
mod follow;
mod sink;
mod source;

use keyweir::postgres::Database;
use keyweir_tests::{PostgresServer, Proxy};

use super::suite::{Event, Server, SinkCase, SourceCase, sink_survives, source_survives};

/// A server with the table `events`, whose source ends if `IS_FINITE`.
struct Case<const IS_FINITE: bool = true> {
    server: PostgresServer,
    link: Proxy,
}

impl<const IS_FINITE: bool> Case<IS_FINITE> {
    fn on(server: PostgresServer) -> Self {
        server
            .sql("CREATE TABLE events (arrival serial, key text, seq bigint, note text); CREATE INDEX ON events (seq)");
        Self { link: Proxy::start(server.port()), server }
    }

    fn url(&self) -> String {
        format!("postgres://ann@127.0.0.1:{}/postgres", self.link.port())
    }

    fn keys(&self) -> String {
        format!("type = 'postgres'\nurl = '{}'\npassword = '{}'\n", self.url(), PostgresServer::PASSWORD)
    }

    fn database(&self) -> Database {
        Database::new(self.url()).password(PostgresServer::PASSWORD)
    }
}

fn case() -> Case {
    Case::on(PostgresServer::start(None))
}

impl<const IS_FINITE: bool> Server for Case<IS_FINITE> {
    fn link(&self) -> &Proxy {
        &self.link
    }

    fn stop(&mut self) {
        self.server.crash();
    }

    fn start(&mut self) {
        self.server.restart();
    }
}

impl<const IS_FINITE: bool> SourceCase for Case<IS_FINITE> {
    const IS_FINITE: bool = IS_FINITE;

    fn source(&self) -> String {
        format!("{}query = 'SELECT * FROM events'\nkey = 'seq'\npage_rows = 70\nfollow = {}", self.keys(), !IS_FINITE)
    }

    fn put(&mut self, events: &[Event]) {
        // An argument of a command holds 128 KiB.
        for events in events.chunks(1000) {
            let rows: Vec<_> = events.iter().map(|it| format!("('{}', {}, '{}')", it.key, it.seq, it.note)).collect();
            self.server.sql(&format!("INSERT INTO events (key, seq, note) VALUES {}", rows.join(",")));
        }
    }
}

impl SinkCase for Case {
    const GUARANTEE: &str = "exactly once";

    fn sink(&self) -> String {
        self.keys() + "table = 'events'"
    }

    fn results(&mut self) -> Vec<Event> {
        self.server.sql("SELECT row_to_json(events) FROM events ORDER BY arrival").lines().map(Event::parse).collect()
    }

    fn is_in_transaction(&mut self) -> Option<bool> {
        let sql = "SELECT FROM pg_stat_activity WHERE application_name LIKE 'keyweir%' AND backend_xid IS NOT NULL";
        Some(self.server.sql(&format!("SELECT EXISTS ({sql})")) == "t")
    }
}

#[test]
#[ignore = "needs PostgreSQL: run tests/with-services"]
fn the_source_survives() {
    source_survives(&mut case());
}

#[test]
#[ignore = "needs PostgreSQL: run tests/with-services"]
fn the_following_source_survives() {
    source_survives(&mut Case::<false>::on(PostgresServer::start(None)));
}

#[test]
#[ignore = "needs PostgreSQL: run tests/with-services"]
fn the_sink_survives() {
    sink_survives(&mut case());
}
