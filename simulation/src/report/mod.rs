//! What happened in a run, for people: as lines of text, or drawn on a page.

mod page;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use keyweir_protocol::replication::Event;
use keyweir_state::{GroupId, StoreId};

pub use page::page;

use crate::Outcome;
use crate::checkers::name;

#[derive(Clone, Debug)]
pub(crate) struct Note {
    pub at: Duration,
    pub what: What,
}

#[derive(Clone, Debug)]
pub(crate) enum What {
    /// A machine has a new, empty disk.
    Store {
        machine: usize,
        store: StoreId,
    },
    Up {
        machine: usize,
    },
    Down {
        machine: usize,
    },
    /// With no machines, it hits everyone.
    Fault {
        name: &'static str,
        machines: Vec<usize>,
        length: Duration,
    },
    Assigned {
        group: GroupId,
        primary: StoreId,
        epoch: u64,
        copies: Vec<StoreId>,
        is_new_primary: bool,
    },
    Copy {
        machine: usize,
        group: GroupId,
        event: Event,
    },
}

/// The machine of each store that there has been.
fn machines_by_store(notes: &[Note]) -> BTreeMap<StoreId, usize> {
    notes
        .iter()
        .filter_map(|note| if let What::Store { machine, store } = note.what { Some((store, machine)) } else { None })
        .collect()
}

fn listed(machines: impl IntoIterator<Item = usize>) -> String {
    machines.into_iter().map(|machine| format!("n{machine}")).collect::<Vec<_>>().join(", ")
}

/// A line for each fault, start, stop and change of a group's copies.
pub fn timeline(outcome: &Outcome) -> String {
    let machines = machines_by_store(&outcome.notes);
    let (mut text, mut last_copies) = (String::new(), BTreeMap::new());
    for Note { at, what } in &outcome.notes {
        let line = match what {
            What::Store { machine, .. } => format!("n{machine} has an empty disk"),
            What::Up { machine } => format!("n{machine} starts"),
            What::Down { machine } => format!("n{machine} stops"),
            What::Fault { name, machines, .. } if machines.is_empty() => format!("FAULT {name}"),
            What::Fault { name, machines, .. } => format!("FAULT {name}: {}", listed(machines.iter().copied())),
            What::Assigned { group, primary, epoch, copies, is_new_primary } => {
                if last_copies.insert(group, copies) == Some(copies) && !is_new_primary {
                    continue;
                }
                let copies = listed(copies.iter().map(|store| machines[store]));
                format!("  {}: epoch {epoch}, primary n{}, in sync {copies}", name(*group), machines[primary])
            }
            What::Copy { machine, group, event } => format!("  {}: {event:?} on n{machine}", name(*group)),
        };
        let _ = writeln!(text, "{:9.3} s  {line}", at.as_secs_f64());
    }
    text
}
