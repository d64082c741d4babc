//! Replaces a runner's behaviour while it runs, by one that is compiled from text.
//!
//! The plan's own behaviour is revision 0. Each later one is a row of the snapshot, so a copy needs nothing but its
//! group's log and snapshot to switch at the same event as every other.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use keyweir_state::keyed::{Changes, Due, RowPrefix, Rows, StateError};
use keyweir_state::{Key, StoreError, Timestamp, codec};
use serde::{Deserialize, Serialize};

use super::Runner;
use super::firing::Turn;
use crate::{Behaviour, Delivery};

/// How many keys are listed at once for a visit: enough to make the listing's own cost small.
const KEYS_PER_LISTING: usize = 1024;
/// History expires in the order of time, so only a few revisions are at work on it at once.
const MAX_RECALLED: usize = 8;

/// Compiles the later revisions of a behaviour. Every method must be a pure function.
pub trait Revise<B>: Send + Sync {
    /// Says what is wrong with `text`.
    fn check(&self, text: &[u8]) -> Result<(), String>;
    /// What the revision with `text` must know of the one that it replaces at `from`.
    fn succeed(&self, text: &[u8], earlier: &B, from: Timestamp) -> Result<Succession, String>;
    /// The revision with `text`, given its [`Succession::memo`].
    fn compile(&self, text: &[u8], memo: &[u8]) -> Result<B, String>;
}

/// How one revision follows another.
#[derive(Clone, Serialize, Deserialize)]
pub struct Succession {
    /// Whatever [`Revise::compile`] needs besides the text.
    pub memo: Vec<u8>,
    /// Whether every key needs a timer at the change, since it may have something to do even if it stays quiet.
    pub wakes_keys: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StoredRevision {
    pub from: Timestamp,
    pub text: Vec<u8>,
    pub succession: Succession,
}

/// Which revision is in force, and which are to come.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Schedule {
    pub current: u32,
    /// When each of the revisions after the current one takes effect.
    pending: VecDeque<Timestamp>,
    /// The time of the timer that every key is being given, and the next key.
    waking: Option<(Timestamp, Key)>,
}

/// Where a runner finds its revisions.
pub(super) struct Revisions<B> {
    pub first: Arc<B>,
    pub reviser: Option<Arc<dyn Revise<B>>>,
    rows: Arc<dyn Rows>,
    /// Those that may not be durable yet, each with whether a snapshot has taken it.
    fresh: BTreeMap<u32, (StoredRevision, bool)>,
    /// Some that are not in force, compiled to go over a history.
    recalled: BTreeMap<u32, Arc<B>>,
    /// The next keys to wake. They are listed afresh for each log entry, so that every copy finds the same.
    pub listed: VecDeque<Key>,
}

fn row_key(number: u32) -> Vec<u8> {
    [RowPrefix::Header as u8].into_iter().chain(number.to_be_bytes()).collect()
}

pub(super) fn is_row_key(key: &[u8]) -> bool {
    matches!(key, [section, _, _, _, _] if *section == RowPrefix::Header as u8)
}

impl<B> Revisions<B> {
    pub fn new(first: Arc<B>, rows: Arc<dyn Rows>) -> Self {
        Self { first, reviser: None, rows, fresh: BTreeMap::new(), recalled: BTreeMap::new(), listed: VecDeque::new() }
    }

    fn get(&self, number: u32) -> Result<StoredRevision, StateError> {
        if let Some((revision, _)) = self.fresh.get(&number) {
            return Ok(revision.clone());
        }
        let row = self.rows.get(&row_key(number))?;
        Ok(codec::decode(&row.ok_or_else(|| StoreError::Damaged("a version of the rules is missing".into()))?)?)
    }

    fn revising<T>(&self, work: impl FnOnce(&dyn Revise<B>) -> Result<T, String>) -> Result<T, StateError> {
        let reviser = self.reviser.as_deref().ok_or_else(|| "its rules are fixed".to_owned());
        reviser.and_then(work).map_err(StateError::Uncompiled)
    }

    pub fn save(&mut self, changes: &mut Changes) {
        for (number, (revision, is_saved)) in self.fresh.iter_mut().filter(|(_, (_, is_saved))| !is_saved) {
            changes.set(&row_key(*number), &codec::encode(revision));
            *is_saved = true;
        }
    }

    /// Every save so far is durable.
    pub fn shrink(&mut self) {
        self.fresh.retain(|_, (_, is_saved)| !*is_saved);
    }
}

impl<B: Behaviour> Runner<B> {
    /// Lets its behaviour be replaced, and takes up the revision that was in force at the snapshot.
    pub fn with_reviser(mut self, reviser: Option<Arc<dyn Revise<B>>>) -> Result<Self, StateError> {
        self.revisions.reviser = reviser;
        self.behaviour = self.behaviour_of(self.revision())?;
        self.take_up_utc_windows();
        Ok(self)
    }

    /// The number of the revision that is in force.
    pub fn revision(&self) -> u32 {
        self.header.schedule.current
    }

    /// The behaviour of a revision, past or to come.
    pub fn behaviour_of(&self, number: u32) -> Result<Arc<B>, StateError> {
        if number == 0 {
            return Ok(self.revisions.first.clone());
        }
        let StoredRevision { text, succession, .. } = self.revisions.get(number)?;
        self.revisions.revising(|reviser| reviser.compile(&text, &succession.memo)).map(Arc::new)
    }

    /// As [`Runner::behaviour_of`], for a caller that asks again and again.
    pub(super) fn recall(&mut self, number: u32) -> Result<Arc<B>, StateError> {
        if number == self.revision() {
            return Ok(self.behaviour.clone());
        }
        if !self.revisions.recalled.contains_key(&number) {
            if self.revisions.recalled.len() >= MAX_RECALLED {
                self.revisions.recalled.pop_first();
            }
            self.revisions.recalled.insert(number, self.behaviour_of(number)?);
        }
        Ok(self.revisions.recalled[&number].clone())
    }

    /// The number of the revision that judges the events of `time`.
    pub(super) fn revision_at(&self, time: Timestamp) -> Result<u32, StateError> {
        let mut number = self.revision() + self.header.schedule.pending.len() as u32;
        while number > 0 && self.revisions.get(number)?.from > time {
            number -= 1;
        }
        Ok(number)
    }

    /// Has the revision with `text` take the events and timers at `from` and later. A behaviour that doesn't wait for
    /// the watermark is replaced at once.
    pub fn revise(&mut self, text: Vec<u8>, from: Timestamp) -> Result<(), StateError> {
        let Schedule { current, pending, .. } = &self.header.schedule;
        let from = pending.iter().fold(from.max(self.header.watermark), |from, earlier| from.max(*earlier));
        let last = current + pending.len() as u32;
        let earlier = self.behaviour_of(last)?;
        let succession = self.revisions.revising(|reviser| reviser.succeed(&text, &earlier, from))?;
        self.revisions.fresh.insert(last + 1, (StoredRevision { from, text, succession }, false));
        self.header.schedule.pending.push_back(from);
        if self.settings.delivery == Delivery::EventTime { Ok(()) } else { self.switch() }
    }

    fn switch(&mut self) -> Result<(), StateError> {
        let number = self.revision() + 1;
        self.behaviour = self.behaviour_of(number)?;
        let schedule = &mut self.header.schedule;
        schedule.current = number;
        if let Some(from) = schedule.pending.pop_front()
            && self.revisions.get(number)?.succession.wakes_keys
        {
            schedule.waking = Some((schedule.waking.take().map_or(from, |(time, _)| time), Key::default()));
            self.revisions.listed.clear();
        }
        Ok(())
    }

    /// The time of the change that must be made before anything else fires, if there is one.
    #[inline]
    pub(super) fn change_due(&mut self) -> Result<Option<Timestamp>, StateError> {
        let schedule = &self.header.schedule;
        if let Some((time, _)) = schedule.waking {
            return Ok(Some(time));
        }
        let Some(&from) = schedule.pending.front() else { return Ok(None) };
        // A released event is judged by the rules of its own time, though the watermark is not there yet.
        if self.next_turn()?.is_some_and(|(turn, time, _)| turn == Turn::ReleasedEvent && time >= from) {
            return Ok(Some(from));
        }
        let is_reached = self.header.end.is_some() || from <= self.header.watermark;
        Ok((is_reached && self.first_time()?.is_none_or(|first| first >= from)).then_some(from))
    }

    /// Takes one step of the change that is due: the switch, or one key's timer.
    #[cold]
    pub(super) fn change(&mut self) -> Result<(), StateError> {
        let Some((time, next)) = self.header.schedule.waking.take() else { return self.switch() };
        if self.revisions.listed.is_empty() {
            self.revisions
                .listed
                .extend(self.keyed.cells.page(&next, KEYS_PER_LISTING)?.into_iter().map(|(key, _)| key));
        }
        if let Some(key) = self.revisions.listed.pop_front() {
            self.header.schedule.waking = Some((time, key.successor()));
            self.keyed.agenda.insert(Due::timer(time, key));
        }
        Ok(())
    }
}
