//! What each released format stored must open, whole, for ever. The folders are in `tests/released`, and never change.
//!
//! Each is of a run that was killed with the first half of its input committed. The architecture page says how to add one.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

use crate::program::{Folder, Ran, Running};

/// Half of the input is enough to make a head, for which a pipe is waited.
const PLAYS: u64 = 4200;
const RESULTS: [&str; 5] = ["candles.csv", "sliding.jsonl", "sessions.jsonl", "matches.jsonl", "rejects.jsonl"];

fn released() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released")
}

/// They are a second apart, and some are out of order or broken.
fn plays(count: u64) -> String {
    let play = |number: u64| {
        let (time, player) = (1_740_996_000 + number - number % 3, (number * number / 7 + number / 500) % 5);
        let points = if number % 700 == 9 { "n/a".to_owned() } else { format!("{}.5", number * 37 % 101) };
        format!("{time},p{player},{},{points}\n", ["win", "loss", "chat"][(number * 11 % 7 % 3) as usize])
    };
    "time,player,action,points\n".to_owned() + &(0..count).map(play).collect::<String>()
}

fn folder() -> Folder {
    Folder::with("job.toml", fs::read(released().join("job.toml")).unwrap())
}

fn run(folder: &Folder, input: &str) -> Ran {
    folder.write("plays.csv", input);
    let mut command = folder.command("run job.toml --state state");
    command.stdin(File::open(folder.path("plays.csv")).unwrap()).output().unwrap().into()
}

fn state(folder: &Folder, stage: &str) -> String {
    folder.run(&format!("state p1 --stage {stage} --state state")).succeeds().stdout
}

#[test]
fn every_released_folder_resumes_to_the_results_of_an_unbroken_run() {
    let unbroken = folder();
    let summary = run(&unbroken, &plays(PLAYS)).succeeds().stderr;
    let formats: Vec<_> =
        fs::read_dir(released()).unwrap().map(|it| it.unwrap().path()).filter(|it| it.is_dir()).collect();
    assert!(!formats.is_empty());
    for stored in formats {
        let resumed = folder();
        fs::create_dir(resumed.path("state")).unwrap();
        fs::copy(stored.join("FORMAT"), resumed.path("state/FORMAT")).unwrap();
        for name in RESULTS.into_iter().chain(["state/store.redb"]) {
            let mut packed = GzDecoder::new(File::open(stored.join(name.replace("state/", "") + ".gz")).unwrap());
            std::io::copy(&mut packed, &mut File::create(resumed.path(name)).unwrap()).unwrap();
        }
        for (stage, open) in [
            ("candles", "window_start"),
            ("sliding", "window_start"),
            ("sessions", "window_start"),
            ("rules", "comeback"),
            ("latest", "points"),
        ] {
            assert!(state(&resumed, stage).contains(open), "{stage}");
        }
        assert!(resumed.run("history p1 --stage rules --state state").succeeds().stdout.contains("win"));
        run(&resumed, &plays(PLAYS).replacen("win", "WIN", 1)).fails(2, "stdin has changed");

        assert_eq!(run(&resumed, &plays(PLAYS)).succeeds().stderr.lines().last(), summary.lines().last());
        for name in RESULTS {
            assert!(resumed.read(name) == unbroken.read(name) && unbroken.length(name) > 0, "{name} differs");
        }
        assert_eq!(state(&resumed, "latest"), state(&unbroken, "latest"));
    }
}

#[test]
#[ignore = "it adds a folder to the repository"]
fn store_the_current_format() {
    let folder = folder();
    let mut running = Running::start(folder.command("run job.toml --state state").stdin(Stdio::piped()));
    running.0.stdin.as_mut().unwrap().write_all(plays(PLAYS / 2).as_bytes()).unwrap();
    assert!(running.wait_until(|| RESULTS.iter().all(|name| folder.length(name) > 200)));
    drop(running);
    let format = folder.read("state/FORMAT");
    let stored = released().join(format!("format-{}", format.split_whitespace().last().unwrap()));
    fs::create_dir(&stored).expect("a folder that is there already never changes");
    fs::write(stored.join("FORMAT"), format).unwrap();
    for name in RESULTS.into_iter().chain(["state/store.redb"]) {
        let mut packed =
            GzEncoder::new(File::create(stored.join(name.replace("state/", "") + ".gz")).unwrap(), Compression::best());
        std::io::copy(&mut File::open(folder.path(name)).unwrap(), &mut packed).unwrap();
        packed.finish().unwrap();
    }
}
