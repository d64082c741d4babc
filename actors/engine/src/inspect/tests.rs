use std::fmt::Write;
use std::time::Duration;

use keyweir_state::Timestamp;

use crate::aggregate::count;
use crate::{ErrorKind, Inspector, Job, Node, Pipeline, SnapshotPolicy, StateFolder, format, memory};

const LAG_SECONDS: i64 = 10;
const RULES: &str = r#"
    [[stage.rule]]
    name = "rich"
    when = "sum(amount) > 100"
    within = "90s"
    [[stage.rule]]
    name = "daily"
    when = "count(*) > 2"
    days = 2
    [[stage.rule]]
    name = "up"
    sequence = ["amount < 5", "amount > 30", "amount = 7"]
    within = "60s"
    [[stage.rule]]
    name = "quiet"
    not_followed_by = "amount < 4"
    within = "30s"
"#;
const SELECT: &str = "select = 'count(*) AS n, sum(amount) AS total, first(amount) AS opening'";
const STAGES: [(&str, &str); 6] = [
    ("tumbling", "size = '170s'"),
    ("sliding", "size = '70s'\nslide = '30s'"),
    ("session", "gap = '6s'"),
    ("running", "expire = '20s'"),
    ("distinct", "within = '9s'"),
    ("rules", RULES),
];

/// A job with a stage of each of these kinds, named after it, and a table. A negative amount only moves time.
fn job_file(name: &str, top: &str, stages: &[(&str, &str)]) -> String {
    let mut text = format!("name = '{name}'\nkey_groups = 2\n{top}\n[[source]]\ntype = 'http'\ntime = 't'\n");
    text += "lag = '10s'\nidle = '1h'\n[[stage]]\ntype = 'filter'\nname = 'kept'\nwhere = 'amount >= 0'\n";
    for (kind, settings) in stages {
        let select = if matches!(*kind, "distinct" | "rules") { "" } else { SELECT };
        writeln!(
            text,
            "[[stage]]\ntype = '{kind}'\nname = '{kind}'\nfrom = 'kept'\nkey = 'user'\n{select}\n{settings}"
        )
        .unwrap();
        writeln!(text, "[[sink]]\ntype = 'table'\nname = 'of-{kind}'\nfrom = '{kind}'\nkey = 'user'").unwrap();
    }
    text + "[[sink]]\ntype = 'table'\nname = 'latest'\nfrom = 'kept'\nkey = 'user'\n"
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_seconds(1_700_000_000 + second)
}

fn line(time: Timestamp, user: &str, amount: i64) -> String {
    format!("{{\"t\":\"{time}\",\"user\":\"{user}\",\"amount\":{amount}}}\n")
}

async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    // Only so that a fault can't hang the tests.
    tokio::time::timeout(Duration::from_secs(120), waiting).await.expect("the job is stuck");
}

/// Sends `lines`, and waits until every stage has done all that is due up to `time`, and nothing later.
async fn run_through(job: &Job, lines: String, time: Timestamp) {
    let watermark = time.saturating_add_nanos(1);
    let mover = line(watermark.saturating_add(Duration::from_secs(LAG_SECONDS as u64)), "", -1);
    job.send(&(lines + &mover), None).await.unwrap();
    until(async || {
        let mut stages = job.metrics().await.unwrap().into_iter();
        stages.all(|it| it.stage.kind != crate::StageKind::Stage || it.watermark == Some(watermark))
    })
    .await;
}

async fn now(stage: &Inspector, user: &str) -> Option<String> {
    stage.state(user).await.unwrap().json
}

async fn then(stage: &Inspector, user: &str, time: Timestamp) -> Option<String> {
    stage.state_at(user, time).await.unwrap().json
}

async fn check_every_kind_of_stage(memory_budget: usize) {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(memory_budget as u64));
    let users = ["ada", "bob", "cy"];
    // No two have the same time, since their positions differ between the jobs.
    let mut event = |index: i64| {
        let time = at(index * 2 / 3 - random.i64(0..LAG_SECONDS)).saturating_add_nanos(index);
        (time, line(time, users[random.usize(..3).min(random.usize(..3))], random.i64(0..40)))
    };
    let events: Vec<_> = (0..600).map(&mut event).collect();
    let node = Node::builder().state(folder.path()).memory_budget(memory_budget).open().await.unwrap();
    let kept = node.submit_file(&job_file("kept", "history = '150s'", &STAGES)).await.unwrap().job;
    let stopped = node.submit_file(&job_file("stopped", "", &STAGES)).await.unwrap().job;
    for batch in events.chunks(40) {
        kept.send(&batch.iter().map(|(_, line)| line.as_str()).collect::<String>(), None).await.unwrap();
    }
    run_through(&kept, String::new(), at(400)).await;

    let (mut held, mut reached) = (Vec::new(), Timestamp::MIN);
    for time in [at(260), at(301), at(355), at(400)] {
        let lines = events.iter().filter(|event| reached < event.0 && event.0 <= time).map(|(_, line)| line.as_str());
        run_through(&stopped, lines.collect(), time).await;
        reached = time;
        for stage in STAGES.iter().map(|(kind, _)| *kind).chain(["latest"]) {
            let (past, present) = (kept.inspect(stage).unwrap(), stopped.inspect(stage).unwrap());
            for user in users {
                // A table has no watermark to wait for.
                until(async || stage != "latest" || then(&past, user, time).await == now(&present, user).await).await;
                let state = now(&present, user).await;
                assert_eq!(then(&past, user, time).await, state, "{stage}, {user}, at {time}");
                held.push((stage, user, time, state));
            }
        }
    }
    assert!(STAGES.iter().all(|(kind, _)| held.iter().any(|(stage, .., state)| stage == kind && state.is_some())));
    let error = kept.inspect("rules").unwrap().state_at("ada", at(249)).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("before the kept history"), "{error}");
    let error = stopped.inspect("rules").unwrap().history("ada", None, 5).await.unwrap_err();
    assert!(error.to_string().contains("keeps no history"), "{error}");
    assert!(kept.inspect(None).unwrap_err().to_string().contains("name one of"));
    assert_eq!(StateFolder::open(folder.path()).unwrap_err().kind(), ErrorKind::State);
    node.stop().await;

    let folder = StateFolder::open(folder.path()).unwrap();
    for (stage, user, time, state) in held {
        assert_eq!(
            then(&folder.inspect("kept", stage).unwrap(), user, time).await,
            state,
            "{stage}, {user}, at {time}"
        );
    }
}

#[tokio::test]
async fn every_kind_of_stage_is_rebuilt_as_a_stopped_run_held_it() {
    check_every_kind_of_stage(64 << 20).await;
}

#[tokio::test]
async fn every_kind_of_stage_is_rebuilt_with_next_to_no_memory() {
    check_every_kind_of_stage(1).await;
}

#[tokio::test]
async fn state_and_events_are_shown_by_name() {
    let node = Node::temporary().await.unwrap();
    let job = node.submit_file(&job_file("shown", "history = '1h'", &STAGES)).await.unwrap().job;
    run_through(&job, line(at(1), "ada", 3) + &line(at(2), "ada", 35) + &line(at(9), "ada", 8), at(3)).await;
    let state = async |stage| job.inspect(stage).unwrap().state("ada").await.unwrap();
    let window =
        |start, end, value| format!(r#"{{"window_start":"{}","window_end":"{}","value":{value}}}"#, at(start), at(end));
    let sessions =
        [window(1, 8, r#"{"n":2,"total":38,"opening":3}"#), window(9, 15, r#"{"n":1,"total":8,"opening":8}"#)];
    assert_eq!(state("session").await.json.unwrap(), format!(r#"{{"windows":[{}]}}"#, sessions.join(",")));
    let rules = [
        r#"{"rule":"rich","kind":"threshold","holds":false,"values":{"sum(amount)":38}}"#.to_owned(),
        r#"{"rule":"daily","kind":"streak","days_running":0,"days":2,"holds":false,"values":{"count(*)":2}}"#
            .to_owned(),
        format!(r#"{{"rule":"up","kind":"sequence","steps_done":2,"steps":3,"since":"{}"}}"#, at(1)),
        format!(r#"{{"rule":"quiet","kind":"absence","unanswered":2,"fires_at":"{}"}}"#, at(31)),
    ];
    let found = state("rules").await;
    assert_eq!(found.json.unwrap(), format!(r#"{{"last_event":"{}","rules":[{}]}}"#, at(2), rules.join(",")));
    assert_eq!(found.waiting_events, 1);

    let history = job.inspect("session").unwrap().history("ada", Some(1), 1).await.unwrap();
    let [event] = &history.events[..] else { panic!("{history:?}") };
    assert_eq!((event.number, event.time, event.json.as_str(), history.next), (2, at(2), r#"{"amount":35}"#, Some(2)));
    let last = job.inspect("rules").unwrap().history("ada", Some(2), 9).await.unwrap().events.remove(0);
    assert!(last.is_waiting && last.json + "\n" == line(at(9), "ada", 8));
}

#[tokio::test]
async fn a_past_state_has_the_rules_of_its_time() {
    let file = |rule: &str| {
        job_file("changed", "history = '100s'", &[("rules", &format!("keep = '1h'\n[[stage.rule]]\n{rule}"))])
    };
    let folder = tempfile::tempdir().unwrap();
    let node = Node::open(folder.path()).await.unwrap();
    let job = node.submit_file(&file("name = 'first'\nwhen = 'count(*) > 500'")).await.unwrap().job;
    let (stage, mut held) = (job.inspect(None).unwrap(), Vec::new());
    for (round, next) in (0..).zip(["sum(amount) > 1", "max(amount) > 1", "count(*) > 1", "min(amount) > 1"]) {
        let lines = (20..50).map(|second| line(at(round * 50 + second), "ada", second)).collect();
        run_through(&job, lines, at(round * 50 + 50)).await;
        held.push((at(round * 50 + 50), now(&stage, "ada").await));
        job.update(&file(&format!("name = 'round-{round}'\nwhen = '{next}'"))).await.unwrap();
    }
    assert!(held[1].1.as_ref().unwrap().contains(r#""sum(amount)":2070"#), "{held:?}");
    assert!(held[3].1.as_ref().unwrap().contains(r#""count(*)":120"#), "{held:?}");
    for (time, state) in &held[2..] {
        assert_eq!(&then(&stage, "ada", *time).await, state);
    }
    let earlier = then(&stage, "ada", at(105)).await.unwrap();
    assert!(earlier.contains(r#""rule":"round-0""#) && earlier.contains("2070"), "{earlier}");
    node.stop().await;
    let stage = StateFolder::open(folder.path()).unwrap().inspect("changed", None).unwrap();
    assert_eq!(then(&stage, "ada", held[2].0).await, held[2].1);
}

fn counting(policy: SnapshotPolicy) -> Pipeline {
    let pipeline = Pipeline::new("counts").key_groups(1).snapshot(policy);
    let numbers = pipeline.inbox(format::json::<i64>()).idle(Duration::from_hours(1));
    let numbers = numbers.event_time(|second| at(*second), Duration::ZERO);
    numbers.unkeyed().running("count", count()).write(memory::sink());
    pipeline
}

async fn snapshots(job: &Job, stage: &str) -> u64 {
    job.metrics().await.unwrap().iter().find(|it| it.stage.name == stage).unwrap().snapshots
}

#[tokio::test]
async fn each_policy_takes_snapshots_and_none_makes_the_state_be_refused() {
    let (folder, policy) = (tempfile::tempdir().unwrap(), SnapshotPolicy::new);
    let policies = [
        policy().entries(2),
        policy().bytes(10),
        policy().interval(Duration::from_millis(20)),
        policy().cron("* * * * * *"),
    ];
    let mut second = 0;
    for policy in policies.map(Some).into_iter().chain([None]) {
        let node = Node::open(folder.path()).await.unwrap();
        let job = node.submit(counting(policy.clone().unwrap_or_default())).await.unwrap();
        for _ in 0..3 {
            let before = snapshots(&job, "count").await;
            job.send(&format!("{second}\n{}", second + 1), None).await.unwrap();
            second += 2;
            let expected = Some(format!(r#"{{"value":{}}}"#, second - 1));
            until(async || now(&job.inspect(None).unwrap(), "").await == expected).await;
            match policy {
                Some(_) => until(async || snapshots(&job, "count").await > before).await,
                None => assert_eq!(snapshots(&job, "count").await, 0),
            }
        }
        // Once the job has settled, even a request finds nothing to write.
        until(async || {
            let before = snapshots(&job, "count").await;
            job.snapshot().await.unwrap();
            before > 0 && snapshots(&job, "count").await == before
        })
        .await;
        node.stop().await;
    }
    let folder = StateFolder::open(folder.path()).unwrap();
    assert!(folder.inspect("counts", None).unwrap_err().to_string().contains("built by a program"));
    let stage = folder.inspect_pipeline(counting(policy()), None).unwrap();
    assert_eq!(now(&stage, "").await.unwrap(), r#"{"value":29}"#);
    assert_eq!(
        folder.inspect_pipeline(counting(policy()).key_groups(1).history(Duration::MAX), None).unwrap_err().kind(),
        ErrorKind::Conflict
    );
}

#[tokio::test]
async fn a_rule_that_fires_takes_a_snapshot_once_an_update_asks_for_that() {
    let file = |top| job_file("firing", top, &[("rules", "[[stage.rule]]\nname = 'large'\nwhen = 'last(amount) > 9'")]);
    let node = Node::temporary().await.unwrap();
    let job = node.submit_file(&file("")).await.unwrap().job;
    run_through(&job, line(at(1), "ada", 10), at(2)).await;
    job.update(&file("snapshot = { on_rule = true }")).await.unwrap();
    run_through(&job, line(at(21), "ada", 1), at(22)).await;
    assert_eq!(snapshots(&job, "rules").await, 0);
    run_through(&job, line(at(41), "ada", 10), at(42)).await;
    until(async || snapshots(&job, "rules").await == 1).await;
    assert_eq!(snapshots(&job, "of-rules").await, 0);
}
