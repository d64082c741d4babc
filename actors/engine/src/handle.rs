//! Keeps a node running for as long as the program holds it, or one of its jobs or tables.

use std::sync::Arc;

use keyweir_runtime::{Core, Error, Threads};
use tempfile::TempDir;

use crate::compiler::FileCompiler;

#[derive(Clone)]
pub(crate) struct Handle(Arc<NodeParts>);

struct NodeParts {
    core: Arc<Core>,
    threads: Arc<Threads>,
    compiler: Arc<FileCompiler>,
    /// Removed last, when the store has been closed.
    _folder: Option<TempDir>,
}

impl Drop for NodeParts {
    fn drop(&mut self) {
        self.core.halt(Error::stopped());
        self.core.store.close();
    }
}

impl Handle {
    pub fn new(core: Arc<Core>, threads: Arc<Threads>, compiler: Arc<FileCompiler>, folder: Option<TempDir>) -> Self {
        Self(Arc::new(NodeParts { core, threads, compiler, _folder: folder }))
    }

    pub fn core(&self) -> &Arc<Core> {
        &self.0.core
    }

    pub fn threads(&self) -> &Threads {
        &self.0.threads
    }

    pub fn compiler(&self) -> &Arc<FileCompiler> {
        &self.0.compiler
    }
}

impl std::fmt::Debug for Handle {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Node({})", self.core().settings.name)
    }
}
