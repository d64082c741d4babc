//! The same command gives the same bytes, whatever stops it on the way.

use std::fs::File;
use std::io::Write;
use std::process::{Command, Stdio};

use crate::program::{Folder, Ran, Running, trades};

const JOB: &str = "ohlc t.csv --interval 1s --lag 2s --out out.csv --rejects rejects.jsonl";

fn outputs(folder: &Folder) -> [String; 2] {
    [folder.read("out.csv"), folder.read("rejects.jsonl")]
}

/// A folder with trades, and what a clean run of `job` makes of them.
fn clean_run(job: &str, count: u64) -> (Folder, [String; 2], Ran) {
    let folder = Folder::with("t.csv", trades(count));
    let ran = folder.run(&format!("{job} --threads 1")).succeeds();
    let expected = outputs(&folder);
    assert!(expected[0].len() > 100_000 && expected[1].contains("late") && expected[1].contains("n/a"));
    folder.write("out.csv", "");
    folder.write("rejects.jsonl", "");
    (folder, expected, ran)
}

fn summary(ran: &Ran) -> &str {
    ran.stderr.lines().find(|line| line.contains(" read, ")).unwrap()
}

/// Kills `job` again and again, and returns how often its output was then half written.
fn survives_kills(job: &str, count: u64, seed: u64) -> usize {
    let (folder, expected, clean) = clean_run(job, count);
    let mut random = fastrand::Rng::with_seed(seed);
    let job = format!("{job} --state state");
    let mut moments: Vec<u64> = (0..6).map(|_| random.u64(..expected[0].len() as u64)).collect();
    moments.sort_unstable();
    let mut half_written = 0;
    for moment in [0].into_iter().chain(moments) {
        let before = folder.length("out.csv");
        let mut running = Running::start(&mut folder.command(&format!("{job} --threads {}", random.u8(1..=4))));
        let has_come = || match moment {
            0 => folder.path("state").read_dir().is_ok_and(|mut files| files.next().is_some()),
            _ => folder.length("out.csv") > moment.max(before),
        };
        if !running.wait_until(has_come) {
            running.finish().succeeds();
            break;
        }
        drop(running);
        half_written += usize::from((1000..expected[0].len() as u64).contains(&folder.length("out.csv")));
    }
    for _ in 0..2 {
        assert_eq!(summary(&folder.run(&job).succeeds()), summary(&clean));
        assert!(outputs(&folder) == expected, "the output differs from that of a clean run");
    }
    half_written
}

#[test]
fn kills_change_no_byte() {
    let half_written: usize = (1..=2).map(|seed| survives_kills(JOB, 20_000, seed)).sum();
    assert!(half_written > 0, "no kill came while the output was half written");
}

#[test]
fn kills_change_no_byte_across_three_stages() {
    survives_kills(&format!("{JOB} --unique id --fill"), 4000, 3);
}

#[test]
fn threads_change_no_byte() {
    let (folder, expected, _) = clean_run(JOB, 10_000);
    for threads in [2, 7] {
        folder.run(&format!("{JOB} --threads {threads}")).succeeds();
        assert!(outputs(&folder) == expected, "{threads} threads");
    }
}

/// Standard output can't be cut back, so it shows what a restart does again.
#[test]
fn a_restart_goes_on_from_where_it_was() {
    let input = trades(8000);
    let folder = Folder::with("t.csv", &input);
    let job = "ohlc - --interval 1s --lag 2s";
    let run =
        |job: &str| Ran::from(folder.command(job).stdin(File::open(folder.path("t.csv")).unwrap()).output().unwrap());
    let expected = run(job).succeeds().stdout;

    let job = format!("{job} --state state");
    let first = File::create(folder.path("first")).unwrap();
    let mut running = Running::start(folder.command(&job).stdin(Stdio::piped()).stdout(first));
    // Each tenth is written before the next is read, so the early ones are long committed by the kill.
    for (tenth, part) in (1..=8).zip(input.as_bytes().chunks(input.len() / 10)) {
        running.0.stdin.as_mut().unwrap().write_all(part).unwrap();
        assert!(running.wait_until(|| folder.length("first") > expected.len() as u64 * (2 * tenth - 1) / 20));
    }
    drop(running);

    let resumed = run(&job).succeeds().stdout;
    let (_header, rest) = resumed.split_once('\n').unwrap();
    assert!(expected.starts_with(&folder.read("first")) && expected.ends_with(rest));
    assert!(folder.read("first").len() + rest.len() >= expected.len(), "candles were lost");
    assert!(rest.len() < expected.len() / 2, "it started again");
    assert!(run(&job).succeeds().stdout.lines().count() <= 1, "a finished job wrote candles");
}

#[test]
fn ctrl_c_is_not_the_end_of_the_input() {
    let (folder, expected, _) = clean_run(JOB, 10_000);
    let job = format!("{JOB} --state state");
    let mut running = Running::start(&mut folder.command(&job));
    assert!(running.wait_until(|| folder.length("out.csv") > 1000));
    Command::new("sh").args(["-c", &format!("kill -INT {}", running.0.id())]).status().unwrap();
    let ran = running.finish();
    assert!(ran.status == Some(0) || ran.status == Some(130) && ran.stderr.contains("same command"), "{ran:?}");
    assert!(expected[0].starts_with(&folder.read("out.csv")));
    folder.run(&job).succeeds();
    assert!(outputs(&folder) == expected);
}

#[test]
fn after_a_full_disk_the_same_command_finishes() {
    let (folder, expected, _) = clean_run(JOB, 10_000);
    let job = format!("{JOB} --state state");
    // Each limit on a file's size stops the run at a later point, in the state or in the output.
    let mut stops = 0;
    for blocks in [8, 512, 1024, 2048, 4096, 8192] {
        let limited = format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$0\" {job}");
        let ran = Ran::from(folder.shell(&limited).output().unwrap());
        if ran.status != Some(0) {
            ran.fails(1, "room");
            stops += 1;
        }
    }
    assert!(stops > 1);
    folder.run(&job).succeeds();
    assert!(outputs(&folder) == expected);
}
