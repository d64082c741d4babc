use tokio::runtime::{Builder, Handle, Runtime};

use crate::{Error, ErrorKind};

/// The runtime that a node's actors live on.
pub struct Threads {
    handle: Handle,
    /// `None` in the simulator, which owns it.
    runtime: Option<Runtime>,
}

impl Threads {
    /// A runtime of the node's own, so that its long stretches of parsing never hold up the program's tasks.
    pub fn own(threads: usize) -> Result<Self, Error> {
        let runtime = Builder::new_multi_thread().worker_threads(threads).thread_name("keyweir").enable_all().build();
        let runtime =
            runtime.map_err(|error| Error::new(ErrorKind::Failed, format!("threads could not be started: {error}")))?;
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
