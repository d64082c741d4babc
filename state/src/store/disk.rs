use std::fmt::Debug;
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::version::Version;

/// The file under a store. What isn't synced may be lost, or half written, when the power fails.
pub trait Disk: Debug + Send + Sync + 'static {
    /// The file's length.
    fn length(&self) -> io::Result<u64>;
    /// Fills `out` from `offset`.
    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()>;
    /// As [`Disk::read`], but it fails with `WouldBlock` where it can tell that it would wait for the device.
    fn read_cached(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.read(offset, out)
    }
    /// Writes all of `bytes` at `offset`, within the file's length.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Cuts the file, or adds zeros.
    fn set_length(&self, length: u64) -> io::Result<()>;
    /// Returns once everything written so far is durable.
    fn sync(&self) -> io::Result<()>;
    /// Comes before the first write of a later version, for whatever lies beside the file and names that.
    fn set_version(&self, _version: Version) -> io::Result<()> {
        Ok(())
    }
}

/// A file in memory, for a node that relies on its replicas alone.
#[derive(Default)]
pub struct MemoryDisk(Mutex<Vec<u8>>);

impl MemoryDisk {
    fn bytes(&self) -> MutexGuard<'_, Vec<u8>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Debug for MemoryDisk {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("MemoryDisk")
    }
}

fn span(file: &mut [u8], offset: u64, length: usize) -> io::Result<&mut [u8]> {
    file.get_mut(offset as usize..).and_then(|rest| rest.get_mut(..length)).ok_or(io::ErrorKind::UnexpectedEof.into())
}

impl Disk for MemoryDisk {
    fn length(&self) -> io::Result<u64> {
        Ok(self.bytes().len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        out.copy_from_slice(span(&mut self.bytes(), offset, out.len())?);
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        span(&mut self.bytes(), offset, bytes.len())?.copy_from_slice(bytes);
        Ok(())
    }

    fn set_length(&self, length: u64) -> io::Result<()> {
        self.bytes().resize(length as usize, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
