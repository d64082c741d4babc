//! What is done for each key after an edit of its job, a few keys at a time and before any further event.

use keyweir_state::Key;
use keyweir_state::codec::{self, Data};
use keyweir_state::keyed::{Cells, Direction, OWN_SLOT, StateError};
use serde::{Deserialize, Serialize};

use super::scratch::Scratch;
use super::{Call, CallError, Effects, Phase, Runner};
use crate::Behaviour;

/// Enough to make the listing's own cost small.
const KEYS_PER_LISTING: usize = 1024;

/// What an edit calls for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Visits {
    /// Each key's state is made again from its history, so that a new aggregate has the earlier events.
    pub fills_in: bool,
    /// Each key turns the rows that it has given into those of the new query.
    pub restates: bool,
}

fn slots_of<S: Data>(cells: &mut Cells<S>, key: &Key) -> Result<Vec<i64>, StateError> {
    Ok([vec![OWN_SLOT], cells.scan(key, i64::MIN..=i64::MAX, Direction::Forwards, usize::MAX)?].concat())
}

impl<B: Behaviour> Runner<B> {
    /// Has every key visited before anything else fires.
    pub fn visit_keys(&mut self, visits: Visits) {
        self.header.visiting = (visits != Visits::default()).then(|| (visits, Key::default()));
        self.revisions.listed.clear();
    }

    #[cold]
    pub(super) fn visit_next(&mut self, effects: &mut dyn Effects<B::Output>) -> Result<(), CallError> {
        let Some((visits, from)) = self.header.visiting.take() else { return Ok(()) };
        if self.revisions.listed.is_empty() {
            let page = match &self.history {
                Some(history) if visits.fills_in => history.journal.0.page(&from, KEYS_PER_LISTING)?,
                _ => self.keyed.cells.page(&from, KEYS_PER_LISTING)?,
            };
            self.revisions.listed.extend(page.into_iter().map(|(key, _)| key));
        }
        let Some(key) = self.revisions.listed.pop_front() else {
            self.visit_keys(Visits { fills_in: false, restates: visits.fills_in && visits.restates });
            return Ok(());
        };
        self.header.visiting = Some((visits, key.successor()));
        if visits.fills_in {
            return Ok(self.fill_in(&key)?);
        }
        self.call_promptly(Call::Restate, &key, &self.own_place(self.header.watermark), Phase::Now, effects)
    }

    fn fill_in(&mut self, key: &Key) -> Result<(), StateError> {
        let Some(history) = &mut self.history else { return Ok(()) };
        let (mut scratch, base) = (Scratch::empty(), &mut history.base.keyed.cells);
        for slot in slots_of(base, key)? {
            if let Some(state) = base.get(key, slot)? {
                let copy = codec::decode(&codec::encode(state))?;
                scratch.keyed.cells.get_or_insert(key, slot, || copy)?;
            }
        }
        for slot in history.journal.slots(key, 0)? {
            for record in history.journal.page(key, slot)?.cloned().unwrap_or_default().records()? {
                if scratch.repeat(&*self.behaviour, key, &record)?.is_err() {
                    return Ok(());
                }
            }
        }
        let (live, made_again) = (&mut self.keyed.cells, &mut scratch.keyed.cells);
        let mut own = live.take(key, OWN_SLOT)?;
        slots_of(live, key)?.into_iter().try_for_each(|slot| live.take(key, slot).map(drop))?;
        for slot in slots_of(made_again, key)? {
            let Some(mut state) = made_again.take(key, slot)? else { continue };
            own.take_if(|_| slot == OWN_SLOT).into_iter().for_each(|own| self.behaviour.refill(own, &mut state));
            live.get_or_insert(key, slot, || state)?;
        }
        Ok(())
    }
}
