//! A cluster that grows one node at a time and shrinks again, under load.

use std::collections::BTreeMap;
use std::time::Duration;

use keyweir_protocol::Tuning;
use keyweir_protocol::assignment::Assignment;
use keyweir_state::{GroupId, StoreId};

use crate::checkers::{Violation, recovery};
use crate::cluster::{Cluster, STEP};
use crate::notes::Happening;
use crate::workload::{Copies, GeneratedJob, JobKind, Size, Workload};

const COPIES: usize = 2;
/// A joining node takes over groups only once it has heard the cluster for a failure time-out.
const TIME_PER_NODE: Duration = Duration::from_millis(2400);
const RECORDS_PER_NODE: usize = 25;

/// Where each group is.
type Holders = BTreeMap<GroupId, Assignment>;

pub fn run(nodes: usize, key_groups: u32, random: &mut fastrand::Rng) -> (Cluster, Result<(), Violation>) {
    let size = Size {
        records: nodes * RECORDS_PER_NODE,
        keys: 4 * key_groups,
        key_groups,
        span: TIME_PER_NODE * nodes as u32,
    };
    let (job, copies) = (JobKind::Generated(GeneratedJob::tumbling()), Copies::stated(COPIES as u32, 1));
    let workload = Workload::of(job, random.u8(..3) == 0, size, copies, random).without_files();
    let mut cluster = Cluster::new(workload, Tuning { snapshot_entries: 64, ..Tuning::default() }, 1 << 30, random);
    let outcome = grow_and_shrink(&mut cluster, nodes, random);
    (cluster, outcome)
}

fn grow_and_shrink(cluster: &mut Cluster, largest: usize, random: &mut fastrand::Rng) -> Result<(), Violation> {
    (0..COPIES).for_each(|_| _ = cluster.add_machine());
    let mut holders = settled(cluster, None)?;
    for nodes in COPIES + 1..=largest {
        let machine = cluster.add_machine();
        holders = change(cluster, "join", machine, &holders, nodes)?;
    }
    for nodes in (COPIES + 1..=largest).rev() {
        let machine = cluster.present()[random.usize(..nodes)];
        cluster.drain(machine);
        holders = change(cluster, "leave", machine, &holders, nodes)?;
        cluster.kill(machine, false, Duration::ZERO);
        cluster.retire(machine);
    }
    Ok(())
}

/// Waits for a join or a leave to be through, and checks how much it moved. `nodes` counts the one that moves too.
fn change(
    cluster: &mut Cluster,
    name: &'static str,
    machine: usize,
    before: &Holders,
    nodes: usize,
) -> Result<Holders, Violation> {
    cluster.note(Happening::Fault { name, machines: vec![machine], length: Duration::ZERO });
    let counts = |cluster: &Cluster| {
        let reached = &cluster.world.state().reached;
        ["copy admitted", "hand-over"].map(|path| reached.get(path).copied().unwrap_or(0))
    };
    let counted = counts(cluster);
    let after = settled(cluster, (name == "leave").then_some(machine))?;
    let pairs = || before.values().zip(after.values());
    let new_copies: usize =
        pairs().map(|(old, new)| new.members().filter(|copy| !old.is_in_sync(copy.store)).count()).sum();
    let new_primaries = pairs().filter(|(old, new)| old.primary != new.primary).count();
    let ideal = before.len() as f64 / nodes as f64;
    // A copy that moved twice, and so hid a move from the comparison, shows in the count of admissions.
    let [admitted, handed_over] = [0, 1].map(|at| (counts(cluster)[at] - counted[at]) as usize);
    let (copies, primaries) = (new_copies.max(admitted), new_primaries.max(handed_over));
    let times_ideal = (copies as f64 / (ideal * COPIES as f64)).max(primaries as f64 / ideal);
    let mut state = cluster.world.state();
    state.reach(name);
    let worst = state.reached.entry("most moved at once, in % of the ideal share").or_default();
    *worst = (*worst).max((times_ideal * 100.0).ceil() as u64);
    if times_ideal <= 2.0 {
        return Ok(after);
    }
    let message = format!(
        "a {name} at {nodes} nodes moved {copies} copies and {primaries} primaries; the ideal is {ideal:.1} groups"
    );
    Err(Violation { checker: "little moves", message })
}

/// Waits until every group is where it is placed, on every machine but the one that is leaving.
fn settled(cluster: &mut Cluster, leaving: Option<usize>) -> Result<Holders, Violation> {
    let deadline = cluster.world.now() + recovery::LIMIT;
    loop {
        cluster.run_until(cluster.world.now() + STEP)?;
        let staying: Vec<_> = cluster.present().into_iter().filter(|index| Some(*index) != leaving).collect();
        let living: Vec<_> = staying.iter().map(|&index| cluster.machines[index].store).collect();
        let status = staying.last().and_then(|&index| cluster.running(index)).map(|newest| newest.node.cluster());
        let state = cluster.world.state();
        let assignments = &state.registry.assignments;
        let is_used = |store: &StoreId| assignments.values().any(|assignment| assignment.is_in_sync(*store));
        let is_placed = status.is_some_and(|status| status.moving == 0) && living.iter().all(is_used);
        let waiting_for = match recovery::check_copies(assignments, &living, COPIES) {
            Ok(()) if is_placed && leaving.is_none_or(|machine| cluster.is_drained(machine)) => {
                return Ok(assignments.clone());
            }
            Ok(()) => "groups are still moving".to_owned(),
            Err(what) => what,
        };
        if state.now >= deadline {
            return Err(recovery::too_slow(&waiting_for));
        }
    }
}
