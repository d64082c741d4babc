//! Candles from a Parquet file that DuckDB wrote, against DuckDB.

use keyweir_tests::{python, run_python};

use crate::answers::Answers;
use crate::contest::hold;
use crate::files::{job_file, program};
use crate::jobs::{Job, RESULTS};
use crate::trades::{Form, Market};
use crate::{Settings, Targets};

const COLUMNS: &str = "id, symbol, price::DECIMAL(9, 2) AS price, quantity, make_timestamp_ms(timestamp) AS timestamp";

/// `place` orders trades by time, and then as they came. One number is faster there than a pair.
const CANDLES: &str = "SELECT symbol, ms // 60000 * 60000 AS window_start, window_start + 60000 AS window_end, \
    arg_min(price, place) AS open, max(price) AS high, min(price) AS low, arg_max(price, place) AS close, \
    sum(quantity)::BIGINT AS volume, count(*) AS count \
    FROM (SELECT *, epoch_ms(timestamp) AS ms, ms % 60000 * 10000000000 + id AS place FROM 'INPUT') \
    WHERE price > 0 AND quantity > 0 GROUP BY 1, 2 ORDER BY 2, 1";

pub fn measure(settings: &Settings, targets: &mut Targets) -> anyhow::Result<()> {
    let (market, input) = (Market::even(settings.events), settings.folder.join("trades.parquet"));
    let (csv, name) = (market.write(Form::Csv, &settings.folder)?, input.to_string_lossy());
    let convert = format!("COPY (SELECT {COLUMNS} FROM read_csv('{}')) TO '{name}'", csv.display());
    run_python(&settings.folder, "duck.py", &[&convert]);
    let (answers, candles) = (Answers::of(Job::Ohlc, market), CANDLES.replace("INPUT", &name));
    let duckdb = python("duck.py", &[&format!("COPY ({candles}) TO '{RESULTS}' (FORMAT json)")]);
    let entrants =
        [("Keyweir", job_file(Job::Ohlc, &[], &input, &answers)), ("DuckDB", program(duckdb, &input, &answers))];
    let [ours, duckdb] = hold(&format!("parquet: {} trades", market.events), settings, entrants)?;
    targets.at_most("times DuckDB's time", ours.wall_s / duckdb.wall_s, 1.5);
    Ok(())
}
