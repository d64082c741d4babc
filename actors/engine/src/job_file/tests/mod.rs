mod mistakes;
mod runs;
#[cfg(all(feature = "amqp", feature = "http", feature = "kafka"))]
#[cfg(all(feature = "kinesis", feature = "nats", feature = "postgres"))]
mod secrets;
mod shortcut;
mod ticks;

use std::fs;
use std::path::PathBuf;

use super::{Access, JobFile, JobFileError, Paths};
use crate::{Error, Node, Summary};

const SOURCE: &str =
    "name = \"test\"\n[[source]]\ntype = \"file\"\npath = \"in.jsonl\"\ntime = \"t\"\ntime_unit = \"s\"\n";
const SINK: &str = "\n[[sink]]\ntype = \"file\"\npath = \"out.jsonl\"\n";

/// A job that reads `in.jsonl` and writes `out.jsonl`. `stages` start at line 7.
fn job(stages: &str) -> String {
    format!("{SOURCE}{}{SINK}", stages.trim_start())
}

struct Folder(tempfile::TempDir);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for (name, text) in files {
            fs::create_dir_all(folder.path(name).parent().unwrap()).unwrap();
            fs::write(folder.path(name), text).unwrap();
        }
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn parse(&self, text: &str) -> Result<JobFile, JobFileError> {
        let environment = |name: &str| (name == "KEYWEIR_SECRET_PLACE").then(|| "hunter2".to_owned());
        JobFile::read(
            text,
            "job.toml",
            Paths::beside(&self.path("job.toml")),
            Access { environment, ..Access::owner() },
        )
    }

    /// Runs a job to its end, on the state that earlier runs in this folder left.
    async fn run(&self, text: &str) -> Result<Summary, Error> {
        let pipeline = self.parse(text).unwrap_or_else(|error| panic!("{error}")).into_pipeline();
        let node = Node::open(self.path("state")).await.unwrap();
        let summary = async { node.submit(pipeline).await?.finished().await }.await;
        node.stop().await;
        summary
    }
}
