//! A node's durable store: one redb file with every group's log and snapshot.
//!
//! A commit is atomic and durable. After a failed one the outcome is unknown, so the store refuses everything until it
//! is opened again.

mod blocks;
mod commit;
mod disk;
mod folder;
mod frozen;
mod header;
mod held;
mod log;
mod migration;
mod staging;
mod tables;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, RwLock};

use bytes::Bytes;
use redb::{Database, ReadableDatabase, ReadableTable, TableError};

pub use commit::Write;
pub use disk::{Disk, MemoryDisk};
pub use folder::{is_state_folder, note_damage, noted_damage, open_folder, set_aside};
pub use frozen::FrozenGroup;
pub use migration::Migration;
pub use staging::parts_to_merge;

use self::held::HeldDisk;
use self::log::{GroupIndex, LogIndex};
use self::tables::{ByteTable, GROUPS, LOG, ROOT, Root, VALUES, checked, snapshot_table_name, unsealed};
use crate::codec::decode_stored;
use crate::keyed::{Rows, StateError, StoredRow};
use crate::version::{self, Codec, Version, Versions};
use crate::{GroupId, LogPoint, StoreError, StoreId};

/// redb's default is 1 GiB. Hot state is held above the store, and the system caches the file too.
pub const CACHE_BYTES: usize = 16 << 20;
/// A store up to this size is checked whole when it opens. A larger one would make a restart's time grow with the
/// state, so its rows are checked as they are read.
const CHECKED_WHOLE_BYTES: u64 = 128 << 20;
/// After a kill, redb reads a whole file up to this size to find its free pages, which takes no longer than replaying the log. A larger
/// one has them listed in each commit, which makes a small commit cost half as much again.
const REPAIRED_WHOLE_BYTES: u64 = 1536 << 20;

/// What a store holds of one group, apart from its rows and entries.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoredGroup {
    /// What [`Write::Promise`] last set, or nothing.
    pub promise: Vec<u8>,
    /// The last entry that the snapshot holds.
    pub snapshot: LogPoint,
    /// The epoch and the size of each entry after that.
    pub entries: Vec<(u64, u32)>,
}

/// An open store. One thread commits at a time, and any may read.
pub struct Store {
    id: StoreId,
    codec: Arc<Codec>,
    database: RwLock<Option<(Database, HeldDisk)>>,
    index: Mutex<LogIndex>,
    /// Kept between commits for its capacity. Its lock is also what makes commits take turns.
    frames: Mutex<Vec<u8>>,
    failure: OnceLock<StoreError>,
    damage: OnceLock<String>,
    frozen: Mutex<frozen::Transactions>,
}

impl Store {
    /// Makes an empty store on an empty disk, in the oldest version that it `speaks`.
    pub fn format(disk: Arc<dyn Disk>, id: StoreId, speaks: Versions) -> Result<(), StoreError> {
        let disk = HeldDisk::new(disk);
        disk.release()?;
        let database = Database::builder().set_cache_size(CACHE_BYTES).create_with_backend(disk)?;
        let transaction = database.begin_write()?;
        transaction.open_table(LOG)?;
        transaction.open_table(GROUPS)?;
        tables::put(&mut transaction.open_table(VALUES)?, ROOT, speaks.oldest.encode(&Root { id, log_start: 0 }))?;
        transaction.commit()?;
        Ok(database.close()?)
    }

    /// Opens the store on `disk`, which stays as it is until the first commit. Its version must be one that the node `speaks`.
    pub fn open(disk: Arc<dyn Disk>, speaks: Versions) -> Result<Self, StoreError> {
        Self::open_checking(disk, speaks, CHECKED_WHOLE_BYTES)
    }

    fn open_checking(disk: Arc<dyn Disk>, speaks: Versions, checked_whole_bytes: u64) -> Result<Self, StoreError> {
        let length = disk.length()?;
        if length == 0 {
            return Err(StoreError::Damaged("the store is empty".into()));
        }
        let disk = HeldDisk::new(disk);
        let opened = guarded(|| {
            let database = open_database(&disk, length <= checked_whole_bytes)?;
            let reading = database.begin_read()?;
            let root = reading.open_table(VALUES)?.get(ROOT)?.map(|row| row.value().to_vec()).unwrap_or_default();
            let root = checked(ROOT, &root)?;
            let (version, root) = (Version::of(root).unwrap_or_default(), version::decode::<Root>(root)?);
            let codec = Arc::new(Codec::new(speaks));
            speaks.check(version).and_then(|()| codec.follow(version))?;
            let mut index = LogIndex { start: root.log_start, version, ..LogIndex::default() };
            for row in reading.open_table(GROUPS)?.iter()? {
                let (key, value) = row?;
                let record = version::decode(checked(key.value(), value.value())?)?;
                index.groups.insert(decode_stored(key.value())?, GroupIndex { record, ..GroupIndex::default() });
            }
            index.recover(&reading.open_table(LOG)?)?;
            let (database, index) = (RwLock::new(Some((database, disk.clone()))), Mutex::new(index));
            Ok(Self {
                id: root.id,
                codec,
                database,
                index,
                frames: Mutex::default(),
                failure: OnceLock::new(),
                damage: OnceLock::new(),
                frozen: Mutex::default(),
            })
        });
        opened.map_err(|error| diagnose(error, &disk))
    }

    /// The writes that merge whatever is [staged](Write::Stage) for `group`. Until then, its [rows](Store::rows) may lack those changes.
    pub fn unmerged(&self, group: GroupId) -> Result<Vec<Write>, StoreError> {
        let staged = self.using(|database, _| staging::staged(&database.begin_read()?, group))?;
        Ok(staged.map_or_else(Vec::new, |changes| vec![Write::Rows(group, changes), Write::Unstage(group)]))
    }

    /// The store's id.
    pub fn id(&self) -> StoreId {
        self.id
    }

    /// Says which version the node writes. The store takes that on with its next commit.
    pub fn codec(&self) -> &Arc<Codec> {
        &self.codec
    }

    /// Makes all of `writes` durable, or none. It blocks for as long as the disk takes.
    pub fn commit(&self, writes: &[Write]) -> Result<(), StoreError> {
        let mut frames = self.frames.lock().unwrap_or_else(PoisonError::into_inner);
        let committed = self.using(|database, disk| {
            if writes.is_empty() {
                return Ok(());
            }
            disk.release()?;
            // It is read after `writes` were made, so none of them has a later one.
            let version = self.codec.writes();
            if version != self.index().version {
                disk.set_version(version)?;
            }
            frames.clear();
            let changes =
                commit::plan(&mut self.index(), version, writes, &mut frames).map_err(StoreError::unconfirmed)?;
            // This leaves the pages that it frees to the next commit. redb would otherwise make a second, unsynced one for
            // them, after which every read that misses its cache takes twice as long.
            let _reading = database.begin_read()?;
            let mut transaction = database.begin_write()?;
            // With one sync, redb would take damage in the last commit for a torn write, and silently go back.
            transaction.set_two_phase_commit(true);
            transaction
                .set_quick_repair(redb::StorageBackend::len(disk).is_ok_and(|length| length > REPAIRED_WHOLE_BYTES));
            commit::write(&transaction, self.id, writes, &frames, changes)?;
            Ok(transaction.commit()?)
        });
        committed.map_err(|error| self.failure.get_or_init(|| error).clone())
    }

    /// Closes the file, and unlocks its folder.
    pub fn close(&self) {
        let database = self.database.write().unwrap_or_else(PoisonError::into_inner).take();
        self.frozen().open.clear();
        // Everything that matters was committed, so nothing is lost if closing fails.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(database)));
    }

    /// The groups that it has anything of.
    pub fn groups(&self) -> Vec<GroupId> {
        self.index().groups.keys().copied().collect()
    }

    /// What it holds of `group`, which must have no write under way.
    pub fn group(&self, group: GroupId) -> StoredGroup {
        self.index().groups.get(&group).map_or_else(StoredGroup::default, |index| StoredGroup {
            promise: index.record.promise.clone(),
            snapshot: index.record.snapshot,
            entries: index.entries.iter().map(|location| (location.epoch, location.length)).collect(),
        })
    }

    /// A durable entry of `group`, unless it has been trimmed.
    pub fn entry(&self, group: GroupId, index: u64) -> Result<Option<Bytes>, StoreError> {
        self.using(|database, _| {
            // The transaction comes first: whatever the index still has after that, the transaction has too.
            let log = database.begin_read()?.open_table(LOG)?;
            let location = self.index().groups.get(&group).and_then(|group| {
                group.entries.get(index.checked_sub(group.record.snapshot.index + 1)? as usize).copied()
            });
            location.map(|location| log::read_entry(&log, location)).transpose()
        })
    }

    /// The groups that keep the log from being trimmed to `bytes`, and should take a snapshot.
    pub fn laggards(&self, bytes: u64) -> Vec<GroupId> {
        let index = self.index();
        if index.end - index.start <= bytes {
            return Vec::new();
        }
        let lags = |group: &GroupIndex| group.entries.front().is_some_and(|first| index.end - first.offset > bytes);
        index.groups.iter().filter(|(_, group)| lags(group)).map(|(id, _)| *id).collect()
    }

    /// The node's own values whose names start with `prefix`.
    pub fn values(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        self.using(|database, _| {
            let mut values = Vec::new();
            let table = database.begin_read()?.open_table(VALUES)?;
            tables::check_before(&table, prefix.as_bytes())?;
            for row in table.range(prefix.as_bytes()..)? {
                let (name, sealed) = row?;
                let (name, value) = (name.value(), unsealed(name.value(), sealed.value())?);
                if !name.starts_with(prefix.as_bytes()) {
                    break;
                }
                values.push((String::from_utf8_lossy(name).into_owned(), value.to_vec()));
            }
            Ok(values)
        })
    }

    /// The rows of `group`'s snapshot, as they are at each read.
    pub fn rows(self: &Arc<Self>, group: GroupId) -> Arc<dyn Rows> {
        Arc::new(StoredRows { store: self.clone(), table: snapshot_table_name(group), frozen: None })
    }

    /// The bytes of `group`'s log and snapshot, without the file's own overhead.
    pub fn group_bytes(&self, group: GroupId) -> Result<u64, StoreError> {
        let entries = self.index().groups.get(&group).map(|it| it.entries.iter().map(|it| u64::from(it.length)).sum());
        Ok(entries.unwrap_or(0) + self.snapshot_bytes(group)?)
    }

    /// The same for its snapshot alone.
    pub fn snapshot_bytes(&self, group: GroupId) -> Result<u64, StoreError> {
        self.using(|database, _| {
            let size = tables::get(&database.begin_read()?.open_table(VALUES)?, &commit::size_name(group))?;
            size.map_or(Ok(0), |size| decode_stored(&size))
        })
    }

    /// The first sign that a read or a commit has met of the file not being as it was written.
    pub fn damage(&self) -> Option<&str> {
        self.damage.get().map(String::as_str)
    }

    /// The size of the file.
    pub fn disk_bytes(&self) -> u64 {
        self.using(|_, disk| Ok(redb::StorageBackend::len(disk).unwrap_or(0))).unwrap_or(0)
    }

    fn index(&self) -> MutexGuard<'_, LogIndex> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn using<T>(&self, work: impl FnOnce(&Database, &HeldDisk) -> Result<T, StoreError>) -> Result<T, StoreError> {
        if let Some(failure) = self.failure.get() {
            return Err(failure.clone());
        }
        let outcome = {
            let database = self.database.read().unwrap_or_else(PoisonError::into_inner);
            let (database, disk) = database.as_ref().ok_or(StoreError::Closed)?;
            guarded(|| work(database, disk))
        };
        outcome.map_err(|error| self.explain(error))
    }

    /// Finds out whether `error` comes from damage, and remembers it if so.
    fn explain(&self, mut error: StoreError) -> StoreError {
        if matches!(error, StoreError::Internal(_)) {
            // The file must stand still while it is checked, and once is enough.
            let database = self.database.write().unwrap_or_else(PoisonError::into_inner);
            let Some((_, disk)) = database.as_ref() else { return StoreError::Closed };
            error = self.failure.get_or_init(|| diagnose(error, disk)).clone();
        }
        if let StoreError::Damaged(cause) = &error {
            self.damage.get_or_init(|| cause.clone());
        }
        error
    }
}

/// redb reads pages as it closes, and may panic on a damaged one.
impl Drop for Store {
    fn drop(&mut self) {
        self.close();
    }
}

fn open_database(disk: &HeldDisk, checks_whole: bool) -> Result<Database, StoreError> {
    header::check(disk)?;
    let mut builder = Database::builder();
    Ok(builder
        .set_cache_size(CACHE_BYTES)
        .set_check_integrity_on_open(checks_whole)
        .create_with_backend(disk.clone())?)
}

/// Turns a panic into an error, for [`diagnose`].
fn guarded<T>(work: impl FnOnce() -> Result<T, StoreError>) -> Result<T, StoreError> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
        Err(StoreError::Internal(format!("a panic: {}", message.unwrap_or("no message"))))
    })
}

/// redb may panic on a damaged page, but so may a bug, which every copy would meet. So an error that names no damage
/// counts as damage only if a check of the whole file, which writes nothing, fails too.
fn diagnose(error: StoreError, disk: &HeldDisk) -> StoreError {
    if !matches!(error, StoreError::Internal(_)) {
        return error;
    }
    match catch_unwind(AssertUnwindSafe(|| open_database(&disk.afresh(), true).map(drop))) {
        Ok(Ok(())) | Err(_) => error,
        Ok(Err(StoreError::Internal(cause))) => StoreError::Damaged(cause),
        Ok(Err(found)) => found,
    }
}

struct StoredRows {
    store: Arc<Store>,
    table: String,
    /// The number of the transaction that it reads, if that is held.
    frozen: Option<Arc<frozen::Hold>>,
}

impl StoredRows {
    /// Each read has a transaction of its own, since one that is held stops all reuse of space.
    fn reading<T: Default>(
        &self,
        read: impl FnOnce(redb::ReadOnlyTable<&'static [u8], &'static [u8]>) -> Result<T, StoreError>,
    ) -> Result<T, StateError> {
        Ok(self.store.using(|database, _| {
            let table = ByteTable::new(&self.table);
            let table = match &self.frozen {
                Some(hold) => hold.transaction()?.open_table(table),
                None => database.begin_read()?.open_table(table),
            };
            match table {
                Err(TableError::TableDoesNotExist(_)) => Ok(T::default()),
                table => read(table?),
            }
        })?)
    }
}

impl Rows for StoredRows {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StateError> {
        self.reading(|table| blocks::get(&table, key))
    }

    fn scan(&self, from: &[u8], limit: usize) -> Result<Vec<StoredRow>, StateError> {
        self.reading(|table| blocks::scan(&table, from, limit))
    }

    fn scan_back(&self, from: &[u8], limit: usize) -> Result<Vec<StoredRow>, StateError> {
        self.reading(|table| blocks::scan_back(&table, from, limit))
    }
}

#[cfg(test)]
mod tests;
