//! The snapshots that a job's policy and its operators call for. Those that a node needs are judged in [`saving`](super::saving).

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use keyweir_plan::Snapshots;
use keyweir_protocol::machine::Machine;

use super::Link;
use super::requests::Asker;
use crate::messages::Reply;
use crate::{Error, ErrorKind};

/// How many requests may wait for one snapshot.
const WAITING_REQUESTS: usize = 256;

#[derive(Default)]
pub(super) struct Triggers {
    /// The policy that was in force at the first entry after the last snapshot, and when it wants the next.
    deadline: Option<(Arc<Snapshots>, Option<Duration>)>,
    is_wanted_by_stage: bool,
    /// Who has asked for a snapshot, and the entry that it must hold.
    requests: Vec<(Asker, u64)>,
}

/// The last entry that the latest snapshot holds.
fn saved_index(link: &Link) -> u64 {
    link.replication.indexes().last - link.replication.log_size().entries as u64
}

impl Triggers {
    /// The asker is answered once all that has been applied so far is in a durable snapshot.
    pub fn request(&mut self, link: &Link, asker: Asker) {
        if self.requests.len() >= WAITING_REQUESTS {
            return asker.answer(link, Err(Error::new(ErrorKind::Busy, "too many requests wait for a snapshot")));
        }
        self.requests.push((asker, link.replication.indexes().applied));
    }

    /// Whether a snapshot is called for, whatever it costs. If one will be later, the actor is woken then.
    pub fn is_due(&mut self, link: &mut Link, machine: &mut Machine, policy: &Arc<Snapshots>) -> bool {
        let saved = saved_index(link);
        if link.replication.is_snapshot_durable() {
            let served = self.requests.extract_if(.., |(_, index)| *index <= saved);
            served.for_each(|(asker, _)| asker.answer(link, Ok(Reply::Done)));
        }
        // With nothing new there is nothing to write, and no timer to set.
        if link.replication.indexes().applied <= saved {
            self.deadline = None;
            return false;
        }
        if let Machine::Stage(stage) = machine {
            self.is_wanted_by_stage |= stage.take_snapshot_wanted() && policy.follows_rules;
        }
        self.deadline.take_if(|(known, _)| !Arc::ptr_eq(known, policy));
        let (_, deadline) = self.deadline.get_or_insert_with(|| {
            (policy.clone(), policy.patience(|| link.core.host.clock()).map(|wait| link.now.saturating_add(wait)))
        });
        let is_time = deadline.is_some_and(|at| link.has_come(at));
        is_time || self.is_wanted_by_stage || self.requests.iter().any(|(_, index)| *index > saved)
    }

    /// A snapshot has been taken, for whatever reason.
    pub fn taken(&mut self, link: &Link) {
        (self.deadline, self.is_wanted_by_stage) = (None, false);
        link.slot().snapshots.fetch_add(1, Relaxed);
        let labels = [("job", link.job.dataflow.plan.name.clone()), ("stage", link.stage().name.clone())];
        metrics::counter!("keyweir_snapshots_total", &labels).increment(1);
    }
}
