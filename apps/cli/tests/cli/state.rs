//! A state folder that can't be used is refused by name, and left as it was.

use std::io::Write;
use std::process::Stdio;

use crate::program::{Folder, Running, trades};

const JOB: &str = "ohlc t.csv --out out.csv --state kept";

fn finished_job() -> Folder {
    let folder = Folder::with("t.csv", trades(1000));
    folder.run(JOB).succeeds();
    folder
}

#[track_caller]
fn is_refused(folder: &Folder, command: &str, status: i32, words: &[&str]) {
    let before = (folder.contents("kept"), folder.read("out.csv"));
    let ran = folder.run(command).fails(status, "error: ");
    assert!(ran.stderr.lines().count() == 1 && words.iter().all(|word| ran.stderr.contains(word)), "{}", ran.stderr);
    assert!((folder.contents("kept"), folder.read("out.csv")) == before, "`{command}` changed the state or the output");
}

#[test]
fn another_job_is_refused() {
    let folder = finished_job();
    for (options, change) in [
        ("--interval 5m", "5m"),
        ("--lag 7s", "7s"),
        ("--fill", "fill"),
        ("--price quantity --quantity price", "--price quantity"),
        ("--format jsonl", "jsonl"),
    ] {
        is_refused(&folder, &format!("{JOB} {options}"), 2, &["kept", change]);
    }
    folder.run(JOB).succeeds();
}

#[test]
fn another_input_is_refused_but_a_copy_is_not() {
    let folder = finished_job();
    let original = folder.read("t.csv");
    folder.write("u.csv", &original);
    is_refused(&folder, &format!("{JOB} u.csv"), 2, &["u.csv is new"]);
    folder.write("t.csv", original.clone() + "\n");
    is_refused(&folder, JOB, 2, &["t.csv has changed", "bytes"]);
    folder.write("t.csv", original.replace("\n200,", "\n201,"));
    is_refused(&folder, JOB, 2, &["t.csv has changed", "lines"]);

    std::fs::create_dir(folder.path("copy")).unwrap();
    folder.write("copy/t.csv", original);
    folder.run(&JOB.replace("t.csv --out", "copy/t.csv --out")).succeeds();
}

#[test]
fn another_output_is_refused() {
    let folder = finished_job();
    folder.write("out.csv", folder.read("out.csv").replace("S1", "S2"));
    is_refused(&folder, JOB, 2, &["out.csv", "replaced"]);
}

#[test]
fn a_damaged_folder_is_refused() {
    let folder = finished_job();
    let store = folder.contents("kept").remove(&folder.path("kept/store.redb")).unwrap();
    for damaged in [&store[..store.len() / 2], b"not a store", &vec![0x55; store.len()]] {
        folder.write("kept/store.redb", damaged);
        is_refused(&folder, JOB, 1, &["kept", "damaged"]);
    }
}

#[test]
fn a_newer_folder_is_refused() {
    let folder = finished_job();
    folder.write("kept/FORMAT", "keyweir state format 99\n");
    is_refused(&folder, JOB, 1, &["kept", "newer"]);
}

#[test]
fn a_folder_in_use_is_refused() {
    let folder = Folder::with("t.csv", trades(1000));
    let mut first =
        Running::start(folder.command("ohlc - --lag 0s --out first.csv --state kept").stdin(Stdio::piped()));
    first.0.stdin.as_mut().unwrap().write_all(folder.read("t.csv").as_bytes()).unwrap();
    assert!(first.wait_until(|| folder.length("first.csv") > 100));
    folder.run(JOB).fails(1, "`kept` is in use");
    assert!(!folder.path("out.csv").exists());
    drop(first.0.stdin.take());
    first.finish().succeeds();
}

#[cfg(unix)]
#[test]
fn a_temporary_folder_is_removed() {
    let folder = Folder::with("t.csv", trades(100));
    std::fs::create_dir(folder.path("tmp")).unwrap();
    for command in ["ohlc t.csv", "ohlc t.csv --strict", "ohlc t.csv --price none"] {
        folder.command(command).env("TMPDIR", folder.path("tmp")).output().unwrap();
        assert_eq!(folder.path("tmp").read_dir().unwrap().count(), 0, "{command}");
    }
}
