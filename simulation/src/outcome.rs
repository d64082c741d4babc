use std::collections::BTreeMap;
use std::time::Duration;

use crate::checkers::Violation;
use crate::notes::Note;

/// How a run went.
#[derive(Debug)]
pub struct RunOutcome {
    /// What its seed picked.
    pub description: String,
    /// Its job file, if it had one.
    pub job_file: Option<String>,
    /// A hash of every message, disk write and registry write, and of when each happened.
    pub trace: u64,
    /// What went wrong, if anything did.
    pub violation: Option<Violation>,
    /// How often each fault and each rare path was reached.
    pub reached: BTreeMap<&'static str, u64>,
    /// The virtual time that it took.
    pub duration: Duration,
    pub(crate) notes: Vec<Note>,
}
