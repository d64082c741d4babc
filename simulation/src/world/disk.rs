//! A disk that loses and tears what wasn't synced.

use std::io;
use std::sync::{Arc, Mutex};

use keyweir_state::store::Disk;
use keyweir_state::version::Version;

use super::{World, lock};

/// A write is torn at these boundaries.
const SECTOR_BYTES: usize = 512;

enum FileChange {
    Write { offset: usize, bytes: Vec<u8> },
    SetLength(usize),
}

/// What goes wrong when a disk's countdown runs out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskFault {
    /// The process dies in the middle of a commit, and perhaps the machine with it.
    Death { loses_power: bool },
    /// Every write fails, until the operator makes room.
    Full,
    /// One read, write or sync fails.
    Error,
}

/// A fault that is waiting for its moment.
#[derive(Clone, Copy)]
pub struct Armed {
    pub fault: DiskFault,
    /// How many more calls succeed.
    pub calls_left: u32,
}

#[derive(Default)]
pub struct DiskState {
    durable: Vec<u8>,
    current: Vec<u8>,
    unsynced: Vec<FileChange>,
    /// The number of the process whose calls work. Those of a process that has died must change nothing.
    pub owner: u32,
    pub armed: Option<Armed>,
    pub happened: Option<DiskFault>,
}

fn apply(file: &mut Vec<u8>, change: &FileChange) {
    match change {
        FileChange::SetLength(length) => file.resize(*length, 0),
        FileChange::Write { offset, bytes } => {
            let target = file.get_mut(*offset..).unwrap_or_default();
            let fitting = bytes.len().min(target.len());
            target[..fitting].copy_from_slice(&bytes[..fitting]);
        }
    }
}

impl DiskState {
    /// Each unsynced change is kept, lost or torn, whatever became of those before it. Returns how many were not kept.
    pub fn lose_power(&mut self, random: &mut fastrand::Rng) -> usize {
        let mut damaged = 0;
        let keeps_per_four = random.u8(..=4);
        for change in std::mem::take(&mut self.unsynced) {
            if random.u8(..4) < keeps_per_four {
                apply(&mut self.durable, &change);
                continue;
            }
            damaged += 1;
            if let (FileChange::Write { offset, bytes }, true) = (change, random.bool()) {
                for (at, sector) in (offset..).step_by(SECTOR_BYTES).zip(bytes.chunks(SECTOR_BYTES)) {
                    if random.bool() {
                        apply(&mut self.durable, &FileChange::Write { offset: at, bytes: sector.to_vec() });
                    }
                }
            }
        }
        self.current.clone_from(&self.durable);
        damaged
    }
}

/// One process's handle to a machine's disk.
pub struct SimulatedDisk {
    pub world: World,
    pub disk_state: Arc<Mutex<DiskState>>,
    pub process_number: u32,
}

impl std::fmt::Debug for SimulatedDisk {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("SimulatedDisk")
    }
}

impl SimulatedDisk {
    fn call<T>(&self, is_read: bool, work: impl FnOnce(&mut DiskState) -> io::Result<T>) -> io::Result<T> {
        let mut disk_state = lock(&self.disk_state);
        if disk_state.owner != self.process_number || matches!(disk_state.happened, Some(DiskFault::Death { .. })) {
            return Err(io::Error::other("the process has died"));
        }
        match disk_state.armed {
            Some(Armed { fault, .. }) if is_read && fault != DiskFault::Error => {}
            Some(Armed { fault, calls_left: 0 }) => {
                disk_state.happened = Some(fault);
                disk_state.armed.take_if(|_| fault != DiskFault::Full);
                return Err(if fault == DiskFault::Full {
                    io::ErrorKind::StorageFull.into()
                } else {
                    io::Error::other("I/O error")
                });
            }
            Some(Armed { fault, calls_left }) => disk_state.armed = Some(Armed { fault, calls_left: calls_left - 1 }),
            None => {}
        }
        work(&mut disk_state)
    }

    fn change(&self, change: FileChange) -> io::Result<()> {
        self.call(false, |disk_state| {
            match &change {
                FileChange::Write { offset, bytes } => self.world.state().trace(*offset as u64, bytes),
                FileChange::SetLength(length) => self.world.state().trace(*length as u64, &[]),
            }
            apply(&mut disk_state.current, &change);
            disk_state.unsynced.push(change);
            Ok(())
        })
    }
}

impl Disk for SimulatedDisk {
    fn length(&self) -> io::Result<u64> {
        Ok(lock(&self.disk_state).current.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.call(true, |disk_state| {
            let bytes = disk_state.current.get(offset as usize..offset as usize + out.len());
            out.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
            Ok(())
        })
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.change(FileChange::Write { offset: offset as usize, bytes: bytes.to_vec() })
    }

    fn set_length(&self, length: u64) -> io::Result<()> {
        self.change(FileChange::SetLength(length as usize))
    }

    fn set_version(&self, version: Version) -> io::Result<()> {
        self.call(false, |_| {
            self.world.state().check_written("a row", Some(version));
            Ok(())
        })
    }

    fn sync(&self) -> io::Result<()> {
        self.call(false, |DiskState { durable, unsynced, .. }| {
            unsynced.drain(..).for_each(|change| apply(durable, &change));
            Ok(())
        })
    }
}
