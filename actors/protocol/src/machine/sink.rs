use std::sync::Arc;

use keyweir_state::codec;
use keyweir_state::keyed::{Changes, Rows, StateError};
use serde::{Deserialize, Serialize};

use super::kept::{self, KeptRejects};
use super::{Beginning, Outbox, load_header};
use crate::activity::Activity;
use crate::edge::Batch;
use crate::edge::NumberedParcel;
use crate::entry::{Entry, EntryBody, Written};
use crate::tally::Tally;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Header {
    pub written: Written,
    pub kept: kept::Header,
    pub outbox: Outbox,
    pub refused: Tally,
}

/// The state of one writer of a sink.
pub struct SinkMachine {
    /// The last write that is committed.
    pub written: Written,
    /// The job's rejects, if it is the rejects sink.
    pub kept: KeptRejects,
    /// Its own rejects, until the rejects sink has them.
    pub outbox: Outbox,
    refused: Tally,
    pub(super) activity: Activity,
}

impl SinkMachine {
    /// Restores it from a snapshot.
    pub fn restore(rows: Arc<dyn Rows>) -> Result<Self, StateError> {
        let Header { written, kept, outbox, refused } = load_header(&*rows)?;
        Ok(Self { written, kept: KeptRejects::new(rows, kept), outbox, refused, activity: Activity::default() })
    }

    /// How many results it has written.
    pub fn results(&self) -> u64 {
        self.written.marks.written - self.refused.rejected
    }

    /// The count of those that it refused, and the first few.
    pub fn refused(&self) -> &Tally {
        &self.refused
    }

    pub(super) fn begin(&mut self, beginning: &Beginning) {
        self.written.marks.producers.clear();
        self.written.state.take_if(|_| beginning.has_moved);
        self.kept.forget_marks();
        self.outbox = Outbox::default();
        beginning.forgive(&mut self.refused);
    }

    pub(super) fn apply(&mut self, entry: Entry) -> Result<(), StateError> {
        match entry.body {
            EntryBody::Batch(Batch { from, parcel: Some(NumberedParcel { number, parcel }), .. }) => {
                return self.kept.add(from, number, &parcel, entry.clock);
            }
            EntryBody::Written(written) => self.written = written,
            EntryBody::Refused(written, refused) => {
                self.written = written;
                self.refused.add(&refused.tally);
                refused.parcels.into_iter().for_each(|parcel| self.outbox.push(0, parcel));
                refused.tally.examples.into_iter().for_each(|reject| self.activity.add_reject(entry.clock, reject));
            }
            EntryBody::Acknowledged(marks) => self.outbox.acknowledge(marks),
            EntryBody::Renumber(floor) => self.outbox.renumber(floor),
            _ => {}
        }
        self.kept.age_out(entry.clock, 0)
    }

    pub(super) fn save(&mut self, changes: &mut Changes) -> Result<Vec<u8>, StateError> {
        let (written, outbox, refused) = (self.written.clone(), self.outbox.clone(), self.refused.clone());
        Ok(codec::encode(&Header { written, kept: self.kept.save(changes)?, outbox, refused }))
    }
}
