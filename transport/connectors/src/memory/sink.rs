use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use keyweir_state::codec::{self, Data};

use crate::{ConnectorError, Guarantee, Opened, Output, Sink, SinkWriter, Takeover};

/// A sink that collects results. Give the pipeline a clone, and ask this one for them.
pub fn sink<T: Data>() -> MemorySink<T> {
    MemorySink { shared: Arc::default(), result: PhantomData }
}

/// Holds each result once, across restarts of its job, for as long as any clone of it lives.
pub struct MemorySink<T> {
    shared: Arc<Mutex<Collected>>,
    result: PhantomData<fn() -> T>,
}

#[derive(Default)]
struct Collected {
    results: Vec<Vec<u8>>,
    /// By the id of each job's writer.
    shares: BTreeMap<String, Share>,
}

#[derive(Default)]
struct Share {
    epoch: u64,
    /// Counts takeovers, which fences a writer even from one that follows it in the same epoch.
    turn: u64,
    marks: Option<Vec<u8>>,
}

fn lock(shared: &Mutex<Collected>) -> MutexGuard<'_, Collected> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

fn fenced() -> ConnectorError {
    ConnectorError::transient("a newer writer has taken over the collecting sink")
}

impl<T: Data> MemorySink<T> {
    /// The results so far, in the order in which they were written.
    pub fn results(&self) -> Vec<T> {
        let collected = lock(&self.shared);
        collected.results.iter().map(|bytes| codec::decode(bytes).expect("`encode` read it back")).collect()
    }
}

impl<T> Clone for MemorySink<T> {
    fn clone(&self) -> Self {
        Self { shared: Arc::clone(&self.shared), result: PhantomData }
    }
}

impl<T> std::fmt::Debug for MemorySink<T> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "MemorySink({} results)", lock(&self.shared).results.len())
    }
}

#[async_trait]
impl<T: Data> Sink<T> for MemorySink<T> {
    fn describe(&self) -> String {
        "a list in memory".to_owned()
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn encode(&self, result: &T, out: &mut Vec<u8>) -> Result<(), String> {
        let start = out.len();
        let stored = codec::append(result, out).and_then(|()| codec::decode::<T>(&out[start..]));
        stored.map(drop).map_err(|error| {
            out.truncate(start);
            error.to_string()
        })
    }

    async fn open(&self, takeover: Takeover) -> Result<Opened, ConnectorError> {
        let mut collected = lock(&self.shared);
        let share = collected.shares.entry(takeover.id.clone()).or_default();
        if takeover.epoch < share.epoch {
            return Err(fenced());
        }
        share.epoch = takeover.epoch;
        share.turn += 1;
        let writer = Writer { shared: Arc::clone(&self.shared), id: takeover.id, turn: share.turn };
        Ok(Opened::with_marks(writer, share.marks.clone()))
    }
}

struct Writer {
    shared: Arc<Mutex<Collected>>,
    id: String,
    turn: u64,
}

#[async_trait]
impl SinkWriter for Writer {
    async fn write(&mut self, results: &[Output<'_>], marks: &[u8]) -> Result<Vec<u8>, ConnectorError> {
        let mut collected = lock(&self.shared);
        let share = collected.shares.get_mut(&self.id).filter(|share| share.turn == self.turn).ok_or_else(fenced)?;
        share.marks = Some(marks.to_vec());
        collected.results.extend(results.iter().map(|result| result.bytes.to_vec()));
        Ok(Vec::new())
    }
}
