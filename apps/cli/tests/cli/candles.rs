//! What `keyweir ohlc` makes of small files.

use crate::program::Folder;

const HEADER: &str = "symbol,window_start,window_end,open,high,low,close,volume,count,vwap\n";

/// The candles of `trades`, with the date and the header left off.
fn candles(options: &str, trades: &str) -> String {
    let ran = Folder::with("t.csv", trades).run(&format!("ohlc t.csv {options}")).succeeds();
    ran.stdout.strip_prefix(HEADER).unwrap().replace("2025-03-03T", "")
}

#[test]
fn the_sample_gives_a_candle_for_each_symbol_and_minute() {
    let sample = include_str!("../../../trading/sample/trades.csv");
    let candles = candles("", sample);
    let counts: Vec<usize> = candles.lines().map(|line| line.split(',').nth(8).unwrap().parse().unwrap()).collect();
    assert_eq!((counts.len(), counts.iter().sum()), (6, sample.lines().count() - 1));
}

#[test]
fn prices_go_by_time_and_sums_are_exact() {
    let trades = "time,price,size\n1740996009,4,0.1\n1740996001,1,0.2\n1740996009,2,0.1\n1740996060,0,1\n";
    assert_eq!(candles("", trades), "t,10:00:00Z,10:01:00Z,1,4,1,2,0.4,3,2\n");
}

#[test]
fn empty_candles_lie_between_a_symbol_s_trades_in_order_of_time() {
    let trades = "symbol,time,price,size\nB,1740996000,2,1\nC,1740996001,3,1\nA,1740996060,1,1\nB,1740996180,5,1\n";
    let expected = "B,10:00:00Z,10:01:00Z,2,2,2,2,1,1,2\nC,10:00:00Z,10:01:00Z,3,3,3,3,1,1,3\n\
        A,10:01:00Z,10:02:00Z,1,1,1,1,1,1,1\nB,10:01:00Z,10:02:00Z,2,2,2,2,0,0,\n\
        B,10:02:00Z,10:03:00Z,2,2,2,2,0,0,\nB,10:03:00Z,10:04:00Z,5,5,5,5,1,1,5\n";
    assert_eq!(candles("--fill", trades), expected);
    assert_eq!(candles("--fill --lag 0s", trades), expected);
}

#[test]
fn a_gap_too_long_to_fill_is_reported() {
    let folder = Folder::with("t.csv", "time,price,size\n1000000000,1,1\n1740996000,2,1\n1740996001,2,1\n");
    let ran = folder.run("ohlc t.csv --fill --interval 1s").succeeds();
    assert!(ran.stdout.lines().count() == 4 && ran.stderr.contains("left unfilled"), "{ran:?}");
}

#[test]
fn of_repeats_in_one_candle_the_earliest_counts() {
    let trades = "id,time,price,size\n2,1740996030,9,1\n1,1740996020,3,1\n2,1740996010,5,1\n2,1740996060,7,1\n";
    assert_eq!(
        candles("--unique id", trades),
        "t,10:00:00Z,10:01:00Z,5,5,3,3,2,2,4\nt,10:01:00Z,10:02:00Z,7,7,7,7,1,1,7\n"
    );
}

#[test]
fn the_summary_and_the_rejects_account_for_every_record() {
    let trades =
        "time,price,size\n1740996070,1,1\n1740996071,1,1\n1740996072,1,0\n1740996000,1,1\n1740996073,\u{1b}c,1\n";
    let folder = Folder::with("t.csv", trades);
    let ran = folder.run("ohlc t.csv --lag 1s --rejects rejects.jsonl").succeeds();
    assert!(ran.stderr.contains("5 read, 1 left out, 1 late, 1 rejected"), "{}", ran.stderr);
    assert!(ran.stderr.contains("time = time, price = price, quantity = size") && !ran.stderr.contains('\u{1b}'));
    let rejects = folder.read("rejects.jsonl");
    assert!(rejects.lines().count() == 2 && rejects.contains("t.csv:5") && rejects.contains("t.csv:6"), "{rejects}");
}

#[test]
fn quotes_among_trades_are_left_out() {
    let trades = "time,type,price,size,bid\n1740996000,quote,,,1\n1740996001,trade,2,1,\n1740996002,quote,,0,1\n\
        1740996003,trade,,1,\n1740996004,quote,,,1\n";
    let ran = Folder::with("t.csv", trades).run("ohlc t.csv").succeeds();
    assert!(ran.stderr.contains("5 read, 3 left out, 0 late, 1 rejected"), "{}", ran.stderr);
}

#[test]
fn candles_below_a_day_follow_the_zone_s_clock() {
    let trades = "time,price,size\n2025-03-03 10:05:00,1,1\n2025-03-03 10:50:00,1,1\n2025-03-03 12:00:00,1,1\n";
    let expected = "t,04:30:00Z,05:30:00Z,1,1,1,1,2,2,1\nt,05:30:00Z,06:30:00Z,1,1,1,1,0,0,\n\
        t,06:30:00Z,07:30:00Z,1,1,1,1,1,1,1\n";
    assert_eq!(candles("--interval 1h --time-zone Asia/Kolkata --fill", trades), expected);
}

#[test]
fn mostly_rejects_is_a_failure() {
    Folder::with("t.csv", "time,price,size\n1,1,1\n2,1,1\n").run("ohlc t.csv").fails(1, "--time-unit");
}

#[test]
fn an_empty_file_gives_only_the_header() {
    assert_eq!(candles("", ""), "");
}

#[test]
fn a_wrong_command_changes_no_file() {
    let trades = "time,price,size\n1740996000,1,1\n";
    let folder = Folder::with("t.csv", trades);
    for (options, words) in [
        ("--out ./t.csv", "would overwrite the input t.csv"),
        ("--rejects t.csv", "would overwrite the input t.csv"),
        ("--out o --rejects ./o", "the same file"),
        ("--out none/o.csv", "none does not exist"),
        ("--interval 0s", "--interval"),
        ("--interval fortnight", "fortnight"),
        ("--time-zone Mars/Olympus", "Mars/Olympus"),
        ("--time-format dd/mm", "--time-format"),
        ("--threads 0", "--threads"),
        ("--price cost", "--price cost"),
        ("missing.csv", "missing.csv does not exist"),
    ] {
        assert_eq!(folder.run(&format!("ohlc t.csv {options}")).fails(2, words).stdout, "");
        assert_eq!(folder.contents("").into_values().collect::<Vec<_>>(), [trades.as_bytes()]);
    }
}

#[test]
fn a_wrong_option_is_one_line_that_says_what_to_do() {
    for (command, words) in [
        ("ohlc t.csv --interval 5", "--interval"),
        ("ohlc t.csv --lag -1s", "--lag"),
        ("ohlc t.csv --intervall 5m", "a similar argument exists: '--interval'"),
        ("ohlc", "required"),
    ] {
        let message = Folder::new().run(command).fails(2, words).stderr;
        assert_eq!(message.lines().count(), 1, "{message}");
    }
}

#[test]
fn a_reading_that_rests_on_a_guess_draws_a_warning() {
    for (trades, words) in [
        ("time;price;quantity\n2025-03-01 12:00:00;1.085;2,5\n", "taken to separate thousands"),
        ("time,sym_root,sym_suffix,price,size\n2025-03-01 12:00:00,BRK,B,1,2\n", "SYM_SUFFIX is not read"),
    ] {
        let message = Folder::with("t.csv", trades).run("ohlc t.csv").succeeds().stderr;
        assert!(message.contains(words), "{message}");
    }
}
