//! After each request, the statistics of its route's response times so far. A route starts afresh after a quiet hour.

use std::time::Duration;

use keyweir::aggregate::{average, count, max, standard_deviation};
use keyweir::builtin::Running;
use keyweir::{Decimal, Node, Pipeline, Timestamp, memory, stdout};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Request {
    route: String,
    time: Timestamp,
    elapsed_ms: u32,
}

#[derive(Serialize)]
struct Statistics {
    route: String,
    time: Timestamp,
    requests: u64,
    mean_ms: Decimal,
    deviation_ms: Option<Decimal>,
    slowest_ms: u32,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut requests = Vec::new();
    for (route, time, elapsed_ms) in [
        ("/search", "2025-03-03T10:00:00Z", 120),
        ("/login", "2025-03-03T10:00:01Z", 35),
        ("/search", "2025-03-03T10:00:03Z", 95),
        ("/search", "2025-03-03T10:00:02Z", 310),
        ("/search", "2025-03-03T12:00:00Z", 80),
    ] {
        requests.push(Request { route: route.into(), time: time.parse()?, elapsed_ms });
    }

    let elapsed = |request: &Request| request.elapsed_ms;
    let statistics = (count(), average(elapsed), standard_deviation(elapsed), max(elapsed));
    let pipeline = Pipeline::new("response-times");
    pipeline
        .read(memory::source(requests))
        .event_time(|request| request.time, Duration::from_secs(5))
        .key_by(|request| &request.route)
        .process("so far", Running::new(statistics).expire(Duration::from_hours(1)))
        .map(|update| {
            let (requests, mean, deviation, slowest_ms) = update.value;
            let (mean_ms, deviation_ms) = (mean.round(1), deviation.map(|deviation| deviation.round(1)));
            Statistics { route: update.key.to_string(), time: update.time, requests, mean_ms, deviation_ms, slowest_ms }
        })
        .write(stdout::sink());

    Node::temporary().await?.submit(pipeline).await?.finished().await?;
    Ok(())
}
