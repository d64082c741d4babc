//! One thread that looks at all of a source's quiet files, and wakes the reader of each that changes.
//!
//! It polls, since that works on every file system, network ones too, and has no limit of watches to run into.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::lock;
use crate::file::rotation::FileStamp;
use crate::pace::Pace;
use crate::{ConnectorError, blocking};

/// The files that were written last are looked at this often, for this long.
const RECENT_INTERVAL: Duration = Duration::from_millis(25);
const RECENT_TIME: Duration = Duration::from_secs(5);
const MOST_RECENT: usize = 128;
/// The rest are looked at this often, or less if there are thousands.
const QUIET_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Watcher {
    /// The thread starts with the first watch, and ends when this is dropped.
    watches: Mutex<Option<Sender<Watch>>>,
}

struct Watch {
    path: PathBuf,
    version: FileStamp,
    since: Instant,
    /// Dropping it wakes the reader.
    reader: oneshot::Sender<()>,
}

impl Watch {
    fn goes_on(&self) -> bool {
        !self.reader.is_closed() && FileStamp::at(&self.path) == Some(self.version)
    }
}

impl Watcher {
    /// What it returns is ready once the file at `path` is no longer at `version`.
    pub fn watch(&self, path: PathBuf, version: FileStamp) -> Result<oneshot::Receiver<()>, ConnectorError> {
        let mut started = lock(&self.watches);
        let watches = match &mut *started {
            Some(watches) => watches,
            none => {
                let (watches, asked) = mpsc::channel();
                blocking::spawn(move || run(&asked))?;
                none.insert(watches)
            }
        };
        let (reader, changed) = oneshot::channel();
        let sent = watches.send(Watch { path, version, since: Instant::now(), reader });
        sent.map(|()| changed).map_err(|_| ConnectorError::failed("the thread that watches files panicked"))
    }
}

fn run(asked: &Receiver<Watch>) {
    let (mut recent, mut quiet) = (VecDeque::<Watch>::new(), Vec::<Watch>::new());
    let (mut pace, mut sweep_at) = (Pace::default(), Instant::now());
    loop {
        if recent.is_empty() {
            match asked.recv_timeout(sweep_at.saturating_duration_since(Instant::now())) {
                Ok(watch) => recent.push_back(watch),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
        if !recent.is_empty() {
            std::thread::sleep(RECENT_INTERVAL);
            recent.extend(asked.try_iter());
            let old = recent.iter().take_while(|watch| watch.since.elapsed() > RECENT_TIME).count();
            quiet.extend(recent.drain(..old.max(recent.len().saturating_sub(MOST_RECENT))));
            recent.retain(Watch::goes_on);
        }
        let start = Instant::now();
        if start >= sweep_at {
            quiet.retain(Watch::goes_on);
            sweep_at = Instant::now() + pace.rest_after(start.elapsed()).max(QUIET_INTERVAL);
        }
    }
}
