//! What a message between two nodes costs them, and costs the NATS server.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use keyweir_bus::nats::{self, NatsOptions};
use keyweir_state::StoreId;
use keyweir_tests::NatsServer;
use tokio::sync::Semaphore;

use crate::contest::Usage;

/// The size of the messages, how many are under way at once, and how many are sent in all.
const LOADS: [(usize, u32, u32); 3] = [(100, 1, 50_000), (100, 100, 1_000_000), (64 << 10, 16, 40_000)];
const PATIENCE: Duration = Duration::from_secs(10);

#[tokio::main(flavor = "current_thread")]
pub async fn measure() -> anyhow::Result<()> {
    println!("\nmessages: CPU time for each, from one node to another");
    let (server, arrived) = (NatsServer::start(""), Arc::new(Semaphore::new(0)));
    let options = NatsOptions::new(server.url());
    let (sender, _) = nats::connect(&options, StoreId(1)).await?;
    let (receiver, _) = nats::connect(&options, StoreId(2)).await?;
    let arrivals = arrived.clone();
    receiver.listen(Box::new(move |_| arrivals.add_permits(1)));
    let cpu_s = || anyhow::Ok([Usage::of(std::process::id())?.cpu_s, Usage::of(server.id())?.cpu_s]);
    for (bytes, at_once, count) in LOADS {
        let (message, before) = (Bytes::from(vec![1; bytes]), cpu_s()?);
        for _ in 0..count / at_once {
            (0..at_once).for_each(|_| sender.send(StoreId(2), message.clone()));
            let all = tokio::time::timeout(PATIENCE, arrived.acquire_many(at_once)).await;
            all.context("a message was lost")??.forget();
        }
        let after = cpu_s()?;
        let [nodes, nats] = [0, 1].map(|index| (after[index] - before[index]) * 1e6 / f64::from(count));
        println!("  {bytes:5} bytes, {at_once:3} at once: {nodes:5.1} µs in the two nodes, {nats:5.1} µs in NATS");
    }
    Ok(())
}
