//! `keyweir state` and `keyweir history` on stopped folders.

use crate::program::Folder;

const JOB: &str = r#"
name = "scores"
history = "2m"
snapshot = { entries = 3 }

[[source]]
type = "file"
path = "${KEYWEIR_SECRET_INPUT}"
time = "time"

[[stage]]
type = "tumbling"
name = "minute"
key = ["game", "player"]
size = "1m"
select = "count(*) AS plays, sum(points) AS points"

[[sink]]
type = "stdout"
"#;

const PLAYS: &str = "time,game,player,points
2025-03-01T12:00:10Z,go,ada,1
2025-03-01T12:03:10Z,go,ada,0.1
2025-03-01T12:03:20Z,go,bob,7
2025-03-01T12:03:30Z,go,ada,0.2
2025-03-01T12:04:30Z,go,ada,5
";

#[test]
fn a_run_s_folder_is_read_with_nothing_else_at_hand_and_left_as_it_was() {
    let folder = Folder::with("job.toml", JOB);
    folder.write("plays.csv", PLAYS);
    let run = folder.command("run job.toml --state state").env("KEYWEIR_SECRET_INPUT", "plays.csv").output();
    assert!(run.unwrap().status.success());
    ["job.toml", "plays.csv"].iter().for_each(|name| std::fs::remove_file(folder.path(name)).unwrap());
    let before = folder.contents("state");

    let past = folder.run("state go ada --state state --at 2025-03-01T12:03:45Z").succeeds().stdout;
    let expected = "key `go`, `ada` in stage `minute` of job `scores`, at 2025-03-01T12:03:45Z
windows:
  - window_start: 2025-03-01T12:03:00Z
    window_end: 2025-03-01T12:04:00Z
    value:
      plays: 2
      points: 0.3
";
    assert_eq!(past, expected);
    let json = folder.run("state go ada --state state --at 2025-03-01T12:03:10Z --json").succeeds().stdout;
    assert!(json.contains(r#""value":{"plays":1,"points":0.1}"#), "{json}");
    assert!(folder.run("state go ada --state state").succeeds().stdout.ends_with("no state\n"));

    let page = folder.run("history go ada --state state --limit 2").succeeds().stdout;
    let lines: Vec<_> = page.lines().collect();
    assert!(
        lines[2].starts_with("2       2025-03-01T12:03:10Z  ") && lines[2].ends_with(r#":3  {"points":0.1}"#),
        "{page}"
    );
    assert!(lines.len() == 5 && lines[4].ends_with("--after 3"), "{page}");
    assert!(folder.run("history go ada --state state --after 3").succeeds().stdout.ends_with("{\"points\":5}\n"));

    folder.run("state go ada --state state --at 2025-03-01T12:00:20Z").fails(2, "starts at 2025-03-01T12:02:30Z");
    folder.run("state go ada --state state --at noon").fails(2, "noon");
    folder.run("state go ada --state state --stage hour").fails(1, "it has `minute`");
    folder.run("history go ada --state state --limit 0").fails(2, "limit");
    folder.run("state go ada --state nowhere").fails(2, "`nowhere` is not a state folder");
    assert!(folder.contents("state") == before && !folder.path("nowhere").exists());
}

#[cfg(unix)]
#[test]
fn the_open_candles_of_a_killed_run_are_shown() {
    use std::io::Write;
    use std::process::Stdio;

    use crate::program::Running;

    let folder = Folder::new();
    let mut command = folder.command("ohlc - --interval 5m --lag 0s --out candles.csv --state state");
    let mut running = Running::start(command.stdin(Stdio::piped()));
    // A pipe's columns are found from its first 2,000 lines.
    let first = "A,2025-03-01T12:00:00Z,1,1\n".repeat(2000);
    let trades = format!("symbol,time,price,quantity\n{first}A,2025-03-01T12:06:00Z,3,2\n");
    running.0.stdin.as_mut().unwrap().write_all(trades.as_bytes()).unwrap();
    let has_candle = || std::fs::read_to_string(folder.path("candles.csv")).is_ok_and(|text| text.contains("\nA,"));
    assert!(running.wait_until(has_candle));
    folder.run("state A --state state").fails(1, "in use");
    drop(running);

    let shown = folder.run("state A --state state").succeeds().stdout;
    assert!(shown.contains("window_end: 2025-03-01T12:10:00Z") && shown.contains("open: 3"), "{shown}");
    assert!(!shown.contains("12:00:00Z"), "{shown}");
    folder.run("history A --state state").fails(2, "keeps no history");
}
