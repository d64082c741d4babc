//! Input and output that are rotated under a running job, and more files than there are descriptors.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use crate::program::{Folder, Running};

fn job(path: &str, follows: bool) -> Folder {
    let source = format!("{{ type = 'file', path = '{path}', follow = {follows} }}");
    let stage = "{ type = 'map', select = 'n' }";
    let job = format!(
        "name = 'copy'\nsource = [{source}]\nstage = [{stage}]\nsink = [{{ type = 'file', path = 'out.csv' }}]"
    );
    let folder = Folder::with("job.toml", job);
    fs::create_dir(folder.path("in")).unwrap();
    folder
}

fn append(folder: &Folder, name: &str, text: &str) {
    File::options().create(true).append(true).open(folder.path(name)).unwrap().write_all(text.as_bytes()).unwrap();
}

fn gzip(folder: &Folder, name: &str) {
    assert!(Command::new("gzip").arg(folder.path(name)).status().unwrap().success());
}

/// Waits until the output has as many bytes as it should, and checks that it has `numbers` in some order.
#[track_caller]
fn expect(running: &mut Running, folder: &Folder, numbers: impl Iterator<Item = usize>) {
    let mut expected: Vec<_> = numbers.map(|n| n.to_string()).chain(["n".to_owned()]).collect();
    let length: usize = expected.iter().map(|line| line.len() + 1).sum();
    running.wait_until(|| folder.length("out.csv") >= length as u64);
    let text = folder.read("out.csv");
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    expected.sort_unstable();
    assert!(text.starts_with("n\n") && lines == expected, "{} lines for {}: {text:.200}", lines.len(), expected.len());
}

#[test]
fn a_csv_that_is_copied_truncated_and_packed_again_and_again_loses_no_row() {
    for path in ["in/app.csv", "in/*"] {
        let folder = job(path, true);
        folder.write("in/app.csv", "pad,n\nx,0\n");
        let mut running = Running::start(&mut folder.command("run job.toml"));
        expect(&mut running, &folder, 0..1);
        for round in 1..=7 {
            append(&folder, "in/app.csv", &format!("x,{round}\n"));
            let copy = format!("in/app.csv-2025030{round}");
            fs::copy(folder.path("in/app.csv"), folder.path(&copy)).unwrap();
            folder.write("in/app.csv", "");
            gzip(&folder, &copy);
            if round % 2 == 1 {
                expect(&mut running, &folder, 0..=round);
            }
        }
    }
}

#[test]
fn results_go_on_in_a_new_file_while_the_job_runs_and_after_it_was_killed() {
    let folder = job("in/app.csv", true);
    folder.write("in/app.csv", "pad,n\nx,0\n");
    let start = || Running::start(&mut folder.command("run job.toml --state state"));
    let mut running = start();
    expect(&mut running, &folder, 0..1);
    fs::rename(folder.path("out.csv"), folder.path("out.csv.2")).unwrap();
    append(&folder, "in/app.csv", "x,1\n");
    expect(&mut running, &folder, 1..2);
    append(&folder, "in/app.csv", "x,2\n");
    expect(&mut running, &folder, 1..3);
    drop(running);
    fs::rename(folder.path("out.csv"), folder.path("out.csv.1")).unwrap();
    gzip(&folder, "out.csv.1");
    append(&folder, "in/app.csv", "x,3\n");
    expect(&mut start(), &folder, 3..4);
    assert_eq!(folder.read("out.csv.2"), "n\n0\n");
}

fn with_few_descriptors(folder: &Folder) -> Running {
    Running::start(&mut folder.shell("ulimit -n 1024 && exec \"$0\" run job.toml --state state"))
}

#[test]
fn ten_thousand_files_are_followed_with_1024_descriptors() {
    const FILES: usize = 10_000;

    let folder = job("in/*.jsonl", true);
    let add = |file: usize, n: usize| append(&folder, &format!("in/{file}.jsonl"), &format!("{{\"n\":{n}}}\n"));
    (0..FILES).for_each(|file| add(file, file));
    let mut running = with_few_descriptors(&folder);
    expect(&mut running, &folder, 0..FILES);
    (0..100).for_each(|index| add(index * 100, FILES + index));
    expect(&mut running, &folder, 0..FILES + 100);
    if let Ok(threads) = fs::read_dir(format!("/proc/{}/task", running.0.id())) {
        assert!(threads.count() < 200 + std::thread::available_parallelism().unwrap().get());
    }
}

#[test]
fn more_packed_files_than_descriptors_are_read_whether_or_not_they_are_followed() {
    const FILES: usize = 1200;

    for follows in [false, true] {
        let folder = job("in/*", follows);
        for n in 0..FILES {
            folder.write(&format!("in/{n}.jsonl"), format!("{{\"n\":{n}}}\n"));
        }
        assert!(folder.shell("touch -t 202503030000 in/* && gzip in/*").status().unwrap().success());
        expect(&mut with_few_descriptors(&folder), &folder, 0..FILES);
    }
}

#[test]
fn the_last_lines_of_a_renamed_file_are_not_late_behind_the_new_file() {
    let job = "name = 'sums'
        source = [{ name = 'log', type = 'file', path = 'app.csv', follow = true, time = 't', lag = '0s', idle = '1ms' }]
        stage = [{ type = 'tumbling', name = 'w', size = '1m', select = 'sum(n) AS n' }]
        sink = [{ type = 'file', path = 'out.csv' }, { type = 'file', path = 'seen.csv', from = 'log' }]";
    let folder = Folder::with("job.toml", job);
    let has = |name: &str, text: &str| folder.length(name) > 0 && folder.read(name).contains(text);
    let row = |minute: u32, n: u32| format!("2025-03-03T08:0{minute}:00Z,{n}\n");
    folder.write("app.csv", format!("t,n\n{}", row(1, 111)));
    let mut running = Running::start(&mut folder.command("run job.toml"));
    assert!(running.wait_until(|| has("seen.csv", "111")));
    fs::rename(folder.path("app.csv"), folder.path("app.csv.1")).unwrap();
    append(&folder, "app.csv.1", &row(1, 123));
    assert!(running.wait_until(|| has("seen.csv", "123")));
    folder.write("app.csv", format!("t,n\n{}{}", row(5, 555), row(9, 999)));
    assert!(running.wait_until(|| has("seen.csv", "999")));
    append(&folder, "app.csv.1", &row(2, 222));
    assert!(running.wait_until(|| has("out.csv", "555")));
    assert!(has("out.csv", "222"), "{}", folder.read("out.csv"));
}
