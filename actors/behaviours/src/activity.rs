//! What a group has done lately, for people who watch it.

use std::collections::VecDeque;

use keyweir_state::Timestamp;
use serde::{Deserialize, Serialize};

use crate::tally::Rejected;

/// How many rejects are kept to show.
const RECENT_REJECTS: usize = 10;

/// Unlike a [`Tally`](crate::tally::Tally) it is in no snapshot, so it starts again whenever its copy is restored.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Activity {
    /// The events that a key group has taken.
    pub taken: u64,
    /// The latest rejects, oldest first, each with the logged clock of its entry.
    rejects: VecDeque<(Timestamp, Rejected)>,
}

impl Activity {
    /// Notes a reject, and forgets the oldest if there are too many.
    pub fn add_reject(&mut self, clock: Timestamp, reject: Rejected) {
        if self.rejects.len() == RECENT_REJECTS {
            self.rejects.pop_front();
        }
        self.rejects.push_back((clock, reject));
    }

    /// The latest rejects of several groups, oldest first.
    pub fn recent_rejects<'a>(groups: impl IntoIterator<Item = &'a Self>) -> Vec<(Timestamp, Rejected)> {
        let mut all: Vec<_> = groups.into_iter().flat_map(|group| &group.rejects).collect();
        all.sort_by_key(|(clock, _)| *clock);
        all.split_off(all.len().saturating_sub(RECENT_REJECTS)).into_iter().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_rejects_of_all_groups_are_kept() {
        let mut groups = [Activity::default(), Activity::default()];
        for second in 0..50 {
            let (position, empty) = (second.to_string(), String::new());
            let reject = Rejected { cause: empty.clone(), position, record: empty, stage: None };
            groups[usize::from(second % 3 == 0)].add_reject(Timestamp::from_seconds(second), reject);
        }
        assert!(groups.iter().all(|group| group.rejects.len() == RECENT_REJECTS));
        let seconds: Vec<_> = Activity::recent_rejects(&groups).iter().map(|(clock, _)| clock.as_seconds()).collect();
        assert_eq!(seconds, Vec::from_iter(40..50));
    }
}
