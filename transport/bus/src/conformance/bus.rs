use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use keyweir_state::StoreId;

use crate::Bus;

/// A message may be lost, so it is sent again, but a bus that loses it this often is broken.
const ATTEMPTS: usize = 50;
const PAUSES_PER_ATTEMPT: usize = 20;

/// Around the sizes at which a bus might have to cut a message.
const LENGTHS: [usize; 9] = [0, 1, 1000, 256 << 10, (256 << 10) + 1, (1 << 20) - 1, 1 << 20, (1 << 20) + 1, 5 << 20];

#[derive(Clone, Default)]
struct Heard(Arc<Mutex<Vec<Bytes>>>);

impl Heard {
    fn messages(&self) -> MutexGuard<'_, Vec<Bytes>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Checks the buses of three nodes of one cluster, none of which listens yet. `pause` waits for about 10 ms.
pub async fn check_bus<Pause: Future<Output = ()>>(nodes: [(StoreId, &dyn Bus); 3], pause: impl Fn() -> Pause) {
    let heard: [Heard; 3] = Default::default();
    for ((_, bus), heard) in nodes.iter().zip(heard.clone()) {
        bus.listen(Box::new(move |message| heard.messages().push(message)));
    }
    let mut meant_for: [Vec<Bytes>; 3] = Default::default();
    let has = |node: usize, message: &Bytes| heard[node].messages().contains(message);

    // Two nodes send at once, so that the pieces of their messages mingle.
    for length in LENGTHS {
        let messages = [patterned(length, 1), patterned(length, 2)];
        meant_for[2].extend(messages.clone());
        let send = || (0..2).for_each(|from| nodes[from].1.send(nodes[2].0, messages[from].clone()));
        let has_arrived = || messages.iter().all(|message| has(2, message));
        assert!(repeat(send, has_arrived, &pause).await, "a message of {length} bytes never arrived");
    }

    // Nobody has this store, which must neither fail nor hold up what follows.
    let nobody = (0..4).map(StoreId).find(|store| nodes.iter().all(|(taken, _)| taken != store)).unwrap_or_default();
    nodes[0].1.send(nobody, Bytes::from_static(b"for nobody"));

    for (from, (_, bus)) in nodes.iter().enumerate() {
        for (to, (store, _)) in nodes.iter().enumerate() {
            let message = Bytes::from(format!("from {from} to {to}"));
            meant_for[to].push(message.clone());
            let has_arrived = repeat(|| bus.send(*store, message.clone()), || has(to, &message), &pause).await;
            assert!(has_arrived, "node {from} can't reach node {to}");
        }
        let message = Bytes::from(format!("from {from} to all"));
        meant_for.iter_mut().for_each(|messages| messages.push(message.clone()));
        let have_all = || (0..3).all(|node| has(node, &message));
        assert!(repeat(|| bus.broadcast(message.clone()), have_all, &pause).await, "node {from} can't reach all");
    }

    for (node, meant) in meant_for.iter().enumerate() {
        let stray = heard[node].messages().iter().find(|message| !meant.contains(message)).map(Bytes::len);
        assert_eq!(stray, None, "node {node} got a message of this length that was damaged, or meant for another");
    }
}

async fn repeat<Pause: Future<Output = ()>>(
    send: impl Fn(),
    has_arrived: impl Fn() -> bool,
    pause: &impl Fn() -> Pause,
) -> bool {
    for _ in 0..ATTEMPTS {
        send();
        for _ in 0..PAUSES_PER_ATTEMPT {
            if has_arrived() {
                return true;
            }
            pause().await;
        }
    }
    false
}

/// Its period is a prime, so pieces that change places change the whole.
fn patterned(length: usize, salt: u8) -> Bytes {
    let period: Vec<u8> = (0..251).map(|byte| byte ^ salt).collect();
    Bytes::from(period.repeat(length / period.len() + 1)).slice(..length)
}
