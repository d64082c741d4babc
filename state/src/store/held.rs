use std::io;
use std::sync::{Arc, PoisonError, RwLock};

use redb::{BackendError, StorageBackend};

use super::{Disk, header};
use crate::version::Version;

#[derive(Debug)]
enum HeldWrite {
    Write(u64, Vec<u8>),
    SetLength(u64),
    Sync,
}

/// Holds back a disk's writes until [`HeldDisk::release`].
///
/// redb writes to a file as soon as it opens it. Holding those writes until the first commit is what leaves a folder
/// byte for byte as it was when its job, or its input, is then refused.
#[derive(Clone, Debug)]
pub(super) struct HeldDisk {
    disk: Arc<dyn Disk>,
    held: Arc<RwLock<Option<Vec<HeldWrite>>>>,
}

impl HeldDisk {
    pub(super) fn new(disk: Arc<dyn Disk>) -> Self {
        Self { disk, held: Arc::new(RwLock::new(Some(Vec::new()))) }
    }

    /// The same file, with none of what this holds back.
    pub(super) fn afresh(&self) -> Self {
        Self::new(self.disk.clone())
    }

    /// Does what was held, in order, and holds nothing from here on.
    pub(super) fn release(&self) -> io::Result<()> {
        if self.held.read().unwrap_or_else(PoisonError::into_inner).is_none() {
            return Ok(());
        }
        let mut held = self.held.write().unwrap_or_else(PoisonError::into_inner);
        for operation in held.iter().flatten() {
            match operation {
                HeldWrite::Write(offset, bytes) => self.disk.write(*offset, bytes)?,
                HeldWrite::SetLength(length) => self.disk.set_length(*length)?,
                HeldWrite::Sync => self.disk.sync()?,
            }
        }
        *held = None;
        Ok(())
    }

    pub(super) fn set_version(&self, version: Version) -> io::Result<()> {
        self.disk.set_version(version)
    }

    /// Says whether the operation was held.
    fn hold(&self, operation: impl FnOnce() -> HeldWrite) -> bool {
        let mut held = self.held.write().unwrap_or_else(PoisonError::into_inner);
        held.as_mut().map(|held| held.push(operation())).is_some()
    }
}

impl StorageBackend for HeldDisk {
    fn len(&self) -> Result<u64, BackendError> {
        let held = self.held.read().unwrap_or_else(PoisonError::into_inner);
        let last_set = held.iter().flatten().rev().find_map(|operation| match operation {
            HeldWrite::SetLength(length) => Some(*length),
            _ => None,
        });
        last_set.map_or_else(|| self.disk.length(), Ok).map_err(BackendError::Io)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        if offset.saturating_add(out.len() as u64) > self.held_length()? {
            return Err(BackendError::Io(io::ErrorKind::UnexpectedEof.into()));
        }
        let held = self.held.read().unwrap_or_else(PoisonError::into_inner);
        let Some(held) = held.as_ref() else { return self.disk.read(offset, out).map_err(BackendError::Io) };
        let end = offset + out.len() as u64;
        let within = |position: u64| (position.clamp(offset, end) - offset) as usize;
        let (on_disk, beyond) = out.split_at_mut(within(self.disk.length().map_err(BackendError::Io)?));
        if !on_disk.is_empty() {
            self.disk.read(offset, on_disk).map_err(BackendError::Io)?;
        }
        beyond.fill(0);
        for operation in held {
            match operation {
                HeldWrite::Write(start, bytes) => {
                    let covered = &mut out[within(*start)..within(start + bytes.len() as u64)];
                    if !covered.is_empty() {
                        covered.copy_from_slice(&bytes[offset.saturating_sub(*start) as usize..][..covered.len()]);
                    }
                }
                HeldWrite::SetLength(length) => out[within(*length)..].fill(0),
                HeldWrite::Sync => {}
            }
        }
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        if self.hold(|| HeldWrite::SetLength(length)) {
            return Ok(());
        }
        self.disk.set_length(length).map_err(BackendError::Io)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        if self.hold(|| HeldWrite::Sync) {
            return Ok(());
        }
        self.disk.sync().map_err(BackendError::Io)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        let bytes = header::with_checksum(offset, bytes);
        if self.hold(|| HeldWrite::Write(offset, bytes.to_vec())) {
            return Ok(());
        }
        self.disk.write(offset, &bytes).map_err(BackendError::Io)
    }
}

impl HeldDisk {
    /// The length that reads must stay within. Once nothing is held, the disk checks that for itself.
    fn held_length(&self) -> Result<u64, BackendError> {
        let is_holding = self.held.read().unwrap_or_else(PoisonError::into_inner).is_some();
        if is_holding { self.len() } else { Ok(u64::MAX) }
    }
}
