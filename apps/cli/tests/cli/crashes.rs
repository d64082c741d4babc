//! The same command gives the same bytes, whatever stops it on the way.

use std::io::{BufRead, BufReader, Read};
use std::process::Command;

use crate::program::{Folder, Ran, Running, trades};

const JOB: &str = "ohlc t.csv --interval 1s --lag 2s --out out.csv --rejects rejects.jsonl";

fn outputs(folder: &Folder) -> [String; 2] {
    [folder.read("out.csv"), folder.read("rejects.jsonl")]
}

/// A folder with trades, and what a clean run of `job` makes of them.
fn clean_run(job: &str) -> (Folder, [String; 2], Ran) {
    let folder = Folder::with("t.csv", trades(20_000));
    let ran = folder.run(&format!("{job} --threads 1")).succeeds();
    let expected = outputs(&folder);
    assert!(expected[0].lines().count() > 10_000 && expected[1].contains("late") && expected[1].contains("n/a"));
    folder.write("out.csv", "");
    folder.write("rejects.jsonl", "");
    (folder, expected, ran)
}

fn summary(ran: &Ran) -> &str {
    ran.stderr.lines().find(|line| line.contains(" read, ")).unwrap()
}

fn survives_kills(job: &str, seed: u64) {
    let (folder, expected, clean) = clean_run(job);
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
    assert!(half_written > 0, "no kill came while the output was half written");
    for _ in 0..2 {
        assert_eq!(summary(&folder.run(&job).succeeds()), summary(&clean));
        assert!(outputs(&folder) == expected, "the output differs from that of a clean run");
    }
}

#[test]
fn kills_change_no_byte() {
    for seed in 1..=2 {
        survives_kills(JOB, seed);
    }
}

#[test]
fn kills_change_no_byte_across_three_stages() {
    survives_kills(&format!("{JOB} --unique id --fill"), 3);
}

#[test]
fn threads_change_no_byte() {
    let (folder, expected, _) = clean_run(JOB);
    for threads in [2, 7] {
        folder.run(&format!("{JOB} --threads {threads}")).succeeds();
        assert!(outputs(&folder) == expected, "{threads} threads");
    }
}

/// Standard output can't be cut back, so it shows what a restart does again.
#[test]
fn a_restart_goes_on_from_where_it_was() {
    let folder = Folder::with("t.csv", trades(20_000));
    let job = "ohlc t.csv --interval 1s --lag 2s";
    let expected = folder.run(job).succeeds().stdout;
    let job = format!("{job} --state state");

    let mut running = Running::start(&mut folder.command(&job));
    let mut stdout = BufReader::new(running.0.stdout.take().unwrap());
    let seen = stdout
        .by_ref()
        .lines()
        .take(expected.lines().count() * 3 / 4)
        .map(|line| line.unwrap().len() + 1)
        .sum::<usize>();
    drop(running);

    let resumed = folder.run(&job).succeeds().stdout;
    let (_header, rest) = resumed.split_once('\n').unwrap();
    assert!(expected.ends_with(rest) && seen + rest.len() >= expected.len() - 200_000);
    assert!(rest.len() < expected.len() * 3 / 4, "it started again");
    assert!(folder.run(&job).succeeds().stdout.lines().count() <= 1, "a finished job wrote candles");
}

#[test]
fn ctrl_c_is_not_the_end_of_the_input() {
    let (folder, expected, _) = clean_run(JOB);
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
    let (folder, expected, _) = clean_run(JOB);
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
