//! One run: what its seed picks, its faults, and its checks at the end.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use keyweir::simulation::Settings;
use keyweir::{Error, Job, JobStatus, Summary};
use keyweir_protocol::Tuning;

use crate::amender::Amender;
use crate::checkers::bounds::{Bounds, Bursts};
use crate::checkers::{Checkers, Violation, recovery, results};
use crate::cluster::Cluster;
use crate::faults::Fault;
use crate::report::Note;
use crate::scenario::{Kind, Scenario};
use crate::workload::{CHUNK_RECORDS, JOBS, RULES, Size, TABLE, Workload};
use crate::world::{World, lock};
use crate::{growth, kinesis, poison};

/// How often the run looks at what it is waiting for.
pub(crate) const STEP: Duration = Duration::from_millis(100);
/// One mixed seed in this many is a run of the `kinesis` scenario.
const KINESIS_EVERY: u64 = 25;

/// How a run went.
#[derive(Debug)]
pub struct Outcome {
    /// What its seed picked.
    pub description: String,
    /// A hash of every message, disk write and registry write, and of when each happened.
    pub trace: u64,
    /// What went wrong, if anything did.
    pub violation: Option<Violation>,
    /// How often each fault and each rare path was reached.
    pub reached: BTreeMap<&'static str, u64>,
    /// The virtual time that it took.
    pub duration: Duration,
    pub(crate) notes: Vec<Note>,
}

/// Runs one seed of a scenario, on this thread.
pub fn run(scenario: &Scenario, seed: u64) -> Outcome {
    // Neighbouring seeds must not start their generators alike.
    let mut random = fastrand::Rng::with_seed(xxhash_rust::xxh3::xxh3_64(&seed.to_le_bytes()));
    let (mut cluster, checked) = match scenario.kind {
        Kind::Kinesis => return kinesis::run(&mut random),
        Kind::Mixed if seed % KINESIS_EVERY == KINESIS_EVERY - 1 => return kinesis::run(&mut random),
        Kind::Growth(nodes, key_groups) => growth::run(nodes, key_groups, &mut random),
        Kind::Poison => poison::run(&mut random),
        Kind::Only(faults, copies) => chaos(faults.to_vec(), copies, false, &mut random),
        Kind::Rules(faults) => chaos(faults.to_vec(), 1, true, &mut random),
        Kind::Mixed => {
            let share = random.u8(2..=6);
            let faults = Fault::ALL.iter().map(|(fault, _)| *fault).filter(|_| random.u8(..8) < share).collect();
            chaos(faults, 1, false, &mut random)
        }
    };
    let violation = checked.and_then(|()| finish(&mut cluster, &mut random)).err();
    let description = format!("{} nodes in all, {}", cluster.machines.len(), cluster.workload.describe());
    let mut state = cluster.world.state();
    let (reached, notes) = (std::mem::take(&mut state.reached), std::mem::take(&mut state.notes));
    Outcome { description, trace: state.trace_hash(), violation, reached, duration: state.now, notes }
}

/// Sizes so small that a few hundred records fill every queue, and force snapshots, evictions and seeds in chunks.
fn tuning(random: &mut fastrand::Rng) -> Tuning {
    let mut bytes = |least: usize| least << random.u32(..7);
    let (edge_bytes, outbox_bytes, parcel_bytes, read_ahead_bytes) = (bytes(64), bytes(64), bytes(32), bytes(1024));
    let (write_bytes, replica_bytes, snapshot_bytes, log_bytes) = (bytes(128), bytes(256), bytes(256), bytes(8192));
    Tuning {
        failure_timeout: Duration::from_millis(random.u64(500..=1500)),
        resend_after: Duration::from_millis(random.u64(100..=250)),
        watermark_interval: Duration::from_millis(random.u64(50..=300)),
        edge_bytes,
        outbox_bytes,
        parcel_bytes,
        read_ahead_bytes,
        write_bytes,
        replica_bytes,
        seed_rows: 1 << random.u32(..7),
        snapshot_bytes: snapshot_bytes as u64,
        snapshot_entries: 8 << random.u32(..6),
        log_bytes: log_bytes as u64,
        steps_per_entry: 4 << random.u32(..6),
    }
}

pub(crate) fn new_cluster(
    workload: Workload,
    tuning: Tuning,
    memory_budget: usize,
    random: &mut fastrand::Rng,
) -> Cluster {
    // A record makes at most two lines of some 30 bytes, or a reject.
    let bursts = match workload.job.name {
        // One key may hold every record, and a timer lets them all go.
        "clocked" => Bursts::Step(workload.size.records * 16),
        "inbox" => Bursts::Arrivals(4),
        _ => Bursts::Small,
    };
    let bounds = Bounds { tuning: tuning.clone(), batch_bytes: CHUNK_RECORDS * 60, bursts };
    let world = World::new(random.u64(..), Checkers { bounds, ..Checkers::default() });
    let settings = Settings { threads: 1, memory_budget, tuning: Arc::new(tuning), ..Settings::default() };
    Cluster::new(world, workload, settings, 1000 << random.u32(2..6))
}

fn chaos(
    faults: Vec<Fault>,
    least_copies: u32,
    changes_rules: bool,
    random: &mut fastrand::Rng,
) -> (Cluster, Result<(), Violation>) {
    let copies = [1, 2, 2, 2, 3, 3][random.usize(..6)].max(least_copies);
    let nodes = random.u32(copies.max(2)..=copies + 2);
    let min_copies = if copies > 1 && random.u8(..3) == 0 { 2 } else { 1 };
    let span = Duration::from_millis(random.u64(4000..12_000));
    let size = Size { records: random.usize(100..600), keys: random.u32(3..40), key_groups: random.u32(1..=6), span };
    let job = &JOBS[random.usize(..JOBS.len())];
    let job = JOBS.iter().find(|job| changes_rules && job.name == RULES).unwrap_or(job);
    // A job that has finished refuses a change, and so can't say whether an earlier call for it got through.
    let workload = std::iter::repeat_with(|| Workload::new(random, job, size, (copies, min_copies), true))
        .find(|workload| workload.is_endless || !changes_rules)
        .expect("the search has no end");
    let mut amender = if changes_rules { Amender::new(random, span) } else { Amender::default() };
    let workload = if !changes_rules && random.u8(..8) == 0 { workload.with_inbox(random) } else { workload };
    let (tuning, memory_budget) =
        (tuning(random), [1, 20_000, 1 << 30][random.usize(..if changes_rules { 1 } else { 3 })]);
    let mut cluster = new_cluster(workload, tuning, memory_budget, random);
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
                amender.step(&mut cluster, random)?;
            }
            if !faults.is_empty() {
                cluster.inflict(faults[random.usize(..faults.len())], random);
            }
        }
        cluster.run_until(cluster.world.now() + 5 * STEP)
    };
    let outcome = { go }();
    cluster.disarm();
    let outcome = outcome.and_then(|()| amender.finish(&mut cluster, random));
    (cluster, outcome)
}

/// What the job still owes, if anything.
fn outstanding(cluster: &Cluster) -> Result<(), String> {
    let (present, workload) = (cluster.present(), &cluster.workload);
    for &index in &present {
        let running =
            cluster.machines[index].process.as_ref().and_then(|process| lock(&process.program).running.clone());
        let (node, job) = running.ok_or_else(|| format!("n{index} has not started"))?;
        let (status, nodes) = (job.status(), node.cluster());
        if status != if workload.is_endless { JobStatus::Running } else { JobStatus::Completed } {
            let error = job.error().map(|error| format!(": {error}")).unwrap_or_default();
            return Err(format!("n{index} sees the job as {status}{error}"));
        }
        if nodes.moving + nodes.unavailable > 0 || nodes.nodes.iter().any(|node| node.is_draining) {
            return Err(format!("n{index} sees {nodes:?}"));
        }
    }
    if workload.is_endless && !results::are_all_written(workload) || !cluster.are_clients_through() {
        return Err("the job has not written all its results".to_owned());
    }
    let living: Vec<_> = present.iter().map(|&index| cluster.machines[index].store).collect();
    recovery::check_copies(&cluster.world.state().registry.assignments, &living, workload.copies as usize)
}

/// What a user would ask a job that is through: its summary, and its table.
async fn read_job(job: Job) -> Result<(Option<Summary>, Vec<String>), Error> {
    let summary = if job.status() == JobStatus::Completed { Some(job.finished().await?) } else { None };
    let (mut rows, mut after) = (Vec::new(), None);
    while let Ok(table) = job.table(TABLE) {
        let page = table.page_json(after.as_ref(), 7).await?;
        rows.extend(page.rows.iter().map(|(key, row)| format!("{key} {row}")));
        after = page.next;
        if after.is_none() {
            break;
        }
    }
    Ok((summary, rows))
}

/// Waits for the cluster to recover and the job to be through, and checks what it gave.
pub(crate) fn finish(cluster: &mut Cluster, random: &mut fastrand::Rng) -> Result<(), Violation> {
    let deadline = cluster.world.now().max(cluster.workload.size.span) + recovery::LIMIT;
    let answer = Arc::new(Mutex::new(None));
    let (summary, table) = loop {
        let waiting_for = match outstanding(cluster) {
            Ok(()) => {
                let reply = answer.clone();
                cluster.command(cluster.present()[0], |_, job, _| async move {
                    let read = read_job(job).await;
                    *lock(&reply) = Some(read);
                });
                // Long enough for replicas to apply the end of the log, and for a stray repeat to reach a sink.
                cluster.run_until(cluster.world.now() + 10 * STEP)?;
                match lock(&answer).take() {
                    Some(Ok(read)) if outstanding(cluster).is_ok() => break read,
                    other => format!("reading the job gave {other:?}"),
                }
            }
            Err(what) => what,
        };
        if cluster.world.now() >= deadline {
            return Err(recovery::too_slow(&waiting_for));
        }
        cluster.run_until(cluster.world.now() + STEP)?;
        cluster.stop_drained(random);
        cluster.act_as_clients(random);
    };
    results::check(&cluster.workload, summary.as_ref(), &table)
}
