use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use keyweir_connectors::Split;
use keyweir_state::{GroupId, JobId, StageId, StoreId, Timestamp};

use crate::dataflow::{CompiledStage, Dataflow};
use crate::messages::ToGroup;
use crate::sync::lock;

/// Hands a message to an actor, and says whether that is still there.
type Mailbox = Box<dyn Fn(ToGroup) -> bool + Send + Sync>;

/// What a node keeps for each group of a job, whether or not it has a copy.
#[derive(Default)]
pub struct GroupHandle {
    /// The store of its primary as last seen, or 0.
    primary: AtomicU64,
    mailbox: RwLock<Option<Mailbox>>,
    /// Held by a sink's writer until its last write has ended, so that the next one on this node never overlaps it.
    pub writer_turn: Arc<tokio::sync::Mutex<()>>,
    pub is_writing: AtomicBool,
    /// A source that was checked when its job was submitted, with the splits that were then new.
    pub checked: Mutex<Option<Vec<Split>>>,
    /// For metrics. The watermark is [`GroupHandle::NO_WATERMARK`] unless this node is the primary.
    pub watermark: AtomicI64,
    pub memory_bytes: AtomicU64,
    pub replica_lag: AtomicU64,
    /// How many snapshots this node's copy has taken since the node started.
    pub snapshots: AtomicU64,
    /// The processor time that it has had since then, in nanoseconds.
    pub cpu_nanos: Arc<AtomicU64>,
}

impl GroupHandle {
    pub const NO_WATERMARK: i64 = Timestamp::MIN.as_nanos();

    pub fn primary(&self) -> Option<StoreId> {
        Some(self.primary.load(Relaxed)).filter(|id| *id != 0).map(StoreId)
    }

    pub fn set_primary(&self, primary: StoreId) {
        self.primary.store(primary.0, Relaxed);
    }

    pub fn set_mailbox(&self, mailbox: Option<Mailbox>) {
        *self.mailbox.write().unwrap_or_else(PoisonError::into_inner) = mailbox;
        self.watermark.store(Self::NO_WATERMARK, Relaxed);
        self.memory_bytes.store(0, Relaxed);
        self.replica_lag.store(0, Relaxed);
    }
}

/// A job that this node has the code for.
pub struct RunningJob {
    pub id: JobId,
    pub dataflow: Dataflow,
    /// That of [`JobRecord::earlier_plan`](crate::records::JobRecord::earlier_plan).
    pub earlier: Option<Dataflow>,
    /// Whether its files are on this node.
    pub is_home: bool,
    slots: Vec<Vec<GroupHandle>>,
}

impl RunningJob {
    pub fn new(id: JobId, dataflow: Dataflow, is_home: bool) -> Self {
        Self { id, dataflow, earlier: None, is_home, slots: Vec::new() }.with_slots(None)
    }

    /// The same job, which can also run the `earlier` plan, in place of the one that this node ran `before`.
    pub fn after_cut(self, earlier: Option<Dataflow>, before: Option<&Self>) -> Self {
        Self { earlier, ..self }.with_slots(before)
    }

    fn with_slots(self, before: Option<&Self>) -> Self {
        let slot = |stage, index| {
            let id = GroupId { job: self.id, stage, index };
            let (old, checked) =
                (before.and_then(|job| job.slot(id)), self.slot(id).and_then(|it| lock(&it.checked).take()));
            let (writer_turn, cpu_nanos) =
                old.map(|it| (it.writer_turn.clone(), it.cpu_nanos.clone())).unwrap_or_default();
            GroupHandle {
                watermark: GroupHandle::NO_WATERMARK.into(),
                writer_turn,
                cpu_nanos,
                checked: checked.into(),
                ..GroupHandle::default()
            }
        };
        let slots =
            |stage| (0..self.find_stage(stage).map_or(0, |it| it.groups)).map(|index| slot(stage, index)).collect();
        let slots = (0..self.dataflow.plan.stages.len() as u16).map(StageId).map(slots).collect();
        Self { slots, ..self }
    }

    /// The dataflow of the plan of this cut, if it is one of the last two.
    pub fn dataflow_at(&self, cut: u32) -> Option<&Dataflow> {
        [&self.dataflow].into_iter().chain(&self.earlier).find(|dataflow| dataflow.plan.cut == cut)
    }

    /// A stage of either.
    pub fn find_stage(&self, id: StageId) -> Option<&CompiledStage> {
        self.dataflow.find_stage(id).or_else(|| self.earlier.as_ref()?.find_stage(id))
    }

    pub fn slots(&self, stage: StageId) -> &[GroupHandle] {
        self.slots.get(usize::from(stage.0)).map_or(&[], Vec::as_slice)
    }

    pub fn slot(&self, group: GroupId) -> Option<&GroupHandle> {
        self.slots(group.stage).get(group.index as usize)
    }

    /// Hands a message to this node's copy of a group. With none it is lost, as any message may be.
    pub fn deliver(&self, group: GroupId, message: ToGroup) -> bool {
        let mailbox = self.slot(group).map(|slot| slot.mailbox.read().unwrap_or_else(PoisonError::into_inner));
        mailbox.is_some_and(|mailbox| mailbox.as_ref().is_some_and(|post| post(message)))
    }

    /// Whether any of its writers has a write that is not yet committed.
    pub fn is_writing(&self) -> bool {
        self.slots.iter().flatten().any(|slot| slot.is_writing.load(SeqCst))
    }
}
