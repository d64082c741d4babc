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

#[test]
fn what_would_lose_or_mix_up_rows_is_refused() {
    let star = "SELECT * FROM 'trades.csv' t LEFT JOIN 'quotes.csv' q USING (symbol)";
    sql(star, "").fails(2, "name that source's columns");
    assert_eq!(sql(star, "--format jsonl").succeeds().stdout.lines().count(), 7);
    sql(&star.replace("LEFT", "RIGHT"), "--format jsonl").fails(2, "before another `*`");
    sql("SELECT ts FROM 'trades.csv' t JOIN 'quotes.csv' q USING (symbol)", "--strict").fails(1, "more than one table");
    let last = "SELECT last(n) AS n FROM (SELECT symbol, count(*) AS n FROM 'trades.csv' GROUP BY symbol)";
    sql(last, "--time ts --emit 1m").fails(2, "ORDER BY");
    let next = "SELECT max(n) AS n FROM (SELECT lead(price) OVER (ORDER BY ts) AS n FROM 'trades.csv')";
    sql(next, "--emit 1m").fails(2, "a stage of their own");
    sql("SELECT count(*) FROM 'trades.csv'", "--emit 1m").fails(2, "--time");
}

#[test]
fn prices_are_not_taken_for_times_and_a_bucket_is() {
    let query = "SELECT t.price, q.bid FROM 'trades.csv' t ASOF JOIN 'quotes.csv' q ON t.price >= q.bid ORDER BY 1";
    assert_eq!(sql(query, "").succeeds().stdout, "price,bid\n10,9\n14,12\n15,12\n");
    let query = "SELECT time_bucket(INTERVAL 1 HOUR, ts) AS hour, count(*) AS n FROM 'trades.csv' GROUP BY 1";
    assert!(sql(query, "--emit 1h").succeeds().stdout.ends_with("2025-03-03T11:00:00Z,4\n"));
}

#[test]
fn windows_that_are_joined_count_at_each_tick_while_they_are_open() {
    let query = "WITH w AS (SELECT window_start, count(*) AS n FROM TUMBLE('trades.csv', ts, INTERVAL 1 HOUR) GROUP BY ALL) \
                 SELECT sum(a.n * b.n) AS n FROM w a JOIN w b USING (window_start)";
    assert!(sql(query, "--emit 1m").succeeds().stdout.starts_with("_op,_time,n\ninsert,2025-03-03T11:07:00Z,9\n"));
}

#[test]
fn ties_go_by_the_input_whatever_is_emitted() {
    let query = "SELECT 100 - t.price AS rest FROM 'trades.csv' t LEFT JOIN 'quotes.csv' q ON t.price = q.bid \
                 QUALIFY row_number() OVER (ORDER BY t.symbol) = 1";
    assert_eq!(sql(query, "--time ts").succeeds().stdout, "rest\n90\n");
    let query = query.replace("'quotes.csv' q ON t.price = q.bid", "'trades.csv' q ON t.price = -q.price");
    assert_eq!(
        sql(&query, "--time ts --emit 1m").succeeds().stdout,
        "_op,_time,rest\ninsert,2025-03-03T11:07:00Z,90\n"
    );
}
