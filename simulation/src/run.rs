//! One run: what its seed picks, its faults, and its checks at the end.

use crate::chaos::Mix;
use crate::faults::Fault;
use crate::finish::finish;
use crate::outcome::RunOutcome;
use crate::scenario::{Jobs, Scenario, ScenarioKind};
use crate::{chaos, growth, kinesis, poison};

/// One mixed seed in this many is a run of the `kinesis` scenario.
const KINESIS_EVERY: u64 = 25;
/// One in this many is upgraded to the next version on the way.
const UPGRADE_EVERY: u64 = 5;
/// One in this many has a job that is edited.
const EDIT_EVERY: u64 = 41;

/// Runs one seed of a scenario, on this thread.
pub fn run(scenario: &Scenario, seed: u64) -> RunOutcome {
    // Neighbouring seeds must not start their generators alike.
    let mut random = fastrand::Rng::with_seed(xxhash_rust::xxh3::xxh3_64(&seed.to_le_bytes()));
    let (mut cluster, checked) = match scenario.kind {
        ScenarioKind::Kinesis => return kinesis::run(&mut random),
        ScenarioKind::Mixed if seed % KINESIS_EVERY == KINESIS_EVERY - 1 => return kinesis::run(&mut random),
        ScenarioKind::Growth { nodes, key_groups } => growth::run(nodes, key_groups, &mut random),
        ScenarioKind::Poison => poison::run(&mut random),
        ScenarioKind::Only { faults, least_copies, jobs } => {
            chaos::run(Mix { faults: faults.to_vec(), least_copies, jobs, ..Mix::PLAIN }, &mut random)
        }
        ScenarioKind::Upgrades(faults) => {
            chaos::run(Mix { faults: faults.to_vec(), upgrades: true, ..Mix::PLAIN }, &mut random)
        }
        ScenarioKind::Alone(faults) => {
            chaos::run(Mix { faults: faults.to_vec(), is_alone: true, ..Mix::PLAIN }, &mut random)
        }
        ScenarioKind::Mixed => {
            let share = random.u8(2..=6);
            let faults = Fault::ALL.iter().map(|(fault, _)| *fault).filter(|_| random.u8(..8) < share).collect();
            let upgrades = seed.is_multiple_of(UPGRADE_EVERY);
            let jobs = if seed % EDIT_EVERY == 7 { Jobs::Edited } else { Jobs::Any };
            chaos::run(Mix { faults, jobs, upgrades, ..Mix::PLAIN }, &mut random)
        }
    };
    let violation = checked.and_then(|()| finish(&mut cluster, &mut random)).err();
    let description = format!("{} nodes in all, {}", cluster.machines.len(), cluster.workload.describe());
    let mut state = cluster.world.state();
    let (reached, notes) = (std::mem::take(&mut state.reached), std::mem::take(&mut state.notes));
    let job_file = cluster.workload.file();
    RunOutcome { description, job_file, trace: state.trace_hash(), violation, reached, duration: state.now, notes }
}
