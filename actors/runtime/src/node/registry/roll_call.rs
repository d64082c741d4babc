//! Finds out whether enough nodes have checked the registry for it to be trusted.
//!
//! Nothing is committed under an assignment until each in-sync copy has stored it. So while fewer nodes are absent than
//! any job's `min_copies`, a lost write that mattered is known to one that is present. Once any write is known to be
//! lost, every node is waited for.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use keyweir_protocol::assignment::Assignment;
use keyweir_state::StoreId;

use super::Snapshot;
use super::check::RegistryCheck;
use crate::Error;
use crate::messages::{Packet, Presence, RollCall};
use crate::node::Core;
use crate::records::{Attendance, JobRecord, RegistryKey, Roster, encode_record};
use crate::sync::lock;

/// A silent node may have used versions and epochs that the registry has lost, though it could commit nothing in them.
/// This many are skipped, so that none is used twice.
const SKIPPED: u64 = 1024;
const WRITES_AT_ONCE: usize = 32;

/// What has come for the task that follows the registry: the latest of each kind from each node.
#[derive(Default)]
pub struct RollCallQueue {
    pub calls: BTreeMap<StoreId, RollCall>,
    pub answers: BTreeMap<StoreId, (Duration, Presence)>,
    /// Whether an operator has said that the absent nodes will never be back.
    pub is_forced: bool,
}

/// Calls the roll until the gate opens.
pub(super) async fn hold(core: &Core) -> Result<(), Error> {
    core.view().awaited.get_or_insert_default();
    let mut check = RegistryCheck::begin(core).await?;
    let (number, started_at, tuning) = (core.random(), core.host.now(), &core.settings.tuning);
    let (session, mut is_counted) = (check.snapshot.session.clone(), false);
    while core.view().halted.is_none() {
        // Both are taken before the registry is read, so that it has all that the answers stand for.
        let (calls, mut present, is_forced) = {
            let (mut inbox, now) = (lock(&core.roll_call), core.host.now());
            inbox.answers.retain(|_, (at, answer)| answer.number == number && now - *at <= tuning.failure_timeout);
            let present: Vec<_> = inbox.answers.values().map(|(_, answer)| answer.clone()).collect();
            (std::mem::take(&mut inbox.calls), present, inbox.is_forced)
        };
        if check.compare().await? {
            lock(&core.roll_call).is_forced = false;
            return Ok(());
        }
        if !std::mem::replace(&mut is_counted, true) {
            core.count_roll_call().await?;
        }
        let (name, unfinished_calls) = (core.settings.name.clone(), lock(&core.gate).unfinished_calls);
        let own = Presence { from: core.me(), number, name, session: session.clone(), unfinished_calls };
        for call in calls.into_values().filter(|call| call.from != core.me()) {
            core.send(call.from, Packet::Presence(Presence { number: call.number, ..own.clone() }));
        }
        core.network.broadcast(&Packet::RollCall(RollCall { from: core.me(), number, session: session.clone() }));
        present.push(own);

        let roll = Roll::of(&check.snapshot, present)?;
        // After an outage of the bus, the others need time to reconnect.
        let has_waited = core.host.now() >= started_at + tuning.failure_timeout * 2;
        let is_enough = roll.attendance.absent.is_empty() || has_waited && (is_forced || roll.has_witness()?);
        if has_waited && !is_enough {
            core.view().awaited = Some(roll.attendance.absent.iter().cloned().collect());
        }
        let is_lowest = roll.present.iter().all(|other| other.from >= core.me());
        if !(is_enough && (is_lowest || is_forced) && roll.end(core, is_forced).await?) {
            core.sleep(tuning.resend_after).await;
        }
    }
    Ok(())
}

/// How a roll call stands.
struct Roll<'a> {
    snapshot: &'a Snapshot,
    roster: Roster,
    jobs: Vec<JobRecord>,
    present: Vec<Presence>,
    attendance: Attendance,
}

impl<'a> Roll<'a> {
    fn of(snapshot: &'a Snapshot, present: Vec<Presence>) -> Result<Self, Error> {
        let (roster, jobs, mut holders) = (snapshot.roster()?.unwrap_or_default(), snapshot.live_jobs()?, Vec::new());
        for job in &jobs {
            holders.extend(snapshot.assignments(job)?.iter().flat_map(|(_, it)| &it.in_sync).map(|copy| copy.store));
        }
        let names = present.iter().map(|node| (node.from, node.name.clone())).collect();
        let attendance = roster.attendance(holders.into_iter(), &names);
        Ok(Self { snapshot, roster, jobs, present, attendance })
    }

    /// Whether the absent nodes can have committed nothing that those present don't know of.
    fn has_witness(&self) -> Result<bool, Error> {
        for job in &self.jobs {
            // An absent node may have started such a group, and there is no epoch to skip from.
            if self.snapshot.assignments(job)?.len() < job.group_ids().count() {
                return Ok(false);
            }
        }
        // A group with one copy has no stale one that could take over.
        let min_copies = self.jobs.iter().filter(|job| job.copies() > 1).map(|job| job.min_copies()).min();
        Ok(!self.roster.is_restoring && self.attendance.has_witness(min_copies.unwrap_or(u32::MAX)))
    }

    /// Has the registry trusted, and says whether nobody changed it meanwhile.
    async fn end(self, core: &Core, is_forced: bool) -> Result<bool, Error> {
        let (registry, silent) = (&*core.registry, &self.attendance.silent);
        // The end of an earlier roll call may itself be lost, and known only to a silent node. This one goes past it.
        let calls = self.present.iter().map(|node| node.unfinished_calls).max().unwrap_or(1);
        let mut writes = Vec::new();
        for job in self.jobs.iter().filter(|_| self.roster.is_restoring || !silent.is_empty()) {
            for (group, known) in self.snapshot.assignments(job)? {
                let mut next = known.skipping(SKIPPED * calls);
                if self.roster.is_restoring || is_forced {
                    self.leave_to_the_silent(&mut next, job.min_copies());
                }
                writes.push((RegistryKey::Group(group), encode_record(&next, core.version())));
            }
        }
        let snapshot = self.snapshot;
        let write = |(subject, value)| async move { snapshot.replace(registry, &subject, value).await };
        let written: Vec<_> = stream::iter(writes).map(write).buffered(WRITES_AT_ONCE).try_collect().await?;
        if written.contains(&false) {
            return Ok(false);
        }
        let roll_calls = self.roster.roll_calls + calls;
        let mut next = Roster { roll_calls, sessions: Vec::new(), is_restoring: false, ..self.roster };
        self.present.into_iter().for_each(|node| next.trust(node.session));
        snapshot.replace(registry, &RegistryKey::Roster, encode_record(&next, core.version())).await
    }

    /// Silent copies that could commit by themselves may have left the others behind. The group is then lost, and only an
    /// operator may let it go on.
    fn leave_to_the_silent(&self, assignment: &mut Assignment, min_copies: u32) {
        let mut silent = assignment.in_sync.clone();
        silent.retain(|copy| self.attendance.silent.contains(&copy.store));
        if silent.len() >= min_copies as usize && assignment.outcome.is_none() {
            (assignment.primary, assignment.in_sync) = (silent[0].store, silent);
        }
    }
}
