//! How many of each feed's quotes make sense, each minute and in all.
//!
//! `HealthMonitor` is written on the public API alone. Its source, `actors/behaviours/src/builtin/health.rs`, shows how
//! to write a behaviour of your own.

use std::time::Duration;

use keyweir::builtin::HealthMonitor;
use keyweir::{Node, Pipeline, Timestamp, memory, stdout};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Quote {
    feed: String,
    time: Timestamp,
    bid: u32,
    ask: u32,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut quotes = Vec::new();
    for (feed, time, bid, ask) in [
        ("north", "2025-03-03T10:00:05Z", 100, 101),
        ("south", "2025-03-03T10:00:10Z", 0, 101),
        ("south", "2025-03-03T10:00:40Z", 100, 102),
        ("north", "2025-03-03T10:01:15Z", 103, 101),
        ("north", "2025-03-03T10:01:20Z", 101, 102),
        ("north", "2025-03-03T10:01:50Z", 101, 103),
    ] {
        quotes.push(Quote { feed: feed.into(), time: time.parse()?, bid, ask });
    }

    let makes_sense = |quote: &Quote| 0 < quote.bid && quote.bid < quote.ask;
    let pipeline = Pipeline::new("feed-health");
    pipeline
        .read(memory::source(quotes))
        .event_time(|quote| quote.time, Duration::from_secs(5))
        .key_by(|quote| &quote.feed)
        .process("health", HealthMonitor::new(Duration::from_mins(1), makes_sense))
        .write(stdout::sink());

    Node::temporary().await?.submit(pipeline).await?.finished().await?;
    Ok(())
}
