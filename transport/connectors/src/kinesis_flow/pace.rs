//! How large a writer's requests are, and how long it sleeps between them.

use std::time::Duration;

/// What Kinesis lets one shard take in a second.
const SHARD_RECORDS: f64 = 1000.0;
const SHARD_BYTES: f64 = 1e6;
/// The most that Kinesis takes in a request.
const REQUEST_RECORDS: f64 = 500.0;
/// Under the 5 MiB that every implementation takes.
const REQUEST_BYTES: f64 = 4e6;
/// A full batch is a writer's share of the stream for this long: several round trips, yet a small part of the second
/// over which Kinesis counts.
const BATCH_SECONDS: f64 = 0.25;
/// Throttling shrinks the batch to this share at most. The sleep does the rest.
const LEAST_SHARE: f64 = 0.5;
/// Kinesis counts by the second, so a longer sleep would only delay the recovery.
const MOST_SLEEP_SECONDS: f64 = 1.0;
/// A record of many batches' size is followed by no more than this many sleeps.
const MOST_WEIGHT: f64 = 4.0;

// These are for each second of throttling or of calm, not for each reply: a shard whose second is used up refuses
// every request until the next one, and a writer with short round trips would overreact.
/// Throttling stretches the time from one request to the next by this share, and shrinks the batch by that one.
const STRETCH: f64 = 0.5;
const SHRINK: f64 = 0.2;
/// Calm takes this share off the sleep, and then these seconds so that it reaches zero, and gives the batch this back.
const FALL: f64 = 0.1;
const FALL_SECONDS: f64 = 0.002;
const GROWTH: f64 = 0.02;

/// Each refused batch adds this too, which gets the sleep off zero quickly.
const STEP_SECONDS: f64 = 0.002;
/// Throttling has stopped once the next request has been this long without it.
const CALM_AFTER: Duration = Duration::from_millis(300);
/// Refusals below this share of a request put the calm off only in part, or stray failures would keep the sleep up.
const STRAY_SHARE: f64 = 0.05;

pub(super) struct ShardRate {
    shards: u32,
    writers: u32,
    /// The share of a full batch that is sent.
    share: f64,
    sleep_seconds: f64,
    /// Whether the last request came closer to a batch's bytes than to its records.
    is_bound_by_bytes: bool,
    /// The start of the calm that has not been counted yet.
    calm_from: Duration,
}

impl ShardRate {
    pub fn new(shards: u32, writers: u32) -> Self {
        Self { shards, writers, share: 1.0, sleep_seconds: 0.0, is_bound_by_bytes: false, calm_from: Duration::ZERO }
    }

    /// The writer's speed follows the shards at once: by its batch, or by its sleep where the batch is at its limit.
    pub fn set_shards(&mut self, shards: u32) {
        let batch_a_shard = |pace: &Self| {
            (if pace.is_bound_by_bytes { pace.full_batch_bytes() } else { pace.full_batch() }) / pace.own_shards()
        };
        let before = batch_a_shard(self);
        self.shards = shards;
        self.sleep_seconds = (self.sleep_seconds * (batch_a_shard(self) / before)).min(MOST_SLEEP_SECONDS);
    }

    fn full_batch_bytes(&self) -> f64 {
        (self.own_shards() * SHARD_BYTES * BATCH_SECONDS).min(REQUEST_BYTES)
    }

    fn full_batch(&self) -> f64 {
        (self.own_shards() * SHARD_RECORDS * BATCH_SECONDS).min(REQUEST_RECORDS)
    }

    fn own_shards(&self) -> f64 {
        f64::from(self.shards.max(1)) / f64::from(self.writers.max(1))
    }

    /// This writer's share of what the stream takes in `time`.
    pub fn records_in(&self, time: Duration) -> usize {
        (self.own_shards() * SHARD_RECORDS * time.as_secs_f64()) as usize
    }

    pub fn batch_records(&self) -> usize {
        (self.full_batch() * self.share).max(1.0) as usize
    }

    pub fn batch_bytes(&self) -> usize {
        (self.full_batch_bytes() * self.share).max(1.0) as usize
    }

    pub fn sleep(&self) -> Duration {
        Duration::from_secs_f64(self.sleep_seconds)
    }

    /// Takes note of a request, and gives its size in batches.
    pub fn weigh(&mut self, records: usize, bytes: usize) -> f64 {
        let by_records = records as f64 / self.batch_records() as f64;
        let by_bytes = bytes as f64 / self.batch_bytes() as f64;
        self.is_bound_by_bytes = by_bytes > by_records;
        by_records.max(by_bytes).min(MOST_WEIGHT)
    }

    /// The share `refused` of a request of this `weight` was not stored.
    pub fn throttle(&mut self, now: Duration, round_trip: Duration, weight: f64, refused: f64) {
        let (batches, period) = (refused * weight.min(1.0), self.sleep_seconds + round_trip.as_secs_f64());
        let seconds = batches * period.min(BATCH_SECONDS);
        let rise = period * STRETCH * seconds + STEP_SECONDS * batches;
        self.sleep_seconds = (self.sleep_seconds + rise).min(MOST_SLEEP_SECONDS);
        self.share = (self.share * (1.0 - SHRINK * seconds)).max(LEAST_SHARE);
        let unrest = (self.sleep().mul_f64(weight) + CALM_AFTER).mul_f64((refused / STRAY_SHARE).min(1.0));
        self.calm_from = self.calm_from.max(now + unrest);
    }

    /// Counts the calm up to `now`.
    pub fn relax(&mut self, now: Duration) {
        let Some(calm) = now.checked_sub(self.calm_from) else { return };
        let seconds = calm.as_secs_f64();
        self.sleep_seconds = (self.sleep_seconds * (1.0 - FALL * seconds) - FALL_SECONDS * seconds).max(0.0);
        self.share = (self.share + GROWTH * seconds).min(1.0);
        self.calm_from = now;
    }
}
