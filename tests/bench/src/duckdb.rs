//! The three jobs as one batch in DuckDB.

use std::path::Path;
use std::process::Command;

use keyweir_tests::python;

use crate::jobs::{Job, RESULTS};

/// `place` orders trades by time, and then as they came. One number is faster there than a pair.
const CANDLES: &str = "SELECT symbol, ms // 60000 * 60000 AS window_start, window_start + 60000 AS window_end, \
    arg_min(price, place) AS open, max(price) AS high, min(price) AS low, arg_max(price, place) AS close, \
    sum(quantity)::BIGINT AS volume, count(*) AS count \
    FROM (SELECT *, ms % 60000 * 10000000000 + id AS place FROM valid) GROUP BY 1, 2";

/// Each slide's trades are added up once, and then counted in the six windows that hold them.
const AVERAGES: &str = "SELECT symbol, window_start, window_start + 60000 AS window_end, \
    sum(prices) / sum(trades) AS avg_price, sum(trades)::BIGINT AS count \
    FROM (SELECT *, slide - unnest([0, 10000, 20000, 30000, 40000, 50000]) AS window_start FROM \
    (SELECT symbol, ms - ms % 10000 AS slide, sum(price) AS prices, count(*) AS trades FROM valid GROUP BY ALL)) GROUP BY 1, 2";

/// A session is known by how many long pauses its key has had.
const SESSIONS: &str = "SELECT symbol, min(ms) AS window_start, max(ms) + 300000 AS window_end, count(*) AS count \
    FROM (SELECT symbol, ms, count(*) FILTER (pause >= 300000) OVER by_time AS pauses \
    FROM (SELECT symbol, ms, ms - lag(ms) OVER (PARTITION BY symbol ORDER BY ms) AS pause FROM valid) \
    WINDOW by_time AS (PARTITION BY symbol ORDER BY ms)) GROUP BY symbol, pauses";

pub fn on_json(job: Job, input: &Path) -> Command {
    let columns = "{id: BIGINT, symbol: TEXT, price: DOUBLE, quantity: BIGINT, timestamp: BIGINT}";
    run(job, &format!("timestamp AS ms FROM read_ndjson('{}', columns = {columns})", input.display()))
}

pub fn on_parquet(job: Job, input: &Path) -> Command {
    run(job, &format!("epoch_ms(timestamp) AS ms FROM '{}'", input.display()))
}

fn run(job: Job, time_and_source: &str) -> Command {
    let query = match job {
        Job::Ohlc => CANDLES,
        Job::Sliding => AVERAGES,
        Job::Session => SESSIONS,
    };
    let valid = format!("SELECT *, {time_and_source} WHERE price > 0 AND quantity > 0");
    python("duck.py", &[&format!("COPY (WITH valid AS ({valid}) {query}) TO '{RESULTS}' (FORMAT json)")])
}
