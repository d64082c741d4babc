//! The pages of each visit to a site. A visit ends after half an hour with no click.

use std::time::Duration;

use keyweir::aggregate::list;
use keyweir::window::Session;
use keyweir::{Node, Pipeline, Span, Timestamp, memory, stdout};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Click {
    user: String,
    time: Timestamp,
    page: String,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut clicks = Vec::new();
    for (user, time, page) in [
        ("ada", "2025-03-03T09:00:00Z", "/"),
        ("bob", "2025-03-03T09:05:00Z", "/prices"),
        ("ada", "2025-03-03T09:31:00Z", "/checkout"),
        // This one comes out of order, and joins Ada's two visits into one.
        ("ada", "2025-03-03T09:29:00Z", "/basket"),
        ("bob", "2025-03-03T11:00:00Z", "/"),
    ] {
        clicks.push(Click { user: user.into(), time: time.parse()?, page: page.into() });
    }

    let pipeline = Pipeline::new("visits");
    pipeline
        .read(memory::source(clicks))
        .event_time(|click| click.time, Duration::from_mins(5))
        .key_by(|click| &click.user)
        .window(Session::with_gap(Span::minutes(30)))
        .aggregate("visit", list(|click: &Click| click.page.clone()))
        .write(stdout::sink());

    Node::temporary().await?.submit(pipeline).await?.finished().await?;
    Ok(())
}
