//! `keyweir ohlc`: trades in, candles out.

use std::path::{Path, PathBuf};

use keyweir::format::{DecimalMark, Encoding, Syntax, TimeSettings, TimeUnit};
use keyweir::{ConnectorError, Error, Pipeline, Span, TimeZone, file, memory, stdout};
use keyweir_trading::{Candle, CandleOptions, ColumnChoices, Trade, TradeFormat, candles, symbol_of_file};
use serde::{Deserialize, Serialize};

use crate::progress::Results;
use crate::runner::{self, RunOptions};

const EXAMPLES: &str = "Examples:
  keyweir ohlc trades.csv
  keyweir ohlc 'dumps/*.zip' --interval 1h --out candles.csv --state state
  keyweir ohlc ticks.txt --time 2,3 --price 4 --quantity 5 --time-zone Europe/Berlin";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Trades as CSV or JSON Lines, compressed or not; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The size of a candle: 250ms, 5s, 1m, 2h, 1d, 1w, 1mo
    #[arg(long, value_name = "SIZE", default_value = "1m", value_parser = parse_interval)]
    interval: Span,
    /// Where to write [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// How to write [default: by the extension, else csv]
    #[arg(long, value_name = "csv|jsonl")]
    format: Option<Syntax>,
    /// How far out of order trades may be; later ones are rejected [default: no limit]
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true)]
    lag: Option<Span>,
    /// Also write empty candles between a symbol's first and last trade
    #[arg(long)]
    fill: bool,
    /// Of trades with the same value here, symbol and candle, keep the earliest
    #[arg(long, value_name = "COLUMN")]
    unique: Option<String>,
    /// Keep rejected and late records here, as JSON Lines
    #[arg(long, value_name = "FILE")]
    rejects: Option<PathBuf>,
    /// Stop at the first reject
    #[arg(long)]
    strict: bool,
    /// Write a symbol such as =X to CSV as it is, though a spreadsheet may run it
    #[arg(long)]
    allow_formulas: bool,
    #[command(flatten)]
    run: RunOptions,
    #[command(flatten)]
    reading: Reading,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Reading (a column is a name, or a number from 1; by default all this is detected)")]
struct Reading {
    /// The time column, or DATE,TIME to join two
    #[arg(long, value_name = "COLUMN")]
    time: Option<String>,
    /// The price column
    #[arg(long, value_name = "COLUMN")]
    price: Option<String>,
    /// The quantity column
    #[arg(long, value_name = "COLUMN")]
    quantity: Option<String>,
    /// The symbol column; with none, the symbol is the first file's name
    #[arg(long, value_name = "COLUMN")]
    symbol: Option<String>,
    /// What a numeric time counts: s, ms, us, ns or spreadsheet
    #[arg(long, value_name = "UNIT")]
    time_unit: Option<TimeUnit>,
    /// The strftime pattern of the times, such as "%d/%m/%Y %H:%M:%S"
    #[arg(long, value_name = "PATTERN")]
    time_format: Option<String>,
    /// The zone of times that name none, and of days, weeks and months
    #[arg(long, value_name = "ZONE", default_value = "UTC", allow_hyphen_values = true)]
    time_zone: TimeZone,
    /// How to read 1,234 and 1.234 in CSV
    #[arg(long, value_name = "point|comma")]
    decimal_mark: Option<DecimalMark>,
}

fn parse_interval(text: &str) -> Result<Span, String> {
    let interval = text.parse::<Span>().map_err(|error| error.to_string())?;
    if interval.is_positive() { Ok(interval) } else { Err("a candle's size must be above 0".to_owned()) }
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let results = Results { noun: "candle", may_use_stdout: arguments.out().is_none() };
    runner::run(arguments.pipeline()?, &arguments.run, results).await
}

impl Arguments {
    fn out(&self) -> Option<&Path> {
        self.out.as_deref().filter(|out| out.as_os_str() != "-")
    }

    fn pipeline(&self) -> Result<Pipeline, Error> {
        let files = file::source(self.files.as_slice());
        let out = self.out();
        check_outputs(&files, out, self.rejects.as_deref())?;

        let mut pipeline = Pipeline::new("ohlc");
        if self.strict {
            pipeline = pipeline.strict();
        }
        if let Some(rejects) = &self.rejects {
            pipeline = pipeline.rejects(file::sink(rejects).encoding(Encoding::new(Syntax::JsonLines)));
        }
        let format = self.trade_format(&files.paths()?[0])?;
        let trades = pipeline.read(files.format(format)).source_time(self.lag.map(Span::to_duration));
        let options = CandleOptions {
            interval: self.interval,
            time_zone: self.reading.time_zone.clone(),
            unique: self.unique.is_some(),
            fill: self.fill,
        };
        let syntax = self.format.or(out.and_then(Syntax::of_path)).unwrap_or(Syntax::Csv);
        let encoding = Encoding::new(syntax).columns(Candle::COLUMNS);
        let encoding = if self.allow_formulas { encoding.allow_formulas() } else { encoding };
        match out {
            Some(out) => candles(trades, &options).write(file::sink(out).encoding(encoding)),
            None => candles(trades, &options).write(stdout::sink().encoding(encoding)),
        }
        let CandleOptions { interval, time_zone, unique, fill, .. } = options;
        let (interval, time_zone, is_csv) = (interval.to_string(), time_zone.to_string(), syntax == Syntax::Csv);
        let recipe = Recipe::Candles { interval, time_zone, unique, fill, is_csv };
        Ok(pipeline.recipe(serde_json::to_string(&recipe).expect("text and flags always encode")))
    }

    fn trade_format(&self, first_file: &Path) -> Result<TradeFormat, ConnectorError> {
        let Reading { time, price, quantity, symbol, time_unit, time_format, time_zone, decimal_mark } = &self.reading;
        let mut times =
            TimeSettings::new().unit(*time_unit).zone(time_zone.clone()).option_names("--time-unit", "--time-format");
        if let Some(pattern) = time_format {
            times = times.format(pattern);
        }
        times.check()?;
        let [time, price, quantity, symbol, unique] = [time, price, quantity, symbol, &self.unique].map(Option::clone);
        let columns = ColumnChoices { time, price, quantity, symbol, unique };
        Ok(TradeFormat { columns, times, decimal_mark: *decimal_mark, default_symbol: symbol_of_file(first_file) })
    }
}

/// What `keyweir state` needs in order to read this command's folder. It is stored there.
#[derive(Serialize, Deserialize)]
enum Recipe {
    Candles { interval: String, time_zone: String, unique: bool, fill: bool, is_csv: bool },
}

/// The stages of the run that stored `recipe`, if it is one of this command's, with no input.
pub fn stored_pipeline(recipe: &str) -> Option<Pipeline> {
    let Recipe::Candles { interval, time_zone, unique, fill, is_csv } = serde_json::from_str(recipe).ok()?;
    let options = CandleOptions { interval: interval.parse().ok()?, time_zone: time_zone.parse().ok()?, unique, fill };
    // The size of the results decides how many timers each entry of the log fires.
    let encoding = Encoding::new(if is_csv { Syntax::Csv } else { Syntax::JsonLines }).columns(Candle::COLUMNS);
    let pipeline = Pipeline::new("ohlc");
    let trades = pipeline.read(memory::source(Vec::<Trade>::new())).arrival_time();
    candles(trades, &options).write(stdout::sink().encoding(encoding));
    Some(pipeline)
}

/// Refuses outputs that would overwrite an input, or each other.
fn check_outputs(files: &file::Files, out: Option<&Path>, rejects: Option<&Path>) -> Result<(), ConnectorError> {
    for output in [out, rejects].into_iter().flatten() {
        files.check_not_overwritten_by(output)?;
    }
    let (Some(out), Some(rejects)) = (out, rejects) else { return Ok(()) };
    let is_device = out.exists() && !out.is_file();
    if !is_device && resolve(out).is_some_and(|out| Some(out) == resolve(rejects)) {
        let out = out.display();
        return Err(ConnectorError::invalid(format!("--out and --rejects are the same file, {out}; name two")));
    }
    Ok(())
}

/// The one true path of a file that may not exist yet.
fn resolve(path: &Path) -> Option<PathBuf> {
    let by_folder = || Some(std::path::absolute(path).ok()?.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(by_folder)
}
