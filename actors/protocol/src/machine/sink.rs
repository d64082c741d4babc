use keyweir_state::keyed::{Rows, StateError};
use serde::{Deserialize, Serialize};

use super::load_header;
use crate::edge::SinkMarks;
use crate::entry::{Body, Entry};

/// What a sink's writer has made durable in its destination.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Written {
    /// How far the results reach.
    pub marks: SinkMarks,
    /// What the writer needs to go on from there, such as a file's length.
    pub state: Option<Vec<u8>>,
    /// Whether that is all.
    pub is_finished: bool,
}

/// The state of one writer of a sink.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SinkMachine {
    /// The last write that is committed.
    pub written: Written,
}

impl SinkMachine {
    /// Restores it from a snapshot.
    pub fn restore(rows: &dyn Rows) -> Result<Self, StateError> {
        load_header(rows)
    }

    pub(super) fn apply(&mut self, entry: Entry) {
        if let Body::Written(written) = entry.body {
            self.written = written;
        }
    }
}
