//! The states that this node keeps as they were, for those who back a job up or deal its keys out again.
//!
//! A pin is a group's snapshot and log in a transaction that is held open. It costs the group nothing: the log is
//! replayed on another thread, and only when its rows are first asked for.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use keyweir_state::keyed::{Changes, Image, StateError};
use keyweir_state::store::FrozenGroup;
use keyweir_state::{GroupId, StageId, StoreId};

use super::Core;
use super::running_job::RunningJob;
use crate::dataflow::Dataflow;
use crate::footing::replay;
use crate::messages::{Packet, Reply};
use crate::sync::lock;
use crate::{Error, ErrorKind};

/// A reader that asks this node for nothing for so long is taken to be gone.
const LIFE: Duration = Duration::from_mins(10);

/// The state of a group of `stage`, after its whole log. It can be read while `group` lives.
pub fn image_of(dataflow: &Dataflow, stage: StageId, group: &FrozenGroup) -> Result<Image, StateError> {
    let mut changes = Changes::default();
    replay(group, &|rows| dataflow.restore(stage, rows))?.save(&mut changes)?;
    Ok(Image::new(group.rows(), &changes))
}

struct Pin {
    job: Arc<RunningJob>,
    cut: u32,
    group: FrozenGroup,
    image: OnceLock<Result<Image, StateError>>,
}

/// By the numbers of their readers, each with when it last asked for anything.
#[derive(Default)]
pub struct Pins(BTreeMap<u64, (Duration, BTreeMap<GroupId, Arc<Pin>>)>);

impl Pins {
    pub fn add(
        &mut self,
        (reader, id): (u64, GroupId),
        job: Arc<RunningJob>,
        cut: u32,
        group: FrozenGroup,
        now: Duration,
    ) {
        let (used_at, pins) = self.0.entry(reader).or_default();
        *used_at = now;
        pins.insert(id, Arc::new(Pin { job, cut, group, image: OnceLock::new() }));
    }

    /// Groups are read in the order of their ids, so those before `id` are let go.
    fn get(&mut self, (reader, id): (u64, GroupId), now: Duration) -> Option<Arc<Pin>> {
        let (used_at, pins) = self.0.get_mut(&reader)?;
        (*used_at, *pins) = (now, pins.split_off(&id));
        pins.get(&id).cloned()
    }

    pub fn release(&mut self, reader: u64) {
        self.0.remove(&reader);
    }

    pub fn expire(&mut self, now: Duration) {
        self.0.retain(|_, (used_at, _)| now < *used_at + LIFE);
    }
}

impl Core {
    pub(super) fn read_pinned(&self, (store, number): (StoreId, u64), pin: (u64, GroupId), from: Vec<u8>) {
        let (core, found) = (self.myself.clone(), lock(&self.pins).get(pin, self.host.now()));
        self.host.blocking(Box::new(move || {
            let read = |Pin { job, cut, group, image }: &Pin| {
                let dataflow = job.dataflow_at(*cut).expect("the group ran under it");
                let page = image.get_or_init(|| image_of(dataflow, pin.1.stage, group)).as_ref().map_err(Clone::clone);
                page.and_then(|image| image.page(&from)).map_err(|error| Error::new(ErrorKind::State, error))
            };
            let lost = || Err(Error::new(ErrorKind::NotFound, "a node was restarted while the job's state was read"));
            let answer = found.as_deref().map_or_else(lost, read).map(Reply::Rows);
            core.upgrade().into_iter().for_each(|core| core.send(store, Packet::Answer(number, answer.clone())));
        }));
    }
}
