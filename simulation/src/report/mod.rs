//! What happened in a run, for people: as lines of text, or drawn on a page.

mod page;

use std::collections::BTreeMap;
use std::fmt::Write;

use keyweir_state::StoreId;

pub use page::page;

use crate::checkers::group_name;
use crate::notes::{Happening, Note};
use crate::outcome::RunOutcome;

/// The machine of each store that there has been.
fn machines_by_store(notes: &[Note]) -> BTreeMap<StoreId, usize> {
    notes
        .iter()
        .filter_map(
            |note| if let Happening::Store { machine, store } = note.what { Some((store, machine)) } else { None },
        )
        .collect()
}

fn listed(machines: impl IntoIterator<Item = usize>) -> String {
    machines.into_iter().map(|machine| format!("n{machine}")).collect::<Vec<_>>().join(", ")
}

/// A line for each fault, start, stop and change of a group's copies.
pub fn timeline(outcome: &RunOutcome) -> String {
    let machines = machines_by_store(&outcome.notes);
    let (mut text, mut last_copies) = (String::new(), BTreeMap::new());
    for Note { at, what } in &outcome.notes {
        let line = match what {
            Happening::Store { machine, .. } => format!("n{machine} has an empty disk"),
            Happening::Up { machine } => format!("n{machine} starts"),
            Happening::Down { machine } => format!("n{machine} stops"),
            Happening::Fault { name, machines, .. } if machines.is_empty() => format!("FAULT {name}"),
            Happening::Fault { name, machines, .. } => format!("FAULT {name}: {}", listed(machines.iter().copied())),
            Happening::Assigned { group, primary, epoch, copies, is_new_primary } => {
                if last_copies.insert(group, copies) == Some(copies) && !is_new_primary {
                    continue;
                }
                let copies = listed(copies.iter().map(|store| machines[store]));
                format!("  {}: epoch {epoch}, primary n{}, in sync {copies}", group_name(*group), machines[primary])
            }
            Happening::Copy { machine, group, event } => format!("  {}: {event:?} on n{machine}", group_name(*group)),
        };
        let _ = writeln!(text, "{:9.3} s  {line}", at.as_secs_f64());
    }
    text
}
