//! A copy that catches up over poison events. It meets each before the skip that rejects it, which lies further on in
//! the log, and so it panics again and again while it is being sent that log.

use std::time::Duration;

use keyweir_protocol::Tuning;

use crate::checkers::Violation;
use crate::cluster::Cluster;
use crate::workload::{Copies, JobKind, POISON, Size, Workload};

const SIZE: Size = Size { records: 250, keys: 10, key_groups: 1, span: Duration::from_secs(3) };

pub fn run(random: &mut fastrand::Rng) -> (Cluster, Result<(), Violation>) {
    let workload = Workload::of(JobKind::Typed(&POISON), random.bool(), SIZE, Copies::stated(3, 1), random);
    // No snapshot is due, so the newcomer gets the whole log, and gets it about one entry at a time.
    let tuning = Tuning { replica_bytes: 16, ..Tuning::default() };
    let mut cluster = Cluster::new(workload, tuning, 1 << 30, random);
    (0..2).for_each(|_| _ = cluster.add_machine());
    let outcome = cluster.run_until(SIZE.span.mul_f64(1.0 + random.f64()));
    cluster.add_machine();
    (cluster, outcome)
}
