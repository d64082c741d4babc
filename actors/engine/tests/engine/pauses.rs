//! A pause in the input costs no result.

use crate::live::{Live, record, source};

const RUNNING: &str = "[[stage]]\ntype = 'running'\nname = 'sums'\nkey = 'k'\nselect = 'sum(v) AS v'\n";
const TABLE: &str = "[[sink]]\ntype = 'table'\nname = 'latest'\nfrom = 'sums'\nkey = 'k'\n";

fn window(name: &str, settings: &str) -> String {
    format!("[[stage]]\ntype = 'tumbling'\nname = '{name}'\nselect = 'sum(v) AS v'\n{settings}\n")
}

#[tokio::test]
async fn a_windows_results_are_in_time_for_the_next_window_after_a_pause() {
    let minutes = window("minutes", "from = 'live'\nkey = 'k'\nsize = '1m'");
    let live =
        Live::start(&[&source("1ms"), RUNNING, &minutes, &window("all", "size = '5m'"), TABLE].concat(), &[]).await;
    let keys: Vec<_> = (0..500).map(|key| key.to_string()).collect();
    live.post(&keys.iter().map(|key| (key.as_str(), 10, 1)).collect::<Vec<_>>()).await;
    live.row("latest", "499", "\"v\":1").await;
    live.post(&[("0", 600, 1)]).await;
    assert_eq!(live.results(1).await, ["00:00,05:00,500"]);
    assert_eq!(live.strays().await, (0, 0));
}

#[tokio::test]
async fn a_record_within_the_lag_counts_after_a_pause_and_the_table_has_the_last_total() {
    let live = Live::start(&[&source("2s"), RUNNING, TABLE].concat(), &[]).await;
    live.post(&[("b", 10, 5), ("a", 10, 1), ("c", 9, 7)]).await;
    assert_eq!(live.results(3).await, ["c,00:09,7", "a,00:10,1", "b,00:10,5"]);

    live.post(&[("a", 9, 100)]).await;
    assert_eq!(live.results(4).await[3], "a,00:09,101");
    live.row("latest", "a", "\"v\":101").await;
    live.post(&[("new", 9, 2)]).await;
    live.post(&[("new", 8, 3)]).await;
    assert_eq!(live.results(6).await[4..], ["new,00:08,3", "new,00:09,5"]);
    assert_eq!(live.strays().await, (0, 1));
}

#[tokio::test]
async fn a_pause_fires_an_alert_but_no_absence_and_closes_no_window_after_it() {
    let rules = "[[stage]]\ntype = 'rules'\nname = 'rules'\nkey = 'k'\n\
        [[stage.rule]]\nname = 'big'\nwhere = 'v > 9'\nwhen = 'count(*) > 0'\nfire = 'every'\n\
        [[stage.rule]]\nname = 'unpaid'\nwhere = 'v = 1'\nnot_followed_by = 'v = 2'\nwithin = '1500ms'\n";
    let counts = "[[stage]]\ntype = 'tumbling'\nname = 'n'\nsize = '1s'\nselect = 'list(k) AS keys'\n";
    let table = "[[sink]]\ntype = 'table'\nname = 'alerts'\nfrom = 'rules'\nkey = 'k'\n";
    let live = Live::start(&[&source("2s"), rules, counts, table].concat(), &[]).await;
    live.post(&[("paid", 10, 1), ("unpaid", 10, 1), ("big", 12, 10)]).await;
    live.row("alerts", "big", "big").await;
    live.post(&[("paid", 11, 2), ("early", 10, 10), ("clock", 60, 0)]).await;
    let expected = [r#"00:10,00:11,"[""early""]""#, r#"00:11,00:12,"[""unpaid""]""#, r#"00:12,00:13,"[""big""]""#];
    assert_eq!(live.results(3).await, expected);
    assert_eq!(live.strays().await, (0, 0));
}

#[tokio::test]
async fn distinct_tells_repeats_by_their_times_while_its_timers_wait() {
    let distinct = "[[stage]]\ntype = 'distinct'\nname = 'd'\nkey = 'k'\nwithin = '500ms'\n\
        [[stage]]\ntype = 'map'\nselect = 'v'\n";
    let live = Live::start(&[&source("2s"), distinct].concat(), &[]).await;
    live.post(&[("a", 10, 1), ("a", 10, 2), ("a", 12, 3)]).await;
    assert_eq!(live.results(2).await, ["1", "3"]);
    live.post(&[("a", 10, 4), ("a", 11, 5), ("a", 11, 6), ("a", 13, 7)]).await;
    assert_eq!(live.results(4).await, ["1", "3", "5", "7"]);
}

#[tokio::test]
async fn a_silent_source_holds_back_only_the_windows_that_its_lag_can_reach() {
    let file = "[[source]]\ntype = 'file'\npath = 'past.jsonl'\ntime = 't'\n";
    let past = [record("a", 10, 1), record("a", 70, 2), record("a", 140, 4)].concat();
    let live =
        Live::start(&[file, &source("30s"), &window("w", "size = '1m'")].concat(), &[("past.jsonl", &past)]).await;
    assert_eq!(live.results(1).await, ["00:00,01:00,1"]);

    live.post(&[("a", 20, 100), ("a", 110, 10), ("a", 300, 0)]).await;
    assert_eq!(live.results(3).await[1..], ["01:00,02:00,12", "02:00,03:00,4"]);
    assert_eq!(live.strays().await, (1, 0));
    let late = live.job.rejects(None, 10).await.unwrap().rejects.remove(0);
    assert_eq!(late.rejected.record, record("a", 20, 100).trim());
}

#[tokio::test]
async fn another_sources_times_make_nothing_late_for_a_stage_that_does_not_read_it() {
    let file = "[[source]]\ntype = 'file'\nname = 'past'\npath = 'past.jsonl'\ntime = 't'\n";
    let (both, own) = (window("both", "size = '1m'"), window("own", "from = 'live'\nsize = '1m'"));
    let table = "[[sink]]\ntype = 'table'\nname = 'closed'\nfrom = 'both'\nkey = 'v'\n";
    let past = [record("a", 10, 1), record("a", 900, 2)].concat();
    let live = Live::start(&[file, &source("1s"), &both, &own, table].concat(), &[("past.jsonl", &past)]).await;
    live.row("closed", "1", "window_end").await;
    live.post(&[("a", 20, 7), ("a", 1000, 0)]).await;
    assert_eq!(live.results(1).await, ["00:00,01:00,7"]);
    assert_eq!(live.strays().await, (1, 0));
}

#[tokio::test]
async fn a_stage_in_arrival_order_loses_nothing_to_a_table_or_a_window() {
    let counts = "[[stage]]\ntype = 'tumbling'\nname = 'n'\nsize = '1m'\nselect = 'count(*) AS n'\n";
    let live = Live::start(&[&source("0s"), RUNNING, "order = 'arrival'\n", counts, TABLE].concat(), &[]).await;
    live.post(&[("b", 10, 0), ("a", 70, 1)]).await;
    assert_eq!(live.results(1).await, ["00:00,01:00,1"]);
    live.post(&[("a", 9, 100)]).await;
    live.row("latest", "a", "\"v\":101").await;
    crate::until(async || live.strays().await == (0, 1)).await;
    live.post(&[("b", 130, 0)]).await;
    assert_eq!(live.results(2).await[1], "01:00,02:00,2");
}

#[tokio::test]
async fn an_answer_or_a_start_that_a_pause_has_put_out_of_order_raises_no_false_absence() {
    let rules = "[[stage]]\ntype = 'rules'\nname = 'rules'\nkey = 'k'\n\
        [[stage.rule]]\nname = 'seen'\nwhere = 'v = 9'\nwhen = 'count(*) > 0'\n\
        [[stage.rule]]\nname = 'unpaid'\nwhere = 'v = 1'\nnot_followed_by = 'v = 2'\nwithin = '30s'\n";
    let live = Live::start(&[&source("2s"), rules].concat(), &[]).await;
    live.post(&[("paid", 0, 1), ("paid", 30, 0), ("early", 30, 2), ("stale", 30, 1), ("open", 30, 9)]).await;
    assert_eq!(live.results(1).await, ["seen,open,00:30"]);
    live.post(&[("paid", 29, 2), ("early", 29, 1), ("stale", 29, 2), ("open", 29, 1), ("clock", 500, 9)]).await;
    assert_eq!(live.results(4).await[1..], ["unpaid,open,00:59", "unpaid,stale,01:00", "seen,clock,08:20"]);
}

#[tokio::test]
async fn a_key_does_not_expire_between_the_results_of_windows_that_the_end_closes() {
    let file = "[[source]]\ntype = 'file'\npath = 'past.jsonl'\ntime = 't'\n";
    let sliding =
        "[[stage]]\ntype = 'sliding'\nname = 'w'\nkey = 'k'\nsize = '3m'\nslide = '1m'\nselect = 'sum(v) AS v'\n";
    let live =
        Live::start(&[file, sliding, RUNNING, "expire = '90s'\n"].concat(), &[("past.jsonl", &record("a", 10, 1))])
            .await;
    assert_eq!(live.results(3).await[2], "a,02:59.999999999,3");
}
