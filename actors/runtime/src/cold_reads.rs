use std::io;
use std::sync::Arc;

use keyweir_state::store::Disk;
use keyweir_state::version::Version;

use crate::threads::off_workers;

/// A disk whose reads leave the async workers when they must wait for the device. A group that needs a cold key still
/// waits for it, and the other groups don't. Most reads find the system's cache, and cost what they would without this.
#[derive(Debug)]
pub struct ColdReads(pub Arc<dyn Disk>);

impl Disk for ColdReads {
    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        match self.0.read_cached(offset, out) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => off_workers(|| self.0.read(offset, out)),
            outcome => outcome,
        }
    }

    fn length(&self) -> io::Result<u64> {
        self.0.length()
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write(offset, bytes)
    }

    fn set_length(&self, length: u64) -> io::Result<()> {
        self.0.set_length(length)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }

    fn set_version(&self, version: Version) -> io::Result<()> {
        self.0.set_version(version)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Mutex, mpsc};
    use std::time::Duration;

    use super::*;
    use crate::{Threads, lock};

    /// A disk with nothing in its cache, whose device gives what it is sent.
    #[derive(Debug)]
    struct Uncached(Mutex<mpsc::Receiver<u8>>);

    impl Disk for Uncached {
        fn read_cached(&self, _: u64, _: &mut [u8]) -> io::Result<()> {
            Err(io::ErrorKind::WouldBlock.into())
        }

        fn read(&self, _: u64, out: &mut [u8]) -> io::Result<()> {
            lock(&self.0).recv_timeout(Duration::from_secs(60)).map(|byte| out.fill(byte)).map_err(io::Error::other)
        }

        fn length(&self) -> io::Result<u64> {
            unreachable!("the test only reads")
        }

        fn write(&self, _: u64, _: &[u8]) -> io::Result<()> {
            unreachable!("the test only reads")
        }

        fn set_length(&self, _: u64) -> io::Result<()> {
            unreachable!("the test only reads")
        }

        fn sync(&self) -> io::Result<()> {
            unreachable!("the test only reads")
        }
    }

    #[test]
    fn other_tasks_go_on_while_a_node_of_one_thread_waits_for_its_disk() {
        let (threads, (device, answers)) = (Threads::own(1).unwrap(), mpsc::channel());
        let disk = ColdReads(Arc::new(Uncached(Mutex::new(answers))));
        let read = threads.run(async move {
            tokio::spawn(async move { device.send(7) });
            let mut out = [0];
            Ok(disk.read(0, &mut out).map(|()| out).ok())
        });
        assert_eq!(threads.handle().block_on(read), Ok(Some([7])));
    }
}
