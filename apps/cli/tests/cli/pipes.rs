//! Standard input, standard output and named pipes.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Stdio;

use crate::program::{Folder, Ran, Running, trades};

const JOB: &str = "ohlc - --interval 1s --lag 2s --out out.csv";

fn run_on(folder: &Folder, arguments: &str, input: &str) -> Ran {
    folder.write("input", input);
    folder.command(arguments).stdin(File::open(folder.path("input")).unwrap()).output().unwrap().into()
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let folder = Folder::with("t.csv", trades(10_000).replace("n/a", "1"));
    let mut running = Running::start(&mut folder.command("ohlc t.csv --interval 1s"));
    running.0.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
    let ran = running.finish().succeeds();
    assert!(ran.stderr.lines().all(|line| line.starts_with("columns")), "{}", ran.stderr);
}

#[test]
fn resumed_standard_input_must_repeat_what_was_committed() {
    let (folder, input) = (Folder::new(), trades(8000));
    run_on(&folder, JOB, &input).succeeds();
    let expected = folder.read("out.csv");
    folder.write("out.csv", "");

    let job = format!("{JOB} --state state");
    let mut running = Running::start(folder.command(&job).stdin(Stdio::piped()));
    running.0.stdin.as_mut().unwrap().write_all(&input.as_bytes()[..input.len() / 2]).unwrap();
    assert!(running.wait_until(|| folder.length("out.csv") > expected.len() as u64 * 45 / 100));
    drop(running);

    let state = folder.contents("state");
    let mut edited = input.clone();
    let at = input.len() / 4 + input[input.len() / 4..].find(",S").unwrap();
    edited.replace_range(at..at + 2, ",T");
    for other in [&edited, &input[..input.len() / 4], &input.replace("price,quantity", "quantity,price")] {
        run_on(&folder, &job, other).fails(2, "stdin has changed");
        assert!(folder.contents("state") == state);
    }
    for _ in 0..2 {
        run_on(&folder, &job, &input).succeeds();
        assert!(folder.read("out.csv") == expected);
    }
    run_on(&folder, &job, &(input + "1,S1,1740996000000,1,1,x\n")).fails(2, "goes on after line 8001");
}

#[test]
fn named_pipes_can_be_read_and_written() {
    let folder = Folder::with("t.csv", trades(500));
    let expected = folder.run("ohlc t.csv").succeeds().stdout;
    let script = "mkfifo in out; cat t.csv > in & cat out & \"$0\" ohlc in --out out --rejects /dev/null && wait";
    assert_eq!(Ran::from(folder.shell(script).output().unwrap()).succeeds().stdout, expected);
}

#[test]
fn redirected_input_is_not_overwritten() {
    let folder = Folder::new();
    run_on(&folder, "ohlc - --out input", "time,price,size\n").fails(2, "would overwrite");
    assert_eq!(folder.read("input"), "time,price,size\n");
}
