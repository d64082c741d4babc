//! What a file sink commits.

use keyweir_state::codec;
use serde::{Deserialize, Serialize};

use crate::ConnectorError;
use crate::file::cutter::TextPosition;
use crate::file::rotation::FileStamp;
use crate::lines::{WrittenText, unreadable_state};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct SinkState {
    /// What the file at the path holds.
    pub written: WrittenText,
    /// That file after the last write.
    pub version: Option<FileStamp>,
    /// The first rows of a new file, which are written once this is committed.
    pub held: Vec<u8>,
    /// Rows that were written but not committed, and were then rotated away. Each will come again, and is left out.
    pub surplus: Vec<Vec<u8>>,
}

#[derive(Serialize, Deserialize)]
enum Committed<S> {
    V1(WrittenText),
    V2(S),
}

impl SinkState {
    pub fn decode(committed: Option<&[u8]>) -> Result<Self, ConnectorError> {
        let Some(committed) = committed else { return Ok(Self::default()) };
        Ok(match codec::decode::<Committed<Self>>(committed).map_err(|_| unreadable_state())? {
            Committed::V1(written) => Self { written, ..Self::default() },
            Committed::V2(state) => state,
        })
    }

    pub fn encode(&self) -> Vec<u8> {
        codec::encode(&Committed::V2(self))
    }

    /// The end of what was written. Its lines are not counted.
    pub fn end(&self) -> TextPosition {
        TextPosition { offset: self.written.length, lines: 0, checksum: self.written.checksum }
    }

    pub fn set_end(&mut self, end: TextPosition) {
        (self.written.length, self.written.checksum) = (end.offset, end.checksum);
    }
}
