//! What a program holds of a backup that it makes, and says of one that it restores.

use std::path::Path;

use keyweir_runtime::backup::{self, BackupFile};

use crate::handle::Handle;
use crate::{Error, Pipeline, Update};

/// One consistent cut of a job, from [`Job::export`](crate::Job::export). The job goes on while it is read, and its nodes'
/// stores grow by what they would otherwise free, so read it soon.
pub struct Export {
    pub(crate) export: backup::Export,
    pub(crate) node: Handle,
}

impl Export {
    /// The next piece of the backup's file, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>, Error> {
        self.export.next().await
    }

    /// Writes the file, and gives its length. It appears only once it is whole, and replaces nothing but a backup.
    pub async fn save(self, path: impl AsRef<Path>) -> Result<u64, Error> {
        let path = path.as_ref().to_owned();
        self.export.write(self.node.core().blocking(move || BackupFile::create(&path)).await??).await
    }
}

impl std::fmt::Debug for Export {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Export")
    }
}

/// How [`Node::import`](crate::Node::import) restores a backup.
#[derive(Default)]
#[must_use = "it does nothing until it is given to `Node::import`"]
pub struct Import {
    pub(crate) file: Option<(String, Update)>,
    pub(crate) pipeline: Option<Pipeline>,
    pub(crate) rewinds_outputs: bool,
}

impl Import {
    /// The job as it was. It is refused if it would cut an output back.
    pub fn new() -> Self {
        Self::default()
    }

    /// Has the job go on as the job file with this text, which may have another name, as after an update at the backup's cut.
    pub fn job_file(self, text: &str, update: Update) -> Self {
        Self { file: Some((text.to_owned(), update)), ..self }
    }

    /// The pipeline of a job that a program built. In a cluster, the other nodes' programs then submit it as usual.
    pub fn pipeline(self, pipeline: Pipeline) -> Self {
        Self { pipeline: Some(pipeline), ..self }
    }

    /// Lets it cut its output files back to what they held at the backup's cut.
    pub fn rewind_outputs(self) -> Self {
        Self { rewinds_outputs: true, ..self }
    }
}
