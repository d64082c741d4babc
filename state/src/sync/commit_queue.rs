use super::{Mutex, lock};

/// Gathers writes for one committer, which runs only while there are any.
///
/// It has no limit of its own: each group has a bounded number of bytes under way, by the credit on its edges.
pub struct CommitQueue<T> {
    state: Mutex<State<T>>,
}

struct State<T> {
    waiting: Vec<T>,
    has_committer: bool,
}

impl<T> Default for CommitQueue<T> {
    fn default() -> Self {
        Self { state: Mutex::new(State { waiting: Vec::new(), has_committer: false }) }
    }
}

impl<T> CommitQueue<T> {
    /// Adds an item. If this returns `true`, the caller must start a committer.
    #[must_use]
    pub fn push(&self, item: T) -> bool {
        let mut state = lock(&self.state);
        state.waiting.push(item);
        !std::mem::replace(&mut state.has_committer, true)
    }

    /// Gives the committer everything that waits, in order. After `None` it must stop.
    pub fn take(&self) -> Option<Vec<T>> {
        let mut state = lock(&self.state);
        state.has_committer = !state.waiting.is_empty();
        state.has_committer.then(|| std::mem::take(&mut state.waiting))
    }
}
