//! Does what the flow control says.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use metrics::{Counter, Gauge, counter, gauge};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::client::Client;
use crate::kinesis_flow::{FlowAction, FlowControl};
use crate::{ConnectorError, Output, SinkWriter, Takeover, message};

/// How often the number of shards is looked up, and the metrics of an idle writer are brought up to date.
const TICK: Duration = Duration::from_secs(1);
/// Throttling is no error, but a stream that stores nothing for this long is one that the job's status should name.
const STALL: Duration = Duration::from_secs(30);

/// A flow control, with its clock and its metrics.
struct Metered {
    flow: Mutex<FlowControl>,
    opened_at: Instant,
    batch_size: Gauge,
    sleep_seconds: Gauge,
}

impl Metered {
    fn with<R>(&self, act: impl FnOnce(&mut FlowControl, Duration) -> R) -> R {
        let mut flow = self.flow.lock().unwrap_or_else(PoisonError::into_inner);
        let outcome = act(&mut flow, self.opened_at.elapsed());
        self.batch_size.set(flow.batch_size() as f64);
        self.sleep_seconds.set(flow.sleep().as_secs_f64());
        outcome
    }
}

pub(super) struct Writer {
    client: Arc<Client>,
    flow: Arc<Metered>,
    refused: Counter,
    /// Dropping it ends the task that follows resharding.
    _follower: JoinSet<()>,
}

impl Writer {
    pub async fn open(
        client: Arc<Client>,
        takeover: &Takeover,
        writers: u32,
        keeps_order: bool,
    ) -> Result<Self, ConnectorError> {
        let shards = client.summary().await?.open_shards;
        let labels =
            [("job", takeover.job.clone()), ("stage", takeover.stage.clone()), ("writer", takeover.writer.to_string())];
        let flow = Arc::new(Metered {
            flow: Mutex::new(FlowControl::new(shards, writers, keeps_order)),
            opened_at: Instant::now(),
            batch_size: gauge!("keyweir_kinesis_batch_size", &labels),
            sleep_seconds: gauge!("keyweir_kinesis_sleep_seconds", &labels),
        });
        let mut follower = JoinSet::new();
        follower.spawn(follow(client.clone(), flow.clone()));
        let refused = counter!("keyweir_kinesis_throttled_records_total", &labels);
        Ok(Self { client, flow, refused, _follower: follower })
    }
}

impl Drop for Writer {
    /// The writer may be going to another node, and its last figures must not stay behind.
    fn drop(&mut self) {
        self.flow.batch_size.set(0.0);
        self.flow.sleep_seconds.set(0.0);
    }
}

async fn follow(client: Arc<Client>, flow: Arc<Metered>) {
    loop {
        flow.with(FlowControl::handle_tick);
        sleep(TICK).await;
        // An old count costs only speed, and a fault that matters shows in the next write.
        if let Ok(summary) = client.summary().await {
            flow.with(|flow, _| flow.handle_shards(summary.open_shards));
        }
    }
}

fn record<'a>(result: &Output<'a>) -> Result<(&'a str, &'a [u8]), ConnectorError> {
    let (key, data) = message::unpack(result.bytes)?;
    let key = key.and_then(|key| str::from_utf8(key).ok());
    Ok((key.ok_or_else(|| ConnectorError::failed("the state holds a result for Kinesis that has no key"))?, data))
}

#[async_trait]
impl SinkWriter for Writer {
    fn batch_limit(&self) -> usize {
        self.flow.with(|flow, _| flow.batch_limit())
    }

    async fn write(&mut self, results: &[Output<'_>], _: &[u8]) -> Result<Vec<u8>, ConnectorError> {
        let records = results.iter().map(record).collect::<Result<Vec<_>, _>>()?;
        let sizes = records.iter().map(|(key, data)| (*key, key.len() + data.len()));
        self.flow.with(|flow, now| flow.handle_records(now, sizes));
        let mut progress_at = Instant::now();
        loop {
            let request: Vec<_> = match self.flow.with(FlowControl::poll) {
                FlowAction::Send(picked) => picked.into_iter().map(|index| records[index]).collect(),
                FlowAction::Wait(until) => {
                    sleep_until(self.flow.opened_at + until).await;
                    continue;
                }
                FlowAction::Done => return Ok(Vec::new()),
            };
            let refusals = self.client.put(&request).await?;
            let stored: Vec<_> = refusals.iter().map(Option::is_none).collect();
            self.flow.with(|flow, now| flow.handle_reply(now, &stored));
            self.refused.increment(refusals.iter().flatten().count() as u64);
            if stored.contains(&true) {
                progress_at = Instant::now();
            } else if let Some(code) = refusals.iter().flatten().next().filter(|_| progress_at.elapsed() > STALL) {
                let place = &self.client.place;
                return Err(ConnectorError::transient(format_args!(
                    "{place} has stored nothing for {STALL:?}: {code}"
                )));
            }
        }
    }
}
