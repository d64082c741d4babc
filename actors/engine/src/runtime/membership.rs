//! Ties a store to its registry. A registry that has gone back in time could name a stale copy as in sync, so a node
//! that sees one stops.

use std::sync::Arc;

use bytes::Bytes;
use keyweir_bus::{Change, LocalRegistry, Outcome, Registry, RegistryError, Versioned};
use keyweir_protocol::assignment::Assignment;
use keyweir_protocol::replication::Promise;
use keyweir_state::store::{Store, Write, decode_stored};
use keyweir_state::version::{FORMAT, FORMAT_1};
use keyweir_state::{StoreError, codec};
use tokio::sync::oneshot;

use super::committer::Committer;
use super::network::PROTOCOL;
use super::records::{JobRecord, Record, Subject, decode_record, encode_record};
use super::start::Settings;
use crate::{Error, ErrorKind};

/// The names of a store's own values: the registry of a node that runs alone; the identity and highest revision of a
/// cluster's; and a clustered node's copy of each job's record.
pub(super) const OWN_REGISTRY: &str = "registry/";
const CLUSTER: &str = "cluster";
pub(super) const JOBS: &str = "jobs/";
/// The key under which the first node of a cluster states its versions.
const VERSIONS_KEY: &str = "versions";

#[doc(hidden)]
impl From<RegistryError> for Error {
    fn from(error: RegistryError) -> Self {
        Self::unavailable(error)
    }
}

/// The registry of a node that runs alone, kept in its own store.
pub(super) fn own_registry(
    settings: &Settings,
    store: &Store,
    committer: Arc<Committer>,
) -> Result<LocalRegistry, Error> {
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

/// The jobs that a stopped node's store knows of, and whether the node was in a cluster.
pub(crate) fn stored_jobs(
    store: &Store,
    failed: impl Fn(StoreError) -> Error,
) -> Result<(Vec<JobRecord>, bool), Error> {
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
    Ok((jobs, Tie::stored(store).map_err(&failed)?.is_some()))
}

fn refusal(settings: &Settings, why: &str) -> Error {
    Error::new(ErrorKind::State, format!("{} {why}", settings.place))
}

/// The registry that a store has followed, and how far.
#[derive(Clone, Debug)]
pub(crate) struct Tie {
    identity: String,
    pub revision: u64,
}

impl Tie {
    /// Joins a cluster, or says why this store or this version can't.
    pub(super) async fn join(settings: &Settings, store: &Store, registry: &dyn Registry) -> Result<Self, Error> {
        let stored = Self::stored(store).map_err(|error| settings.store_error(&error))?;
        if !store.values(OWN_REGISTRY).map_err(|error| settings.store_error(&error))?.is_empty() {
            return Err(refusal(
                settings,
                "has jobs of a node that ran alone; start it without NATS, or use another folder",
            ));
        }
        let tie = match stored {
            Some(tie) => tie,
            None => Self { identity: registry.identity().await?, revision: 0 },
        };
        tie.check(settings, registry).await?;
        let ours = Bytes::from(codec::encode(&(FORMAT, PROTOCOL)));
        if registry.compare_and_set(VERSIONS_KEY, 0, ours.clone()).await? == Outcome::Conflict {
            let theirs =
                registry.get(VERSIONS_KEY).await?.ok_or_else(|| Error::unavailable("the registry is behind"))?;
            let (format, protocol) = codec::decode(&theirs.value).unwrap_or((0, 0));
            if format == FORMAT_1 {
                // From here on a node of the first release can't start, and one that still runs stops at the first
                // value that it can't read. Of two nodes that get here at once, either one's write will do.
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
        Ok(tie)
    }

    fn stored(store: &Store) -> Result<Option<Self>, StoreError> {
        let tie = store.values(CLUSTER)?.first().map(|(_, value)| decode_stored(value)).transpose()?;
        Ok(tie.map(|(identity, revision)| Self { identity, revision }))
    }

    /// An error of kind `State` if the registry is not the one that it was.
    pub(super) async fn check(&self, settings: &Settings, registry: &dyn Registry) -> Result<(), Error> {
        // Once `identity` has answered, calls go to the registry that it names. No later error may hide that it is new.
        let fault = if registry.identity().await? != self.identity {
            "is another one than".to_owned()
        } else if let Some(revision) = Some(registry.revision().await?).filter(|found| *found < self.revision) {
            format!("is at revision {revision}, behind the {} of the one that", self.revision)
        } else {
            return Ok(());
        };
        let message = format!(
            "the registry {fault} {} knows. If the cluster's name or server is wrong, mend that. If the registry was \
             lost, stop every node and run `keyweir cluster restore-registry` on each one's folder",
            settings.place
        );
        Err(Error::new(ErrorKind::State, message))
    }

    pub(super) fn write(&self) -> Write {
        Write::Value(CLUSTER.to_owned(), codec::encode(&(&self.identity, self.revision)))
    }
}

/// Keeps a copy of a job's record, from which a lost registry can be restored.
pub(super) fn keep_job(record: &JobRecord) -> Write {
    Write::Value(format!("{JOBS}{}", record.name), encode_record(record).into())
}

/// Puts what a stopped node's store knows into a new registry, wherever it is later than what is there, and returns how
/// many keys that changed. Once every node's has been, the registry has each assignment that any copy acted on.
pub(crate) async fn restore(settings: &Settings, store: &Store, registry: &dyn Registry) -> Result<usize, Error> {
    let stored = |error| settings.store_error(&error);
    if Tie::stored(store).map_err(stored)?.is_none() {
        return Err(refusal(settings, "was never in a cluster; name the folder of one of its nodes"));
    }
    let mut changed = 0;
    for (_, value) in store.values(JOBS).map_err(stored)? {
        let job: JobRecord = decode_record(&value)?;
        changed += usize::from(merge(registry, Subject::Job(job.name.clone()), &job, |job| job.version).await?);
    }
    for group in store.groups() {
        let assignment: Assignment = Promise::of(&store.group(group)).map_err(stored)?.assignment;
        changed += usize::from(merge(registry, Subject::Group(group), &assignment, |it| it.version).await?);
    }
    let tie = Tie { identity: registry.identity().await?, revision: registry.revision().await? };
    store.commit(&[tie.write()]).map_err(stored)?;
    Ok(changed)
}

async fn merge<T: Record>(
    registry: &dyn Registry,
    subject: Subject,
    ours: &T,
    version: fn(&T) -> u64,
) -> Result<bool, Error> {
    let key = subject.key();
    loop {
        let theirs = registry.get(&key).await?;
        let their_version =
            theirs.as_ref().map_or(Ok(0), |entry| decode_record(&entry.value).map(|it| version(&it)))?;
        if their_version >= version(ours) {
            return Ok(false);
        }
        let revision = theirs.map_or(0, |entry| entry.revision);
        if registry.compare_and_set(&key, revision, encode_record(ours)).await? != Outcome::Conflict {
            return Ok(true);
        }
    }
}
