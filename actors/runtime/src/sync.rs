use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks `mutex`, even after a panic: supervision deals with those.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
