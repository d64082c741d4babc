//! Migrates what the first release stored.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use keyweir_plan::operators::Role;
use keyweir_protocol::assignment::Assignment;
use keyweir_protocol::format_1::{self, Kind};
use keyweir_protocol::placement::Placement;
use keyweir_state::codec::{self, CodecError};
use keyweir_state::keyed::Changes;
use keyweir_state::store::{self, Disk, Migration};
use keyweir_state::version::{Version, Versions};
use keyweir_state::{GroupId, JobId, StoreError, StoreId};

use crate::cold_reads::ColdReads;
use crate::node::membership::{JOBS, OWN_REGISTRY};
use crate::records::{JobRecord, RegistryKey, RegistryValue, encode_record};

/// As [`store::open_folder`], for a folder of any released format.
pub fn open_folder(folder: &Path, new_id: StoreId, syncs: bool, speaks: Versions) -> Result<Arc<dyn Disk>, StoreError> {
    Ok(Arc::new(ColdReads(store::open_folder(folder, new_id, syncs, speaks, Some(&mut Folder::default()))?)))
}

/// The migration of one state folder.
#[derive(Default)]
struct Folder {
    jobs: BTreeMap<JobId, JobRecord>,
}

/// Decodes a registry value of format 1, from its version on.
fn record<T: RegistryValue>(value: &[u8]) -> Result<T, CodecError> {
    T::from_format_1(codec::take::<u8>(value)?.1)
}

impl Folder {
    fn job(&mut self, value: &[u8]) -> Result<Bytes, CodecError> {
        let job: JobRecord = record(value)?;
        self.jobs.insert(job.id, job.clone());
        Ok(encode_record(&job, Version::FORMAT_2))
    }

    fn revision(&self, group: GroupId, text: Vec<u8>) -> Vec<u8> {
        keyweir_plan::format_1::migrate_revision(&self.jobs[&group.job].plan, group.stage, text)
    }

    fn kind(&self, group: GroupId) -> Option<Kind<'_>> {
        let stage = self.jobs.get(&group.job)?.stage(group.stage)?;
        Some(match stage.role {
            Role::Source => Kind::Source,
            Role::Stage => Kind::Stage(&stage.description),
            Role::Sink => Kind::Sink,
        })
    }
}

impl Migration for Folder {
    fn value(&mut self, name: &str, value: &[u8]) -> Result<Vec<u8>, CodecError> {
        if name.starts_with(JOBS) {
            return Ok(self.job(value)?.into());
        }
        let Some(subject) = name.strip_prefix(OWN_REGISTRY).and_then(RegistryKey::of) else {
            return Ok(value.to_vec());
        };
        let (revision, value): (u64, &[u8]) = codec::decode(value)?;
        let value = match subject {
            RegistryKey::Job(_) => self.job(value)?,
            RegistryKey::Roster => Bytes::copy_from_slice(value),
            RegistryKey::Placement(_) => encode_record(&record::<Placement>(value)?, Version::FORMAT_2),
            RegistryKey::Group(_) => encode_record(&record::<Assignment>(value)?, Version::FORMAT_2),
        };
        Ok(codec::encode(&(revision, value)))
    }

    fn has_job(&self, group: GroupId) -> bool {
        self.kind(group).is_some()
    }

    fn promise(&self, promise: &[u8]) -> Result<Vec<u8>, CodecError> {
        format_1::migrate_promise(promise)
    }

    fn row(&self, group: GroupId, key: &[u8], value: &[u8], rows: &mut Changes) -> Result<(), CodecError> {
        let kind = self.kind(group).expect("it has a job");
        format_1::migrate_row(kind, key, value, &|text| self.revision(group, text), rows)
    }

    fn entry(&self, group: GroupId, entry: &[u8]) -> Result<Bytes, CodecError> {
        format_1::migrate_entry(entry, &|text| self.revision(group, text))
    }
}
