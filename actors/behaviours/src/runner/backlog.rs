//! Output in bounded steps.
//!
//! A call that [suspends](crate::Context::suspend) itself goes to the head of the group's *backlog*, with its cursor.
//! Events that are already in the log, and would have been applied at once, queue behind it. Nothing else fires until
//! the backlog is empty, and the watermark stands still, so results are the same wherever a call stops. The backlog is
//! in the snapshot, so a copy goes on from the same step after a crash.

use std::ops::Range;

use keyweir_state::parcel::Bound;
use keyweir_state::{Key, Place, Timestamp, codec};
use serde::{Deserialize, Serialize};

use super::{Call, CallError, Effects, FIRST_PROMPT, Phase, Runner};
use crate::Behaviour;

/// The part of a backlog that is saved whole.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Header {
    /// The numbers of its calls, which stand in for times in its agenda.
    numbers: Range<i64>,
    /// Where the suspended call was due, if time made it so. The group's results have come no further.
    pub turn: Option<Bound>,
}

/// A call in the backlog. Its key and its place are those of an event in the agenda.
#[derive(Serialize, Deserialize)]
pub(super) struct Queued<'a> {
    #[serde(borrow)]
    pub call: Call<'a>,
    phase: Phase,
    /// The position of its next result, unless that is counted across the group.
    position: Option<u64>,
    /// Where it goes on from, if it has begun.
    pub cursor: Option<&'a [u8]>,
}

impl<B: Behaviour> Runner<B> {
    /// Whether a call has more steps to make, or others still wait behind one that had.
    #[inline]
    pub fn is_suspended(&self) -> bool {
        !self.header.backlog.numbers.is_empty()
    }

    /// Puts a call at the end of the backlog.
    #[cold]
    pub(super) fn queue(&mut self, call: Call<'_>, key: &Key, place: &Place, phase: Phase) {
        self.put(self.header.backlog.numbers.end, key, place, &Queued { call, phase, position: None, cursor: None });
        self.header.backlog.numbers.end += 1;
    }

    /// Puts the call that has just asked for it at the head. Its next result has `position`.
    #[cold]
    pub(super) fn suspend(&mut self, call: Call<'_>, key: &Key, place: &Place, phase: Phase, position: u64) {
        let (cursor, position) = (self.keyed.suspended_at.take(), Some(position).filter(|it| *it < FIRST_PROMPT));
        self.header.backlog.numbers.start -= 1;
        let queued = Queued { call, phase, position, cursor: cursor.as_deref() };
        self.put(self.header.backlog.numbers.start, key, place, &queued);
    }

    fn put(&mut self, number: i64, key: &Key, place: &Place, queued: &Queued<'_>) {
        self.backlog.insert_event(Timestamp::from_nanos(number), key.clone(), place.clone(), &codec::encode(queued));
    }

    /// Makes one step of the call at the head.
    #[cold]
    pub(super) fn resume(&mut self, effects: &mut dyn Effects<B::Output>) -> Result<(), CallError> {
        let due = self.backlog.pop_if(|_| true)?.expect("the backlog has a call for each number");
        let number = self.header.backlog.numbers.next();
        assert_eq!(number, Some(due.time.as_nanos()), "the backlog is out of order");
        let Queued { call, phase, position, cursor } = codec::decode_stored(&due.event.payload)?;
        self.keyed.resumed_at = cursor.map(<[u8]>::to_vec);
        let next =
            self.call(call, &due.key, &due.event.place, phase, position.unwrap_or(self.header.prompt), effects)?;
        self.keyed.resumed_at = None;
        match (position, phase) {
            (None, _) => self.header.prompt = next,
            (Some(_), Phase::Sorted) => self.header.fired.next_position = next,
            (Some(_), Phase::Now | Phase::Last) => {}
        }
        let is_over = number != Some(self.header.backlog.numbers.start);
        self.header.backlog.turn.take_if(|_| is_over);
        Ok(())
    }

    /// Has the group's results wait here, if the call that was due here has just been suspended.
    #[inline]
    pub(super) fn hold_turn(&mut self, phase: Phase, time: Timestamp, key: &Key) {
        if self.is_suspended() {
            self.header.backlog.turn = Some(Bound { phase, time, key: key.clone() });
        }
    }
}
