//! A made-up market. Each trade is a function of the seed and its own number, so any stretch can be made again.

use std::fmt::Write;
use std::sync::Arc;

use fastrand::Rng;
use keyweir::format::{Block, Decoder, Format, Head};
use keyweir::{Chunk, ConnectorError, Decode, Read, Records, Source, Split, SplitReader, SplitStatus, Timestamp};
use keyweir_trading::{Trade, TradeFormat};

const NAME: &str = "market";
const HEAD: &str = "time,symbol,price,quantity\n2025-03-03T14:30:06.602Z,ACME,101.26,10\n";
const TRADE_MS: i64 = 100;
const CHUNK_TRADES: u64 = 600;

struct Instrument {
    symbol: &'static str,
    /// The price that it wanders about.
    price: f64,
    /// How many of a hundred trades are its own.
    share: u64,
    /// A usual quantity.
    lot: f64,
}

const INSTRUMENTS: [Instrument; 5] = [
    Instrument { symbol: "ACME", price: 184.0, share: 32, lot: 60.0 },
    Instrument { symbol: "GLOBEX", price: 72.5, share: 22, lot: 140.0 },
    Instrument { symbol: "HOOLI", price: 912.0, share: 18, lot: 12.0 },
    Instrument { symbol: "INITECH", price: 48.2, share: 15, lot: 200.0 },
    Instrument { symbol: "WONKA", price: 336.0, share: 13, lot: 25.0 },
];

/// An endless source of CSV, which gives its trades as fast as they are asked for.
#[derive(Clone)]
pub struct Market {
    seed: u64,
    opens_at: Timestamp,
    decoder: Arc<dyn Decoder<Trade>>,
}

impl Market {
    pub fn new(seed: u64, opens_at: Timestamp) -> Result<Self, ConnectorError> {
        let (columns, times, default_symbol) = Default::default();
        let format = TradeFormat {
            columns,
            layout: Default::default(),
            encoding: Default::default(),
            times,
            decimal_mark: None,
            default_symbol,
        };
        Ok(Self { seed, opens_at, decoder: format.decoder(&Head::new(NAME, HEAD, false))?.into() })
    }

    /// A generator that depends on nothing but the seed and `parts`.
    fn random(&self, parts: &[u64]) -> Rng {
        Rng::with_seed(parts.iter().fold(self.seed, |seed, part| Rng::with_seed(seed).u64(..) ^ part))
    }

    /// A line between -1 and 1 that turns every `2^octave` trades.
    fn wave(&self, stream: u64, octave: u32, number: u64) -> f64 {
        let knot = |index| self.random(&[stream, octave.into(), index]).f64() * 2.0 - 1.0;
        let (index, part) = (number >> octave, (number % (1 << octave)) as f64 / f64::from(1 << octave));
        knot(index) * (1.0 - part) + knot(index + 1) * part
    }

    /// Waves whose height goes with the root of their length add up to what looks like a random walk, yet a price
    /// needs none of those before it.
    fn drift(&self, stream: u64, number: u64) -> f64 {
        (2..16).map(|octave| self.wave(stream, octave, number) * f64::from(1 << octave).sqrt()).sum::<f64>() * 1.2e-4
    }

    fn write_trade(&self, number: u64, out: &mut String) {
        let mut random = self.random(&[number]);
        let mut pick = random.u64(..100);
        let is_picked = |(_, it): &(u64, &Instrument)| pick.checked_sub(it.share).map(|rest| pick = rest).is_none();
        let (stream, instrument) = (0..).zip(&INSTRUMENTS).find(is_picked).expect("the shares add up to 100");
        let trades_behind = match random.u32(..1000) {
            0..3 => random.u64(150..400),
            3..150 => random.u64(1..15),
            _ => 0,
        };
        let turn = number.saturating_sub(trades_behind);
        let time = Timestamp::from_millis(self.opens_at.as_millis() + turn as i64 * TRADE_MS + random.i64(0..TRADE_MS));
        let (symbol, price) = (instrument.symbol, instrument.price * self.drift(stream, turn).exp());
        let bustle = self.wave(!stream, 7, turn) * 0.6 + self.wave(!stream, 10, turn) * 0.5;
        let quantity = (instrument.lot * (bustle + random.f64() * 3.0 - 1.5).exp()).ceil();
        let _ = match random.u32(..1000) {
            0..2 => writeln!(out, "{time},{symbol},n/a,{quantity}"),
            2 => writeln!(out, "{time},{symbol}"),
            3 => writeln!(out, "soon,{symbol},{price:.2},{quantity}"),
            4..7 => writeln!(out, "{time},{symbol},{price:.2},0"),
            _ => writeln!(out, "{time},{symbol},{price:.2},{quantity}"),
        };
    }

    fn lines(&self, first: u64) -> String {
        let mut text = String::new();
        (first..first + CHUNK_TRADES).for_each(|number| self.write_trade(number, &mut text));
        text
    }
}

#[keyweir::async_trait]
impl Source for Market {
    type Event = Trade;

    fn describe(&self) -> String {
        format!("a made-up market of seed {}, from {}", self.seed, self.opens_at)
    }

    fn is_finite(&self) -> bool {
        false
    }

    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError> {
        Ok(known.is_empty().then(|| Split::new(0, NAME)).into_iter().collect())
    }

    async fn open(&self, _: &Split, cursor: Option<&[u8]>) -> Result<Box<dyn SplitReader<Trade>>, ConnectorError> {
        let cursor = cursor.map_or(Ok([0; 8]), TryInto::try_into).map_err(ConnectorError::failed)?;
        Ok(Box::new(Stretch { market: self.clone(), first: u64::from_le_bytes(cursor) }))
    }
}

/// The market from one trade on: all of it as a reader, and one chunk's worth as records.
#[derive(Clone)]
struct Stretch {
    market: Market,
    first: u64,
}

#[keyweir::async_trait]
impl SplitReader<Trade> for Stretch {
    /// Chunks are always cut alike, so repeating one needs nothing more.
    async fn read(&mut self, _: Option<&[u8]>) -> Result<Read<Trade>, ConnectorError> {
        let records = self.clone();
        self.first += CHUNK_TRADES;
        Ok(Read::Chunk(Chunk::new(records, self.first.to_le_bytes().into(), 0)))
    }
}

impl Decode<Trade> for Stretch {
    fn decode(&self, out: &mut dyn Records<Trade>) {
        // Line 1 is the header.
        self.market.decoder.decode(&Block::new(&self.market.lines(self.first), self.first + 2), out);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_seed_alone_decides_the_trades() {
        let lines = |seed| Market::new(seed, Timestamp::from_seconds(1_700_000_000)).unwrap().lines(6000);
        assert_eq!(lines(1), lines(1));
        assert_ne!(lines(1), lines(2));
        let text = lines(1);
        assert!(INSTRUMENTS.iter().all(|instrument| text.contains(instrument.symbol)));
    }
}
