//! Spaces out a poll whose cost grows with the number of things that it looks at.

use std::time::Duration;

/// A poll rests this many times as long as it works, so it takes under 2% of a core.
const REST_PER_WORK: u32 = 60;
const LONGEST_REST: Duration = Duration::from_secs(10);

/// Says how long a poll should rest.
#[derive(Debug, Default)]
pub struct Pace {
    last_cost: Duration,
}

impl Pace {
    /// The rest after a poll that took `cost`. One slow poll counts for nothing, since it may have had real work to do.
    pub fn rest_after(&mut self, cost: Duration) -> Duration {
        let usual = std::mem::replace(&mut self.last_cost, cost).min(cost);
        usual.saturating_mul(REST_PER_WORK).min(LONGEST_REST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_poll_that_stays_slow_rests_long() {
        let mut pace = Pace::default();
        let rests = [900, 1, 900, 10, 10, 900, 900].map(|ms| pace.rest_after(Duration::from_millis(ms)).as_millis());
        assert_eq!(rests, [0, 60, 60, 600, 600, 600, 10_000]);
    }
}
