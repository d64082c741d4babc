//! Carries packets between nodes. Whatever is for one node at one moment goes in one bundle.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use keyweir_bus::Bus;
use keyweir_state::{StoreId, codec};
use tokio::sync::Notify;

use crate::messages::Packet;
use crate::sync::lock;

/// The version of every message, and of how a log entry is applied. It is each bundle's first number.
pub const PROTOCOL: u32 = 2;
/// A bundle goes at once when it has this much, which keeps most below NATS's mebibyte.
const BUNDLE_BYTES: usize = 512 << 10;

pub struct Network {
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
pub fn unbundle(bundle: &Bytes, mut take: impl FnMut(Packet)) -> Result<(), String> {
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
