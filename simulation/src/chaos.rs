//! A cluster, a job and sizes that the seed picks, under faults at moments that it picks.

use std::time::Duration;

use keyweir_protocol::Tuning;

use crate::checkers::Violation;
use crate::cluster::{Cluster, STEP};
use crate::editor::Editor;
use crate::faults::Fault;
use crate::rule_changer::RuleChanger;
use crate::scenario::Jobs;
use crate::upgrader::Upgrader;
use crate::workload::{CHANGING_RULES, Copies, JobKind, Silence, Size, TYPED_JOBS, Workload};

/// Sizes so small that a few hundred records fill every queue, and force snapshots, evictions and seeds in chunks.
fn tuning(random: &mut fastrand::Rng) -> Tuning {
    let mut bytes = |least: usize| least << random.u32(..7);
    let (edge_bytes, outbox_bytes, parcel_bytes, read_ahead_bytes) = (bytes(192), bytes(192), bytes(96), bytes(4096));
    let (write_bytes, replica_bytes, snapshot_bytes, log_bytes) = (bytes(256), bytes(512), bytes(512), bytes(8192));
    Tuning {
        failure_timeout: Duration::from_millis(random.u64(500..=1500)),
        resend_after: Duration::from_millis(random.u64(100..=250)),
        watermark_interval: Duration::from_millis(random.u64(50..=300)),
        edge_bytes,
        outbox_bytes,
        stage_outbox_bytes: 6 * outbox_bytes,
        parcel_bytes,
        read_ahead_bytes,
        write_bytes,
        replica_bytes,
        seed_rows: 1 << random.u32(..7),
        snapshot_bytes: snapshot_bytes as u64,
        snapshot_entries: 8 << random.u32(..6),
        large_snapshot_rows: snapshot_bytes / 512,
        merge_bytes: parcel_bytes / 2,
        log_bytes: log_bytes as u64,
        steps_per_entry: 4 << random.u32(..6),
    }
}

fn workload(jobs: Jobs, size: Size, copies: Copies, random: &mut fastrand::Rng) -> Workload {
    match (jobs, random.u8(..10)) {
        // A job that has finished refuses a change, and so can't say whether an earlier call for it got through.
        (Jobs::ChangingRules, _) => Workload::of(JobKind::Typed(&CHANGING_RULES), true, size, copies, random),
        (Jobs::WithSilences, _) => Workload::generated(size, copies, Silence::Always, random),
        (Jobs::Edited, _) => Workload::to_edit(size, copies, random),
        (Jobs::Queries, _) | (Jobs::Any, 3) => Workload::query(size, copies, random),
        (Jobs::Any, 0) => Workload::inbox(size, copies, random),
        (Jobs::Any, 1 | 2) => {
            let job = JobKind::Typed(TYPED_JOBS[random.usize(..TYPED_JOBS.len())]);
            Workload::of(job, random.u8(..3) == 0, size, copies, random)
        }
        (Jobs::Any, _) => Workload::generated(size, copies, Silence::Sometimes, random),
    }
}

/// What a run is drawn from.
pub struct Mix {
    pub faults: Vec<Fault>,
    pub least_copies: u32,
    pub jobs: Jobs,
    /// Whether an operator takes the cluster to the next version meanwhile.
    pub upgrades: bool,
    /// Whether there is one node, and no cluster.
    pub is_alone: bool,
}

impl Mix {
    pub const PLAIN: Self =
        Self { faults: Vec::new(), least_copies: 1, jobs: Jobs::Any, upgrades: false, is_alone: false };
}

pub fn run(
    Mix { faults, least_copies, jobs, upgrades, is_alone }: Mix,
    random: &mut fastrand::Rng,
) -> (Cluster, Result<(), Violation>) {
    let most = [1, 2, 2, 2, 3][random.usize(..5)].max(least_copies);
    let least = if most > 1 && random.u8(..4) == 0 { 2 } else { 1 };
    let copies = if random.u8(..4) == 0 { Copies::DEFAULT } else { Copies::stated(most, least) };
    // By default a job has as many copies as there are nodes, up to three.
    let nodes = random.u32(most.max(2)..=most + 2);
    let (copies, nodes) = if is_alone { (Copies::stated(1, 1), 1) } else { (copies, nodes) };
    let span = Duration::from_millis(random.u64(4000..12_000));
    let size = Size { records: random.usize(60..380), keys: random.u32(3..40), key_groups: random.u32(1..=6), span };
    let (workload, changes_rules) = (workload(jobs, size, copies, random), jobs == Jobs::ChangingRules);
    let mut rule_changer = if changes_rules { RuleChanger::new(random, span) } else { RuleChanger::default() };
    let mut upgrader = if upgrades { Upgrader::new(random, span) } else { Upgrader::default() };
    let (tuning, memory_budget) =
        (tuning(random), [1, 20_000, 1 << 30][random.usize(..if changes_rules { 1 } else { 3 })]);
    let mut cluster = Cluster::new(workload, tuning, memory_budget, random);
    cluster.is_alone = is_alone;
    let mut editor = Editor::new(&cluster, random);
    let mut moments: Vec<_> = (0..random.usize(2..14)).map(|_| span.mul_f64(0.1 + random.f64())).collect();
    // Some faults come in the middle of the recovery from another.
    let timeout = cluster.settings.tuning.failure_timeout;
    for at in moments.clone() {
        if random.u8(..3) == 0 {
            moments.push(at + timeout.mul_f64(1.4 * random.f64()));
        }
    }
    moments.sort_unstable();
    let go = || {
        // The first machine is the first to submit, which makes it the job's home.
        cluster.add_machine();
        cluster.run_until(STEP)?;
        (1..nodes).for_each(|_| _ = cluster.add_machine());
        for at in moments {
            while cluster.world.now() < at {
                cluster.run_until(at.min(cluster.world.now() + STEP))?;
                cluster.stop_drained(random);
                cluster.act_as_clients(random);
                rule_changer.step(&mut cluster, random)?;
                editor.step(&mut cluster, random)?;
                upgrader.step(&mut cluster, random)?;
            }
            if !faults.is_empty() {
                let is_changing = |index| cluster.running(index).is_some_and(|it| it.job.changing().is_some());
                if cluster.present().into_iter().any(is_changing) {
                    cluster.world.state().reach("fault in the middle of a change");
                }
                cluster.inflict(faults[random.usize(..faults.len())], random);
            }
        }
        cluster.run_until(cluster.world.now() + 5 * STEP)
    };
    let outcome = { go }();
    cluster.disarm();
    let outcome = outcome.and_then(|()| rule_changer.finish(&mut cluster, random));
    let outcome = outcome.and_then(|()| upgrader.finish(&mut cluster, random));
    let outcome = outcome.and_then(|()| editor.finish(&mut cluster, random));
    (cluster, outcome)
}
