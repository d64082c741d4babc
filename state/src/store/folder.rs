//! A state folder: `FORMAT`, which says what version wrote it, and `store.redb`.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Disk, Store, StoreError};
use crate::StoreId;

/// Covers everything in the folder: tables, log entries, snapshots and the registry's values.
pub const FORMAT: u32 = 1;
const FORMAT_FILE: &str = "FORMAT";
const FORMAT_PREFIX: &str = "keyweir state format ";
const STORE_FILE: &str = "store.redb";
const DAMAGE_FILE: &str = "DAMAGED";
const UNFINISHED_FILE: &str = "unfinished";
const SET_ASIDE_FILES: [&str; 3] = ["damaged-1.redb", "damaged-2.redb", "damaged-3.redb"];
/// A store holds the jobs' records, so only its owner may read it.
const FOLDER_MODE: u32 = 0o700;
const FILE_MODE: u32 = 0o600;

#[derive(Debug)]
struct FileDisk {
    file: File,
    syncs: bool,
    /// Keeps other processes out for as long as the store is open.
    _lock: Arc<File>,
}

impl Disk for FileDisk {
    fn length(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(out, offset)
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
}

/// Whether `folder` has a store, so that [`open_folder`] would make nothing.
pub fn is_state_folder(folder: &Path) -> bool {
    folder.join(STORE_FILE).is_file()
}

/// Locks `folder` and returns its disk, having first made an empty store with the id `new_id` if there was none.
/// A folder that won't outlive the process needs no `syncs`.
pub fn open_folder(folder: &Path, new_id: StoreId, syncs: bool) -> Result<Arc<dyn Disk>, StoreError> {
    fs::create_dir_all(folder)?;
    let lock = Arc::new(lock(folder)?);
    let path = folder.join(STORE_FILE);
    let is_new = !path.try_exists()?;
    match fs::read(folder.join(FORMAT_FILE)) {
        Ok(text) => check_format(&text)?,
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
        Err(_) if is_new => {}
        Err(_) => return Err(StoreError::Damaged(format!("{FORMAT_FILE} is missing"))),
    }
    make_private(folder);
    let disk = |file| Arc::new(FileDisk { file, syncs, _lock: lock.clone() });
    if is_new {
        // A crash while a file is first made can leave one that won't open, so each is made under another name.
        let unfinished = folder.join(UNFINISHED_FILE);
        let create =
            || File::options().read(true).write(true).create(true).truncate(true).mode(FILE_MODE).open(&unfinished);
        let mut format = create()?;
        writeln!(format, "{FORMAT_PREFIX}{FORMAT}")?;
        disk(format).sync()?;
        fs::rename(&unfinished, folder.join(FORMAT_FILE))?;
        disk(lock.try_clone()?).sync()?;
        Store::format(disk(create()?), new_id)?;
        fs::rename(&unfinished, &path)?;
        disk(lock.try_clone()?).sync()?;
        if let Ok(parent) = File::open(folder.join("..")) {
            disk(parent).sync()?;
        }
    }
    Ok(disk(File::options().read(true).write(true).open(path)?))
}

/// Shuts other users out of the store's files, and out of the folder unless it also serves for something else, as `.`
/// or `/tmp` would. Only an owner may change a mode, so a volume that belongs to someone else stays as it was given.
fn make_private(folder: &Path) {
    const STICKY: u32 = 0o1000;
    let mut is_shared = fs::metadata(folder).is_ok_and(|folder| folder.permissions().mode() & STICKY != 0);
    for file in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = file.file_name();
        if [FORMAT_FILE, STORE_FILE, DAMAGE_FILE, UNFINISHED_FILE]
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

fn check_format(text: &[u8]) -> Result<(), StoreError> {
    let found = str::from_utf8(text).ok().and_then(|text| text.trim().strip_prefix(FORMAT_PREFIX)?.parse().ok());
    match found {
        Some(FORMAT) => Ok(()),
        Some(found) if found > FORMAT => Err(StoreError::Newer { found, known: FORMAT }),
        _ => Err(StoreError::Damaged(format!("{FORMAT_FILE} doesn't name a format"))),
    }
}
