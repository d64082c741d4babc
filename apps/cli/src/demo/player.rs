//! Posts the trades to the job as their times pass, as any client would.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::time::{Duration, Instant};

use keyweir::{ConnectorError, Decimal, Job, Key, Timestamp};
use keyweir_trading::Trade;
use serde::Serialize;
use serde_json::Value;
use tokio::sync::watch;

use super::feed::Feed;

/// Each request costs several commits on each node, and the eye needs no more.
const BEAT: Duration = Duration::from_millis(200);
const REQUEST_BYTES: usize = 1 << 20;

/// How far the playing has come.
#[derive(Clone, Default, Serialize)]
pub struct Progress {
    /// How many trades the job has taken, and whether those are all.
    trades: u64,
    is_over: bool,
    /// How many of a file's records are no trades, and what is wrong with the first.
    unreadable: usize,
    first_unreadable: Option<String>,
    notes: BTreeSet<String>,
    /// Why the trades can't be read.
    failure: Option<String>,
}

struct Player<'a, F> {
    find_job: F,
    progress: &'a watch::Sender<Progress>,
    /// The trades that are due, and how many they are.
    lines: String,
    trades: u64,
    requests: u64,
}

/// Plays the feed to its end. `find_job` gives the job as a living node has it.
pub async fn play(feed: Feed, find_job: impl Fn() -> Option<Job>, progress: watch::Sender<Progress>) {
    let player = Player { find_job, progress: &progress, lines: String::new(), trades: 0, requests: 0 };
    let failure = player.play(&feed).await.err().map(|error| error.to_string());
    progress.send_modify(|progress| (progress.is_over, progress.failure) = (true, failure));
}

impl<F: Fn() -> Option<Job>> Player<'_, F> {
    async fn play(mut self, feed: &Feed) -> Result<(), ConnectorError> {
        let (mut tape, started) = (feed.tape.open().await?, Instant::now());
        let (mut latest, mut played) = (None, Duration::ZERO);
        while let Some(block) = tape.next().await? {
            self.progress.send_modify(|progress| {
                progress.unreadable += block.unreadable.len();
                progress.first_unreadable = progress.first_unreadable.take().or(block.unreadable.into_iter().next());
                progress.notes.extend(block.notes);
            });
            for (time, trade) in block.trades {
                let gap = latest.map_or(Duration::ZERO, |latest| time.saturating_duration_since(latest));
                (played, latest) = (played + gap.min(feed.longest_gap()), latest.max(Some(time)));
                while played > feed.head_start + started.elapsed().mul_f64(feed.speed) {
                    tokio::join!(self.post(), tokio::time::sleep(BEAT));
                }
                self.add(time, &trade);
                self.trades += 1;
                if self.lines.len() >= REQUEST_BYTES {
                    self.post().await;
                }
            }
        }
        // A trade of nothing makes no candle, and its time closes the last ones.
        if let Some(latest) = latest {
            let nothing = Trade { symbol: Key::new("-"), price: Decimal::ZERO, quantity: Decimal::ZERO, id: None };
            self.add(feed.grid().window(latest).1.saturating_add(feed.lag.to_duration()), &nothing);
        }
        self.post().await;
        Ok(())
    }

    fn add(&mut self, time: Timestamp, Trade { symbol, price, quantity, .. }: &Trade) {
        let symbol = Value::from(symbol.as_str());
        let _ = writeln!(self.lines, r#"{{"time":"{time}","symbol":{symbol},"price":{price},"quantity":{quantity}}}"#);
    }

    /// Tries until a node has taken them. The key makes it safe to send them again after a crash.
    async fn post(&mut self) {
        while !self.lines.is_empty() {
            if let Some(job) = (self.find_job)()
                && job.send(&self.lines, Some(&self.requests.to_string())).await.is_ok()
            {
                self.progress.send_modify(|progress| progress.trades = self.trades);
                self.requests += 1;
                self.lines.clear();
            } else {
                tokio::time::sleep(BEAT).await;
            }
        }
    }
}
