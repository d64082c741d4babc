//! Whether a store belongs to a cluster or to a node that runs alone, and what follows from either.

use std::sync::Arc;

use bytes::Bytes;
use keyweir_bus::{Change, LocalRegistry, Outcome, Registry, RegistryError, Versioned};
use keyweir_state::codec::decode_stored;
use keyweir_state::store::{Store, Write};
use keyweir_state::version::{FORMAT, FORMAT_1};
use keyweir_state::{StoreError, codec};
use tokio::sync::oneshot;

use crate::network::PROTOCOL;
use crate::node::committer::Committer;
use crate::records::{JobRecord, Subject, decode_record};
use crate::settings::Settings;
use crate::{Error, ErrorKind};

/// The names of a store's own values: the registry of a node that runs alone; the id of a cluster, with its registry's
/// highest revision; and a clustered node's copy of each job's record.
pub const OWN_REGISTRY: &str = "registry/";
pub const CLUSTER: &str = "cluster";
pub const JOBS: &str = "jobs/";
/// The key under which the first node of a cluster states its versions.
const VERSIONS_KEY: &str = "versions";

impl From<RegistryError> for Error {
    fn from(error: RegistryError) -> Self {
        Self::unavailable(error)
    }
}

/// The registry of a node that runs alone, kept in its own store.
pub fn own_registry(settings: &Settings, store: &Store, committer: Arc<Committer>) -> Result<LocalRegistry, Error> {
    let read = || -> Result<_, StoreError> {
        let change = |(name, value): (String, Vec<u8>)| {
            let (revision, value) = decode_stored(&value)?;
            Ok(Change { key: name[OWN_REGISTRY.len()..].to_owned(), entry: Versioned { revision, value } })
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
    let persist = move |change: &Change| {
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
        if let Some(Subject::Job(_)) = Subject::of(&name[OWN_REGISTRY.len()..]) {
            let (_revision, record): (u64, &[u8]) = decode_stored(&value).map_err(&failed)?;
            jobs.push(decode_record(record)?);
        }
    }
    for (_, record) in store.values(JOBS).map_err(&failed)? {
        jobs.push(decode_record(&record)?);
    }
    Ok((jobs, !store.values(CLUSTER).map_err(&failed)?.is_empty()))
}

fn refusal(settings: &Settings, why: &str) -> Error {
    Error::new(ErrorKind::State, format!("{} {why}", settings.place))
}

/// Refuses, for a member of a cluster, the store of a node that ran alone.
pub fn check_was_never_alone(settings: &Settings, store: &Store) -> Result<(), Error> {
    if store.values(OWN_REGISTRY).map_err(|error| settings.store_error(&error))?.is_empty() {
        return Ok(());
    }
    Err(refusal(settings, "has jobs of a node that ran alone; start it without NATS, or use another folder"))
}

/// States this node's versions in a new registry, or refuses a cluster that has others.
pub async fn check_versions(registry: &dyn Registry) -> Result<(), Error> {
    let ours = Bytes::from(codec::encode(&(FORMAT, PROTOCOL)));
    if registry.compare_and_set(VERSIONS_KEY, 0, ours.clone()).await? == Outcome::Conflict {
        let theirs = registry.get(VERSIONS_KEY).await?.ok_or_else(|| Error::unavailable("the registry is behind"))?;
        let (format, protocol) = codec::decode(&theirs.value).unwrap_or((0, 0));
        if format == FORMAT_1 {
            // From here on a node of the first release can't start, and one that still runs stops at the first value
            // that it can't read. Of two nodes that get here at once, either one's write will do.
            registry.compare_and_set(VERSIONS_KEY, theirs.revision, ours).await?;
        } else if (format, protocol) != (FORMAT, PROTOCOL) {
            return Err(Error::new(
                ErrorKind::Conflict,
                format!(
                    "the cluster speaks format {format} and protocol {protocol}, and this node format {FORMAT} and \
                     protocol {PROTOCOL}; run a version of Keyweir that fits"
                ),
            ));
        }
    }
    Ok(())
}
