//! Lists of records, logs, times of day, and the changes of a table.

use crate::program::{Folder, Ran, Running};

const HEADER: &str = "symbol,window_start,window_end,open,high,low,close,volume,count,vwap\n";

fn sql(folder: &Folder, query: &str, options: &str) -> Ran {
    Ran::from(folder.command("sql").arg(query).args(options.split(' ')).output().unwrap()).succeeds()
}

#[test]
fn ohlc_finds_the_list_of_trades_in_each_exchanges_messages() {
    let feeds = [
        r#"{"success":true,"op":"subscribe"}
{"topic":"publicTrade.X","ts":1741874769000,"data":[{"T":1741874709250,"s":"X","S":"Buy","v":"1","p":"10"},{"T":1741874709251,"s":"X","S":"Sell","v":"3","p":"14"}]}"#,
        r#"{"event":"subscribe","arg":{"channel":"trades","instId":"X"}}
pong
{"arg":{"channel":"trades","instId":"X"},"data":[{"instId":"X","px":"10","sz":"1","ts":"1741874709250"},{"instId":"X","px":"14","sz":"3","ts":"1741874709251"}]}"#,
        r#"{"info":"Welcome","timestamp":"2025-03-13T14:05:00.000Z"}
{"table":"trade","action":"insert","data":[{"timestamp":"2025-03-13T14:05:09.250Z","symbol":"X","size":1,"price":10}]}
{"table":"trade","action":"insert","data":[{"timestamp":"2025-03-13T14:05:09.251Z","symbol":"X","size":3,"price":14}]}"#,
    ];
    for feed in feeds {
        let ran = Folder::with("feed.jsonl", feed).run("ohlc feed.jsonl --strict").succeeds();
        assert_eq!(ran.stdout, format!("{HEADER}X,2025-03-13T14:05:00Z,2025-03-13T14:06:00Z,10,14,10,14,4,2,13\n"));
    }
}

#[test]
fn an_item_has_its_messages_other_fields_and_hides_those_of_its_own_names() {
    let messages = r#"{"a":1,"b":2,"in":{"list":[{"b":3},{"c":4}]}}
{"a":5}
{"a":6,"in":{"list":[{"c":7},8]}}"#;
    let ran = sql(&Folder::with("m.jsonl", messages), "SELECT a, b, c FROM 'm.jsonl'", "--records in.list");
    assert_eq!(ran.stdout, "a,b,c\n1,3,\n1,2,4\n");
    assert!(ran.stderr.contains("m.jsonl:3: an item") && ran.stderr.contains("1 left out"), "{}", ran.stderr);
}

#[test]
fn a_web_servers_log_is_read_in_both_formats_and_with_odd_requests() {
    let log = r#"203.0.113.7 - ann [13/Mar/2025:14:05:09 +0100] "GET /a?b=1 HTTP/1.1" 200 512 "-" "curl/8.5"
example.com:443 ::1 - - [13/Mar/2025:14:06:09 +0000] "POST /b HTTP/2.0" 204 -
203.0.113.8 - - [13/Mar/2025:14:07:09 +0000] "\x16\x03" 400 0 "-" "-" 0.002
not a request"#;
    let query = "SELECT time, client, method, path, status, bytes, agent FROM 'a.log'";
    let ran = sql(&Folder::with("a.log", log), query, "--pattern combined");
    let rows = "time,client,method,path,status,bytes,agent
2025-03-13T13:05:09Z,203.0.113.7,GET,/a?b=1,200,512,curl/8.5
2025-03-13T14:06:09Z,::1,POST,/b,204,,
2025-03-13T14:07:09Z,203.0.113.8,,,400,0,
";
    assert_eq!(ran.stdout, rows);
    assert!(ran.stderr.contains("a.log:4: the line doesn't match"), "{}", ran.stderr);
}

#[test]
fn times_that_count_from_midnight_take_their_day_from_the_option_or_the_files_name() {
    for (time, date) in [("34200.5", "file"), ("34200500", "2012-06-21"), ("09:30:00.5", "file")] {
        let folder = Folder::with("X_20120621.csv", format!("{time},X,10,2\n"));
        let options = format!("--columns time,symbol,price,size --date {date} --time-zone America/New_York");
        let ran = folder.run(&format!("ohlc X_20120621.csv {options}")).succeeds();
        assert_eq!(ran.stdout, format!("{HEADER}X,2012-06-21T13:30:00Z,2012-06-21T13:31:00Z,10,10,10,10,2,1,10\n"));
    }
}

#[test]
fn totals_follow_debeziums_events() {
    let schema = r#"{"fields":[{"field":"after","fields":[{"field":"n","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}}]}]}"#;
    let events = [
        r#"{"op":"r","after":{"id":9,"shop":"gone","n":1}}"#,
        r#"{"op":"t"}"#,
        r#"{"op":"c","after":{"id":1,"shop":"a","n":5}}"#,
        r#"{"op":"c","after":{"id":2,"shop":"a","n":1}}"#,
        r#"{"op":"c","after":{"id":2,"shop":"a","n":1}}"#,
        r#"{"op":"u","before":{"id":1},"after":{"id":3,"shop":"__debezium_unavailable_value","n":7}}"#,
        r#"{"op":"d","before":{"id":2},"after":null}"#,
        &format!(r#"{{"schema":{schema},"payload":{{"op":"c","after":{{"id":4,"shop":"a","n":"AJY="}}}}}}"#),
    ];
    let folder = Folder::with("d.jsonl", events.join("\n"));
    let job = "name = 'd'\n[[source]]\ntype = 'file'\nname = 'orders'\npath = 'd.jsonl'\nformat = 'debezium'\nkey = 'id'\n\
        [[stage]]\ntype = 'sql'\nname = 't'\nquery = 'SELECT shop, sum(n) AS n FROM orders GROUP BY shop'\n[[sink]]\ntype = 'stdout'";
    folder.write("job.toml", job);
    assert_eq!(folder.run("run job.toml --strict").succeeds().stdout, "{\"shop\":\"a\",\"n\":8.5}\n");
}

#[test]
fn an_output_that_could_not_be_what_its_path_says_is_refused_unless_it_is_plain() {
    let folder = Folder::with("in.csv", "k,t\n1,1741874709\n");
    let refusals = [
        ("out.xlsx", "writes no .xlsx"),
        ("out.parquet.gz", "compressed already"),
        ("out.parquet", "never ends"),
        ("{time:%H}.csv", "come round again"),
    ];
    for (path, words) in refusals {
        let source = "[[source]]\ntype = 'file'\npath = 'in.csv'\nfollow = true\ntime = 't'\nlag = '1s'";
        folder.write("job.toml", format!("name = 'j'\n{source}\n[[sink]]\ntype = 'file'\npath = '{path}'"));
        folder.run("check job.toml").fails(2, words);
        folder.write("job.toml", format!("name = 'j'\n[[source]]\ntype = 'file'\npath = 'in.csv'\n[[sink]]\ntype = 'file'\npath = '{path}'\nplain = true"));
        folder.run("run job.toml").succeeds();
        assert_eq!(
            folder.read(path),
            if path.ends_with(".csv") { "k,t\n1,1741874709\n" } else { "{\"k\":1,\"t\":1741874709}\n" }
        );
    }
}

#[test]
fn folders_such_as_hives_give_parquet_their_fields() {
    let folder = Folder::with("in.csv", "k,time,price,size\nA/B,1741874709,10,2\n7,1741874709,11,2\n");
    sql(&folder, "SELECT * FROM 'in.csv'", "--out lake/symbol={k}/0.parquet");
    let rows = sql(&folder, "SELECT * FROM 'lake/*/*.parquet'", "--format csv").stdout;
    assert_eq!(rows, "k,time,price,size,symbol\n7,1741874709,11,2,7\nA/B,1741874709,10,2,A/B\n");
    let candles = folder.run("ohlc lake/*/*.parquet").succeeds().stdout;
    assert!(candles.contains("\n7,2025") && candles.contains("\nA/B,2025"), "{candles}");
}

#[cfg(unix)]
#[test]
fn a_run_with_no_state_makes_its_open_periods_file_when_it_is_stopped() {
    let folder = Folder::with("in.csv", "t\n1741874709.5\n1741874769.5\n1741874771.5\n");
    let source = "[[source]]\ntype = 'file'\npath = 'in.csv'\nfollow = true\ntime = 't'\nlag = '1s'";
    folder
        .write("job.toml", format!("name = 'j'\n{source}\n[[sink]]\ntype = 'file'\npath = 'out/{{time:%F-%H%M}}.csv'"));
    let mut running = Running::start(&mut folder.command("run job.toml"));
    assert!(running.wait_until(|| folder.path("out/2025-03-13-1405.csv").exists()));
    std::process::Command::new("sh").args(["-c", &format!("kill -INT {}", running.0.id())]).status().unwrap();
    running.finish();
    assert!(folder.read("out/2025-03-13-1406.csv").starts_with("t\n1741874769.5\n"));
    assert_eq!(folder.contents("out").len(), 2);
}
