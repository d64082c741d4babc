//! A key's recent events, kept so that a rule that is added later can look back over them.

use keyweir_state::Timestamp;
use keyweir_state::codec::{self, Data};
use serde::{Deserialize, Serialize};

use super::pages::{Content, Lane, Slots};
use crate::Reject;

/// A snapshot rewrites the whole last page for one new event.
const PAGE_BYTES: usize = 1024;

/// Events stay encoded, since they are seldom read and would take several times the memory otherwise.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct HistoryPage {
    latest: Timestamp,
    /// Pairs of a time and an event, end to end.
    #[serde(with = "serde_bytes")]
    events: Vec<u8>,
}

/// The numbers of a key's pages of events.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct History {
    start: u64,
    end: u64,
}

fn page(number: u64, slots: &mut dyn Slots) -> Option<&HistoryPage> {
    match slots.peek(Lane::HISTORY.slot(number))? {
        Content::History(page) => Some(page),
        _ => None,
    }
}

impl History {
    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// Adds an event. Whenever that starts a page, those with nothing after `expired` go.
    pub fn push<E: Data>(
        &mut self,
        time: Timestamp,
        event: &E,
        expired: Timestamp,
        slots: &mut dyn Slots,
    ) -> Result<(), Reject> {
        if self.is_empty() || page(self.end - 1, slots).is_none_or(|last| last.events.len() >= PAGE_BYTES) {
            self.drop_through(expired, slots);
            *slots.change(Lane::HISTORY.slot(self.end)) = Content::History(HistoryPage::default());
            self.end += 1;
        }
        let Content::History(last) = slots.change(Lane::HISTORY.slot(self.end - 1)) else { return Ok(()) };
        let length = last.events.len();
        last.latest = time;
        codec::append(&(time, event), &mut last.events).map_err(|cause| {
            last.events.truncate(length);
            Reject::new(cause)
        })
    }

    pub fn drop_through(&mut self, expired: Timestamp, slots: &mut dyn Slots) {
        while !self.is_empty() && page(self.start, slots).is_none_or(|first| first.latest <= expired) {
            slots.remove(Lane::HISTORY.slot(self.start));
            self.start += 1;
        }
    }

    /// Gives `visit` each event after `expired`, in order.
    pub fn replay<E: Data>(
        &self,
        expired: Timestamp,
        slots: &mut dyn Slots,
        mut visit: impl FnMut(Timestamp, &E, &mut dyn Slots),
    ) -> Result<(), Reject> {
        for number in self.start..self.end {
            let page = page(number, slots).cloned().unwrap_or_default();
            let mut rest = page.events.as_slice();
            while !rest.is_empty() {
                let ((time, event), after) = codec::take::<(Timestamp, E)>(rest).map_err(Reject::new)?;
                if time > expired {
                    visit(time, &event, slots);
                }
                rest = after;
            }
        }
        Ok(())
    }
}
