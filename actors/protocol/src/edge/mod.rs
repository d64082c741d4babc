//! One protocol on every edge.
//!
//! A producer numbers its parcels, and keeps each until its consumer acknowledges it. A consumer keeps a mark for each
//! producer, atomically with the effects of what it consumed. Parcels are a function of the producer's log, so one that
//! is sent again after any crash is the same parcel with the same number.

mod intake;
mod merge;
mod sender;

use keyweir_state::parcel::{Parcel, Phase};
use keyweir_state::{Key, StageId, Timestamp};
use serde::{Deserialize, Serialize};

pub use intake::{Intake, Verdict};
pub use merge::{Merge, SinkMarks};
pub use sender::{Sender, Wants};

use crate::machine::Amended;

/// A producer or a consumer within a job: a stage, and one of its groups.
pub type Peer = (StageId, u32);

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
        self.0.iter().flat_map(|&(stage, groups)| (0..groups).map(move |group| (stage, group)))
    }

    /// The one with this number, which must be below [`Peers::count`].
    pub fn peer(&self, mut index: usize) -> Peer {
        for &(stage, groups) in &self.0 {
            match index.checked_sub(groups as usize) {
                Some(rest) => index = rest,
                None => return (stage, index as u32),
            }
        }
        panic!("a peer's number is out of range")
    }

    /// The number of `peer`, if it is one of them.
    pub fn index(&self, peer: Peer) -> Option<usize> {
        let at = self.0.iter().position(|&(stage, groups)| stage == peer.0 && peer.1 < groups)?;
        Some(self.0[..at].iter().map(|(_, groups)| *groups as usize).sum::<usize>() + peer.1 as usize)
    }
}

/// Whether more is coming.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Flow {
    /// It is.
    #[default]
    Running,
    /// Not for now, so the producer doesn't hold others back.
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
    /// What comes later with a time below this is late.
    pub watermark: Timestamp,
    /// The latest time that the sources behind it have seen.
    pub latest: Timestamp,
    /// No later result sorts below this. `None` if there are no more that a sink need wait for.
    pub bound: Option<(Phase, Timestamp, Key)>,
    /// The last change of rules that it has taken.
    pub amended: Option<Amended>,
}

impl Default for Frontier {
    fn default() -> Self {
        let bound = Some((Phase::Sorted, Timestamp::MIN, Key::default()));
        Self { stamp: 0, flow: Flow::Running, watermark: Timestamp::MIN, latest: Timestamp::MIN, bound, amended: None }
    }
}

/// What a producer sends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    /// The producer.
    pub from: Peer,
    /// The parcel that the consumer must have first, or 0 if it has acknowledged all before this.
    pub after: u64,
    /// A parcel and its number. Numbers rise, with gaps where parcels went to others.
    pub parcel: Option<(u64, Parcel)>,
    /// How far the producer had come with it.
    pub frontier: Option<Frontier>,
}

impl Batch {
    /// What it counts for against credit.
    pub fn bytes(&self) -> usize {
        self.parcel.as_ref().map_or(0, |(_, parcel)| parcel.records.len())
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
