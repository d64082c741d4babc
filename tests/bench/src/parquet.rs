//! Candles from a Parquet file that DuckDB wrote, against DuckDB.

use keyweir_tests::run_python;

use crate::answers::Answers;
use crate::contest::hold;
use crate::files::{job_file, program};
use crate::jobs::Job;
use crate::trades::{Form, Market};
use crate::{Settings, Targets, duckdb};

const COLUMNS: &str = "id, symbol, price::DECIMAL(9, 2) AS price, quantity, make_timestamp_ms(timestamp) AS timestamp";

pub fn measure(settings: &Settings, targets: &mut Targets) -> anyhow::Result<()> {
    let (market, input) = (Market::even(settings.events), settings.folder.join("trades.parquet"));
    let (csv, name) = (market.write(Form::Csv, &settings.folder)?, input.to_string_lossy());
    let convert = format!("COPY (SELECT {COLUMNS} FROM read_csv('{}')) TO '{name}'", csv.display());
    run_python(&settings.folder, "duck.py", &[&convert]);
    let (answers, duckdb) = (Answers::of(Job::Ohlc, market), duckdb::on_parquet(Job::Ohlc, &input));
    let entrants =
        [("Keyweir", job_file(Job::Ohlc, &[], &input, &answers)), ("DuckDB", program(duckdb, &input, &answers))];
    let [ours, duckdb] = hold(&format!("parquet: {} trades", market.events), settings, entrants)?;
    targets.at_most("times DuckDB's time", ours.wall_s / duckdb.wall_s, 1.5);
    Ok(())
}
