//! A disk that loses and tears what wasn't synced.

use std::io;
use std::sync::{Arc, Mutex};

use keyweir_state::store::Disk;

use super::{World, lock};

/// A write is torn at these boundaries.
const SECTOR_BYTES: usize = 512;

enum Change {
    Write(usize, Vec<u8>),
    SetLength(usize),
}

/// What goes wrong when a disk's countdown runs out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// The process dies in the middle of a commit, and with `true` the machine loses power too.
    Death(bool),
    /// Every write fails, until the operator makes room.
    Full,
    /// One read, write or sync fails.
    Error,
}

#[derive(Default)]
pub struct Platter {
    durable: Vec<u8>,
    current: Vec<u8>,
    unsynced: Vec<Change>,
    /// The life whose calls work. Those of a process that has died must change nothing.
    pub owner: u32,
    /// A mishap, and how many more calls succeed before it.
    pub armed: Option<(Mishap, u32)>,
    pub happened: Option<Mishap>,
}

fn apply(file: &mut Vec<u8>, change: &Change) {
    match change {
        Change::SetLength(length) => file.resize(*length, 0),
        Change::Write(offset, bytes) => {
            let target = file.get_mut(*offset..).unwrap_or_default();
            let fitting = bytes.len().min(target.len());
            target[..fitting].copy_from_slice(&bytes[..fitting]);
        }
    }
}

impl Platter {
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
            if let (Change::Write(offset, bytes), true) = (change, random.bool()) {
                for (at, sector) in (offset..).step_by(SECTOR_BYTES).zip(bytes.chunks(SECTOR_BYTES)) {
                    if random.bool() {
                        apply(&mut self.durable, &Change::Write(at, sector.to_vec()));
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
    pub platter: Arc<Mutex<Platter>>,
    pub life: u32,
}

impl std::fmt::Debug for SimulatedDisk {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("SimulatedDisk")
    }
}

impl SimulatedDisk {
    fn call<T>(&self, is_read: bool, work: impl FnOnce(&mut Platter) -> io::Result<T>) -> io::Result<T> {
        let mut platter = lock(&self.platter);
        if platter.owner != self.life || matches!(platter.happened, Some(Mishap::Death(_))) {
            return Err(io::Error::other("the process has died"));
        }
        match platter.armed {
            Some((mishap, _)) if is_read && mishap != Mishap::Error => {}
            Some((mishap, 0)) => {
                platter.happened = Some(mishap);
                platter.armed.take_if(|_| mishap != Mishap::Full);
                return Err(if mishap == Mishap::Full {
                    io::ErrorKind::StorageFull.into()
                } else {
                    io::Error::other("I/O error")
                });
            }
            Some((mishap, left)) => platter.armed = Some((mishap, left - 1)),
            None => {}
        }
        work(&mut platter)
    }

    fn change(&self, change: Change) -> io::Result<()> {
        self.call(false, |platter| {
            match &change {
                Change::Write(offset, bytes) => self.world.state().trace(*offset as u64, bytes),
                Change::SetLength(length) => self.world.state().trace(*length as u64, &[]),
            }
            apply(&mut platter.current, &change);
            platter.unsynced.push(change);
            Ok(())
        })
    }
}

impl Disk for SimulatedDisk {
    fn length(&self) -> io::Result<u64> {
        Ok(lock(&self.platter).current.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.call(true, |platter| {
            let bytes = platter.current.get(offset as usize..offset as usize + out.len());
            out.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
            Ok(())
        })
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.change(Change::Write(offset as usize, bytes.to_vec()))
    }

    fn set_length(&self, length: u64) -> io::Result<()> {
        self.change(Change::SetLength(length as usize))
    }

    fn sync(&self) -> io::Result<()> {
        self.call(false, |Platter { durable, unsynced, .. }| {
            unsynced.drain(..).for_each(|change| apply(durable, &change));
            Ok(())
        })
    }
}
