//! Joins of two long files, whose time must grow with their length, and whose memory must not.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::ensure;
use keyweir_tests::keyweir;

use crate::contest::{Run, hold, time, warm};
use crate::{Settings, Targets};

const SYMBOLS: u64 = 1000;
const START_MS: u64 = 1_741_000_000_000;

/// Each join, and how many of its symbol's latest quotes a trade meets. A symbol has a trade and a quote each second.
const JOINS: [(&str, &str, u64); 2] = [
    ("as-of", "ASOF JOIN 'QUOTES' q ON t.symbol = q.symbol AND t.ts >= q.ts", 1),
    ("interval", "JOIN 'QUOTES' q ON t.symbol = q.symbol AND q.ts BETWEEN t.ts - INTERVAL '1500ms' AND t.ts", 2),
];

fn price(row: u64) -> u64 {
    row % 997
}

fn bid(row: u64) -> u64 {
    row % 991
}

/// A quote has more fields than a trade, so the two files aren't read at one pace.
fn write_files(rows: u64, folder: &Path) -> anyhow::Result<[PathBuf; 2]> {
    let paths = ["trades", "quotes"].map(|name| folder.join(format!("{name}-{rows}.csv")));
    let (mut trades, mut quotes) = (BufWriter::new(File::create(&paths[0])?), BufWriter::new(File::create(&paths[1])?));
    writeln!(trades, "symbol,ts,price")?;
    writeln!(quotes, "symbol,ts,bid,ask,venue,size")?;
    for row in 0..rows {
        let (symbol, time) = (row % SYMBOLS, START_MS + row);
        writeln!(trades, "S{symbol},{},{}", time + 5, price(row))?;
        writeln!(quotes, "S{symbol},{time},{},{},XNAS,100", bid(row), bid(row) + 1)?;
    }
    trades.flush().and(quotes.flush())?;
    Ok(paths)
}

/// Only the pairs whose prices are equal are written, so that the join is measured, and not the sink.
fn entrant<'a>(join: &str, quotes_met: u64, rows: u64, files: &'a [PathBuf; 2]) -> Run<'a> {
    let [trades, quotes] = files.each_ref().map(|path| path.to_string_lossy());
    let query = format!("SELECT t.price FROM '{trades}' t {} WHERE t.price = q.bid", join.replace("QUOTES", &quotes));
    let mut command = keyweir();
    command.args(["sql", &query, "--lag", "1s", "--state", "state", "--out", "out.csv"]);
    let pairs = (0..quotes_met).flat_map(|back| (back * SYMBOLS..rows).map(move |row| (row, row - back * SYMBOLS)));
    let equal = pairs.filter(|(trade, quote)| price(*trade) == bid(*quote));
    let mut expected: Vec<_> = equal.map(|(trade, _)| price(trade).to_string()).collect();
    expected.sort();
    Box::new(move |folder| {
        files.iter().try_for_each(|file| warm(file))?;
        let (cost, written) = (time(&command, folder)?, std::fs::read_to_string(folder.join("out.csv"))?);
        let mut prices: Vec<_> = written.lines().skip(1).collect();
        prices.sort();
        ensure!(prices == expected, "the join's {} rows aren't the {} expected", prices.len(), expected.len());
        Ok(cost)
    })
}

pub fn measure(settings: &Settings, targets: &mut Targets) -> anyhow::Result<()> {
    let sizes = [settings.events / 6, settings.events / 6 * 10];
    let files = [write_files(sizes[0], &settings.folder)?, write_files(sizes[1], &settings.folder)?];
    for (name, join, quotes_met) in JOINS {
        let entrants =
            [("once", 0), ("ten times", 1)].map(|(name, at)| (name, entrant(join, quotes_met, sizes[at], &files[at])));
        let title = format!("{name} join: {} trades with as many quotes, and ten times that", sizes[0]);
        let [once, ten] = hold(&title, settings, entrants)?;
        targets.at_most("times the time", ten.wall_s / once.wall_s, 11.0);
        targets.at_most("peak MiB", ten.memory_mib, 300.0);
    }
    Ok(())
}
