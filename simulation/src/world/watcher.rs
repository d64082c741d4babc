use keyweir::simulation::{Observer, Queue};
use keyweir_protocol::edge::Batch;
use keyweir_protocol::edge::NumberedParcel;
use keyweir_protocol::entry::{Entry, EntryBody};
use keyweir_protocol::replication::Event;
use keyweir_state::GroupId;
use keyweir_state::parcel::ParcelReader;
use keyweir_state::version::{Version, Versions};

use super::{PLANNED_PANIC, ProcessId, World};
use crate::checkers::{Violation, group_name};
use crate::notes::{Happening, Note};

/// Tells the checkers what one process does.
pub struct Watcher {
    pub world: World,
    pub process_id: ProcessId,
    pub speaks: Versions,
}

impl Observer for Watcher {
    fn event(&self, group: GroupId, event: Event, last_index: u64, epoch: u64) {
        let mut state = self.world.state();
        state.reach(match event {
            Event::Started => "primary started",
            Event::Failover => "failover",
            Event::HandOver => "hand-over",
            Event::Deposed => "primary deposed",
            Event::LogRepair => "log repair",
            Event::Seeded => "reseeding",
            Event::Divergence => "divergence found",
            Event::Eviction => "copy evicted",
            Event::Admission => "copy admitted",
            Event::StaleEpoch => "stale epoch refused",
            Event::Dropped => "copy dropped",
            Event::Staged => "snapshot staged",
        });
        if matches!(event, Event::LogRepair | Event::Seeded | Event::Divergence) {
            let note = Note { at: state.now, what: Happening::Copy { machine: self.process_id.machine, group, event } };
            state.notes.push(note);
        }
        if matches!(event, Event::Started | Event::Failover | Event::HandOver) {
            let outcome = state.checkers.acknowledged.promoted(group, self.process_id.machine, last_index, epoch);
            state.check(outcome);
        }
    }

    fn stored(&self, group: GroupId, index: u64) {
        self.world.state().checkers.enough_disks.stored(group, index, self.process_id.machine);
    }

    fn applied(&self, group: GroupId, index: u64, bytes: &[u8], digest: u64, epoch: Option<u64>) {
        let (mut state, entry) = (self.world.state(), xxhash_rust::xxh3::xxh3_64(bytes));
        let machine = self.process_id.machine;
        let outcome = state.checkers.versions.applied(machine, self.speaks, bytes);
        state.check(outcome);
        if Version::of(bytes) == Some(Version::NEXT) {
            state.reach("entry of the next version applied");
        }
        if let Some(epoch) = epoch {
            let outcome = state.checkers.one_primary.committed(group, index, entry, epoch, machine);
            state.check(outcome);
            state.checkers.acknowledged.committed(group, index, epoch);
            let outcome = state.checkers.enough_disks.committed(group, index);
            state.check(outcome);
            if has_folded_events(bytes) {
                state.reach("folding");
            }
        }
        let outcome = state.checkers.agreement.applied(group, index, entry, digest, machine);
        state.check(outcome);
    }

    fn queued(&self, group: GroupId, queue: Queue, producers: usize, bytes: usize) {
        let mut state = self.world.state();
        let outcome = state.checkers.bounds.queued(group, queue, producers, bytes);
        state.check(outcome);
    }

    fn read_for_primary(&self) {
        self.world.state().reach("chunk read by another node");
    }

    fn failed(&self, group: GroupId, cause: &str) {
        let mut state = self.world.state();
        state.reach("actor restarted");
        if !cause.contains(PLANNED_PANIC) {
            let message = format!("the actor of {} on n{} failed: {cause}", group_name(group), self.process_id.machine);
            state.check(Err(Violation { checker: "assertions", message }));
        }
    }
}

/// Whether an entry has a part into which several events were folded.
fn has_folded_events(entry: &[u8]) -> bool {
    let Ok(Entry { body: EntryBody::Batch(Batch { parcel: Some(NumberedParcel { parcel, .. }), .. }), .. }) =
        Entry::decode(entry)
    else {
        return false;
    };
    let mut reader = ParcelReader::new(&parcel);
    std::iter::from_fn(|| (reader.advance() == Ok(true)).then_some(reader.folded)).any(|events| events > 1)
}
