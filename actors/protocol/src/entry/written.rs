//! What a sink's writer logs.

use keyweir_state::parcel::Parcel;
use serde::{Deserialize, Serialize};

use crate::edge::SinkMarks;
use crate::tally::Tally;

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

/// The rejects of results that only the writer could judge, such as one with a field that a CSV file has no column for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WriterRejects {
    /// For the rejects sink, which is a sink's only consumer.
    pub parcels: Vec<Parcel>,
    /// What to add to the counts.
    pub tally: Tally,
}
