/// The store could not be opened, read or written. Whoever reports it adds the folder's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// Another process has it open.
    #[error("is in use by another process; wait for that to end, or choose another folder")]
    InUse,
    /// What was read is not what was written.
    #[error("is damaged ({0}); restore it from a backup, or remove it to start again")]
    Damaged(String),
    /// It has a version after those that this node speaks.
    #[error("has version {found}, and needs a newer version of Keyweir: this one speaks up to {newest}")]
    Newer {
        /// The version that it has.
        found: u32,
        /// The last that this node speaks.
        newest: u8,
    },
    /// It has a version before those that this node speaks.
    #[error(
        "has version {found}, and this release of Keyweir speaks from {oldest} on; go through each release in between, \
         with `keyweir cluster upgrade` after each"
    )]
    Older {
        /// The version that it has.
        found: u8,
        /// The first that this node speaks.
        oldest: u8,
    },
    /// There is no room.
    #[error("is on a disk that is full ({0}); make room and run the same command again")]
    Full(String),
    /// The disk failed. A write's outcome is unknown, so the store must be opened again.
    #[error("can't be read or written ({0}); mend that and run the same command again")]
    Io(String),
    /// Something went wrong that no checksum explains, such as a panic.
    #[error("could not be used, though no checksum fails ({0}); keep it, run the same command again, and report this")]
    Internal(String),
    /// It was closed.
    #[error("was closed")]
    Closed,
}

impl StoreError {
    /// For a fault that was met without reading the file, and so is no proof of damage.
    pub(crate) fn unconfirmed(self) -> Self {
        if let Self::Damaged(cause) = self { Self::Internal(cause) } else { self }
    }
}

impl From<std::io::Error> for StoreError {
    fn from(error: std::io::Error) -> Self {
        use std::io::ErrorKind::{FileTooLarge, InvalidData, QuotaExceeded, StorageFull, UnexpectedEof};
        match error.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => Self::Full(error.to_string()),
            InvalidData | UnexpectedEof => Self::Damaged(error.to_string()),
            _ => Self::Io(error.to_string()),
        }
    }
}

macro_rules! from_redb {
    ($($kind:ident)*) => {$(
        impl From<redb::$kind> for StoreError {
            fn from(error: redb::$kind) -> Self {
                match redb::Error::from(error) {
                    redb::Error::Io(error) => error.into(),
                    error @ (redb::Error::PreviousIo | redb::Error::ValueTooLarge(_)) => Self::Io(error.to_string()),
                    redb::Error::DatabaseClosed => Self::Closed,
                    error @ redb::Error::Corrupted(_) => Self::Damaged(error.to_string()),
                    other => Self::Internal(other.to_string()),
                }
            }
        }
    )*};
}
from_redb!(CommitError DatabaseError StorageError TableError TransactionError);
