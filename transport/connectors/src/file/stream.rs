//! Reads a pipe on a thread of its own, so that what has arrived can be passed on while more is awaited.

use std::io::{self, Cursor, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::text::ByteReader;

/// How long text may wait for more to fill its chunk.
const PATIENCE: Duration = Duration::from_millis(100);

/// What a pipe holds on Linux.
const BLOCK_BYTES: usize = 64 << 10;

/// A reader that gives `WouldBlock` whenever it has waited for [`PATIENCE`] in all.
pub(super) struct Impatient {
    blocks: Receiver<io::Result<Vec<u8>>>,
    block: Cursor<Vec<u8>>,
    waited: Duration,
}

impl Impatient {
    pub fn new(mut pipe: ByteReader) -> io::Result<Self> {
        let (sender, blocks) = mpsc::sync_channel(16);
        std::thread::Builder::new().name("keyweir-pipe".to_owned()).spawn(move || {
            let mut buffer = vec![0; BLOCK_BYTES];
            loop {
                let block = match pipe.read(&mut buffer) {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    // Whoever shares the pipe may have made it non-blocking.
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                        std::thread::sleep(PATIENCE / 10);
                        continue;
                    }
                    Ok(0) => return,
                    read => read.map(|length| buffer[..length].to_vec()),
                };
                let failed = block.is_err();
                if sender.send(block).is_err() || failed {
                    return;
                }
            }
        })?;
        Ok(Self { blocks, block: Cursor::default(), waited: Duration::ZERO })
    }
}

impl Read for Impatient {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.block.position() == self.block.get_ref().len() as u64 {
            let start = Instant::now();
            match self.blocks.recv_timeout(PATIENCE.saturating_sub(self.waited)) {
                Ok(block) => self.block = Cursor::new(block?),
                Err(RecvTimeoutError::Disconnected) => return Ok(0),
                Err(RecvTimeoutError::Timeout) => {
                    self.waited = Duration::ZERO;
                    return Err(io::ErrorKind::WouldBlock.into());
                }
            }
            self.waited += start.elapsed();
        }
        self.block.read(buffer)
    }
}
