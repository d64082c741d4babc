use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::{Api, PATIENCE, Process, free_port, wait_for};

/// A command that runs `keyweir`, untouched by the caller's own settings.
pub fn keyweir() -> Command {
    static PROGRAM: LazyLock<PathBuf> = LazyLock::new(find_program);
    let mut command = Command::new(&*PROGRAM);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("KEYWEIR_")) {
        command.env_remove(name);
    }
    command
}

/// The one in `KEYWEIR_TEST_PROGRAM`, or else the workspace's. Cargo builds only a package's own programs for its
/// tests, so it is asked for this one, in the profile and the target folder that the caller was built in.
fn find_program() -> PathBuf {
    if let Some(program) = std::env::var_os("KEYWEIR_TEST_PROGRAM") {
        return std::path::absolute(program).expect("a path");
    }
    let caller = std::env::current_exe().expect("this program's path");
    let folder = caller.ancestors().skip(1).find(|folder| !folder.ends_with("deps")).expect("a target folder");
    let profile = folder.file_name().filter(|name| *name != "debug").unwrap_or("dev".as_ref());
    let mut build = Command::new(env!("CARGO"));
    // For a test, it is built as `cargo test --workspace` does. Other features would mean building everything twice.
    if caller.parent() == Some(folder) {
        build.args(["build", "--package", "keyweir-cli"]);
    } else {
        build.args(["test", "--no-run", "--workspace", "--test", "cli"]);
    }
    build.args(["--quiet", "--profile"]).arg(profile);
    build.arg("--target-dir").arg(folder.parent().expect("a target folder")).current_dir(env!("CARGO_MANIFEST_DIR"));
    // Build scripts watch some of what Cargo sets for a test, and would run again.
    for (name, _) in
        std::env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        build.env_remove(name);
    }
    assert!(build.status().expect("cargo").success(), "can't build the keyweir program");
    folder.join("keyweir")
}

/// A `keyweir node` process, with a folder and a port that outlive its restarts.
pub struct NodeProcess {
    /// The running process, or the last one.
    pub process: Process,
    /// A patient client.
    pub api: Api,
    port: u16,
    arguments: Vec<String>,
    environment: Vec<(String, String)>,
    folder: TempDir,
}

impl NodeProcess {
    /// Starts a node in a new folder, which has an empty `files` in it, and waits until it answers.
    pub fn start(arguments: &[&str], environment: &[(&str, &str)]) -> Self {
        let (folder, port) = (TempDir::new().expect("a temporary folder"), free_port());
        std::fs::create_dir(folder.path().join("files")).expect("a folder");
        let arguments: Vec<_> = arguments.iter().map(ToString::to_string).collect();
        let environment: Vec<_> =
            environment.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let process = launch(folder.path(), port, &arguments, &environment);
        let mut node = Self { process, api: Api::new(port, PATIENCE), port, arguments, environment, folder };
        node.wait_until_answering();
        node
    }

    /// Its port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// A path in its working folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Kills it if it is running, starts it as before, and waits until it answers.
    pub fn restart(&mut self) {
        self.relaunch();
        self.wait_until_answering();
    }

    /// Kills it if it is running, and starts it as before, without waiting.
    pub fn relaunch(&mut self) {
        self.process.kill();
        self.process = launch(self.folder.path(), self.port, &self.arguments, &self.environment);
    }

    /// As [`NodeProcess::restart`], with these arguments in place of its own.
    pub fn restart_with(&mut self, arguments: &[&str]) {
        self.arguments = arguments.iter().map(ToString::to_string).collect();
        self.restart();
    }

    /// Has its next process speak the test-only next version too, as a later release would, or not.
    pub fn install(&mut self, is_next_release: bool) {
        const VARIABLE: &str = "KEYWEIR_TEST_NEXT_RELEASE";
        self.environment.retain(|(name, _)| name != VARIABLE);
        self.environment.extend(is_next_release.then(|| (VARIABLE.to_owned(), "1".to_owned())));
    }

    /// Kills it, and removes its state.
    pub fn wipe(&mut self) {
        self.process.kill();
        std::fs::remove_dir_all(self.path("state")).expect("a state folder");
    }

    /// Runs a `keyweir job` or `keyweir cluster` command against it, and returns the exit status and all the output.
    pub fn command(&self, arguments: &[&str]) -> (i32, String) {
        let mut command = keyweir();
        let output = command.args(arguments).args(["--url", self.api.url()]).current_dir(self.folder.path()).output();
        let output = output.expect("the keyweir program");
        (output.status.code().unwrap_or(-1), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
    }

    /// Waits until it says that it is ready.
    #[track_caller]
    pub fn wait_until_ready(&self) {
        wait_for("a node to be ready", || self.api.get("/readyz").json());
    }

    fn wait_until_answering(&mut self) {
        self.process.wait_for_output("listening on");
    }
}

fn launch(folder: &Path, port: u16, arguments: &[String], environment: &[(String, String)]) -> Process {
    let mut command = keyweir();
    command.args(["node", "--state", "state", "--listen", &format!("127.0.0.1:{port}")]).args(arguments);
    Process::start(command.envs(environment.iter().cloned()).current_dir(folder), &folder.join("node.log"))
}
