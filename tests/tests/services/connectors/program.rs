//! Runs `keyweir run` in a folder of its own.

use std::path::PathBuf;

use keyweir_tests::{Process, keyweir, wait_for};
use serde_json::Value;
use tempfile::TempDir;

/// What a job gets as `KEYWEIR_SECRET_RIGHT`.
pub const PASSWORD: &str = "alice-has-a-password";
pub const FILE_SINK: &str = "[[sink]]\ntype = 'file'\npath = 'out.jsonl'";

pub struct Program(TempDir);

impl Program {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Starts the job `trial`, or resumes it. The rest of its file is `body`.
    pub fn start(&self, body: &str) -> Process {
        std::fs::write(self.path("job.toml"), format!("name = 'trial'\nkey_groups = 2\n{body}")).unwrap();
        let mut command = keyweir();
        command.args(["run", "job.toml", "--state", "state", "--threads", "2"]).current_dir(self.0.path());
        command.env("KEYWEIR_SECRET_RIGHT", PASSWORD).env("KEYWEIR_SECRET_WRONG", "a-wrong-password");
        Process::start(&mut command, &self.path("log"))
    }

    /// Runs it to its end, which must have this exit status, and gives what it said.
    #[track_caller]
    pub fn run(&self, body: &str, status: i32) -> String {
        let mut process = self.start(body);
        assert_eq!(process.wait().code(), Some(status), "{}", process.output());
        process.output()
    }

    /// The whole lines of [`FILE_SINK`].
    pub fn results(&self) -> Vec<Value> {
        let text = std::fs::read_to_string(self.path("out.jsonl")).unwrap_or_default();
        text.split_inclusive('\n').filter(|it| it.ends_with('\n')).map(|it| serde_json::from_str(it).unwrap()).collect()
    }

    /// The field `n` of each result, sorted.
    pub fn numbers(&self) -> Vec<u64> {
        let mut numbers: Vec<_> = self.results().iter().map(|result| result["n"].as_u64().unwrap()).collect();
        numbers.sort_unstable();
        numbers
    }

    #[track_caller]
    pub fn wait_for_numbers(&self, wanted: &[u64]) {
        wait_for("results", || (self.numbers() == wanted).then_some(()).ok_or(format!("{:?}", self.numbers())));
    }
}
