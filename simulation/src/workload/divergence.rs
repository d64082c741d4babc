//! A replica whose results differ is found out and seeded again. No seed does this, since the checkers forbid it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use keyweir::Stream;
use keyweir_protocol::Tuning;

use super::input::Event;
use super::jobs::tumbling_lines;
use super::{JOBS, JobKind, Outlets, Size, Workload};
use crate::run::{STEP, finish, new_cluster};

static HAS_SLIPPED: AtomicBool = AtomicBool::new(false);

/// The tumbling job, but one result comes out differently on the replica.
fn slipping(events: Stream<Event>, out: &mut Outlets<'_>) {
    let world = out.world.clone();
    out.write(tumbling_lines(events).map(move |line| {
        let state = world.state();
        let primary = state.registry.assignments.iter().find(|(group, _)| group.stage.0 == 1).map(|(_, it)| it.primary);
        let is_replica = primary != state.running.and_then(|life| state.network.store_of(life));
        if is_replica && !HAS_SLIPPED.swap(true, Relaxed) { line + "!" } else { line }
    }));
}

#[test]
fn a_replica_whose_results_differ_is_seeded_again() {
    let job = Box::leak(Box::new(JobKind { build: slipping, may_be_endless: false, ..JOBS[0] }));
    let mut random = fastrand::Rng::with_seed(1);
    let size = Size { records: 400, keys: 5, key_groups: 1, span: Duration::from_secs(12) };
    let mut workload = Workload::new(&mut random, job, size, (2, 1), false);
    workload.lag = Some(Duration::from_secs(1));
    workload.splits.truncate(1);
    workload.courses.truncate(1);
    workload.expected = super::naive::compute(job, &workload.splits, workload.lag, Vec::new());
    let mut cluster = new_cluster(workload, Tuning::default(), 1 << 30, &mut random);
    (0..2).for_each(|_| _ = cluster.add_machine());

    let mut objections = Vec::new();
    while !cluster.world.state().reached.contains_key("reseeding") {
        assert!(cluster.world.now() < Duration::from_secs(60), "no copy was seeded; the checkers said {objections:?}");
        objections.extend(cluster.run_until(cluster.world.now() + STEP).err().map(|violation| violation.checker));
        cluster.world.state().violation = None;
    }
    objections.dedup();
    assert_eq!(objections, ["copies agree"]);
    assert_eq!(finish(&mut cluster, &mut random), Ok(()));
}
