//! What nodes say to each other.

mod reading;
mod requests;

use std::time::Duration;

use keyweir_protocol::detector::NodeInfo;
use keyweir_protocol::edge::{Ack, Batch};
use keyweir_protocol::replication;
use keyweir_state::{GroupId, StoreId};
use serde::{Deserialize, Serialize};

pub use reading::{DecodedChunk, Judging, Opening, ReadOrder};
pub use requests::{Answer, GroupStatus, Reply, Request};

/// What a group's actor gets from others.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToGroup {
    Replication(replication::ReplicationMessage),
    /// Edges start afresh at each cut of a job, so their messages say which they follow.
    Batch(u32, Batch),
    Ack(u32, Ack),
    /// A request, with who asks and under what number.
    Request((StoreId, u64), Request),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Packet {
    Group(GroupId, ToGroup),
    Answer(u64, Answer),
    Heartbeat(StoreId, NodeInfo, Duration),
    Drain,
    RollCall(RollCall),
    Presence(Presence),
}

/// Asks every node to check the registry, and then to answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RollCall {
    pub from: StoreId,
    pub number: u64,
    pub session: String,
}

/// The answer to the [`RollCall`] with this number.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Presence {
    pub from: StoreId,
    pub number: u64,
    pub name: String,
    pub session: String,
    pub unfinished_calls: u64,
}
