//! A source with no event time moves none.

use keyweir::{ErrorKind, Node};

use crate::live::{Live, pipeline, record, source};

const SECTORS: &str = "[[source]]\ntype = 'file'\npath = 'sectors.csv'\n";
const TRADES: &str = "[[source]]\ntype = 'file'\npath = 'trades.jsonl'\ntime = 't'\nlag = '0s'\n";
const ENRICH: &str = "[[stage]]\ntype = 'running'\nname = 'r'\nkey = 'k'\nselect = 'v, last(sector) AS sector'\n";

#[tokio::test]
async fn a_reference_file_comes_before_every_event_however_long_it_is() {
    let others: String = (0..20_000).map(|key| format!("{key},none\n")).collect();
    let sectors = format!("k,sector\na,coal\n{others}a,oil\n");
    let trades = [record("a", -900_000_000, 1), record("a", 10, 2), record("a", 100, 3)].concat();
    for (settings, last) in [("", "oil"), ("order = 'arrival'\n", "oil"), ("expire = '1m'\n", "")] {
        let parts = [TRADES, SECTORS, ENRICH, "having = 'v IS NOT NULL'\n", settings].concat();
        let live = Live::start(&parts, &[("trades.jsonl", &trades), ("sectors.csv", &sectors)]).await;
        assert_eq!(live.job.finished().await.unwrap().late, 0);
        let results = live.results(3).await;
        assert!(results[0].ends_with(",1,oil"), "{settings}{results:?}");
        assert_eq!(results[2], format!("a,01:40,3,{last}"), "{settings}");
    }
}

#[tokio::test]
async fn a_reference_row_has_no_time_and_rules_count_it() {
    let files = [("trades.jsonl", &*record("a", 10, 2)), ("sectors.csv", "k,sector\na,oil\n")];
    let live = Live::start(&[TRADES, SECTORS, ENRICH].concat(), &files).await;
    assert_eq!(live.results(2).await, ["a,,,oil", "a,00:10,2,oil"]);

    let rules = "[[stage]]\ntype = 'rules'\nname = 'r'\nkey = 'k'\n\
        [[stage.rule]]\nname = 'listed'\nsequence = ['sector IS NOT NULL', 'v > 0']\n\
        [[stage.rule]]\nname = 'streak'\nwhen = 'count(*) > 5'\ndays = 2\n";
    let live = Live::start(&[TRADES, SECTORS, rules].concat(), &files).await;
    assert_eq!(live.results(1).await, ["listed,a,00:10"]);
}

#[tokio::test]
async fn posted_rows_take_the_watermark_and_leave_it_where_it_is() {
    let updates = "[[source]]\ntype = 'http'\n";
    let trades = "[[source]]\ntype = 'file'\npath = 'trades.jsonl'\nfollow = true\ntime = 't'\nlag = '1m'\n";
    let files = [("trades.jsonl", &*[record("a", 0, 1), record("a", 70, 2)].concat())];
    let live = Live::start(&[trades, updates, ENRICH].concat(), &files).await;
    assert_eq!(live.results(1).await, ["a,00:00,1,"]);
    live.job.send(r#"{"k": "a", "sector": "oil"}"#, None).await.unwrap();
    assert_eq!(live.results(2).await[1], "a,00:10,,oil");
    live.append("trades.jsonl", &[record("a", 20, 3), record("b", 200, 0)].concat());
    assert_eq!(live.results(4).await[2..], ["a,00:20,3,oil", "a,01:10,2,oil"]);
    assert_eq!(live.strays().await, (0, 0));
}

#[tokio::test]
async fn posted_rows_follow_all_of_a_timed_file() {
    let live =
        Live::start(&[TRADES, "[[source]]\ntype = 'http'\n", ENRICH].concat(), &[("trades.jsonl", &record("a", 5, 1))])
            .await;
    assert_eq!(live.results(1).await, ["a,00:05,1,"]);
    live.job.send(r#"{"k": "a", "sector": "oil"}"#, None).await.unwrap();
    assert_eq!(live.results(2).await[1], "a,00:05.000000001,,oil");
}

#[tokio::test]
async fn a_window_of_timed_and_untimed_records_is_refused() {
    let window = "[[stage]]\ntype = 'session'\nname = 'w'\ngap = '1m'\nselect = 'count(*)'\n";
    let (parts, files) = ([&source("1s"), SECTORS, window].concat(), [("sectors.csv", "k\na\n")]);
    let checked = pipeline(&parts, &files).0.check().unwrap_err();
    assert!(checked.kind() == ErrorKind::Invalid && checked.to_string().contains("have no time"), "{checked}");
    let (job, _folder) = pipeline(&parts, &files);
    assert_eq!(Node::temporary().await.unwrap().submit(job).await.unwrap_err(), checked);
    pipeline(&[SECTORS, window].concat(), &files).0.check().unwrap();
}

#[tokio::test]
async fn a_reference_row_starts_no_absence_and_its_result_is_in_no_window() {
    let files = [("trades.jsonl", &*record("a", 10, 2)), ("sectors.csv", "k,sector\na,oil\n")];
    let window = "[[stage]]\ntype = 'tumbling'\nname = 'w'\nsize = '1m'\nselect = 'count(*), last(sector)'\n";
    let live = Live::start(&[TRADES, SECTORS, ENRICH, window].concat(), &files).await;
    assert_eq!(live.job.finished().await.unwrap().left_out, 1);
    assert_eq!(live.results(1).await, ["00:00,01:00,1,oil"]);

    let rules = "[[stage]]\ntype = 'rules'\nname = 'r'\nkey = 'k'\n\
        [[stage.rule]]\nname = 'silent'\nnot_followed_by = 'v > 0'\nwithin = '1m'\n";
    let live = Live::start(&[TRADES, SECTORS, rules].concat(), &files).await;
    assert_eq!(live.job.finished().await.unwrap().written, 0);
}

#[tokio::test]
async fn a_table_has_the_result_of_an_event_that_waited_while_a_posted_row_went_by() {
    let trades = "[[source]]\ntype = 'file'\npath = 'trades.jsonl'\nfollow = true\ntime = 't'\nlag = '1m'\n";
    let sums = "[[stage]]\ntype = 'running'\nname = 'r'\nkey = 'k'\nselect = 'sum(v) AS v'\n\
        [[sink]]\ntype = 'table'\nname = 'latest'\nkey = 'k'\n";
    let files = [("trades.jsonl", &*[record("b", 0, 0), record("a", 10, 1), record("b", 70, 0)].concat())];
    let live = Live::start(&[trades, "[[source]]\ntype = 'http'\n", sums].concat(), &files).await;
    live.results(1).await;
    live.job.send(r#"{"k": "a", "v": 100}"#, None).await.unwrap();
    live.row("latest", "a", "\"v\":100").await;
    live.append("trades.jsonl", &record("b", 200, 0));
    live.row("latest", "a", "\"v\":101").await;
}
