//! Candles that don't follow the plain clock: offsets, sessions and bars.

use crate::program::Folder;

const TRADES: &str = "time,price,quantity
2025-03-03T09:00:00Z,5,1
2025-03-03T09:30:00Z,-2,3
2025-03-03T10:40:00Z,4,1
2025-03-03T11:00:00Z,9,2
2025-03-04T09:45:00Z,1,1
";

/// Each candle's day and times, its open and close, and its count.
fn candles(options: &str) -> Vec<String> {
    let given = Folder::with("X.csv", TRADES).run(&format!("ohlc X.csv {options}")).succeeds().stdout;
    let short = |line: &str| {
        let cells: Vec<_> = line.split(',').collect();
        format!("{}-{} {} {} {}", &cells[1][8..16], &cells[2][11..16], cells[3], cells[6], cells[8])
    };
    given.lines().skip(1).map(short).collect()
}

#[test]
fn an_offset_moves_the_bounds_and_a_negative_price_is_a_trade() {
    assert_eq!(candles("--interval 1d --offset 10h"), ["02T10:00-10:00 5 -2 2", "03T10:00-10:00 4 1 3"]);
}

#[test]
fn a_session_starts_and_ends_its_candles_and_nothing_fills_the_night() {
    let expected = ["03T09:30-10:30 -2 -2 1", "03T10:30-11:00 4 4 1", "04T09:30-10:30 1 1 1"];
    assert_eq!(candles("--interval 1h --session 09:30-11:00 --fill"), expected);
    let folder = Folder::with("X.csv", TRADES);
    folder.run("ohlc X.csv --interval 7m --session 09:30-11:00").fails(2, "divide a day");
    folder.run("ohlc X.csv --session 09:30-11:00 --state state").succeeds();
    folder.run("ohlc X.csv --session 09:30-12:00 --state state").fails(2, "09:30-11:00");
}

#[test]
fn a_bar_closes_at_the_trade_that_fills_it_or_with_its_session() {
    assert_eq!(candles("--bars count:3"), ["03T09:00-10:40 5 4 3", "03T11:00-09:45 9 1 2"]);
    assert_eq!(candles("--bars volume:4"), ["03T09:00-09:30 5 -2 2", "03T10:40-09:45 4 1 3"]);
    assert_eq!(candles("--bars value:11"), ["03T09:00-09:30 5 -2 2", "03T10:40-11:00 4 9 2", "04T09:45-09:45 1 1 1"]);
    assert_eq!(candles("--bars count:9 --session 09:30-11:00"), ["03T09:30-10:40 -2 4 2", "04T09:45-09:45 1 1 1"]);
}
