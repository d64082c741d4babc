//! loom fails a model that deadlocks, which is how a lost wake-up shows.

use loom::future::block_on;
use loom::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use loom::thread;

use super::*;

#[test]
fn every_write_is_committed_once_in_order_by_one_committer_at_a_time() {
    loom::model(|| {
        let shared = Arc::new((CommitQueue::default(), Mutex::new(Vec::new()), AtomicUsize::new(0)));
        let writer = |items: &'static [u8]| {
            let shared = shared.clone();
            thread::spawn(move || {
                let (queue, committed, committers) = &*shared;
                for &item in items {
                    if !queue.push(item) {
                        continue;
                    }
                    while let Some(batch) = queue.take() {
                        assert_eq!(committers.fetch_add(1, SeqCst), 0);
                        lock(committed).extend(batch);
                        committers.fetch_sub(1, SeqCst);
                    }
                }
            })
        };
        for thread in [writer(&[1, 2]), writer(&[3])] {
            thread.join().unwrap();
        }
        let committed = lock(&shared.1);
        assert!([[1, 2, 3], [1, 3, 2], [3, 1, 2]].iter().any(|order| **committed == *order), "{committed:?}");
    });
}

#[test]
fn the_gate_is_never_over_its_limit_and_wakes_everyone_who_waits() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let (gate, held) = (CreditGate::new(10), Arc::new(AtomicUsize::new(0)));
        let holders = [4, 6, 99].map(|bytes: usize| {
            let (gate, held) = (gate.clone(), held.clone());
            thread::spawn(move || {
                let _permit = block_on(gate.acquire(bytes));
                assert!(held.fetch_add(bytes.min(10), SeqCst) + bytes.min(10) <= 10);
                held.fetch_sub(bytes.min(10), SeqCst);
            })
        });
        holders.into_iter().for_each(|holder| holder.join().unwrap());
        assert_eq!(gate.used(), 0);
    });
}

#[test]
fn a_permit_returns_once_when_its_holder_dies() {
    loom::model(|| {
        let gate = CreditGate::new(10);
        let kept = block_on(gate.acquire(3));
        let for_task = gate.clone();
        let dying = thread::spawn(move || {
            // A task dies by being dropped where it stands: here with a permit, or still waiting for one.
            let mut task = Box::pin(async move {
                let _permit = for_task.acquire(7).await;
                std::future::pending::<()>().await;
            });
            let _ = task.as_mut().poll(&mut std::task::Context::from_waker(std::task::Waker::noop()));
        });
        drop(block_on(gate.acquire(7)));
        dying.join().unwrap();
        assert_eq!(gate.used(), 3);
        drop(kept);
        assert_eq!(gate.used(), 0);
    });
}

#[test]
fn a_permit_that_has_grown_past_the_limit_keeps_the_gate_shut_until_it_returns() {
    loom::model(|| {
        let (gate, held) = (CreditGate::new(10), Arc::new(AtomicUsize::new(1)));
        let mut permit = block_on(gate.acquire(3));
        permit.grow_to(25);
        let (for_waiter, seen) = (gate.clone(), held.clone());
        let waiter = thread::spawn(move || {
            let _permit = block_on(for_waiter.acquire(1));
            assert_eq!(seen.load(SeqCst), 0);
        });
        held.store(0, SeqCst);
        drop(permit);
        waiter.join().unwrap();
        assert_eq!(gate.used(), 0);
    });
}
