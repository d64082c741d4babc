//! The demo's trades, which can be read any number of times, and never wait.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use keyweir::{ConnectorError, Origin, Read, Records, Source, Split, SplitReader, Timestamp};
use keyweir_trading::Trade;

use super::market::Market;

/// A trade that is further ahead of the clock would make all the others late.
const MAX_AHEAD: Duration = Duration::from_hours(24);

#[derive(Clone)]
pub enum Tape {
    Market(Market),
    File { source: Arc<dyn Source<Event = Trade>>, split: Split, horizon: Timestamp },
}

pub enum TapeReader {
    Market { market: Market, blocks: u64 },
    File { reader: Box<dyn SplitReader<Trade>>, horizon: Timestamp },
}

/// Some consecutive records.
#[derive(Default)]
pub struct Block {
    pub trades: Vec<(Timestamp, Trade)>,
    /// Where each of the others is, and what is wrong with it.
    pub unreadable: Vec<String>,
    pub notes: Vec<String>,
}

impl Tape {
    pub async fn of_file(source: impl Source<Event = Trade>) -> Result<Self, ConnectorError> {
        let Ok([split]) = <[Split; 1]>::try_from(source.splits(&[]).await?) else {
            return Err(ConnectorError::invalid("--trades takes one file"));
        };
        let horizon = Timestamp::from(SystemTime::now()).saturating_add(MAX_AHEAD);
        Ok(Self::File { source: Arc::new(source), split, horizon })
    }

    pub async fn open(&self) -> Result<TapeReader, ConnectorError> {
        Ok(match self {
            Self::Market(market) => TapeReader::Market { market: *market, blocks: 0 },
            Self::File { source, split, horizon } => {
                TapeReader::File { reader: source.open(split, None).await?, horizon: *horizon }
            }
        })
    }
}

impl TapeReader {
    /// The next block, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Block>, ConnectorError> {
        // The market never waits, and this thread also serves the page.
        tokio::task::yield_now().await;
        match self {
            Self::Market { market, blocks } => {
                *blocks += 1;
                Ok(Some(Block { trades: market.block(*blocks - 1), ..Block::default() }))
            }
            Self::File { reader, horizon } => {
                let Read::Chunk(chunk) = reader.read(None).await? else { return Ok(None) };
                let mut filling = Filling { block: Block::default(), horizon: *horizon };
                chunk.records.decode(&mut filling);
                Ok(Some(filling.block))
            }
        }
    }
}

struct Filling {
    block: Block,
    horizon: Timestamp,
}

impl Records<Trade> for Filling {
    fn event(&mut self, origin: &Origin<'_>, trade: Trade) {
        match origin.time.filter(|time| *time <= self.horizon) {
            Some(time) => self.block.trades.push((time, trade)),
            None => self.reject(origin, "its time is more than a day ahead of the clock"),
        }
    }

    fn reject(&mut self, origin: &Origin<'_>, cause: &str) {
        self.block.unreadable.push(format!("line {}: {cause}", origin.position));
    }

    fn note(&mut self, text: &str) {
        self.block.notes.push(text.to_owned());
    }
}
