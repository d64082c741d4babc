//! Keeps a sink's batches within the topic's `max.message.bytes`, which limits a whole batch and not one record.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::settings::TopicSettings;
use super::topic::Topic;

/// librdkafka's default for `batch.size`.
const USUAL_BYTES: usize = 1_000_000;

/// What the topic's refusals have shown. It outlives a writer, and serves where the topic won't tell its limit.
#[derive(Clone)]
pub(super) struct BatchSize(Arc<AtomicUsize>);

impl Default for BatchSize {
    fn default() -> Self {
        Self(Arc::new(AtomicUsize::new(usize::MAX)))
    }
}

impl BatchSize {
    /// The `batch.size` of a new writer. A record that is larger goes by itself. It blocks.
    pub fn choose(&self, topic: &Arc<Topic>) -> usize {
        let wanted = topic.property("batch.size").and_then(|bytes| bytes.parse().ok()).unwrap_or(USUAL_BYTES);
        wanted.min(TopicSettings::of(topic).max_batch_bytes().unwrap_or(usize::MAX)).min(self.0.load(Relaxed)).max(1)
    }

    /// The topic has refused a write in batches of `refused` bytes. Says whether smaller ones are left to try.
    pub fn shrink(&self, refused: usize, largest_record: usize) -> bool {
        let smaller = match refused {
            // Each record went by itself. The topic's limit is about to be raised.
            1 => usize::MAX,
            _ if refused <= largest_record => 1,
            _ => (refused / 2).max(largest_record),
        };
        self.0.store(smaller, Relaxed);
        smaller < refused
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_halve_until_one_record_is_to_blame() {
        let (size, mut tried) = (BatchSize::default(), vec![1000]);
        while size.shrink(tried[tried.len() - 1], 200) {
            tried.push(size.0.load(Relaxed));
        }
        assert_eq!((tried, size.0.load(Relaxed)), (vec![1000, 500, 250, 200, 1], usize::MAX));
    }
}
