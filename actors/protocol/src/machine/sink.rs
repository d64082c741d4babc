use std::sync::Arc;

use keyweir_state::codec;
use keyweir_state::keyed::{Changes, Rows, StateError};
use serde::{Deserialize, Serialize};

use super::kept::{self, Kept};
use super::load_header;
use crate::edge::{Batch, SinkMarks};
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

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Header {
    pub written: Written,
    pub kept: kept::Header,
}

/// The state of one writer of a sink.
pub struct SinkMachine {
    /// The last write that is committed.
    pub written: Written,
    /// The job's rejects, if it is the rejects sink.
    pub kept: Kept,
}

impl SinkMachine {
    /// Restores it from a snapshot.
    pub fn restore(rows: Arc<dyn Rows>) -> Result<Self, StateError> {
        let Header { written, kept } = load_header(&*rows)?;
        Ok(Self { written, kept: Kept::new(rows, kept) })
    }

    pub(super) fn apply(&mut self, entry: Entry) -> Result<(), StateError> {
        match entry.body {
            Body::Batch(Batch { from, parcel: Some((number, parcel)), .. }) => {
                return self.kept.add(from, number, &parcel, entry.clock);
            }
            Body::Written(written) => self.written = written,
            _ => {}
        }
        self.kept.age_out(entry.clock, 0)
    }

    pub(super) fn save(&mut self, changes: &mut Changes) -> Result<Vec<u8>, StateError> {
        Ok(codec::encode(&Header { written: self.written.clone(), kept: self.kept.save(changes)? }))
    }
}
