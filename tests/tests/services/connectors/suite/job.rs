//! The program's side: a node with one job, and jobs that must be refused.

use keyweir_tests::{NodeProcess, Process, keyweir, wait_for};
use serde_json::Value;
use tempfile::TempDir;

use super::Event;
use super::events::judge;

/// No AWS client may look for credentials anywhere else.
const ENVIRONMENT: [(&str, &str); 3] =
    [("AWS_ACCESS_KEY_ID", "test"), ("AWS_SECRET_ACCESS_KEY", "test"), ("AWS_EC2_METADATA_DISABLED", "true")];
/// The keys of the sink that [`Job::written`] reads.
pub const FILE_SINK: &str = "type = 'file'\npath = 'out.jsonl'";

fn job_file(source: &str, sink: &str) -> String {
    format!("name = 'trial'\nkey_groups = 2\n[[source]]\n{source}\n[[sink]]\n{sink}\n")
}

/// A node that runs the job `trial`.
pub struct Job {
    pub node: NodeProcess,
    file: String,
}

impl Job {
    /// Copies `source` to a file.
    pub fn reading(source: &str) -> Self {
        Self::start(&job_file(&format!("idle = '200ms'\n{source}"), FILE_SINK), "exactly once")
    }

    /// Copies what it is sent to `sink`.
    pub fn writing(sink: &str, guarantee: &str) -> Self {
        Self::start(&job_file("type = 'http'\nidle = '200ms'", sink), guarantee)
    }

    fn start(file: &str, guarantee: &str) -> Self {
        let (status, outline) = command("check", file);
        assert!(status == 0 && outline.contains(guarantee), "`keyweir check` should say `{guarantee}`: {outline}");
        let node =
            NodeProcess::start(&["--files", "files", "--threads", "2", "--aws-endpoints", "127.0.0.1"], &ENVIRONMENT);
        node.wait_until_ready();
        node.api.submit(file).json().expect("the job is taken");
        Self { node, file: file.to_owned() }
    }

    /// Copies `source` to `sink`, on a node of the caller's.
    pub fn submit(node: NodeProcess, source: &str, sink: &str) -> Self {
        let file = job_file(source, sink);
        node.api.submit(&file).json().expect("the job is taken");
        Self { node, file }
    }

    /// Returns once the node has committed `events`.
    pub fn send(&self, events: &[Event]) {
        let lines: String = events.iter().map(|event| event.json() + "\n").collect();
        wait_for("events to be taken", || self.node.api.send("trial", &events[0].seq.to_string(), &lines).json());
    }

    /// The whole lines of its file.
    pub fn written(&self) -> Vec<Event> {
        let bytes = std::fs::read(self.node.path("files/out.jsonl")).unwrap_or_default();
        bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n")).map(Event::parse).collect()
    }

    /// Waits until its file has just these events, which count from 1.
    #[track_caller]
    pub fn wait_for_written(&self, events: &[Event]) {
        wait_for("every event to arrive", || {
            judge(events, &self.written(), false).map_err(|missing| format!("{missing}; {:?}", self.problem()))
        });
    }

    /// Waits until it has failed, and says why.
    #[track_caller]
    pub fn wait_for_failure(&self) -> String {
        wait_for("the job to fail", || {
            let status = self.node.api.get("/api/pipelines/trial").json()?;
            (status["status"] == "FAILED")
                .then(|| status["error"].as_str().unwrap().to_owned())
                .ok_or(status.to_string())
        })
    }

    pub fn resume(&self) {
        self.node.api.post("/api/pipelines/trial/resume").json().unwrap();
    }

    /// Updates it to a job file that has `line` before the one that starts with `next`, and resumes it.
    pub fn resume_with(&self, next: &str, line: &str) {
        let file = self.file.replacen(&format!("\n{next}"), &format!("\n{line}\n{next}"), 1);
        let headers = [("Content-Type", "application/toml")];
        self.node.api.call("PUT", "/api/pipelines/trial", &headers, &file).json().unwrap();
        self.resume();
    }

    /// Makes a change that takes a cut, and leaves every event as it is.
    pub fn edit(&self) {
        let file = self.file.replace("[[sink]]", "[[stage]]\ntype = 'filter'\nwhere = 'seq > 0'\n[[sink]]");
        let changed = self.node.api.call("PUT", "/api/pipelines/trial", &[("Content-Type", "application/toml")], &file);
        assert_eq!(changed.json().unwrap()["rules_version"], 1);
    }

    /// Replaces it by a job that is made of its backup, as the manual says to move one.
    pub fn restore(&self) {
        for command in ["suspend trial", "export trial trial.backup", "cancel trial", "import trial.backup"] {
            crate::commands::expect(&self.node, &format!("job {command}"), 0, "");
        }
    }

    /// What the API says of it. Nothing that the suite does may make it fail.
    pub fn status(&self) -> Value {
        let status = wait_for("the job's status", || self.node.api.get("/api/pipelines/trial").json());
        assert_ne!(status["status"], "FAILED", "{}", status["error"]);
        status
    }

    /// Why a stage isn't working.
    pub fn problem(&self) -> Option<String> {
        let status = self.status();
        status["metrics"]["stages"].as_array()?.iter().find_map(|stage| stage["problem"].as_str().map(str::to_owned))
    }
}

/// Runs `keyweir NAME` on a job file, beside an `in.jsonl` with one event. Gives its exit status and its output.
fn command(name: &str, file: &str) -> (i32, String) {
    let folder = TempDir::new().unwrap();
    let event = Event::random(1, &mut fastrand::Rng::with_seed(1));
    std::fs::write(folder.path().join("in.jsonl"), event.json()).unwrap();
    std::fs::write(folder.path().join("job.toml"), file).unwrap();
    let mut command = keyweir();
    command.args([name, "job.toml"]).envs(ENVIRONMENT).current_dir(folder.path());
    let mut process = Process::start(&mut command, &folder.path().join("log"));
    (process.wait().code().unwrap_or(-1), process.output())
}

#[track_caller]
fn refuses(file: &str, words: &str) {
    let (status, output) = command("run", file);
    assert!(matches!(status, 1 | 2) && output.contains(words), "expected an error with `{words}`: {status}: {output}");
}

/// `keyweir run` must end by itself, with an error that has `words` in it, if a `[[source]]` has these keys.
#[track_caller]
pub fn refuses_source(keys: &str, words: &str) {
    refuses(&job_file(keys, FILE_SINK), words);
}

/// The same for a `[[sink]]`, which is given one [`Event`].
#[track_caller]
pub fn refuses_sink(keys: &str, words: &str) {
    refuses(&job_file("type = 'file'\npath = 'in.jsonl'", keys), words);
}
