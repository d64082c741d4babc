use async_trait::async_trait;
use bytes::Bytes;

/// A small store that all nodes share, changed only by compare-and-set. A shared one never deletes a key.
///
/// Keys are made of ASCII letters, digits, `-` and `_`, with dots between parts. Every call ends within a few seconds.
#[async_trait]
pub trait Registry: Send + Sync + 'static {
    /// Names this registry's life. One that was lost and made again has another identity.
    async fn identity(&self) -> Result<String, RegistryError>;

    /// Names this life of the server that answers, as of its latest answer. A server that has started again may have
    /// lost writes that it had acknowledged, and gives their revisions out again.
    fn session(&self) -> String;

    /// The revision of the last write to any key, or 0. Never stale: it is at least that of every write that ended
    /// before the call.
    async fn revision(&self) -> Result<u64, RegistryError>;

    /// Sets `key` if its revision is `expected`, where 0 means that it has no value yet.
    async fn compare_and_set(&self, key: &str, expected: u64, value: Bytes) -> Result<Outcome, RegistryError>;

    /// A value that `key` has had. It is a hint, and may be stale.
    async fn get(&self, key: &str) -> Result<Option<Versioned>, RegistryError>;

    /// Keys that were written after revision `after`, in the order of their revisions; a value that has since been
    /// replaced may be left out. If there are none, it waits for one, or for about a second, and may then return none.
    /// A node has one such call under way at a time, and passes the last revision that it got.
    async fn changes(&self, after: u64) -> Result<Vec<RegistryChange>, RegistryError>;

    /// Drops from memory a key that will never be read again. Only a node that has its registry to itself may ask.
    fn discard(&self, _key: &str) {}
}

/// A value, and the revision of the write that set it. Revisions rise across all keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Versioned {
    /// The revision, from 1.
    pub revision: u64,
    /// The value.
    pub value: Bytes,
}

/// A key and what it was set to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RegistryChange {
    /// The key.
    pub key: String,
    /// Its value.
    pub entry: Versioned,
}

/// How a compare-and-set ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It was written, with this revision.
    Written(u64),
    /// The key had another revision, and nothing was written.
    Conflict,
}

/// The registry gave no answer. A write may have happened, or may still happen.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the registry didn't answer: {0}")]
pub struct RegistryError(pub String);
