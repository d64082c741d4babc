//! State that is larger than the node's memory budget, for each behaviour.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use keyweir::aggregate::count;
use keyweir::builtin::{Running, StatefulMap};
use keyweir::rules::{Measure, Rule, Rules};
use keyweir::window::{Session, Sliding, Tumbling};
use keyweir::{Job, Key, Keyed, Node, Pipeline, StageKind, Stream, Timestamp, format, memory};
use keyweir_state::StoreId;
use keyweir_state::store::{Store, open_folder};
use keyweir_state::version::Versions;
use serde::{Deserialize, Serialize};

use crate::until;

const KEYS: usize = 2000;
const BUDGET: usize = 32 << 10;
const HOUR: Duration = Duration::from_hours(1);

#[derive(Serialize, Deserialize)]
struct Ping {
    key: usize,
    second: i64,
}

type Build = fn(Keyed<Ping>) -> Stream<()>;

/// Gives each key one event at `second`, and waits until time has passed it, and memory is back within the budget.
async fn send(job: &Job, keys: usize, second: i64) {
    let ping = |key, second| format!("{{\"key\":{key},\"second\":{second}}}\n");
    job.send(&((0..keys).map(|key| ping(key, second)).collect::<String>() + &ping(KEYS, second + 1)), None)
        .await
        .unwrap();
    until(async || {
        let stages = job.metrics().await.unwrap();
        let stage = stages.iter().find(|metrics| metrics.stage.kind == StageKind::Stage).unwrap();
        let has_passed = stage.silent_groups == 0 && stage.watermark > Some(Timestamp::from_seconds(second));
        has_passed && stage.memory_bytes <= BUDGET as u64
    })
    .await;
}

fn rows_on_disk(folder: &Path) -> usize {
    let store = Arc::new(
        Store::open(open_folder(folder, StoreId(1), true, Versions::RELEASE, None).unwrap(), Versions::RELEASE)
            .unwrap(),
    );
    let mut count = 0;
    for rows in store.groups().into_iter().map(|group| store.rows(group)) {
        let mut from = Vec::new();
        while let page = rows.scan(&from, 1000).unwrap()
            && let Some((last, _)) = page.last()
        {
            (count, from) = (count + page.len(), [last.as_slice(), &[0]].concat());
        }
    }
    count
}

/// Each key has two events, with a restart between them, and must give `results_per_key` once time has moved on.
async fn check(build: Build, results_per_key: usize) {
    let (folder, sink) = (tempfile::tempdir().unwrap(), memory::sink());
    let start = async || {
        let pipeline = Pipeline::new("pings").key_groups(2);
        let pings = pipeline.inbox(format::json::<Ping>()).idle(HOUR);
        let pings = pings.event_time(|ping| Timestamp::from_seconds(ping.second), Duration::ZERO);
        build(pings.filter(|ping| ping.key < KEYS).key_by(|ping| &ping.key)).write(sink.clone());
        let node = Node::builder().state(folder.path()).memory_budget(BUDGET).open().await.unwrap();
        (node.submit(pipeline).await.unwrap(), node)
    };
    let (job, node) = start().await;
    send(&job, KEYS, 10).await;
    node.stop().await;
    assert!(rows_on_disk(folder.path()) >= KEYS);

    let (job, node) = start().await;
    send(&job, KEYS, 20).await;
    send(&job, 0, 100_000).await;
    until(async || sink.results().len() >= results_per_key * KEYS).await;
    node.stop().await;
    assert_eq!(sink.results().len(), results_per_key * KEYS);
    // The last few removals wait for the next snapshot, as any change that fits the budget does.
    let left = rows_on_disk(folder.path());
    assert!(left < KEYS / 10, "{left} rows are left");
}

#[tokio::test]
async fn windows_of_cold_keys_fill_and_close() {
    check(|pings| pings.window(Tumbling::hours(1)).aggregate("w", count()).filter(|it| it.value == 2).map(drop), 1)
        .await;
    check(
        |pings| pings.window(Sliding::new(2 * HOUR, HOUR)).aggregate("w", count()).filter(|it| it.value == 2).map(drop),
        2,
    )
    .await;
    check(
        |pings| pings.window(Session::with_gap(HOUR)).aggregate("w", count()).filter(|it| it.value == 2).map(drop),
        1,
    )
    .await;
}

#[tokio::test]
async fn running_totals_and_distinct_remember_cold_keys_until_they_expire() {
    check(|pings| pings.process("r", Running::new(count()).expire(HOUR)).filter(|it| it.value == 2).map(drop), 1).await;
    check(|pings| pings.distinct("d", HOUR).map(drop), 1).await;
}

#[tokio::test]
async fn every_kind_of_rule_fires_for_cold_keys() {
    fn rules() -> Rules<Ping> {
        Rules::new()
            .rule(Rule::threshold("twice", [Measure::count()], |[pings]| pings >= 2.into()).within(HOUR))
            .rule(Rule::streak("today", 1, [Measure::count()], |[pings]| pings >= 2.into()))
            .rule(Rule::sequence("again", |_| true).then(|_| true).within(HOUR))
            .rule(Rule::absence("quiet", |_| true, HOUR))
    }
    check(|pings| pings.rules("r", rules()).map(drop), 4).await;
}

#[tokio::test]
async fn a_stateful_map_finds_a_cold_key_s_state() {
    fn second_time(_: &Key, is_seen: &mut bool, _: Ping) -> Option<()> {
        std::mem::replace(is_seen, true).then_some(())
    }
    check(|pings| pings.process("m", StatefulMap::new(second_time).expire(HOUR)), 1).await;
}
