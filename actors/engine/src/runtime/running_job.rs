use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use keyweir_connectors::Split;
use keyweir_state::{GroupId, JobId, StageId, StoreId, Timestamp};
use ractor::ActorRef;

use super::group::ToActor;
use crate::plan::Plan;

/// What a node keeps for each group of a job, whether or not it has a copy.
#[derive(Default)]
pub(crate) struct Slot {
    /// The store of its primary as last seen, or 0.
    primary: AtomicU64,
    actor: RwLock<Option<ActorRef<ToActor>>>,
    /// Held by a sink's writer until its last write has ended, so that the next one on this node never overlaps it.
    pub writer_turn: Arc<tokio::sync::Mutex<()>>,
    pub is_writing: AtomicBool,
    /// A source that was checked when its job was submitted, with the splits that were then new.
    pub checked: Mutex<Option<Vec<Split>>>,
    /// For metrics. The watermark is [`Slot::NO_WATERMARK`] unless this node is the primary.
    pub watermark: AtomicI64,
    pub memory_bytes: AtomicU64,
    pub replica_lag: AtomicU64,
    /// How many snapshots this node's copy has taken since the node started.
    pub snapshots: AtomicU64,
}

impl Slot {
    pub const NO_WATERMARK: i64 = Timestamp::MIN.as_nanos();

    pub fn primary(&self) -> Option<StoreId> {
        Some(self.primary.load(Relaxed)).filter(|id| *id != 0).map(StoreId)
    }

    pub fn set_primary(&self, primary: StoreId) {
        self.primary.store(primary.0, Relaxed);
    }

    pub fn set_actor(&self, actor: Option<ActorRef<ToActor>>) {
        *self.actor.write().unwrap_or_else(PoisonError::into_inner) = actor;
        self.watermark.store(Self::NO_WATERMARK, Relaxed);
        self.memory_bytes.store(0, Relaxed);
        self.replica_lag.store(0, Relaxed);
    }
}

/// A job that this node has the code for.
pub(crate) struct RunningJob {
    pub id: JobId,
    pub plan: Plan,
    /// Whether its files are on this node.
    pub is_home: bool,
    slots: Vec<Vec<Slot>>,
}

impl RunningJob {
    pub fn new(id: JobId, plan: Plan, is_home: bool) -> Self {
        let slot = |_| Slot { watermark: Slot::NO_WATERMARK.into(), ..Slot::default() };
        let slots = plan.stages.iter().map(|stage| (0..stage.groups).map(slot).collect()).collect();
        Self { id, plan, is_home, slots }
    }

    pub fn slots(&self, stage: StageId) -> &[Slot] {
        self.slots.get(usize::from(stage.0)).map_or(&[], Vec::as_slice)
    }

    pub fn slot(&self, group: GroupId) -> Option<&Slot> {
        self.slots(group.stage).get(group.index as usize)
    }

    /// Hands a message to this node's copy of a group. With none it is lost, as any message may be.
    pub fn deliver(&self, group: GroupId, message: ToActor) -> bool {
        let actor = self.slot(group).map(|slot| slot.actor.read().unwrap_or_else(PoisonError::into_inner));
        actor.is_some_and(|actor| actor.as_ref().is_some_and(|actor| actor.cast(message).is_ok()))
    }

    /// Whether any of its writers has a write that is not yet committed.
    pub fn is_writing(&self) -> bool {
        self.slots.iter().flatten().any(|slot| slot.is_writing.load(SeqCst))
    }
}
