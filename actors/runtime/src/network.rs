//! Carries packets between nodes. Whatever is for one node at one moment goes in one bundle.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use keyweir_bus::Bus;
use keyweir_state::version::Codec;
use keyweir_state::{StoreError, StoreId};
use tokio::sync::Notify;

use crate::messages::Packet;
use crate::sync::lock;

/// A bundle goes at once when it has this much, which keeps most below NATS's mebibyte.
const BUNDLE_BYTES: usize = 512 << 10;

pub struct Network {
    bus: Arc<dyn Bus>,
    codec: Arc<Codec>,
    bundles: Mutex<BTreeMap<StoreId, Vec<u8>>>,
    filled: Notify,
}

impl Network {
    pub fn new(bus: Arc<dyn Bus>, codec: Arc<Codec>) -> Self {
        Self { bus, codec, bundles: Mutex::default(), filled: Notify::new() }
    }

    pub fn bus(&self) -> &dyn Bus {
        &*self.bus
    }

    pub fn send(&self, to: StoreId, packet: &Packet) {
        let mut bundles = lock(&self.bundles);
        let bundle = bundles.entry(to).or_default();
        self.codec.writes().append(packet, bundle);
        if bundle.len() < BUNDLE_BYTES {
            return self.filled.notify_one();
        }
        // Sending under the lock keeps bundles in order. A bus never waits.
        self.bus.send(to, bundles.remove(&to).unwrap_or_default().into());
    }

    pub fn broadcast(&self, packet: &Packet) {
        self.bus.broadcast(self.codec.writes().encode(packet).into());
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
pub fn unbundle(codec: &Codec, mut rest: &[u8], mut take: impl FnMut(Packet)) -> Result<(), StoreError> {
    while !rest.is_empty() {
        let (packet, after) = codec.receive(rest)?;
        take(packet);
        rest = after;
    }
    Ok(())
}
