//! A feed that Python's `websockets` serves.

use keyweir_tests::{NodeProcess, Process, free_port, keyweir, python, wait_for};
use serde_json::Value;

use super::program::{FILE_SINK, Program};
use crate::nats_security::make_certificate;

fn serve(folder: &std::path::Path) -> (Process, String) {
    make_certificate(folder, "ca", None);
    make_certificate(folder, "server", Some("ca"));
    let port = free_port().to_string();
    let mut server = Process::start(python("feed.py", &[&port]).arg(folder), &folder.join("feed.log"));
    server.wait_for_output("listening");
    (server, format!("wss://127.0.0.1:{port}/trades"))
}

fn source(url: &str, key: &str) -> String {
    format!(
        "[[source]]\ntype = 'websocket'\nurl = '{url}'\nca_file = 'ca.pem'\nheaders = {{ X-Api-Key = '{key}' }}\n\
         send = ['subscribe']\nkeep_alive = 'ping'\nkeep_alive_every = '50ms'\nrecords = 'data'\n"
    )
}

#[test]
#[ignore = "needs Python's websockets: run tests/with-services"]
fn each_trade_that_is_heard_counts_once_and_each_gap_is_recorded() {
    let mut node = NodeProcess::start(&["--files", "files"], &[]);
    let (_server, url) = serve(&node.path("files"));
    let stage =
        "[[stage]]\ntype = 'running'\nname = 'seen'\norder = 'arrival'\nselect = 'connection, n, count(*) AS count'";
    node.api.submit(&format!("name = 'feed'\n{}{stage}\n{FILE_SINK}", source(&url, "the-key"))).json().unwrap();
    let (out, mut random) = (node.path("files/out.jsonl"), fastrand::Rng::with_seed(19));
    let heard = |connection: u64, n: u64| {
        let text = std::fs::read_to_string(&out).unwrap_or_default();
        let results = text.lines().map_while(|line| serde_json::from_str::<Value>(line).ok());
        let trades: Vec<_> =
            results.map(|it| ["connection", "n", "count"].map(|name| it[name].as_u64().unwrap())).collect();
        trades.last().is_some_and(|last| last[0] >= connection && last[1] >= n).then_some(trades).ok_or("too few")
    };
    let mut trades = wait_for("trades", || heard(3, 0));
    for _ in 0..5 {
        node.restart();
        let (connection, n) = (trades[trades.len() - 1][0] + 1, random.u64(..200));
        trades = wait_for("trades", || heard(connection, n));
    }
    assert!(trades.iter().zip(1..).all(|(trade, count)| trade[2] == count));
    let connections: Vec<_> = trades.chunk_by(|a, b| a[0] == b[0]).collect();
    assert!(connections.iter().all(|trades| trades.iter().zip(0..).all(|(trade, n)| trade[1] == n)));
    assert_eq!([0, 1, 2].map(|at| connections[at].len()), [90; 3]);

    let gaps = wait_for("the gaps", || {
        let (_, shown) = node.command(&["job", "show", "feed"]);
        let gaps: Vec<_> = shown.lines().filter(|line| line.starts_with("gap in")).map(str::to_owned).collect();
        (gaps.len() >= connections.len() - 1).then_some(gaps).ok_or(shown)
    });
    for (gap, cause) in gaps.iter().zip(["(maintenance)", "broke", "longer than 16 MiB", "was stopped"]) {
        assert!(gap.contains(cause), "{gap}");
    }
}

#[test]
#[ignore = "needs Python's websockets: run tests/with-services"]
fn a_wrong_key_or_certificate_is_named() {
    let (program, stranger) = (Program::new(), Program::new());
    let (_server, url) = serve(&program.path(""));
    let mut process = program.start(&(source(&url, "another") + FILE_SINK));
    assert!(!process.wait().success() && process.output().contains("403"), "{}", process.output());
    make_certificate(&stranger.path(""), "ca", None);
    let said = stranger.run(&(source(&url, "the-key") + FILE_SINK), 1);
    assert!(said.contains("certificate"), "{said}");
}

#[test]
#[ignore = "needs Python's websockets: run tests/with-services"]
fn ohlc_makes_live_candles_in_one_command() {
    let folder = Program::new();
    let ((_server, url), mut command) = (serve(&folder.path("")), keyweir());
    command.args(["ohlc", &url, "--header", "X-Api-Key: the-key", "--send", "subscribe", "--keep-alive", "ping"]);
    command
        .args(["--keep-alive-every", "50ms"])
        .env("SSL_CERT_FILE", folder.path("ca.pem"))
        .env("TMPDIR", folder.path(""));
    let mut process = Process::start(&mut command, &folder.path("log"));
    process.wait_for_output("2025-03-03T11:06:00Z,2025-03-03T11:07:00Z,1.5,20.5,1.5,20.5,20,20,11\n");
}
