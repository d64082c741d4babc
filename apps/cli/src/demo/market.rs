//! A made-up market. Each trade is a function of the seed and its own number, so any stretch can be made again.

use fastrand::Rng;
use keyweir::{Decimal, Key, Timestamp};
use keyweir_trading::Trade;

const TRADE_MS: i64 = 100;
const BLOCK_TRADES: u64 = 600;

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

#[derive(Clone, Copy)]
pub struct Market {
    pub seed: u64,
    pub opens_at: Timestamp,
}

impl Market {
    /// The trades of the minute with this number.
    pub fn block(&self, number: u64) -> Vec<(Timestamp, Trade)> {
        (number * BLOCK_TRADES..(number + 1) * BLOCK_TRADES).map(|number| self.trade(number)).collect()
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

    fn trade(&self, number: u64) -> (Timestamp, Trade) {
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
        let cents = (instrument.price * self.drift(stream, turn).exp() * 100.0).round();
        let bustle = self.wave(!stream, 7, turn) * 0.6 + self.wave(!stream, 10, turn) * 0.5;
        let quantity = (instrument.lot * (bustle + random.f64() * 3.0 - 1.5).exp()).ceil();
        let quantity = if random.u32(..1000) < 3 { 0.0 } else { quantity };
        let decimal = |digits: f64, scale| Decimal::new(digits as i128, scale).expect("it is short");
        let (symbol, price, quantity) = (Key::new(instrument.symbol), decimal(cents, 2), decimal(quantity, 0));
        (time, Trade { symbol, price, quantity, id: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_seed_alone_decides_the_trades() {
        let block = |seed| Market { seed, opens_at: Timestamp::from_seconds(1_700_000_000) }.block(10);
        assert_eq!(block(1), block(1));
        assert_ne!(block(1), block(2));
        assert!(INSTRUMENTS.iter().all(|it| block(1).iter().any(|(_, trade)| trade.symbol.as_str() == it.symbol)));
    }
}
