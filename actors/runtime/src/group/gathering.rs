//! How long an endless split is left to gather records after a small chunk.
//!
//! A chunk costs every key group a log entry, however small it is. So a split isn't read again until the chunks before have been
//! acknowledged, and its chunks grow with the load. If its records only go into windows, nothing can come of them before the next
//! window closes. A live stream's times keep pace with the clock, so the split is then left until that moment, and finds the way clear.

use std::time::Duration;

use keyweir_state::Timestamp;

/// No split is left for longer.
pub(super) const LONGEST_GATHERING: Duration = Duration::from_millis(25);

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Pause {
    pub until: Duration,
    pub awaits_acknowledgement: bool,
}

#[derive(Default)]
pub(super) struct Gathering {
    /// When the last chunk was read, and the split's watermark after it.
    last: Option<(Duration, Timestamp)>,
    /// How far its times have fallen behind the clock. A reader whose chunks have a limit may do that because of the pauses.
    behind: Duration,
    /// The time that the next chunk is meant to take the watermark past.
    aim: Option<Timestamp>,
    /// The last such time that a chunk has missed.
    missed: Option<Timestamp>,
}

impl Gathering {
    /// The pause after a chunk that was read `at`, and left this `watermark`. No result is due until that passes `closing`.
    pub fn after(&mut self, at: Duration, watermark: Timestamp, closing: Timestamp) -> Pause {
        let ahead = |later: Timestamp, earlier: Timestamp| {
            Duration::from_nanos(later.as_nanos().saturating_sub(earlier.as_nanos()).try_into().unwrap_or(0))
        };
        let keeps_pace = |(then, before)| {
            let (passed, gained) = (at.saturating_sub(then), ahead(watermark, before));
            // No two clocks run quite alike.
            self.behind = (self.behind + passed - passed / 100).saturating_sub(gained);
            gained <= 2 * passed && self.behind < LONGEST_GATHERING / 2
        };
        let is_live = self.last.replace((at, watermark)).is_some_and(keeps_pace);
        let left = if is_live && closing > watermark { ahead(closing, watermark) } else { Duration::ZERO };
        // A chunk that came just too soon is followed by one more, without waiting.
        let is_first_miss = self.aim.is_some_and(|aim| watermark <= aim && self.missed.replace(aim) != Some(aim));
        let is_near = left <= LONGEST_GATHERING;
        self.aim = (is_near && !left.is_zero()).then_some(closing);
        let until = at + if is_near { left } else { LONGEST_GATHERING.min(left / 2) };
        Pause { until, awaits_acknowledgement: !is_first_miss }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pause after each chunk, which was read at one millisecond and had another as its watermark, with windows of 100 ms.
    fn pauses<const N: usize>(chunks: [(u64, i64); N]) -> [(u128, bool); N] {
        let (mut gathering, time) = (Gathering::default(), |millis| Timestamp::from_nanos(millis * 1_000_000));
        chunks.map(|(at, watermark)| {
            let pause = gathering.after(Duration::from_millis(at), time(watermark), time(watermark / 100 * 100 + 100));
            (pause.until.as_millis(), pause.awaits_acknowledgement)
        })
    }

    #[test]
    fn a_live_split_is_read_when_its_window_closes_and_not_just_before() {
        let chunks = [(1000, 40), (1002, 42), (1027, 67), (1043, 83), (1060, 101)];
        assert_eq!(pauses(chunks).map(|(until, _)| until), [1000, 1027, 1043, 1060, 1085]);
    }

    #[test]
    fn a_replay_waits_only_for_its_consumers() {
        assert_eq!(pauses([(0, 0), (1, 30), (2, 60)]), [(0, true), (1, true), (2, true)]);
    }

    #[test]
    fn a_split_that_its_pauses_leave_behind_has_none_until_it_has_caught_up() {
        let chunks = [(0, 0), (2, 2), (27, 19), (52, 36), (53, 38), (54, 55), (56, 57)];
        assert_eq!(pauses(chunks).map(|(until, _)| until), [0, 27, 52, 52, 53, 54, 77]);
    }

    #[test]
    fn a_split_whose_time_stands_still_sends_one_chunk_early_and_no_more() {
        let chunks = [(0, 90), (5, 95), (10, 99), (11, 99), (15, 99), (19, 99)];
        assert_eq!(pauses(chunks).map(|(_, awaits)| awaits), [true, true, false, true, true, true]);
    }
}
