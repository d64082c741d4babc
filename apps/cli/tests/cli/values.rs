//! Numbers, times and text through whole jobs.

use crate::program::{Folder, Ran};

/// Runs `stages` over a CSV file whose time is `t`, into CSV.
fn run(input: &str, stages: &str) -> (Ran, String) {
    let source = "name = 'a'\nrejects = 'rejects.jsonl'\n[[source]]\ntype = 'file'\npath = 'in.csv'\ntime = 't'";
    let folder = Folder::with("job.toml", format!("{source}\n{stages}\n[[sink]]\ntype = 'stdout'\nformat = 'csv'\n"));
    folder.write("in.csv", input);
    (folder.run("run job.toml"), std::fs::read_to_string(folder.path("rejects.jsonl")).unwrap_or_default())
}

fn window(select: &str) -> String {
    format!("[[stage]]\ntype = 'tumbling'\nname = 'w'\nsize = '1m'\nselect = \"{select}\"")
}

/// The last `count` columns of each result.
fn columns(ran: &Ran, count: usize) -> Vec<String> {
    let last = |line: &str| line.split(',').skip(line.split(',').count() - count).collect::<Vec<_>>().join(",");
    ran.stdout.lines().skip(1).map(last).collect()
}

#[test]
fn numbers_that_were_floats_lose_no_result() {
    let trades = "t,price,quantity\n1741000000,1.1370200000000001,0.00031099999999999997\n1741000001,1.137,250\n";
    let ran = run(trades, &window("round(sum(price * quantity) / sum(quantity), 12) AS vwap")).0.succeeds();
    assert_eq!(columns(&ran, 1), ["1.137000000025"]);

    let samples = "t,x\n1741000000,0.01\n1741000001,-0.02\n1741000002,0.03\n";
    let ran = run(samples, &window("round(avg(x * x) - avg(x) * avg(x), 10) AS v")).0.succeeds();
    assert_eq!(columns(&ran, 1), ["0.0004222222"]);
}

#[test]
fn dust_in_a_quantity_loses_neither_its_trade_nor_its_candle() {
    let trades =
        "time,price,quantity\n1741000000,1.5,5.551115123125783e-17\n1741000001,1.6,12000000\n1741000002,2,1e-100\n";
    let ran = Folder::with("t.csv", trades).run("ohlc t.csv").succeeds();
    assert_eq!(columns(&ran, 3), ["12000000.000000000000000055511151231258,3,1.6"]);
}

const HUGE: &str = "t,v\n1741000000,9.0e37\n1741000001,9.0e37\n1741000002,-9.0e37\n1741000003,-9.0e37\n1741000100,1\n";

#[test]
fn a_result_that_overflows_fails_the_run_and_later_ones_are_given() {
    let (ran, rejects) = run(HUGE, "[[stage]]\ntype = 'running'\nname = 'r'\nselect = 'sign(sum(v)) AS s'");
    assert_eq!((ran.status, columns(&ran, 1).concat()), (Some(1), "1101".to_owned()), "{ran:?}");
    assert!(rejects.lines().count() == 1 && rejects.contains("overflow"), "{rejects}");

    let (ran, _) = run(HUGE, &window("sum(abs(v)) AS s"));
    assert_eq!((ran.status, columns(&ran, 1).concat()), (Some(1), "1".to_owned()), "{ran:?}");
}

#[test]
fn a_rule_that_overflows_takes_no_other_match_with_it() {
    let rule = |name: &str, when: &str| format!("[[stage.rule]]\nname = '{name}'\nwhen = '{when}'\nwithin = '1m'\n");
    let rules = [rule("high", "sum(v) = 1"), rule("second", "count(*) = 2"), rule("low", "sum(v) < 0")].concat();
    let (ran, rejects) = run(HUGE, &format!("[[stage]]\ntype = 'rules'\nname = 'r'\n{rules}"));
    let fired: Vec<_> = ran.stdout.lines().skip(1).map(|line| line.split(',').next().unwrap()).collect();
    assert_eq!((ran.status, fired), (Some(1), vec!["second", "high"]), "{ran:?}");
    assert!(rejects.contains("rule `high`: overflow") && rejects.contains("rule `low`: overflow"), "{rejects}");
}

#[test]
fn a_date_and_an_interval_keep_their_meaning_from_stage_to_stage() {
    let map = "[[stage]]\ntype = 'map'\nselect = \"*, CAST(t AS DATE) AS day, n * INTERVAL '1 day' AS wait\"";
    let rule = "[[stage]]\ntype = 'rules'\nname = 'r'\n[[stage.rule]]\nname = 'quick'\n\
        when = \"max(e - t) < INTERVAL '1 hour' AND flag = true\"\nselect = 'day + 30 AS due, t + wait AS ready'";
    let ran = run("t,e,n,flag\n1741000000000,1741000005000,2,1\n", &format!("{map}\n{rule}")).0.succeeds();
    assert_eq!(columns(&ran, 2), ["2025-04-02T00:00:00Z,2025-03-05T11:06:40Z"]);
}

#[test]
fn versions_are_told_apart() {
    let versions = "v,t\n1.10,1741000000\n1.1,1741000001\n2.0.1,1741000002\n";
    let select = "count(DISTINCT v) AS n, count(*) FILTER (WHERE v = '1.10') AS tens, first(v) AS v";
    assert_eq!(columns(&run(versions, &window(select)).0.succeeds(), 3), ["3,1,1.10"]);
}
