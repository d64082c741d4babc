//! `keyweir sql`, and the functions of queries.

use crate::program::{Folder, Ran};

const TRADES: &str = "symbol,ts,price\nA,1741000001000,10\nB,1741000002000,7\nA,1741000003000,14\nA,1741000061000,15\n";
const QUOTES: &str = "symbol,ts,bid\nA,2025-03-03T11:06:40Z,9\nA,2025-03-03T11:06:43Z,12\n";

fn sql(query: &str, options: &str) -> Ran {
    let folder = Folder::with("trades.csv", TRADES);
    folder.write("quotes.csv", QUOTES);
    folder.command(&format!("sql {options}")).arg(query).output().unwrap().into()
}

#[test]
fn the_column_that_a_query_goes_by_is_its_files_time() {
    let query =
        "SELECT trades.ts, trades.price - q.bid AS edge FROM 'trades.csv' ASOF JOIN 'quo*.csv' q USING (symbol, ts)";
    let expected = "ts,edge\n2025-03-03T11:06:41Z,1\n2025-03-03T11:06:43Z,2\n2025-03-03T11:07:41Z,3\n";
    assert_eq!(sql(query, "--lag 0s").succeeds().stdout, expected);
    let query = "SELECT window_end, count(*) AS n FROM TUMBLE('trades.csv', ts, INTERVAL 1 MINUTE) GROUP BY ALL";
    assert_eq!(sql(query, "").succeeds().stdout, "window_end,n\n2025-03-03T11:07:00Z,3\n2025-03-03T11:08:00Z,1\n");
}

#[test]
fn a_frame_may_go_by_a_column_that_is_no_time() {
    let query = "SELECT price, sum(price) OVER (ORDER BY price) AS total FROM 'trades.csv' ORDER BY price";
    assert_eq!(sql(query, "").succeeds().stdout, "price,total\n7,7\n10,17\n14,31\n15,46\n");
}

#[test]
fn an_updating_answer_is_written_at_each_tick() {
    let query = "SELECT max(price) AS high FROM 'trades.csv'";
    let expected = "_op,_time,high\ninsert,2025-03-03T11:07:00Z,14\n\
                    delete,2025-03-03T11:08:00Z,14\ninsert,2025-03-03T11:08:00Z,15\n";
    assert_eq!(sql(query, "--time ts --emit 1m").succeeds().stdout, expected);
    assert_eq!(sql(query, "--format jsonl").succeeds().stdout, "{\"high\":15}\n");
}

#[test]
fn a_wrong_or_huge_query_is_refused_with_its_cause() {
    let shown = sql("SELECT medain(price) FROM 'trades.csv'", "").fails(2, "did you mean `median`").stderr;
    assert!(shown.contains("| SELECT medain(price)") && shown.contains("|        ^^^^^^"), "{shown}");
    sql("SELECT * FROM 'nowhere.csv'", "").fails(2, "nowhere.csv");
    let nested =
        (0..200).fold("SELECT price FROM 'trades.csv'".to_owned(), |it, _| format!("SELECT price FROM ({it})"));
    sql(&nested, "").fails(2, "too");
    let joins: String = (1..60).map(|n| format!(" JOIN 'trades.csv' t{n} ON t{n}.price = t{}.ts", n - 1)).collect();
    sql(&format!("SELECT t0.ts FROM 'trades.csv' t0{joins}"), "").fails(2, "the limit is");
}

#[test]
fn functions_give_what_duckdb_does() {
    let cases = [
        ("median(price)", "12"),
        ("quantile_cont(price, 0.25)", "9.25"),
        ("approx_quantile(price, 1)", "15"),
        ("approx_count_distinct(symbol)", "2"),
        ("var_pop(price)", "10.25"),
        ("round(var_samp(price), 6)", "13.666667"),
        ("round(stddev_pop(price), 6)", "3.201562"),
        ("round(corr(price, -2 * price), 9)", "-1"),
        ("covar_pop(price, 2 * price)", "20.5"),
        ("round(covar_samp(price, 3 * price), 9)", "41"),
        ("bool_and(price > 7)", "false"),
        ("bool_or(price = 7)", "true"),
        ("string_agg(symbol, '-' ORDER BY price)", "B-A-A-A"),
        ("min(symbol) || max(symbol)", "AB"),
        ("min(time_bucket(INTERVAL '5 minutes', from_unix_ms(price * 100000)))", "1970-01-01T00:10:00Z"),
        ("count(*) FILTER (WHERE regexp_matches(symbol, '^[b-z]$', 'i'))", "1"),
        ("max(regexp_extract(symbol || price, '([A-Z])(\\d)', 2))", "7"),
        ("min(regexp_replace(symbol || symbol, '(A)', '\\1x', 'g'))", "AxAx"),
    ];
    let columns: Vec<_> = cases.iter().enumerate().map(|(at, (call, _))| format!("{call} AS c{at}")).collect();
    let answer = sql(&format!("SELECT {} FROM 'trades.csv'", columns.join(", ")), "").succeeds().stdout;
    let cells: Vec<_> = answer.lines().nth(1).unwrap().split(',').collect();
    assert_eq!(cases.iter().map(|case| case.0).zip(cells).collect::<Vec<_>>(), cases);
}
