//! Made-up trades, which are the same on every run.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use tempfile::TempPath;

const START_MS: i64 = 1_700_000_000_000;
const TRADES_PER_MS: u64 = 10;

/// A stream of trades. One in five is up to 5 s out of order, and one in a thousand has no price or no quantity.
#[derive(Clone, Copy)]
pub struct Market {
    pub events: u64,
    pub symbols: u32,
    /// Whether nine trades in ten are of one symbol.
    pub is_skewed: bool,
}

#[derive(Clone, Copy)]
pub struct Trade {
    pub id: u64,
    pub symbol: u32,
    pub cents: i64,
    pub quantity: i64,
    pub time_ms: i64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Json,
    /// JSON whose fields are in another order on each line.
    Shuffled,
    Csv,
}

impl Market {
    pub fn even(events: u64) -> Self {
        Self { events, symbols: 1000, is_skewed: false }
    }

    pub fn trades(self) -> impl Iterator<Item = Trade> {
        let mut random = fastrand::Rng::with_seed(1);
        let mut prices: Vec<i64> = (0..self.symbols).map(|_| random.i64(1000..50_000)).collect();
        (0..self.events).map(move |id| {
            let symbol = if self.is_skewed && random.u8(..10) > 0 { 0 } else { random.u32(..self.symbols) };
            let price = &mut prices[symbol as usize];
            *price = (*price + random.i64(-5..=5)).max(1);
            let delay = if random.u8(..5) == 0 { random.i64(0..5000) } else { 0 };
            let (cents, quantity) = match (random.u16(..2000), random.i64(1..=100)) {
                (0, quantity) => (0, quantity),
                (1, quantity) => (*price, -quantity),
                (_, quantity) => (*price, quantity),
            };
            Trade { id, symbol, cents, quantity, time_ms: START_MS + (id / TRADES_PER_MS) as i64 - delay }
        })
    }

    /// Writes the trades to a file in `folder`, which is removed when its path is dropped.
    pub fn write(self, form: Form, folder: &Path) -> anyhow::Result<TempPath> {
        let path = tempfile::Builder::new().prefix("trades-").tempfile_in(folder)?.into_temp_path();
        let mut file = BufWriter::with_capacity(1 << 20, File::create(&path)?);
        let (mut random, mut order, mut line) = (fastrand::Rng::with_seed(2), USUAL_ORDER, Vec::new());
        if form == Form::Csv {
            writeln!(file, "{}", FIELDS.join(","))?;
        }
        for trade in self.trades() {
            if form == Form::Shuffled {
                random.shuffle(&mut order);
            }
            trade.spell(order, form != Form::Csv, &mut line);
            file.write_all(&line)?;
            file.write_all(b"\n")?;
        }
        // Otherwise the disk would be busy with it during the first run.
        file.into_inner()?.sync_all()?;
        Ok(path)
    }
}

const FIELDS: [&str; 5] = ["id", "symbol", "price", "quantity", "timestamp"];
pub const USUAL_ORDER: [usize; 5] = [0, 1, 2, 3, 4];

impl Trade {
    pub fn is_valid(&self) -> bool {
        self.cents > 0 && self.quantity > 0
    }

    /// Replaces `line` with the trade.
    pub fn spell(&self, order: [usize; 5], is_json: bool, line: &mut Vec<u8>) {
        let json = |text: &'static str| if is_json { text.as_bytes() } else { &[] };
        line.clear();
        line.extend(json("{"));
        for field in order {
            ["\"", FIELDS[field], "\":"].into_iter().for_each(|text| line.extend(json(text)));
            match field {
                0 => push_digits(self.id, 1, line),
                1 => {
                    line.extend(json("\"").iter().chain(b"S"));
                    push_digits(self.symbol.into(), 4, line);
                    line.extend(json("\""));
                }
                2 => {
                    push_digits(self.cents.unsigned_abs(), 3, line);
                    line.insert(line.len() - 2, b'.');
                }
                3 => {
                    line.extend((self.quantity < 0).then_some(b'-'));
                    push_digits(self.quantity.unsigned_abs(), 1, line);
                }
                _ => push_digits(self.time_ms.unsigned_abs(), 1, line),
            }
            line.push(b',');
        }
        line.pop();
        line.extend(json("}"));
    }
}

/// `write!` would take longer than the benchmarks themselves.
fn push_digits(mut number: u64, least_digits: usize, line: &mut Vec<u8>) {
    let (mut digits, mut start) = ([b'0'; 20], 20);
    while number > 0 {
        start -= 1;
        digits[start] += (number % 10) as u8;
        number /= 10;
    }
    line.extend_from_slice(&digits[start.min(20 - least_digits)..]);
}
