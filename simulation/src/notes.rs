//! What a run notes as it goes, for its report.

use std::time::Duration;

use keyweir_protocol::replication::Event;
use keyweir_state::{GroupId, StoreId};

#[derive(Clone, Debug)]
pub struct Note {
    pub at: Duration,
    pub what: Happening,
}

#[derive(Clone, Debug)]
pub enum Happening {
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
