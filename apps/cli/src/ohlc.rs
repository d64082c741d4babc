//! `keyweir ohlc`: trades in, candles out.

mod feed;
mod stream;

use std::path::{Path, PathBuf};
use std::time::Duration;

use keyweir::format::{ColumnKind, DecimalMark, Encoding, Syntax, TextEncoding, TimeSettings, TimeUnit};
use keyweir::{ConnectorError, Decimal, Error, Input, MessageFormat, Pipeline, Span, TimeZone, file, memory, stdout};
use keyweir_trading::{
    BarSize, Candle, CandleOptions, ColumnChoices, Trade, TradeFormat, TradingSession, candles, symbol_of_file,
};
use serde::{Deserialize, Serialize};

use self::feed::FeedOptions;
use self::stream::{Address, Service};
use crate::layout::LayoutOptions;
use crate::progress::Results;
use crate::runner::{self, RunOptions};

const EXAMPLES: &str = "Examples:
  keyweir ohlc trades.csv
  keyweir ohlc 'dumps/*.zip' --interval 1h --out candles.csv --state state
  keyweir ohlc ticks.txt --time 2,3 --price 4 --quantity 5 --time-zone Europe/Berlin
  keyweir ohlc trades.csv --interval 1h --session 09:30-16:00 --time-zone America/New_York
  keyweir ohlc trades.csv --bars volume:500
  keyweir ohlc live.jsonl --follow --interval 5s
  keyweir ohlc wss://stream.bybit.com/v5/public/spot --send '{\"op\":\"subscribe\",\"args\":[\"publicTrade.BTCUSDT\"]}'
  keyweir ohlc kafka://localhost:9092/trades --follow --out kinesis://candles --state state";

/// How far out of order trades may be when they are followed, unless `--lag` says.
const USUAL_LAG: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Trades as CSV, JSON Lines or Parquet, here or in s3://; - is standard input. Or kafka://HOST:PORT/TOPIC, kinesis://STREAM or wss://URL
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The size of a candle: 250ms, 5s, 1m, 2h, 1d, 1w, 1mo
    #[arg(long, value_name = "SIZE", default_value = "1m", value_parser = parse_interval)]
    interval: Span,
    /// Move the candles' bounds by this much, as 17h does for days that start at 17:00
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true, value_parser = Span::parse_signed)]
    offset: Option<Span>,
    /// Count only the trades in these hours of --time-zone, and start candles at the opening
    #[arg(long, value_name = "HH:MM-HH:MM", conflicts_with = "offset")]
    session: Option<TradingSession>,
    /// Make bars by count, volume or value, in place of candles by time: count:500, volume:20, value:1000000
    #[arg(long, value_name = "KIND:SIZE", value_parser = parse_bars, conflicts_with_all = ["interval", "offset", "fill", "unique"])]
    bars: Option<BarSize>,
    /// Where to write: a file, kafka://HOST:PORT/TOPIC or kinesis://STREAM [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// How to write [default: by the extension, else csv; jsonl for Kafka and Kinesis]
    #[arg(long, value_name = "csv|jsonl|parquet")]
    format: Option<Syntax>,
    /// How far out of order trades may be; later ones are rejected [default: no limit; 5s with --follow]
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true)]
    lag: Option<Span>,
    /// Wait for more input, and write candles as they close
    #[arg(long)]
    follow: bool,
    /// Also write empty candles between a symbol's first and last trade
    #[arg(long)]
    fill: bool,
    /// Deduplicate by this column within each symbol's candle, keeping the earliest trade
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
    feed: FeedOptions,
    #[command(flatten)]
    run: RunOptions,
    #[command(flatten)]
    reading: Reading,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Reading (a column is a name, or a number from 1; by default all this is detected)")]
pub struct Reading {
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
    /// The zone of times that name none, and whose clock the candles follow
    #[arg(long, value_name = "ZONE", default_value = "UTC", allow_hyphen_values = true)]
    pub time_zone: TimeZone,
    /// How to read 1,234 and 1.234 in CSV
    #[arg(long, value_name = "point|comma")]
    decimal_mark: Option<DecimalMark>,
    /// The encoding of input that has no byte order mark, such as windows-1252 or shift_jis
    #[arg(long, value_name = "NAME", default_value = "utf-8")]
    encoding: TextEncoding,
    #[command(flatten)]
    layout: LayoutOptions,
}

fn parse_interval(text: &str) -> Result<Span, String> {
    let interval = text.parse::<Span>().map_err(|error| error.to_string())?;
    if interval.is_positive() { Ok(interval) } else { Err("a candle's size must be above 0".to_owned()) }
}

fn parse_bars(text: &str) -> Result<BarSize, String> {
    let amount = |size: &str| size.parse::<Decimal>().ok().filter(|size| size.is_positive());
    let size = match text.split_once(':') {
        Some(("count", size)) => size.parse().ok().filter(|count| *count > 0).map(BarSize::Count),
        Some(("volume", size)) => amount(size).map(BarSize::Volume),
        Some(("value", size)) => amount(size).map(BarSize::Value),
        _ => None,
    };
    size.ok_or_else(|| "write count:, volume: or value:, and a size above 0, as in count:500".to_owned())
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let results = Results { noun: "candle", may_use_stdout: arguments.out().is_none() };
    runner::run(arguments.pipeline()?, None, &arguments.run, results).await
}

impl Arguments {
    fn out(&self) -> Option<&Path> {
        self.out.as_deref().filter(|out| out.as_os_str() != "-")
    }

    fn pipeline(&self) -> Result<Pipeline, Error> {
        let topic = self.input_address()?;
        let outlet = self.out().map(Address::parse_output).transpose()?.flatten();
        let out = self.out().filter(|_| outlet.is_none());
        let feed = self.feed.source(&self.files)?;
        // A feed or a Kinesis stream has no end to read up to.
        let follow =
            self.follow || feed.is_some() || topic.as_ref().is_some_and(|topic| topic.service == Service::Kinesis);
        if let Some((topic, _)) = topic.as_ref().zip(outlet.as_ref()).filter(|(topic, outlet)| topic.is_same(outlet)) {
            return Err(ConnectorError::invalid(format!("--out is the input, `{}`; name another", topic.name)).into());
        }
        check_outputs(out, self.rejects.as_deref())?;
        if self.session.is_some() && !TradingSession::fits(self.interval) {
            let problem = "with --session, --interval must divide a day, so that each session starts a candle";
            return Err(ConnectorError::invalid(problem).into());
        }

        let mut pipeline = new_pipeline(self.session);
        if self.strict {
            pipeline = pipeline.strict();
        }
        if let Some(rejects) = &self.rejects {
            pipeline = pipeline.rejects(file::sink(rejects).encoding(Encoding::new(Syntax::JsonLines)));
        }
        let input = match (&topic, feed) {
            (_, Some(feed)) => {
                pipeline.read(feed.format(MessageFormat::among_others(self.format_named("trades".to_owned())?)))
            }
            (Some(topic), _) => topic.read(&pipeline, self.format_named(topic.name.clone())?, follow),
            (None, None) => self.read_files(&pipeline, out)?,
        };
        let input = if follow { input.advance_when_idle() } else { input };
        let trades = input.source_time(self.lag.map(Span::to_duration).or(follow.then_some(USUAL_LAG)));
        let options = CandleOptions {
            interval: self.interval,
            time_zone: self.reading.time_zone.clone(),
            unique: self.unique.is_some(),
            fill: self.fill,
            follow,
            offset: self.offset.unwrap_or(Span::ZERO),
            session: self.session,
            bars: self.bars,
        };
        let usual = if outlet.is_some() { Syntax::JsonLines } else { Syntax::Csv };
        let syntax = self.format.or(out.and_then(Syntax::of_path)).unwrap_or(usual);
        if syntax == Syntax::Lines || syntax == Syntax::Parquet && out.is_none() {
            return Err(ConnectorError::invalid("--format is csv or jsonl, or parquet with a file as --out").into());
        }
        let kinds = [ColumnKind::Text, ColumnKind::Time, ColumnKind::Time].into_iter().chain([ColumnKind::Number; 7]);
        let encoding = Encoding::new(syntax).columns(Candle::COLUMNS);
        let encoding = Candle::COLUMNS.into_iter().zip(kinds).fold(encoding, |it, (name, kind)| it.kind(name, kind));
        let encoding = if self.allow_formulas { encoding.allow_formulas() } else { encoding };
        match (&outlet, out) {
            (Some(outlet), _) => outlet.write(candles(trades, &options), encoding),
            (None, Some(out)) => {
                let sink = file::sink(out).encoding(encoding);
                if let Some(field) = sink.path_fields()?.iter().find(|field| !Candle::COLUMNS.contains(&field.as_str()))
                {
                    return Err(
                        ConnectorError::invalid(format!("--out names `{field}`, which a candle doesn't have")).into()
                    );
                }
                candles(trades, &options).write(sink)
            }
            (None, None) => candles(trades, &options).write(stdout::sink().encoding(encoding)),
        }
        let CandleOptions { interval, time_zone, unique, fill, bars, .. } = options;
        let (offset, session) = (self.offset.map(|it| it.to_string()), self.session.map(|it| it.to_string()));
        let (interval, time_zone, is_csv) = (interval.to_string(), time_zone.to_string(), syntax == Syntax::Csv);
        let service = outlet.map(|outlet| outlet.service);
        let recipe =
            Recipe::Candles { interval, time_zone, unique, fill, is_csv, follow, service, offset, session, bars };
        Ok(pipeline.recipe(serde_json::to_string(&recipe).expect("text and flags always encode")))
    }

    /// The topic or the stream that is read, if it isn't files.
    fn input_address(&self) -> Result<Option<Address>, ConnectorError> {
        match self.files.iter().find_map(|file| Address::parse(file).transpose()).transpose()? {
            Some(address) if self.files.len() > 1 => Err(ConnectorError::invalid(format!(
                "`{}` can't be read with other input; name it alone, or write a job file with several sources",
                address.name
            ))),
            address => Ok(address),
        }
    }

    /// The format of trades whose symbol is `default_symbol`, unless they have their own.
    fn format_named(&self, default_symbol: String) -> Result<TradeFormat, ConnectorError> {
        Ok(TradeFormat { default_symbol, ..self.reading.trade_format(&self.files[0], self.unique.clone())? })
    }

    fn read_files(&self, pipeline: &Pipeline, out: Option<&Path>) -> Result<Input<Trade>, ConnectorError> {
        let files = file::source(self.files.as_slice());
        let files = if self.follow { files.follow() } else { files };
        for output in [out, self.rejects.as_deref()].into_iter().flatten() {
            files.check_not_overwritten_by(output)?;
        }
        // Under a glob that is followed, the first file may be another when the command is run again, or may not be there.
        let symbol = match self.follow {
            true => symbol_of_pattern(&self.files[0]),
            false => symbol_of_file(&files.paths()?[0]),
        };
        Ok(pipeline.read(files.format(self.format_named(symbol)?)))
    }
}

impl Reading {
    pub fn trade_format(&self, first_file: &Path, unique: Option<String>) -> Result<TradeFormat, ConnectorError> {
        let Reading {
            time,
            price,
            quantity,
            symbol,
            time_unit,
            time_format,
            time_zone,
            decimal_mark,
            encoding,
            layout,
        } = self;
        let mut times = TimeSettings::new().unit(*time_unit).zone(time_zone.clone()).date(layout.date).option_names(
            "--time-unit",
            "--time-format",
            "--time-zone",
        );
        if let Some(pattern) = time_format {
            times = times.format(pattern);
        }
        times.check()?;
        let [time, price, quantity, symbol] = [time, price, quantity, symbol].map(Option::clone);
        let columns = ColumnChoices { time, price, quantity, symbol, unique };
        let encoding = encoding.option_name("--encoding");
        Ok(TradeFormat {
            columns,
            encoding,
            times,
            decimal_mark: *decimal_mark,
            default_symbol: symbol_of_file(first_file),
            layout: layout.stated()?,
        })
    }
}

/// A session is a filter, which no stage describes. In the name, it keeps a state folder from going on with another.
fn new_pipeline(session: Option<TradingSession>) -> Pipeline {
    Pipeline::new(session.map_or("ohlc".to_owned(), |session| format!("ohlc {session}")))
}

/// What `keyweir state` needs in order to read this command's folder. It is stored there.
#[derive(Serialize, Deserialize)]
enum Recipe {
    Candles {
        interval: String,
        time_zone: String,
        unique: bool,
        fill: bool,
        is_csv: bool,
        #[serde(default)]
        follow: bool,
        /// Where the candles went, if not to a file.
        service: Option<Service>,
        offset: Option<String>,
        session: Option<String>,
        bars: Option<BarSize>,
    },
}

/// The stages of the run that stored `recipe`, if it is one of this command's, with no input.
pub fn stored_pipeline(recipe: &str) -> Option<Pipeline> {
    let Recipe::Candles { interval, time_zone, unique, fill, is_csv, follow, service, offset, session, bars } =
        serde_json::from_str(recipe).ok()?;
    let offset = offset.map_or(Some(Span::ZERO), |offset| Span::parse_signed(&offset).ok())?;
    let (interval, time_zone) = (interval.parse().ok()?, time_zone.parse().ok()?);
    let session = session.map(|session| session.parse()).transpose().ok()?;
    let options = CandleOptions { interval, time_zone, unique, fill, follow, offset, session, bars };
    // The size of the results decides how many timers each entry of the log fires.
    let encoding = Encoding::new(if is_csv { Syntax::Csv } else { Syntax::JsonLines }).columns(Candle::COLUMNS);
    let pipeline = new_pipeline(session);
    let trades = pipeline.read(memory::source(Vec::<Trade>::new())).arrival_time();
    match service {
        Some(service) => Address::blank(service)?.write(candles(trades, &options), encoding),
        None => candles(trades, &options).write(stdout::sink().encoding(encoding)),
    }
    Some(pipeline)
}

/// What comes before a glob's first wildcard, as `BTC` in `BTC-*.csv`.
fn symbol_of_pattern(pattern: &Path) -> String {
    let name = symbol_of_file(pattern);
    let Some((start, _)) = name.split_once(['*', '?', '[']).filter(|_| !pattern.exists()) else { return name };
    Some(start.trim_end_matches(['-', '_', '.'])).filter(|start| !start.is_empty()).unwrap_or("trades").to_owned()
}

/// Refuses outputs that would overwrite each other.
fn check_outputs(out: Option<&Path>, rejects: Option<&Path>) -> Result<(), ConnectorError> {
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
