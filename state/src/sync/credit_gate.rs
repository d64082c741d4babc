use std::future::poll_fn;
use std::task::{Poll, Waker};

use super::{Arc, Mutex, lock};

/// A limit on the bytes under way between two threads.
#[derive(Clone)]
pub struct CreditGate {
    limit: usize,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    used: usize,
    waiting: Vec<Waker>,
}

/// Bytes taken from a [`CreditGate`]. They go back when it is dropped, which a panic does too.
pub struct Permit {
    bytes: usize,
    state: Arc<Mutex<State>>,
}

impl CreditGate {
    /// A gate that lets `limit` bytes through at a time.
    pub fn new(limit: usize) -> Self {
        Self { limit, state: Arc::new(Mutex::new(State::default())) }
    }

    /// Waits until `bytes` fit. More than the limit counts as the whole limit, so there is always room for one batch.
    pub async fn acquire(&self, bytes: usize) -> Permit {
        let bytes = bytes.min(self.limit);
        poll_fn(|context| {
            let mut state = lock(&self.state);
            if state.used + bytes <= self.limit {
                state.used += bytes;
                return Poll::Ready(Permit { bytes, state: self.state.clone() });
            }
            if !state.waiting.iter().any(|waker| waker.will_wake(context.waker())) {
                state.waiting.push(context.waker().clone());
            }
            Poll::Pending
        })
        .await
    }

    /// The bytes that are taken.
    pub fn used(&self) -> usize {
        lock(&self.state).used
    }
}

impl Permit {
    /// Takes more, without waiting, until it holds `bytes`. That may pass the limit, and then nothing else gets through.
    pub fn grow_to(&mut self, bytes: usize) {
        lock(&self.state).used += bytes.saturating_sub(self.bytes);
        self.bytes = self.bytes.max(bytes);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = lock(&self.state);
        state.used -= self.bytes;
        let waiting = std::mem::take(&mut state.waiting);
        drop(state);
        waiting.into_iter().for_each(Waker::wake);
    }
}
