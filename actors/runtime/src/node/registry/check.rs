//! Compares the registry with what this node remembers, and writes back whatever it has lost.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use keyweir_bus::Versioned;
use keyweir_protocol::assignment::Assignment;
use keyweir_protocol::bugs::Bug;
use keyweir_protocol::replication::HardState;
use keyweir_state::GroupId;

use super::Snapshot;
use super::snapshot::jobs_among;
use crate::node::Core;
use crate::node::membership::shut_out_first_release;
use crate::records::{
    JobRecord, JobState, RegistryKey, Roster, RosterNode, decode_record, encode_record, registry_error,
};
use crate::sync::lock;
use crate::{Error, ErrorKind};

/// All that a node has seen of the registry. None of it changes while its gate is closed.
#[derive(Default)]
struct Memory {
    /// It has a `cluster` unless the store is new.
    roster: Roster,
    revision: u64,
    jobs: Vec<JobRecord>,
    assignments: BTreeMap<GroupId, Assignment>,
}

impl Memory {
    fn of(core: &Core) -> Result<Self, Error> {
        let gate = lock(&core.gate);
        let roster = gate.seen.get(&RegistryKey::Roster.key()).map(|entry| decode_record(&entry.value)).transpose()?;
        // A message may have shown an upgrade before the registry did.
        let known = |cluster| Roster { cluster, cluster_version: core.version(), ..roster.unwrap_or_default() };
        let roster = gate.cluster.clone().map(known).unwrap_or_default();
        let mut assignments = BTreeMap::<_, Assignment>::new();
        for (key, Versioned { value, .. }) in &gate.seen {
            if let Some(RegistryKey::Group(group)) = RegistryKey::of(key) {
                assignments.insert(group, decode_record(value)?);
            }
        }
        for group in core.store.groups() {
            let promised =
                HardState::of(&core.store.group(group)).map_err(|error| core.store_error(&error))?.assignment;
            if promised.version > assignments.get(&group).map_or(0, |seen| seen.version) {
                assignments.insert(group, promised);
            }
        }
        Ok(Self { roster, revision: gate.revision, jobs: jobs_among(&gate.seen)?, assignments })
    }

    /// A job's groups come before the job, or they could be started afresh.
    fn later_records(
        &self,
        snapshot: &Snapshot,
        is_late: bool,
        is_restoring: bool,
    ) -> Result<Vec<(RegistryKey, Bytes)>, Error> {
        let (mut groups, mut jobs, mut live) = (Vec::new(), Vec::new(), BTreeSet::new());
        for ours in &self.jobs {
            let subject = RegistryKey::Job(ours.name.clone());
            let theirs = snapshot.get::<JobRecord>(&subject)?;
            let later = theirs.filter(|theirs| theirs.version >= ours.version || is_late && theirs.id != ours.id);
            let latest = later.as_ref().unwrap_or(ours);
            live.extend((latest.state != JobState::Cancelled).then_some(latest.id));
            jobs.extend(later.is_none().then(|| (subject, encode_record(ours, self.roster.cluster_version))));
        }
        // A roster that a node wrote back may speak of a roll call whose results that node never stored.
        let is_superseded = is_late && !is_restoring;
        for (group, ours) in self.assignments.iter().filter(|(group, _)| live.contains(&group.job)) {
            let subject = RegistryKey::Group(*group);
            // One that differs at the same version was on its way as the server started again, and nobody has acted on it.
            let is_behind = |theirs: Assignment| !is_superseded && theirs.version <= ours.version && theirs != *ours;
            if snapshot.get(&subject)?.is_none_or(is_behind) {
                groups.push((subject, encode_record(ours, self.roster.cluster_version)));
            }
        }
        Ok([groups, jobs].concat())
    }
}

pub(super) struct RegistryCheck<'a> {
    core: &'a Core,
    memory: Memory,
    pub snapshot: Snapshot,
}

impl<'a> RegistryCheck<'a> {
    /// Reads the registry. The gate must be closed.
    pub async fn begin(core: &'a Core) -> Result<Self, Error> {
        let snapshot = Snapshot::read(&*core.registry).await?;
        shut_out_first_release(&*core.registry, &snapshot).await?;
        Ok(Self { core, memory: Memory::of(core)?, snapshot })
    }

    /// Sees to it that the registry lacks nothing that this node knows. If it is then trusted, it opens the gate, and
    /// says so.
    pub async fn compare(&mut self) -> Result<bool, Error> {
        let registry = &*self.core.registry;
        loop {
            self.snapshot.read_on(registry).await?;
            let (found, is_planted) = (self.snapshot.roster()?, Bug::TrustOlderRegistry.is_planted());
            let roster = found.clone().map_or_else(|| self.first_roster(), Ok)?;
            let mut writes = self.missing_writes(&roster, found.is_some())?;
            writes.retain(|_| !is_planted || found.is_none());
            self.snapshot.entries.iter().try_for_each(|(key, entry)| self.core.follow_upgrade(key, &entry.value))?;
            let is_trusted = roster.is_trusted_in(&self.snapshot.session) || is_planted;
            if writes.is_empty() && is_trusted {
                writes.extend(self.listing(&roster).map(|value| (RegistryKey::Roster, value)));
            }
            if writes.is_empty() {
                if is_trusted {
                    self.core.open_gate(&self.snapshot, Some(roster.cluster));
                }
                return Ok(is_trusted);
            }
            for (subject, value) in writes {
                if !self.snapshot.replace(registry, &subject, value).await? {
                    break;
                }
            }
        }
    }

    /// The roster with this node as it is now, unless it has that already.
    fn listing(&self, roster: &Roster) -> Option<Bytes> {
        let mut next = Roster { version: roster.version + 1, ..roster.clone() };
        next.nodes.insert(self.core.me(), self.core.roster_node());
        (next.nodes != roster.nodes).then(|| encode_record(&next, self.core.version()))
    }

    /// The roster of a registry that has none. A cluster of format 1 is known by its registry's identity. A new one draws
    /// its own, since this may be the registry of another, come back as empty as it began.
    fn first_roster(&self) -> Result<Roster, Error> {
        let is_new = jobs_among(&self.snapshot.entries)?.is_empty();
        let cluster = if is_new { format!("{:016x}", self.core.random()) } else { self.snapshot.identity.clone() };
        Ok(Roster { cluster, cluster_version: self.core.version(), ..Roster::default() })
    }

    /// What to write, in order. The roster is first, so that nobody trusts a registry that is half restored.
    fn missing_writes(&mut self, roster: &Roster, has_roster: bool) -> Result<Vec<(RegistryKey, Bytes)>, Error> {
        let is_other_cluster = roster.cluster != self.memory.roster.cluster;
        if is_other_cluster {
            // A store with no jobs may move to another cluster, unless it would bring a later version there.
            if !self.memory.jobs.is_empty() || self.memory.roster.cluster_version > roster.cluster_version {
                self.check_is_unused(roster)?;
            }
            if self.memory.jobs.is_empty() {
                self.memory = Memory::default();
            }
        }
        let (memory, is_lost) = (&self.memory, is_other_cluster && !self.memory.jobs.is_empty());
        // The others have gone on without this node, so what only it knew was never acted on, and is out of date.
        let is_late = !is_lost && roster.roll_calls > memory.roster.roll_calls;
        let mut writes = memory.later_records(&self.snapshot, is_late, roster.is_restoring)?;
        let has_later_roster = is_lost || memory.roster.is_later_than(roster);
        let has_gone_back =
            !is_late && (has_later_roster || !writes.is_empty() || self.snapshot.revision < memory.revision);

        let mut next = if has_later_roster { memory.roster.clone() } else { roster.clone() };
        // However the registry has gone back, some node may have written the later version.
        next.cluster_version = roster.cluster_version.max(memory.roster.cluster_version);
        self.core.settings.versions.check(next.cluster_version).map_err(registry_error)?;
        next.is_restoring = roster.is_restoring || has_gone_back;
        if !has_roster && !has_gone_back && self.snapshot.live_jobs()?.is_empty() {
            next.trust(self.snapshot.session.clone());
        }
        if has_gone_back && !roster.is_restoring {
            tracing::warn!("the registry has lost some of its writes, and the nodes will restore it");
        }
        if next != *roster || !has_roster {
            writes.insert(0, (RegistryKey::Roster, encode_record(&next, self.core.version())));
        }
        Ok(writes)
    }

    /// A registry that was made afresh has no jobs, and no nodes but ours. Any other is some other cluster's.
    fn check_is_unused(&self, roster: &Roster) -> Result<(), Error> {
        let is_ours = |node: &RosterNode| self.memory.roster.nodes.values().any(|ours| ours.name == node.name);
        if jobs_among(&self.snapshot.entries)?.is_empty() && roster.nodes.values().all(is_ours) {
            return Ok(());
        }
        let message = format!(
            "{} belongs to another cluster than the one in this registry. If the cluster's name or server is wrong, mend \
             that. If the registry was lost and new nodes have used it since, stop those, delete its stream, and start \
             the old nodes first",
            self.core.settings.place
        );
        Err(Error::new(ErrorKind::State, message))
    }
}

#[cfg(test)]
mod tests {
    use keyweir_state::{JobId, StageId};

    use super::*;

    #[test]
    fn a_node_that_missed_a_roll_call_still_restores_what_it_knows_to_a_registry_that_has_lost_it() {
        let (job, group) = (JobRecord::sample(JobId(1)), GroupId { job: JobId(1), stage: StageId(0), index: 0 });
        let at = |version| Assignment { version, ..Assignment::default() };
        let entries = [
            (RegistryKey::Job(job.name.clone()), encode_record(&job, Default::default())),
            (RegistryKey::Group(group), encode_record(&at(1), Default::default())),
        ];
        let entries = entries.map(|(subject, value)| (subject.key(), Versioned { revision: 1, value })).into();
        let snapshot = Snapshot { identity: String::new(), session: String::new(), revision: 1, entries };
        let memory = Memory { jobs: vec![job], assignments: [(group, at(2))].into(), ..Memory::default() };
        assert_eq!(
            memory.later_records(&snapshot, true, true),
            Ok(vec![(RegistryKey::Group(group), encode_record(&at(2), Default::default()))])
        );
        assert_eq!(memory.later_records(&snapshot, true, false), Ok(Vec::new()));
    }
}
