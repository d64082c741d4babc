//! Tests a behaviour, an aggregate or a piece of a pipeline, with no files and no servers.

pub use keyweir_behaviours::harness::{Harness, Refused, aggregate};

use crate::{Data, Error, Node, Pipeline, Stream, Timestamp, memory};

/// Runs `events` through the stages that `stages` adds, on the real engine, and returns the results. The first event
/// has the time 1970-01-01T00:00:00Z, and each other comes a second after the one before.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
/// assert_eq!(keyweir::harness::run([1, 2, 3], |numbers| numbers.filter(|n| *n > 1)).await?, [2, 3]);
/// # Ok(()) }
/// ```
pub async fn run<T: Clone + Send + Sync + 'static, U: Data>(
    events: impl IntoIterator<Item = T>,
    stages: impl FnOnce(Stream<T>) -> Stream<U>,
) -> Result<Vec<U>, Error> {
    let (pipeline, results) = (Pipeline::new("test").key_groups(4), memory::sink());
    let numbered = pipeline.read(memory::source((0..).zip(events)));
    stages(numbered.event_time(|(second, _)| Timestamp::from_seconds(*second), None).map(|(_, event)| event))
        .write(results.clone());
    Node::builder().in_memory().threads(1).open().await?.submit(pipeline).await?.finished().await?;
    Ok(results.results())
}
