use std::collections::BTreeMap;
use std::time::Duration;

use keyweir_state::{StageId, Timestamp};

use super::split_times::SplitTimes;
use crate::edge::{Flow, Frontier, Raised, Switch};
use crate::entry::SentWatermarks;
use keyweir_behaviours::bugs::Bug;

/// How a source keeps time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WatermarkPolicy {
    /// How far out of order a split's records may be. With `None` nothing is late.
    pub lag: Option<Duration>,
    /// A record further ahead of the clock than this is rejected.
    pub max_ahead: Duration,
    /// A split that is caught up and silent for this long stops holding the others back.
    pub idle: Duration,
    /// Whether time follows the clock while every split is idle.
    pub advances_when_idle: bool,
    /// Whether records are stamped as they arrive, so that time is the clock.
    pub is_arrival: bool,
}

impl WatermarkPolicy {
    /// The watermark of a record, given the latest time before it in its split.
    #[inline]
    pub fn watermark(&self, latest: Timestamp) -> Timestamp {
        self.lag.map_or(Timestamp::MIN, |lag| latest.saturating_sub(lag))
    }
}

/// The greatest time of a stage that has other sources too, and since when it has stood there.
#[derive(Debug)]
struct PeerTime {
    greatest: Timestamp,
    since: Duration,
}

/// Works out a source's frontier from what its splits do. Its choices depend on the clock, so each is logged.
#[derive(Debug)]
pub struct Watermarks {
    timing: WatermarkPolicy,
    /// The splits that have not ended.
    running: SplitTimes,
    frontier: Frontier,
    next_stamp: Timestamp,
    /// Since when every split has been idle, and the watermark at that moment.
    all_idle: Option<(Duration, Timestamp)>,
    /// When it started, or a split last ended. It is `None` until the next update.
    changed_at: Option<Duration>,
    /// By the stages that it sends to.
    heard: BTreeMap<StageId, PeerTime>,
    /// The greatest time of any stage after it.
    greatest_heard: Timestamp,
}

impl Watermarks {
    /// Goes on from the last frontier that was logged.
    pub fn new(timing: WatermarkPolicy, frontier: Frontier) -> Self {
        Self {
            timing,
            running: SplitTimes::default(),
            frontier,
            next_stamp: Timestamp::MIN,
            all_idle: None,
            changed_at: None,
            heard: BTreeMap::new(),
            greatest_heard: Timestamp::MIN,
        }
    }

    /// A split is running, and has been read up to a record at `latest`.
    pub fn read(&mut self, rank: u32, latest: Timestamp) {
        self.running.read(rank, latest);
        self.frontier.latest = self.frontier.latest.max(latest);
    }

    /// A split has nothing for now. Only this can make it idle, so one that is blocked or cut off never is.
    pub fn caught_up(&mut self, rank: u32, now: Duration) {
        self.running.caught_up(rank, now);
    }

    /// A split that was caught up has records that wait for room, or its server doesn't answer. Its silence starts anew.
    pub fn held_up(&mut self, rank: u32, now: Duration) {
        self.running.held_up(rank, now);
    }

    /// A split has ended. Add its children first, or the watermark will pass their records.
    pub fn finish(&mut self, rank: u32) {
        self.running.remove(rank);
        self.changed_at = None;
    }

    /// No later record will be stamped with `clock` or an earlier time. It matters only to arrival time.
    pub fn stamped_at(&mut self, clock: Timestamp) {
        self.next_stamp = self.next_stamp.max(clock.saturating_add_nanos(1));
    }

    /// The split that holds the watermark back, unless all are idle.
    pub fn slowest(&self) -> Option<u32> {
        self.running.slowest()
    }

    /// Whether every split is idle, so that it has a use for [`Watermarks::hear`].
    pub fn is_idle(&self) -> bool {
        self.frontier.flow == Flow::Idle
    }

    /// A stage after it has had `greatest` from one of its sources. While it is idle, its watermark for each of its own
    /// consumers is that one's greatest time less its lag. So it holds no other source back, and its lag still holds.
    pub fn hear(&mut self, consumer: Option<StageId>, greatest: Timestamp, now: Duration) {
        self.greatest_heard = self.greatest_heard.max(greatest);
        if let Some(stage) = consumer
            && greatest > self.heard.get(&stage).map_or(Timestamp::MIN, |heard| heard.greatest)
        {
            self.heard.insert(stage, PeerTime { greatest, since: now });
        }
    }

    /// Every split has been silent for `silence`.
    fn follow_others(&mut self, now: Duration, silence: Duration) {
        for (&stage, heard) in &self.heard {
            let passed = if self.timing.advances_when_idle { now - heard.since } else { Duration::ZERO };
            let watermark = self.timing.watermark(heard.greatest).saturating_add(passed);
            if watermark > self.frontier.watermark_for(stage) {
                self.frontier.raised.retain(|raised| raised.stage != stage);
                self.frontier.raised.push(Raised { stage, watermark });
            }
        }
        let greatest = self.frontier.latest.max(self.greatest_heard);
        if silence >= self.timing.lag.unwrap_or_default() && !Bug::WaitThroughSilence.is_planted() {
            let released = self.frontier.ever_released.max(Some(greatest.saturating_add_nanos(1)));
            (self.frontier.released, self.frontier.ever_released) = (released, released);
        }
    }

    /// Works out the frontier, and says whether it has moved. `may_end` says that no split can be added.
    pub fn update(&mut self, now: Duration, may_end: bool) -> bool {
        let before = self.frontier.clone();
        // A split that has just ended, as a truncated file does, may have a successor that is yet to be found.
        let awaits_split = now < *self.changed_at.get_or_insert(now) + self.timing.idle;
        let lowest = self.running.lowest_busy(now, self.timing.idle);
        let (flow, watermark) = match lowest.map(|latest| self.timing.watermark(latest)) {
            _ if may_end && self.running.is_empty() => (Flow::Ended, before.watermark),
            _ if self.timing.is_arrival => (Flow::Running, self.next_stamp),
            Some(lowest) => {
                self.all_idle = None;
                (Flow::Running, lowest)
            }
            None if awaits_split => {
                self.all_idle = None;
                (Flow::Running, before.watermark)
            }
            None => {
                let reached = self.timing.watermark(self.frontier.latest).max(before.watermark);
                let (since, from) = *self.all_idle.get_or_insert((now, reached));
                // The splits were already silent for `idle` when they became idle.
                let silence = now - since + self.timing.idle;
                let follows_clock = self.timing.advances_when_idle && from > Timestamp::MIN;
                (Flow::Idle, if follows_clock { from.saturating_add(silence) } else { reached })
            }
        };
        (self.frontier.flow, self.frontier.watermark) = (flow, watermark.max(before.watermark));
        self.frontier.released = None;
        if let Some((since, _)) = self.all_idle.filter(|_| flow == Flow::Idle) {
            self.follow_others(now, now - since + self.timing.idle);
        }
        let Frontier { watermark, raised, .. } = &mut self.frontier;
        raised.retain(|raised| raised.watermark > *watermark);
        self.frontier.is_news_after(&before)
    }

    /// Has a plan version take effect above everything so far, and says whether it is new.
    pub fn switch_to(&mut self, version: u32) -> bool {
        let is_new = version > self.frontier.switch.map_or(0, |switch| switch.version);
        if is_new {
            let from = self.frontier.latest.saturating_add_nanos(1).max(SentWatermarks::by(&self.frontier).highest());
            self.frontier.switch = Some(Switch { version, from });
        }
        is_new
    }

    /// The frontier for the next decision.
    pub fn stamp(&mut self) -> Frontier {
        self.frontier.stamp += 1;
        self.frontier.bound = None;
        self.frontier.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_split_stops_holding_the_others_back_and_then_time_follows_the_clock() {
        let seconds = Duration::from_secs;
        let timing = WatermarkPolicy {
            lag: Some(seconds(5)),
            max_ahead: seconds(0),
            idle: seconds(10),
            advances_when_idle: true,
            is_arrival: false,
        };
        let mut watermarks = Watermarks::new(timing, Frontier::default());
        let at = |watermarks: &mut Watermarks, now| {
            watermarks.update(seconds(now), false);
            let frontier = watermarks.stamp();
            (frontier.flow, frontier.watermark.as_millis() / 1000)
        };
        watermarks.read(0, Timestamp::from_seconds(100));
        watermarks.read(1, Timestamp::from_seconds(200));
        assert_eq!(at(&mut watermarks, 50), (Flow::Running, 95), "a split that isn't caught up is never idle");
        watermarks.caught_up(0, seconds(50));
        assert_eq!(at(&mut watermarks, 59), (Flow::Running, 95));
        assert_eq!(at(&mut watermarks, 60), (Flow::Running, 195));
        watermarks.caught_up(1, seconds(60));
        assert_eq!(at(&mut watermarks, 70), (Flow::Idle, 205));
        assert_eq!(at(&mut watermarks, 73), (Flow::Idle, 208));
        watermarks.read(0, Timestamp::from_seconds(101));
        assert_eq!(at(&mut watermarks, 74), (Flow::Running, 208), "a watermark never goes back");
        watermarks.caught_up(0, seconds(74));
        watermarks.held_up(0, seconds(90));
        assert_eq!(at(&mut watermarks, 99), (Flow::Running, 208), "time that a split is held up is not silence");
        assert_eq!(at(&mut watermarks, 100), (Flow::Idle, 218));
        watermarks.read(1, Timestamp::from_seconds(230));
        watermarks.finish(1);
        assert_eq!(at(&mut watermarks, 101), (Flow::Running, 218), "the end of a split is not silence");
        assert_eq!(at(&mut watermarks, 111), (Flow::Idle, 235));
    }

    #[test]
    fn a_silent_source_keeps_its_lag_behind_the_others_and_releases_events_after_as_long() {
        let (seconds, time, stage) = (Duration::from_secs, Timestamp::from_seconds, StageId(7));
        let timing = WatermarkPolicy {
            lag: Some(seconds(60)),
            max_ahead: seconds(0),
            idle: seconds(10),
            advances_when_idle: false,
            is_arrival: false,
        };
        let mut watermarks = Watermarks::new(timing, Frontier::default());
        let at = |watermarks: &mut Watermarks, now| {
            watermarks.update(seconds(now), false);
            watermarks.stamp()
        };
        watermarks.read(0, Timestamp::MIN);
        watermarks.caught_up(0, seconds(0));
        watermarks.hear(Some(stage), time(1000), seconds(0));
        assert_eq!(at(&mut watermarks, 0).watermark_for(stage), Timestamp::MIN);

        let idle = at(&mut watermarks, 10);
        assert_eq!((idle.watermark_for(stage), idle.watermark_for(StageId(8))), (time(940), Timestamp::MIN));
        assert_eq!(at(&mut watermarks, 59).released, None);
        let (quiet, past_all) = (at(&mut watermarks, 60), Some(time(1000).saturating_add_nanos(1)));
        assert_eq!((quiet.released, quiet.watermark_for(stage)), (past_all, time(940)));

        watermarks.read(0, time(950));
        let busy = at(&mut watermarks, 61);
        assert_eq!((busy.released, busy.ever_released, busy.watermark_for(stage)), (None, past_all, time(940)));
    }
}
