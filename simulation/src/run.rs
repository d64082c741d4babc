//! One run: what its seed picks, its faults, and its checks at the end.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use keyweir::simulation::Settings;
use keyweir::{Error, JobStatus};
use keyweir_protocol::Tuning;

use crate::amender::Amender;
use crate::checkers::bounds::Bounds;
use crate::checkers::enough_disks::EnoughDisks;
use crate::checkers::results::Answers;
use crate::checkers::{Checkers, Violation, recovery, results};
use crate::cluster::Cluster;
use crate::faults::Fault;
use crate::report::Note;
use crate::scenario::{Jobs, Kind, Scenario};
use crate::workload::{
    CHANGING_RULES, CHUNK_RECORDS, Copies, Job, RECORD_BYTES, Silence, Size, TABLE, TYPED_JOBS, Workload, reject_line,
};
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
    /// Its job file, if it had one.
    pub job_file: Option<String>,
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
        Kind::Only { faults, least_copies, jobs } => chaos(faults.to_vec(), least_copies, jobs, &mut random),
        Kind::Mixed => {
            let share = random.u8(2..=6);
            let faults = Fault::ALL.iter().map(|(fault, _)| *fault).filter(|_| random.u8(..8) < share).collect();
            chaos(faults, 1, Jobs::Any, &mut random)
        }
    };
    let violation = checked.and_then(|()| finish(&mut cluster, &mut random)).err();
    let description = format!("{} nodes in all, {}", cluster.machines.len(), cluster.workload.describe());
    let mut state = cluster.world.state();
    let (reached, notes) = (std::mem::take(&mut state.reached), std::mem::take(&mut state.notes));
    let job_file = cluster.workload.file();
    Outcome { description, job_file, trace: state.trace_hash(), violation, reached, duration: state.now, notes }
}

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
    let bounds =
        Bounds { tuning: tuning.clone(), batch_bytes: CHUNK_RECORDS * RECORD_BYTES, bursts: workload.bursts() };
    let enough_disks = EnoughDisks::new(workload.copies.least);
    let world = World::new(random.u64(..), Checkers { bounds, enough_disks, ..Checkers::default() });
    let settings = Settings { threads: 1, memory_budget, tuning: Arc::new(tuning), ..Settings::default() };
    Cluster::new(world, workload, settings, 1000 << random.u32(2..6))
}

fn workload(jobs: Jobs, size: Size, copies: Copies, random: &mut fastrand::Rng) -> Workload {
    match (jobs, random.u8(..10)) {
        // A job that has finished refuses a change, and so can't say whether an earlier call for it got through.
        (Jobs::ChangingRules, _) => Workload::of(Job::Typed(&CHANGING_RULES), true, size, copies, random),
        (Jobs::WithSilences, _) => Workload::generated(size, copies, Silence::Always, random),
        (Jobs::Any, 0) => Workload::inbox(size, copies, random),
        (Jobs::Any, 1 | 2) => {
            let job = Job::Typed(TYPED_JOBS[random.usize(..TYPED_JOBS.len())]);
            Workload::of(job, random.u8(..3) == 0, size, copies, random)
        }
        (Jobs::Any, _) => Workload::generated(size, copies, Silence::Sometimes, random),
    }
}

fn chaos(
    faults: Vec<Fault>,
    least_copies: u32,
    jobs: Jobs,
    random: &mut fastrand::Rng,
) -> (Cluster, Result<(), Violation>) {
    let most = [1, 2, 2, 2, 3][random.usize(..5)].max(least_copies);
    let least = if most > 1 && random.u8(..4) == 0 { 2 } else { 1 };
    let copies = if random.u8(..4) == 0 { Copies::DEFAULT } else { Copies::stated(most, least) };
    // By default a job has as many copies as there are nodes, up to three.
    let nodes = random.u32(most.max(2)..=most + 2);
    let span = Duration::from_millis(random.u64(4000..12_000));
    let size = Size { records: random.usize(60..380), keys: random.u32(3..40), key_groups: random.u32(1..=6), span };
    let (workload, changes_rules) = (workload(jobs, size, copies, random), jobs == Jobs::ChangingRules);
    let mut amender = if changes_rules { Amender::new(random, span) } else { Amender::default() };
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
        if status != if workload.is_endless() { JobStatus::Running } else { JobStatus::Completed } {
            let error = job.error().map(|error| format!(": {error}")).unwrap_or_default();
            return Err(format!("n{index} sees the job as {status}{error}"));
        }
        if nodes.moving + nodes.unavailable > 0 || nodes.nodes.iter().any(|node| node.is_draining) {
            return Err(format!("n{index} sees {nodes:?}"));
        }
    }
    if !workload.is_read(cluster.world.now()) || !cluster.are_clients_through() {
        return Err("the job has not taken all its input".to_owned());
    }
    let living: Vec<_> = present.iter().map(|&index| cluster.machines[index].store).collect();
    recovery::check_copies(&cluster.world.state().registry.assignments, &living, workload.copies.most as usize)
}

/// What a user would ask a job that is through.
async fn ask(job: keyweir::Job) -> Result<Answers, Error> {
    let summary = if job.status() == JobStatus::Completed { Some(job.finished().await?) } else { None };
    let (mut table, mut after) = (Vec::new(), None);
    while let Ok(rows) = job.table(TABLE) {
        let page = rows.page_json(after.as_ref(), 7).await?;
        table.extend(page.rows.iter().map(|(key, row)| format!("{key} {row}")));
        after = page.next;
        if after.is_none() {
            break;
        }
    }
    let (mut rejects, mut after) = (Vec::new(), None);
    loop {
        let page = job.rejects(after, 7).await?;
        rejects.extend(page.rejects.iter().map(|kept| reject_line(&kept.rejected)));
        after = page.next;
        if after.is_none() {
            return Ok(Answers { summary, table, rejects, out_of_order: job.progress().await.out_of_order });
        }
    }
}

/// Asks a job that seems to be through. The inner error says why it isn't.
fn answers(cluster: &mut Cluster) -> Result<Result<Answers, String>, Violation> {
    let answer = Arc::new(Mutex::new(None));
    let reply = answer.clone();
    cluster.command(cluster.present()[0], |_, job, _| async move {
        let answers = ask(job).await;
        *lock(&reply) = Some(answers);
    });
    // Long enough for replicas to apply the end of the log, and for a stray repeat to reach a sink.
    cluster.run_until(cluster.world.now() + 10 * STEP)?;
    Ok(match lock(&answer).take() {
        Some(Ok(answers)) => {
            if answers.out_of_order > 0 {
                cluster.world.state().reach("event applied out of order");
            }
            outstanding(cluster).map(|()| answers)
        }
        other => Err(format!("reading the job gave {other:?}")),
    })
}

/// Waits for the cluster to recover and the job to be through, and checks what it gave. Only its results say when an
/// endless job is through, so they are wrong only if they still are at the deadline.
pub(crate) fn finish(cluster: &mut Cluster, random: &mut fastrand::Rng) -> Result<(), Violation> {
    let deadline = cluster.world.now().max(cluster.workload.size.span) + recovery::LIMIT;
    loop {
        let is_final = !cluster.workload.is_endless() || cluster.world.now() >= deadline;
        let answers = match outstanding(cluster) {
            Ok(()) if is_final || results::check_sinks(&cluster.workload).is_ok() => answers(cluster)?,
            waiting => waiting.and(Err("the job has not written all its results".to_owned())),
        };
        match answers.map(|answers| results::check(&cluster.workload, &answers)) {
            Ok(checked) if checked.is_ok() || is_final => return checked,
            Err(waiting_for) if is_final && cluster.world.now() >= deadline => {
                return Err(recovery::too_slow(&waiting_for));
            }
            _ => cluster.run_until(cluster.world.now() + STEP)?,
        }
        cluster.stop_drained(random);
        cluster.act_as_clients(random);
    }
}
