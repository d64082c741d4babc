//! The right results of each job, worked out from the trades with no part of Keyweir.

use std::collections::BTreeMap;
use std::io::BufRead;
use std::path::Path;

use anyhow::{Context, ensure};
use serde::Deserialize;

use crate::jobs::Job;
use crate::trades::{Market, Trade};

const SIZE_MS: i64 = 60_000;
const SLIDE_MS: i64 = 10_000;
const GAP_MS: i64 = 300_000;

/// One result of any of the jobs. The fields that its job lacks are 0.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Row {
    symbol: String,
    window_start: i64,
    window_end: i64,
    count: u64,
    volume: i64,
    open: f64,
    high: f64,
    low: f64,
    close: f64,
    avg_price: f64,
}

impl Row {
    fn new(symbol: usize, window_start: i64, window_end: i64, count: u64) -> Self {
        Self { symbol: format!("S{symbol:04}"), window_start, window_end, count, ..Self::default() }
    }

    /// The peers compute in floating point.
    fn agrees_with(&self, other: &Self) -> bool {
        let exact = |it: &Self| (it.window_start, it.window_end, it.count, it.volume);
        let prices = |it: &Self| [it.open, it.high, it.low, it.close, it.avg_price];
        let is_near = |(left, right): (f64, f64)| (left - right).abs() <= left.abs() * 1e-9;
        self.symbol == other.symbol
            && exact(self) == exact(other)
            && prices(self).into_iter().zip(prices(other)).all(is_near)
    }
}

/// Every result of a job.
pub struct Answers(Vec<Row>);

impl Answers {
    pub fn of(job: Job, market: Market) -> Self {
        Self::sorted(match job {
            Job::Ohlc => candles(market),
            Job::Sliding => averages(market),
            Job::Session => sessions(market),
        })
    }

    fn sorted(mut rows: Vec<Row>) -> Self {
        rows.sort_unstable_by(|a, b| (a.window_start, &a.symbol).cmp(&(b.window_start, &b.symbol)));
        Self(rows)
    }

    /// Fails unless `rows` are just these, in any order.
    pub fn check(&self, rows: Vec<Row>) -> anyhow::Result<()> {
        let found = Self::sorted(rows).0;
        ensure!(found.len() == self.0.len(), "there are {} results, and should be {}", found.len(), self.0.len());
        let wrong = self.0.iter().zip(&found).find(|(right, found)| !right.agrees_with(found));
        wrong.map_or(Ok(()), |(right, found)| anyhow::bail!("a result is {found:?}, and should be {right:?}"))
    }

    /// The same for the JSON Lines of every committed file in a folder.
    pub fn check_files(&self, folder: &Path) -> anyhow::Result<()> {
        let mut rows = Vec::new();
        for entry in std::fs::read_dir(folder).context("there are no results")? {
            let path = entry?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name.starts_with('.') || name.ends_with(".tmp") {
                continue;
            }
            for line in std::io::BufReader::new(std::fs::File::open(path)?).lines() {
                rows.push(serde_json::from_str(&line?)?);
            }
        }
        self.check(rows)
    }
}

/// Folds the valid trades of each symbol into cells of time.
fn cells<T>(
    market: Market,
    size_ms: i64,
    first: impl Fn(Trade) -> T,
    add: impl Fn(&mut T, Trade),
) -> Vec<BTreeMap<i64, T>> {
    let mut symbols: Vec<_> = (0..market.symbols).map(|_| BTreeMap::new()).collect();
    for trade in market.trades().filter(Trade::is_valid) {
        let cell = symbols[trade.symbol as usize].entry(trade.time_ms / size_ms * size_ms);
        cell.and_modify(|cell| add(cell, trade)).or_insert_with(|| first(trade));
    }
    symbols
}

fn candles(market: Market) -> Vec<Row> {
    let add = |(first, last, high, low, volume, count): &mut (Trade, Trade, i64, i64, i64, u64), trade: Trade| {
        if trade.time_ms < first.time_ms {
            *first = trade;
        }
        if trade.time_ms >= last.time_ms {
            *last = trade;
        }
        (*high, *low) = (trade.cents.max(*high), trade.cents.min(*low));
        (*volume, *count) = (*volume + trade.quantity, *count + 1);
    };
    let symbols = cells(market, SIZE_MS, |it| (it, it, it.cents, it.cents, it.quantity, 1), add);
    let mut rows = Vec::new();
    for (symbol, candles) in symbols.into_iter().enumerate() {
        for (start, (first, last, high, low, volume, count)) in candles {
            let [open, high, low, close] = [first.cents, high, low, last.cents].map(|cents| cents as f64 / 100.0);
            rows.push(Row { open, high, low, close, volume, ..Row::new(symbol, start, start + SIZE_MS, count) });
        }
    }
    rows
}

fn averages(market: Market) -> Vec<Row> {
    let add = |(cents, count): &mut (i64, u64), trade: Trade| (*cents, *count) = (*cents + trade.cents, *count + 1);
    let mut rows = Vec::new();
    for (symbol, panes) in cells(market, SLIDE_MS, |trade| (trade.cents, 1), add).into_iter().enumerate() {
        let mut windows = BTreeMap::<i64, (i64, u64)>::new();
        for (pane, (cents, count)) in panes {
            for start in (0..SIZE_MS / SLIDE_MS).map(|back| pane - back * SLIDE_MS) {
                let window = windows.entry(start).or_default();
                *window = (window.0 + cents, window.1 + count);
            }
        }
        rows.extend(windows.into_iter().map(|(start, (cents, count))| Row {
            avg_price: cents as f64 / 100.0 / count as f64,
            ..Row::new(symbol, start, start + SIZE_MS, count)
        }));
    }
    rows
}

fn sessions(market: Market) -> Vec<Row> {
    let mut trades: Vec<_> = market.trades().filter(Trade::is_valid).map(|it| (it.symbol, it.time_ms)).collect();
    trades.sort_unstable();
    let sessions = trades.chunk_by(|earlier, later| earlier.0 == later.0 && later.1 - earlier.1 < GAP_MS);
    sessions.map(|it| Row::new(it[0].0 as usize, it[0].1, it[it.len() - 1].1 + GAP_MS, it.len() as u64)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_repeated_or_changed_result_fails_the_check() {
        let market = Market { events: 2000, symbols: 7, is_skewed: false };
        for job in [Job::Ohlc, Job::Sliding, Job::Session] {
            let check_after = |change: fn(&mut Vec<Row>)| {
                let mut rows = Answers::of(job, market).0;
                change(&mut rows);
                Answers::of(job, market).check(rows).is_ok()
            };
            assert!(check_after(|rows| rows.reverse()));
            assert!(!check_after(|rows| drop(rows.pop())));
            assert!(!check_after(|rows| rows[0] = Row { symbol: rows[1].symbol.clone(), ..rows[1] }));
            assert!(!check_after(|rows| rows[3].count += 1));
            assert!(!check_after(|rows| rows[3].close += 0.01));
        }
    }
}
