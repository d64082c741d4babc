//! Keeps blocking calls off the async threads.

use tokio::task::JoinHandle;

use crate::ConnectorError;

/// Runs `work` on one of tokio's blocking threads.
pub(crate) async fn run<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ConnectorError> + Send + 'static,
) -> Result<T, ConnectorError> {
    join(tokio::task::spawn_blocking(work)).await?
}

pub(crate) async fn join<T>(task: JoinHandle<T>) -> Result<T, ConnectorError> {
    task.await.map_err(|error| ConnectorError::failed(format!("a read or write was cut short: {error}")))
}

/// Runs `work` on a thread of its own. It is for waits on a pipe or a server, which may be long: a runtime that shuts
/// down would wait for a blocking thread.
#[cfg(any(feature = "file", feature = "kafka"))]
pub(crate) async fn run_detached<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ConnectorError> + Send + 'static,
) -> Result<T, ConnectorError> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    spawn(move || drop(sender.send(work())))?;
    receiver.await.map_err(|_| ConnectorError::failed("a thread that reads or writes panicked"))?
}

/// Starts a thread that nobody waits for.
#[cfg(any(feature = "file", feature = "kafka"))]
pub(crate) fn spawn(work: impl FnOnce() + Send + 'static) -> Result<std::thread::Thread, ConnectorError> {
    let started = std::thread::Builder::new().spawn(work).map(|handle| handle.thread().clone());
    started.map_err(|error| ConnectorError::failed(format!("can't start a thread: {error}")))
}
