//! Programs that send events to a job's inbox, and read its table, through whichever node they happen on.

use std::sync::atomic::Ordering::Relaxed;

use keyweir::Job;

use crate::cluster::Cluster;
use crate::workload::TABLE;
use crate::world::World;

/// How many requests a client has under way, at most, in each step.
const REQUESTS_PER_STEP: usize = 3;

impl Cluster {
    /// Sends the requests that are due, again and again until each is acknowledged, and reads a key.
    pub fn act_as_clients(&mut self, random: &mut fastrand::Rng) {
        let (workload, present, now) = (self.workload.clone(), self.present(), self.world.now());
        let waiting = workload
            .requests
            .iter()
            .enumerate()
            .filter(|(_, it)| it.due_at <= now && !it.is_acknowledged.load(Relaxed));
        for (number, _) in waiting.take(REQUESTS_PER_STEP) {
            let (workload, world) = (workload.clone(), self.world.clone());
            self.command(present[random.usize(..present.len())], move |_, job, _| async move {
                let request = &workload.requests[number];
                if job.send(&request.text(), Some(&number.to_string())).await.is_ok()
                    && request.is_acknowledged.swap(true, Relaxed)
                {
                    world.state().reach("request sent twice");
                }
            });
        }
        if !workload.requests.is_empty() {
            let key = random.u32(..workload.size.keys);
            for machine in present {
                let world = self.world.clone();
                self.command(machine, move |_, job, _| read(world, job, key, machine));
            }
        }
    }

    /// Whether every request has been acknowledged, and reads have found all of them counted.
    pub fn are_clients_through(&self) -> bool {
        let (requests, state) = (&self.workload.requests, self.world.state());
        let sent =
            |key| requests.iter().flat_map(|request| &request.keys).filter(|other| **other == key).count() as u64;
        requests.iter().all(|request| request.is_acknowledged.load(Relaxed))
            && (0..self.workload.size.keys)
                .all(|key| requests.is_empty() || state.checkers.fresh_reads.least(key) >= sent(key))
    }
}

async fn read(world: World, job: Job, key: u32, machine: usize) {
    let least = world.state().checkers.fresh_reads.least(key);
    let Ok(table) = job.table(TABLE) else { return };
    let Ok(row) = table.get_json(key).await else { return };
    let count = row.and_then(|row| row.rsplit_once(':')?.1.trim_end_matches('}').parse().ok()).unwrap_or(0);
    let mut state = world.state();
    let outcome = state.checkers.fresh_reads.read(key, least, count, machine);
    state.check(outcome);
}
