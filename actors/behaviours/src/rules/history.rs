//! A key's recent events, kept so that a rule that is added later can look back over them.

use keyweir_state::Timestamp;
use keyweir_state::codec::{self, Data};
use serde::{Deserialize, Serialize};

use super::pages::{PAGE_BYTES, PageContent, SlotRange, Slots, TimeDelta};
use crate::Reject;

/// Events stay encoded, since they are seldom read and would take several times the memory otherwise.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct HistoryPage {
    latest: Timestamp,
    /// Pairs of a gap and an event, end to end. The first gap is from the default time.
    #[serde(with = "serde_bytes")]
    events: Vec<u8>,
}

/// The numbers of a key's full pages of events, and the page after them.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct EventPages {
    start: u64,
    end: u64,
    /// The latest time in the first full page, so that it is read only when it has expired.
    first_latest: Timestamp,
    last_page: HistoryPage,
}

fn page(number: u64, slots: &mut dyn Slots) -> Option<&HistoryPage> {
    match slots.peek(SlotRange::HISTORY.slot(number))? {
        PageContent::History(page) => Some(page),
        _ => None,
    }
}

impl EventPages {
    pub fn is_empty(&self) -> bool {
        self.start == self.end && self.last_page.events.is_empty()
    }

    /// Adds an event. Whenever that starts a page, those with nothing after `expired` go.
    pub fn push<E: Data>(
        &mut self,
        time: Timestamp,
        event: &E,
        expired: Timestamp,
        slots: &mut dyn Slots,
    ) -> Result<(), Reject> {
        if self.last_page.events.len() >= PAGE_BYTES {
            if self.start == self.end {
                self.first_latest = self.last_page.latest;
            }
            let next =
                HistoryPage { events: Vec::with_capacity(PAGE_BYTES.next_power_of_two()), ..HistoryPage::default() };
            *slots.change(SlotRange::HISTORY.slot(self.end)) =
                PageContent::History(std::mem::replace(&mut self.last_page, next));
            self.end += 1;
            self.drop_through(expired, slots);
        }
        let last = &mut self.last_page;
        let length = last.events.len();
        if let Err(cause) = codec::append(&(TimeDelta::between(last.latest, time), event), &mut last.events) {
            last.events.truncate(length);
            return Err(Reject::new(cause));
        }
        last.latest = time;
        Ok(())
    }

    pub fn drop_through(&mut self, expired: Timestamp, slots: &mut dyn Slots) {
        while self.start < self.end && self.first_latest <= expired {
            slots.remove(SlotRange::HISTORY.slot(self.start));
            self.start += 1;
            let next = (self.start < self.end).then(|| page(self.start, slots)).flatten();
            self.first_latest = next.map_or(Timestamp::MIN, |next| next.latest);
        }
        if !self.last_page.events.is_empty() && self.last_page.latest <= expired {
            self.last_page = HistoryPage::default();
        }
    }

    /// Gives `visit` each event after `expired`, in order.
    pub fn replay<E: Data>(
        &self,
        expired: Timestamp,
        slots: &mut dyn Slots,
        mut visit: impl FnMut(Timestamp, &E, &mut dyn Slots),
    ) -> Result<(), Reject> {
        for number in self.start..=self.end {
            let page = if number < self.end { page(number, slots) } else { Some(&self.last_page) };
            let page = page.cloned().unwrap_or_default();
            let (mut rest, mut time) = (page.events.as_slice(), Timestamp::default());
            while !rest.is_empty() {
                let ((gap, event), after) = codec::take::<(TimeDelta, E)>(rest).map_err(Reject::new)?;
                time = gap.after(time);
                if time > expired {
                    visit(time, &event, slots);
                }
                rest = after;
            }
        }
        Ok(())
    }
}
