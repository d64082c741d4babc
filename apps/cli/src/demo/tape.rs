//! Reads the demo's trades outside the engine, a block at a time.

use std::sync::Arc;

use keyweir::{ConnectorError, Origin, Read, Records, Source, Split, SplitReader, Timestamp};
use keyweir_trading::Trade;

/// A source of one split, which can be read any number of times and never waits: the market, or a file.
#[derive(Clone)]
pub struct Tape {
    pub source: Arc<dyn Source<Event = Trade>>,
    pub split: Split,
}

/// A record, with its trade or the cause of its reject.
#[derive(Clone)]
pub struct Line {
    pub position: u64,
    pub text: Vec<u8>,
    pub time: Option<Timestamp>,
    pub trade: Result<Trade, String>,
}

/// One chunk of the tape, decoded.
#[derive(Clone, Default)]
pub struct Block {
    pub lines: Vec<Line>,
    pub notes: Vec<String>,
}

pub struct TapeReader(Box<dyn SplitReader<Trade>>);

impl Tape {
    pub async fn new(source: impl Source<Event = Trade>) -> Result<Self, ConnectorError> {
        let Ok([split]) = <[Split; 1]>::try_from(source.splits(&[]).await?) else {
            return Err(ConnectorError::invalid("--trades takes one file"));
        };
        Ok(Self { source: Arc::new(source), split })
    }

    pub async fn open(&self, cursor: Option<&[u8]>) -> Result<TapeReader, ConnectorError> {
        self.source.open(&self.split, cursor).await.map(TapeReader)
    }
}

impl TapeReader {
    /// The next block and the cursor after it, or `None` at the end. `repeat` is as in [`SplitReader::read`].
    pub async fn next(&mut self, repeat: Option<&[u8]>) -> Result<Option<(Block, Vec<u8>)>, ConnectorError> {
        let Read::Chunk(chunk) = self.0.read(repeat).await? else { return Ok(None) };
        let mut block = Block::default();
        chunk.records.decode(&mut block);
        Ok(Some((block, chunk.cursor)))
    }
}

impl Block {
    fn push(&mut self, origin: &Origin<'_>, trade: Result<Trade, String>) {
        self.lines.push(Line { position: origin.position, text: origin.text.to_vec(), time: origin.time, trade });
    }
}

impl Records<Trade> for Block {
    fn event(&mut self, origin: &Origin<'_>, trade: Trade) {
        self.push(origin, Ok(trade));
    }

    fn reject(&mut self, origin: &Origin<'_>, cause: &str) {
        self.push(origin, Err(cause.to_owned()));
    }

    fn note(&mut self, text: &str) {
        self.notes.push(text.to_owned());
    }
}

impl keyweir::Decode<Trade> for Block {
    fn decode(&self, out: &mut dyn Records<Trade>) {
        self.notes.iter().for_each(|note| out.note(note));
        for Line { position, text, time, trade } in &self.lines {
            let origin = Origin::new(*position, text);
            let origin = time.map_or(origin, |time| origin.at(time));
            match trade {
                Ok(trade) => out.event(&origin, trade.clone()),
                Err(cause) => out.reject(&origin, cause),
            }
        }
    }
}

impl Line {
    /// Its trade and time, unless the engine rejects it as unreadable or too far ahead of the clock.
    pub fn usable(&self, horizon: Timestamp) -> Option<(&Trade, Timestamp)> {
        self.trade.as_ref().ok().zip(self.time.filter(|time| *time <= horizon))
    }
}
