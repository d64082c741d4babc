//! A table's latest changes, for the jobs that read it. They are only in memory, and only on a copy that has been asked
//! for them: each row stores the number of its own last change, so a reader that misses some can go by the rows.

use std::collections::VecDeque;

use keyweir_behaviours::Behaviour;
use keyweir_behaviours::runner::Runner;
use keyweir_state::Key;
use keyweir_state::keyed::StateError;
use serde::{Deserialize, Serialize};

/// What one group keeps. A reader asks about ten times a second.
const KEPT_BYTES: usize = 1 << 20;
/// An answer ends once it has this much.
const ANSWER_BYTES: usize = 256 << 10;

/// What has changed in a table's group after some change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Changed {
    /// The keys of the next changes, in order, with the encoded states that they gave. A deletion's is empty.
    States(Vec<(Key, Vec<u8>)>),
    /// Some are not kept. The last change has this number, and those after it will be.
    UpTo(u64),
}

/// The states that consecutive changes gave.
pub(super) struct RecentChanges {
    /// The number of the change before the first.
    before: u64,
    states: VecDeque<(Key, Vec<u8>)>,
    bytes: usize,
}

fn size(change @ (key, state): &(Key, Vec<u8>)) -> usize {
    size_of_val(change) + key.as_str().len() + state.len()
}

impl RecentChanges {
    /// Keeps the changes after `last`.
    pub fn new(last: u64) -> Self {
        Self { before: last, states: VecDeque::new(), bytes: 0 }
    }

    pub fn last(&self) -> u64 {
        self.before + self.states.len() as u64
    }

    /// Keeps the change that `runner` has just made, if it has made one and somebody follows them.
    #[inline]
    pub fn note<B: Behaviour>(recent: &mut Option<Self>, runner: &mut Runner<B>) -> Result<(), StateError> {
        if let Some(recent) = recent.as_mut().filter(|recent| recent.last() < runner.last_change()) {
            let key = runner.last_changed().clone();
            let state = runner.encoded_state(&key)?.unwrap_or_default();
            recent.push((key, state));
        }
        Ok(())
    }

    fn push(&mut self, change: (Key, Vec<u8>)) {
        while self.bytes > KEPT_BYTES
            && let Some(oldest) = self.states.pop_front()
        {
            (self.before, self.bytes) = (self.before + 1, self.bytes - size(&oldest));
        }
        self.bytes += size(&change);
        self.states.push_back(change);
    }

    pub fn after(&self, change: u64) -> Changed {
        if !(self.before..=self.last()).contains(&change) {
            return Changed::UpTo(self.last());
        }
        let mut bytes = 0;
        let has_room = |change: &&(Key, Vec<u8>)| {
            bytes += size(change);
            bytes - size(change) < ANSWER_BYTES
        };
        Changed::States(self.states.range((change - self.before) as usize..).take_while(has_room).cloned().collect())
    }
}
