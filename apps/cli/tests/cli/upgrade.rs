//! The migration from format 1, of a run that the first release was killed in.
//!
//! Nothing read its standard output, so `totals` was blocked. The last cuts of both sources were logged, and every
//! stage but that one had them. They hold late, untimed and Windows-1252 lines. Hours in India were open on UTC's grid,
//! and most results of `spread` had been rejected as overflows. The archive has the job and its whole input too.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use crate::program::{Folder, Ran, Running};

const RUN: &str = "cat bonuses.csv | exec \"$0\" run job.toml --state state 3<&0 <plays.csv >/dev/null";
const FORMAT_1: &str = "keyweir state format 1\n";

fn killed() -> Folder {
    let archive = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released/format-1-unfinished-cut.tar.gz");
    let folder = Folder::with("killed.tar.gz", fs::read(archive).unwrap());
    Ran::from(folder.shell("tar -xzf killed.tar.gz").output().unwrap()).succeeds();
    folder
}

/// The cells of each line after the header, whose bytes are Latin-1 or ASCII unless it `is_utf8`.
fn rows(folder: &Folder, name: &str, is_utf8: bool) -> Vec<Vec<String>> {
    let latin = || fs::read(folder.path(name)).unwrap().into_iter().map(char::from).collect();
    let text: String = if is_utf8 { folder.read(name) } else { latin() };
    text.lines().skip(1).map(|line| line.split(',').map(str::to_owned).collect()).collect()
}

fn number(text: &str) -> i64 {
    text.parse().unwrap()
}

fn finish_and_check(folder: &Folder) {
    let ran = Ran::from(folder.shell(RUN).output().unwrap());
    assert!(ran.stderr.contains("16,209 read"), "{}", ran.stderr);
    // The one line of Windows-1252 that comes after the upgrade is a reject.
    let mut plays = rows(folder, "plays.csv", false);
    plays.retain(|play| play[2] == "play");
    let times_of = |player: &str| {
        let mut times: Vec<_> = plays.iter().filter(|play| play[1] == player).map(|play| number(&play[0])).collect();
        times.sort_unstable();
        times
    };
    let players: BTreeSet<_> = plays.iter().map(|play| play[1].as_str()).collect();
    assert!(players.contains("Zoé"));

    let (bonuses, totals) = (rows(folder, "bonuses.csv", true), rows(folder, "totals.csv", true));
    let [hours, spread, fresh] = ["hours.csv", "spread.csv", "fresh.csv"].map(|name| rows(folder, name, true));
    let rejects = folder.read("rejects.jsonl");
    for player in players {
        let (times, of_player) = (times_of(player), |row: &&Vec<String>| row[0] == player);
        let events = times.len() + bonuses.iter().filter(of_player).count();
        let counts: Vec<_> = totals.iter().filter(of_player).map(|total| number(&total[2])).collect();
        assert!(counts.iter().copied().eq(1..=events as i64), "{player} has {} of {events}", counts.len());

        let mut end = 0;
        for hour in hours.iter().filter(of_player) {
            let within = times.iter().filter(|time| (number(&hour[1])..number(&hour[2])).contains(&(*time * 1000)));
            assert!(number(&hour[1]) >= end && within.count() as i64 == number(&hour[3]), "{hour:?}");
            end = number(&hour[2]);
        }
        assert_eq!(hours.iter().filter(of_player).map(|hour| number(&hour[3])).sum::<i64>(), times.len() as i64);

        let windows: BTreeSet<_> = times.iter().map(|time| time / 600).collect();
        let overflows = rejects.matches(&format!("spread: key \\\"{player}\\\"")).count();
        assert_eq!(spread.iter().filter(of_player).count() + overflows, windows.len(), "{player}");

        let mut passes = times.clone();
        passes.dedup_by(|time, passed| *time < *passed + 30);
        assert!(fresh.iter().filter(|play| play[1] == player).map(|play| number(&play[0])).eq(passes), "{player}");
    }
    let starts: BTreeSet<_> = hours.iter().map(|hour| (number(&hour[1]) / 60_000 - 29_016_600, &hour[2])).collect();
    assert!(starts.contains(&(120, &"1741006800000".to_owned())), "the open hour closes as it was cut: {starts:?}");
    assert_eq!(starts.last().unwrap().0 % 60, 30, "later hours are India's");

    let mut late = BTreeMap::<_, usize>::new();
    rejects.lines().filter(|line| line.contains(",late,")).for_each(|line| *late.entry(line).or_default() += 1);
    assert_eq!(late.into_values().collect::<Vec<_>>(), [1; 16], "four lines, once for each stage");
    assert_eq!(rejects.lines().filter(|line| line.contains("encoding")).count(), 1);
    assert!(!folder.path("state/migrated.redb").exists() && folder.read("state/FORMAT") != FORMAT_1);
}

#[test]
fn an_unfinished_cut_of_format_1_loses_and_repeats_no_record() {
    finish_and_check(&killed());
}

#[test]
fn a_folder_that_is_only_read_or_is_refused_keeps_its_format() {
    let folder = killed();
    let before = folder.contents("state");
    assert!(folder.run("state Zoé --stage hours --state state").succeeds().stdout.contains("n: 4"));
    folder.write("job.toml", folder.read("job.toml").replace("30s", "31s"));
    Ran::from(folder.shell(RUN).output().unwrap()).fails(2, "another version");
    assert!(folder.contents("state") == before);
}

#[test]
fn a_crash_at_any_step_of_the_migration_loses_nothing() {
    // While the copy is made.
    let folder = killed();
    folder.write("state/migrated.redb", "half of a store");
    folder.write("state/unfinished", "keyweir state");
    finish_and_check(&folder);

    // After FORMAT has been replaced and before the store has, and then in the middle of redoing its log.
    let folder = killed();
    let old = fs::read(folder.path("state/store.redb")).unwrap();
    let mut running = Running::start(&mut folder.shell(&format!(
        "mkfifo pipe; cat bonuses.csv >pipe & {}",
        "exec \"$0\" run job.toml --state state 3<pipe <plays.csv"
    )));
    assert!(
        running.wait_until(|| folder.read("state/FORMAT") != FORMAT_1 && !folder.path("state/migrated.redb").exists())
    );
    drop(running);
    fs::rename(folder.path("state/store.redb"), folder.path("state/migrated.redb")).unwrap();
    folder.write("state/store.redb", old);
    finish_and_check(&folder);
}
