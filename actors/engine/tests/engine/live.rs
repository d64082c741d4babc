//! A job file whose `http` source a test posts to.

use std::fs;
use std::io::Write;

use keyweir::{Job, JobFile, Node, Pipeline};
use tempfile::TempDir;

use crate::until;

/// Times are seconds from here, which is a whole hour.
pub const START: i64 = 1_740_996_000;

/// An `http` source named `live`, which goes idle at the first look at the clock.
pub fn source(lag: &str) -> String {
    format!("[[source]]\ntype = 'http'\nname = 'live'\ntime = 't'\nlag = '{lag}'\nidle = '10ms'\n")
}

/// A line of JSON with a key, a time and a value.
pub fn record(key: &str, second: i64, value: i64) -> String {
    format!("{{\"k\":\"{key}\",\"t\":{},\"v\":{value}}}\n", START + second)
}

/// The job with these parts, whose last stage is written to a CSV file, and which may read `files`.
pub fn pipeline(parts: &str, files: &[(&str, &str)]) -> (Pipeline, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let text = format!("name = 'live'\nkey_groups = 8\n{parts}\n[[sink]]\ntype = 'file'\npath = 'out.csv'\n");
    (JobFile::parse(&text, folder.path()).unwrap().into_pipeline(), folder)
}

pub struct Live {
    pub job: Job,
    folder: TempDir,
}

impl Live {
    pub async fn start(parts: &str, files: &[(&str, &str)]) -> Self {
        let (pipeline, folder) = pipeline(parts, files);
        Self { job: Node::temporary().await.unwrap().submit(pipeline).await.unwrap(), folder }
    }

    pub async fn post(&self, records: &[(&str, i64, i64)]) {
        let text: String = records.iter().map(|(key, second, value)| record(key, *second, *value)).collect();
        self.job.send(&text, None).await.unwrap();
    }

    pub fn append(&self, name: &str, text: &str) {
        let mut file = fs::File::options().append(true).open(self.folder.path().join(name)).unwrap();
        file.write_all(text.as_bytes()).unwrap();
    }

    /// Waits for this many results, and returns all that there are, with each time as its minutes and seconds.
    pub async fn results(&self, count: usize) -> Vec<String> {
        let read = || fs::read_to_string(self.folder.path().join("out.csv")).unwrap_or_default();
        until(async || read().matches('\n').count() > count).await;
        read().lines().skip(1).map(|line| line.replace("2025-03-03T10:", "").replace('Z', "")).collect()
    }

    /// Waits until the table `name` has a row for `key` that holds `text`.
    pub async fn row(&self, name: &str, key: &str, text: &str) {
        let table = self.job.table(name).unwrap();
        until(async || table.get_json(key).await.unwrap().is_some_and(|row| row.contains(text))).await;
    }

    /// How many events were late, and how many out of order.
    pub async fn strays(&self) -> (u64, u64) {
        let summary = self.job.progress().await;
        (summary.late, summary.out_of_order)
    }
}
