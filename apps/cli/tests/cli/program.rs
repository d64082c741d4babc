//! Runs `keyweir` in a folder of its own.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

pub struct Folder(tempfile::TempDir);

/// How a run ended.
#[derive(Debug)]
pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Ran {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn fails(self, status: i32, words: &str) -> Self {
        assert!(self.status == Some(status) && self.stderr.contains(words), "{:?}: {}", self.status, self.stderr);
        self
    }
}

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn with(name: &str, content: impl AsRef<[u8]>) -> Self {
        let folder = Self::new();
        folder.write(name, content);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn length(&self, name: &str) -> u64 {
        self.path(name).metadata().map_or(0, |metadata| metadata.len())
    }

    /// Every file in the folder `name`, with its bytes.
    pub fn contents(&self, name: &str) -> BTreeMap<PathBuf, Vec<u8>> {
        let paths = fs::read_dir(self.path(name)).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
    }

    /// The program with `arguments`, which are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        self.launch(Path::new(env!("CARGO_BIN_EXE_keyweir")), arguments.split_whitespace())
    }

    /// A shell that runs `script`, in which `$0` is the program.
    #[cfg(unix)]
    pub fn shell(&self, script: &str) -> Command {
        self.launch(Path::new("sh"), ["-c", script, env!("CARGO_BIN_EXE_keyweir")])
    }

    fn launch<'a>(&self, program: &Path, arguments: impl IntoIterator<Item = &'a str>) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(self.0.path());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run(&self, arguments: &str) -> Ran {
        self.command(arguments).output().unwrap().into()
    }
}

/// A running program, which is killed if a test fails before it ends.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    /// Waits until `condition` holds, and returns true, or until the program ends.
    #[track_caller]
    pub fn wait_until(&mut self, mut condition: impl FnMut() -> bool) -> bool {
        // Only so that a fault can't hang the tests.
        let give_up = Instant::now() + Duration::from_secs(120);
        while self.0.try_wait().unwrap().is_none() {
            if condition() {
                return true;
            }
            assert!(Instant::now() < give_up, "the program is stuck");
            std::thread::sleep(Duration::from_micros(200));
        }
        false
    }

    /// Waits for the end, and gives the exit status and standard error.
    pub fn finish(mut self) -> Ran {
        let stderr = std::io::read_to_string(self.0.stderr.take().unwrap()).unwrap();
        Ran { status: self.0.wait().unwrap().code(), stdout: String::new(), stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Made-up trades as CSV, ten a second, some of them out of order, late, repeated, worthless or broken. A long last
/// column makes few trades into many chunks.
pub fn trades(count: u64) -> String {
    let mut random = fastrand::Rng::with_seed(count);
    let mut text = "id,symbol,time,price,quantity,remark\n".to_owned();
    for index in 0..count {
        let delay_ms = [0, 0, 0, 900, 1500][random.usize(..5)] + if random.u8(..100) == 0 { 9000 } else { 0 };
        let time = 1_740_996_000_000 + index * 100 - delay_ms;
        let price = match random.u8(..100) {
            0 => "n/a".to_owned(),
            1 => "0".to_owned(),
            _ => format!("{}.{:02}", random.u8(10..99), random.u8(..100)),
        };
        let (id, symbol, quantity) = (index / 4, random.u8(..12), random.u8(1..));
        writeln!(text, "{id},S{symbol},{time},{price},{quantity},{}", "x".repeat(600)).unwrap();
    }
    text
}
