//! Whether a store belongs to a cluster or to a node that runs alone, and what follows from either.

use std::sync::Arc;

use bytes::Bytes;
use keyweir_bus::{LocalRegistry, Registry, RegistryChange, RegistryError, Versioned};
use keyweir_state::codec::decode_stored;
use keyweir_state::store::{Store, Write};
use keyweir_state::version::Version;
use keyweir_state::{StoreError, codec};
use tokio::sync::oneshot;

use crate::node::committer::Committer;
use crate::node::registry::Snapshot;
use crate::records::{JobRecord, RegistryKey, decode_record};
use crate::settings::NodeSettings;
use crate::{Error, ErrorKind};

/// The names of a store's own values: the registry of a node that runs alone; the id of a cluster, with its registry's
/// highest revision; and a clustered node's copy of each job's record.
pub const OWN_REGISTRY: &str = "registry/";
pub const CLUSTER: &str = "cluster";
pub const JOBS: &str = "jobs/";
/// The key under which a cluster of the first release states its format and its protocol.
const FIRST_RELEASE_KEY: &str = "versions";

impl From<RegistryError> for Error {
    fn from(error: RegistryError) -> Self {
        Self::unavailable(error)
    }
}

/// The registry of a node that runs alone, kept in its own store.
pub fn own_registry(settings: &NodeSettings, store: &Store, committer: Arc<Committer>) -> Result<LocalRegistry, Error> {
    let read = || -> Result<_, StoreError> {
        let change = |(name, value): (String, Vec<u8>)| {
            let (revision, value) = decode_stored(&value)?;
            Ok(RegistryChange { key: name[OWN_REGISTRY.len()..].to_owned(), entry: Versioned { revision, value } })
        };
        let stored = store.values(OWN_REGISTRY)?.into_iter().map(change).collect::<Result<_, StoreError>>()?;
        Ok((stored, !store.values(CLUSTER)?.is_empty()))
    };
    let (stored, is_clustered) = read().map_err(|error| settings.store_error(&error))?;
    if is_clustered {
        return Err(refusal(
            settings,
            "belongs to a cluster; start the node with its NATS server, or use another folder",
        ));
    }
    let persist = move |change: &RegistryChange| {
        let (done, durable) = oneshot::channel();
        let value = codec::encode(&(change.entry.revision, &change.entry.value));
        committer.submit(vec![Write::Value(format!("{OWN_REGISTRY}{}", change.key), value)], move |outcome| {
            if outcome.is_ok() {
                let _ = done.send(());
            }
        });
        durable
    };
    Ok(LocalRegistry::new("own", stored, Some(Box::new(persist))))
}

/// Takes a key of [`own_registry`] out of the store.
pub fn remove_own_key(key: &str) -> Write {
    Write::RemoveValue(format!("{OWN_REGISTRY}{key}"))
}

/// The jobs that a stopped node's store knows of, and whether the node was in a cluster.
pub fn stored_jobs(store: &Store, failed: impl Fn(StoreError) -> Error) -> Result<(Vec<JobRecord>, bool), Error> {
    let mut jobs = Vec::new();
    for (name, value) in store.values(OWN_REGISTRY).map_err(&failed)? {
        if let Some(RegistryKey::Job(_)) = RegistryKey::of(&name[OWN_REGISTRY.len()..]) {
            let (_revision, record): (u64, &[u8]) = decode_stored(&value).map_err(&failed)?;
            jobs.push(decode_record(record)?);
        }
    }
    for (_, record) in store.values(JOBS).map_err(&failed)? {
        jobs.push(decode_record(&record)?);
    }
    Ok((jobs, !store.values(CLUSTER).map_err(&failed)?.is_empty()))
}

fn refusal(settings: &NodeSettings, why: &str) -> Error {
    Error::new(ErrorKind::State, format!("{} {why}", settings.place))
}

/// Refuses, for a member of a cluster, the store of a node that ran alone.
pub fn check_was_never_alone(settings: &NodeSettings, store: &Store) -> Result<(), Error> {
    if store.values(OWN_REGISTRY).map_err(|error| settings.store_error(&error))?.is_empty() {
        return Ok(());
    }
    Err(refusal(settings, "has jobs of a node that ran alone; start it without NATS, or use another folder"))
}

/// Keeps nodes of the first release out. They know of no roster, and start only if this key has their format and protocol.
/// One that still runs stops at the first value that it can't read.
pub async fn shut_out_first_release(registry: &dyn Registry, snapshot: &Snapshot) -> Result<(), Error> {
    let found = snapshot.entries.get(FIRST_RELEASE_KEY);
    let fence = Bytes::from(codec::encode(&[Version::FORMAT_2; 2]));
    if found.is_none_or(|found| found.value != fence) {
        registry.compare_and_set(FIRST_RELEASE_KEY, found.map_or(0, |found| found.revision), fence).await?;
    }
    Ok(())
}
