//! Each sensor's average temperature over the last five minutes, once a minute.

use std::time::Duration;

use keyweir::aggregate::average;
use keyweir::window::Sliding;
use keyweir::{Node, Pipeline, Span, Timestamp, memory, stdout};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Reading {
    sensor: String,
    time: Timestamp,
    celsius: i32,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let start: Timestamp = "2025-03-03T10:00:00Z".parse()?;
    let readings = (0..).zip([18, 19, 21, 24, 23, 20]).map(|(minute, celsius)| Reading {
        sensor: "greenhouse".into(),
        time: start.saturating_add(Duration::from_mins(minute)),
        celsius,
    });

    let pipeline = Pipeline::new("temperatures");
    pipeline
        .read(memory::source(readings))
        .event_time(|reading| reading.time, Duration::from_secs(10))
        .key_by(|reading| &reading.sensor)
        .window(Sliding::new(Span::minutes(5), Span::minutes(1)))
        .aggregate("five minutes", average(|reading: &Reading| reading.celsius))
        .write(stdout::sink());

    Node::temporary().await?.submit(pipeline).await?.finished().await?;
    Ok(())
}
