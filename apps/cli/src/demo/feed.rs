//! The demo's trades, and the job that makes candles of them.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use keyweir::{Grid, Span, TimeZone, Timestamp, file};

use super::market::Market;
use super::tape::Tape;
use crate::exit::Usage;
use crate::ohlc::Reading;

pub const JOB: &str = "demo";
pub const TABLE: &str = "chart";

/// How many of each symbol's candles the table keeps: an hour of the market's.
const KEPT_CANDLES: u32 = 360;
/// How many candles' worth of trades the page can list for a key.
const HISTORY_CANDLES: u32 = 12;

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

/// One playing of the trades.
#[derive(Clone)]
pub struct Feed {
    pub tape: Tape,
    /// How much of the tape's time is due at once, and how many of its seconds in each one after that.
    pub head_start: Duration,
    pub speed: f64,
    interval: Span,
    time_zone: TimeZone,
    pub lag: Span,
    /// Where the trades come from, for the page.
    pub origin: String,
}

impl Choices {
    /// The trades, from their beginning.
    pub async fn feed(&self) -> anyhow::Result<Feed> {
        let interval =
            self.interval.unwrap_or(if self.trades.is_some() { Span::minutes(1) } else { Span::seconds(10) });
        let candle = interval.to_duration();
        let (tape, head_start, speed, origin) = match &self.trades {
            Some(path) => {
                // The first candle closes at once, so the chart isn't empty at a low speed.
                let origin = format!("{}, at {} times its own speed", path.display(), self.speed);
                (self.file(path).await?, candle * 2, self.speed, origin)
            }
            None => {
                // Opening as a candle does gives one seed the same candles on every run.
                let (now, size_ms) = (Timestamp::from(SystemTime::now()), candle.as_millis() as i64);
                let opens_at = Timestamp::from_millis((now.as_millis() / size_ms - i64::from(KEPT_CANDLES)) * size_ms);
                let tape = Tape::Market(Market { seed: self.seed, opens_at });
                (tape, now.saturating_duration_since(opens_at), 1.0, "a made-up market".to_owned())
            }
        };
        Ok(Feed { tape, head_start, speed, interval, time_zone: self.reading.time_zone.clone(), lag: self.lag, origin })
    }

    async fn file(&self, path: &Path) -> anyhow::Result<Tape> {
        if !path.is_file() {
            let why =
                if path.exists() { "is not a plain file, which the comparison reads again" } else { "doesn't exist" };
            return Err(Usage::error(format!("--trades {} {why}", path.display())));
        }
        let tape = async { Tape::of_file(file::source(path).format(self.reading.trade_format(path, None)?)).await };
        Ok(tape.await.map_err(keyweir::Error::from)?)
    }
}

impl Feed {
    pub fn grid(&self) -> Grid {
        Grid::new(self.interval, Span::ZERO, self.time_zone.clone()).expect("the interval is at least a second")
    }

    /// How long a candle stays in the table after it has closed.
    pub fn life(&self) -> Duration {
        self.interval.to_duration() * KEPT_CANDLES
    }

    /// A longer pause in the trades, such as a night, takes only this long.
    pub fn longest_gap(&self) -> Duration {
        self.interval.to_duration() * 2
    }

    pub fn job_file(&self) -> String {
        include_str!("job.toml")
            .replace("{history}", &Span::from(self.interval.to_duration() * HISTORY_CANDLES).to_string())
            .replace("{lag}", &self.lag.to_string())
            .replace("{interval}", &self.interval.to_string())
            .replace("{time_zone}", &self.time_zone.to_string())
            .replace("{life}", &Span::from(self.life()).to_string())
    }
}
