//! A replica whose results differ is found out and seeded again. No seed does this, since the checkers forbid it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use keyweir::Stream;
use keyweir_protocol::Tuning;

use crate::cluster::{Cluster, STEP};
use crate::finish::finish;
use crate::workload::{Copies, EXPIRING, Event, JobKind, Size, TypedJob, Workload};
use crate::world::World;

static WORLD: OnceLock<World> = OnceLock::new();
static HAS_SLIPPED: AtomicBool = AtomicBool::new(false);
static SLIPPING: TypedJob = TypedJob { build: slipping, ..EXPIRING };

/// One result comes out differently on the replica.
fn slipping(events: Stream<Event>) -> Stream<String> {
    (EXPIRING.build)(events).map(|line| {
        let state = WORLD.get().expect("it is set before the nodes start").state();
        let primary = state.registry.assignments.iter().find(|(group, _)| group.stage.0 == 1).map(|(_, it)| it.primary);
        let is_replica = primary != state.running.and_then(|process_id| state.network.store_of(process_id));
        if is_replica && !HAS_SLIPPED.swap(true, Relaxed) { line + "!" } else { line }
    })
}

#[test]
fn a_replica_whose_results_differ_is_seeded_again() {
    let mut random = fastrand::Rng::with_seed(1);
    let size = Size { records: 400, keys: 5, key_groups: 1, span: Duration::from_secs(12) };
    let workload =
        Workload::of(JobKind::Typed(&SLIPPING), true, size, Copies::stated(2, 1), &mut random).without_files();
    let mut cluster = Cluster::new(workload, Tuning::default(), 1 << 30, &mut random);
    WORLD.get_or_init(|| cluster.world.clone());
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
