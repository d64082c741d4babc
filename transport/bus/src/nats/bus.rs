//! The bus: `keyweir.CLUSTER.node.STORE.>` reaches one node, and `keyweir.CLUSTER.all.>` reaches all.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use async_nats::connection::State;
use async_nats::{Client, StatusCode, Subscriber};
use bytes::Bytes;
use futures_util::StreamExt;
use keyweir_state::StoreId;
use tokio::sync::mpsc;

use super::NatsError;
use super::link::{ConnectionThreads, Dialer, Purpose};
use super::pieces::{Assembler, HELD_BYTES, cut};
use crate::{Absent, Bus, Receiver};

/// About a quarter of a second of a fast link. What waits for longer is being sent again anyway.
const MESSAGE_QUEUE_BYTES: usize = 64 << 20;
const HEARTBEAT_QUEUE_BYTES: usize = 1 << 20;

/// Counted for each message in a queue, so that empty ones are bounded too.
const OVERHEAD_BYTES: usize = 128;

/// Takes what comes back, whether messages or the server's answers to probes.
#[derive(Default)]
struct Listener {
    receiver: OnceLock<Receiver>,
    /// The latest probe of each node, by the subject of its answer.
    probes: Mutex<HashMap<String, Absent>>,
}

/// What waits for a connection.
enum Outgoing {
    Message { prefix: String, message: Bytes },
    Probe { subject: String, reply: String },
}

pub(super) struct NatsBus {
    cluster: String,
    me: StoreId,
    messages: SendQueue,
    heartbeats: SendQueue,
    listener: Arc<Listener>,
    _threads: Arc<ConnectionThreads>,
}

impl NatsBus {
    pub async fn open(
        dialer: &Arc<Dialer>,
        cluster: &str,
        me: StoreId,
        threads: Arc<ConnectionThreads>,
    ) -> Result<Self, NatsError> {
        let listener = Arc::<Listener>::default();
        let open_lane = |purpose, prefix: String, limit_bytes| {
            let (dialer, cluster, listener) = (dialer.clone(), cluster.to_owned(), listener.clone());
            threads.run(purpose, async move {
                let client = dialer.dial(purpose).await?;
                let Some(subscriber) = subscribe(&client, &prefix).await else {
                    let advice = format!("let this user publish and subscribe to `keyweir.{cluster}.>`");
                    return Err(NatsError::unfit(dialer.address(), format!("a message didn't come back; {advice}")));
                };
                tokio::spawn(receive(subscriber, prefix, listener));
                Ok(SendQueue::start(client, limit_bytes))
            })
        };
        let messages = open_lane(Purpose::Messages, prefix_of(cluster, Some(me)), MESSAGE_QUEUE_BYTES).await?;
        let heartbeats = open_lane(Purpose::Heartbeats, prefix_of(cluster, None), HEARTBEAT_QUEUE_BYTES).await?;
        Ok(Self { cluster: cluster.to_owned(), me, messages, heartbeats, listener, _threads: threads })
    }
}

impl Bus for NatsBus {
    fn listen(&self, receiver: Receiver) {
        self.listener.receiver.get_or_init(|| receiver);
    }

    fn send(&self, to: StoreId, message: Bytes) {
        self.messages.push(Outgoing::Message { prefix: prefix_of(&self.cluster, Some(to)), message });
    }

    fn broadcast(&self, message: Bytes) {
        self.heartbeats.push(Outgoing::Message { prefix: prefix_of(&self.cluster, None), message });
    }

    /// No node answers a probe. The server does, with "no responders", if nobody subscribes to its subject.
    fn probe(&self, store: StoreId, absent: Absent) {
        let subject = format!("{}probe", prefix_of(&self.cluster, Some(store)));
        let reply = format!("{}absent.{store}", prefix_of(&self.cluster, Some(self.me)));
        self.listener.probes.lock().unwrap_or_else(PoisonError::into_inner).insert(reply.clone(), absent);
        self.messages.push(Outgoing::Probe { subject, reply });
    }
}

fn prefix_of(cluster: &str, store: Option<StoreId>) -> String {
    match store {
        Some(store) => format!("keyweir.{cluster}.node.{store}."),
        None => format!("keyweir.{cluster}.all."),
    }
}

/// Subscribes, and sends itself a message. NATS doesn't confirm a subscription, and one that is forbidden is only silent.
async fn subscribe(client: &Client, prefix: &str) -> Option<Subscriber> {
    let mut subscriber = client.subscribe(format!("{prefix}>")).await.ok()?;
    client.publish(format!("{prefix}probe"), Bytes::new()).await.ok()?;
    tokio::time::timeout(Duration::from_secs(3), subscriber.next()).await.ok()??;
    Some(subscriber)
}

async fn receive(mut subscriber: Subscriber, prefix: String, listener: Arc<Listener>) {
    let mut assembler = Assembler::new(HELD_BYTES);
    while let Some(piece) = subscriber.next().await {
        if piece.status == Some(StatusCode::NO_RESPONDERS) {
            let absent = listener.probes.lock().unwrap_or_else(PoisonError::into_inner).remove(piece.subject.as_str());
            absent.into_iter().for_each(|absent| absent());
        } else if let Some(label) = piece.subject.strip_prefix(&prefix)
            && let Some(message) = assembler.add(label, piece.payload, Instant::now())
            && let Some(receiver) = listener.receiver.get()
        {
            receiver(message);
        }
    }
}

/// A queue in front of one connection, bounded in bytes.
struct SendQueue {
    queue: mpsc::UnboundedSender<Outgoing>,
    queued_bytes: Arc<AtomicUsize>,
    limit_bytes: usize,
}

impl Outgoing {
    fn bytes(&self) -> usize {
        if let Self::Message { message, .. } = self { message.len() } else { 0 }
    }
}

impl SendQueue {
    fn start(client: Client, limit_bytes: usize) -> Self {
        let (queue, mut waiting) = mpsc::unbounded_channel::<Outgoing>();
        let queued_bytes = Arc::new(AtomicUsize::new(0));
        let lane = Self { queue, queued_bytes: queued_bytes.clone(), limit_bytes };
        tokio::spawn(async move {
            let (sender, mut number) = (fastrand::u64(..), 0);
            // The client would keep a message for the next connection, by when it is stale.
            let is_connected = || client.connection_state() == State::Connected;
            while let Some(outgoing) = waiting.recv().await {
                let cost = outgoing.bytes() + OVERHEAD_BYTES;
                number += 1;
                match outgoing {
                    Outgoing::Message { prefix, message } => {
                        for (label, piece) in cut(sender, number, message) {
                            if !is_connected() || client.publish(format!("{prefix}{label}"), piece).await.is_err() {
                                break;
                            }
                        }
                    }
                    Outgoing::Probe { subject, reply } if is_connected() => {
                        let _ = client.publish_with_reply(subject, reply, Bytes::new()).await;
                    }
                    Outgoing::Probe { .. } => {}
                }
                queued_bytes.fetch_sub(cost, Ordering::Relaxed);
            }
        });
        lane
    }

    fn push(&self, outgoing: Outgoing) {
        let bytes = outgoing.bytes();
        if bytes > HELD_BYTES {
            return tracing::error!(bytes, "a message is too large for any node to take");
        }
        // Only what is already queued counts, so that a message above the limit can pass too.
        if self.queued_bytes.load(Ordering::Relaxed) >= self.limit_bytes {
            return tracing::debug!(bytes, "dropped a message, since NATS isn't keeping up");
        }
        self.queued_bytes.fetch_add(bytes + OVERHEAD_BYTES, Ordering::Relaxed);
        // The task ends only with the bus.
        let _ = self.queue.send(outgoing);
    }
}
