//! What format 1 stored of a runner, and how it did the few things that show in a parcel's bytes.

use keyweir_state::codec::{self, CodecError};
use keyweir_state::keyed::{Changes, Due, DueEvent, OWN_SLOT, RowPrefix, StoredCells, cell_row_key};
use keyweir_state::{Timestamp, redo};
use serde::Deserialize;

use super::revisions::{self, Schedule, StoredRevision};
use super::utc_windows::UtcWindows;
use super::{Fired, Runner, history, shown};
use crate::Behaviour;

/// A [`Header`](super::Header) of format 1.
#[derive(Deserialize)]
pub struct Header {
    stored_cells: StoredCells,
    watermark: Timestamp,
    end: Option<Timestamp>,
    clock: Timestamp,
    fired: Fired,
    prompt: u64,
    schedule: Schedule,
    history: history::Header,
}

impl From<Header> for super::Header {
    fn from(Header { stored_cells, watermark, end, clock, fired, prompt, schedule, history }: Header) -> Self {
        let first = Self { utc_windows: UtcWindows::All, ..Self::default() };
        Self { stored_cells, watermark, end, clock, fired, prompt, schedule, history, ..first }
    }
}

/// Says what the logged text of a stage's later rules has become.
pub type MigrateRevision<'a> = &'a dyn Fn(Vec<u8>) -> Vec<u8>;

/// Adds to `rows` what a row of a stage with this `description` has become. Rows must come in the order of their keys.
///
/// Waiting events lay among the timers, and `distinct` knew only from its timer when a key would pass again.
pub fn migrate_row(
    description: &str,
    key: &[u8],
    value: &[u8],
    migrate_revision: MigrateRevision<'_>,
    rows: &mut Changes,
) -> Result<(), CodecError> {
    let is_in = |section: RowPrefix| key.first() == Some(&(section as u8));
    let is_distinct = description.starts_with("distinct within=");
    if revisions::is_row_key(key) {
        let revision: StoredRevision = codec::decode(value)?;
        rows.set(key, &codec::encode(&StoredRevision { text: migrate_revision(revision.text), ..revision }));
    } else if is_in(RowPrefix::Agenda) {
        let due = Due::<Option<DueEvent>>::decode(value)?;
        let section = if due.event.is_some() { RowPrefix::Waiting } else { RowPrefix::Agenda };
        rows.set(&due.row_key(section), value);
        if is_distinct && due.event.is_none() {
            rows.set(&cell_row_key(RowPrefix::Cells, &due.key, OWN_SLOT), &codec::encode(&vec![due.time]));
        }
    } else if is_distinct && value.is_empty() && (is_in(RowPrefix::Cells) || is_in(RowPrefix::Bases)) {
        rows.set(key, &codec::encode(&Vec::<Timestamp>::new()));
    } else {
        rows.set(key, value);
    }
    Ok(())
}

/// Format 1 gave an event in its bare serde form, unless rules that may change had rejected it.
impl<B: Behaviour> Runner<B> {
    #[cold]
    pub(super) fn shown_if_late(&self, event: &[u8]) -> Option<String> {
        match redo::is_format_1() {
            true => serde_json::to_string(&codec::decode::<B::Event>(event).ok()?).ok(),
            false => shown(&*self.behaviour, event),
        }
    }

    #[cold]
    pub(super) fn shown_if_rejected(&self, event: &[u8]) -> Option<String> {
        if self.revisions.reviser.is_some() { shown(&*self.behaviour, event) } else { self.shown_if_late(event) }
    }
}
