//! One protocol on every edge.
//!
//! A producer numbers its parcels, and keeps each until its consumer acknowledges it. A consumer keeps a mark for each
//! producer, atomically with the effects of what it consumed. Parcels are a function of the producer's log, so one that
//! is sent again after any crash is the same parcel with the same number.

mod intake;
mod merge;
mod sender;

use keyweir_state::parcel::{Bound, Parcel};
use keyweir_state::{StageId, Timestamp};
use serde::{Deserialize, Serialize};

pub use intake::{Intake, Verdict};
pub use merge::{Merge, Merged, ProducerMark, SinkMarks};
pub use sender::{FrontierInterest, Sender};

/// A producer or a consumer within a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Peer {
    /// Its stage.
    pub stage: StageId,
    /// Which of that stage's groups it is.
    pub group: u32,
}

/// A parcel, and its place among all of its producer's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NumberedParcel {
    /// Numbers rise, and a consumer sees only some of them.
    pub number: u64,
    /// The records.
    pub parcel: Parcel,
}

/// All the groups of some stages, numbered from 0.
#[derive(Clone, Debug, Default)]
pub struct Peers(Vec<(StageId, u32)>);

impl Peers {
    /// The groups of these stages, each given with how many it has.
    pub fn new(stages: Vec<(StageId, u32)>) -> Self {
        Self(stages)
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.0.iter().map(|(_, groups)| *groups as usize).sum()
    }

    /// Each in order.
    pub fn iter(&self) -> impl Iterator<Item = Peer> {
        self.0.iter().flat_map(|&(stage, groups)| (0..groups).map(move |group| Peer { stage, group }))
    }

    /// The one with this number, which must be below [`Peers::count`].
    pub fn peer(&self, mut index: usize) -> Peer {
        for &(stage, groups) in &self.0 {
            match index.checked_sub(groups as usize) {
                Some(rest) => index = rest,
                None => return Peer { stage, group: index as u32 },
            }
        }
        panic!("a peer's number is out of range")
    }

    /// The number of `peer`, if it is one of them.
    pub fn index(&self, peer: Peer) -> Option<usize> {
        let at = self.0.iter().position(|&(stage, groups)| stage == peer.stage && peer.group < groups)?;
        Some(self.0[..at].iter().map(|(_, groups)| *groups as usize).sum::<usize>() + peer.group as usize)
    }
}

/// Whether more is coming.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Flow {
    /// It is.
    #[default]
    Running,
    /// Not for now: every split behind it is silent.
    Idle,
    /// Nothing ever.
    Ended,
}

/// How far a producer has come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frontier {
    /// Orders the frontiers of one producer, from 1.
    pub stamp: u64,
    /// Whether more is coming.
    pub flow: Flow,
    /// It will send nothing more with a time below this.
    pub watermark: Timestamp,
    /// The higher watermarks that an idle source has given to stages which have other sources too.
    pub raised: Vec<Raised>,
    /// While its input is quiet, events below this need not wait for the watermark.
    pub released: Option<Timestamp>,
    /// The highest that `released` has been. Consumers may miss a frontier, and this is how they come to agree.
    pub ever_released: Option<Timestamp>,
    /// The latest time that the sources behind it have seen.
    pub latest: Timestamp,
    /// No later result sorts below this. `None` if there are no more that a sink need wait for.
    pub bound: Option<Bound>,
    /// The last change of rules that it has taken.
    pub switch: Option<Switch>,
    /// Whether it has come to a cut, and sends nothing more under this plan.
    pub is_sealed: bool,
}

impl Default for Frontier {
    fn default() -> Self {
        Self {
            stamp: 0,
            flow: Flow::Running,
            watermark: Timestamp::MIN,
            raised: Vec::new(),
            released: None,
            ever_released: None,
            latest: Timestamp::MIN,
            bound: Some(Bound::before(Timestamp::MIN)),
            switch: None,
            is_sealed: false,
        }
    }
}

impl Frontier {
    /// Its watermark for one of its consumers.
    pub fn watermark_for(&self, stage: StageId) -> Timestamp {
        let raised = self.raised.iter().filter(|raised| raised.stage == stage);
        raised.fold(self.watermark, |watermark, raised| watermark.max(raised.watermark))
    }

    /// Whether nothing follows it under this plan.
    pub fn is_last(&self) -> bool {
        self.is_sealed || self.flow == Flow::Ended
    }

    /// Whether it tells a consumer anything that `other` doesn't. A change of `latest` alone isn't worth a message.
    pub fn is_news_after(&self, other: &Self) -> bool {
        let times = |it: &Self| (it.flow, it.watermark, it.released, it.ever_released, it.switch, it.is_sealed);
        times(self) != times(other) || self.bound != other.bound || self.raised != other.raised
    }
}

/// A producer's switch to a later version of the plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Switch {
    /// Its number, from 1.
    pub version: u32,
    /// It applies to this event time and later ones.
    pub from: Timestamp,
}

/// A source's watermark for one stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Raised {
    /// The stage.
    pub stage: StageId,
    /// The watermark.
    pub watermark: Timestamp,
}

/// What a producer sends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    /// The producer.
    pub from: Peer,
    /// The parcel that the consumer must have first, or 0 if it has acknowledged all before this.
    pub after: u64,
    /// A parcel and its number. Numbers rise, with gaps where parcels went to others.
    pub parcel: Option<NumberedParcel>,
    /// How far the producer had come with it.
    pub frontier: Option<Frontier>,
}

impl Batch {
    /// What it counts for against credit.
    pub fn bytes(&self) -> usize {
        self.parcel.as_ref().map_or(0, |it| it.parcel.records.len())
    }
}

/// How far a consumer has come with one producer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// The number of the last parcel.
    pub parcel: u64,
    /// The stamp of the last frontier.
    pub stamp: u64,
}

/// What a consumer answers. It is cumulative, so any one that arrives gives back all the credit of those before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ack {
    /// The consumer.
    pub from: Peer,
    /// What it has committed.
    pub mark: Mark,
    /// Asks for everything after this parcel again.
    pub resend_after: Option<u64>,
}
