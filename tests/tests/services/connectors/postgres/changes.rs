//! Totals that follow a table.

use std::fmt::Write;

use keyweir_tests::{NodeProcess, PostgresServer, Process, wait_for};

use super::{Case, case};
use crate::connectors::program::{FILE_SINK, Program};

const TOTALS: &str =
    "SELECT shop, count(*) AS n, sum(amount) AS total, sum(length(note)) AS letters FROM orders GROUP BY shop";
/// Too long for its row, so that an update which leaves it alone doesn't send it.
const LONG_NOTE: &str = "(SELECT string_agg(md5(i::text), '') FROM generate_series(1, 300) i)";

fn source(case: &Case) -> String {
    format!("[[source]]\nname = 'orders'\n{}table = 'orders'\nchanges = true\n", case.keys())
}

fn start(case: &Case) -> NodeProcess {
    let node = NodeProcess::start(&[], &[]);
    let rest = format!(
        "[[stage]]\ntype = 'sql'\nname = 'totals'\nquery = '{TOTALS}'\n[[sink]]\ntype = 'table'\nname = 'shops'\nkey = 'shop'"
    );
    node.api.submit(&format!("name = 'sales'\nkey_groups = 2\n{}{rest}", source(case))).json().unwrap();
    node
}

fn with_orders() -> Case {
    let case = case();
    case.server.sql("CREATE TABLE orders (id int PRIMARY KEY, shop int, amount numeric(9, 2), note text)");
    case.server.sql("INSERT INTO orders SELECT i, i % 7, i / 100.0, '' FROM generate_series(1, 3000) i");
    case
}

#[track_caller]
fn wait_for_totals(node: &NodeProcess, server: &PostgresServer) {
    let exact = format!("SELECT json_build_array(shop, n, trim_scale(total), letters) FROM ({TOTALS}) t ORDER BY shop");
    let expected = server.sql(&exact);
    wait_for("the totals", || {
        let rows = node.api.rows("shops", 100)?;
        let row = |it: &serde_json::Value| {
            format!("[{}]", ["shop", "n", "total", "letters"].map(|name| it[name].to_string()).join(", "))
        };
        let found = rows.iter().map(row).collect::<Vec<_>>().join("\n");
        (found == expected).then_some(()).ok_or(format!("they are\n{found}\nand should be\n{expected}"))
    });
}

/// Statements of every kind, some of them rolled back.
fn random_changes(random: &mut fastrand::Rng) -> String {
    let mut script = String::new();
    for _ in 0..300 {
        let (id, other, shop) = (random.u32(..3100), random.u32(..3100), random.u8(..9));
        let statement = match random.u8(..7) {
            0 => format!("INSERT INTO orders VALUES ({id}, {shop}, 1.25, 'é') ON CONFLICT DO NOTHING"),
            1 => format!("DELETE FROM orders WHERE id = {id}"),
            2 => format!("UPDATE orders SET note = {LONG_NOTE} WHERE id IN ({id}, {})", id % 20),
            3 => format!(
                "UPDATE orders SET id = {other} WHERE id = {} AND NOT EXISTS (SELECT FROM orders WHERE id = {other})",
                id % 20
            ),
            4 => "BEGIN; DELETE FROM orders WHERE id < 50; ROLLBACK".to_owned(),
            _ => format!("UPDATE orders SET shop = {shop}, amount = amount + 0.01 WHERE id IN ({id}, {})", other % 20),
        };
        writeln!(script, "{statement}; SELECT pg_sleep(0.003);").unwrap();
    }
    script
}

#[test]
#[ignore = "needs PostgreSQL: run tests/with-services"]
fn totals_follow_a_table_through_kills() {
    let (mut case, mut random, scratch) = (with_orders(), fastrand::Rng::with_seed(19), Program::new());
    let mut node = None;
    for round in 0..4 {
        let script = random_changes(&mut random);
        let mut writer = Process::start(
            &mut case.server.psql(&script.split(';').map(str::trim).collect::<Vec<_>>()),
            &scratch.path("log"),
        );
        let node = node.get_or_insert_with(|| start(&case));
        for _ in 0..2 {
            let lines = writer.output().lines().count() + random.usize(..150);
            wait_for("changes", || (writer.output().lines().count() >= lines.min(300)).then_some(()).ok_or("too few"));
            node.restart();
        }
        assert!(writer.wait().success());
        if round == 1 {
            case.server.restart();
        } else if round == 2 {
            case.server.sql(
                "BEGIN; TRUNCATE orders; INSERT INTO orders SELECT i, 1, 1, '' FROM generate_series(1, 99) i; COMMIT",
            );
        }
        wait_for_totals(node, &case.server);
    }
}

#[test]
#[ignore = "needs PostgreSQL: run tests/with-services"]
fn the_slot_moves_on_while_the_table_is_quiet_is_made_again_and_goes_with_the_job() {
    let case = with_orders();
    let (server, mut node) = (&case.server, start(&case));
    wait_for_totals(&node, server);
    let wait_until = |condition: &str| {
        wait_for(condition, || (server.sql(&format!("SELECT {condition}")) == "t").then_some(()).ok_or("it is false"));
    };
    server.sql("INSERT INTO events (seq) SELECT generate_series(1, 1000)");
    let end = server.sql("SELECT pg_current_wal_lsn()");
    wait_until(&format!("confirmed_flush_lsn >= '{end}' FROM pg_replication_slots"));

    node.process.kill();
    wait_until("NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name LIKE 'keyweir%')");
    server.sql("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots");
    server.sql("DELETE FROM orders WHERE shop = 3; UPDATE orders SET amount = 1 WHERE id < 9");
    node.restart();
    wait_for_totals(&node, server);
    server.sql("ALTER TABLE orders ALTER amount TYPE numeric(9, 0)");
    wait_for_totals(&node, server);

    assert_eq!(node.command(&["job", "cancel", "sales"]).0, 0);
    wait_until("NOT EXISTS (SELECT FROM pg_replication_slots) AND NOT EXISTS (SELECT FROM pg_publication)");

    server.sql("CREATE PUBLICATION theirs FOR TABLE events");
    server.sql("SELECT pg_create_logical_replication_slot('others', 'pgoutput')");
    for (slot, words) in [("theirs", "the publication theirs is there"), ("others", "the slot others is there")] {
        let said = Program::new().run(&format!("{}slot = '{slot}'\n{FILE_SINK}", source(&case)), 2);
        assert!(said.contains(words), "{said}");
    }
    server.sql("ALTER TABLE orders DROP CONSTRAINT orders_pkey");
    let said = Program::new().run(&(source(&case) + FILE_SINK), 2);
    assert!(said.contains("give it a primary key"), "{said}");
}
