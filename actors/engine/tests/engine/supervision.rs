//! What happens when a job's own code panics.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use keyweir::{ErrorKind, JobStatus, Node, Pipeline, Rejected, Stream, Timestamp, format, memory};

use crate::until;

const EVENTS: u32 = 40;
const POISON: u32 = 17;

/// A panic that prints nothing.
fn panic_if(condition: bool) {
    if condition {
        std::panic::resume_unwind(Box::new("boom"));
    }
}

fn numbers(pipeline: &Pipeline) -> Stream<u32> {
    pipeline.read(memory::source(1..=EVENTS).chunk_size(3)).event_time(|n| Timestamp::from_seconds((*n).into()), None)
}

/// Sums each key's numbers so far, and calls `after` once the state has been changed.
fn sums(numbers: Stream<u32>, after: impl Fn(u32) + Send + Sync + 'static) -> memory::MemorySink<u32> {
    let sink = memory::sink();
    let add = move |_: &_, sum: &mut u32, n| {
        *sum += n;
        after(n);
        Some(*sum)
    };
    numbers.key_with(|n| n % 4).stateful_map("sums", add).write(sink.clone());
    sink
}

fn sums_without(skipped: Option<u32>) -> Vec<u32> {
    let kept = || (1..=EVENTS).filter(|n| Some(*n) != skipped);
    kept().map(|n| kept().filter(|m| *m <= n && m % 4 == n % 4).sum()).collect()
}

#[tokio::test]
async fn a_panic_that_passes_changes_no_result() {
    let (pipeline, calls) = (Pipeline::new("flaky").key_groups(4), Arc::new(AtomicU32::new(0)));
    let (counted, in_source) = (calls.clone(), AtomicBool::new(true));
    let numbers = numbers(&pipeline).filter(move |n| {
        panic_if(*n == 5 && in_source.swap(false, SeqCst));
        true
    });
    let sink = sums(numbers, move |n| panic_if(n == POISON && counted.fetch_add(1, SeqCst) < 2));
    let summary = Node::temporary().await.unwrap().submit(pipeline).await.unwrap().finished().await.unwrap();
    assert_eq!(sink.results(), sums_without(None));
    assert_eq!((summary.read, summary.rejected, calls.load(SeqCst)), (EVENTS.into(), 0, 3));
}

fn poisoned(pipeline: &Pipeline, is_in_source: bool) -> memory::MemorySink<u32> {
    let numbers = numbers(pipeline).filter(move |n| {
        panic_if(is_in_source && *n == POISON);
        true
    });
    sums(numbers, |n| panic_if(n == POISON))
}

#[tokio::test]
async fn an_event_that_always_panics_fails_the_job_with_its_position_until_the_job_says_to_reject_it() {
    for is_in_source in [false, true] {
        let (folder, rejects) = (tempfile::tempdir().unwrap(), memory::sink::<Rejected>());
        let pipeline = Pipeline::new("poison").key_groups(4).rejects(rejects.clone());
        poisoned(&pipeline, is_in_source);
        let node = Node::open(folder.path()).await.unwrap();
        let job = node.submit(pipeline).await.unwrap();
        let error = job.finished().await.unwrap_err();
        assert_eq!((error.kind(), job.status()), (ErrorKind::Failed, JobStatus::Failed));
        assert!(
            error.to_string().starts_with("list 1:17: ") && error.to_string().ends_with("panicked: boom"),
            "{error}"
        );
        node.stop().await;

        let pipeline = Pipeline::new("poison").key_groups(4).rejects(rejects.clone()).reject_panics();
        poisoned(&pipeline, is_in_source);
        let summary =
            Node::open(folder.path()).await.unwrap().submit(pipeline).await.unwrap().finished().await.unwrap();
        assert_eq!((summary.read, summary.rejected, summary.written), (EVENTS.into(), 1, (EVENTS - 1).into()));
        assert_eq!(rejects.results().iter().map(|it| it.position.as_str()).collect::<Vec<_>>(), ["list 1:17"]);
    }
}

#[tokio::test]
async fn a_rejected_panic_leaves_no_trace_in_the_state() {
    for is_in_source in [false, true] {
        let pipeline = Pipeline::new("poison").key_groups(4).reject_panics();
        let sink = poisoned(&pipeline, is_in_source);
        Node::temporary().await.unwrap().submit(pipeline).await.unwrap().finished().await.unwrap();
        assert_eq!(sink.results(), sums_without(Some(POISON)));
    }
}

#[tokio::test]
async fn other_groups_go_on_while_one_is_stuck() {
    let pipeline = Pipeline::new("stuck").key_groups(8);
    let count = |key: &keyweir::Key, count: &mut u32, _: String| {
        panic_if(*key == "bad");
        *count += 1;
        Some((key.clone(), *count))
    };
    let counts = keyweir::builtin::StatefulMap::new(count).in_arrival_order();
    let names = pipeline.inbox(format::json::<Named>()).arrival_time().map(|named| named.name);
    names.key_by(|name| name).process("counts", counts).key_by(|(key, _)| key).map(|(_, count)| count).table("seen");
    let job = Node::temporary().await.unwrap().submit(pipeline).await.unwrap();

    let others: Vec<_> = (0..20).map(|n| format!("k{n}")).collect();
    let bad_group = keyweir::Key::new("bad").group(8);
    let lines = std::iter::once("bad")
        .chain(others.iter().map(String::as_str))
        .map(|name| format!("{{\"name\":\"{name}\"}}\n"));
    job.send(&lines.collect::<String>(), None).await.unwrap();
    assert_eq!(job.finished().await.unwrap_err().to_string(), "inbox:1: stage `counts` panicked: boom");
    let table = job.table("seen").unwrap();
    for key in others.iter().filter(|key| keyweir::Key::new(key).group(8) != bad_group) {
        until(async || table.get::<u32>(key).await.unwrap() == Some(1)).await;
    }
}

#[derive(serde::Deserialize)]
struct Named {
    name: String,
}
