//! One odd record costs no more than itself, and not even that if the job has no use for it.

use std::fmt::Write;

use crate::program::{Folder, Running};

const COPY: &str = "name = 'copy'\nrejects = 'rejects.jsonl'\n[[source]]\ntype = 'file'\npath = 'in.jsonl'\n\
                    [[sink]]\ntype = 'file'\npath = 'out.csv'\n";
const ONE_EXTRA_FIELD: &str = "{\"a\":1}\n{\"a\":2,\"b\":\"x\"}\n{\"a\":3}\n";

fn folder(job: &str, records: &str) -> Folder {
    let folder = Folder::with("job.toml", job);
    folder.write("in.jsonl", records);
    folder
}

fn positions_of_rejects(folder: &Folder) -> Vec<serde_json::Value> {
    let position = |line: &str| serde_json::from_str::<serde_json::Value>(line).unwrap()["position"].clone();
    folder.read("rejects.jsonl").lines().map(position).collect()
}

#[test]
fn a_field_that_csv_has_no_column_for_rejects_its_record() {
    let folder = folder(COPY, ONE_EXTRA_FIELD);
    let ran = folder.run("run job.toml").succeeds();
    assert!(ran.stderr.contains("1 rejected") && ran.stderr.contains("2 results"), "{}", ran.stderr);
    assert_eq!(folder.read("out.csv"), "a\n1\n3\n");
    let reject: serde_json::Value = serde_json::from_str(&folder.read("rejects.jsonl")).unwrap();
    assert_eq!([&reject["position"], &reject["record"]], ["in.jsonl:2", "{\"a\":2,\"b\":\"x\"}"]);

    folder.write("job.toml", COPY.replace("'file'\npath = 'out.csv'", "'stdout'\nformat = 'csv'"));
    assert_eq!(folder.run("run job.toml").succeeds().stdout, "a\n1\n3\n");
}

/// The first release was stopped by the second record, after its rejects file had been finished with the third.
#[cfg(unix)]
#[test]
fn a_job_that_such_a_field_had_stopped_goes_on_after_the_upgrade() {
    let folder = Folder::with("job.tar.gz", include_bytes!("../released/format-1-stopped-csv.tar.gz"));
    assert!(folder.shell("tar -xzf job.tar.gz").status().unwrap().success());
    let ran = folder.run("run job.toml --state state").succeeds();
    assert!(ran.stderr.contains("2 rejected; 3 results"), "{}", ran.stderr);
    assert_eq!(folder.read("out.csv"), "a\n1\n3\n4\n");
    assert_eq!(positions_of_rejects(&folder), ["in.jsonl:3", "in.jsonl:2"]);
}

#[test]
fn a_strict_job_writes_nothing_after_a_record_that_its_sink_rejects() {
    let folder = folder(&format!("strict = true\n{COPY}"), ONE_EXTRA_FIELD);
    for _ in 0..2 {
        folder.run("run job.toml --state state").fails(1, "in.jsonl:2 was rejected");
        assert_eq!((folder.read("out.csv"), folder.read("rejects.jsonl").lines().count()), ("a\n1\n".into(), 1));
    }
}

#[test]
fn kills_lose_and_repeat_none_of_a_sink_s_rejects() {
    let (mut records, mut rows, mut positions) = (String::new(), "a,pad\n".to_owned(), Vec::new());
    let pad = "x".repeat(500);
    for line in 1..=30_000 {
        let extra = if line % 100 == 0 { ",\"b\":1" } else { "" };
        writeln!(records, "{{\"a\":{line},\"pad\":\"{pad}\"{extra}}}").unwrap();
        match extra {
            "" => writeln!(rows, "{line},{pad}").unwrap(),
            _ => positions.push(format!("in.jsonl:{line}")),
        }
    }
    let folder = folder(COPY, &records);
    for _ in 0..3 {
        let before = folder.length("out.csv");
        Running::start(&mut folder.command("run job.toml --state state"))
            .wait_until(|| folder.length("out.csv") > before + 2_000_000);
    }
    assert!(folder.run("run job.toml --state state").succeeds().stderr.contains("300 rejected"));
    assert!(folder.read("out.csv") == rows);
    assert_eq!(positions_of_rejects(&folder), positions);
}

#[test]
fn a_record_with_no_usable_time_is_left_out_if_the_filter_drops_it() {
    let job = COPY.replace("[[sink]]", "time = 't'\n[[stage]]\ntype = 'filter'\nwhere = \"type = 'trade'\"\n[[sink]]");
    let records = r#"{"type":"heartbeat"}
{"type":"status","t":"soon"}
{"type":"schedule","t":9000000000}
{"type":"trade","t":1741000000}
{"type":"trade"}
"#;
    let folder = folder(&job, records);
    let ran = folder.run("run job.toml").succeeds();
    assert!(ran.stderr.contains("5 read, 3 left out, 0 late, 1 rejected"), "{}", ran.stderr);
    assert!(ran.stderr.contains("in.jsonl:5: t is missing"), "{}", ran.stderr);
    assert_eq!(folder.read("out.csv"), "type,t\ntrade,1741000000\n");
}
