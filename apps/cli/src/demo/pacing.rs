//! Plays a tape as its trades' times pass.

use std::time::{Duration, Instant};

use keyweir::{Chunk, ConnectorError, Read, Source, Split, SplitReader, SplitStatus, Timestamp};
use keyweir_trading::Trade;
use serde::{Deserialize, Serialize};

use super::feed::horizon;
use super::tape::{Block, Tape, TapeReader};

/// Each chunk costs several commits on each node, and the eye needs no more.
const BEAT: Duration = Duration::from_millis(200);

/// How much of a tape is due. All nodes share it, so a new primary catches up with where the old one would be.
#[derive(Clone, Copy)]
pub struct Pace {
    pub started: Instant,
    /// What is due at once.
    pub head_start: Duration,
    pub speed: f64,
    /// A longer pause in the trades, such as a night, takes only this long.
    pub longest_gap: Duration,
}

impl Pace {
    fn due(&self) -> Duration {
        self.head_start + self.started.elapsed().mul_f64(self.speed)
    }
}

#[derive(Clone)]
pub struct Paced {
    pub tape: Tape,
    pub pace: Pace,
}

/// It has no version, since it never outlives the process.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Cursor {
    /// The tape's own cursors before and after the block in hand.
    before: Option<Vec<u8>>,
    after: Option<Vec<u8>>,
    /// How many of the block's lines have been given out.
    released: usize,
    latest: Option<Timestamp>,
    /// How much of the tape's time has been played.
    played: Duration,
}

impl Cursor {
    fn decode(bytes: &[u8]) -> Result<Self, ConnectorError> {
        serde_json::from_slice(bytes).map_err(ConnectorError::failed)
    }
}

#[keyweir::async_trait]
impl Source for Paced {
    type Event = Trade;

    fn describe(&self) -> String {
        self.tape.source.describe()
    }

    fn is_finite(&self) -> bool {
        self.tape.source.is_finite()
    }

    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError> {
        Ok(known.is_empty().then(|| self.tape.split.clone()).into_iter().collect())
    }

    async fn open(&self, _: &Split, cursor: Option<&[u8]>) -> Result<Box<dyn SplitReader<Trade>>, ConnectorError> {
        let cursor = cursor.map(Cursor::decode).transpose()?.unwrap_or_default();
        let mut tape = self.tape.open(cursor.before.as_deref()).await?;
        let block = match &cursor.after {
            Some(after) => tape.next(Some(after)).await?.unwrap_or_default().0,
            None => Block::default(),
        };
        Ok(Box::new(Player { tape, block, cursor, pace: self.pace, is_caught_up: false }))
    }
}

struct Player {
    tape: TapeReader,
    block: Block,
    cursor: Cursor,
    pace: Pace,
    is_caught_up: bool,
}

impl Player {
    /// The cursor after the block's lines that are due.
    fn due(&self) -> Cursor {
        let (mut cursor, due, horizon) = (self.cursor.clone(), self.pace.due(), horizon());
        for line in &self.block.lines[cursor.released..] {
            if let Some((_, time)) = line.usable(horizon) {
                let gap = cursor.latest.map_or(Duration::ZERO, |latest| time.saturating_duration_since(latest));
                let played = cursor.played + gap.min(self.pace.longest_gap);
                if played > due {
                    break;
                }
                (cursor.played, cursor.latest) = (played, cursor.latest.max(Some(time)));
            }
            cursor.released += 1;
        }
        cursor
    }
}

#[keyweir::async_trait]
impl SplitReader<Trade> for Player {
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<Read<Trade>, ConnectorError> {
        let repeat = repeat.map(Cursor::decode).transpose()?;
        let is_new_block = self.cursor.released == self.block.lines.len();
        if is_new_block {
            let end = repeat.as_ref().and_then(|cursor| cursor.after.as_deref());
            let Some((block, after)) = self.tape.next(end).await? else { return Ok(Read::End) };
            (self.cursor.before, self.cursor.released) = (self.cursor.after.replace(after), 0);
            self.block = block;
        } else if self.is_caught_up {
            tokio::time::sleep(BEAT).await;
        }
        let is_repeat = repeat.is_some();
        let end = repeat.unwrap_or_else(|| self.due());
        let lines = self.block.lines.get(self.cursor.released..end.released);
        let lines = lines.ok_or_else(|| ConnectorError::invalid("the file of trades has changed"))?.to_vec();
        self.is_caught_up = !is_repeat && end.released < self.block.lines.len();
        // Each block gets a chunk, even an empty one, so that a repeat never has to skip a block.
        if lines.is_empty() && !is_new_block && !is_repeat {
            return Ok(Read::CaughtUp);
        }
        let bytes = lines.iter().map(|line| size_of_val(line) + line.text.len()).sum();
        let cursor = serde_json::to_vec(&end).map_err(ConnectorError::failed)?;
        self.cursor = end;
        Ok(Read::Chunk(Chunk::new(Block { lines, notes: self.block.notes.clone() }, cursor, bytes)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::demo::market::Market;

    /// The market with 150 seconds due, and a clock that stands still.
    async fn paced() -> Paced {
        let tape = Tape::new(Market::new(1, Timestamp::from_seconds(1_700_000_000)).unwrap()).await.unwrap();
        let head_start = Duration::from_secs(150);
        Paced { tape, pace: Pace { started: Instant::now(), head_start, speed: 0.0, longest_gap: head_start } }
    }

    async fn read(reader: &mut dyn SplitReader<Trade>, repeat: Option<&[u8]>) -> Option<(Vec<Vec<u8>>, Vec<u8>)> {
        let Read::Chunk(chunk) = reader.read(repeat).await.unwrap() else { return None };
        let mut block = Block::default();
        chunk.records.decode(&mut block);
        Some((block.lines.into_iter().map(|line| line.text).collect(), chunk.cursor))
    }

    #[tokio::test]
    async fn only_what_is_due_is_read_and_a_later_reader_repeats_it() {
        let mut source = paced().await;
        let (split, mut chunks) = (source.tape.split.clone(), Vec::new());
        for (seconds, trades) in [(150, 1500), (170, 1700), (250, 2500)] {
            source.pace.head_start = Duration::from_secs(seconds);
            let cursor = chunks.last().map(|(_, cursor): &(Vec<_>, Vec<u8>)| cursor.clone());
            let mut reader = source.open(&split, cursor.as_deref()).await.unwrap();
            while let Some(chunk) = read(&mut *reader, None).await {
                chunks.push(chunk);
            }
            assert!(chunks.iter().map(|(lines, _)| lines.len()).sum::<usize>().abs_diff(trades) < 10);
        }
        let mut again = source.open(&split, None).await.unwrap();
        for chunk in &chunks {
            assert_eq!(read(&mut *again, Some(&chunk.1)).await.as_ref(), Some(chunk));
        }
    }
}
