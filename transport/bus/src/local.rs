//! The bus and the registry for nodes in one process.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use keyweir_state::StoreId;
use tokio::sync::{Notify, oneshot};

use crate::{Bus, Outcome, Receiver, Registry, RegistryChange, RegistryError, Versioned};

/// Joins the buses of one process.
#[derive(Clone, Default)]
pub struct LocalHub(Arc<RwLock<BTreeMap<StoreId, Receiver>>>);

impl LocalHub {
    /// The bus of the node that has this store.
    pub fn bus(&self, me: StoreId) -> LocalBus {
        LocalBus { hub: self.clone(), me }
    }
}

/// One node's link to a [`LocalHub`].
pub struct LocalBus {
    hub: LocalHub,
    me: StoreId,
}

impl Bus for LocalBus {
    fn listen(&self, receiver: Receiver) {
        self.hub.0.write().unwrap_or_else(PoisonError::into_inner).insert(self.me, receiver);
    }

    fn send(&self, to: StoreId, message: Bytes) {
        if let Some(receiver) = self.hub.0.read().unwrap_or_else(PoisonError::into_inner).get(&to) {
            receiver(message);
        }
    }

    fn broadcast(&self, message: Bytes) {
        for receiver in self.hub.0.read().unwrap_or_else(PoisonError::into_inner).values() {
            receiver(message.clone());
        }
    }
}

/// Starts making a change durable, after all those before it, and says when it is.
pub type Persist = Box<dyn Fn(&RegistryChange) -> oneshot::Receiver<()> + Send + Sync>;

#[derive(Default)]
struct Entries {
    by_key: BTreeMap<String, Versioned>,
    by_revision: BTreeMap<u64, String>,
    /// Of the last write, whose key may have been discarded.
    revision: u64,
}

impl Entries {
    fn set(&mut self, change: RegistryChange) {
        self.revision = self.revision.max(change.entry.revision);
        self.by_revision.insert(change.entry.revision, change.key.clone());
        if let Some(replaced) = self.by_key.insert(change.key, change.entry) {
            self.by_revision.remove(&replaced.revision);
        }
    }
}

/// A registry in memory. A node that runs alone keeps it in its own store.
pub struct LocalRegistry {
    identity: String,
    entries: Mutex<Entries>,
    changed: Notify,
    persist: Option<Persist>,
}

impl LocalRegistry {
    /// A registry that starts with `stored`, and hands each change to `persist`.
    pub fn new(identity: &str, stored: Vec<RegistryChange>, persist: Option<Persist>) -> Self {
        let mut entries = Entries::default();
        stored.into_iter().for_each(|change| entries.set(change));
        Self { identity: identity.to_owned(), entries: Mutex::new(entries), changed: Notify::new(), persist }
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn after(&self, revision: u64) -> Vec<RegistryChange> {
        let entries = self.entries();
        let change = |(_, key): (_, &String)| RegistryChange { key: key.clone(), entry: entries.by_key[key].clone() };
        entries.by_revision.range(revision + 1..).map(change).collect()
    }
}

#[async_trait]
impl Registry for LocalRegistry {
    async fn identity(&self) -> Result<String, RegistryError> {
        Ok(self.identity.clone())
    }

    fn session(&self) -> String {
        self.identity.clone()
    }

    async fn revision(&self) -> Result<u64, RegistryError> {
        Ok(self.entries().revision)
    }

    async fn compare_and_set(&self, key: &str, expected: u64, value: Bytes) -> Result<Outcome, RegistryError> {
        // Others may read the value before it is durable. Whatever they then store is committed after it.
        let (revision, persisted) = {
            let mut entries = self.entries();
            if entries.by_key.get(key).map_or(0, |entry| entry.revision) != expected {
                return Ok(Outcome::Conflict);
            }
            let revision = entries.revision + 1;
            let change = RegistryChange { key: key.to_owned(), entry: Versioned { revision, value } };
            let persisted = self.persist.as_ref().map(|persist| persist(&change));
            entries.set(change);
            (revision, persisted)
        };
        self.changed.notify_waiters();
        if let Some(persisted) = persisted {
            persisted.await.map_err(|_| RegistryError("its store failed".into()))?;
        }
        Ok(Outcome::Written(revision))
    }

    async fn get(&self, key: &str) -> Result<Option<Versioned>, RegistryError> {
        Ok(self.entries().by_key.get(key).cloned())
    }

    async fn changes(&self, after: u64) -> Result<Vec<RegistryChange>, RegistryError> {
        let changed = self.changed.notified();
        if self.entries().by_revision.range(after + 1..).next().is_none() {
            match self.persist {
                // Its one node ends the wait by its own clock, which may be simulated.
                Some(_) => changed.await,
                None => _ = tokio::time::timeout(Duration::from_secs(1), changed).await,
            }
        }
        Ok(self.after(after))
    }

    fn discard(&self, key: &str) {
        let mut entries = self.entries();
        if let Some(entry) = entries.by_key.remove(key) {
            entries.by_revision.remove(&entry.revision);
        }
    }
}
