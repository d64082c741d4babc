//! Format 1 cut windows of a fixed size on UTC's grid, whatever their zone. A group that it stored goes on with that
//! grid until it is past every window that was open, and follows the zone from there.

use std::sync::Arc;

use keyweir_state::keyed::StateError;
use keyweir_state::{Timestamp, redo};
use serde::{Deserialize, Serialize};

use super::Runner;
use crate::Behaviour;

/// How far a group's windows are on UTC's grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum UtcWindows {
    /// It has had nothing from format 1, or the grids are the same.
    None,
    /// It has had nothing else yet.
    All,
    /// Up to those that hold this time.
    Until(Timestamp),
}

impl<B: Behaviour> Runner<B> {
    /// Call it before each log entry, with the latest time that the group's sources have had. Every copy then settles
    /// the same time, at the first entry that format 1 didn't log.
    pub fn settle_utc_windows(&mut self, latest: Timestamp) -> Result<(), StateError> {
        self.header.utc_windows = match (self.header.utc_windows, redo::is_format_1()) {
            (UtcWindows::None, true) => UtcWindows::All,
            (UtcWindows::All, false) if self.revisions.first.keeping_utc_windows(Timestamp::MAX).is_none() => {
                UtcWindows::None
            }
            (UtcWindows::All, false) => {
                // The timers are what counts. The rest makes the groups of a stage agree, where they can.
                let last_timer = self.keyed.agenda.last_time()?.unwrap_or(Timestamp::MIN);
                UtcWindows::Until(last_timer.max(self.header.watermark).max(latest))
            }
            _ => return Ok(()),
        };
        self.take_up_utc_windows();
        Ok(())
    }

    pub(super) fn take_up_utc_windows(&mut self) {
        let until = match self.header.utc_windows {
            UtcWindows::None => return,
            UtcWindows::All => Timestamp::MAX,
            UtcWindows::Until(time) => time,
        };
        if let Some(behaviour) = self.revisions.first.keeping_utc_windows(until) {
            self.behaviour = Arc::new(behaviour);
        }
    }
}

#[cfg(test)]
mod tests {
    use keyweir_state::keyed::{Changes, MemoryRows};
    use keyweir_state::{Key, Place, Span, codec};

    use super::*;
    use crate::aggregate::count;
    use crate::harness::Results;
    use crate::runner::Header;
    use crate::window::{Sliding, Tumbling, Window, Windowed};

    fn minute(count: i64) -> Timestamp {
        Timestamp::from_seconds(count * 60)
    }

    /// Runs an event every ten minutes, out of order and every other one folded, with an upgrade and a restore at minute
    /// 240. It gives each window's start and end, having checked its count.
    fn windows_across_an_upgrade<B: Behaviour<Event = (), Output = Windowed<u64>>>(behaviour: B) -> Vec<(i64, i64)> {
        let (behaviour, rows, key) = (Arc::new(behaviour), Arc::new(MemoryRows::default()), Key::default());
        let (mut runner, mut results) =
            (Runner::new(behaviour.clone(), 0, rows.clone(), Header::default()), Results::default());
        let minutes: Vec<_> = (0..60).map(|step| (step ^ 3) * 10).collect();
        for (step, &at) in (0..).zip(&minutes) {
            if (23..26).contains(&step) {
                let mut changes = Changes::default();
                let header = runner.save(&mut changes).unwrap();
                rows.apply(&changes);
                runner = Runner::new(behaviour.clone(), 0, rows.clone(), header).with_reviser(None).unwrap();
            }
            redo::scope(step < 24, || {
                runner.settle_utc_windows(Timestamp::MIN).unwrap();
                let (place, mut part) = (Place { time: minute(at), ..Place::default() }, B::State::default());
                if step % 2 == 0 {
                    runner.event(&key, &place, &[], &mut results).unwrap();
                } else {
                    behaviour.fold(&mut part, &(), &place).unwrap();
                    runner.partial(&key, &place, (1, &codec::encode(&part)), &mut results).unwrap();
                }
                runner.advance(minute(step * 10 - 30));
                while runner.fire_next(&mut results).unwrap() {}
            });
        }
        runner.end(minute(590));
        while runner.fire_next(&mut results).unwrap() {}
        let bounds = |window: &Windowed<u64>| {
            let (start, end) = (window.start.as_seconds() / 60, window.end.as_seconds() / 60);
            assert_eq!(window.value, minutes.iter().filter(|at| (start..end).contains(at)).count() as u64, "{start}");
            (start, end)
        };
        results.outputs.iter().map(bounds).collect()
    }

    #[test]
    fn windows_that_were_open_close_as_they_were_cut_and_later_ones_follow_the_zone() {
        let india = || "Asia/Kolkata".parse().unwrap();
        let hours = windows_across_an_upgrade(Tumbling::hours(1).time_zone(india()).aggregate(count()));
        assert_eq!(hours[2..7], [(120, 180), (180, 240), (240, 270), (270, 330), (330, 390)]);
        assert_eq!(hours.len(), 11);

        let sliding = Sliding::new(Span::minutes(140), Span::hours(1)).time_zone(india());
        let windows = windows_across_an_upgrade(sliding.aggregate(count()));
        assert_eq!(windows[4..10], [(120, 260), (180, 320), (240, 380), (300, 410), (330, 470), (390, 530)]);
        assert_eq!(windows.len(), 13);
    }

    #[test]
    fn a_part_fits_a_window_of_either_grid() {
        let india = || "Asia/Kolkata".parse().unwrap();
        let tumbling = Tumbling::hours(1).time_zone(india()).aggregate::<(), _>(count());
        assert_eq!(tumbling.fold_range(minute(40)), Some(minute(30)..minute(60)));
        let sliding = Sliding::new(Span::minutes(140), Span::hours(1)).time_zone(india()).aggregate::<(), _>(count());
        assert_eq!(sliding.fold_range(minute(55)), Some(minute(50)..minute(60)));
    }
}
