//! Deals the keys of a stage's groups, as they were at a cut, out to another number of groups.
//!
//! What it gives depends on the keys' state alone, so it can be done again, from other copies, after any crash.

use keyweir_behaviours::runner::{self, RowCounts};
use keyweir_state::keyed::{RowOwner, RowPrefix, StateError, StoredRow};
use keyweir_state::{Place, codec};

use super::HEADER_ROW;
use super::stage::Header;

/// Takes the rows of each old group in turn, and says where they go.
pub struct Regrouping {
    is_table: bool,
    headers: Vec<Header>,
    counts: Vec<RowCounts>,
}

impl Regrouping {
    /// For a stage that now has so many `groups`.
    pub fn new(groups: u32, is_table: bool) -> Self {
        Self { is_table, headers: Vec::new(), counts: vec![RowCounts::default(); groups as usize] }
    }

    /// Gives `put` each new group that a row of an [`Image`](keyweir_state::keyed::Image) belongs to.
    pub fn deal(&mut self, (key, value): StoredRow, mut put: impl FnMut(u32, StoredRow)) -> Result<(), StateError> {
        let (owner, is_cell) = match RowOwner::of(&key, &value)? {
            RowOwner::Group if key == HEADER_ROW => {
                self.headers.push(codec::decode_stored(&value)?);
                return Ok(());
            }
            // Every group has the same changes of rules.
            RowOwner::Group if self.headers.len() > 1 => return Ok(()),
            RowOwner::Group => {
                (0..self.counts.len() as u32).for_each(|group| put(group, (key.clone(), value.clone())));
                return Ok(());
            }
            RowOwner::Cell(section, owner) => (owner, section == RowPrefix::Cells),
            RowOwner::Due(owner) => (owner, false),
        };
        let group = owner.group(self.counts.len() as u32);
        let number = self.counts[group as usize].add(&key);
        put(group, (key, if self.is_table && is_cell { renumbered(&value, number)? } else { value }));
        Ok(())
    }

    /// The last row of a new group, once all the others have been dealt.
    pub fn header(&self, group: u32) -> StoredRow {
        let runners: Vec<_> = self.headers.iter().map(|old| &old.runner).collect();
        let runner = runner::Header::regrouped(&runners, &self.counts[group as usize]);
        let mut header = Header { runner, ..Header::default() };
        for old in &self.headers {
            (header.input, header.latest) = (old.input, header.latest.max(old.latest));
            header.origins.extend(old.origins.clone());
            header.frontier.ever_released = header.frontier.ever_released.max(old.frontier.ever_released);
            header.switching.clone_from(&old.switching);
            if group == 0 {
                header.tally.add(&old.tally);
            }
        }
        (HEADER_ROW.to_vec(), codec::encode(&header))
    }
}

/// A table's row starts with its place, and with the number of its last change, which no other row of its group may have.
fn renumbered(state: &[u8], number: u64) -> Result<Vec<u8>, StateError> {
    let (start, row) = codec::take::<Option<(Place, u64)>>(state)?;
    Ok([&codec::encode(&start.map(|(place, _)| (place, number)))[..], row].concat())
}
