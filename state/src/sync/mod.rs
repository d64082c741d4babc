//! All of Keyweir's hand-written synchronisation. With the `loom` feature, its tests run under every interleaving.

mod commit_queue;
mod credit_gate;

pub use commit_queue::CommitQueue;
pub use credit_gate::{CreditGate, Permit};
#[cfg(all(test, feature = "loom"))]
use loom::sync::{Arc, Mutex, MutexGuard};
#[cfg(not(all(test, feature = "loom")))]
use std::sync::{Arc, Mutex, MutexGuard};

/// No code that can panic runs under these locks, so what they guard is whole even if one is poisoned.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

#[cfg(all(test, feature = "loom"))]
mod loom_models;
