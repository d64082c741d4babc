//! A stream that holds its shards to Kinesis's limits.

use std::time::Duration;

/// The records and the bytes that a shard takes in a second.
const LIMITS: [f64; 2] = [1000.0, 1e6];

/// Amazon doesn't say how a second is counted, so the flow control must do well with either.
#[derive(Clone, Copy, Debug)]
pub enum Counting {
    /// A shard's allowance fills steadily, up to one second's worth.
    TokenBucket,
    /// It is renewed as each second starts.
    FixedWindow,
}

#[derive(Clone)]
struct Shard {
    allowance: [f64; 2],
    filled_at: Duration,
}

pub struct Shards {
    counting: Counting,
    shards: Vec<Shard>,
    taken: [f64; 2],
    /// The seconds that the shards before the present ones were open, in all, and when those were opened.
    closed_seconds: f64,
    opened_at: Duration,
}

impl Shards {
    pub fn new(count: u32, counting: Counting) -> Self {
        let mut new =
            Self { counting, shards: Vec::new(), taken: [0.0; 2], closed_seconds: 0.0, opened_at: Duration::ZERO };
        new.reshard(Duration::ZERO, count);
        new
    }

    pub fn count(&self) -> u32 {
        self.shards.len() as u32
    }

    fn shard_seconds(&self, now: Duration) -> f64 {
        self.closed_seconds + f64::from(self.count()) * (now - self.opened_at).as_secs_f64()
    }

    /// Replaces the shards by `count` equal ones, at the start of a second. They get no allowance for time before that.
    pub fn reshard(&mut self, now: Duration, count: u32) {
        let allowance = if matches!(self.counting, Counting::FixedWindow) { LIMITS } else { [0.0; 2] };
        (self.closed_seconds, self.opened_at) = (self.shard_seconds(now), now);
        self.shards = vec![Shard { allowance, filled_at: now }; count as usize];
    }

    /// Stores a record whose key has this hash, unless its shard is over a limit.
    pub fn put(&mut self, now: Duration, hash: u32, bytes: usize) -> bool {
        let index = (u64::from(hash) * u64::from(self.count())) >> 32;
        let (shard, cost) = (&mut self.shards[index as usize], [1.0, bytes as f64]);
        let seconds = match self.counting {
            Counting::TokenBucket => (now - shard.filled_at).as_secs_f64(),
            Counting::FixedWindow => (now.as_secs() - shard.filled_at.as_secs()) as f64,
        };
        shard.allowance = [0, 1].map(|at| (shard.allowance[at] + LIMITS[at] * seconds).min(LIMITS[at]));
        shard.filled_at = now;
        let fits = (0..2).all(|at| cost[at] <= shard.allowance[at]);
        if fits {
            shard.allowance = [0, 1].map(|at| shard.allowance[at] - cost[at]);
            self.taken = [0, 1].map(|at| self.taken[at] + cost[at]);
        }
        fits
    }

    /// The share of its capacity that the stream has used, by the limit that it came closer to.
    pub fn usage(&self, now: Duration) -> f64 {
        (self.taken[0] / LIMITS[0]).max(self.taken[1] / LIMITS[1]) / self.shard_seconds(now)
    }
}
