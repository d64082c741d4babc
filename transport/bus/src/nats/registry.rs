//! The registry: a stream that keeps the last message of each subject, whose sequence numbers are the revisions.
//!
//! A key is the subject `keyweir.CLUSTER.registry.IDENTITY.key.KEY`. The identity is drawn when the stream is made.
//! Since it is in each subject, a write meant for a stream that was lost can't land in its successor.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use async_nats::Client;
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use serde_json::json;
use tokio::sync::Notify;

use super::jetstream::{RequestError, StoredMessage, StreamApi, StreamInfo, code};
use super::link::ConnectionThreads;
use super::{NatsError, NatsOptions};
use crate::{Outcome, Registry, RegistryChange, RegistryError, Versioned};

/// The most reads that `changes` has under way. A failover changes hundreds of keys at once.
const READS_AT_ONCE: u64 = 32;

/// `changes` returns what it has after this long, so that it ends however fast others write.
const READING_TIME: Duration = Duration::from_millis(250);

/// How a NATS cluster refuses while some of its servers are still starting, or it is electing a leader.
const STARTING: [u32; 4] = [code::UNAVAILABLE, code::NO_STREAM, code::NO_PEERS, code::STREAM_OFFLINE];

pub(super) struct NatsRegistry {
    stream: StreamApi,
    cluster: String,
    replicas: usize,
    /// The identity that the caller was last told. Every other call fails on a stream that has another.
    identity: Mutex<String>,
    changed: Arc<Notify>,
    _threads: Arc<ConnectionThreads>,
}

impl From<RequestError> for RegistryError {
    fn from(fault: RequestError) -> Self {
        Self(fault.to_string())
    }
}

impl NatsRegistry {
    pub async fn open(
        client: Client,
        options: &NatsOptions,
        address: &str,
        threads: Arc<ConnectionThreads>,
    ) -> Result<Self, NatsError> {
        let cluster = options.cluster.clone();
        let replicas = options.registry_replicas.unwrap_or(if client.server_info().cluster.is_some() { 3 } else { 1 });
        // These notices only end a wait early, so losing one costs a second and never a change.
        let notices = client.subscribe(format!("keyweir.{cluster}.changed.>")).await;
        let mut notices = notices.map_err(|error| NatsError::unfit(address, error.to_string()))?;
        let changed = Arc::new(Notify::new());
        let waker = changed.clone();
        tokio::spawn(async move {
            while notices.next().await.is_some() {
                waker.notify_waiters();
            }
        });
        let stream = StreamApi { client, name: format!("KEYWEIR_{cluster}") };
        let registry = Self { stream, cluster, replicas, identity: Mutex::default(), changed, _threads: threads };
        registry.adopt_stream(address).await?;
        Ok(registry)
    }

    async fn adopt_stream(&self, address: &str) -> Result<(), NatsError> {
        let name = &self.stream.name;
        let info = self.find_or_create().await.map_err(|fault| {
            let advice = format!(
                "can't open the stream {name}: {fault}; the account needs JetStream with file storage on {} server(s), and \
                 its user needs `$JS.API.STREAM.>` and `_INBOX.>`",
                self.replicas
            );
            match fault {
                RequestError::Refused { code, .. } if !STARTING.contains(&code) => NatsError::unfit(address, advice),
                _ => NatsError::NotReady { address: address.to_owned(), cause: advice },
            }
        })?;
        if info.config.max_age != 0 || info.config.storage != "file" {
            let advice = format!("the stream {name} forgets what it holds; give it file storage and no `max_age`");
            return Err(NatsError::unfit(address, advice));
        }
        self.adopt(&info).map(drop).map_err(|error| NatsError::unfit(address, error.0))
    }

    async fn find_or_create(&self) -> Result<StreamInfo, RequestError> {
        match self.stream.info().await {
            Err(RequestError::Refused { code: code::NO_STREAM, .. }) => {}
            found => return found,
        }
        let subjects = format!("{}{:016x}.>", self.root(), fastrand::u64(..));
        let config = json!({
            "name": self.stream.name,
            "description": "The registry of a Keyweir cluster",
            "subjects": [subjects],
            "storage": "file",
            "num_replicas": self.replicas,
            "max_msgs_per_subject": 1,
            // When the account is full, refuse a write rather than forget another key.
            "discard": "new",
            "allow_direct": false,
            "deny_delete": true,
            "deny_purge": true,
            "republish": { "src": subjects, "dest": format!("keyweir.{}.changed.>", self.cluster), "headers_only": true },
        });
        match self.stream.create(&config).await {
            Ok(info) => {
                tracing::info!(stream = self.stream.name, "the cluster had no registry; made an empty one");
                Ok(info)
            }
            Err(RequestError::Refused { code: code::NAME_IN_USE, .. }) => self.stream.info().await,
            Err(fault) => Err(fault),
        }
    }

    fn root(&self) -> String {
        format!("keyweir.{}.registry.", self.cluster)
    }

    fn identity_of<'a>(&self, info: &'a StreamInfo) -> Result<&'a str, RegistryError> {
        let identity = info.config.subjects.iter().find_map(|all| all.strip_prefix(&self.root())?.strip_suffix(".>"));
        let name = &self.stream.name;
        identity.ok_or_else(|| RegistryError(format!("the stream {name} isn't a registry; use another cluster name")))
    }

    fn adopt(&self, info: &StreamInfo) -> Result<String, RegistryError> {
        let identity = self.identity_of(info)?.to_owned();
        self.identity.lock().unwrap_or_else(PoisonError::into_inner).clone_from(&identity);
        Ok(identity)
    }

    fn adopted(&self) -> String {
        self.identity.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn key_prefix(&self, identity: &str) -> String {
        format!("{}{identity}.key.", self.root())
    }

    fn subject_of(&self, identity: &str, key: &str) -> Result<String, RegistryError> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if !key.split('.').all(|part| !part.is_empty() && part.bytes().all(is_plain)) {
            return Err(RegistryError(format!("`{key}` can't be a key")));
        }
        Ok(self.key_prefix(identity) + key)
    }

    /// Finding nothing means something only if the stream is still the same one.
    async fn confirm(&self, identity: &str) -> Result<StreamInfo, RegistryError> {
        let info = self.stream.info().await?;
        if self.identity_of(&info)? != identity {
            return Err(RegistryError(format!("the stream {} was lost and made again", self.stream.name)));
        }
        Ok(info)
    }

    /// Each read finds the first value above the last one taken, so only a value that was replaced is passed over.
    async fn read_after(&self, identity: &str, mut after: u64) -> Result<Vec<RegistryChange>, RegistryError> {
        let (prefix, started) = (self.key_prefix(identity), Instant::now());
        let (all_keys, mut changes, mut width) = (format!("{prefix}>"), Vec::new(), 2);
        while started.elapsed() < READING_TIME || changes.is_empty() {
            let sequences = after + 1..=after + width;
            let found = try_join_all(sequences.clone().map(|sequence| self.stream.next(&all_keys, sequence))).await?;
            for (asked, stored) in sequences.zip(found) {
                if asked <= after {
                    continue;
                }
                let Some(StoredMessage { subject, sequence, value }) = stored else { return Ok(changes) };
                let key = subject.strip_prefix(&prefix).unwrap_or(&subject).to_owned();
                changes.push(RegistryChange { key, entry: Versioned { revision: sequence, value } });
                after = sequence.max(asked);
            }
            // Reads side by side are wasted where the stream is mostly gaps, so the width follows the harvest.
            let taken = changes.iter().rev().take_while(|change| change.entry.revision + width > after).count();
            width = (taken as u64 * 2).clamp(1, READS_AT_ONCE);
        }
        Ok(changes)
    }
}

#[async_trait]
impl Registry for NatsRegistry {
    async fn identity(&self) -> Result<String, RegistryError> {
        self.adopt(&self.find_or_create().await?)
    }

    fn session(&self) -> String {
        self.stream.client.server_info().server_id
    }

    async fn revision(&self) -> Result<u64, RegistryError> {
        let identity = self.adopted();
        if self.confirm(&identity).await?.config.num_replicas > 1 {
            // A deposed leader answers reads for a while, and a new one before it has caught up. Neither can write.
            self.stream.publish(format!("{}{identity}.barrier", self.root()), None, Bytes::new()).await?;
        }
        match self.stream.last(&format!("{}>", self.key_prefix(&identity))).await? {
            Some(last) => Ok(last.sequence),
            None => self.confirm(&identity).await.map(|_| 0),
        }
    }

    async fn compare_and_set(&self, key: &str, expected: u64, value: Bytes) -> Result<Outcome, RegistryError> {
        let (subject, started) = (self.subject_of(&self.adopted(), key)?, Instant::now());
        loop {
            match self.stream.publish(subject.clone(), Some(expected), value.clone()).await {
                Ok(revision) => return Ok(Outcome::Written(revision)),
                Err(RequestError::Refused { code: code::WRONG_SEQUENCE, .. }) => return Ok(Outcome::Conflict),
                Err(RequestError::Refused { code: code::WRITE_UNDER_WAY, .. }) if started.elapsed().as_secs() < 1 => {
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
                Err(fault) => return Err(fault.into()),
            }
        }
    }

    async fn get(&self, key: &str) -> Result<Option<Versioned>, RegistryError> {
        let identity = self.adopted();
        match self.stream.last(&self.subject_of(&identity, key)?).await? {
            Some(stored) => Ok(Some(Versioned { revision: stored.sequence, value: stored.value })),
            None => self.confirm(&identity).await.map(|_| None),
        }
    }

    async fn changes(&self, after: u64) -> Result<Vec<RegistryChange>, RegistryError> {
        let (identity, changed) = (self.adopted(), self.changed.notified());
        let changes = self.read_after(&identity, after).await?;
        if !changes.is_empty() {
            return Ok(changes);
        }
        // A notice doesn't show that the stream is the same one, since a successor's come to the same subject.
        let _ = tokio::time::timeout(Duration::from_secs(1), changed).await;
        let changes = self.read_after(&identity, after).await?;
        if changes.is_empty() {
            let last = self.confirm(&identity).await?.state.last_seq;
            if last < after {
                return Err(RegistryError(format!("it has gone back from revision {after} to {last}")));
            }
        }
        Ok(changes)
    }
}
