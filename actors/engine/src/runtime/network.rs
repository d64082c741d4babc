//! What nodes say to each other. Whatever is for one node at one moment goes in one bundle.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use keyweir_bus::Bus;
use keyweir_protocol::detector::NodeInfo;
use keyweir_protocol::edge::{Ack, Batch};
use keyweir_protocol::replication;
use keyweir_state::{GroupId, StoreId, codec};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::group::{Answer, Request};
use super::lock;
use super::registry::{Call, Presence};

/// The version of everything in this file, and of how a log entry is applied. It is each bundle's first number.
pub const PROTOCOL: u32 = 2;
/// A bundle goes at once when it has this much, which keeps most below NATS's mebibyte.
const BUNDLE_BYTES: usize = 512 << 10;

/// What a group's actor gets from others.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToGroup {
    Replication(replication::Message),
    Batch(Batch),
    Ack(Ack),
    /// A request, with who asks and under what number.
    Request((StoreId, u64), Request),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Packet {
    Group(GroupId, ToGroup),
    Answer(u64, Answer),
    Heartbeat(StoreId, NodeInfo, Duration),
    Drain,
    RollCall(Call),
    Presence(Presence),
}

pub(crate) struct Network {
    bus: Arc<dyn Bus>,
    bundles: Mutex<BTreeMap<StoreId, Vec<u8>>>,
    filled: Notify,
}

impl Network {
    pub fn new(bus: Arc<dyn Bus>) -> Self {
        Self { bus, bundles: Mutex::default(), filled: Notify::new() }
    }

    pub fn bus(&self) -> &dyn Bus {
        &*self.bus
    }

    pub fn send(&self, to: StoreId, packet: &Packet) {
        let mut bundles = lock(&self.bundles);
        let bundle = bundles.entry(to).or_insert_with(|| codec::encode(&PROTOCOL));
        codec::append(packet, bundle).expect("a packet always encodes");
        if bundle.len() < BUNDLE_BYTES {
            return self.filled.notify_one();
        }
        // Sending under the lock keeps bundles in order. A bus never waits.
        self.bus.send(to, bundles.remove(&to).unwrap_or_default().into());
    }

    pub fn broadcast(&self, packet: &Packet) {
        self.bus.broadcast(codec::encode(&(PROTOCOL, packet)).into());
    }

    /// Sends each bundle as soon as the actors that are filling it let this task run.
    pub async fn flush_forever(&self) {
        loop {
            self.filled.notified().await;
            tokio::task::yield_now().await;
            let mut bundles = lock(&self.bundles);
            for (to, bundle) in std::mem::take(&mut *bundles) {
                self.bus.send(to, bundle.into());
            }
        }
    }
}

/// Gives `take` each packet of a bundle. An error says why the rest can't be read.
pub(crate) fn unbundle(bundle: &Bytes, mut take: impl FnMut(Packet)) -> Result<(), String> {
    let malformed = |_| "it is malformed".to_owned();
    let (protocol, mut rest) = codec::take::<u32>(bundle).map_err(malformed)?;
    if protocol != PROTOCOL {
        return Err(format!("its sender speaks protocol {protocol}, and this node {PROTOCOL}"));
    }
    while !rest.is_empty() {
        let (packet, after) = codec::take(rest).map_err(malformed)?;
        take(packet);
        rest = after;
    }
    Ok(())
}
