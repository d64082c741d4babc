//! The one way between a node and the registry, and what the node remembers of all that has passed it.

use std::collections::BTreeMap;
use std::sync::MutexGuard;
use std::time::Duration;

use keyweir_bus::{Outcome, RegistryChange, Versioned};
use keyweir_state::codec::decode_stored;
use keyweir_state::store::{Store, Write};
use keyweir_state::{StoreError, codec};

use super::Snapshot;
use crate::Error;
use crate::node::membership::{CLUSTER, JOBS};
use crate::node::{Core, ToSupervisor};
use crate::records::{RegistryKey, RegistryValue, Roster, decode_record, encode_record};
use crate::sync::lock;

/// The names of a clustered store's own values: the last roster, and [`Gate::unfinished_calls`].
const ROSTER: &str = "roster";
const UNFINISHED_CALLS: &str = "unfinished roll calls";

/// A registry that goes back uses its revisions again. So those that the node sees have, above this bit, the number of
/// times that its gate has opened. They only ever rise, and one from an earlier opening can't win a compare-and-set.
const OPENING_SHIFT: u32 = 44;

#[derive(Default)]
pub struct Gate {
    /// The registry's session, while the gate is open.
    session: Option<String>,
    openings: u64,
    /// The registry's identity at the last opening, and how far its changes have been followed since.
    identity: String,
    followed: u64,
    /// What [`Roster::cluster`] must be, unless the store is new.
    pub(super) cluster: Option<String>,
    /// The highest revision that has passed, and the one that the store has.
    pub(super) revision: u64,
    stored_revision: u64,
    /// Each key's latest value. The store keeps those of the jobs and the roster, and each copy its own assignment.
    pub(super) seen: BTreeMap<String, Versioned>,
    /// How many roll calls this node has taken part in since it last saw one end.
    pub(super) unfinished_calls: u64,
}

impl Gate {
    /// A closed gate, with what the store remembers.
    pub fn load(store: &Store) -> Result<Self, StoreError> {
        let mut gate = Self::default();
        if let Some((_, value)) = store.values(CLUSTER)?.first() {
            let (cluster, revision) = decode_stored(value)?;
            (gate.cluster, gate.revision, gate.stored_revision) = (Some(cluster), revision, revision);
        }
        if let Some((_, value)) = store.values(UNFINISHED_CALLS)?.first() {
            gate.unfinished_calls = decode_stored(value)?;
        }
        for (name, value) in store.values(JOBS)?.into_iter().chain(store.values(ROSTER)?) {
            let subject = name.strip_prefix(JOBS).map_or(RegistryKey::Roster, |job| RegistryKey::Job(job.to_owned()));
            gate.seen.insert(subject.key(), Versioned { revision: 0, value: value.into() });
        }
        Ok(gate)
    }

    /// Everything that the node knows of the registry.
    pub fn known(&self) -> Vec<RegistryChange> {
        self.seen.iter().map(|(key, entry)| RegistryChange { key: key.clone(), entry: entry.clone() }).collect()
    }

    /// Drops the keys of jobs that are gone, which no registry needs back.
    pub fn forget(&mut self, keys: &[String]) {
        keys.iter().for_each(|key| drop(self.seen.remove(key)));
    }

    /// Takes a change, which it numbers for the node, and returns what the store must keep of it.
    fn take(&mut self, RegistryChange { key, entry }: &mut RegistryChange) -> Option<Write> {
        self.revision = self.revision.max(entry.revision);
        entry.revision |= self.openings << OPENING_SHIFT;
        if self.seen.get(key).is_some_and(|seen| seen.revision >= entry.revision) {
            return None;
        }
        let is_same = self.seen.insert(key.clone(), entry.clone()).is_some_and(|seen| seen.value == entry.value);
        let name = match RegistryKey::of(key).filter(|_| !is_same && self.cluster.is_some())? {
            RegistryKey::Job(name) => format!("{JOBS}{name}"),
            RegistryKey::Roster => ROSTER.to_owned(),
            RegistryKey::Placement(_) | RegistryKey::Group(_) => return None,
        };
        Some(Write::Value(name, entry.value.to_vec()))
    }

    fn write_revision(&mut self) -> Option<Write> {
        self.stored_revision = self.revision;
        Some(Write::Value(CLUSTER.to_owned(), codec::encode(&(self.cluster.as_ref()?, self.revision))))
    }

    fn set_unfinished_calls(&mut self, calls: u64) -> Write {
        self.unfinished_calls = calls;
        Write::Value(UNFINISHED_CALLS.to_owned(), codec::encode(&calls))
    }
}

/// What came of a compare-and-set.
#[derive(Default)]
pub struct SetOutcome {
    /// Whether it is known to have been written.
    pub is_written: bool,
    /// What the key is known to have held afterwards.
    pub held: Option<Versioned>,
}

fn is_restoring(change: &RegistryChange) -> bool {
    RegistryKey::of(&change.key) == Some(RegistryKey::Roster)
        && decode_record(&change.entry.value).is_ok_and(|roster: Roster| roster.is_restoring)
}

/// Writes are submitted, and the supervisor told, under the gate's lock. That keeps both in the order of the gate.
impl Core {
    /// The gate, if it is open. It closes when the registry's session changes.
    fn gate_if_open(&self) -> Option<MutexGuard<'_, Gate>> {
        let mut gate = lock(&self.gate);
        gate.session.take_if(|session| *session != self.registry.session());
        gate.session.is_some().then_some(gate)
    }

    pub fn is_gate_open(&self) -> bool {
        self.gate_if_open().is_some()
    }

    /// The registry's revision up to which this node has had every change.
    pub fn followed(&self) -> u64 {
        lock(&self.gate).followed
    }

    /// Trusts `snapshot`, in place of all that was known. A node that runs alone has no `cluster`.
    pub(super) fn open_gate(&self, snapshot: &Snapshot, cluster: Option<String>) {
        let mut gate = lock(&self.gate);
        (gate.session, gate.identity) = (Some(snapshot.session.clone()), snapshot.identity.clone());
        (gate.cluster, gate.revision, gate.followed) = (cluster, snapshot.revision, snapshot.revision);
        gate.openings += 1;
        gate.seen.retain(|key, _| snapshot.entries.contains_key(key));
        let changes = snapshot.entries.clone().into_iter().map(|(key, entry)| RegistryChange { key, entry });
        let mut writes: Vec<_> = changes.filter_map(|mut change| gate.take(&mut change)).collect();
        writes.extend(gate.write_revision());
        writes.extend((gate.unfinished_calls > 0).then(|| gate.set_unfinished_calls(0)));
        self.write(writes);
        self.tell(ToSupervisor::Trusted(gate.known()));
    }

    /// Passes on what was read during this opening, unless the gate has closed since.
    fn admit(&self, opening: u64, mut changes: Vec<RegistryChange>) -> Option<Vec<RegistryChange>> {
        let mut gate = self.gate_if_open().filter(|gate| gate.openings == opening && !changes.is_empty())?;
        if changes.iter().any(is_restoring) {
            gate.session = None;
            return None;
        }
        if let Err(error) = changes.iter().try_for_each(|it| self.follow_upgrade(&it.key, &it.entry.value)) {
            drop(gate);
            self.halt(error);
            return None;
        }
        self.write(changes.iter_mut().filter_map(|change| gate.take(change)).collect());
        self.tell(ToSupervisor::Changes(changes.clone()));
        Some(changes)
    }

    /// Waits for the next changes, for about a second, and passes them on.
    pub(super) async fn follow_changes(&self) -> Result<(), Error> {
        let Some((opening, followed)) = self.gate_if_open().map(|gate| (gate.openings, gate.followed)) else {
            return Ok(());
        };
        let changes = match self.is_alone {
            true => {
                self.within(Duration::from_secs(1), self.registry.changes(followed)).await.unwrap_or(Ok(Vec::new()))
            }
            false => self.registry.changes(followed).await,
        }?;
        lock(&self.gate).followed = changes.last().map_or(followed, |last| last.entry.revision);
        self.admit(opening, changes);
        Ok(())
    }

    pub(super) async fn close_gate_if_gone_back(&self) -> Result<(), Error> {
        let Some((identity, revision)) = self.gate_if_open().map(|gate| (gate.identity.clone(), gate.revision)) else {
            return Ok(());
        };
        // Once `identity` has answered, calls go to the registry that it names. No later error may hide that it is new.
        if self.registry.identity().await? != identity || self.registry.revision().await? < revision {
            lock(&self.gate).session = None;
        }
        Ok(())
    }

    /// Tries a compare-and-set. Either way, it returns what the key is then known to have held, and tells the
    /// supervisor, which spares both a wait for the registry's own report.
    pub async fn try_set(&self, subject: &RegistryKey, expected: u64, record: &impl RegistryValue) -> SetOutcome {
        let Some(opening) = self.gate_if_open().map(|gate| gate.openings) else { return SetOutcome::default() };
        let (key, value) = (subject.key(), encode_record(record, self.version()));
        let outcome = match expected == 0 || expected >> OPENING_SHIFT == opening {
            true => self.registry.compare_and_set(&key, expected % (1 << OPENING_SHIFT), value.clone()).await,
            false => Ok(Outcome::Conflict),
        };
        let (is_written, entry) = match outcome {
            Ok(Outcome::Written(revision)) => (true, Some(Versioned { revision, value })),
            Ok(Outcome::Conflict) | Err(_) => (false, self.registry.get(&key).await.ok().flatten()),
        };
        let entry =
            entry.and_then(|entry| Some(self.admit(opening, vec![RegistryChange { key, entry }])?.pop()?.entry));
        SetOutcome { is_written: is_written && entry.is_some(), held: entry }
    }

    /// Stores the highest revision seen. Doing that at each change would add a commit to every failover.
    pub fn store_revision(&self) {
        let mut gate = lock(&self.gate);
        if gate.stored_revision != gate.revision {
            self.write(Vec::from_iter(gate.write_revision()));
        }
    }

    /// Stores that this node takes part in one more roll call.
    pub(super) async fn count_roll_call(&self) -> Result<(), Error> {
        let write = {
            let mut gate = lock(&self.gate);
            let calls = gate.unfinished_calls + 1;
            gate.set_unfinished_calls(calls)
        };
        self.committer.commit(vec![write]).await.map_err(|error| self.store_error(&error))
    }
}
