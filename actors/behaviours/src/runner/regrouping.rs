//! The header of a key group whose keys were in other groups until its job's `key_groups` was changed.

use std::collections::BTreeMap;

use keyweir_state::keyed::{RowPrefix, StoredCells};

use super::{FIRST_PROMPT, Header, history, waiting};

/// How many rows a group has been given, by their first bytes.
#[derive(Clone, Debug, Default)]
pub struct RowCounts(BTreeMap<u8, u64>);

impl RowCounts {
    /// Counts the row with this key, and says which it is of its section, from 1.
    pub fn add(&mut self, row: &[u8]) -> u64 {
        let count = self.0.entry(row[0]).or_default();
        *count += 1;
        *count
    }

    fn of(&self, section: RowPrefix) -> u64 {
        self.0.get(&(section as u8)).copied().unwrap_or(0)
    }
}

impl Header {
    /// That of a group which has been given `rows` from `groups`, in which nothing was due. A table's changes have been
    /// numbered afresh, one for each row.
    pub fn regrouped(groups: &[&Self], rows: &RowCounts) -> Self {
        let all = || groups.iter().copied();
        let latest = all().max_by_key(|it| it.schedule.current).cloned().unwrap_or_default();
        let [cells, pages, bases] = [RowPrefix::Cells, RowPrefix::Journal, RowPrefix::Bases].map(|it| rows.of(it));
        let [ahead, waiting] = [RowPrefix::Ahead, RowPrefix::Waiting].map(|it| rows.of(it));
        Self {
            stored_cells: StoredCells::of_rows(cells),
            watermark: all().fold(latest.watermark, |most, it| most.max(it.watermark)),
            clock: all().fold(latest.clock, |most, it| most.max(it.clock)),
            prompt: all().fold(FIRST_PROMPT + cells, |most, it| most.max(it.prompt)),
            utc_windows: all().fold(latest.utc_windows, |most, it| most.max(it.utc_windows)),
            history: history::Header::regrouped(all().map(|it| &it.history), pages, bases),
            waiting: waiting::Header::regrouped(all().map(|it| &it.waiting), ahead, waiting),
            ..latest
        }
    }
}
