use std::collections::BTreeMap;

use bytes::Bytes;
use keyweir_bus::{Outcome, Registry, RegistryChange, Versioned};
use keyweir_protocol::assignment::Assignment;
use keyweir_state::GroupId;

use crate::Error;
use crate::records::{JobRecord, JobState, RegistryKey, RegistryValue, Roster, decode_record};

/// All that the registry holds, as read in one session, whether or not it can be trusted.
pub struct Snapshot {
    pub identity: String,
    pub session: String,
    pub revision: u64,
    pub entries: BTreeMap<String, Versioned>,
}

impl Snapshot {
    pub async fn read(registry: &dyn Registry) -> Result<Self, Error> {
        let session = registry.session();
        let mut snapshot =
            Self { identity: registry.identity().await?, session, revision: 0, entries: BTreeMap::new() };
        snapshot.read_on(registry).await.map(|()| snapshot)
    }

    /// Catches up with every write that has ended, also while it reads. A job's record that changes meanwhile moves to
    /// the end, and without it the job's groups would be taken for those of one that is gone.
    pub async fn read_on(&mut self, registry: &dyn Registry) -> Result<(), Error> {
        loop {
            let latest = registry.revision().await?;
            if latest < self.revision || registry.session() != self.session {
                return Err(Error::unavailable("the registry started again while it was being read"));
            }
            if latest == self.revision {
                return Ok(());
            }
            for RegistryChange { key, entry } in registry.changes(self.revision).await? {
                self.revision = entry.revision;
                self.entries.insert(key, entry);
            }
        }
    }

    pub fn get<T: RegistryValue>(&self, subject: &RegistryKey) -> Result<Option<T>, Error> {
        self.entries.get(&subject.key()).map(|entry| decode_record(&entry.value)).transpose()
    }

    pub fn roster(&self) -> Result<Option<Roster>, Error> {
        self.get(&RegistryKey::Roster)
    }

    /// The jobs that are not cancelled.
    pub fn live_jobs(&self) -> Result<Vec<JobRecord>, Error> {
        let mut jobs = jobs_among(&self.entries)?;
        jobs.retain(|job| job.state != JobState::Cancelled);
        Ok(jobs)
    }

    /// Those of a job's groups that have started.
    pub fn assignments(&self, job: &JobRecord) -> Result<Vec<(GroupId, Assignment)>, Error> {
        let assigned =
            |group| Some(self.get(&RegistryKey::Group(group)).transpose()?.map(|assignment| (group, assignment)));
        job.group_ids().filter_map(assigned).collect()
    }

    /// Replaces the value that was read, and says whether nobody else did so first.
    pub async fn replace(&self, registry: &dyn Registry, subject: &RegistryKey, value: Bytes) -> Result<bool, Error> {
        if registry.session() != self.session {
            return Err(Error::unavailable("the registry started again while it was being written"));
        }
        let key = subject.key();
        let revision = self.entries.get(&key).map_or(0, |entry| entry.revision);
        Ok(registry.compare_and_set(&key, revision, value).await? != Outcome::Conflict)
    }
}

pub(super) fn jobs_among(entries: &BTreeMap<String, Versioned>) -> Result<Vec<JobRecord>, Error> {
    let jobs = entries.iter().filter(|(key, _)| matches!(RegistryKey::of(key), Some(RegistryKey::Job(_))));
    jobs.map(|(_, entry)| decode_record(&entry.value)).collect()
}
