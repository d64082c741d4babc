//! The demo's trades, and the job that makes candles of them.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use keyweir::{Grid, Pipeline, SnapshotPolicy, Span, Timestamp, file};
use keyweir_trading::{CandleOptions, candles};

use super::market::Market;
use super::pacing::{Pace, Paced};
use super::tape::Tape;
use crate::exit::Usage;
use crate::ohlc::Reading;

pub const JOB: &str = "demo";
pub const TABLE: &str = "chart";

/// How many of each symbol's candles the table keeps: an hour of the market's.
const KEPT_CANDLES: u32 = 360;
/// How many candles' worth of trades the page can list for a key.
const HISTORY_CANDLES: u32 = 12;
/// Few enough to follow by eye as they move.
const KEY_GROUPS: u32 = 6;
/// The default would let the logs grow for many minutes at this trickle.
const SNAPSHOT_INTERVAL: Duration = Duration::from_secs(20);
const MAX_AHEAD: Duration = Duration::from_hours(24);

#[derive(clap::Args)]
#[group(id = "feed")]
pub struct Choices {
    /// Decides the made-up market's trades
    #[arg(long, value_name = "N", default_value_t = 1, conflicts_with = "trades")]
    seed: u64,
    /// Replay this file in place of the market: trades as CSV or JSON Lines, compressed or not
    #[arg(long, value_name = "FILE")]
    trades: Option<PathBuf>,
    /// How many of the file's seconds are played in one
    #[arg(long, value_name = "N", default_value = "60", value_parser = parse_speed, requires = "trades")]
    speed: f64,
    /// The size of a candle, from 1s to 1w [default: 10s, or 1m for a file]
    #[arg(long, value_name = "SIZE", value_parser = parse_interval, requires = "trades")]
    interval: Option<Span>,
    /// How far out of order trades may be; later ones are rejected
    #[arg(long, value_name = "DURATION", default_value = "2s")]
    lag: Span,
    #[command(flatten)]
    reading: Reading,
}

fn parse_speed(text: &str) -> Result<f64, &'static str> {
    let speed = text.parse().ok().filter(|speed| (0.001..=1e9).contains(speed));
    speed.ok_or("it must be a number from 0.001 to 1000000000")
}

fn parse_interval(text: &str) -> Result<Span, String> {
    let interval = text.parse::<Span>().map_err(|error| error.to_string())?;
    let is_fit = (Duration::from_secs(1)..=Span::weeks(1).to_duration()).contains(&interval.to_duration());
    if is_fit { Ok(interval) } else { Err("it must be from 1s to 1w".to_owned()) }
}

fn now() -> Timestamp {
    SystemTime::now().into()
}

/// The job rejects a trade whose time is after this.
pub fn horizon() -> Timestamp {
    now().saturating_add(MAX_AHEAD)
}

/// One playing of the trades.
#[derive(Clone)]
pub struct Feed {
    pub trades: Paced,
    pub options: CandleOptions,
    pub lag: Duration,
    /// Where the trades come from, for the page.
    pub origin: String,
}

impl Choices {
    /// Starts to play the trades from their beginning.
    pub async fn play(&self) -> anyhow::Result<Feed> {
        let interval =
            self.interval.unwrap_or(if self.trades.is_some() { Span::minutes(1) } else { Span::seconds(10) });
        let (candle, lag) = (interval.to_duration(), self.lag.to_duration());
        let (tape, head_start, speed, origin) = match &self.trades {
            Some(path) => {
                // The first candle closes at once, so the chart isn't empty at a low speed.
                let origin = format!("{}, at {} times its own speed", path.display(), self.speed);
                (self.file(path).await?, candle * 2, self.speed, origin)
            }
            None => {
                // Opening as a candle does gives one seed the same candles on every run.
                let (now, size_ms) = (now(), candle.as_millis() as i64);
                let opens_at = Timestamp::from_millis((now.as_millis() / size_ms - i64::from(KEPT_CANDLES)) * size_ms);
                let tape = Tape::new(Market::new(self.seed, opens_at)?).await?;
                (tape, now.saturating_duration_since(opens_at), 1.0, "a made-up market".to_owned())
            }
        };
        let pace = Pace { started: Instant::now(), head_start, speed, longest_gap: candle * 2 };
        let options = CandleOptions { interval, time_zone: self.reading.time_zone.clone(), ..CandleOptions::default() };
        Ok(Feed { trades: Paced { tape, pace }, options, lag, origin })
    }

    async fn file(&self, path: &Path) -> anyhow::Result<Tape> {
        if !path.is_file() {
            let why =
                if path.exists() { "is not a plain file, which a failover must read again" } else { "doesn't exist" };
            return Err(Usage::error(format!("--trades {} {why}", path.display())));
        }
        let tape = async { Tape::new(file::source(path).format(self.reading.trade_format(path, None)?)).await };
        Ok(tape.await.map_err(keyweir::Error::from)?)
    }
}

impl Feed {
    pub fn grid(&self) -> Grid {
        let CandleOptions { interval, time_zone, .. } = &self.options;
        Grid::new(*interval, Span::ZERO, time_zone.clone()).expect("the interval is at least a second")
    }

    /// How long a candle stays in the table after it has closed.
    pub fn life(&self) -> Duration {
        self.options.interval.to_duration() * KEPT_CANDLES
    }

    /// The job, which each node must be given.
    pub fn pipeline(&self) -> Pipeline {
        let pipeline = Pipeline::new(JOB)
            .key_groups(KEY_GROUPS)
            .history(self.options.interval.to_duration() * HISTORY_CANDLES)
            .snapshot(SnapshotPolicy::new().interval(SNAPSHOT_INTERVAL));
        // A slow replay is not idle.
        let input = pipeline.read(self.trades.clone()).max_ahead(MAX_AHEAD).idle(Duration::from_hours(24 * 365));
        candles(input.source_time(self.lag), &self.options)
            .key_with(|candle| (candle.symbol.clone(), candle.window_start.to_string()))
            .expiring_table(TABLE, self.life());
        pipeline
    }
}
