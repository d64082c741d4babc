//! `keyweir run --update`, and backups of a stopped run.

use std::io::Write;

use crate::program::{Folder, Running};

fn job(top: &str, stage: &str) -> String {
    format!(
        "name = 'sums'\n{top}\n\
         source = [{{ type = 'file', path = 'in.csv', follow = true, time = 't', time_unit = 's', lag = '0s' }}]\n\
         stage = [{{ type = 'tumbling', name = 'windows', key = 'k', {stage} }}]\n\
         sink = [{{ type = 'file', path = 'out.jsonl', time_format = 'unix_ms' }}]"
    )
}

/// Adds `records` to the input, and kills the run once it has written `results` in all.
fn run_until(folder: &Folder, command: &str, records: &str, results: usize) {
    let mut running = Running::start(&mut folder.command(command));
    if command.contains("--update") {
        let mut line = String::new();
        std::io::BufRead::read_line(&mut std::io::BufReader::new(running.0.stderr.as_mut().unwrap()), &mut line)
            .unwrap();
        assert!(line.contains("has version"), "{line}");
    }
    std::fs::File::options().append(true).open(folder.path("in.csv")).unwrap().write_all(records.as_bytes()).unwrap();
    let has_ended =
        !running.wait_until(|| folder.length("out.jsonl") > 0 && folder.read("out.jsonl").lines().count() == results);
    assert!(!has_ended, "{:?}", running.finish());
}

#[test]
fn a_stopped_run_is_changed_and_moved_with_its_open_windows() {
    let folder = Folder::with("in.csv", "k,t,v\n");
    folder.write("job.toml", job("", "size = '10s', select = 'sum(v) AS total'"));
    run_until(&folder, "run job.toml --state first", "a,1,1\na,11,2\n", 1);

    folder.write("job.toml", job("", "size = '20s', select = 'sum(v) AS total'"));
    folder.run("run job.toml --state first").fails(2, "--update");
    folder.run("run job.toml --state first --update").fails(2, "--drop-state windows");
    let wider = "size = '10s', select = 'max(v) AS most, sum(v) * 10 AS tenfold'";
    folder.write("job.toml", job("", wider));
    let shown = folder.run("run job.toml --state first --update --dry-run").succeeds().stdout;
    assert!(shown.lines().any(|line| line.contains("starts empty") && line.contains("max(v)")), "{shown}");
    run_until(&folder, "run job.toml --state first --update", "a,12,3\nb,13,4\na,21,5\n", 3);

    folder.run("job export sums sums.backup --state first").succeeds();
    folder.write("job.toml", job("key_groups = 3", wider));
    folder.run("job import sums.backup --job job.toml --state second --rewind-outputs").succeeds();
    run_until(&folder, "run job.toml --state second", "a,22,6\na,31,0\n", 4);
    let expected = r#"{"k":"a","window_start":0,"window_end":10000,"total":1}
{"k":"a","window_start":10000,"window_end":20000,"most":null,"tenfold":50}
{"k":"b","window_start":10000,"window_end":20000,"most":4,"tenfold":40}
{"k":"a","window_start":20000,"window_end":30000,"most":6,"tenfold":110}
"#;
    assert_eq!(folder.read("out.jsonl"), expected);
}
