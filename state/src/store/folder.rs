//! A state folder: `FORMAT`, which says what version wrote it, and `store.redb`.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use super::migration::{Migration, migrate};
use super::{Disk, Store, StoreError};
use crate::StoreId;
use crate::version::{Version, Versions};

const FORMAT_FILE: &str = "FORMAT";
const FORMAT_PREFIX: &str = "keyweir state format ";
const STORE_FILE: &str = "store.redb";
const DAMAGE_FILE: &str = "DAMAGED";
const MIGRATED_FILE: &str = "migrated.redb";
const UNFINISHED_FILE: &str = "unfinished";
const SET_ASIDE_FILES: [&str; 3] = ["damaged-1.redb", "damaged-2.redb", "damaged-3.redb"];
/// A store holds the jobs' records, so only its owner may read it.
const FOLDER_MODE: u32 = 0o700;
const FILE_MODE: u32 = 0o600;

/// A folder that is locked, which keeps other processes out for as long as any of its files is open.
#[derive(Debug)]
struct Folder {
    path: PathBuf,
    lock: File,
    syncs: bool,
}

impl Folder {
    fn open(self: &Arc<Self>, name: &str) -> io::Result<FileDisk> {
        let file = File::options().read(true).write(true).open(self.path.join(name))?;
        Ok(FileDisk { file, syncs: self.syncs, folder: self.clone() })
    }

    fn create(self: &Arc<Self>, name: &str) -> io::Result<FileDisk> {
        File::options().write(true).create(true).truncate(true).mode(FILE_MODE).open(self.path.join(name))?;
        self.open(name)
    }

    /// A crash while a file is first made can leave one that won't open, so each is made under another name.
    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))?;
        if self.syncs { self.lock.sync_data() } else { Ok(()) }
    }

    fn write_format(self: &Arc<Self>, version: Version) -> io::Result<()> {
        let mut disk = self.create(UNFINISHED_FILE)?;
        writeln!(disk.file, "{FORMAT_PREFIX}{version}")?;
        disk.sync()?;
        self.rename(UNFINISHED_FILE, FORMAT_FILE)
    }
}

#[derive(Debug)]
struct FileDisk {
    file: File,
    syncs: bool,
    folder: Arc<Folder>,
}

impl Disk for FileDisk {
    fn length(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(out, offset)
    }

    #[cfg(target_os = "linux")]
    fn read_cached(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        use rustix::io::{Errno, ReadWriteFlags, preadv2};
        match preadv2(&self.file, &mut [io::IoSliceMut::new(out)], offset, ReadWriteFlags::NOWAIT) {
            Ok(length) if length == out.len() => Ok(()),
            Ok(_) | Err(Errno::AGAIN) => Err(io::ErrorKind::WouldBlock.into()),
            // Not every file system can tell.
            Err(_) => self.read(offset, out),
        }
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, offset)
    }

    fn set_length(&self, length: u64) -> io::Result<()> {
        self.file.set_len(length)
    }

    fn sync(&self) -> io::Result<()> {
        if self.syncs { self.file.sync_data() } else { Ok(()) }
    }

    fn set_version(&self, version: Version) -> io::Result<()> {
        self.folder.write_format(version)
    }
}

/// The copy of a store of format 1.
#[derive(Debug)]
struct Migrated {
    disk: FileDisk,
    /// Whether the old store is still the folder's.
    is_pending: Mutex<bool>,
}

impl Migrated {
    /// Before `FORMAT` is replaced, a crash leaves the old store, and the next start copies it again. After that, the
    /// next start finishes the renaming.
    fn take_over(&self) -> io::Result<()> {
        let mut is_pending = self.is_pending.lock().unwrap_or_else(PoisonError::into_inner);
        if std::mem::take(&mut *is_pending) {
            self.disk.sync()?;
            self.disk.folder.lock.sync_data()?;
            self.disk.set_version(Version::FORMAT_2)?;
            self.disk.folder.rename(MIGRATED_FILE, STORE_FILE)?;
        }
        Ok(())
    }
}

impl Disk for Migrated {
    fn length(&self) -> io::Result<u64> {
        self.disk.length()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.disk.read(offset, out)
    }

    fn read_cached(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.disk.read_cached(offset, out)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.take_over().and_then(|()| self.disk.write(offset, bytes))
    }

    fn set_length(&self, length: u64) -> io::Result<()> {
        self.take_over().and_then(|()| self.disk.set_length(length))
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.sync()
    }

    fn set_version(&self, version: Version) -> io::Result<()> {
        self.take_over().and_then(|()| self.disk.set_version(version))
    }
}

impl Drop for Migrated {
    fn drop(&mut self) {
        if *self.is_pending.get_mut().unwrap_or_else(PoisonError::into_inner) {
            // One that stays is only made again.
            _ = fs::remove_file(self.disk.folder.path.join(MIGRATED_FILE));
        }
    }
}

/// Whether `folder` has a store, so that [`open_folder`] would make nothing.
pub fn is_state_folder(folder: &Path) -> bool {
    folder.join(STORE_FILE).is_file()
}

/// Locks `folder` and returns its disk, having first made an empty store with the id `new_id` if there was none.
/// A folder that won't outlive the process needs no `syncs`.
///
/// A store of format 1 is copied through `migration`, and refused without one. The copy takes its place at the first
/// write, so the first release can still open a folder that was only read, or whose job was refused.
pub fn open_folder(
    folder: &Path,
    new_id: StoreId,
    syncs: bool,
    speaks: Versions,
    migration: Option<&mut dyn Migration>,
) -> Result<Arc<dyn Disk>, StoreError> {
    fs::create_dir_all(folder)?;
    let folder = Arc::new(Folder { path: folder.to_owned(), lock: lock(folder)?, syncs });
    let is_new = !folder.path.join(STORE_FILE).try_exists()?;
    let format = match fs::read(folder.path.join(FORMAT_FILE)) {
        // What is left of a store that was set aside may be damaged too.
        Ok(text) if is_new && matches!(named_format(&text, speaks), Err(StoreError::Damaged(_))) => speaks.oldest,
        Ok(text) => named_format(&text, speaks)?,
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
        Err(_) if is_new => speaks.oldest,
        Err(_) => return Err(StoreError::Damaged(format!("{FORMAT_FILE} is missing"))),
    };
    make_private(&folder.path);
    if is_new {
        // What a migration left is of a store that has been set aside since.
        _ = fs::remove_file(folder.path.join(MIGRATED_FILE));
        folder.write_format(speaks.oldest)?;
        Store::format(Arc::new(folder.create(UNFINISHED_FILE)?), new_id, speaks)?;
        folder.rename(UNFINISHED_FILE, STORE_FILE)?;
        if let Some(parent) = File::open(folder.path.join("..")).ok().filter(|_| syncs) {
            parent.sync_data()?;
        }
    } else if format == Version::FORMAT_1 {
        let migration = migration.ok_or_else(|| StoreError::Internal("it has format 1, and no migration".into()))?;
        let migrated = Migrated { disk: folder.create(MIGRATED_FILE)?, is_pending: Mutex::new(true) };
        // Nothing relies on the copy until it is whole, so one sync at the end is enough.
        let unsynced = FileDisk { syncs: false, ..folder.open(MIGRATED_FILE)? };
        migrate(Arc::new(folder.open(STORE_FILE)?), Arc::new(unsynced), migration)?;
        return Ok(Arc::new(migrated));
    } else if folder.path.join(MIGRATED_FILE).try_exists()? {
        folder.rename(MIGRATED_FILE, STORE_FILE)?;
    }
    Ok(Arc::new(folder.open(STORE_FILE)?))
}

/// Shuts other users out of the store's files, and out of the folder unless it also serves for something else, as `.`
/// or `/tmp` would. Only an owner may change a mode, so a volume that belongs to someone else stays as it was given.
fn make_private(folder: &Path) {
    const STICKY: u32 = 0o1000;
    let mut is_shared = fs::metadata(folder).is_ok_and(|folder| folder.permissions().mode() & STICKY != 0);
    for file in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = file.file_name();
        if [FORMAT_FILE, STORE_FILE, DAMAGE_FILE, MIGRATED_FILE, UNFINISHED_FILE]
            .iter()
            .chain(&SET_ASIDE_FILES)
            .any(|own| name == *own)
        {
            _ = fs::set_permissions(file.path(), Permissions::from_mode(FILE_MODE));
        } else {
            is_shared |= name != "lost+found";
        }
    }
    if !is_shared {
        _ = fs::set_permissions(folder, Permissions::from_mode(FOLDER_MODE));
    }
}

fn lock(folder: &Path) -> Result<File, StoreError> {
    let lock = File::open(folder)?;
    lock.try_lock().map(|()| lock).map_err(|error| match error {
        TryLockError::WouldBlock => StoreError::InUse,
        TryLockError::Error(error) => error.into(),
    })
}

/// Notes that the folder's store is damaged. A large one would open again as if it weren't.
pub fn note_damage(folder: &Path, cause: &str) -> io::Result<()> {
    fs::write(folder.join(DAMAGE_FILE), cause)
}

/// What [`note_damage`] was given.
pub fn noted_damage(folder: &Path) -> Option<String> {
    fs::read_to_string(folder.join(DAMAGE_FILE)).ok()
}

/// Renames the folder's store, so that [`open_folder`] makes an empty one, and returns its new path. Nothing is deleted,
/// since it may be some group's last copy. It is `None` if this has happened so often that the disk must be failing.
pub fn set_aside(folder: &Path) -> Result<Option<PathBuf>, StoreError> {
    let lock = lock(folder)?;
    let mut places = SET_ASIDE_FILES.iter().map(|name| folder.join(name));
    let Some(place) = places.find(|place| !place.exists()) else { return Ok(None) };
    // In this order, a crash can't leave a note that would condemn the new store.
    if noted_damage(folder).is_some() {
        fs::remove_file(folder.join(DAMAGE_FILE))?;
    }
    fs::rename(folder.join(STORE_FILE), &place)?;
    lock.sync_all()?;
    Ok(Some(place))
}

fn named_format(text: &[u8], speaks: Versions) -> Result<Version, StoreError> {
    let found = str::from_utf8(text).ok().and_then(|text| text.trim().strip_prefix(FORMAT_PREFIX)?.parse::<u32>().ok());
    match found {
        Some(found) if found > speaks.newest.0.into() => Err(StoreError::Newer { found, newest: speaks.newest.0 }),
        Some(found @ 1..) => Ok(Version(found as u8)),
        _ => Err(StoreError::Damaged(format!("{FORMAT_FILE} doesn't name a format"))),
    }
}
