//! Checks the job's matches against a plain count over each player's events, with none of the engine's code.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, bail};
use serde::Deserialize;

use crate::workload::{Action, DAY_MS, Event, Workload};

/// About how many players are checked. Their events are held in memory, and counted afresh at each one.
const SAMPLE: u64 = 1000;

/// A match's player, time and rule, and its level or the cents spent.
type Match = (u64, u64, String, u64);

#[derive(Deserialize)]
struct Line {
    rule: String,
    player: String,
    time: u64,
    level: Option<u64>,
    spent: Option<f64>,
}

/// How many matches there are, and how many of them were checked.
pub struct Checked {
    pub matches: u64,
    pub compared: usize,
    pub players: usize,
    pub by_rule: BTreeMap<String, u64>,
}

/// Compares every match of a sample of the players, in the file at `path`, with what it should be.
pub fn check(workload: &Workload, path: &Path) -> anyhow::Result<Checked> {
    let is_sampled = |player: u64| player.is_multiple_of(workload.players.div_ceil(SAMPLE));
    let (mut found, mut by_rule) = (Vec::new(), BTreeMap::new());
    for line in BufReader::new(std::fs::File::open(path)?).lines() {
        let Line { rule, player, time, level, spent } = serde_json::from_str(&line?)?;
        let player = player.strip_prefix("player-").context("a match has no player")?.parse()?;
        *by_rule.entry(rule.clone()).or_default() += 1;
        if is_sampled(player) {
            found.push((player, time, rule, level.or(spent.map(|spent| (spent * 100.0).round() as u64)).unwrap_or(0)));
        }
    }
    let mut players = BTreeMap::<_, Vec<_>>::new();
    for event in (0..workload.events()).map(|number| workload.event(number)).filter(|event| is_sampled(event.player)) {
        players.entry(event.player).or_default().push(event);
    }
    let of_player = |events: &Vec<Event>| (1..=events.len()).flat_map(|count| matches_at(&events[..count])).collect();
    let mut expected: Vec<Match> = players.values().flat_map::<Vec<_>, _>(of_player).collect();
    found.sort_unstable();
    expected.sort_unstable();
    if let Some(at) = (0..found.len().max(expected.len())).find(|at| found.get(*at) != expected.get(*at)) {
        bail!("the matches are wrong: {:?} stands where {:?} should", found.get(at), expected.get(at));
    }
    Ok(Checked { matches: by_rule.values().sum(), compared: found.len(), players: players.len(), by_rule })
}

fn count(events: &[Event], test: fn(Action) -> bool) -> usize {
    events.iter().filter(|event| test(event.action)).count()
}

fn plays(events: &[Event]) -> usize {
    count(events, |action| action == Action::Play)
}

fn cents(events: &[Event]) -> u64 {
    events.iter().map(|event| if let Action::Purchase { cents } = event.action { cents } else { 0 }).sum()
}

fn level(events: &[Event]) -> u64 {
    events.iter().map(|event| if let Action::Win { points } = event.action { points } else { 0 }).sum::<u64>() / 1000
}

fn is_veteran(events: &[Event]) -> bool {
    count(events, |action| matches!(action, Action::Win { .. })) > 100
        || count(events, |action| action == Action::Loss) > 120
}

/// What fires at the last of a player's events.
fn matches_at(events: &[Event]) -> Vec<Match> {
    let Some((last, before)) = events.split_last() else { return Vec::new() };
    let from = |time_ms: u64| events.partition_point(|event| event.time_ms < time_ms);
    let within = |days: u64| &events[from(last.time_ms - days * DAY_MS + 1)..];
    let day = |back: u64| {
        let start_ms = (last.time_ms / DAY_MS - back) * DAY_MS;
        &events[from(start_ms)..from(start_ms + DAY_MS)]
    };
    let starts = |events: &[Event], holds: fn(&[Event]) -> bool| holds(events) && !holds(&events[..events.len() - 1]);
    let mut fired = Vec::new();
    let mut fire =
        |rule: &str, figure, fires: bool| fired.extend(fires.then(|| (last.player, last.time_ms, rule.into(), figure)));
    match last.action {
        Action::Play => {
            fire("regular", 0, starts(within(30), |events| plays(events) >= 250));
            fire("streak", 0, starts(day(0), |events| plays(events) >= 20) && plays(day(1)).min(plays(day(2))) >= 20);
        }
        Action::Item => fire("collector", 0, starts(within(7), |events| count(events, |it| it == Action::Item) >= 30)),
        Action::Win { .. } | Action::Loss => {
            fire("veteran", 0, starts(within(30), is_veteran));
            fire("level-up", level(events), level(events) > level(before));
        }
        Action::Purchase { .. } => fire("big-spender", cents(within(30)), starts(within(30), |it| cents(it) >= 20_000)),
        Action::Chat => {}
    }
    fired
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn every_rule_fires_as_the_plain_count_says_and_a_lost_match_is_noticed() {
        let (workload, folder) = (Workload { days: 33, players: 12, seed: 7 }, tempfile::tempdir().unwrap());
        let pipeline = crate::source::job(workload, folder.path()).unwrap().into_pipeline().key_groups(4);
        let node = keyweir::Node::temporary().await.unwrap();
        let summary = node.submit(pipeline).await.unwrap().finished().await.unwrap();
        assert_eq!((summary.read, summary.late, summary.rejected), (workload.events(), 0, 0));

        let path = folder.path().join("matches.jsonl");
        let checked = check(&workload, &path).unwrap();
        assert_eq!((checked.by_rule.len(), checked.compared as u64), (6, summary.written));
        std::fs::write(&path, std::fs::read_to_string(&path).unwrap().split_once('\n').unwrap().1).unwrap();
        assert!(check(&workload, &path).is_err());
    }
}
