//! The flow control of one Kinesis writer: what to send, and when.
//!
//! It does no I/O and reads no clock, so the simulator runs it as it is. Its caller gives it records, and then does
//! what [`FlowControl::poll`] says until that is [`FlowAction::Done`].

mod backlog;
mod pace;
#[cfg(test)]
mod tests;

use std::time::Duration;

use self::backlog::Backlog;
use self::pace::ShardRate;

/// A writer that takes over repeats the last write, and a node that stops waits for it, so it shouldn't be long.
const WRITE_TIME: Duration = Duration::from_secs(2);
const LEAST_BATCH_LIMIT: usize = 100;
/// A request that is refused whole counts for at least this share of a batch, and for twice as much each further time.
/// Otherwise a writer with one key, whose requests are tiny, would never leave a full shard alone.
const FIRST_REFUSAL_WEIGHT: f64 = 1.0 / 64.0;

/// What a writer must do next.
#[derive(Debug, PartialEq, Eq)]
pub enum FlowAction {
    /// Send these records in one request, and then call [`FlowControl::handle_reply`].
    Send(Vec<usize>),
    /// Poll again at this time.
    Wait(Duration),
    /// Kinesis has every record.
    Done,
}

struct PutRequest {
    records: Vec<usize>,
    /// Its size, in batches.
    weight: f64,
    sent_at: Duration,
}

/// See the [module](self). Times count from any fixed moment.
pub struct FlowControl {
    pace: ShardRate,
    keeps_order: bool,
    backlog: Backlog,
    in_flight: Option<PutRequest>,
    send_at: Duration,
    /// The least weight of the next request that is refused whole.
    refusal_weight: f64,
    write_started_at: Duration,
    /// How many records would have taken [`WRITE_TIME`], at the speed of the last write.
    measured_batch_limit: usize,
}

impl FlowControl {
    /// For one of `writers` that share a stream with this many open `shards`.
    pub fn new(shards: u32, writers: u32, keeps_order: bool) -> Self {
        Self {
            pace: ShardRate::new(shards, writers),
            keeps_order,
            backlog: Backlog::default(),
            in_flight: None,
            send_at: Duration::ZERO,
            refusal_weight: FIRST_REFUSAL_WEIGHT,
            write_started_at: Duration::ZERO,
            measured_batch_limit: usize::MAX,
        }
    }

    /// Takes the next write: each record's key, and its size with that key. The one before must be done.
    pub fn handle_records<'a>(&mut self, now: Duration, records: impl IntoIterator<Item = (&'a str, usize)>) {
        assert!(self.in_flight.is_none() && self.backlog.is_empty(), "the last write isn't done");
        (self.backlog, self.write_started_at) = (Backlog::new(records, self.keeps_order), now);
    }

    /// What to do now. The last request must have had its reply.
    pub fn poll(&mut self, now: Duration) -> FlowAction {
        assert!(self.in_flight.is_none(), "two requests at once could overtake each other");
        if self.backlog.is_empty() {
            return FlowAction::Done;
        }
        if now < self.send_at {
            return FlowAction::Wait(self.send_at);
        }
        self.pace.relax(now);
        let (records, bytes) = self.backlog.take(self.pace.batch_records(), self.pace.batch_bytes());
        let weight = self.pace.weigh(records.len(), bytes);
        self.in_flight = Some(PutRequest { records: records.clone(), weight, sent_at: now });
        FlowAction::Send(records)
    }

    /// Takes the reply to the last request: for each of its records, whether Kinesis stored it.
    pub fn handle_reply(&mut self, now: Duration, stored: &[bool]) {
        let PutRequest { records, mut weight, sent_at } = self.in_flight.take().expect("a reply answers a request");
        assert_eq!(records.len(), stored.len(), "a reply answers for each record");
        records.iter().zip(stored).for_each(|(record, is_stored)| self.backlog.settle(*record, *is_stored));
        let refused = stored.iter().filter(|is_stored| !**is_stored).count();
        if refused == records.len() {
            weight = weight.max(self.refusal_weight);
            self.refusal_weight = (2.0 * self.refusal_weight).min(1.0);
        } else {
            self.refusal_weight = FIRST_REFUSAL_WEIGHT;
        }
        if refused > 0 {
            self.pace.throttle(now, now.saturating_sub(sent_at), weight, refused as f64 / records.len() as f64);
        }
        self.send_at = now + self.pace.sleep().mul_f64(weight);
        if self.backlog.is_empty() {
            let time = now.saturating_sub(self.write_started_at);
            self.measured_batch_limit = (self.backlog.total() as f64 * WRITE_TIME.div_duration_f64(time)) as usize;
        }
    }

    /// Takes the number of open shards.
    pub fn handle_shards(&mut self, shards: u32) {
        self.pace.set_shards(shards);
    }

    /// Lets the sleep fall while there is nothing to send.
    pub fn handle_tick(&mut self, now: Duration) {
        self.pace.relax(now);
    }

    /// The most records in a request.
    pub fn batch_size(&self) -> usize {
        self.pace.batch_records()
    }

    /// The sleep after a full batch. A smaller request is followed by its share of that.
    pub fn sleep(&self) -> Duration {
        self.pace.sleep()
    }

    /// The most records that the next write should have.
    pub fn batch_limit(&self) -> usize {
        self.measured_batch_limit.min(self.pace.records_in(WRITE_TIME)).max(LEAST_BATCH_LIMIT)
    }
}
