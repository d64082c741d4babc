use std::cell::Cell;

use tokio::runtime::{Builder, Handle, Runtime};

use crate::{Error, ErrorKind};

thread_local!(static IS_OWN_THREAD: Cell<bool> = const { Cell::new(false) });

/// Does `work`, which takes long, while another thread takes this one's place among a node's async workers. On any other
/// thread, such as the simulator's, it is a plain call.
pub fn off_workers<T>(work: impl FnOnce() -> T) -> T {
    if IS_OWN_THREAD.get() { tokio::task::block_in_place(work) } else { work() }
}

/// The runtime that a node's actors live on.
pub struct Threads {
    handle: Handle,
    /// `None` in the simulator, which owns it.
    runtime: Option<Runtime>,
}

impl Threads {
    /// A runtime of the node's own, so that its long stretches of parsing never hold up the program's tasks.
    pub fn own(threads: usize) -> Result<Self, Error> {
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(threads).thread_name("keyweir").on_thread_start(|| IS_OWN_THREAD.set(true)).enable_all();
        let failed = |error| Error::new(ErrorKind::Failed, format!("threads could not be started: {error}"));
        let runtime = builder.build().map_err(failed)?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    /// The runtime that this is called in, which the simulator owns.
    pub fn current() -> Self {
        Self { handle: Handle::current(), runtime: None }
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Runs `work` on the node's threads. It goes on even if the caller stops waiting.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        self.handle.spawn(work).await.unwrap_or_else(|error| match error.try_into_panic() {
            Ok(panic) => std::panic::resume_unwind(panic),
            Err(_) => Err(Error::stopped()),
        })
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        // A thread may be blocked on standard input for ever, and the caller may itself be in a runtime.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
