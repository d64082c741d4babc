//! Bounds the descriptors, threads and buffers of a source, however many files it follows.

use std::collections::VecDeque;
use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::lock;
use crate::Wait;
use crate::file::rotation::{FileId, FileStamp};

/// How many files are read at once. Each takes a thread, and then holds a chunk until the engine has room for it.
const READS: usize = 8;
/// How many packed files are under way. Each holds its descriptor and its decompressor until it ends.
const UNPACKINGS: usize = 16;

/// How many plain files stay open in the process: a quarter of the usual limit. The ones that were read last do, since
/// only an open file can be read to its end after it is removed.
const OPEN_FILES: usize = 256;
/// A source may keep this many open, whatever the others do.
const OWN_OPEN_FILES: usize = 8;

static OPEN_IN_PROCESS: AtomicUsize = AtomicUsize::new(0);

pub(super) struct FileLimits {
    reads: Arc<Semaphore>,
    unpackings: Arc<Semaphore>,
    /// The one that was read longest ago comes first.
    open: Arc<Mutex<VecDeque<Open>>>,
}

impl Default for FileLimits {
    fn default() -> Self {
        let (reads, unpackings) = (Arc::new(Semaphore::new(READS)), Arc::new(Semaphore::new(UNPACKINGS)));
        Self { reads, unpackings, open: Arc::default() }
    }
}

impl FileLimits {
    pub fn turn_to_read(&self) -> ReadPermit {
        ReadPermit { semaphore: self.reads.clone(), permit: Arc::default() }
    }

    pub fn turn_to_unpack(&self) -> ReadPermit {
        ReadPermit { semaphore: self.unpackings.clone(), permit: Arc::default() }
    }

    /// Keeps `file`, which is the file `id` at `path`.
    pub fn keep(&self, file: File, id: FileId, path: PathBuf) -> KeptFile {
        let mut kept = KeptFile { id, path, file: Weak::new(), open: self.open.clone() };
        kept.put_last(&Arc::new(file));
        kept
    }
}

/// A reader's turn at something that only a few may do at once. Turns come in the order that they were asked for.
pub(super) struct ReadPermit {
    semaphore: Arc<Semaphore>,
    permit: Arc<Mutex<Option<OwnedSemaphorePermit>>>,
}

impl ReadPermit {
    /// Takes the turn, or says how to wait for it.
    pub fn take(&self) -> Result<(), Wait> {
        let mut permit = lock(&self.permit);
        *permit = permit.take().or_else(|| self.semaphore.clone().try_acquire_owned().ok());
        if permit.is_some() {
            return Ok(());
        }
        let (semaphore, permit) = (self.semaphore.clone(), self.permit.clone());
        let until = Box::pin(async move {
            let granted = semaphore.acquire_owned().await.ok();
            *lock(&permit) = granted;
        });
        Err(Wait { is_caught_up: false, until })
    }

    pub fn end(&self) {
        *lock(&self.permit) = None;
    }
}

/// A file that counts against [`OPEN_FILES`].
struct Open(Arc<File>);

impl Open {
    fn new(file: Arc<File>) -> Self {
        OPEN_IN_PROCESS.fetch_add(1, Ordering::Relaxed);
        Self(file)
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        OPEN_IN_PROCESS.fetch_sub(1, Ordering::Relaxed);
    }
}

/// A file that is closed when too many others have been read since, and is then opened again.
pub(super) struct KeptFile {
    pub id: FileId,
    path: PathBuf,
    file: Weak<File>,
    open: Arc<Mutex<VecDeque<Open>>>,
}

impl KeptFile {
    /// It is `None` if the file was closed, and can't be opened at its path.
    pub fn open(&mut self) -> Option<Arc<File>> {
        let reopen = || {
            // Opening whatever else has the name by now could wait for ever, if that is a pipe.
            FileStamp::at(&self.path).filter(|version| version.id == self.id)?;
            let file = File::open(&self.path).ok()?;
            (FileId::of(&file.metadata().ok()?) == self.id).then(|| Arc::new(file))
        };
        let file = self.file.upgrade().or_else(reopen)?;
        self.put_last(&file);
        Some(file)
    }

    fn put_last(&mut self, file: &Arc<File>) {
        self.close();
        self.file = Arc::downgrade(file);
        let mut open = lock(&self.open);
        open.push_back(Open::new(file.clone()));
        while open.len() > OWN_OPEN_FILES && OPEN_IN_PROCESS.load(Ordering::Relaxed) > OPEN_FILES {
            open.pop_front();
        }
    }

    fn close(&self) {
        let mut open = lock(&self.open);
        if let Some(index) = open.iter().rposition(|it| Arc::as_ptr(&it.0) == self.file.as_ptr()) {
            open.remove(index);
        }
    }
}

impl Drop for KeptFile {
    fn drop(&mut self) {
        self.close();
    }
}
