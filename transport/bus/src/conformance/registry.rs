use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::future::{join, join_all};

use crate::{Outcome, Registry, Versioned};

/// Checks two nodes' links to one new, empty registry, which must answer every call.
pub async fn check_registry(first: &dyn Registry, second: &dyn Registry) {
    let identity = first.identity().await.unwrap();
    assert_eq!(second.identity().await.unwrap(), identity);
    assert_eq!(first.revision().await.unwrap(), 0);
    assert_eq!(first.get("absent").await.unwrap(), None);
    assert_eq!(first.changes(0).await.unwrap(), [], "a wait for changes ends even if there are none");

    let mut latest = Latest::new();
    only_the_expected_revision_is_replaced(first, second, &mut latest).await;
    keys_and_values_come_back_as_written(first, second, &mut latest).await;
    one_of_many_racers_wins(first, second, &mut latest).await;
    a_follower_misses_no_latest_value(first, second, &mut latest).await;

    let mut newcomer = Follower::default();
    newcomer.follow_until(first, "done").await;
    assert!(newcomer.seen == latest, "a node that starts late has other values");
    assert_eq!(second.identity().await.unwrap(), identity);
}

type Latest = BTreeMap<String, Versioned>;

async fn write(registry: &dyn Registry, latest: &mut Latest, key: &str, value: impl Into<Bytes>) -> u64 {
    let (value, expected) = (value.into(), latest.get(key).map_or(0, |entry| entry.revision));
    let Outcome::Written(revision) = registry.compare_and_set(key, expected, value.clone()).await.unwrap() else {
        panic!("`{key}` has revision {expected}, and yet a write conflicted");
    };
    assert!(latest.values().all(|entry| entry.revision < revision), "revisions rise across all keys");
    latest.insert(key.to_owned(), Versioned { revision, value });
    revision
}

async fn only_the_expected_revision_is_replaced(first: &dyn Registry, second: &dyn Registry, latest: &mut Latest) {
    let old = write(first, latest, "key", "old").await;
    let other = write(first, latest, "other", "other").await;
    let new = write(second, latest, "key", "new").await;
    for (key, expected) in [("key", 0), ("key", old), ("key", other), ("key", new + 1), ("absent", new)] {
        let outcome = first.compare_and_set(key, expected, "wrong".into()).await.unwrap();
        assert_eq!(outcome, Outcome::Conflict, "`{key}` doesn't have revision {expected}");
    }
    assert_eq!(first.revision().await.unwrap(), new, "the revision is never stale, and a conflict writes nothing");
    let had = [Versioned { revision: old, value: "old".into() }, latest["key"].clone()];
    assert!(first.get("key").await.unwrap().is_none_or(|entry| had.contains(&entry)));
}

async fn keys_and_values_come_back_as_written(first: &dyn Registry, second: &dyn Registry, latest: &mut Latest) {
    let every_byte: Vec<u8> = (0..=255).collect();
    let large = every_byte.repeat(1200);
    for (key, value) in [("a", Vec::new()), ("a.b", every_byte), ("A.b", large), ("a.b.0-9_Z", b"\r\n".to_vec())] {
        write(first, latest, key, value).await;
        assert!(second.get(key).await.unwrap().is_none_or(|entry| entry == latest[key]), "`{key}` changed");
    }
}

async fn one_of_many_racers_wins(first: &dyn Registry, second: &dyn Registry, latest: &mut Latest) {
    for round in 0..5 {
        let expected = latest.get("race").map_or(0, |entry| entry.revision);
        let race = async |racer: u8| {
            let (registry, value) = ([first, second][usize::from(racer % 2)], Bytes::from(vec![round, racer]));
            match registry.compare_and_set("race", expected, value.clone()).await.unwrap() {
                Outcome::Written(revision) => Some(Versioned { revision, value }),
                Outcome::Conflict => None,
            }
        };
        let mut winners: Vec<_> = join_all((0..8).map(race)).await.into_iter().flatten().collect();
        assert_eq!(winners.len(), 1);
        latest.insert("race".to_owned(), winners.remove(0));
    }
}

async fn a_follower_misses_no_latest_value(first: &dyn Registry, second: &dyn Registry, latest: &mut Latest) {
    let mut follower = Follower::default();
    let writing = async {
        // Some keys are written once and some often, which leaves gaps of every width among the revisions.
        for step in 0..200_u32 {
            write(first, latest, &format!("many.{}", step * step % 97), step.to_string()).await;
        }
        write(first, latest, "done", "").await
    };
    let (last, ()) = join(writing, follower.follow_until(second, "done")).await;
    assert!(follower.seen == *latest, "a node that followed the writes has other values");
    assert_eq!(second.revision().await.unwrap(), last);
}

#[derive(Default)]
struct Follower {
    seen: Latest,
    revision: u64,
}

impl Follower {
    async fn follow_until(&mut self, registry: &dyn Registry, key: &str) {
        let mut empty_answers = 0;
        while !self.seen.contains_key(key) {
            let changes = registry.changes(self.revision).await.unwrap();
            empty_answers = if changes.is_empty() { empty_answers + 1 } else { 0 };
            assert!(empty_answers < 30, "`{key}` never showed among the changes");
            for change in changes {
                assert!(change.entry.revision > self.revision, "changes come in order, each once");
                self.revision = change.entry.revision;
                self.seen.insert(change.key, change.entry);
            }
        }
    }
}
